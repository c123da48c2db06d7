"""Keeps page faults, which cost more than a download does, out of the way of large reads."""

from __future__ import annotations

import ctypes
import functools
import io
import mmap
import sys
from collections.abc import Iterable

from tffs_gcs._settings import MIB

_PLAIN_JOIN = 8 * MIB
_LEAD = 128 * MIB
# Small, because the I/O thread cannot grow its heap during one.
_STEP = MIB
_MADV_POPULATE_WRITE = 23  # Since Linux 5.14. An older kernel refuses it, which does no harm.
_libc = ctypes.CDLL(None)


@functools.cache
def reuse_freed_blocks() -> None:
    """Keep glibc from returning a stream's used blocks to the system, only to fault new ones in.

    Freeing one large allocation raises its trim threshold to twice that size; see mallopt(3).
    These pages are never touched.
    """
    bytes(31 * MIB)


def joined(pieces: Iterable[bytes], size: int) -> bytes:
    """`b"".join(pieces)`, whose length is `size`, without holding all the pieces at once."""
    if size <= _PLAIN_JOIN:
        return b"".join(pieces)
    result = io.BytesIO(bytes(size))  # It is written in place, and returned without a copy.
    address = ctypes.addressof(ctypes.c_char.from_buffer(result.getbuffer()))
    written = mapped = 0
    for piece in pieces:
        # The lead is mapped while the first ranges are on their way, with nothing else to do.
        while mapped < min(written + _LEAD, size):
            _map_pages(address + mapped, min(_STEP, size - mapped))
            mapped += _STEP
        written += result.write(piece)
    return result.getvalue()


def _map_pages(address: int, length: int) -> None:
    """A copy would fault these pages in under the GIL, and so hold up the I/O thread."""
    if sys.platform == "linux":
        start = ctypes.c_void_p(address - address % mmap.PAGESIZE)
        _libc.madvise(start, ctypes.c_size_t(length), _MADV_POPULATE_WRITE)
