"""Glob patterns: matching in polynomial time, and expansion one directory level at a time."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from tffs._base.paths import as_directory, split_scheme
from tffs._base.threads import parallel_map
from tffs._ops.tree import list_if_there, means_absent
from tffs._plugins.handles import FileStat
from tffs.errors import OpError

if TYPE_CHECKING:
    from tffs._plugins.filesystem import FileSystem

# An escaped character, a class, or any one character. An unclosed "[" is literal.
_TOKEN = r"(?s)\\.|\[(?:[!^]|(?![!^]))(?:\\.|[^\\])(?:\\.|[^\]\\])*\]|."
_CLASS_ITEM = r"(?s)\\?(.)(?:-\\?(.))?"


def escape(name: str) -> str:
    """A pattern that matches only `name`."""
    return re.sub(r"([*?[\\])", r"\\\1", name)


class Segment:
    """The part of a pattern between two slashes."""

    def __init__(self, pattern: str) -> None:
        tokens: list[str] = re.findall(_TOKEN, pattern)
        # The literal text around the wildcards: "a*b?" has ["a", "b", ""].
        self.literals = [""]
        runs = [""]  # The regular expressions between the stars.
        for token in tokens:
            is_class = len(token) > 1 and token[0] == "["
            if token == "*":
                runs.append("")
            elif is_class:
                runs[-1] += _class_regex(token[1:-1])
            else:
                runs[-1] += "." if token == "?" else re.escape(token[-1])
            if is_class or token in ("*", "?"):
                self.literals.append("")
            else:
                self.literals[-1] += token[-1]
        self.is_literal = len(self.literals) == 1
        self.matches = re.compile(_join_runs(runs), re.DOTALL).fullmatch


def _class_regex(body: str) -> str:
    negated = body[0] in "!^"
    items = "".join(
        f"{re.escape(low)}-{re.escape(high or low)}"
        for low, high in re.findall(_CLASS_ITEM, body[negated:])
        if low <= (high or low)
    )
    if not items:
        return "." if negated else "(?!)"
    return f"[{'^' * negated}{items}]"


def _join_runs(runs: list[str]) -> str:
    if len(runs) == 1:
        return runs[0]
    # A lookahead does not backtrack, so each run takes its first place and keeps it.
    middle = (f"(?=(?P<r{i}>.*?{run}))(?P=r{i})" for i, run in enumerate(runs[1:-1]) if run)
    return f"{runs[0]}{''.join(middle)}.*{runs[-1]}"


class Pattern:
    """A pattern as a literal `base`, then `segments` from the first one with a wildcard."""

    def __init__(self, pattern: str) -> None:
        rest = split_scheme(pattern)[1]
        self.base = pattern[: len(pattern) - len(rest)]
        self.directories_only = rest.endswith("/")
        segments = [Segment(part) for part in rest.removesuffix("/").split("/")]
        while segments and segments[0].is_literal:
            self.base += segments.pop(0).literals[0] + "/"
        if not segments and not self.directories_only:
            self.base = self.base[:-1]
        self.segments = segments

    def of_right_kind(self, matches: Iterable[tuple[str, FileStat]]) -> dict[str, FileStat]:
        """A pattern that ends in a slash matches only directories."""
        return {p: stat for p, stat in matches if stat.is_directory or not self.directories_only}


Entries = list[tuple[str, FileStat]]


def glob_by_level(
    fs: FileSystem, text: str, list_candidates: Callable[[str, Segment], Entries] | None = None
) -> dict[str, FileStat]:
    """Expand a pattern, listing only the directories that it can match in.

    `list_candidates` lists a directory, and may leave out names that cannot match a segment.
    """
    pattern = Pattern(text)

    def matches_in(segment: Segment, parent: str) -> Entries:
        if segment.is_literal:
            return list(_stat_if_there(fs, parent + (segment.literals[0] or "/")).items())
        entries = list_candidates(parent, segment) if list_candidates else list_if_there(fs, parent)
        return [(parent + n, stat) for n, stat in entries if n != "/" and segment.matches(n)]

    found = [] if pattern.segments else list(_stat_if_there(fs, pattern.base).items())
    parents = [pattern.base or "./"]
    for depth, segment in enumerate(pattern.segments, 1):
        if segment.is_literal and depth < len(pattern.segments):
            parents = [f"{parent}{segment.literals[0]}/" for parent in parents]
            continue
        levels = parallel_map(functools.partial(matches_in, segment), parents, fs.concurrency)
        found = [entry for level in levels for entry in level]
        parents = [as_directory(path) for path, stat in found if stat.is_directory]
    return pattern.of_right_kind(found)


def _stat_if_there(fs: FileSystem, path: str) -> dict[str, FileStat]:
    try:
        return {path: fs.stat(path)}
    except OpError as error:
        if means_absent(error):
            return {}
        raise
