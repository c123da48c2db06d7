"""Finishes the files that a program leaves open, after every other exit handler has run."""

from __future__ import annotations

import atexit
import gc
import io
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

# Whether the program ended by an uncaught exception. Set only once its own code is over.
crashed = False
# Called last, when no file needs a plugin's threads any more.
finally_call: list[Callable[[], None]] = []


class SavedAtExit:
    """One of our files. At exit the gzip, text or zip wrappers around it are closed first."""

    def _save_at_exit(self) -> None:
        _files[id(self)] = self

    def _before_exit(self) -> bool:
        """Say whether there is anything to save. Else the wrappers' last bytes must be refused."""
        return True

    def _at_exit(self) -> None:
        """Called when the wrappers are closed."""


_files: weakref.WeakValueDictionary[int, SavedAtExit] = weakref.WeakValueDictionary()


def report_loss(error: BaseException) -> None:
    print(f"tffs: a file that was left open could not be saved: {error}", file=sys.stderr)


def _save_open_files() -> None:
    found: list[Any] = [reference() for reference in _files.valuerefs()]
    files = [file for file in found if file is not None and not file.closed]
    if not files:
        return
    wrapper_of, in_use = _wrappers(), _held_by_other_threads()
    stacks = [_stack(file, wrapper_of) for file in files]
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


def _wrappers() -> dict[int, Any]:
    """Each stream that closes itself when dropped, under the id of every object that it holds.

    Left to themselves they would do so in any order, and when imports no longer work.
    """
    zip_file = getattr(sys.modules.get("zipfile"), "ZipFile", SavedAtExit)
    # The C bases, because the abstract classes are slow to ask about every object there is.
    kinds = (*io.BufferedIOBase.__bases__[:1], *io.TextIOBase.__bases__[:1], zip_file, SavedAtExit)
    gc.unfreeze()  # Frozen objects are not listed.
    return {
        id(part): stream
        for stream in gc.get_objects()
        if issubclass(type(stream), kinds)
        for part in (*gc.get_referents(stream), *getattr(stream, "__dict__", {}).values())
    }


def _stack(file: SavedAtExit, wrapper_of: dict[int, Any]) -> list[Any]:
    layers: dict[int, Any] = {}
    layer: Any = file
    while layer is not None and id(layer) not in layers:
        layers[id(layer)] = layer
        layer = wrapper_of.get(id(layer))
    return list(layers.values())


def _held_by_other_threads() -> set[int]:
    held: set[int] = set()
    frame: Any
    for thread, frame in sys._current_frames().items():
        while frame is not None and thread != threading.get_ident():
            held.update(map(id, list(frame.f_locals.values())))
            frame = frame.f_back
    return held


class _LastHandler:
    """`atexit` lets go of its handlers when all have run, so `__del__` comes after each."""

    _called = False

    def __call__(self) -> None:
        self._called = True

    def __del__(self) -> None:
        global crashed
        # multiprocessing drops the handlers in a new child. One registered at exit is not called.
        if not self._called and threading.main_thread().is_alive():
            return
        # Prompts and notebooks set last_value too, and carry on.
        crashed = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
        try:
            _save_open_files()
        finally:
            for function in finally_call:
                function()


atexit.register(_LastHandler())
