"""Checks of names and listings."""

from __future__ import annotations

from tffs_gcs._api.names import Name
from tffs_gcs._doctor import calls
from tffs_gcs._doctor.probe import Broken, Probe, Untried, check

# In the order of their UTF-8 bytes. The last two are the other way round in UTF-16.
_TREE = ["a.txt", "d/b.txt", "d/c.bin", "e", "\uff5e", "\U0001f600"]
_ODD_LEAF = "a b+%2F&?#*é"
_PAGE_SIZE = 2
_MAX_PAGES = 20


def _pages(probe: Probe, directory: Name, most: int, **query: object) -> list[list[str]]:
    """The names and prefixes on each of the first pages, relative to the directory."""
    pages: list[list[str]] = []
    token = None
    while len(pages) < most:
        call = calls.list_page(directory, maxResults=_PAGE_SIZE, pageToken=token, **query)
        body = probe.expect("a listing", call).json
        names = [item["name"] for item in body.get("items") or ()]
        probe.require(names == sorted(names), "a page is out of order")
        names += body.get("prefixes") or ()
        start = directory.prefix
        probe.require(all(name.startswith(start) for name in names), "the prefix is ignored")
        pages.append(sorted(name.removeprefix(start) for name in names))
        if not (token := body.get("nextPageToken")):
            break
    return pages


def _joined(pages: list[list[str]]) -> list[str]:
    return [name for page in pages for name in page]


@check(
    "listing",
    "a listing gives every name once, in the order of their bytes",
    "listings, globs and recursive operations can miss or repeat files",
)
def listing(probe: Probe) -> None:
    if probe.survey.why_no_writes:
        return _listing_of_what_is_there(probe)
    directory = probe.new_name("tree")
    for leaf in _TREE:
        probe.put(directory.sibling(directory.prefix + leaf), b"data")
    pages = _pages(probe, directory, _MAX_PAGES)
    probe.require(_joined(pages) == _TREE, f"{_TREE} came as {_joined(pages)}")
    level = _joined(_pages(probe, directory, _MAX_PAGES, delimiter="/"))
    top = {"".join(leaf.partition("/")[:2]) for leaf in _TREE}
    probe.require(set(level) == top, f"one level came as {level}")
    probe.values |= {"empty_pages": [] in pages[:-1], "repeated_prefixes": len(level) > len(top)}
    start, end = directory.prefix + _TREE[1], directory.prefix + _TREE[3]
    items = probe.listed(directory, startOffset=start, endOffset=end)
    between = [item["name"].removeprefix(directory.prefix) for item in items]
    probe.require({*between} >= {*_TREE[1:3]}, "a listing between two offsets missed names")
    probe.prefer(between == _TREE[1:3], "offsets are ignored, so long listings are not parallel")
    probe.prefer(
        all("crc32c" in item for item in items),
        "listings have no checksums, so comparing or moving an object takes one more request",
    )
    found = sorted(name for name, _ in probe.fs.list_recursive(directory.path))
    probe.require(found == _TREE, f"tffs listed {found}")
    return None


def _listing_of_what_is_there(probe: Probe) -> None:
    if not probe.survey.may_list:
        raise Untried("this user may not list")
    place = probe.survey.directory
    names = _joined(_pages(probe, place, 4))
    if len(names) <= _PAGE_SIZE:
        raise Untried(f"{place.path} has too few objects to fill two pages")
    if names != sorted(set(names)):
        raise Broken("its pages overlap or are out of order")


@check("glob", "the server's pattern filter keeps every match", "globs can miss files")
def glob(probe: Probe) -> None:
    directory = probe.new_name("glob")
    match, other = (directory.sibling(directory.prefix + leaf) for leaf in ("d/a.txt", "d/b.bin"))
    for name in (match, other):
        probe.put(name, b"data")
    # The user's own part of the name may hold wildcards, so the pattern leaves it out.
    reply = probe.send(calls.list_page(directory, matchGlob="**/*.txt"))
    items = probe.listed(directory, matchGlob="**/*.txt") if reply.ok else []
    keys = [item["name"] for item in items]
    probe.require(match.key in keys or reply.status == 400, "a match is missing")
    probe.prefer(
        keys == [match.key],
        "the server does not filter by pattern, so a deep glob lists more, or level by level",
    )
    escaped = "".join(f"\\{c}" if c in "*?[]\\" else c for c in directory.path)
    found = list(probe.fs.glob(f"{escaped}/*/*.txt"))
    probe.require(found == [match.path], f"tffs's glob gave {found}")


@check("names", "an object's name is kept exactly", "files can be stored under other names")
def odd_names(probe: Probe) -> None:
    directory = probe.new_name("names")
    name = directory.sibling(directory.prefix + _ODD_LEAF)
    probe.fs.write_whole(name.path, [b"data"])
    keys = [item["name"] for item in probe.listed(directory)]
    probe.require(keys == [name.key], f"{name.key!r} is listed as {keys}")
    probe.require(probe.contents(name) == b"data", f"{name.key!r} cannot be read back")
