import pytest

from tffs_fakes.gcs import Fault

numpy = pytest.importorskip("numpy")
zarr = pytest.importorskip("zarr", minversion="3")

VALUES = numpy.arange(1600).reshape(40, 40)


@pytest.mark.parametrize("shards", [None, (20, 20)])
def test_an_array_with_missing_chunks(shards):
    array = zarr.create_array(
        "gs://b/a", shape=(40, 40), chunks=(10, 10), shards=shards, dtype="i8", fill_value=-1
    )
    array[:20] = VALUES[:20]
    read = zarr.open_array("gs://b/a", mode="r")
    assert (read[5:15, 5:15] == VALUES[5:15, 5:15]).all()
    assert (read[20:] == -1).all()


def test_a_group_is_listed_and_overwritten(fs, server):
    store = zarr.storage.FsspecStore.from_mapper(fs.get_mapper("b/g"))
    zarr.open_group(store, mode="w").create_array("old", data=VALUES)
    server.put("b", "g2/kept", b"")
    zarr.open_group(store, mode="w").create_array("new", data=VALUES)
    assert list(zarr.open_group("gs://b/g/", mode="r").array_keys()) == ["new"]
    assert "g2/kept" in server.names("b")


@pytest.mark.parametrize(("status", "error"), [(403, PermissionError), (503, ConnectionError)])
def test_a_failure_is_not_read_as_the_fill_value(server, status, error):
    array = zarr.create_array("gs://b/a", data=VALUES, chunks=(20, 20))
    server.inject(Fault.status(status), name="a/c/1/1", times=None)
    with pytest.raises(error):
        array[:]


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_xarray_appends():
    xarray = pytest.importorskip("xarray")
    data = xarray.Dataset({"v": (("t", "x"), VALUES)}, coords={"t": range(40)})
    data.isel(t=slice(25)).to_zarr("gs://b/x.zarr")
    data.isel(t=slice(25, None)).to_zarr("gs://b/x.zarr", append_dim="t")
    assert xarray.open_zarr("gs://b/x.zarr", chunks=None).load().identical(data)
