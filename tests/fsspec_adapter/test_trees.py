"""Moving, deleting and transferring many files, beyond what fsspec's suite checks."""

import io
import os

import fsspec
import pytest
from fsspec.callbacks import Callback


@pytest.fixture
def tree(any_fs):
    any_fs.pipe({"b/run/1": b"1", "b/run/d/2": b"2", "b/run2/f": b"f"})
    any_fs.makedirs("b/run/empty")
    return any_fs


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("b/run", "b/new/name"), ["new/name/1", "new/name/d/2", "run2/f"]),
        (("b/run", "b/run2"), ["run2/f", "run2/run/1", "run2/run/d/2"]),
        (("b/run/1", "b/run2"), ["run/d/2", "run2/1", "run2/f"]),
        (("b/run/1", "b/run2/f"), ["run/d/2", "run2/f"]),
        (("b/run/*", "b/new"), ["new/1", "run/d/2", "run2/f"]),
        (("b/run/*", "b/new", True), ["new/1", "new/d/2", "run2/f"]),
        (("b/run", "b/new", True, 1), ["new/1", "run/d/2", "run2/f"]),
        ((["b/run/1", "b/run/d"], "b/new", True), ["new/1", "new/d/2", "run2/f"]),
        ((["b/run/1", "b/run2/f"], ["b/x", "b/y"]), ["run/d/2", "x", "y"]),
        (("b/run", "b/run/", True), ["run/1", "run/d/2", "run2/f"]),
        (("b/run/1", "b/run"), ["run/1", "run/d/2", "run2/f"]),
        (("b/run/*", "b/run", True), ["run/1", "run/d/2", "run2/f"]),
    ],
)
def test_mv(tree, arguments, expected):
    tree.mv(*arguments)
    assert tree.find("b") == [f"b/{name}" for name in expected]


def test_mv_merges_into_a_directory_with_contents(tree):
    tree.mv("b/run/", "b/run2", recursive=True)
    assert tree.ls("b") == ["b/run2"]
    assert tree.ls("b/run2") == ["b/run2/1", "b/run2/d", "b/run2/empty", "b/run2/f"]


@pytest.mark.parametrize(
    "arguments",
    [
        ("b/run", "b/run/d", True),
        (["b/run/1", "b/run2/f"], ["b/run2/f", "b/run/1"]),
        (["b/run/1", "b/run2/f"], ["b/x", "b/x"]),
        (["b/run/1", "b/run2/f"], ["b/x"]),
    ],
)
def test_a_move_that_would_lose_a_file_is_refused(tree, arguments):
    before = tree.cat("b", recursive=True)
    with pytest.raises(ValueError, match=r"b/|targets"):
        tree.mv(*arguments)
    assert tree.cat("b", recursive=True) == before


def test_a_prefix_of_a_name_is_not_found(tree, tmp_path):
    before = tree.find("b", withdirs=True)
    assert tree.find("b/ru") == []
    with pytest.raises(FileNotFoundError):
        tree.rm("b/ru", recursive=True)
    for call in (tree.mv, tree.copy):
        with pytest.raises(FileNotFoundError):
            call("b/ru", "b/new/name", recursive=True)
    with pytest.raises(FileNotFoundError):
        tree.get("b/ru", tmp_path / "new/name")
    assert (tree.find("b", withdirs=True), list(tmp_path.iterdir())) == (before, [])


@pytest.mark.parametrize(
    ("arguments", "left"),
    [
        (("b/run", True), ["run2/f"]),
        (("b/run/1", True), ["run/d/2", "run2/f"]),
        (("b/run/*",), ["run/d/2", "run2/f"]),
        (("b/run/**", True), ["run2/f"]),
        (("b/run", True, 1), ["run/d/2", "run2/f"]),
        ((["b/run/1", "b/missing"],), ["run/d/2", "run2/f"]),
        ((["b/run/d", "b/run", "b/run2/f"], True), []),
        (([],), ["run/1", "run/d/2", "run2/f"]),
    ],
)
def test_rm(tree, arguments, left):
    tree.rm(*arguments)
    assert tree.find("b") == [f"b/{name}" for name in left]


def test_rm_of_nothing_or_of_a_directory_raises(tree):
    for missing in ("b/missing", ["b/missing", "b/gone"], "b/missing*"):
        with pytest.raises(FileNotFoundError):
            tree.rm(missing)
    with pytest.raises(IsADirectoryError):
        tree.rm("b/run")
    assert len(tree.find("b")) == 3


def test_a_tree_comes_back_with_its_empty_directories(tree, tmp_path):
    tree.get("b/run", tmp_path / "copy", recursive=True)
    tree.put(tmp_path / "copy", "b/back", recursive=True)
    names = [name.replace("run", "back") for name in tree.find("b/run", withdirs=True)]
    assert tree.find("b/back", withdirs=True) == names
    assert tree.cat("b/back/d/2") == b"2"


def test_relative_local_paths_and_file_objects(tree, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tree.get("b/run/1", ".")
    tree.get_file("b/run/d/2", "new/2")
    tree.put(".", "b/up", recursive=True)
    assert tree.cat("b/up", recursive=True) == {"b/up/1": b"1", "b/up/new/2": b"2"}
    tree.get_file("b/run2/f", buffer := io.BytesIO())
    assert buffer.getvalue() == b"f"
    with pytest.raises(ValueError, match="gs://b/k"):
        tree.get("b/run/1", "gs://b/k")


@pytest.mark.parametrize("name", ["../x", "a/../../x", "/etc/x", "./x"])
@pytest.mark.parametrize("source", ["b/d", "b/d/**"])
def test_a_download_never_leaves_its_target(gs, server, tmp_path, name, source):
    server.put("b", "d/fine", b"")
    server.put("b", f"d/{name}", b"")
    with pytest.raises(ValueError, match="no place under"):
        gs.get(source, tmp_path / "in/target", recursive=True)
    assert list(tmp_path.iterdir()) == []


class Recording(Callback):
    def __init__(self):
        super().__init__()
        self.branches = []

    def branched(self, path_1, path_2, **kwargs):
        self.branches.append(branch := Callback())
        return branch


def test_callbacks_count_files_and_their_bytes(tree, tmp_path):
    tree.pipe("b/run/1", bytes(5 << 20))
    for call, paths in [
        (tree.get, ("b/run", tmp_path / "d")),
        (tree.put, (tmp_path / "d", "b/up")),
    ]:
        call(*paths, recursive=True, callback=(callback := Recording()))
        assert (callback.size, callback.value) == (2, 2)
        assert sorted((b.size, b.value) for b in callback.branches) == [(1, 1), (5 << 20, 5 << 20)]
    tree.get_file("b/run/1", tmp_path / "one", callback=(callback := Callback()))
    assert callback.size == callback.value == 5 << 20


def test_rm_takes_a_listing_as_it_came(tree):
    tree.rm(tree.ls("b/run"))
    assert tree.find("b/run", withdirs=True) == ["b/run", "b/run/d", "b/run/d/2"]
    tree.rm(tree.find("b/run", withdirs=True))
    assert tree.ls("b") == ["b/run2"]


def test_only_directories_that_are_asked_for_or_empty_get_markers(gs, server, tmp_path):
    with fsspec.open("gs://b/out/day/p.csv", "w") as f:
        f.write("data")
    gs.get_mapper("b/map")["x/y"] = b""
    (tmp_path / "full").mkdir(), (tmp_path / "empty").mkdir()
    (tmp_path / "full/f").write_bytes(b"")
    gs.put(tmp_path, "b/up", recursive=True)
    gs.copy("b/out", "b/copy", recursive=True)
    gs.makedirs("b/asked", exist_ok=True)
    files = ["copy/day/p.csv", "map/x/y", "out/day/p.csv", "up/full/f"]
    assert server.names("b") == sorted([*files, "asked/", "up/empty/"])


@pytest.mark.parametrize("source", ["/", "/*", "/**"])
def test_a_pipe_among_the_files_is_skipped_with_a_warning(gs, server, tmp_path, caplog, source):
    os.mkfifo(tmp_path / "pipe")
    for name in "12":
        (tmp_path / name).write_bytes(b"")
    gs.put(f"{tmp_path}{source}", "b/up", recursive=True)
    assert server.names("b") == ["up/1", "up/2"] and "/pipe" in caplog.text


@pytest.mark.parametrize("odd", ["t/d/", "t"])
def test_an_object_without_a_place_fails_the_call_after_the_rest(gs, server, tmp_path, odd):
    server.put("b", odd, b"123456789")
    server.put("b", "t/f", b"file")
    with pytest.raises(OSError, match=f"b/{odd};"):
        gs.get("b/t", tmp_path, recursive=True)
    assert (tmp_path / "t/f").read_bytes() == b"file"


@pytest.mark.parametrize("recursive", [True, False])
def test_mv_takes_a_directory_with_the_empty_object_of_its_name(gs, server, recursive):
    server.put("b", "t", b"")
    server.put("b", "t/f", b"file")
    gs.mv("b/t", "b/u", recursive=recursive)
    assert server.names("b") == ["u", "u/f"]


@pytest.mark.parametrize("any_fs", ["ram"], indirect=True)
def test_matches_at_the_root_keep_their_names(any_fs):
    any_fs.pipe({"one": b"", "only": b""})
    any_fs.copy("o*", "b/two")
    any_fs.copy("one*", "b/single")
    assert any_fs.find("b") == ["b/single/one", "b/two/one", "b/two/only"]
