"""Unusual names, and glob patterns."""

from __future__ import annotations

import pytest

from tffs import Code
from tffs_fakes.conformance._site import Site, expect

_UNUSUAL = [
    *("#a", "a%2Fb", "a+b c", "q?x=1", "100%", "a&b<c>'\"", "a\\b", "a:b", "a::b", " lead"),
    *("-r", "~", ".hidden", "...", "日本語", "🙂", "{a,b}", "*", "[ab]", "a_", "x" * 200),
]

_GLOB_FILES = ["a.txt", "b.txt", "ab.txt", ".c.txt", "a*", "d/a.txt", "d/e/a.txt", "d2/b.rec"]


class NameTests:
    @pytest.mark.parametrize("name", _UNUSUAL, ids=lambda name: name[:12])
    def test_a_name_is_only_data(self, site: Site, name: str) -> None:
        # What the name would stand for if it were decoded or expanded.
        decoys = {"a": b"1", "q": b"2", "ab/f": b"3"}
        site.make({name: b"mine", **decoys})
        assert site.env.get_children(site.root).value == sorted([name, "a", "q", "ab"])
        assert site.env.get_file_size(site / name).value == 4
        expect(site.env.copy_file(site / name, site / f"{name}2"))
        expect(site.env.rename_file(site / name, site / f"{name}3"))
        assert site.files() == {f"{name}2": b"mine", f"{name}3": b"mine", **decoys}
        expect(site.env.delete_file(site / f"{name}2"))
        expect(site.env.delete_file(site / f"{name}3"))

        site.make({f"{name}/{name}": b"inner"})
        assert site.files() == {f"{name}/{name}": b"inner", **decoys}
        expect(site.env.delete_recursively(site / name).status)
        assert site.files() == decoys

    @pytest.mark.parametrize("spelling", ["d//f", "d/./f", "d/../d/f"])
    def test_other_spellings_of_a_path(self, site: Site, spelling: str) -> None:
        site.make({"d/f": b"data"})
        code = Code.NOT_FOUND if site.can.literal_names else Code.OK
        expect(site.env.read_file(site / spelling).status, code)
        expect(site.env.copy_file(site / spelling, site / "d/f"), code)
        expect(site.env.rename_file(site / spelling, site / "d/f"), code)
        assert site.files() == {"d/f": b"data"}

    def test_a_path_may_be_bytes(self, site: Site) -> None:
        expect(site.env.write_file((site / "日").encode(), b"data"))
        assert site.files() == {"日": b"data"}


class GlobTests:
    @pytest.mark.parametrize(
        ("pattern", "matches"),
        [
            ("*", [".c.txt", "a*", "a.txt", "ab.txt", "b.txt", "d", "d2", "empty"]),
            ("*.txt", [".c.txt", "a.txt", "ab.txt", "b.txt"]),
            ("?.txt", ["a.txt", "b.txt"]),
            ("[a-b].txt", ["a.txt", "b.txt"]),
            ("[^a].txt", ["b.txt"]),
            ("[!a].txt", ["b.txt"]),
            ("a\\*", ["a*"]),
            ("a[*]", ["a*"]),
            ("*/*", ["d/a.txt", "d/e", "d2/b.rec"]),
            ("**/a.txt", ["d/a.txt"]),
            ("*/e/*.txt", ["d/e/a.txt"]),
            ("d/*", ["d/a.txt", "d/e"]),
            ("d*", ["d", "d2"]),
            ("*/", ["d", "d2", "empty"]),
            ("d/a.txt", ["d/a.txt"]),
            ("d", ["d"]),
            ("d?a.txt", []),
            ("d[/]a.txt", []),
            ("{a,b}.txt", []),
            ("missing", []),
            ("missing/*", []),
            ("a.txt/*", []),
            ("empty/*", []),
        ],
        ids=lambda value: value if isinstance(value, str) else len(value),
    )
    def test_glob(self, site: Site, pattern: str, matches: list[str]) -> None:
        site.make({"empty": None, **dict.fromkeys(_GLOB_FILES, b"")})
        assert site.glob(pattern) == matches
