"""`tffs.local_path`, `tffs.as_file` and mapped regions."""

import fcntl
import gzip
import mmap
import os
from pathlib import Path

import pytest
from support.disk_cache import KIB, MIB, data_files, disk_use, entry_files, files_in

import tffs
from tffs import errors
from tffs_fakes import Fault


@pytest.fixture
def model(server, noise):
    files = {"config.json": b"{}", "empty": b"", "shards/a b.safetensors": noise(2 * MIB + 1)}
    for name, data in files.items():
        server.put("b", f"models/llama-3.1/{name}", data)
    server.put("b", "models/llama-3.1/assets/", b"")
    return files


def tree(top):
    return {str(path.relative_to(top)): path.read_bytes() for path in files_in(top)}


@pytest.mark.parametrize("tier", [True, False], ids=["tier on", "default directory"])
def test_a_model_a_second_time(anew, model, server, monkeypatch, cache_dir, tier):
    if not tier:
        monkeypatch.delenv("TFFS_CACHE_DIR")
        monkeypatch.setattr("platformdirs.user_cache_dir", lambda name: str(cache_dir))
    anew()
    copy = tffs.local_path("gs://b/models/llama-3.1")
    assert (type(copy), os.path.basename(copy), tree(copy)) == (str, "llama-3.1", model)
    assert os.listdir(f"{copy}/assets") == []
    assert not any(path.stat().st_mode & 0o222 for path in files_in(copy))
    server.requests.clear()
    anew()
    with tffs.as_file("gs://b/models/llama-3.1/") as second:
        assert tree(second) == model
        assert [r.kind for r in server.requests if r.kind != "layout"] == ["list"]
        assert disk_use(cache_dir) < 2 * MIB + 50 * KIB
    assert not os.path.exists(second)
    assert tffs.local_path("gs://b/models/llama-3.1") == copy


def test_it_shares_its_download_with_reads(anew, model, traffic, cache_dir):
    path, data = "gs://b/models/llama-3.1/shards/a b.safetensors", model["shards/a b.safetensors"]
    anew().new_random_access_file(path).value.read(MIB, 10)
    anew()
    copy = tffs.local_path(path)
    assert (os.path.basename(copy), Path(copy).read_bytes()) == ("a b.safetensors", data)
    assert anew().read_file(path).value == data
    assert traffic()[1] == len(data)
    assert os.path.samefile(copy, *data_files(cache_dir))


def test_a_programs_own_lock_on_its_copy_costs_no_second_one(anew, server):
    server.put("b", "k.h5", b"data")
    anew()
    with open(tffs.local_path("gs://b/k.h5"), "rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH)  # As HDF5 does.
        with tffs.as_file("gs://b/k.h5") as second:
            assert os.path.samefile(file.name, second)


def test_a_copy_stays_the_same_and_the_next_is_new(anew, model, server):
    anew()
    old = tffs.local_path("gs://b/models/llama-3.1")
    server.put("b", "models/llama-3.1/config.json", b"[]")
    server.delete("b", "models/llama-3.1/empty")
    new = tffs.local_path("gs://b/models/llama-3.1")
    assert tree(old) == model
    del model["empty"]
    assert tree(new) == {**model, "config.json": b"[]"}


def test_a_copy_may_pass_the_limit_and_outlasts_eviction(
    anew, model, server, monkeypatch, cache_dir
):
    monkeypatch.setenv("TFFS_CACHE_SIZE", "1M")
    server.put("b", "other", bytes(500 * KIB))
    env = anew()
    with tffs.as_file("gs://b/models/llama-3.1") as copy:
        assert env.read_file("gs://b/other").value == bytes(500 * KIB)
        assert tree(copy) == model
        assert disk_use(cache_dir) < 2 * MIB + 50 * KIB
    assert disk_use(cache_dir) <= MIB


def test_a_file_that_changes_while_it_is_fetched(anew, server, noise):
    server.put("b", "k.bin", noise(MIB))
    server.inject(Fault.call(lambda: server.put("b", "k.bin", noise(MIB, 1))), kind="read", skip=1)
    anew()
    assert Path(tffs.local_path("gs://b/k.bin")).read_bytes() == noise(MIB, 1)


def test_an_encoded_file_is_decoded(anew, server):
    server.put("b", "d/k", gzip.compress(b"text"), content_encoding="gzip")
    anew()
    assert [tree(tffs.local_path("gs://b/d")) for _ in range(2)] == [{"k": b"text"}] * 2


def test_a_store_without_versions_gets_a_copy(anew):
    env = anew()
    for data in (b"one", b"two"):
        env.write_file("ram://k", data).raise_if_error()
        assert Path(tffs.local_path("ram://k")).read_bytes() == data
    assert tffs.local_path("ram://k") == tffs.local_path("ram://k")


def test_a_local_path_is_returned_as_it_is(tmp_path, cache_dir):
    assert tffs.local_path("relative/missing") == "relative/missing"
    assert tffs.local_path(tmp_path) == tffs.local_path(f"file://{tmp_path}") == str(tmp_path)
    with tffs.as_file(tmp_path) as path:
        assert path == str(tmp_path)
    assert not cache_dir.exists()


def test_a_reader_who_may_not_list(anew, server):
    server.put("b", "weights", b"data")
    server.grant("token", "reader")
    anew(credentials="token")
    assert Path(tffs.local_path("gs://b/weights")).read_bytes() == b"data"


@pytest.mark.parametrize(
    ("names", "path", "error"),
    [
        ([], "d", errors.NotFoundError),
        ([], "d.bin", errors.NotFoundError),
        (["d/a", "d/../../../../../x"], "d", errors.InvalidArgumentError),
        (["d/a", "d//x"], "d", errors.InvalidArgumentError),
        (["d/.."], "d/..", errors.InvalidArgumentError),
        (["d/a", "d/a/b"], "d", errors.FailedPreconditionError),
        (["d/a/"], "d", errors.FailedPreconditionError),
        (["d/" + "x" * 300], "d", errors.InvalidArgumentError),
    ],
)
def test_what_no_disk_can_hold_is_an_error(anew, server, tmp_path, cache_dir, names, path, error):
    for name in names:
        server.put("b", name, b"data")
    anew()
    with pytest.raises(error, match=r"^gs://b/d"):
        tffs.local_path(f"gs://b/{path}")
    assert len(files_in(tmp_path)) == len(entry_files(cache_dir)) + 1


def test_a_region_maps_the_cached_file_and_outlasts_it(anew, server, noise, cache_dir):
    server.put("b", "k", data := noise(MIB))
    region = anew().new_read_only_memory_region("gs://b/k").value
    assert (type(region.obj), region.readonly) == (mmap.mmap, True)
    server.put("b", "k", b"new")
    assert anew().new_read_only_memory_region("gs://b/k").value == b"new"
    assert (region, len(data_files(cache_dir))) == (data, 1)


def test_a_region_larger_than_the_limit_is_read_into_memory(anew, server, noise, monkeypatch):
    monkeypatch.setenv("TFFS_CACHE_SIZE", "500K")
    server.put("b", "k", data := noise(MIB))
    assert anew().new_read_only_memory_region("gs://b/k").value.obj == data


def test_a_copy_that_takes_the_ledgers_name_is_never_written(server, anew, noise, cache_dir):
    anew()
    for index, name in enumerate("ab"):
        server.put("b", f"{name}.bin", noise(100_000, index))
    copy = tffs.local_path("gs://b/a.bin")
    (ledger,) = cache_dir.rglob("ledger")
    ledger.unlink()
    os.link(copy, ledger)
    for index, path in enumerate([copy, tffs.local_path("gs://b/b.bin")]):
        with open(path, "rb") as file:
            assert file.read() == noise(100_000, index)
    assert not os.path.samefile(copy, ledger)
