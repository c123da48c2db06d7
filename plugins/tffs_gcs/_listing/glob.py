"""Expands a glob pattern in as few listings as GCS allows."""

from __future__ import annotations

import re
from contextlib import suppress

from tffs import FileStat, FileSystem
from tffs.errors import InvalidArgumentError
from tffs.plugin import DIRECTORY, Pattern, Segment, glob_by_level
from tffs_gcs._api.client import Client
from tffs_gcs._api.names import Name, parse
from tffs_gcs._listing import folders as _folders
from tffs_gcs._listing.directories import files_in, list_level
from tffs_gcs._listing.pages import LEAN_FIELDS, Listing

_MAX_SERVER_PATTERN_BYTES = 1024


def glob(fs: FileSystem, client: Client, text: str) -> dict[str, FileStat]:
    pattern = Pattern(text)
    if pattern.segments and pattern.base.endswith("://"):
        raise InvalidArgumentError(f"{text}; a bucket's name cannot have wildcards")

    def list_matching(parent: str, segment: Segment) -> list[tuple[str, FileStat]]:
        return list_level(client, parse(parent), segment.literals[0], details=False, strict=False)

    found = None
    if len(pattern.segments) > 1:
        with suppress(InvalidArgumentError):  # The server may not take the pattern.
            found = _in_one_listing(client, parse(pattern.base), pattern)
    if found is None:
        return glob_by_level(fs, text, list_matching)
    return pattern.of_right_kind(found.items())


def _in_one_listing(client: Client, base: Name, pattern: Pattern) -> dict[str, FileStat] | None:
    """Let the server filter, and check its answer. None if going level by level is cheaper."""
    segments = pattern.segments
    server_pattern = _server_pattern(base.key, segments)
    if len(server_pattern.encode()) > _MAX_SERVER_PATTERN_BYTES:
        return None
    start = base.key + segments[0].literals[0]
    listing = Listing(client, base, start, {"matchGlob": server_pattern, "fields": LEAN_FIELDS})
    found: dict[str, FileStat] = {}

    def add(key: str, stat: FileStat | None) -> None:
        *parts, rest = key[len(base.key) :].split("/", len(segments))
        is_inside = len(parts) == len(segments)  # Then the match is a directory that holds it.
        parts = parts if is_inside else [*parts, rest]
        if len(parts) == len(segments) and all(map(_matches, segments, parts)):
            path = pattern.base + "/".join(parts)
            if is_inside:
                found.setdefault(path, DIRECTORY)
            elif stat is not None:
                found[path] = stat

    listed = 0
    layout = _folders.Layout(client, base)
    for page in listing:
        files = dict(files_in(client, base, page, details=False))
        for item in page.items:
            add(item["name"], files.get(item["name"]))
        listed += len(page.items)
        # The matches are big directories, or the server does not filter.
        if page.has_more and listed > 4 * len(found):
            return None
    if layout.is_hierarchical():
        for key in _folders.below(client, base):
            add(key, None)
    return found


def _matches(segment: Segment, part: str) -> bool:
    return bool(segment.matches(part)) and (bool(part) or segment.is_literal)


def _server_pattern(base: str, segments: list[Segment]) -> str:
    """A `matchGlob` that lets through every match, and all that is below one.

    It has only `*` and `**`. Any other wildcard or special character is widened to `*`.
    """
    parts = [base + "*".join(segments[0].literals), *("*".join(s.literals) for s in segments[1:])]
    return re.sub(r"[][{},?*\\]+", "*", "/".join(parts)).removesuffix("*") + "**"
