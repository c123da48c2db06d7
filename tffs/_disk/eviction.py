"""Keeps the cache within its limit, in a way that epochs over more data than fits cannot defeat.

Evicting the least recently used entry gives such epochs no hits, because each file goes just
before its next turn. So what is cached stays, and the newest entries make room for each other.
A newcomer that was evicted twice takes the place of entries that were not read since before the
first time. No file has three turns while another of the same epochs has none, so only a change
of data replaces anything.
"""

from __future__ import annotations

import os
import struct
import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from tffs._disk import head, pins, shards
from tffs._disk.checksums import BLOCK
from tffs._disk.directory import Directory
from tffs._disk.ledger import GHOSTS_AT, SHARDS, UNKNOWN, Totals
from tffs._disk.shards import Stored

# The newest entries are spared, as other ranks are about to read them. They may pass the limit.
_WINDOW = 0.03
_OVERDRAFT = 0.05
# How much of a sample one round evicts, so that its scan is not repeated for each new file.
_BATCH = 0.04
_SAMPLE_ENTRIES = 512
_KEPT_FREE = 0.05
_IDLE_NANOS = 24 * 3600 * 10**9

# A ghost is what is remembered of an evicted newcomer: its name's hash, and its last two uses.
_GHOST = struct.Struct("<Iqq")
_GHOSTS_IN_BUCKET = 8


class Limits(NamedTuple):
    limit: int
    ceiling: int
    """The use at which eviction starts."""
    is_disk_full: bool


def limits(directory: Directory, size: int | None, used: int) -> Limits:
    """What `size`, or the default, allows on this disk."""
    disk = os.fstatvfs(directory.root)
    within_reach = used + disk.f_bavail * disk.f_frsize
    limit = within_reach // 2 if size is None else size
    most = max(0, within_reach - int(_KEPT_FREE * disk.f_blocks * disk.f_frsize))
    return Limits(min(limit, most), min(int(limit * (1 + _OVERDRAFT)), most), most < BLOCK)


class Eviction:
    """One look at the cache by the thread that holds the ledger."""

    def __init__(self, directory: Directory, totals: Totals, size: int | None, now: int) -> None:
        self._directory = directory
        self._totals = totals
        self._now = now
        if UNKNOWN in totals.shards:
            self._sample(shard for shard in range(SHARDS) if totals.shards[shard] == UNKNOWN)
        self.limit, self._ceiling, self.is_disk_full = limits(directory, size, totals.used)

    def has_room(self, need: int) -> bool:
        return self._totals.used + need <= self._ceiling

    def make_room(self, need: int, spared: str = "", *, idle_only: bool = False) -> bool:
        """Evict until `need` more bytes fit, and say whether they do."""
        totals = self._totals
        if self.has_room(need):
            return True
        pins.sweep(self._directory)
        # Shares of samples come first. If they are not enough, the rest goes in a second pass.
        for share in (_BATCH + (totals.used + need - self._ceiling) / max(1, totals.used), 1.0):
            ahead = self._shards_in_turn()
            while not self.has_room(need) and (sample := self._sample(ahead)):
                excess = totals.used + need - self._ceiling
                cost = sum(stored.cost for stored in sample)
                goal = min(share * cost, _BATCH * cost + excess) if excess > 0 else 0
                sample = [s for s in sample if not s.is_pinned and s.name != spared]
                self._evict(self._idle(sample) if idle_only else self._victims(sample), goal)
            if idle_only:
                break
        return self.has_room(need)

    def _shards_in_turn(self) -> Iterator[int]:
        for _ in range(SHARDS):
            self._totals.next_shard = (self._totals.next_shard + 1) % SHARDS
            yield self._totals.next_shard

    def _sample(self, numbers: Iterator[int]) -> list[Stored]:
        """Scan shards until there are enough entries to choose from, and correct their counts."""
        sample: list[Stored] = []
        for number in numbers:
            self._totals.shards[number] = 0
            for stored in shards.scan(self._directory, number):
                if stored.is_junk:
                    stored.remove(self._directory)
                else:
                    self._totals.shards[number] += stored.cost
                    sample.append(stored)
            if len(sample) >= _SAMPLE_ENTRIES:
                break
        return sample

    def _evict(self, victims: Iterator[Stored], goal: float) -> None:
        while goal > 0 and (victim := next(victims, None)):
            victim.remove(self._directory)
            self._totals.shards[victim.shard] -= victim.cost
            goal -= victim.cost

    def _is_idle(self, stored: Stored) -> bool:
        return bool(stored.used_order) and self._now - stored.used_nanos > _IDLE_NANOS

    def _idle(self, sample: list[Stored]) -> Iterator[Stored]:
        return iter(sorted(filter(self._is_idle, sample), key=lambda stored: stored.used_order))

    def _victims(self, sample: list[Stored]) -> Iterator[Stored]:
        """Every entry of the sample, in the order in which they should go."""
        yield from self._idle(sample)
        left = {s.name: s for s in sample if s.used_order and not self._is_idle(s)}
        by_use = deque(sorted(left.values(), key=lambda stored: stored.used_order))
        newest = self._totals.admitted - _WINDOW * self.limit
        newcomers = (stored for stored in by_use if 0 < stored.filled < newest)
        for newcomer in sorted(newcomers, key=lambda stored: -stored.filled):
            if newcomer.name not in left:
                continue
            ghost = _Ghost(self._directory, newcomer.name, self.limit)
            owed = newcomer.cost
            while owed > 0 and by_use and by_use[0].used_order < ghost.earlier_use:
                if unread := left.pop(by_use.popleft().name, None):
                    self._directory.patch(newcomer.name, head.FILLED.pack(0), head.FILLED_AT)
                    owed -= unread.cost
                    yield unread
            if owed == newcomer.cost and newcomer.name in left:
                del left[newcomer.name]
                ghost.add(newcomer.used_order)
                yield newcomer
        yield from (stored for stored in by_use if stored.name in left)
        yield from (stored for stored in sample if not stored.used_order)


class _Ghost:
    """A name's place in a small hash table. A wrong or lost ghost only misguides eviction."""

    def __init__(self, directory: Directory, name: str, limit: int) -> None:
        self._directory = directory
        # A power of two, so that limits which differ a little agree. The table takes under 0.3%.
        buckets = 1 << min(19, max(4, limit.bit_length() - 17))
        bucket_bytes = _GHOST.size * _GHOSTS_IN_BUCKET
        start = GHOSTS_AT + int(name[-8:], 16) % buckets * bucket_bytes
        bucket = os.pread(directory.ledger, bucket_bytes, start).ljust(bucket_bytes, b"\0")
        ghosts = list(_GHOST.iter_unpack(bucket))
        self._hash = int(name[-16:-8], 16)
        hashes = [ghost[0] for ghost in ghosts]
        if self._hash in hashes:
            place = hashes.index(self._hash)
            _, self._last_use, self.earlier_use = ghosts[place]
        else:
            place = min(range(_GHOSTS_IN_BUCKET), key=lambda index: ghosts[index][1])
            self._last_use = self.earlier_use = 0
        if self.earlier_use > time.time_ns():
            self.earlier_use = 0
        self._at = start + place * _GHOST.size

    def add(self, use: int) -> None:
        self._directory.write_ledger(_GHOST.pack(self._hash, use, self._last_use), self._at)
