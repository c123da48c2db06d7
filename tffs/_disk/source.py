"""The disk tier as the read engine sees it: a source of ranges in front of the plugin's."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from tffs._disk import fetches
from tffs._disk.checksums import BLOCK
from tffs._disk.entry import Entry
from tffs._read.source import Fetch, RangeSource

T = TypeVar("T")

_MIN_AHEAD = 32 << 20


class DiskSource(RangeSource):
    def __init__(self, origin: RangeSource, entry: Entry, first: tuple[int, bytes]) -> None:
        """`first` is the offset and bytes that the open brought, which are stored now."""
        super().__init__(origin.path, key=origin.key, version=origin.version, size=origin.size)
        self.has_crc32c = origin.has_crc32c
        # What is on its way is downloaded twice if this process is killed or stopped.
        self.max_ahead = min(origin.max_ahead, max(_MIN_AHEAD, origin.size // 8))
        self._origin = origin
        self._entry = entry
        if first[1] or not origin.size:
            entry.cache.counts["disk_misses"] += -(-len(first[1]) // BLOCK)
            entry.write(*first)

    @property
    def concurrency(self) -> int:  # type: ignore[override]
        return self._origin.concurrency

    def start(self, offset: int, buffer: memoryview, on_done: Callable[[int], None]) -> Fetch:
        return fetches.start(self._origin, self._entry, offset, buffer, on_done)

    def retrying(self, attempt: Callable[[], T]) -> T:
        return self._origin.retrying(attempt)

    def expect_whole_read(self) -> None:
        self._origin.expect_whole_read()

    def find_crc32c(self) -> int | None:
        return self._origin.find_crc32c()
