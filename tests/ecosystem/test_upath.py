import pytest

upath = pytest.importorskip("upath")


def test_pathlibs_calls(server, fs):
    top = upath.UPath("gs://b/d")
    assert top.fs == fs
    (top / "empty").mkdir(parents=True)
    (top / "a.txt").write_text("text")
    (top / "a.txt").touch()
    (top / "e" / "new").touch()
    moved = (top / "a.txt").rename(top / "e" / "b.txt")

    assert sorted(path.name for path in top.iterdir()) == ["e", "empty"]
    assert [str(path) for path in top.rglob("*.txt")] == ["gs://b/d/e/b.txt"]
    assert (moved.read_text(), moved.stat().st_size) == ("text", 4)
    assert moved.stat().st_mtime == fs.modified("b/d/e/b.txt").timestamp()
    moved.unlink()
    assert (moved.exists(), (top / "empty").is_dir()) == (False, True)
    top.rmdir(recursive=True)
    assert server.names("b") == []
