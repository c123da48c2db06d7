"""Listing, globbing, and names that look like something else."""

import pathlib

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

TREE = ["a", "ab", "d/a", "d/b.txt", "d/e/a", "d/e/f/b.txt", "de/a", "^", "x\\y"]
ODD_NAMES = ["#a", "a%2Fb", "a+b c", "q?x=1", "a[1]", "a1", "k#1", "\u00e9\U0001f600"]


@pytest.fixture
def model(monkeypatch):
    """fsspec's own algorithms, on its memory filesystem."""
    monkeypatch.setattr(MemoryFileSystem, "store", {})
    monkeypatch.setattr(MemoryFileSystem, "pseudo_dirs", [""])
    memory = fsspec.filesystem("memory")
    memory.pipe({f"/b/{name}": b"x" for name in TREE})
    return memory


@pytest.fixture
def tree(any_fs):
    any_fs.pipe({f"b/{name}": b"x" for name in TREE})
    return any_fs


def test_glob_agrees_with_fsspec(tree, model):
    patterns = """* */ */a */*/* a? [a-d] [!a]* [^a] x\\* d d/a nothing nothing/* ** **/ **/a
        d/** d/**/*.txt */** **/e/** **/**/a d*/**/b.* **/e/*/ a/**""".split()  # noqa: SIM905
    for pattern in patterns[:-1]:
        for maxdepth in (None, 1, 2):
            if maxdepth and pattern.count("**") and not pattern.endswith("**"):
                continue
            expected = [name[1:] for name in model.glob(f"/b/{pattern}", maxdepth=maxdepth)]
            assert tree.glob(f"b/{pattern}", maxdepth=maxdepth) == expected, (pattern, maxdepth)
        assert list(tree.glob(f"b/{pattern}", detail=True)) == tree.glob(f"b/{pattern}")
    assert tree.glob("b/a/**") == []


def test_find_walk_and_du_agree_with_fsspec(tree, model):
    for path in ("b", "b/d", "b/d/", "b/a", "b/nothing"):
        for maxdepth in (None, 1, 2):
            for withdirs in (False, True):
                expected = fsspec.AbstractFileSystem.find(model, path, maxdepth, withdirs)
                assert tree.find(path, maxdepth, withdirs) == [name[1:] for name in expected]
            walked = [(p[1:], sorted(d), sorted(f)) for p, d, f in model.walk(path, maxdepth)]
            assert sorted(tree.walk(path, maxdepth)) == sorted(walked)
        assert tree.du(path) == model.du(path)


def test_walk_can_be_pruned(tree):
    seen = []
    for path, dirs, _ in tree.walk("b"):
        seen.append(path)
        dirs[:] = [name for name in dirs if name != "d"]
    assert seen == ["b", "b/de"]


def test_a_hostile_pattern_ends(any_fs):
    any_fs.pipe("b/" + "a/" * 40 + "a" * 200, b"")
    assert any_fs.glob("b/" + "**/a/" * 20 + "*a" * 40 + "b") == []


def test_unusual_names_are_literal(any_fs):
    contents = {f"b/{name}": name.encode() for name in ODD_NAMES}
    for name, data in contents.items():
        any_fs.pipe_file(name, data)
    assert any_fs.ls("b") == sorted(contents)
    assert any_fs.cat(any_fs.find("b")) == contents
    for name, data in contents.items():
        assert (any_fs.info(name)["name"], any_fs.cat(name)) == (name, data)
        any_fs.rm_file(name)
    assert any_fs.ls("b") == []


def test_an_existing_name_wins_over_the_pattern_it_looks_like(any_fs):
    any_fs.pipe({"b/a[1]": b"", "b/a1": b""})
    any_fs.rm("b/a[1]")
    assert any_fs.ls("b") == ["b/a1"]


def test_paths_as_people_type_them(tree):
    url = tree.unstrip_protocol("b/d")
    for path in (url, url + "/", url + "//", pathlib.PurePosixPath("b/d"), b"b/d"):
        assert tree.ls(path) == ["b/d/a", "b/d/b.txt", "b/d/e"]
    with pytest.raises(ValueError, match="s3://b/d"):
        tree.ls("s3://b/d")


def test_a_new_directory_exists_and_is_empty(any_fs):
    any_fs.makedirs("b/x/y")
    assert (any_fs.isdir("b/x/y"), any_fs.ls("b/x/y"), any_fs.find("b")) == (True, [], [])
    with pytest.raises(FileExistsError):
        any_fs.makedirs("b/x/y", exist_ok=False)
    with pytest.raises(OSError, match="not empty"):
        any_fs.rmdir("b/x")
    any_fs.rmdir("b/x/y")
    assert not any_fs.exists("b/x/y")


def test_a_marker_is_a_directory_in_every_call(gs, server):
    for name in ("d/", "d/f", "e/f"):
        server.put("b", name, b"")
    for path in ("b/d", "b/d/", "b/e", "b/e/"):
        info = gs.info(path)
        assert (gs.isdir(path), gs.isfile(path), gs.size(path)) == (True, False, 0)
        assert (info["type"], info["name"]) == ("directory", path.rstrip("/"))
        assert gs.ls(path) == gs.find(path) == [path.rstrip("/") + "/f"]


def test_empty_name_parts_end_and_repeat_nothing(gs, server):
    for name in ("d//", "d//x", "d/y"):
        server.put("b", name, b"")
    assert list(gs.walk("b/d")) == [("b/d", ["/"], ["y"]), ("b/d//", [], ["x"])]
    assert gs.find("b/d") == gs.find("b/d", maxdepth=2) == ["b/d//x", "b/d/y"]
    assert gs.glob("b/d/*") == ["b/d/y"]
    assert gs.glob("b/d//*") == gs.glob("b/**/x") == ["b/d//x"]


def test_ukey_follows_the_contents(any_fs):
    any_fs.pipe("b/k", b"one")
    before = any_fs.ukey("b/k"), any_fs.checksum("b/k")
    assert (any_fs.ukey(any_fs.unstrip_protocol("b/k")), any_fs.checksum("b/k")) == before
    any_fs.pipe("b/k", b"two")
    assert any_fs.ukey("b/k") != before[0]
    assert any_fs.checksum("b/k") != before[1]


def test_a_file_does_not_hide_the_directory_of_its_name(gs, server):
    for name in ("a", "a/x"):
        server.put("b", name, b"data")
    assert gs.ls("b") == ["b/a", "b/a/"]
    assert list(gs.walk("b")) == [("b", ["a"], ["a"]), ("b/a", [], ["x"])]
    assert list(gs.cat("b", recursive=True)) == list(gs.cat("b/**")) == ["b/a", "b/a/x"]
    gs.rm("b/a/", recursive=True)
    assert server.names("b") == ["a"]
