"""Awaiting blocking calls. They run on daemon threads, which belong to no event loop."""

from __future__ import annotations

import asyncio
import contextvars
import functools
import queue
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from tffs._base.fork import ForkAware
from tffs._base.threads import Latch, run_cancellable, start_thread, together

R = TypeVar("R")

_MAX_THREADS = 128
_IDLE_SECONDS = 10


class _Pool(ForkAware):
    """Unlike `ThreadPoolExecutor`, it never delays exit, and works in a forked child."""

    def __init__(self) -> None:
        self._after_fork()
        self._watch_forks()

    def _after_fork(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._lock = threading.Lock()  # Guards the two counts.
        self._threads = 0
        self._unfinished = 0

    def submit(self, job: Callable[[], None]) -> None:
        with self._lock:
            self._unfinished += 1
            if self._threads < min(self._unfinished, _MAX_THREADS):
                self._threads += start_thread("tffs-async", self._work)
            has_threads = self._threads > 0
        if has_threads:
            self._jobs.put(job)
        else:  # At exit no thread can start.
            self._run(job)

    def _run(self, job: Callable[[], None]) -> None:
        job()
        with self._lock:
            self._unfinished -= 1

    def _work(self) -> None:
        while True:
            try:
                self._run(self._jobs.get(timeout=_IDLE_SECONDS))
            except queue.Empty:
                with self._lock:
                    if self._threads > self._unfinished:
                        self._threads -= 1
                        return


_pool = _Pool()
_bulk_of: WeakKeyDictionary[asyncio.AbstractEventLoop, dict[object, Any]] = WeakKeyDictionary()


def _current_bulk(loop: asyncio.AbstractEventLoop) -> dict[object, Any]:
    """Calls that start in one turn of a loop, as in `gather`, back off and give up together."""
    if loop not in _bulk_of:
        _bulk_of[loop] = {}
        loop.call_soon(_bulk_of.pop, loop)
    return _bulk_of[loop]


async def in_thread(action: Callable[[], R]) -> R:
    """Await `action()`. Cancelling the task stops it at its next wait."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[R] = loop.create_future()
    cancel, bulk = Latch(), _current_bulk(loop)
    action = functools.partial(contextvars.copy_context().run, action)

    def settle(setter: Callable[[Any], None], outcome: object) -> None:
        if not future.done():
            setter(outcome)

    def job() -> None:
        if cancel.is_set():
            return
        try:
            with together(bulk):
                result = run_cancellable(cancel, action)
            report = functools.partial(settle, future.set_result, result)
        except BaseException as error:  # Raised again in the task that waits.
            report = functools.partial(settle, future.set_exception, error)
        with suppress(RuntimeError):  # The loop has closed, so nobody waits.
            loop.call_soon_threadsafe(report)

    _pool.submit(job)
    try:
        return await future
    except asyncio.CancelledError:
        cancel.set()
        raise


def coroutine_of(name: str) -> Callable[..., Coroutine[Any, Any, Any]]:
    """A method that awaits the blocking method `name`."""

    async def method(self: object, /, *args: Any, **kwargs: Any) -> Any:
        return await in_thread(functools.partial(getattr(self, name), *args, **kwargs))

    method.__name__ = method.__qualname__ = f"_{name}"
    method.__doc__ = f"The coroutine form of `{name}`."
    return method
