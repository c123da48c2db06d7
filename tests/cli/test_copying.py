"""cp, and what mv shares with it."""

import errno
import os
import threading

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

from tffs._base.os_errors import errno_error
from tffs_fakes import Fault
from tffs_posix import PosixFileSystem

LEFTOVER = ".tffs-tmp-" + "0" * 32


@pytest.mark.parametrize("verb", ["cp", "mv"])
@pytest.mark.parametrize("via", ["gs://b/t", "ram://t", "memory://cli-{}", "local/t"])
def test_a_tree_survives_a_round_trip(tffs, verb, via):
    write_local(under("src", TREE))
    tffs(verb, "-r", "src", via.format(verb))
    assert os.path.exists("src") == (verb == "cp")
    tffs(verb, "-r", via.format(verb), "back")
    assert read_local("back") == TREE
    assert tffs("rm", "-r", via.format(verb), ok=False).code == (verb == "mv")


def test_a_tree_takes_one_request_a_file(tffs, server):
    write_local(under("src", TREE))
    tffs("cp", "-r", "src", "gs://b")
    assert read_bucket(server) == under("src", TREE)
    assert requests(server) == {"insert": 4}
    tffs("cp", "-r", "gs://b/src", "back")
    assert requests(server) == {"stat": 1, "list": 2, "read": 3}


def test_files_move_at_the_same_time(tffs, server):
    write_local({f"src/{i}": b"x" for i in range(8)})
    all_arrived = threading.Barrier(8)
    server.inject(Fault.call(lambda: all_arrived.wait(10)), kind="insert", times=8)
    tffs("cp", "-r", "src", "gs://b")
    assert not all_arrived.broken


@pytest.mark.parametrize(
    ("arguments", "added"),
    [
        (["f", "gs://b/new"], ["new"]),
        (["f", "gs://b/new/"], ["new/f"]),
        (["f", "gs://b/dir"], ["dir/f"]),
        (["f", "f", "gs://b"], ["f"]),
        (["f", "d/g", "gs://b/new"], ["new/f", "new/g"]),
        (["d/*", "gs://b/new"], ["new/g"]),
        (["-r", "d", "gs://b/new"], ["new/g"]),
        (["-r", "d", "gs://b/new/"], ["new/d/g"]),
        (["-R", "d/", "gs://b/dir"], ["dir/d/g"]),
        (["-r", "d/.", "gs://b/dir"], ["dir/g"]),
        (["gs://b/dir/old", "gs://b/copy"], ["copy"]),
    ],
)
def test_where_things_go(tffs, server, arguments, added):
    write_local({"f": b"", "d/g": b""})
    server.put("b", "dir/old", b"")
    tffs("cp", *arguments)
    assert server.names("b") == sorted(["dir/old", *added])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["cp", "d", "new"], "add -r"),
        (["cp", "f", "d/g", "new"], "need a directory"),
        (["cp", "d/*", "f"], "this is a file"),
        (["cp", "-r", "d", "f"], "this is a file"),
        (["cp", "no", "new/f"], "No such file"),
        (["cp", "f", ""], "cannot be empty"),
        (["cp", "f", "gs:/b/f"], "two slashes"),
        (["cp", "f", "gs://nope"], "does not exist"),
        (["mv", "f", "d", "gs://nope/x/"], "does not exist"),
        (["mv", "d", "gs://"], "bucket is missing"),
        (["cp", "f", "./f"], "the same"),
        (["mv", "f", "."], "the same"),
        (["mv", "d", "."], "the same"),
        (["cp", "-r", "d", "d/in"], "into itself"),
        (["mv", "d", "d"], "into itself"),
        (["mv", ".", "gs://b"], "refusing"),
    ],
)
def test_refusals_change_nothing(tffs, arguments, words):
    write_local({"f": b"1", "d/g": b"2"})
    assert words in tffs(*arguments, ok=False).error
    assert read_local() == {"f": b"1", "d/g": b"2"}


def test_no_clobber(tffs, server):
    write_local(under("src", TREE))
    server.put("b", "src/a.txt", b"old")
    records = tffs("cp", "-rn", "--json", "src", "gs://b").records
    assert {"action": "skip", "source": "src/a.txt", "path": "gs://b/src/a.txt"} in records
    assert requests(server) == {"list": 1, "insert": 3}
    tffs("cp", "-n", "src/a.txt", "gs://b/src/")
    assert read_bucket(server) == under("src", TREE | {"a.txt": b"old"})
    tffs("cp", "-f", "src/a.txt", "gs://b/src/")
    assert server.get("b", "src/a.txt") == b"one"


def test_no_clobber_does_not_send_a_large_file_in_vain(tffs, server):
    write_local({"big": bytes(16 << 20)})
    server.put("b", "big", b"old")
    tffs("cp", "-n", "big", "gs://b")
    assert requests(server) == {"stat": 1}


def test_one_failure_does_not_stop_the_rest(tffs, server):
    write_bucket(server, under("d", TREE))
    server.inject(Fault.flip_reply_bit(), name="d/a.txt", times=None)
    assert "gs://b/d/a.txt" in tffs("cp", "-r", "gs://b/d", "out", ok=False).error
    assert read_local("out") == {name: data for name, data in TREE.items() if name != "a.txt"}


def test_an_unreadable_directory_does_not_stop_the_rest(tffs, server, monkeypatch):
    write_local(under("src", TREE))
    list_dir = PosixFileSystem.list_dir

    def denying(fs, path):
        if "deep" in path:
            raise errno_error(errno.EACCES, path)
        return list_dir(fs, path)

    monkeypatch.setattr(PosixFileSystem, "list_dir", denying)
    assert "src/sub/deep" in tffs("mv", "src", "gs://b", ok=False).error
    assert server.names("b") == ["src/a.txt", "src/empty/", "src/sub/b.txt"]
    assert read_local() == {"src/sub/deep/c.bin": b"three"}


def test_a_caller_who_may_not_look_can_upload(tffs, server):
    write_local({"f": b"1"})
    server.inject(Fault.status(403), when=lambda r: r.kind in ("list", "stat"), times=None)
    tffs("cp", "f", "gs://b/k")
    assert read_bucket(server) == {"k": b"1"}


@pytest.mark.parametrize("verb", ["cp", "mv", "sync"])
@pytest.mark.parametrize("name", ["../x", "a//b", "/abs", "./a/b", "a/../../x"])
def test_odd_names_stay_out_of_a_local_target(tffs, server, verb, name):
    write_bucket(server, {f"d/{name}": b"odd", "d/a/b": b"plain"})
    assert f"gs://b/d/{name}" in tffs(verb, "-r", "gs://b/d", "in/out", ok=False).error
    assert read_local() == {"in/out/a/b": b"plain"}
    assert server.get("b", f"d/{name}") == b"odd"


def test_a_matched_dot_dot_is_no_way_out(tffs, server):
    write_bucket(server, {"d/../x": b"odd"})
    assert "'..'" in tffs("cp", "-r", "gs://b/d/*", "in/out/", ok=False).error
    assert read_local() == {}


def test_odd_names_are_kept_within_a_bucket(tffs, server):
    odd = {"../x": b"1", "a//b": b"2", "a/b": b"3", "a": b"4"}
    write_bucket(server, under("d", odd))
    tffs("cp", "-r", "gs://b/d", "gs://b/e")
    assert read_bucket(server) == under("d", odd) | under("e", odd)
    assert "read" not in requests(server)


@pytest.mark.parametrize("verb", ["cp", "mv"])
def test_collisions_are_reported(tffs, server, verb):
    write_bucket(server, {"d/1/f": b"1", "d/2/f": b"2", "e/a": b"file", "e/a/b": b"inner"})
    assert "already goes to" in tffs(verb, "gs://b/d/**", "out/", ok=False).error
    assert "out/e/a" in tffs(verb, "-r", "gs://b/e", "out", ok=False).error
    assert read_local("out") == {"f": b"1", "e/a/b": b"inner"}
    assert (server.get("b", "d/2/f"), server.get("b", "e/a")) == (b"2", b"file")


def test_a_link_in_the_target_is_not_written_through(tffs, server):
    write_bucket(server, under("d", TREE))
    write_local({"outside/f": b"mine", "out/d/": b""})
    os.symlink("../../outside", "out/d/sub")
    os.symlink("../../outside/f", "out/d/a.txt")
    outcome = tffs("cp", "-r", "gs://b/d", "out", ok=False)
    assert (outcome.code, outcome.err.count("this is a link")) == (1, 2)
    assert read_local("outside") == {"f": b"mine"}


def test_links_pipes_and_leftovers_in_a_source(tffs, server):
    write_local({"src/f": b"1", f"src/{LEFTOVER}": b"half"})
    os.symlink("f", "src/alias")
    os.symlink(".", "src/loop")
    os.mkfifo("src/pipe")
    outcome = tffs("cp", "-r", "src", "gs://b", ok=False)
    assert (outcome.code, outcome.err.count("skipped")) == (0, 2)
    assert read_bucket(server) == {"src/f": b"1", "src/alias": b"1"}
    outcome = tffs("cp", "src/*", "gs://b/flat", ok=False)
    assert outcome.code == 1
    assert [name for name in server.names("b") if "flat" in name] == ["flat/alias", "flat/f"]


def test_only_abandoned_leftovers_are_removed(tffs):
    running = ".tffs-tmp-" + "1" * 32
    write_local({"f": b"", f"out/{LEFTOVER}": b"", f"out/{running}": b"", "out/.tffs-tmp-x": b""})
    os.utime(f"out/{LEFTOVER}", (0, 0))
    os.utime("out/.tffs-tmp-x", (0, 0))
    tffs("cp", "f", "out")
    assert set(os.listdir("out")) == {"f", running, ".tffs-tmp-x"}
