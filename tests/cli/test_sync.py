import gzip
import os

import pytest
from support.cli_trees import (
    TREE,
    read_bucket,
    read_local,
    requests,
    under,
    write_bucket,
    write_local,
)

from tffs_fakes import Fault, Quirks

LEFTOVER = ".tffs-tmp-" + "0" * 32


@pytest.mark.parametrize("target", ["to", "gs://b/to", "ram://to"])
@pytest.mark.parametrize("source", ["from", "gs://b/from"])
def test_only_what_differs_is_copied(tffs, server, source, target):
    def write(tree):
        write_local(under("from", tree))
        write_bucket(server, under("from", tree))

    write(TREE)
    assert len(tffs("sync", "-v", source, target).lines) == 4
    assert tffs("sync", "-v", "--delete", source, target).lines == []
    write(TREE | {"a.txt": b"ONE"})
    os.utime("from/a.txt", (0, 0))
    assert tffs("sync", "-v", source, target).lines == [f"copy {source}/a.txt -> {target}/a.txt"]
    tffs("cp", "-r", target, "check")
    assert read_local("check") == TREE | {"a.txt": b"ONE"}


def test_an_unchanged_tree_costs_only_its_listings(tffs, server):
    write_local(under("d", TREE))
    write_bucket(server, under("d", TREE) | under("e", TREE))
    for source, target, listings in [("d", "gs://b/d", 1), ("gs://b/d", "d", 1)]:
        tffs("sync", source, target)
        assert requests(server) == {"list": listings}
    tffs("sync", "gs://b/d", "gs://b/e")
    assert requests(server) == {"list": 2}


def test_gzip_encoded_objects_are_compared_by_their_contents(tffs, server):
    packed = gzip.compress(b"text" * 100)
    server.put("b", "d/k", packed, content_encoding="gzip")
    write_local({"out/k": packed})  # The size and checksum of the stored bytes.
    tffs("sync", "gs://b/d", "out")
    assert read_local("out") == {"k": b"text" * 100}
    assert tffs("sync", "-v", "gs://b/d", "out").lines == []
    assert tffs("sync", "-v", "out", "gs://b/d").lines == []
    write_local({"out/k": b"TEXT" * 100})
    assert len(tffs("sync", "-v", "out", "gs://b/d").lines) == 1


def test_delete_and_dry_run(tffs, server):
    write_local({"d/new": b"1", "d/emptied/": b""})
    before = {"d/old/f": b"2", "d/emptied/f": b"3", "d2/f": b"4"}
    write_bucket(server, before)
    planned = tffs("sync", "--dry-run", "--delete", "d", "gs://b/d").lines
    assert (read_bucket(server), requests(server)) == (before, {"list": 1})
    assert tffs("sync", "-v", "--delete", "d", "gs://b/d").lines == planned
    assert server.names("b") == ["d/emptied/", "d/new", "d2/f"]


def test_nothing_is_deleted_without_the_flag_or_made_in_a_dry_run(tffs):
    write_local({"d/f": b"1", "to/extra": b"2"})
    tffs("sync", "d", "to")
    assert read_local("to") == {"f": b"1", "extra": b"2"}
    assert tffs("sync", "-n", "d", "new").lines == ["copy d/f -> new/f"]
    assert not os.path.exists("new")


@pytest.mark.parametrize("kind", ["list", "read"])
def test_nothing_is_deleted_after_a_failure(tffs, server, kind):
    write_bucket(server, under("d", TREE))
    write_local({"to/extra": b"", "to/sub/b.txt": b"two"})
    server.quirks = Quirks(page_size=1)
    server.inject(Fault.status(403), kind=kind, skip=1, times=None)
    assert tffs("sync", "--delete", "gs://b/d", "to", ok=False).code == 1
    assert read_local("to").keys() >= {"extra", "sub/b.txt"}


@pytest.mark.parametrize(
    ("source", "target"),
    [("no", "d"), ("gs://nope", "d"), ("d/f", "d/in"), ("d", "d/in"), ("d/in", "d"), ("d", "./d")],
)
def test_refusals_change_nothing(tffs, source, target):
    write_local({"d/f": b"1", "d/in/g": b"2"})
    assert source in tffs("sync", "--delete", source, target, ok=False).error
    assert read_local("d") == {"f": b"1", "in/g": b"2"}


def test_another_kind_is_replaced_only_with_delete(tffs):
    wanted = {"file": b"1", "dir/f": b"2", "linked/f": b"3", "alias": b"4"}
    write_local(under("d", wanted) | {"to/file/x": b"", "to/dir": b"", "outside/f": b"mine"})
    os.symlink("../outside", "to/linked")
    os.symlink("../outside/f", "to/alias")
    assert tffs("sync", "d", "to", ok=False).err.count("--delete") == 4
    assert os.path.exists("to/file/x")
    tffs("sync", "--delete", "d", "to")
    assert read_local("to") == wanted
    assert read_local("outside") == {"f": b"mine"}


def test_what_a_skipped_link_stands_for_is_not_deleted(tffs, server):
    write_local({"d/": b"", "real/f": b"1"})
    os.symlink("../real", "d/link")
    write_bucket(server, {"d/link/f": b"1", "d/extra": b""})
    assert "skipped" in tffs("sync", "--delete", "d", "gs://b/d", ok=False).err
    assert server.names("b") == ["d/link/f"]


def test_leftovers_are_not_uploaded_and_do_not_stay(tffs, server):
    write_local({"d/sub/f": b"1", f"d/sub/{LEFTOVER}": b"half"})
    os.utime(f"d/sub/{LEFTOVER}", (0, 0))
    tffs("sync", "d", "gs://b/d")
    assert server.names("b") == ["d/sub/f"]
    tffs("sync", "--dry-run", "gs://b/d", "d")
    assert LEFTOVER in os.listdir("d/sub")
    tffs("sync", "gs://b/d", "d")
    assert read_local("d") == {"sub/f": b"1"}


def test_another_process_keeps_its_growing_download(tffs, monkeypatch):
    write_local({"d/": b"", f"to/{LEFTOVER}": b"half"})
    monkeypatch.setattr("time.sleep", lambda _: os.utime(f"to/{LEFTOVER}", (0, 1)))
    tffs("sync", "--delete", "d", "to")
    assert os.listdir("to") == [LEFTOVER]
