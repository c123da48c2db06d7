"""The progress bar. It shows counts, and never a name."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, NoReturn

from tffs._ops.report import Meter

if TYPE_CHECKING:
    from tqdm import tqdm


class Progress:
    """Appears with the first `expect`, and its total grows with each. Threads may share it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # Guards the bar and the counts.
        self._bar: tqdm[NoReturn] | None = None
        self._files = self._files_done = 0

    def expect(self, size: int) -> None:
        with self._lock:
            self._bar = self._bar if self._bar is not None else self._new_bar()
            self._files += 1
            self._bar.total = (self._bar.total or 0) + size

    def _new_bar(self) -> tqdm[NoReturn]:
        from tqdm import tqdm  # Slow to import, and a pipe never needs it.

        tqdm.set_lock(self._lock)
        return tqdm(
            unit="B",
            unit_scale=True,
            miniters=0,
            smoothing=0,  # Parts are acknowledged in bursts, so only the average rate is true.
            dynamic_ncols=all(os.get_terminal_size(sys.stderr.fileno())),
            ncols=80,  # For a terminal that reports no size, on which tqdm would draw nothing.
            nrows=24,
        )

    def close(self) -> None:
        with self._lock:
            if self._bar is not None:
                self._bar.close()
            self._bar = None

    def hidden(self) -> AbstractContextManager[None]:
        """A block in which lines may be printed."""
        return nullcontext() if self._bar is None else self._bar.external_write_mode()

    @contextmanager
    def file(self, size: int) -> Iterator[Meter]:
        """Counts one file. The bytes that did not pass through here leave the total."""
        meter = _FileMeter(self, size)
        yield meter
        self.advance(0, files=1, unsent=max(meter.left, 0))

    def advance(self, size: int, files: int = 0, unsent: int = 0) -> None:
        with self._lock:
            if self._bar is not None:
                self._files_done += files
                self._bar.total = (self._bar.total or 0) - unsent
                self._bar.set_postfix_str(f"{self._files_done}/{self._files} files", refresh=False)
                self._bar.update(size)


class _FileMeter(Meter):
    def __init__(self, progress: Progress, size: int) -> None:
        self._progress = progress
        self._has_size = size > 0
        self.left = size

    def advance(self, count: int) -> None:
        count = min(count, self.left) if self._has_size else count
        self.left -= count
        self._progress.advance(count)
