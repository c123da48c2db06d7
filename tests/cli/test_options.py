"""Dry runs, attributes, versions, ranges, hashes and signed URLs."""

import base64
import gzip
import io
import os
from urllib.parse import parse_qs, urlsplit

import google_crc32c
import pytest
from support.cli_trees import read_bucket, read_local, requests, write_bucket, write_local

from tffs_fakes import Fault, Quirks


@pytest.mark.parametrize(
    ("arguments", "line"),
    [
        (["cp", "-r", "d", "new/d"], "copy d/f -> new/d/f"),
        (["cp", "-n", "d/f", "gs://b/d/f"], "skip d/f -> gs://b/d/f"),
        (["cp", "-", "gs://b/k"], "copy - -> gs://b/k"),
        (["mv", "d", "new"], "move d/f -> new/f"),
        (["mv", "gs://b/d", "gs://b/e"], "move gs://b/d/f -> gs://b/e/f"),
        (["rm", "-r", "gs://b/d"], "delete gs://b/d/f"),
        (["rm", "-r", "d"], "delete d/empty/"),
        (["rm", "d/*f"], "delete d/f"),
        (["mkdir", "gs://b/new"], "mkdir gs://b/new"),
    ],
)
def test_a_dry_run_changes_nothing(tffs, server, arguments, line):
    tree = {"d/f": b"1", "d/empty/": b""}
    write_local(tree)
    write_bucket(server, tree)
    assert line in tffs(*arguments, "--dry-run").lines
    assert read_local() == read_bucket(server) == tree
    assert requests(server).keys() <= {"list", "stat"}


def test_a_dry_run_finds_what_would_fail(tffs):
    write_local({"d/f": b"1"})
    assert "No such file" in tffs("rm", "--dry-run", "no", ok=False).error
    assert "add -r" in tffs("rm", "--dry-run", "d", ok=False).error


@pytest.mark.parametrize("source", ["d", "gs://b/d"])
@pytest.mark.parametrize("verb", ["cp", "mv", "sync"])
def test_attributes(tffs, server, verb, source):
    write_local({"d/k": b"1"})
    server.put("b", "d/k", b"1", metadata={"own": "kept"})
    options = "--content-type text/x --cache-control no-store --metadata a=1,2,b=x=y --metadata c="
    tffs(verb, "-r", *options.split(), source, "gs://b/e")
    found = server.resource("b", "e/k")
    assert (found["contentType"], found["cacheControl"]) == ("text/x", "no-store")
    assert found["metadata"].items() >= {"a": "1,2", "b": "x=y", "c": ""}.items()
    assert ("own" in found["metadata"]) == ("://" in source)
    assert "read" not in requests(server)
    assert ("d/k" in server.names("b")) == (verb != "mv" or source == "d")


def test_attributes_that_cannot_be_set_are_refused(tffs, server):
    server.put("b", "k", b"1")
    assert "no content type" in tffs("cp", "--content-type=a/b", "gs://b/k", "f", ok=False).error
    assert read_local() == {}


def test_stored_bytes(tffs, server):
    packed = gzip.compress(b"text" * 100)
    server.put("b", "d/k", packed, content_encoding="gzip")
    tffs("cp", "--do-not-decompress", "gs://b/d/k", "d/")
    assert read_local() == {"d/k": packed}
    assert tffs("sync", "-v", "--do-not-decompress", "gs://b/d", "d").lines == []
    assert requests(server) == {"list": 1}


def test_a_billing_project(tffs, server):
    server.create_bucket("b", requester_pays=True)
    write_local({"f": b"1"})
    assert tffs("ls", "gs://b", ok=False).code == 1
    tffs("cp", "--billing-project", "mine", "f", "gs://b")
    tffs("mv", "--billing-project", "mine", "gs://b/f", "gs://b/g")
    assert "move" in requests(server)
    assert tffs("--billing-project", "mine", "cat", "gs://b/*").out == "1"


def test_sources_from_standard_input(tffs, server, monkeypatch):
    write_local({"a b": b"1", "d/c": b"2"})
    for lines, names in [(b"a b\n", ["to/a b"]), (b"a b\r\n\nd/c", ["to/a b", "to/c"])]:
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(lines)))
        tffs("cp", "-I", "gs://b/to")
        assert server.names("b") == names


def test_sources_from_find_print0(tffs, monkeypatch):
    write_local({"a\nb": b"1", "c": b"2"})
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"a\nb\0c\0")))
    tffs("mv", "-I", "to/")
    assert read_local() == {"to/a\nb": b"1", "to/c": b"2"}


def test_the_spellings_of_gcloud_and_gsutil(tffs, server):
    write_local({"d/k": b"1"})
    server.put("b", "extra", b"")
    options = ["--delete-unmatched-destination-objects", "--custom-metadata=a=1"]
    tffs("-m", "-q", "rsync", "-r", *options, "d", "gs://b")
    assert (server.names("b"), server.resource("b", "k")["metadata"]) == (["k"], {"a": "1"})
    assert "write --delete" in tffs("rsync", "-d", "d", "gs://b", ok=False).err
    assert "leave it out" in tffs("rsync", "-avz", "d", "gs://b", ok=False).err


@pytest.mark.parametrize(
    ("part", "expected"),
    [
        ("0-2", "012"),
        ("8-", "89"),
        ("-3", "789"),
        ("-99", "0123456789"),
        ("9-99", "9"),
        ("10-", ""),
    ],
)
def test_a_range(tffs, server, part, expected):
    write_local({"k": b"0123456789"})
    server.put("b", "k", b"0123456789")
    assert tffs("cat", "-r", part, "k", "gs://b/k").out == expected * 2


@pytest.mark.parametrize(
    "arguments",
    [
        ["cat", "-r", "5-2", "f"],
        ["cat", "-r", "five", "f"],
        ["cat", "-r", "0-9"],
        ["cp", "-I", "a", "b"],
        ["hash", "f", "-"],
        ["cp", "--metadata", "novalue", "a", "b"],
        ["rm", "--exclude", "", "f"],
        ["rm", "--include", "#x", "f"],
        ["sign-url", "-d", "8d", "gs://b/k"],
        ["sign-url", "-d", "soon", "gs://b/k"],
    ],
)
def test_a_wrong_value_is_a_usage_error(tffs, arguments):
    code, out, err = tffs(*arguments, ok=False)
    assert (code, out, err.count("\n")) == (2, "", 1)


def test_ls_by_time_and_of_buckets(tffs, server):
    write_local({"a": b"", "b": b"", "c": b""})
    for name, seconds in {"a": 2, "b": 3, "c": 1}.items():
        os.utime(name, (seconds, seconds))
    assert tffs("ls", "-t").lines == tffs("ls", "-ta", "*").lines == ["b", "a", "c"]
    server.create_bucket("other")
    assert tffs("ls", "gs://").lines == ["gs://b/", "gs://other/"]


def test_versions(tffs, server):
    server.create_bucket("b", versioning=True)
    old, new = (f"gs://b/d/k#{server.put('b', 'd/k', data)}" for data in (b"old", b"new"))
    gone = f"gs://b/d/gone#{server.put('b', 'd/gone', b'')}"
    server.delete("b", "d/gone")
    assert tffs("ls", "-a", "gs://b/d").lines == tffs("ls", "-a", "gs://b/**").lines
    assert tffs("ls", "-ar", "gs://b").lines == ["gs://b/d/", gone, old, new]
    assert (
        tffs("ls", "-a", "gs://b/d/k").lines == tffs("ls", "-a", "gs://b/*/?").lines == [old, new]
    )
    assert tffs("ls", "-a", "gs://b/d/gone", old).lines == [gone, old]
    assert tffs("ls", "-a", "gs://b/no*", ok=False).code == 1
    assert tffs("cat", old, new).out == "oldnew"
    tffs("cp", old, ".")
    assert read_local() == {"k": b"old"}
    tffs("cp", old, "gs://b/d/k")
    assert "read" not in requests(server)
    tffs("rm", "-r", old)
    assert server.get("b", "d/k") == b"old"
    assert "no generation" in tffs("stat", old, ok=False).error


def test_braces(tffs, server):
    write_bucket(server, {"a1": b"1", "b1": b"2", "c2": b"3", "{x}": b"4"})
    assert tffs("cat", "gs://b/{b,{a,b}}1", "gs://b/{c*,c2}", "gs://b/{x}").out == "21334"
    assert "gs://b/z1" in tffs("cp", "gs://b/{a,z}1", "to/", ok=False).error
    assert read_local() == {"to/a1": b"1"}
    assert "over 10000" in tffs("ls", "{a,b}" * 40, ok=False).error


def test_a_name_that_exists_stays_literal(tffs, server):
    generation = server.put("b", "k", b"generation")
    write_bucket(server, {f"k#{generation}": b"literal", "{k,j}": b" too"})
    assert tffs("cat", f"gs://b/k#{generation}", "gs://b/{k,j}").out == "literal too"
    tffs("cp", f"gs://b/k#{generation}", ".")
    assert read_local() == {f"k#{generation}": b"literal"}


def test_hash(tffs, server):
    write_local({"k": b"data"})
    server.put("b", "k", b"data")
    text = base64.b64encode(google_crc32c.value(b"data").to_bytes(4, "big")).decode()
    assert text == server.resource("b", "k")["crc32c"]
    assert tffs("hash", "k", "gs://b/k").lines == [f"{text}  k", f"{text}  gs://b/k"]
    assert requests(server) == {"stat": 1}
    assert "directory" in tffs("hash", ".", ok=False).error


def test_sign_url(tffs, env, server):
    from cryptography.hazmat.primitives.asymmetric import rsa
    from google.auth import crypt
    from google.oauth2.service_account import Credentials

    from tffs_gcs import GcsFileSystem

    assert "service account" in tffs("sign-url", "gs://b/k", ok=False).error
    assert "cannot sign" in tffs("sign-url", "f", ok=False).error
    signer = crypt.RSASigner(rsa.generate_private_key(65537, 1024))
    key = Credentials(signer, "me@example.com", "http://127.0.0.1:9/token")
    env.register_file_system("gs", GcsFileSystem(credentials=key), replace=True).raise_if_error()
    url = urlsplit(tffs("sign-url", "-d", "1h30m", "-m", "put", "gs://b/a b*").out.strip())
    assert (url.path, parse_qs(url.query)["X-Goog-Expires"]) == ("/b/a%20b%2A", ["5400"])


def test_a_retry_that_lasts_says_so(tffs, server):
    server.inject(Fault.status(503), kind="list", times=6)
    outcome = tffs("ls", "gs://b", ok=False)
    assert outcome.code == 0 and "503" in outcome.err


def test_two_stars_let_the_server_filter(tffs, server):
    write_bucket(server, {f"tree/{i}/part-{j:03}.rec": b"" for i in range(3) for j in range(20)})
    server.quirks = Quirks(page_size=10)
    assert len(tffs("ls", "gs://b/tree/**/part-007.rec").lines) == 3
    assert len([request for request in server.requests if "matchGlob" in request.query]) == 1
    assert requests(server) == {"stat": 1, "list": 2}
