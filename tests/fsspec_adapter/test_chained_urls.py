import random

import fsspec
import pytest

DATA = random.Random(0).randbytes(300_000)


def test_simplecache_writes_and_reads(gs, server, tmp_path):
    options = {"simplecache": {"cache_storage": str(tmp_path)}}
    with fsspec.open("simplecache::gs://b/d/k", "wb", **options) as f:
        f.write(DATA)
    assert server.get("b", "d/k") == DATA
    with fsspec.open("simplecache::gs://b/d/k", **options) as f:
        assert f.read() == DATA


@pytest.mark.parametrize("mode", ["wb", "w"])
@pytest.mark.parametrize("cache", ["simplecache", "filecache"])
def test_a_cache_uploads_nothing_after_an_exception(gs, server, tmp_path, cache, mode):
    server.put("b", "k", b"old")
    options = {cache: {"cache_storage": str(tmp_path)}}
    with pytest.raises(KeyError), fsspec.open(f"{cache}::gs://b/k", mode, **options) as f:
        f.write(b"half" if "b" in mode else "half")
        raise KeyError
    with pytest.raises(KeyError), fsspec.open_files([f"{cache}::gs://b/k"], mode, **options):
        raise KeyError
    assert server.get("b", "k") == b"old"


def test_filecache_notices_a_change(gs, tmp_path):
    options = {"filecache": {"cache_storage": str(tmp_path), "check_files": True}}
    for data in (b"one", b"two"):
        gs.pipe("b/k", data)
        with fsspec.open("filecache::gs://b/k", **options) as f:
            assert f.read() == data


def test_blockcache_keeps_the_blocks_that_were_read(gs, server, tmp_path):
    server.put("b", "k", DATA)
    cached = fsspec.filesystem("blockcache", fs=gs, cache_storage=str(tmp_path))
    with cached.open("b/k", block_size=1 << 16) as f:
        f.seek(200_000)
        assert f.read(100) == DATA[200_000:200_100]
        assert f.cache.blocks == {3}
    assert f.closed
    with cached.open("b/k", block_size=1 << 16) as f:
        assert f.read() == DATA
    server.requests.clear()
    with cached.open("b/k", block_size=1 << 16) as f:
        assert f.read() == DATA
    assert server.requests == []


@pytest.mark.parametrize("scheme", ["gs", "gcs", "tfgs"])
def test_zip(gs, scheme):
    with gs.open("b/a.zip", "wb") as f:
        archive = fsspec.filesystem("zip", fo=f, mode="w")
        archive.pipe({"one": b"1", "two": DATA})
        archive.close()
    with fsspec.open(f"zip://two::{scheme}://b/a.zip") as f:
        assert f.read() == DATA


def test_dir(gs):
    inside = fsspec.filesystem("dir", path="b/d", fs=gs)
    inside.pipe("e/k", b"data")
    assert (inside.find(""), inside.cat("e/k"), inside.isdir("e")) == (["e/k"], b"data", True)
