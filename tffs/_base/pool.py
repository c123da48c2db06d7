"""Daemon threads for work that nobody waits for yet."""

from __future__ import annotations

import queue
import sys
from collections.abc import Callable
from contextlib import suppress

from tffs._base.fork import ForkAware
from tffs._base.threads import start_thread

_IDLE_SECONDS = 10


class Pool(ForkAware):
    """Unlike `ThreadPoolExecutor`, it never delays exit, and works in a forked child.

    It has no lock, so a signal handler or a finalizer may submit too.
    """

    def __init__(self, name: str, max_threads: int) -> None:
        self._name = name
        self._max_threads = max_threads
        self._after_fork()
        self._watch_forks()

    def _after_fork(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        # The GIL keeps `+=` whole. Each job stays unfinished from `submit` until it has run.
        self._threads = self._unfinished = 0

    def submit(self, job: Callable[[], None]) -> None:
        """Run `job`, which must not raise. Where no thread can, as at exit, it runs here."""
        self._jobs.put(job)
        self._unfinished += 1
        if self._threads < min(self._unfinished, self._max_threads):
            self._threads += 1
            if not start_thread(self._name, self._work):
                self._threads -= 1
        if not self._threads or sys.is_finalizing():
            with suppress(queue.Empty):
                while True:
                    self._run(self._jobs.get_nowait())

    def _run(self, job: Callable[[], None]) -> None:
        try:
            job()
        finally:
            self._unfinished -= 1

    def _work(self) -> None:
        while True:
            try:
                self._run(self._jobs.get(timeout=_IDLE_SECONDS))
            except queue.Empty:
                # Leave first, so that a job that comes meanwhile either starts a thread or is seen.
                self._threads -= 1
                if self._jobs.empty():
                    return
                self._threads += 1


# For the reads of stores that block. Its jobs never wait for other jobs of it.
pool = Pool("tffs-read", 128)
