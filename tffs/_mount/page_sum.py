"""The CRC32C of the pages that the kernel holds of one inode.

The kernel asks for a page only once. If one program has read a footer and another then reads the
whole file, no reader sees every byte, so the sum is taken of what the kernel is given.
"""

from __future__ import annotations

import threading
from typing import NamedTuple

from google_crc32c import extend

from tffs._read.checksums import joined_crc

# A file that is read at random is left with more holes than this, and goes unchecked.
MOST_RUNS = 256


class _Run(NamedTuple):
    start: int
    end: int
    crc: int


class PageSum:
    """Threads may share it."""

    __slots__ = ("_lock", "_runs", "_size")

    def __init__(self, size: int) -> None:
        self._size = size
        self._lock = threading.Lock()  # Guards the runs, which neither overlap nor touch.
        self._runs: list[_Run] = []

    def add(self, offset: int, data: bytes | memoryview) -> int | None:
        """Count some pages. Gives the file's sum if they are the last that were missing."""
        end = offset + len(data)
        with self._lock:
            # If the kernel asks again, it has dropped some of that run.
            runs = [run for run in self._runs if run.end <= offset or end <= run.start]
            before = next((run for run in runs if run.end == offset), _Run(offset, offset, 0))
            after = next((run for run in runs if run.start == end), _Run(end, end, 0))
            crc = extend(before.crc, data)
            run = _Run(before.start, after.end, joined_crc(crc, after.crc, after.end - end))
            if run.end - run.start == self._size:
                return run.crc  # It is not stored, so that a check that fails is made again.
            runs = [other for other in runs if other is not before and other is not after]
            self._runs = [*runs, run][:MOST_RUNS]
        return None
