"""The progress bar. It shows counts, and never a name."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from tqdm import tqdm


class Progress:
    """Does nothing but between `show` and `close`. Threads may share it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # Guards the bar and the count.
        self._bar: tqdm[NoReturn] | None = None
        self._files = self._files_done = 0

    def show(self, label: str, files: int, size: int | None) -> None:
        from tqdm import tqdm  # Slow to import, and a pipe never needs it.

        tqdm.set_lock(self._lock)
        self._files, self._files_done = files, 0
        has_size = all(os.get_terminal_size(sys.stderr.fileno()))
        self._bar = tqdm(
            desc=label,
            total=size,
            unit="B",
            unit_scale=True,
            miniters=0,
            dynamic_ncols=has_size,
            ncols=80,  # For a terminal that reports no size, on which tqdm would draw nothing.
            nrows=24,
        )
        self._advance(0)

    def close(self) -> None:
        with self._lock:
            if self._bar is not None:
                self._bar.close()
            self._bar = None

    def hidden(self) -> AbstractContextManager[None]:
        """A block in which lines may be printed."""
        return nullcontext() if self._bar is None else self._bar.external_write_mode()

    @contextmanager
    def file(self, size: int) -> Iterator[Callable[[int], None]]:
        """Counts one file as `size` bytes, however many of them the block reports."""
        left = size

        def report(count: int) -> None:
            nonlocal left
            count = min(count, left) if size else count
            left -= count
            self._advance(count)

        yield report
        self._advance(max(left, 0), files=1)

    def _advance(self, size: int, files: int = 0) -> None:
        with self._lock:
            if self._bar is not None:
                self._files_done += files
                self._bar.set_postfix_str(f"{self._files_done}/{self._files} files", refresh=False)
                self._bar.update(size)
