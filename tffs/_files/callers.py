"""Tells from the stack why a file is being closed, which `close()` itself does not say."""

from __future__ import annotations

import opcode
import sys
from collections.abc import Iterator
from types import FrameType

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
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame.f_globals.get("__name__") or "", frame
        frame = frame.f_back


def is_leaving_failed_with() -> bool:
    """Whether a wrapper is calling because an exception leaves the wrapper's `with`."""
    for module, frame in callers():
        if _is_calling_exit(frame):
            return True
        if module.partition(".")[0] not in _WRAPPER_PACKAGES:
            break
        if frame.f_code.co_name == "__exit__":
            return any(map(is_failure, _arguments(frame)))
    return False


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
