"""Listings of the fake GCS server."""

import random

import pytest
from support.raw_gcs import RawGcs

from tffs_fakes import Fault, Quirks

NAMES = ["a", "a.txt", "a/", "a/b/c.txt", "a/b/d.bin", "a/x.txt", "a0", "b/y.txt", "é", "𝄞/z"]


@pytest.fixture
def gcs(server):
    return RawGcs(server)


@pytest.fixture(autouse=True)
def tree(server):
    for name in NAMES:
        server.put("b", name, b"x")


@pytest.mark.parametrize(
    "quirks", [Quirks(), Quirks(page_size=1), Quirks(page_size=2, empty_pages=True)]
)
@pytest.mark.parametrize(
    ("query", "names", "prefixes"),
    [
        ({}, NAMES, []),
        ({"delimiter": "/"}, ["a", "a.txt", "a0", "é"], ["a/", "b/", "𝄞/"]),
        ({"prefix": "a/", "delimiter": "/"}, ["a/", "a/x.txt"], ["a/b/"]),
        (
            {"prefix": "a", "delimiter": "/", "includeTrailingDelimiter": True},
            ["a", "a.txt", "a/", "a0"],
            ["a/"],
        ),
        ({"startOffset": "a/b/d.bin", "endOffset": "a0"}, ["a/b/d.bin", "a/x.txt"], []),
        ({"startOffset": "a/c", "endOffset": "b", "delimiter": "/"}, ["a0"], ["a/"]),
        ({"matchGlob": "*/*.txt"}, ["a/x.txt", "b/y.txt"], []),
        ({"matchGlob": "a/**/*.txt"}, ["a/b/c.txt", "a/x.txt"], []),
        ({"matchGlob": "**.{bin,t?t}", "prefix": "a/b"}, ["a/b/c.txt", "a/b/d.bin"], []),
        ({"matchGlob": "[!a]/[x-z]*"}, ["b/y.txt", "𝄞/z"], []),
        ({"matchGlob": "{a,b}/**/*{x,y}*.*"}, ["a/x.txt", "b/y.txt"], []),
        ({"matchGlob": "[ab]/", "delimiter": "/"}, [], ["a/", "b/"]),
    ],
)
def test_queries(server, gcs, quirks, query, names, prefixes):
    server.quirks = quirks
    assert gcs.listed(**query) == (names, prefixes)


def test_fields_and_omissions(gcs):
    assert gcs.list(prefix="none").json == {"kind": "storage#objects"}
    page = gcs.list(delimiter="/", maxResults=3, fields="items(name,size)").json
    assert page == {"items": [{"name": "a", "size": "1"}, {"name": "a.txt", "size": "1"}]}
    page = gcs.list(delimiter="/", maxResults=3, fields="items/name,prefixes,nextPageToken").json
    assert set(page) == {"items", "prefixes", "nextPageToken"}


@pytest.mark.parametrize(
    "query",
    [
        {"fields": "items(name"},
        {"fields": "items(nmae)"},
        {"pageToken": "junk"},
        {"maxResults": "-1"},
        {"matchGlob": "{a"},
        {"matchGlob": "[a"},
        {"matchGlob": "*", "delimiter": "."},
        {"includeFoldersAsPrefixes": True},
    ],
)
def test_bad_queries(gcs, query):
    assert gcs.list(**query).status == 400


def test_glob_with_many_stars_ends(server, gcs):
    server.put("b", "a" * 1000, b"")
    assert gcs.listed(matchGlob="*a" * 30 + "*b") == ([], [])
    assert gcs.listed(matchGlob="*a" * 30) == (["a" * 1000], [])


def test_listing_quirks(server, gcs):
    server.quirks = Quirks(page_size=3, repeat_prefixes_across_pages=True, match_glob=False)
    assert gcs.listed(delimiter="/")[1].count("a/") == 2
    assert gcs.listed(matchGlob="nothing")[0] == NAMES


def test_empty_page_fault(server, gcs):
    server.inject(Fault.empty_page(), skip=1)
    assert [len(page.get("items", [])) for page in gcs.pages(maxResults=6)] == [6, 0, 4]


def test_order_survives_many_changes(server, gcs):
    generator = random.Random(0)
    names = [f"r/{number}" for number in generator.sample(range(10**6), 5000)]
    for name in names:
        server.put("b", name, b"")
    gone = {*sorted(names)[1000:2500], *names[:500]}
    for name in gone:
        server.delete("b", name)
    kept = sorted(set(names) - gone)
    assert gcs.listed(prefix="r/", maxResults=5000, fields="items/name,nextPageToken")[0] == kept
    assert len(server.requests) == -(-len(kept) // 1000)
