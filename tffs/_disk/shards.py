"""Finds out what a shard holds. There is no index: the files are the truth."""

from __future__ import annotations

import os
import re
import stat
import time
from collections import defaultdict
from typing import NamedTuple

from tffs._disk import head
from tffs._disk.directory import Directory
from tffs._read.source import FileVersion

PAGE = 4096

_OURS = re.compile(r"([0-9a-f]{32})(\.[0-9a-f]{24})?")
# An entry's two files are made one after the other, so a lone one may soon have its partner.
_HALF_MADE_SECONDS = 60


class Stored(NamedTuple):
    """One entry, as a scan found it."""

    name: str
    files: list[str]
    cost: int
    record: FileVersion | None
    path: bytes
    used_order: int
    used_nanos: int
    filled: int
    is_pinned: bool
    is_junk: bool

    @property
    def shard(self) -> int:
        return shard_of(self.name)

    def remove(self, directory: Directory) -> None:
        """Unlinks, and never truncates, so whoever has the data open or mapped keeps it."""
        for file in self.files:
            directory.remove(file)


def shard_of(name: str) -> int:
    return int(name[:2], 16)


def in_pages(size: int) -> int:
    return -(-size // PAGE) * PAGE


def scan(directory: Directory, shard: int) -> list[Stored]:
    """The entries of a shard. Files with names that tffs does not give are left out."""
    files: defaultdict[str, list[str]] = defaultdict(list)
    for file in directory.names_in(f"{shard:02x}"):
        if match := _OURS.fullmatch(file):
            files[f"{shard:02x}/{match[1]}"].append(f"{shard:02x}/{file}")
    found = (_examine(directory, name, sorted(group)) for name, group in files.items())
    return [stored for stored in found if stored.files]


def _examine(directory: Directory, name: str, files: list[str]) -> Stored:
    facts = {
        file: found
        for file in files
        if (found := directory.stat(file)) and stat.S_ISREG(found.st_mode)
    }
    page = directory.read(name, head.MAP_AT) if name in facts else b""
    record, path = head.unpack_record(name, page) or (None, b"")
    data = record and facts.get(head.data_name(name, head.tag_of(name, record)))
    used_order, used_nanos, filled = head.STAMPS.unpack_from(page) if record else (0, 0, 0)
    return Stored(
        name,
        list(facts),
        sum(max(PAGE, found.st_blocks * 512) for found in facts.values()),
        record,
        path,
        used_order if used_order <= time.time_ns() else 0,
        used_nanos,
        filled,
        is_pinned=any(found.st_nlink > 1 for file, found in facts.items() if file != name),
        is_junk=not data and all(map(_is_abandoned, facts.values())),
    )


def _is_abandoned(facts: os.stat_result) -> bool:
    return abs(time.time() - facts.st_mtime) > _HALF_MADE_SECONDS
