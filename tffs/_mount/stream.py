"""Turns the kernel's reads of one stream into large reads in turn.

They come in pieces as small as a page, and out of order when several programs read one file. A
read that may wait needs a thread, which costs more than copying 128 KiB. So a stream is read in
steps, and a read within a step that has come needs no thread.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from tffs._plugins.handles import Reader
from tffs.errors import OpError

STEP = 1 << 20
_STEPS_KEPT = 2

# The bytes, or else a call that waits for them.
Answer: TypeAlias = "bytes | memoryview | Callable[[], bytes | memoryview]"


@dataclass(eq=False, slots=True)
class _Step:
    start: int
    end: int
    data: memoryview | None = None
    failure: OpError | None = None
    """For the reads that waited for it, or each in turn would sit out the same outage."""


class Stream:
    """Reads that lie close together. It is for one thread, but any may call its answers."""

    def __init__(self, reader: Callable[[], Reader], origin: int) -> None:
        self._reader = reader
        self._origin = self._end = origin  # How far its reads and steps reach.
        self.asked = 0
        self._steps: list[_Step] = []
        self._turn = threading.Lock()

    @property
    def has_steps(self) -> bool:
        return bool(self._steps)

    def is_near(self, offset: int) -> bool:
        return -_STEPS_KEPT * STEP <= offset - self._end <= STEP

    def read(self, offset: int, end: int, may_step: bool) -> Answer:
        # A step is no waste if most of what came before it was asked for.
        is_dense = self.asked >= max(STEP, (offset - self._origin) * 3 // 4)
        self.asked += end - offset
        self._steps = [_Step(s.start, s.end) if s.failure else s for s in self._steps]
        if end > self._end:
            step = _Step(self._end, max(end, self._end + STEP))
            self._steps = [*self._steps, step][-_STEPS_KEPT:] if may_step and is_dense else []
            self._end = step.end if self._steps else end
        steps = [step for step in self._steps if step.start < end]
        if not steps or offset < steps[0].start:
            return lambda: self._reader().read(offset, end - offset)
        if all(step.data is not None for step in steps):
            return _cut(steps, offset, end)
        return partial(self._take, steps, offset, end)

    def _take(self, steps: list[_Step], offset: int, end: int) -> bytes | memoryview:
        with self._turn:
            for step in steps:
                if step.failure is not None:
                    raise step.failure
                try:
                    if step.data is None:
                        size = step.end - step.start
                        step.data = memoryview(self._reader().read(step.start, size))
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
        if (
            len(step.data) < step.end - step.start
        ):  # The file ends here, even if it has grown since.
            break
    return pieces[0] if len(pieces) == 1 else b"".join(pieces)
