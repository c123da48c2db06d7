"""Reads a stream in larger steps than the kernel asks for.

A read that may wait needs a thread, and the change of threads costs more than copying 128 KiB.
The reads that fall within a step need none.
"""

from __future__ import annotations

from tffs._plugins.handles import Reader

STEP = 1 << 20
# Steps lie outside the cache's budget, so only this many handles have one at a time.
MOST_HOLDERS = 16
_NO_STEP = 0, memoryview(b"")


class Steps:
    """Those of one handle. Threads may share it: a race costs only a read more."""

    def __init__(self, holders: set[Steps]) -> None:
        self._holders = holders
        self._step = _NO_STEP
        self._run = 0  # How much was read in a row.
        self._end = 0  # Where the last read or step ended.

    def at_hand(self, offset: int, n: int) -> memoryview | None:
        start, step = self._step
        if start <= offset and offset + n <= start + len(step):
            return step[offset - start : offset - start + n]
        return None

    def read(self, reader: Reader, offset: int, n: int) -> bytes | memoryview:
        if not self._end - len(self._step[1]) <= offset <= self._end:
            self.stop()
        self._run += n
        has_room = self in self._holders or len(self._holders) < MOST_HOLDERS
        if self._run <= STEP or not has_room:
            self._end = offset + n
            return reader.read(offset, n)
        self._holders.add(self)
        step = memoryview(reader.read(offset, max(n, STEP)))
        self._step, self._end = (offset, step), offset + len(step)
        return step[:n]

    def stop(self) -> None:
        self._step, self._run = _NO_STEP, 0
        self._holders.discard(self)
