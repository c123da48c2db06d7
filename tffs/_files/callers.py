"""Tells from the stack why a file is being closed, which `close()` itself does not say."""

from __future__ import annotations

import opcode
import sys
import threading
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import NamedTuple

# Their `with` blocks close a file only to clean up, so they have no say in publishing it.
_WRAPPER_PACKAGES = sys.stdlib_module_names | {"fsspec", "pandas", "tffs"}
_CALLING_EXIT = opcode.opmap["WITH_EXCEPT_START"]


def is_failure(error: object) -> bool:
    """Whether an exception means that the code it passed through did not finish its work."""
    if isinstance(error, SystemExit):
        return error.code not in (None, 0)
    return isinstance(error, BaseException) and not isinstance(error, GeneratorExit)


def handled_failure() -> object:
    """Identifies the failure being handled, without keeping its frames alive."""
    _, error, traceback = sys.exc_info()
    if traceback is None or not is_failure(error):
        return None
    return id(error), type(error), traceback.tb_lasti


def callers() -> Iterator[tuple[str, FrameType]]:
    """The module and frame of each call under way, innermost first."""
    return frames_from(sys._getframe(1))


def frames_from(frame: FrameType | None) -> Iterator[tuple[str, FrameType]]:
    while frame is not None:
        yield frame.f_globals.get("__name__") or "", frame
        frame = frame.f_back


def outside_caller() -> tuple[str, FrameType]:
    """The module and frame that called tffs. A thread that C code started may have none."""
    for call in callers():
        if not call[0].startswith("tffs."):
            break
    return call


class FailedExit(NamedTuple):
    """An `__exit__` that was given an exception, as seen from a call that it leads to."""

    is_known: bool
    """Only code that is known to do no more than clean up is in between."""
    is_ending_stream: bool
    """A `close` or a `flush` is in between."""


def failed_exit() -> FailedExit | None:
    """The `__exit__` that calls, unless an `except` or `finally` block of the program does."""
    if handled_failure() is None:
        return None
    handling, traceback = set(), sys.exc_info()[2]
    while traceback is not None:
        handling.add(traceback.tb_frame)
        traceback = traceback.tb_next
    unknown: list[FrameType] = []
    is_ending = False
    for module, frame in callers():
        name = frame.f_code.co_name
        if _is_calling_exit(frame):
            break
        if module.partition(".")[0] not in _WRAPPER_PACKAGES:
            if frame in handling:
                return None
            unknown.append(frame)
        if name in ("__exit__", "__aexit__"):
            if any(map(is_failure, _arguments(frame))):
                break
            return None
        # A finalizer only interrupts the `__exit__`. A callback of an `ExitStack` is a `finally`.
        if unknown and name in ("__del__", "_exit_wrapper"):
            return None
        is_ending |= name in ("close", "flush")
    else:
        return None
    return None if unknown and has_signal_handler(unknown) else FailedExit(not unknown, is_ending)


def has_signal_handler(frames: Iterable[FrameType]) -> bool:
    """Whether one of this thread's `frames` is that of a signal handler."""
    if threading.current_thread() is not threading.main_thread():
        return False
    import signal  # Slow to import, and seldom needed.

    handlers = filter(callable, map(signal.getsignal, signal.valid_signals()))
    # A handler is a function, a method, a partial, or an object with `__call__`.
    functions = [f for h in handlers for f in (getattr(h, "func", h), type(h).__call__)]
    codes = {getattr(function, "__code__", None) for function in functions}
    return any(frame.f_code in codes for frame in frames)


def is_cleaning_up() -> bool:
    """Whether the call comes from any `close` or `__exit__`, as when a zip file is ended."""
    return any(
        frame.f_code.co_name in ("close", "__exit__") or _is_calling_exit(frame)
        for _, frame in callers()
    )


def _is_calling_exit(frame: FrameType) -> bool:
    """Whether an exception leaves a `with` in this frame. An `__exit__` in C has no frame."""
    return frame.f_code.co_code[frame.f_lasti] == _CALLING_EXIT


def _arguments(frame: FrameType) -> list[object]:
    import inspect  # Slow to import, and needed only after a failure.

    names, rest, _, values = inspect.getargvalues(frame)
    return [*map(values.get, names), *values.get(rest or "", ())]
