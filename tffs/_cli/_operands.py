"""Turns the paths on a command line into places, expanding those that are patterns."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tffs._base.paths import as_directory
from tffs._cli._console import Console
from tffs._cli._places import Place, is_real_directory, locate
from tffs._ops.glob import Pattern, Segment
from tffs._ops.tree import means_absent
from tffs._plugins.handles import FileStat
from tffs.errors import NotFoundError, OpError

_ANY_DEPTH = re.compile(r"(?<!\\)\*\*")


class Operand(NamedTuple):
    place: Place
    matched: FileStat | None = None
    """Set if a pattern found it. A path that was named has not been looked at."""

    def look(self) -> FileStat:
        return self.matched or self.place.look()


def expand(paths: Iterable[str], console: Console, *, missing_ok: bool = False) -> list[Operand]:
    operands = []
    for path in paths:
        with console.going_on():
            found = _expand(locate(path))
            if not found and not missing_ok:
                raise NotFoundError(f"{path}; nothing has this name or matches it as a pattern")
            operands += found
    return operands


def _expand(place: Place) -> list[Operand]:
    if not Pattern(place.path).segments or place.look_if_there() is not None:
        return [Operand(place)]
    stars = _ANY_DEPTH.search(place.path)
    matches = dict(_deep_matches(place, stars.start())) if stars else place.fs.glob(place.path)
    added = "" if place.path.startswith("./") else "./"  # A plugin's glob puts it before `*`.
    return [Operand(Place(place.fs, p.removeprefix(added)), matches[p]) for p in sorted(matches)]


def _deep_matches(pattern: Place, stars_at: int) -> Iterator[tuple[str, FileStat]]:
    """The plugin expands what comes before `**`, and lists each match once."""
    fs, text = pattern
    cut = text.rfind("/", 0, stars_at) + 1
    parts = text[cut:].removesuffix("/").split("/")
    segments = [(part, Segment(part)) for part in parts]
    wants_directories = text.endswith("/")
    files_only = not wants_directories and _ANY_DEPTH.search(parts[-1])
    for directory, name, stat in _candidates(Place(fs, text[:stars_at]), cut):
        is_wanted = not files_only if stat.is_directory else not wants_directories
        if is_wanted and _matches(segments, name.split("/")):
            yield directory + name, stat


def _candidates(start: Place, cut: int) -> Iterator[tuple[str, str, FileStat]]:
    """All that begins with a pattern, as a match of its first `cut` characters and the rest."""
    fs, text = start
    if cut < len(text):
        for path, stat in fs.glob(text + "*").items():
            directory, slash, name = path.rpartition("/")
            yield directory + slash, name, stat
            if is_real_directory(stat):
                for inner, inner_stat in _below(Place(fs, path)):
                    yield directory + slash, f"{name}/{inner}", inner_stat
        return
    pattern = Pattern(text)
    for top in map(as_directory, fs.glob(text)) if pattern.segments else [pattern.base]:
        for name, stat in _below(Place(fs, top or ".")):
            yield top, name, stat


def _below(directory: Place) -> Iterator[tuple[str, FileStat]]:
    try:
        yield from directory.fs.list_recursive(directory.path, directories=True)
    except OpError as error:
        if not means_absent(error):
            raise


def _matches(segments: list[tuple[str, Segment]], parts: list[str]) -> bool:
    """A segment with `**` takes any number of parts, and any other takes one."""
    reached = {0}
    for index, (text, segment) in enumerate(segments, 1):
        most = len(parts) if _ANY_DEPTH.search(text) else 1
        may_be_empty = text == "**" and index < len(segments)
        reached = {
            end
            for start in reached
            for end in range(start + (not may_be_empty), min(start + most, len(parts)) + 1)
            if segment.matches("/".join(parts[start:end]))
        }
    return len(parts) in reached
