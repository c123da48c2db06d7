"""Turns the kernel's reads of one stream into large reads in turn.

They come in pieces as small as a page, and out of order when several programs read one file. A
read that may wait needs a thread, which costs more than copying 128 KiB. So a stream is read in
steps, and a read within a step that has come needs no thread. Where memory allows, a step is the
rest of one of the engine's fetches, which needs no copy either.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

from tffs._read.checksums import BLOCK
from tffs._read.reader import SourceReader
from tffs.errors import OpError

STEP = 1 << 20
_STEPS_KEPT = 2
LEAST_WEIGHT = _STEPS_KEPT * STEP

# The bytes, or else a call that waits for them.
Answer: TypeAlias = "bytes | memoryview | Callable[[], bytes | memoryview]"


@dataclass(eq=False, slots=True)
class _Step:
    start: int
    end: int
    weight: int
    """The bytes that it keeps in memory."""
    is_lent: bool
    data: memoryview | None = None
    failure: OpError | None = None
    """For the reads that waited for it, or each in turn would sit out the same outage."""


class Stream:
    """Reads that lie close together. It is for one thread, but any may call its answers."""

    def __init__(self, read: Callable[[int, int], bytes | memoryview], origin: int) -> None:
        self._read = read
        self._origin = self._end = origin  # How far its reads and steps reach.
        self.asked = 0
        self._steps: list[_Step] = []
        self._turn = threading.Lock()

    @property
    def weight(self) -> int:
        """The most memory that its steps take, until it gets a larger one."""
        return _STEPS_KEPT * max((step.weight for step in self._steps), default=0)

    def is_near(self, offset: int) -> bool:
        return -max(LEAST_WEIGHT, self.weight) <= offset - self._end <= STEP

    def read(self, offset: int, end: int, room: int, lender: SourceReader | None) -> Answer:
        """A new step may bring its weight to `room`. `lender` is its reader, if that can lend."""
        # A step is no waste if most of what came before it was asked for.
        is_dense = self.asked >= max(STEP, (offset - self._origin) * 3 // 4)
        self.asked += end - offset
        self._steps = [replace(s, failure=None) if s.failure else s for s in self._steps]
        if end > self._end:
            if is_dense and room >= LEAST_WEIGHT:
                step = self._next_step(end, room // _STEPS_KEPT, lender)
                self._steps, self._end = [*self._steps, step][-_STEPS_KEPT:], step.end
            else:
                self._steps, self._end = [], end
        steps = [step for step in self._steps if step.start < end]
        if not steps or offset < steps[0].start:
            return partial(self._read, offset, end - offset)
        if all(step.data is not None for step in steps):
            return _cut(steps, offset, end)
        return partial(self._take, steps, offset, end)

    def _next_step(self, end: int, most: int, lender: SourceReader | None) -> _Step:
        start, end = self._end, max(end, self._end - self._end % BLOCK + STEP)
        if lender and end <= (fetch := lender.fetch_at(start)).stop and len(fetch) <= most:
            return _Step(start, fetch.stop, len(fetch), is_lent=True)
        return _Step(start, end, STEP, is_lent=False)

    def _take(self, steps: list[_Step], offset: int, end: int) -> bytes | memoryview:
        with self._turn:
            for step in steps:
                if step.failure is not None:
                    raise step.failure
                try:
                    if step.data is None:
                        data = self._read(step.start, step.end - step.start)
                        step.data = memoryview(data if step.is_lent else bytes(data))
                except OpError as error:
                    step.failure = error
                    raise
        return _cut(steps, offset, end)


def _cut(steps: list[_Step], offset: int, end: int) -> bytes | memoryview:
    pieces = []
    for step in steps:
        assert step.data is not None
        if offset < step.end:
            pieces.append(step.data[max(0, offset - step.start) : end - step.start])
        if len(step.data) < step.end - step.start:
            break  # The file ends here, even if it has grown since.
    return pieces[0] if len(pieces) == 1 else b"".join(pieces)
