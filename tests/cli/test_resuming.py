"""A large copy that was stopped goes on where it was."""

import os
import time
from pathlib import Path

import pytest
from support.cli_trees import read_local, write_local

from tffs_fakes import Fault

MIB = 1 << 20
DATA = os.urandom(MIB) * 40


@pytest.fixture(autouse=True)
def state(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(directory := tmp_path_factory.mktemp("state")))
    monkeypatch.setenv("HOME", str(directory))
    return directory


def is_late(request):
    return int(request.headers.get("range", "bytes=0-")[6:].partition("-")[0] or 0) >= 24 * MIB


def downloaded(server):
    return sum(request.bytes_out for request in server.requests if request.kind == "read")


def test_a_killed_download_goes_on(tffs, spawn, server):
    server.put("b", "d/k", DATA)
    server.inject(Fault.stall(), kind="read", when=is_late, times=None)
    process = spawn("sync", "gs://b/d", "out")
    while sum(path.stat().st_size for path in Path().glob("out/.*")) < 20 * MIB:
        assert process.poll() is None
        time.sleep(0.02)
    process.kill()
    process.wait()
    server.clear_faults()
    tffs("sync", "gs://b/d", "out")
    assert read_local() == {"out/k": DATA}
    assert downloaded(server) <= 21 * MIB


@pytest.fixture
def partial(tffs, server):
    """What a download leaves when the connection is lost for good."""
    server.put("b", "d/k", DATA)
    server.inject(Fault.status(503), kind="read", when=is_late, times=None)
    assert tffs("cp", "gs://b/d/k", "out/", ok=False).code == 1
    server.clear_faults()
    (path,) = Path("out").iterdir()
    assert 0 < path.stat().st_size < len(DATA)
    return path


def test_a_part_that_was_damaged_is_found_and_fetched_again(tffs, partial):
    with partial.open("r+b") as file:
        file.write(bytes(100))
    tffs("cp", "gs://b/d/k", "out/")
    assert read_local() == {"out/k": DATA}


def test_a_part_of_another_version_is_not_used(tffs, server, partial):
    server.put("b", "d/k", DATA[::-1])
    os.utime(partial, (0, 0))
    tffs("cp", "gs://b/d/k", "out/")
    assert read_local() == {"out/k": DATA[::-1]}
    assert downloaded(server) < 1.1 * len(DATA)


def test_a_link_in_the_place_of_a_part_is_not_followed(tffs, partial):
    write_local({"other": b"mine"})
    partial.unlink()
    partial.symlink_to("../other")
    tffs("cp", "gs://b/d/k", "out/")
    assert (Path("other").read_bytes(), Path("out/k").read_bytes()) == (b"mine", DATA)


@pytest.mark.parametrize("is_rewritten", [False, True])
def test_an_upload_goes_on_if_its_source_is_unchanged(tffs, server, state, is_rewritten):
    write_local({"k": DATA})
    os.utime("k", (0, 0))
    server.inject(Fault.status(503), kind="parts_finish", times=None)
    assert tffs("cp", "k", "gs://b/k", ok=False).code == 1
    server.clear_faults()
    (note,) = [path for path in state.rglob("*") if path.is_file()]
    assert note.stat().st_mode & 0o077 == 0
    if is_rewritten:
        write_local({"k": DATA[::-1]})
    tffs("cp", "k", "gs://b/k")
    assert server.get("b", "k") == Path("k").read_bytes()
    assert (sum(request.bytes_in for request in server.requests) > 9 * MIB) == is_rewritten
    assert note.exists() == is_rewritten
