"""Finds the gzip, text or zip wrappers around our files, so that the outermost closes first.

Reference counting closes dropped wrappers in that order. The cyclic collector takes any order,
and a wrapper that finds the one below it closed loses the bytes that it holds. A wrapper does not
announce itself, so the next few collections after an open look for it among the new objects.
"""

from __future__ import annotations

import gc
import io
import os
import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain, compress, pairwise, repeat, tee
from typing import Any, Literal

from tffs._files.callers import callers, outside_caller

_Phase = Literal["start", "stop"]

_OBJECTS_TO_SEARCH = 5000


class Layer:
    """One of our files, or our own wrapper around one, which holds no bytes back."""

    def _note_wrapper(self) -> None:
        """Called when a wrapper around it is found."""


# The lowest layers, and the wrappers found so far, by id.
files: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_found: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
# The newest streams of all. A collection can come before one has been given its file.
_recent: deque[weakref.ref[Any]] = deque(maxlen=64)
# What must outlive a wrapper, and the weak reference to that wrapper which ends the entry.
_kept: dict[tuple[int, int], tuple[object, object]] = {}
_left_to_search = _opens = 0
_waiting: list[Callable[[], None]] = []
os.register_at_fork(after_in_child=_waiting.clear)


def streams_in(*generations: int | None) -> list[Any]:
    """The objects that close themselves when dropped. None stands for all generations."""
    # All in one C call: a thread that ran while we held its half-built tuple would fail.
    return list(_only_streams(chain.from_iterable(map(gc.get_objects, generations))))


def _only_streams(objects: Iterable[Any]) -> Iterable[Any]:
    kinds = (
        Layer,
        # The C bases, because the abstract classes are slow to ask about every object there is.
        io.BufferedIOBase.__bases__[0],
        io.TextIOBase.__bases__[0],
        getattr(sys.modules.get("zipfile"), "ZipFile", Layer),
        getattr(sys.modules.get("tarfile"), "_Stream", Layer),
    )
    objects, asked = tee(objects)
    return compress(objects, map(issubclass, map(type, asked), repeat(kinds)))


def by_parts(streams: Iterable[Any]) -> dict[int, Any]:
    """Each stream, under the id of every object that it holds."""
    return {
        id(part): stream
        for stream in streams
        for part in (*gc.get_referents(stream), *getattr(stream, "__dict__", {}).copy().values())
    }


def stack_on(layer: Any, wrapper_of: dict[int, Any]) -> list[Any]:
    """`layer` and the wrappers around it, innermost first."""
    layers: dict[int, Any] = {}
    while layer is not None and id(layer) not in layers:
        layers[id(layer)] = layer
        layer = wrapper_of.get(id(layer))
    return list(layers.values())


def expect_wrappers() -> None:
    global _left_to_search, _opens
    _left_to_search, _opens = _OBJECTS_TO_SEARCH, _opens + 1
    if _search not in gc.callbacks:
        gc.callbacks.append(_search)


def note_gzip_file() -> None:
    """A `GzipFile` writes a header when it is made, so it is found however late it comes."""
    module, frame = outside_caller()
    if module == "gzip" and isinstance(stream := frame.f_locals.get("self"), io.IOBase):
        _mend_gzip_file(stream)
        _recent.append(weakref.ref(stream))


def _search(phase: _Phase, info: dict[str, int]) -> None:
    global _left_to_search
    if phase != "start":
        return
    is_leaving = False
    for _ in range(8):  # Other threads run meanwhile, and may open, wrap and drop a file.
        opens = _opens
        if files:
            # Any number of the new objects may date from before the open.
            _left_to_search -= min(gc.get_count()[0] + 1, 1000)
            # What other threads made during an earlier search may have aged unseen.
            is_thorough = info["generation"] > 0 or _left_to_search <= 0
            _put_in_order(streams_in(0, 1) if is_thorough else streams_in(0))
        # It must not stay: Python swallows a KeyboardInterrupt that arrives in a callback.
        if not is_leaving and (not files or _left_to_search <= 0):
            is_leaving = True
            _remove_callback(_search, phase, info)
        if opens == _opens:
            return
        if is_leaving:
            expect_wrappers()


def after_collection(action: Callable[[], None]) -> None:
    """Call `action` when the running collection has closed every wrapper that it found."""
    _waiting.append(action)
    if _run_waiting not in gc.callbacks:
        gc.callbacks.append(_run_waiting)


def _run_waiting(phase: _Phase, info: dict[str, int]) -> None:
    while _waiting:
        try:
            _waiting.pop()()
        except BaseException as error:  # As between finalizers, the other files are still saved.
            sys.excepthook(type(error), error, error.__traceback__)
    _remove_callback(_run_waiting, phase, info)


def _remove_callback(running: Callable[..., None], phase: _Phase, info: dict[str, int]) -> None:
    place = gc.callbacks.index(running)
    del gc.callbacks[place]
    for skipped in gc.callbacks[place : place + 1]:  # The collector goes on by position.
        skipped(phase, info)


def _put_in_order(new: list[Any]) -> None:
    """Keep each wrapper from the collector for as long as another holds it."""
    earlier = [stream for reference in _recent.copy() if (stream := reference()) is not None]
    wrapper_of = by_parts(earlier + new)
    _recent.extend(weakref.ref(each) for each in new if not isinstance(each, Layer))
    pairs = {
        id(inner): (inner, outer)
        for key in wrapper_of
        if (layer := files.get(key, _found.get(key))) is not None
        for inner, outer in pairwise(stack_on(layer, wrapper_of))
    }
    for inner, outer in pairs.values():
        _found[id(outer)] = outer
        _mend_gzip_file(outer)
        if not isinstance(inner, Layer):
            # A wrapper in Python lets go of its stream when closed, and so must we.
            attributes = getattr(outer, "__dict__", {})
            is_attribute = id(inner) in map(id, attributes.copy().values())
            _keep(_owning_its_values(attributes) if is_attribute else inner, outer)
        elif not isinstance(outer, Layer):
            inner._note_wrapper()


def _owning_its_values(attributes: dict[Any, Any]) -> dict[Any, Any]:
    """In Python 3.13 a `__dict__` is a view into its object, which keeps no value alive.

    A key that is no string makes it move the values out.
    """
    attributes[None] = None
    attributes.pop(None, None)
    return attributes


def _keep(part: object, owner: object) -> None:
    key = id(part), id(owner)
    if key not in _kept:
        _kept[key] = part, weakref.ref(owner, partial(_kept.pop, key))


def _mend_gzip_file(stream: object) -> None:
    """Since Python 3.12 a `GzipFile` has a buffer, which must be able to reach it to the end.

    A weak reference, as in later releases, is cleared before the collector closes the file. A
    strong one, as in earlier ones, would let `_keep` keep the file itself.
    """
    if not isinstance(stream, getattr(sys.modules.get("gzip"), "GzipFile", ())):
        return
    buffer = getattr(stream, "_buffer", None)
    sink: Any = getattr(buffer, "raw", None)
    if hasattr(sink, "gzip_file") and not isinstance(sink.gzip_file, _GzipLink):
        _keep(buffer, stream)
        sink.gzip_file = _GzipLink(stream)


class _GzipLink:
    """Stands for either reference. Once the weak one is cleared, the file is among the callers."""

    def __init__(self, stream: object) -> None:
        self._reference, self._id = weakref.ref(stream), id(stream)

    def __call__(self) -> Any:
        if (alive := self._reference()) is not None:
            return alive
        selves = (frame.f_locals.get("self") for module, frame in callers() if module == "gzip")
        return next((each for each in selves if id(each) == self._id), None)

    def _write_raw(self, data: object) -> Any:
        return self()._write_raw(data)


class _Borrowed:
    """Stands for a `TarFile`'s flag that its file is not its own to close."""

    def __init__(self, on_asked: Callable[[], None]) -> None:
        self._on_asked = on_asked

    def __bool__(self) -> bool:
        self._on_asked()
        return True


def watch_tar_file(on_end: Callable[[], None]) -> None:
    """If the caller is a new `TarFile`, call `on_end` when that ends.

    After an exception it neither writes nor closes: all that it does is read this flag.
    """
    module, frame = outside_caller()
    archive: Any = frame.f_locals.get("self") if module == "tarfile" else None
    if getattr(archive, "_extfileobj", None) is True:
        archive._extfileobj = _Borrowed(on_end)
