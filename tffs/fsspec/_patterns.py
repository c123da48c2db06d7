"""fsspec's glob patterns, which have `**` but no backslash escape."""

from __future__ import annotations

import re

from tffs._base.paths import split_scheme
from tffs._ops.glob import Segment
from tffs.errors import InvalidArgumentError

has_wildcard = re.compile(r"[*?[]").search


def plugin_pattern(pattern: str) -> str:
    """The same pattern for `FileSystem.glob`, to which `\\` and `[^` mean something."""
    return re.sub(r"([\\^])", r"\\\1", pattern)


class DeepPattern:
    """A pattern with `**`: a literal `base` directory, and a test for the names below it.

    It keeps the set of segments that a directory can have reached, so nothing backtracks.
    """

    def __init__(self, url: str) -> None:
        rest = split_scheme(url)[1]
        self.base = url.removesuffix(rest)
        self._directories_only = rest.endswith("/")
        self._segments: list[Segment | None] = []  # None is `**`.
        for part in rest.removesuffix("/").split("/"):
            if part == "**":
                if self._segments[-1:] != [None]:
                    self._segments.append(None)
            elif "**" in part:
                raise InvalidArgumentError(f"{url}; '**' can only be a whole part of a path")
            elif self._segments or has_wildcard(part):
                self._segments.append(Segment(plugin_pattern(part)))
            else:
                self.base += part + "/"
        self.levels_before_stars = self._segments.index(None)
        self.matches_base = self._segments == [None]
        self._reached = {"": self._skipping_stars({0})}

    def matches(self, name: str, is_directory: bool) -> bool:
        end = len(self._segments)
        if is_directory:
            return end in self._inside(name if name.endswith("/") else name + "/")
        directory, slash, leaf = name.rpartition("/")
        if self._directories_only or end - 1 not in self._inside(directory + slash):
            return False
        last = self._segments[-1]
        return last is None or last.matches(leaf) is not None

    def _inside(self, directory: str) -> set[int]:
        """The segments that may come next in `directory`, which is empty or ends in a slash."""
        if directory not in self._reached:
            reached = self._reached[""]
            for part in directory.split("/")[:-1]:
                reached = self._step(reached, part)
            self._reached[directory] = reached
        return self._reached[directory]

    def _step(self, reached: set[int], part: str) -> set[int]:
        following = set()
        for index in reached - {len(self._segments)}:
            segment = self._segments[index]
            if segment is None:
                following.add(index)
            elif segment.matches(part) and (part or segment.is_literal):
                following.add(index + 1)
        return self._skipping_stars(following)

    def _skipping_stars(self, reached: set[int]) -> set[int]:
        return reached | {i + 1 for i in reached if self._segments[i : i + 1] == [None]}
