"""Awaiting blocking calls. They run on daemon threads, which belong to no event loop."""

from __future__ import annotations

import asyncio
import contextvars
import functools
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from tffs._base.pool import Pool
from tffs._base.threads import Latch, run_cancellable, together

R = TypeVar("R")


class NoSession:
    """Stands for gcsfs's HTTP session, which its users open and close by hand."""

    async def close(self) -> None:
        """The connections belong to the plugin, and outlive any one event loop."""


_pool = Pool("tffs-async", 128)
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
