"""Whatever stands for an open file, or for its contents, keeps to one version."""

import copy
import pickle

import fsspec
import pytest

from tffs.errors import AbortedError

OLD, NEW = b"o" * 400_000, b"n" * 400_000


@pytest.mark.parametrize("change", ["pipe", "rm"])
def test_a_pickled_file_never_reads_another_version(any_fs, change):
    any_fs.pipe("b/k", OLD)
    with any_fs.open("b/k") as f:
        f.read(10)
        pickled = pickle.dumps(f)
    assert pickle.loads(pickled).read() == OLD[10:]
    any_fs.pipe("b/k", NEW + b"!") if change == "pipe" else any_fs.rm("b/k")
    any_fs.invalidate_cache()
    stale = pickle.loads(pickled)
    for file in stale, copy.copy(stale):
        with pytest.raises(AbortedError, match="b/k"):
            file.read()


def test_a_versioned_bucket_still_serves_it(gs, server):
    server.create_bucket("v", versioning=True)
    generation = str(server.put("v", "k", OLD))
    with gs.open("v/k") as f:
        f.read(10)
        server.put("v", "k", b"new")
        assert copy.copy(f).read() == pickle.loads(pickle.dumps(f)).read() == OLD[10:]
        assert (f.details["generation"], f.details["size"]) == (generation, len(OLD))
        assert "crc32c" in f.details and generation in f.url()


def test_the_facts_of_an_open_file_are_of_its_version(gs, server):
    server.put("b", "k", b"older")
    gs.info("b/k")
    generation = str(server.put("b", "k", OLD))
    with gs.open("b/k") as first, gs.open("b/k") as second:
        assert first.details["crc32c"] == server.resource("b", "k")["crc32c"]
        server.put("b", "k", b"new")
        gs.invalidate_cache()
        assert (second.size, second.info()["size"]) == (len(OLD), len(OLD))
        assert second.details["generation"] == generation


def test_blockcache_never_mixes_versions(gs, server, tmp_path):
    server.put("b", "k", OLD * 4)
    cached = fsspec.filesystem("blockcache", fs=gs, cache_storage=str(tmp_path))
    with cached.open("b/k", block_size=1 << 16) as f:
        assert f.read(10) == OLD[:10]
        server.put("b", "k", NEW * 4)
        with pytest.raises(AbortedError):
            f.read()
    with cached.open("b/k", block_size=1 << 16) as f, pytest.raises(AbortedError, match="clear"):
        f.read()


def test_keys_see_a_peers_overwrite_at_once(gs, server):
    server.put("b", "k", b"one")
    gs.find("b"), gs.info("b/k"), gs.cat("b/k")
    before = gs.ukey("b/k"), gs.checksum("b/k")
    server.put("b", "k", b"two")
    assert gs.checksum("b/k") != before[1]
    gs.find("b")
    second = gs.ukey("b/k")
    server.put("b", "k", b"three")
    assert len({before[0], second, gs.ukey("b/k")}) == 3


def test_filecache_sees_a_peers_overwrite_at_once(gs, server, tmp_path):
    options = {"filecache": {"cache_storage": str(tmp_path), "check_files": True}}
    for data in (b"one", b"two"):
        server.put("b", "k", data)
        with fsspec.open("filecache::gs://b/k", **options) as f:
            assert f.read() == data
