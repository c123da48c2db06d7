import pytest

pyarrow = pytest.importorskip("pyarrow")
dataset = pytest.importorskip("pyarrow.dataset")
arrow_fs = pytest.importorskip("pyarrow.fs")


def test_a_partitioned_dataset_is_replaced_and_filtered(fs):
    options = {"filesystem": fs, "format": "parquet"}
    for count in (500, 90):
        table = pyarrow.table({"n": range(count), "part": [n % 3 for n in range(count)]})
        dataset.write_dataset(
            table,
            "b/data",
            partitioning=["part"],
            partitioning_flavor="hive",
            existing_data_behavior="delete_matching",
            **options,
        )
    found = dataset.dataset("b/data", partitioning="hive", **options)
    assert len(found.files) == 3
    rows = found.to_table(filter=dataset.field("part") == 1)
    assert rows["n"].to_pylist() == list(range(1, 90, 3))


def test_arrows_filesystem_calls(fs):
    arrow = arrow_fs.PyFileSystem(arrow_fs.FSSpecHandler(fs))
    arrow.create_dir("b/d/empty")
    with arrow.open_output_stream("b/d/k") as f:
        f.write(b"data")
    arrow.move("b/d", "b/e")
    infos = arrow.get_file_info(arrow_fs.FileSelector("b/e", recursive=True))
    assert {(i.path, i.size) for i in infos} == {("b/e/empty", None), ("b/e/k", 4)}
    assert arrow.get_file_info("b/e/k").mtime == fs.modified("b/e/k")
    arrow.delete_dir_contents("b/e")
    assert arrow.get_file_info("b/e/k").type == arrow_fs.FileType.NotFound
