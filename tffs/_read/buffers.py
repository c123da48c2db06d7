"""The memory that ranges are fetched into, and that large reads are joined in."""

from __future__ import annotations

import io
import mmap
import weakref
from collections import deque
from collections.abc import Iterable
from contextlib import suppress

KIB, MIB = 1 << 10, 1 << 20

_MAPPED_FROM = 512 * KIB
_PLAIN_JOIN = 8 * MIB


class Buffers:
    """Hands out buffers, and reuses large ones: fresh pages cost more than a download does.

    A buffer is reused only when the last view of it is gone, so a cancelled fetch that still
    holds one can never write into another's.
    """

    def __init__(self, max_idle_bytes: int) -> None:
        self._max_idle_bytes = max_idle_bytes
        self._idle: deque[mmap.mmap] = deque()

    def take(self, size: int) -> memoryview:
        if size < _MAPPED_FROM:
            return memoryview(bytearray(size))
        import ctypes

        region = self._idle_region(size) or _new_region(size)
        lease = (ctypes.c_char * size).from_buffer(region)
        weakref.finalize(lease, self._give_back, region).atexit = False
        return memoryview(lease).cast("B")

    def clear(self) -> None:
        self._idle.clear()

    def _idle_region(self, size: int) -> mmap.mmap | None:
        for region in self._idle.copy():
            if len(region) == size:
                with suppress(ValueError):  # Another thread took it.
                    self._idle.remove(region)
                    return region
        return None

    def _give_back(self, region: mmap.mmap) -> None:
        self._idle.append(region)
        with suppress(IndexError):
            while sum(map(len, self._idle.copy())) > self._max_idle_bytes:
                self._idle.popleft()


def _new_region(size: int) -> mmap.mmap:
    # Private, so that a forked child keeps its own copy.
    region = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):  # Only Linux has huge pages, and not every kernel.
        region.madvise(mmap.MADV_HUGEPAGE)
    return region


def fault_in(buffer: memoryview) -> None:
    """Zero a large buffer without the GIL, which a copy into fresh pages would hold for long."""
    if len(buffer) >= _MAPPED_FROM:
        import ctypes

        ctypes.memset((ctypes.c_char * len(buffer)).from_buffer(buffer), 0, len(buffer))


def joined(pieces: Iterable[bytes | memoryview], size: int) -> bytes | memoryview:
    """The `size` bytes of `pieces`. A lone one is not copied, and many are not all held at once."""
    if size <= _PLAIN_JOIN:
        few = list(pieces)
        return few[0] if len(few) == 1 else b"".join(few)
    result = io.BytesIO(bytes(size))  # It is written in place, and returned without a copy.
    for piece in pieces:
        result.write(piece)
    return result.getvalue()
