"""Listings that are cut into ranges give every name once, within their request budget."""

import fnmatch
import random
import string
import threading

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tffs.fsspec import GsFileSystem
from tffs_fakes import Fault, Quirks
from tffs_gcs._api.names import parse
from tffs_gcs._listing.pages import Listing

_rng = random.Random(0)
_WORDS = ["".join(_rng.choices(string.ascii_lowercase, k=5)) for _ in range(30)]
SHAPES = {
    "tree": [f"dir-{i:03}/part-{j:02}" for i in range(60) for j in range(20)],
    "random": [f"{_rng.getrandbits(64):016x}" for _ in range(1200)],
    "skewed": [f"zz-{i:08}" if i % 20 else f"{_rng.choice(_WORDS)}{i}" for i in range(1200)],
    "clusters": [f"{word}/img_{j:04}.jpg" for word in _WORDS for j in range(40)],
    "wide": [chr(0x4E00 + 7 * i) + "\U0001f600" for i in range(1200)],
    "two pages": [f"f{i:02}" for i in range(21)],
    "one page": [f"f{i:02}" for i in range(20)],
}


def fill(server, names):
    for name in names:
        server.put("b", name, b"")


@pytest.mark.parametrize("shape", SHAPES)
def test_a_listing_makes_at_most_twice_the_requests_of_a_serial_one(gcs, server, traffic, shape):
    names = SHAPES[shape]
    server.quirks = Quirks(page_size=20)
    fill(server, [*(f"p/{name}" for name in names), "p", "p0", "o/x"])
    assert sorted(name for name, _ in gcs().list_recursive("gs://b/p")) == sorted(names)
    ranges = {record.query.get("endOffset") for record in server.requests}
    serial = -(-len(names) // 20)
    assert len(ranges) > 5 or serial <= 2
    assert traffic()[0]["list"] <= (2 * serial if serial > 1 else 1)


_NAME = st.text("ab/0-é\U0001f600 ", min_size=1, max_size=6)


@given(st.sets(_NAME, max_size=40), st.integers(2, 5), st.booleans(), st.booleans())
@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_any_names_are_listed_once(gcs, server, names, page_size, empty_pages, repeat):
    server.quirks = Quirks(
        page_size=page_size, empty_pages=empty_pages, repeat_prefixes_across_pages=repeat
    )
    for name in server.names("b"):
        server.delete("b", name)
    fill(server, names)
    fs = gcs()
    files = sorted(name for name in names if not name.endswith("/"))
    assert sorted(name for name, _ in fs.list_recursive("gs://b")) == files
    level = {(name.partition("/")[0] or "/", "/" in name) for name in names}
    assert sorted((name, stat.is_directory) for name, stat in fs.list_dir("gs://b")) == sorted(
        level
    )
    fs.close()


def test_names_that_change_between_pages_do_not_disturb_the_others(gcs, server):
    names = SHAPES["tree"]
    server.quirks = Quirks(page_size=50)
    fill(server, names)
    doomed = iter(names[49::50])
    server.inject(Fault.call(lambda: server.delete("b", next(doomed)), after=True), times=20)
    listed = [name for name, _ in gcs().list_recursive("gs://b")]
    assert len(listed) == len(set(listed)) and set(server.names("b")) <= set(listed)


def test_a_listing_waits_for_a_slow_caller(gcs, server, monkeypatch):
    monkeypatch.setattr("tffs_gcs._listing.pages._MAX_RANGES", 3)
    server.quirks = Quirks(page_size=20)
    fill(server, SHAPES["random"])
    fs, answers = gcs(), threading.Semaphore(0)
    note = Listing._note_answer
    monkeypatch.setattr(Listing, "_note_answer", lambda *args: (note(*args), answers.release()))
    asked = 0
    for taken, _ in enumerate(Listing(fs._client, parse("gs://b"), "", {}), 1):
        for _ in range(asked, asked := fs.counters()["requests"]):
            assert answers.acquire(timeout=10)
        assert asked <= taken + 2 * 3
    assert taken >= 60


@pytest.mark.parametrize("pattern", ["*/f", "**/f"])
def test_a_glob_asks_for_the_layout_while_it_lists(gcs, server, traffic, pattern):
    fill(server, ["d/f", "d/g"])
    gcs()
    barrier = threading.Barrier(2, timeout=10)
    for kind in ("list", "layout"):
        server.inject(Fault.call(barrier.wait), kind=kind)
    assert GsFileSystem(skip_instance_cache=True).glob(f"b/{pattern}") == ["b/d/f"]
    assert not barrier.broken and traffic()[0] == {"list": 1, "layout": 1}


def test_a_delete_that_is_left_over_from_the_batches_does_not_wait_for_them(gcs, server):
    fill(server, [f"d/{i}" for i in range(101)])
    barrier = threading.Barrier(2, timeout=10)
    server.inject(Fault.call(barrier.wait), kind="batch")
    server.inject(Fault.call(barrier.wait), kind="delete", name="d/99")
    gcs().delete_recursively("gs://b/d")
    assert not barrier.broken and server.names("b") == []


def test_a_glob_over_many_directories_is_one_listing(env, server, traffic):
    fill(server, SHAPES["tree"])
    expected = [f"gs://b/dir-{i:03}/part-07" for i in range(60)]
    assert env.get_matching_paths("gs://b/*/part-07").value == expected
    assert traffic()[0] == {"list": 1, "layout": 1}


def test_a_glob_does_not_enumerate_the_directories_it_matches(env, server, traffic):
    server.quirks = Quirks(page_size=20)
    fill(server, [f"runs/{run}/ckpt/{i:03}" for run in "ab" for i in range(400)])
    assert env.get_matching_paths("gs://b/runs/*/ck*").value == [
        "gs://b/runs/a/ckpt",
        "gs://b/runs/b/ckpt",
    ]
    assert traffic()[0]["list"] <= 7


@pytest.mark.parametrize("match_glob", [True, False])
@pytest.mark.parametrize(
    "pattern", ["*/*", "*/?", "a*/[0-5]*", "{x,y}/*", "*/a,b", "*/*/c", "*/b/*", "[!a]*/é?", "*/b"]
)
def test_the_servers_filter_drops_no_match(env, server, pattern, match_glob):
    server.quirks = Quirks(match_glob=match_glob)
    names = ["a/1", "a/b/c", "ab/5x", "{x,y}/f", "x/f", "q/a,b", "z/é€", "m/b/", "top"]
    fill(server, names)
    paths = {"/".join(n.rstrip("/").split("/")[:depth]) for n in names for depth in (1, 2, 3)}
    parts = pattern.split("/")
    expected = [
        f"gs://b/{path}"
        for path in sorted(paths)
        if path.count("/") + 1 == len(parts)
        and all(map(fnmatch.fnmatchcase, path.split("/"), parts))
    ]
    assert expected and env.get_matching_paths(f"gs://b/{pattern}").value == expected
