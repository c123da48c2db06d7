"""mv, rm and mkdir."""

import errno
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

from tffs_fakes import Fault


def test_a_local_move_is_a_rename(tffs):
    write_local(under("d", TREE) | {"f": b"1"})
    inodes = os.stat("d").st_ino, os.stat("f").st_ino
    os.symlink("nowhere", "dangling")
    tffs("mv", "d", "f", "dangling", "new/")
    assert (os.stat("new/d").st_ino, os.stat("new/f").st_ino) == inodes
    assert os.readlink("new/dangling") == "nowhere"
    assert os.listdir() == ["new"]


@pytest.mark.parametrize(
    ("hierarchical", "kind", "count"), [(False, "move", 3), (True, "folder_rename", 1)]
)
def test_a_move_in_a_bucket_copies_nothing(tffs, server, hierarchical, kind, count):
    server.create_bucket("b", hierarchical=hierarchical)
    files = {name: data for name, data in TREE.items() if data}
    write_bucket(server, under("run", files) | {"run2/f": b"2"})
    tffs("mv", "gs://b/run", "gs://b/old")
    assert read_bucket(server) == under("old", files) | {"run2/f": b"2"}
    assert requests(server)[kind] == count
    assert not requests(server).keys() & {"read", "rewrite", "insert"}


def test_a_move_between_devices_copies(tffs, monkeypatch):
    def within_a_device(rename):
        def checked(source, target):
            if ("other" in source) != ("other" in target):
                raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))
            rename(source, target)

        return checked

    monkeypatch.setattr(os, "rename", within_a_device(os.rename))
    monkeypatch.setattr(os, "replace", within_a_device(os.replace))
    write_local(under("d", TREE) | {"f": b"1"})
    tffs("mv", "d", "f", "other/")
    assert read_local() == under("other/d", TREE) | {"other/f": b"1"}


@pytest.mark.parametrize("target", ["to", "gs://b/to"])
def test_a_skipped_source_stays(tffs, server, target):
    write_local(under("d", TREE) | {"to/d/sub/b.txt": b"old"})
    server.put("b", "to/d/sub/b.txt", b"old")
    tffs("mv", "-n", "d", target)
    tffs("mv", "-n", "d/sub/b.txt", f"{target}/d/sub")
    assert read_local("d") == {"sub/b.txt": b"two"}
    there = read_bucket(server) if "://" in target else under("to", read_local("to"))
    assert there == under("to/d", TREE | {"sub/b.txt": b"old"})


def test_a_failed_source_stays(tffs, server):
    write_local(under("d", TREE))
    server.inject(Fault.status(403), name="d/sub/b.txt", times=None)
    server.inject(Fault.status(403), name="d/empty/", times=None)
    assert tffs("mv", "d", "gs://b", ok=False).code == 1
    assert read_local("d") == {"sub/b.txt": b"two", "empty/": b""}
    assert server.names("b") == ["d/a.txt", "d/sub/deep/c.bin"]


@pytest.mark.parametrize("source", ["gs://b/d", "gs://b/d/f"])
def test_a_source_that_changes_meanwhile_stays(tffs, server, source):
    server.put("b", "d/f", b"old")
    server.inject(Fault.call(lambda: server.put("b", "d/f", b"new"), after=True), kind="read")
    assert "changed" in tffs("mv", source, "out", ok=False).error
    assert read_bucket(server) == {"d/f": b"new"}


def test_a_move_onto_itself_by_another_scheme_loses_nothing(tffs, tmp_path):
    write_local({"f": b"1"})
    assert tffs("mv", "f", f"local://{tmp_path}/f", ok=False).code == 1
    assert read_local() == {"f": b"1"}


def test_no_source_is_replaced_by_another(tffs, server):
    write_local({"a/x": b"1", "d/x": b"2", "n/n/x": b"3", "n/n/n/x": b"4"})
    assert tffs("mv", "a/x", "d/x", "d", ok=False).code == 1
    assert "its own source" in tffs("mv", "n/n", ".", ok=False).error
    assert read_local() == {"a/x": b"1", "d/x": b"2", "n/x": b"3", "n/n/n/x": b"4"}


def test_a_move_never_empties_a_linked_directory(tffs, server):
    write_local({"real/f": b"1", "d/g": b"2"})
    os.symlink("real", "link")
    os.symlink("../real", "d/link")
    assert tffs("mv", "link/", "d", "gs://b", ok=False).err.count("a link to a directory") == 2
    assert read_local("real") == {"f": b"1"}
    assert (os.listdir("d"), server.names("b")) == (["link"], ["d/g"])


@pytest.mark.parametrize("command", [["rm", "-r"], ["mv"], ["cp", "-r"], ["sync", "--delete"]])
def test_run_is_not_run2(tffs, server, command):
    write_bucket(server, {"run2/f": b"1", "to/f": b"2"})
    target = [] if command[0] == "rm" else ["gs://b/to"]
    assert "gs://b/run; No such file" in tffs(*command, "gs://b/run", *target, ok=False).error
    assert server.names("b") == ["run2/f", "to/f"]


@pytest.mark.parametrize("path", ["d", "d/link", "d/link/", "d/*", "d/*/", "d/**/link"])
def test_rm_follows_no_link(tffs, path):
    write_local({"real/f": b"1", "d/": b""})
    os.symlink("../real", "d/link")
    tffs("rm", "-r", path)
    assert read_local("real") == {"f": b"1"}
    assert not os.path.lexists("d/link")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["d"], "add -r"),
        (["d/"], "add -r"),
        (["gs://b/d"], "add -r"),
        (["-r", "."], "refusing"),
        (["-r", "d/.."], "refusing"),
        (["-r", "ram://"], "refusing"),
        (["-r", "d/f/"], "Not a directory"),
        (["-rf", ""], "empty"),
        (["no"], "No such file"),
        (["no*"], "pattern"),
    ],
)
def test_rm_refusals(tffs, server, arguments, words):
    write_local({"d/f": b""})
    server.put("b", "d/f", b"")
    assert words in tffs("rm", *arguments, ok=False).error
    assert read_local() == read_bucket(server) == {"d/f": b""}


def test_force_hides_absence_and_nothing_else(tffs, server):
    tffs("rm", "-f")
    tffs("rm", "-rf", "no", "no*", "gs://b/no")
    server.put("b", "k", b"")
    server.inject(Fault.status(403), kind="delete", times=None)
    assert "403" in tffs("rm", "-f", "gs://b/k", ok=False).error


def test_rm_deletes_in_batches(tffs, server):
    write_bucket(server, {f"{top}/{i}": b"" for top in "de" for i in range(100)} | {"d2": b""})
    tffs("rm", "-r", "gs://b/d")
    assert requests(server) == {"stat": 1, "list": 1, "batch": 1}
    tffs("rm", "gs://b/e/*")
    assert requests(server) == {"stat": 1, "list": 2, "batch": 2}
    assert server.names("b") == ["d2"]


def test_a_pattern_for_directories_spares_a_file_of_the_same_name(tffs, server):
    write_bucket(server, {"a/f": b"", "b/f": b"", "b": b""})
    tffs("rm", "-r", "gs://b/*/")
    assert server.names("b") == ["b"]


@pytest.mark.parametrize("root", ["", "gs://b/", "ram://"])
def test_mkdir(tffs, root):
    tffs("mkdir", "-p", f"{root}a/b", f"{root}a/b")
    assert "File exists" in tffs("mkdir", f"{root}a", f"{root}a/c", ok=False).error
    assert tffs("ls", f"{root}a").lines == [f"{root}a/b/", f"{root}a/c/"]


def test_a_moved_link_goes_even_if_its_file_went_first(tffs, server):
    write_local({"d/a": b"1"})
    os.symlink("a", "d/b")
    tffs("mv", "d", "gs://b")
    assert (os.listdir(), read_bucket(server)) == ([], {"d/a": b"1", "d/b": b"1"})
