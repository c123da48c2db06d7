"""Transactions: writes that are published together at the end, or not at all."""

from __future__ import annotations

import os
import threading
from types import TracebackType
from typing import IO, TYPE_CHECKING

import fsspec.transaction

from tffs._files.output import is_failure
from tffs._files.spool import SpoolWriter
from tffs._ops.transfer import pour
from tffs._plugins.handles import WriteMode, Writer
from tffs.errors import AbortedError
from tffs.fsspec._names import Place
from tffs.fsspec._writing import WriteFile

if TYPE_CHECKING:
    from tffs.fsspec._contents import Contents


class Transaction(fsspec.transaction.Transaction):  # type: ignore[misc]
    """One thread's transaction. A nested one is part of it.

    Threads share a filesystem instance, and fsspec's own class would forget the files of one
    transaction when another starts.
    """

    def __init__(self, fs: Contents, running: dict[int, Transaction]) -> None:
        super().__init__(fs)
        self.process = os.getpid()
        self._running = running
        self._thread = threading.get_ident()
        self._depth = 0
        self._lock = threading.RLock()  # Orders `add` on other threads against `complete`.
        self._committed: bool | None = None

    def add(self, file: WriteFile) -> None:
        """Defer a file to the end. If the end came while it was being written, it shares that."""
        with self._lock:
            if self._committed is None:
                self.files.append(file)
                return
        if not self._committed:
            file.discard()
            raise AbortedError(
                f"{file.name}; it was not stored, because it was begun during another thread's "
                "transaction, which failed; write it again"
            )
        if file.closed:
            file.commit()
        else:
            file.autocommit = True

    def start(self) -> None:
        self._committed = None
        self._depth += 1
        self._running[self._thread] = self
        self.fs._intrans = True

    def complete(self, commit: bool = True) -> None:
        self._running.pop(self._thread, None)
        with self._lock:
            self._committed = commit
        if self.fs is not None:
            super().complete(commit)

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._depth -= 1
        if not self._depth:
            self.complete(commit=not is_failure(error))


def deferred_writer(place: Place, mode: WriteMode) -> Writer:
    """Keeps a deferred file from a plugin whose writers may show their bytes at once."""

    def publish(spool: IO[bytes], mode: WriteMode) -> None:
        place.make_parents()
        pour(iter(lambda: spool.read(8 << 20), b""), place.plugin.open_write(place.url, mode))

    return SpoolWriter(publish, place.url, mode)
