"""The functions of gfile, beyond the recorded grid."""

import errno
import os
import subprocess
import sys

import pytest

import tffs
from tffs import gfile
from tffs_fakes.gcs import Fault

LOOKUPS = {
    "exists": gfile.exists,
    "isdir": gfile.isdir,
    "stat": gfile.stat,
    "listdir": gfile.listdir,
    "glob": gfile.glob,
    "glob wildcard": lambda path: gfile.glob(f"{path}/*"),
    "walk": lambda path: list(gfile.walk(path)),
    "walk onerror": lambda path: list(gfile.walk(path, onerror=lambda error: None)),
}


def test_every_error_class_of_tensorflow_is_reachable():
    for name in set(tffs.errors.__all__) - {"IsADirectoryError", "NotADirectoryError"}:
        assert getattr(gfile, name) is getattr(tffs.errors, name)


def test_arguments_have_tensorflows_names(root):
    a, b, c = (gfile.join(root, name) for name in "abc")
    with gfile.GFile(name=a, mode="w") as file:
        file.write(file_content="data")
    gfile.copy(src=a, dst=b, overwrite=False)
    gfile.rename(src=b, dst=c, overwrite=False)
    assert gfile.glob(pattern=f"{root}/*") == [a, c]
    assert list(gfile.walk(top=root, topdown=True, onerror=None)) == [(root, [], ["a", "c"])]
    with gfile.GFile(c) as file:
        file.seek(offset=-3, whence=2)
        assert file.read(n=2) == "at"
        file.seek(position=0)
        assert file.tell() == 0


def test_registered_schemes(env):
    assert {"", "file", "ram", "gs"} <= set(gfile.get_registered_schemes())


def test_a_local_call_imports_nothing_remote(tmp_path):
    script = """
import sys
before = set(sys.modules)
from tffs import gfile
gfile.GFile("k", "w").close()
gfile.copy("k", "k2")
assert gfile.exists("k2") and gfile.glob("*") and gfile.GFile("k").read() == ""
print(*set(sys.modules) - before)
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    packages = {name.partition(".")[0] for name in output.split()}
    assert packages - sys.stdlib_module_names == {"tffs", "tffs_posix"}
    assert "importlib.metadata" not in output.split()  # It would double the time to start.
    assert "tffs._read" not in output.split()


@pytest.mark.parametrize("lookup", LOOKUPS.values(), ids=LOOKUPS)
@pytest.mark.parametrize(
    ("status", "error"), [(403, gfile.PermissionDeniedError), (503, gfile.UnavailableError)]
)
def test_a_denial_or_outage_never_reads_as_absent(server, env, lookup, status, error):
    server.inject(Fault.status(status), times=None)
    with pytest.raises(error):
        lookup("gs://b/d")


def test_only_isdir_hides_a_local_denial(monkeypatch):
    def deny(*args, **kwargs):  # Permission bits would not stop root.
        raise PermissionError(errno.EACCES, "Permission denied")

    assert gfile.isdir(".")
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", deny)
        patch.setattr(os, "scandir", deny)
        assert not gfile.isdir(".")
        for name in LOOKUPS.keys() - {"isdir"}:
            with pytest.raises(gfile.PermissionDeniedError):
                LOOKUPS[name](".")


def test_glob_takes_several_patterns_and_keeps_duplicates(tmp_path):
    (tmp_path / "a").touch()
    patterns = iter([f"{tmp_path}/*", tmp_path / "a", f"{tmp_path}/b*"])
    assert gfile.glob(patterns) == [f"{tmp_path}/a"] * 2


def test_walk_skips_what_the_caller_prunes(root):
    for name in ("a/x", "b/y"):
        gfile.makedirs(f"{root}/{name}")
    seen = []
    for top, subdirs, _ in gfile.walk(root):
        seen.append(top.removeprefix(root).strip("/"))
        subdirs[:] = [name for name in subdirs if not name.startswith("a")]
    assert seen == ["", "b", "b/y"]


def test_walk_follows_links_but_not_round_a_loop(tmp_path):
    (tmp_path / "top/a").mkdir(parents=True)
    for name, target in {"top/a/back": "..", "top/a/out": "../..", "top/b": "a"}.items():
        (tmp_path / name).symlink_to(target)
    steps = [(top[len(str(tmp_path)) :], dirs) for top, dirs, _ in gfile.walk(tmp_path / "top")]
    assert steps == [
        ("/top", ["a", "b"]),
        ("/top/a", ["back", "out"]),
        ("/top/a/out", ["top"]),
        ("/top/b", ["back", "out"]),
        ("/top/b/out", ["top"]),
    ]


def test_walk_goes_deeper_than_the_recursion_limit(env):
    path = "ram://d"
    for _ in range(depth := sys.getrecursionlimit() + 1):
        gfile.mkdir(path)
        path += "/d"
    assert sum(1 for _ in gfile.walk("ram://d", topdown=False)) == depth


def test_walk_on_gcs_ends_on_empty_names_and_lists_each_directory_once(server, env):
    for name in ("d//", "d//x", "d/y", "d/y/z"):
        server.put("b", name, b"")
    assert list(gfile.walk("gs://b/d")) == [
        ("gs://b/d", ["/", "y/"], ["y"]),
        ("gs://b/d//", [], ["x"]),
        ("gs://b/d/y/", [], ["z"]),
    ]
    assert [request.kind for request in server.requests] == ["list"] * 3


def test_rmtree_leaves_what_a_link_points_to(tmp_path):
    for name in ("tree", "kept"):
        (tmp_path / name).mkdir()
    (tmp_path / "kept/file").touch()
    (tmp_path / "tree/link").symlink_to("../kept")
    gfile.rmtree(tmp_path / "tree")
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "kept", tmp_path / "kept/file"]


def test_copy_keeps_permission_bits(tmp_path):
    (tmp_path / "a").touch(0o700)
    gfile.copy(tmp_path / "a", tmp_path / "b")
    assert (tmp_path / "b").stat().st_mode & 0o777 == 0o700


def test_between_filesystems_copy_works_and_rename_does_not(env, old, tmp_path):
    local = tmp_path / "k"
    with pytest.raises(gfile.UnimplementedError):
        gfile.rename(old, local)
    gfile.copy(old, local)
    assert local.read_bytes() == b"old"
    local.write_bytes(b"new")
    for move in (gfile.copy, gfile.rename):
        with pytest.raises(gfile.AlreadyExistsError):
            move(local, old)
    assert env.read_file(old).value == b"old"
    gfile.copy(local, old, overwrite=True)
    assert env.read_file(old).value == b"new"


@pytest.mark.parametrize(("move", "kind"), [(gfile.copy, "rewrite"), (gfile.rename, "move")])
def test_a_rival_that_takes_the_target_at_the_last_moment_keeps_it(server, env, move, kind):
    server.put("b", "src", b"mine")
    server.inject(Fault.call(lambda: server.put("b", "dst", b"rival")), kind=kind)
    with pytest.raises(gfile.AlreadyExistsError):
        move("gs://b/src", "gs://b/dst")
    assert (server.get("b", "src"), server.get("b", "dst")) == (b"mine", b"rival")


@pytest.mark.parametrize("move", [gfile.copy, gfile.rename])
def test_not_overwriting_costs_one_listing_more(server, env, move):
    kinds = {}
    gfile.exists("gs://b/other")  # The first miss also asks whether the bucket has folders.
    for overwrite in (True, False):
        server.put("b", f"src{overwrite}", b"x")
        server.requests.clear()
        move(f"gs://b/src{overwrite}", f"gs://b/dst{overwrite}", overwrite)
        kinds[overwrite] = [request.kind for request in server.requests]
    assert kinds[False] == ["list", *kinds[True]]


def test_an_upload_needs_no_right_to_list(server, env, tmp_path):
    (tmp_path / "k").write_bytes(b"x")
    server.inject(Fault.status(403), kind="list", times=None)
    gfile.copy(tmp_path / "k", "gs://b/k")
    assert server.get("b", "k") == b"x"


def test_rename_moves_a_directory_that_has_no_marker(server, env):
    for name in ("run/a", "run/sub/b", "run2/c"):
        server.put("b", name, b"x")
    with pytest.raises(gfile.AlreadyExistsError):
        gfile.rename("gs://b/run", "gs://b/run2")
    gfile.rename("gs://b/run", "gs://b/done")
    files = [name for name in server.names("b") if not name.endswith("/")]
    assert files == ["done/a", "done/sub/b", "run2/c"]
    assert not gfile.exists("gs://b/run")
