"""Transactions: writes that are published together at the end, or not at all."""

from __future__ import annotations

import logging
import os
import threading
from contextvars import ContextVar
from types import TracebackType
from typing import IO

import fsspec.transaction

from tffs._files.callers import is_failure
from tffs._files.spool import SpoolWriter
from tffs._ops.location import Location
from tffs._ops.transfer import pour
from tffs._plugins.handles import WriteMode, Writer
from tffs.errors import AbortedError
from tffs.fsspec._callers import is_in_signal_handler
from tffs.fsspec._writing import WriteFile

# Dask, zarr and `asyncio.to_thread` carry this into the threads that work for their caller.
_in_context: ContextVar[tuple[Transaction, ...]] = ContextVar("tffs_transactions", default=())
_POOL_MODULES = ("concurrent.futures.thread", "multiprocessing.pool")


class Transactions:
    """The transactions that are running on one filesystem, which threads share."""

    def __init__(self) -> None:
        self.running: dict[object, Transaction] = {}

    def own(self) -> Transaction | None:
        """The one that this thread started."""
        found = self.running.get(_owner()) if self.running else None
        return found if found and found.process == os.getpid() else None

    def to_join(self) -> Transaction | None:
        """The one that this thread writes for. Any other thread's writes are stored at once."""
        if not self.running:
            return None
        if own := self.own():
            return own
        if is_in_signal_handler():
            return None
        running = [each for each in self.running.copy().values() if each.process == os.getpid()]
        for each in reversed(_in_context.get()):
            if each in running:
                return each
        helped = [each for each in running if each.may_own(threading.current_thread())]
        # With several candidates, one's failure could take the other's file with it.
        return helped[0] if len(helped) == 1 else None


class Transaction(fsspec.transaction.Transaction):  # type: ignore[misc]
    """One thread's transaction. A nested one is part of it.

    fsspec's own class would forget the files of one transaction when another starts.
    """

    def __init__(self, fs: object, transactions: Transactions) -> None:
        super().__init__(fs)
        self.process = os.getpid()
        self._running = transactions.running
        self._thread = threading.current_thread()
        self._owner = _owner()
        self._depth = 0
        self._lock = threading.RLock()  # Orders `add` on other threads against `complete`.
        self._committed: bool | None = None
        self._older_threads: list[threading.Thread] = []
        self._guessed: list[WriteFile] = []  # Files whose threads were only taken for helpers.

    def may_own(self, thread: threading.Thread) -> bool:
        """Whether a thread is a native library's, or in a pool that began work after `start`."""
        if thread.name.startswith("Dummy-"):  # As `threading` names those it did not start.
            return True
        pool = _pool_of(thread)
        return pool is not None and pool not in map(_pool_of, self._older_threads)

    def add(self, file: WriteFile) -> None:
        """Defer a file to the end. If the end came while it was being written, it shares that."""
        with self._lock:
            if self._committed is None:
                self.files.append(file)
                if threading.current_thread() is not self._thread and self not in _in_context.get():
                    self._guessed.append(file)
                return
        if self._committed:
            if file.closed:
                file.commit()
            file.autocommit = True
            return
        file.abort()
        raise AbortedError(
            f"{file.name}; it was not stored, because it was begun during another thread's "
            "transaction, which failed; write it again"
        )

    def start(self) -> None:
        if not self._depth:
            self._committed, self._older_threads = None, threading.enumerate()
            _in_context.set((*(t for t in _in_context.get() if t._committed is None), self))
        self._depth += 1
        self._running[self._owner] = self
        self.fs._intrans = True

    def complete(self, commit: bool = True) -> None:
        self._running.pop(self._owner, None)
        with self._lock:
            self._committed, self._older_threads = commit, []
            guessed, self._guessed = self._guessed, []
        try:
            if self.fs is not None:
                super().complete(commit)
        finally:
            if lost := [file.name for file in guessed if not file.autocommit]:
                logging.getLogger("tffs").error(
                    "a transaction failed, so what its thread pool wrote was not stored: %s",
                    ", ".join(lost),
                )

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._depth -= 1
        if not self._depth:
            self.complete(commit=not is_failure(error))


def _owner() -> object:
    """A signal handler, which may save a last checkpoint, is no part of what it interrupts."""
    return threading.current_thread(), is_in_signal_handler()


def _pool_of(thread: threading.Thread) -> object:
    """What the workers of one standard thread pool have in common, or None for other threads."""
    target, arguments = getattr(thread, "_target", None), getattr(thread, "_args", ())
    is_worker = getattr(target, "__module__", None) in _POOL_MODULES
    return arguments[0] if is_worker and arguments else None


def deferred_writer(target: Location, mode: WriteMode) -> Writer:
    """Keeps a deferred file from a plugin whose writers may show their bytes at once."""

    def publish(spool: IO[bytes], mode: WriteMode) -> None:
        target.make_parents()
        pour(iter(lambda: spool.read(8 << 20), b""), target.fs.open_write(target.path, mode))

    return SpoolWriter(publish, target.path, mode)
