"""Runs many blocking calls at once, and stops them when the caller is interrupted."""

from __future__ import annotations

import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from tffs.errors import CancelledError

T = TypeVar("T")
R = TypeVar("R")

# Long waits wake this often to call raise_if_cancelled.
POLL_SECONDS = 0.05
# How long cleaning up may keep an interrupted caller.
_GRACE_SECONDS = 0.7


class _ThreadState(threading.local):
    cancel: threading.Event | None = None
    # True while I/O waits for this thread, so that a finalizer here must do its own.
    serves_io = False


this_thread = _ThreadState()


def run_cancellable(cancel: threading.Event, action: Callable[[], R]) -> R:
    """Run `action`. Once `cancel` is set, its next wait raises `CancelledError`."""
    outer, this_thread.cancel = this_thread.cancel, cancel
    try:
        return action()
    finally:
        this_thread.cancel = outer


def raise_if_cancelled() -> None:
    """Raises only once, like Ctrl-C, so that the clean-up after it can still do I/O."""
    if this_thread.cancel is not None and this_thread.cancel.is_set():
        this_thread.cancel = None
        raise CancelledError("the caller was interrupted")


def is_interrupted() -> bool:
    """Whether this thread is cleaning up after Ctrl-C, or after its caller's."""
    return isinstance(sys.exc_info()[1], KeyboardInterrupt | CancelledError)


def grace_left() -> float:
    """While `is_interrupted`, the seconds left for cleaning up. All its steps share them."""
    now = time.monotonic()
    deadline: float = vars(sys.exc_info()[1]).setdefault("_tffs_deadline", now + _GRACE_SECONDS)
    return max(POLL_SECONDS, deadline - now)


def parallel_map(function: Callable[[T], R], items: Iterable[T], workers: int) -> list[R]:
    """`[function(item) for item in items]` on up to `workers` threads.

    After a failure no new call starts; those under way end, and the first error is raised.
    Unlike `ThreadPoolExecutor`, this works at exit and never delays it.
    """
    todo = list(items)
    if workers <= 1 or len(todo) <= 1:
        return [function(item) for item in todo]
    return _Job(function, todo).run(min(workers, len(todo)))


class _Job(Generic[T, R]):
    def __init__(self, function: Callable[[T], R], items: list[T]) -> None:
        self._function = function
        self._todo = deque(enumerate(items))
        self._results: dict[int, R] = {}
        self._failures: list[BaseException] = []
        self._cancel = threading.Event()
        self._exits = threading.Semaphore(0)

    def run(self, workers: int) -> list[R]:
        running = 0
        try:
            while running < workers and self._todo and self._start_worker():
                running += 1
            if not running:
                self._work()
            while running:
                raise_if_cancelled()
                running -= self._exits.acquire(timeout=POLL_SECONDS)
        finally:
            self._cancel.set()
            deadline = time.monotonic() + _GRACE_SECONDS
            while running and self._exits.acquire(timeout=max(0, deadline - time.monotonic())):
                running -= 1
        if self._failures:
            raise self._failures[0]
        return [self._results[index] for index in range(len(self._results))]

    def _start_worker(self) -> bool:
        thread = threading.Thread(
            target=run_cancellable, args=(self._cancel, self._work), name="tffs-worker", daemon=True
        )
        if sys.is_finalizing():  # Before Python 3.12, `start` would wait for ever.
            return False
        try:
            thread.start()
        except RuntimeError:  # The interpreter is exiting, or the system is out of threads.
            return False
        return True

    def _work(self) -> None:
        try:
            while not self._failures and not self._cancel.is_set():
                try:
                    index, item = self._todo.popleft()
                except IndexError:
                    break
                self._results[index] = self._function(item)
        except BaseException as error:  # Raised again in the caller's thread.
            self._failures.append(error)
        finally:
            self._exits.release()
