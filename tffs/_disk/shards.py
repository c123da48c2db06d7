"""Finds out what a shard holds. There is no index: the files are the truth."""

from __future__ import annotations

import re
import time
from collections import defaultdict
from typing import NamedTuple

from tffs._disk import head
from tffs._disk.checksums import BLOCK
from tffs._disk.directory import Directory

PAGE = 4096

_OURS = re.compile(r"[0-9a-f]{32}(\.[0-9a-f]{24})?")
# An entry's two files are made one after the other, so a lone one may soon have its partner.
_HALF_MADE_SECONDS = 60


class Stored(NamedTuple):
    """One entry, as a scan found it."""

    name: str
    files: list[str]
    cost: int
    used_order: int
    """0 if its head is not written yet."""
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
    prefix = f"{shard:02x}/"
    for file in filter(_OURS.fullmatch, directory.files_in(prefix)):
        files[prefix + file[:32]].append(prefix + file)
    now = time.time_ns()
    return [_examine(directory, name, group, now) for name, group in files.items()]


def _examine(directory: Directory, name: str, files: list[str], now: int) -> Stored:
    """Eviction does this for many entries, so it reads no more than the stamps."""
    stamps, cost, links = b"", 0, 0
    for file in files:
        if file == name:
            stamps = directory.read(name, head.STAMPS.size)
        elif facts := directory.stat(file):
            cost += max(PAGE, facts.st_blocks * 512)
            links = max(links, facts.st_nlink)
    if len(stamps) < head.STAMPS.size:
        stamps = bytes(head.STAMPS.size)
    used_order, used_nanos, filled = head.STAMPS.unpack(stamps)
    if name in files:
        cost += in_pages(head.MAP_AT + head.SLOT_BYTES * cost // BLOCK)
    is_junk = not (links and used_order) and all(_is_abandoned(directory, file) for file in files)
    # A time that is yet to come would keep an entry for ever.
    used_order = used_order if used_order <= now + 10**12 else 1
    return Stored(name, files, cost, used_order, used_nanos, filled, links > 1, is_junk)


def _is_abandoned(directory: Directory, file: str) -> bool:
    facts = directory.stat(file)
    return facts is not None and abs(time.time() - facts.st_mtime) > _HALF_MADE_SECONDS
