"""Finishes the files that a program leaves open, after every other exit handler has run."""

from __future__ import annotations

import atexit
import functools
import gc
import os
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from tffs._files.callers import is_failure
from tffs._files.wrappers import Layer, by_parts, expect_wrappers, files, stack_on, streams_in

_ENTRY_POINTS = ("<module>", "_run_module_as_main")

_crashed = False  # Set only once the program's own code is over.
# In a multiprocessing child: its process id, and the frame that runs its target.
_child: tuple[int, FrameType] | None = None
# Called last, in reverse order, when no file needs a plugin's threads any more.
_last_calls: list[Callable[[], None]] = []


def call_at_exit(function: Callable[[], None]) -> None:
    """Call `function` at exit, after open files are saved; also in a multiprocessing child.

    The last one asked for is called first. It may be called twice, or in a forked child.
    """
    if function not in _last_calls:
        _last_calls.append(function)
    _watch_child()


def has_crashed() -> bool:
    """Whether the program has ended by an uncaught exception."""
    if _child is not None and _child[0] == os.getpid() and _child[1].f_locals.get("exitcode"):
        return True
    return _crashed


class SavedAtExit(Layer):
    """One of our files. At exit the gzip, text or zip wrappers around it are closed first."""

    def _save_at_exit(self) -> None:
        files[id(self)] = self
        expect_wrappers()
        _watch_child()

    def _before_exit(self) -> bool:
        """Say whether there is anything to save. Else the wrappers' last bytes must be refused."""
        return True

    def _at_exit(self) -> None:
        """Called when the wrappers are closed."""


def report_loss(error: BaseException) -> None:
    print(f"tffs: a file that was left open could not be saved: {error}", file=sys.stderr)


def _save_open_files() -> None:
    """Left to themselves, wrappers would close in any order, and when imports no longer work."""
    found: list[Any] = [reference() for reference in files.valuerefs()]
    unclosed = [file for file in found if file is not None and not file.closed]
    if not unclosed:
        return
    gc.unfreeze()  # Frozen objects are not listed.
    wrapper_of, in_use = by_parts(streams_in(None)), _held_by_other_threads()
    stacks = [stack_on(file, wrapper_of) for file in unclosed]
    outer_layers = {id(layer) for stack in stacks for layer in stack[1:]}
    for file, *wrappers in stacks:
        # A daemon thread that is still writing has not finished its file.
        if id(file) not in outer_layers and in_use.isdisjoint(map(id, [file, *wrappers])):
            _save(file, wrappers)


def _save(file: SavedAtExit, wrappers: list[Any]) -> None:
    is_wanted = file._before_exit()
    for wrapper in reversed(wrappers):
        try:
            if not isinstance(wrapper, SavedAtExit):  # Our own hold no bytes back.
                wrapper.close()
        except (OSError, ValueError) as error:
            if is_wanted:
                is_wanted = False
                report_loss(error)
    file._at_exit()


def _held_by_other_threads() -> set[int]:
    held: set[int] = set()
    frame: Any
    for thread, frame in sys._current_frames().items():
        while frame is not None and thread != threading.get_ident():
            held.update(map(id, list(frame.f_locals.values())))
            frame = frame.f_back
    return held


def _finish(crashed: bool) -> None:
    global _crashed
    _crashed = crashed
    try:
        _save_open_files()
    finally:
        for function in _last_calls[::-1]:
            function()


def _ended_by_exception() -> bool:
    """Consoles, notebooks and pytest also set `last_traceback`, for errors that they outlive."""
    if (traceback := getattr(sys, "last_traceback", None)) is None:
        return False
    top = traceback.tb_frame
    is_main_program = top.f_back is None and top.f_code.co_name in _ENTRY_POINTS
    at_prompt = sys.flags.inspect or top.f_code.co_filename.startswith("<stdin")
    return is_main_program and not (at_prompt and hasattr(sys, "ps1"))


class _LastHandler:
    """`atexit` lets go of its handlers when all have run, so `__del__` comes after each."""

    _called = False

    def __call__(self) -> None:
        self._called = True

    def __del__(self) -> None:
        # A new multiprocessing child drops the handlers uncalled, which is no exit. One that was
        # registered during exit is not called either, but by then the main thread has stopped.
        if self._called or not threading.main_thread().is_alive():
            _finish(_crashed or _ended_by_exception())


def _watch_child(_: object = None) -> None:
    """A multiprocessing child may end by `os._exit`, after only multiprocessing's finalizers."""
    global _child
    util = sys.modules.get("multiprocessing.util")
    if util is None or (_child is not None and _child[0] == os.getpid()):
        return
    if sys.modules["multiprocessing"].parent_process() is None:
        _watch_later_children()
        return
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame is not None and frame.f_code is not util.process.BaseProcess._bootstrap.__code__:
        frame = frame.f_back
    if frame is not None:
        _child = os.getpid(), frame
        util.Finalize(None, _finish_child, exitpriority=-sys.maxsize)


@functools.cache
def _watch_later_children() -> None:
    """A fork server's child imports the main module, which may open files, before it starts."""
    sys.modules["multiprocessing.util"].register_after_fork(_watch_child, _watch_child)


def _finish_child() -> None:
    crashed = is_failure(sys.exc_info()[1])
    # Older Pythons run finalizers ahead of this wait for threads that may still write.
    threading._shutdown()  # type: ignore[attr-defined]
    _finish(crashed)


atexit.register(_LastHandler())
