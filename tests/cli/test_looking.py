"""ls, stat, du and cat, and the patterns that every command takes."""

import gzip
import os

import pytest
from support.cli_trees import TREE, requests, under, write_bucket, write_local

from tffs_fakes import Fault, Quirks


@pytest.fixture(params=["", "gs://b/"])
def root(request, server):
    write_local(under("d", TREE) | {"d2/x": b""})
    write_bucket(server, under("d", TREE) | {"d2/x": b""})
    return request.param


def test_ls_prints_whole_paths(tffs, root):
    top = [f"{root}d/{name}" for name in ("a.txt", "empty/", "sub/")]
    assert tffs("ls", f"{root}d").lines == tffs("ls", f"{root}d/").lines == top
    assert tffs("ls", f"{root}d/a.txt").lines == top[:1]
    assert tffs("ls", "-d", f"{root}d").lines == [f"{root}d/"]
    below = [f"{root}d/sub/{name}" for name in ("b.txt", "deep/", "deep/c.bin")]
    assert tffs("ls", "-R", f"{root}d").lines == top + below


def test_ls_alone_lists_the_current_directory(tffs):
    write_local({"f": bytes(1536), "d/": b""})
    os.utime("f", (0, 86400))
    assert tffs("ls").lines == ["d/", "f"]
    assert tffs("ls", "-l", "f").out.split() == ["1536", "1970-01-02T00:00:00Z", "f"]
    assert tffs("ls", "-lh", "f").out.split()[0] == "1.5K"
    record = {"path": "f", "type": "file", "size": 1536, "modified": "1970-01-02T00:00:00Z"}
    assert tffs("ls", "--json", "f").records == tffs("--json", "ls", "f").records == [record]


@pytest.mark.parametrize("command", [["ls", "-l"], ["ls", "-lr"], ["du"]])
def test_a_directory_takes_one_request(tffs, server, command):
    write_bucket(server, under("d", TREE))
    tffs(*command, "gs://b/d")
    assert requests(server) == {"list": 1}


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("d/*.txt", ["d/a.txt"]),
        ("d/*/", ["d/empty/", "d/sub/"]),
        ("d/**", ["d/a.txt", "d/sub/b.txt", "d/sub/deep/c.bin"]),
        ("d/**/*.txt", ["d/a.txt", "d/sub/b.txt"]),
        ("**.txt", ["d/a.txt", "d/sub/b.txt"]),
        ("d/**/", ["d/empty/", "d/sub/", "d/sub/deep/"]),
        ("d/s**n", ["d/sub/deep/c.bin"]),
        ("?/**/deep/**", ["d/sub/deep/c.bin"]),
        ("**/deep", ["d/sub/deep/"]),
    ],
)
def test_patterns(tffs, root, pattern, expected):
    assert tffs("ls", root + pattern).lines == [root + name for name in expected]


@pytest.mark.parametrize("name", ["d/*.no", "no/**", "d/**/no", "no", "d/a.txt/"])
def test_nothing_found_is_an_error_and_the_rest_goes_on(tffs, root, name):
    outcome = tffs("ls", root + name, f"{root}d2", ok=False)
    assert outcome.error.startswith(f"tffs: {root}{name}; ")
    assert outcome.lines == [f"{root}d2/x"]


def test_a_literal_name_comes_before_a_pattern(tffs, root, server):
    write_local({"a1": b"pattern", "a[1]": b"literal", "b1": b"match"})
    write_bucket(server, {"a1": b"pattern", "a[1]": b"literal", "b1": b"match"})
    assert tffs("cat", f"{root}a[1]").out == "literal"
    assert tffs("cat", f"{root}b[1]").out == "match"


def test_du(tffs, root):
    rows = [line.split() for line in tffs("du", f"{root}d").lines]
    expected = [("0", "d/empty/"), ("5", "d/sub/deep/"), ("8", "d/sub/"), ("11", "d")]
    assert rows == [[size, root + name] for size, name in expected]
    assert len(tffs("du", "-a", f"{root}d").lines) == 7
    assert tffs("du", "-sc", "--json", f"{root}d/sub", f"{root}d/a.txt").records == [
        {"path": f"{root}d/sub", "size": 8, "files": 2},
        {"path": f"{root}d/a.txt", "size": 3, "files": 1},
        {"path": None, "size": 11, "files": 3},
    ]


def test_stat_shows_the_stores_own_fields(tffs, server):
    generation = server.put("b", "k", b"abc", metadata={"owner": "me"})
    (record,) = tffs("stat", "--json", "gs://b/k").records
    assert requests(server) == {"stat": 1}
    assert (record["size"], record["version"]) == (3, str(generation))
    assert record["details"]["metadata"] == {"owner": "me"}
    assert server.resource("b", "k")["crc32c"] in tffs("stat", "gs://b/k").out


def test_cat_takes_one_request_a_file_and_decodes(tffs, server):
    server.quirks = Quirks(hash_on_ranges=True)  # Else the plugin asks for the checksum too.
    server.put("b", "plain", b"one ")
    server.put("b", "packed", gzip.compress(b"two"), content_encoding="gzip")
    assert tffs("cp", "gs://b/plain", "-").out == "one "
    assert requests(server) == {"read": 1}
    assert tffs("cat", "gs://b/plain", "gs://b/packed").out == "one two"


def test_a_denial_is_not_reported_as_no_match(tffs, server):
    server.inject(Fault.status(403), kind="list", times=None)
    assert "403" in tffs("ls", "gs://b/**", ok=False).error


HOSTILE = "a\x1b[2J\x07\x7f\x9b\u202e\u2066é"
SHOWN = r"a\x1b[2J\x07\x7f\u009b\u202e\u2066é"


@pytest.mark.parametrize("command", [["ls"], ["ls", "-l"], ["du", "-a"], ["stat"], ["rm", "-v"]])
def test_control_characters_are_escaped(tffs, server, command):
    server.put("b", HOSTILE, b"", metadata={"note": HOSTILE})
    out = tffs(*command, "gs://b/*").out
    assert SHOWN in out
    assert all(line.isprintable() for line in out.split("\n"))


def test_errors_are_escaped_and_json_is_exact(tffs):
    name = os.fsdecode(b"x\xff\n") + HOSTILE
    assert r"x\xff\n" + SHOWN in tffs("stat", name, ok=False).error
    assert tffs("ls", f"--{HOSTILE}", ok=False).err.rstrip("\n").isprintable()
    write_local({name: b""})
    listing = tffs("ls", "--json")
    assert listing.records[0]["path"] == name
    assert listing.out.isascii()
