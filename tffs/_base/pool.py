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
        self._threads: set[object] = set()  # A token for each.
        # The GIL keeps `+=` whole. Each job stays unfinished from `submit` until it has run.
        self._unfinished = 0

    def submit(self, job: Callable[[], None]) -> None:
        """Run `job`, which must not raise. Where no thread can, as at exit, it runs here."""
        self._jobs.put(job)
        self._unfinished += 1
        if len(self._threads) < min(self._unfinished, self._max_threads):
            self._add_thread()
        if not self._threads or sys.is_finalizing():
            with suppress(queue.Empty):
                while True:
                    self._run(self._jobs.get_nowait())

    def _add_thread(self) -> None:
        token, is_started = object(), False
        try:
            self._threads.add(token)
            is_started = start_thread(self._name, self._work, token)
        finally:
            if not is_started:  # Also after Ctrl-C: jobs would wait for a thread that never ran.
                self._threads.discard(token)

    def _run(self, job: Callable[[], None]) -> None:
        try:
            job()
        finally:
            self._unfinished -= 1

    def _work(self, token: object) -> None:
        while True:
            try:
                self._run(self._jobs.get(timeout=_IDLE_SECONDS))
            except queue.Empty:
                # Leave first, so that a job that comes meanwhile either starts a thread or is seen.
                self._threads.discard(token)
                if self._jobs.empty():
                    return
                self._threads.add(token)


# For the reads of stores that block. Its jobs never wait for other jobs of it.
pool = Pool("tffs-read", 128)
