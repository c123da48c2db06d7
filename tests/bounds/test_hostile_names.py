"""Patterns that would take exponential time, and names that would lead out of a directory."""

import pytest
from support import scripts

from tffs.errors import InvalidArgumentError

ESCAPES = ["../x", "../../x", "a/../../x", "..", "/x", "./x", "a//../../x", "../"]


def test_hostile_patterns_end(server):
    server.put("b", "a" * 250, b"")
    server.put("b", "d/" + "a" * 250, b"")
    server.put("b", "a/" * 60 + "a", b"")
    # A regular expression cannot be interrupted, so a hang needs a process to be killed.
    script = """
        import fsspec
        from tffs import gfile
        fs = fsspec.filesystem("tfgs")
        hostile = ["*a" * 100, "?*" * 100, "*[a]" * 100, "[" * 900, "[!" * 450, "{a,a}" * 50 + "*"]
        for pattern in [top + stem + "b" for stem in hostile for top in ("", "d/", "*/")]:
            assert gfile.glob("gs://b/" + pattern) == fs.glob("b/" + pattern) == [], pattern
            assert fs.glob("b/**/" + pattern) == [], pattern
        assert gfile.glob("gs://b/" + "*/" * 50 + "b") == fs.glob("b/" + "**/a/" * 30 + "b") == []
        print(*map(len, [gfile.glob("gs://b/" + "*a" * 100), fs.glob("b/**/" + "*a" * 100)]))
        print(len(fs.glob("b/" + "**/a/" * 30 + "a")))
    """
    assert scripts.output_of(script).split() == ["1", "2", "31"]
    assert len(server.requests) < 300


@pytest.mark.parametrize("source", ["b/tree", "b/tree/", "b/tree/*", "b/tree/**", "b"])
@pytest.mark.parametrize("name", ESCAPES)
def test_a_download_writes_nothing_outside_its_target(fs, server, tmp_path, name, source):
    server.put("b", "tree/plain", b"data")
    server.put("b", f"tree/{name}", b"" if name.endswith("/") else b"data")
    target = tmp_path / "one/two/target"
    target.mkdir(parents=True)
    try:
        fs.get(source, str(target), recursive=True)
    except InvalidArgumentError as error:
        assert "no place under" in str(error)
    else:
        assert list(target.rglob("plain"))
    outside = {path for path in tmp_path.rglob("*") if target not in path.parents}
    assert outside == {target, target.parent, target.parent.parent}


@pytest.mark.parametrize("name", ESCAPES[:-1])
def test_a_list_of_names_writes_nothing_outside_its_target(fs, server, tmp_path, name):
    server.put("b", "tree/plain", b"data")
    server.put("b", f"tree/{name}", b"data")
    target = tmp_path / "one/two/target"
    target.mkdir(parents=True)
    try:
        fs.get(fs.find("b/tree"), f"{target}/")
    except InvalidArgumentError as error:
        assert "no place under" in str(error)
    outside = {path for path in tmp_path.rglob("*") if target not in path.parents}
    assert outside == {target, target.parent, target.parent.parent}
