"""Objects with `Content-Encoding: gzip`: sizes agree with bytes, and nothing is decoded twice."""

import gzip
import pickle

import fsspec
import pytest

ROWS = 5000
TEXT = b"n,text\n" + b"".join(b"%d,%s\n" % (n, b"x" * 250) for n in range(ROWS))


@pytest.fixture(autouse=True)
def objects(server):
    stored = gzip.compress(TEXT, 1)
    server.put("b", "d/t.csv", stored, content_encoding="gzip")
    server.put("b", "t.csv.gz", stored, content_encoding="gzip")
    server.put(
        "b", "typed.csv.gz", stored, content_encoding="gzip", content_type="application/gzip"
    )
    server.put("b", "twice.csv.gz", gzip.compress(stored, 1), content_encoding="gzip")


@pytest.mark.parametrize("earlier", ["exists", "cat", "find", "du"])
def test_every_size_is_that_of_the_bytes(gs, earlier):
    getattr(gs, earlier)("b/d" if earlier in ("find", "du") else "b/d/t.csv")
    with gs.open("b/d/t.csv") as f:
        sizes = [gs.size("b/d/t.csv"), *gs.sizes(["b/d/t.csv"]), f.size, f.details["size"]]
    infos = [
        gs.info("b/d/t.csv"),
        *gs.ls("b/d", detail=True),
        *gs.find("b/d", detail=True).values(),
    ]
    infos += [
        *gs.glob("b/*/t.csv", detail=True).values(),
        next(gs.walk("b/d", detail=True))[2]["t.csv"],
    ]
    assert sizes + [info["size"] for info in infos] == [len(TEXT)] * 9
    assert gs.cat_file("b/d/t.csv", len(TEXT) - 9) == gs.cat_file("b/d/t.csv", -9) == TEXT[-9:]


def test_a_listing_of_many_downloads_none_and_claims_no_size(gs, server):
    for number in range(257):
        server.put("b", f"many/{number}", gzip.compress(b"text"), content_encoding="gzip")
    assert {info["size"] for info in gs.ls("b/many", detail=True)} == {None}
    assert [request.kind for request in server.requests] == ["list"]


@pytest.mark.parametrize("name", ["t.csv.gz", "typed.csv.gz", "twice.csv.gz"])
def test_inferred_compression_gives_the_text(gs, name):
    with gs.open(f"b/{name}", compression="infer") as f:
        assert f.read() == TEXT
    with fsspec.open(f"gs://b/{name}", compression="infer") as f:
        assert f.read() == TEXT
        under = pickle.loads(pickle.dumps(f.fileobj))
    under.seek(0)
    assert gzip.decompress(data := under.read()) == TEXT and under.size == len(data)
    assert len(gs.cat(f"b/{name}")) == gs.size(f"b/{name}")


def test_a_plain_object_is_not_taken_for_gzip(gs):
    gs.pipe("b/plain.gz", TEXT)
    with pytest.raises(gzip.BadGzipFile):
        gs.open("b/plain.gz", compression="infer").read()


@pytest.mark.parametrize("name", ["d/t.csv", "t.csv.gz"])
def test_libraries_read_every_row(gs, name):
    dataframe = pytest.importorskip("dask.dataframe")
    import pandas
    import pyarrow.csv
    import pyarrow.dataset
    import pyarrow.fs

    blocksize = None if name.endswith(".gz") else 300_000
    assert len(dataframe.read_csv(f"gs://b/{name}", blocksize=blocksize)) == ROWS
    assert len(pandas.read_csv(f"gs://b/{name}")) == ROWS
    assert pyarrow.dataset.dataset(f"b/{name}", format="csv", filesystem=gs).count_rows() == ROWS
    assert len(pandas.read_csv(f"gs://b/{name}", compression=None)) == ROWS
    arrow = pyarrow.fs.PyFileSystem(pyarrow.fs.FSSpecHandler(gs))
    assert pyarrow.csv.read_csv(arrow.open_input_stream(f"b/{name}")).num_rows == ROWS
    assert (
        pyarrow.dataset.dataset([f"b/{name}"], format="csv", filesystem=gs).to_table().num_rows
        == ROWS
    )


def test_pyarrows_raw_file_is_as_long_as_it_is_said_to_be(gs):
    module = pytest.importorskip("pyarrow.fs")
    arrow = module.PyFileSystem(module.FSSpecHandler(gs))
    assert arrow.open_input_file("b/t.csv.gz").read() == TEXT
    assert arrow.get_file_info("b/t.csv.gz").size == len(TEXT)
