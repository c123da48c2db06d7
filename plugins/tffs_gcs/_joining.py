"""Builds one large `bytes` from pieces as they arrive, without holding them all."""

from __future__ import annotations

import ctypes
import io
import mmap
import sys
from collections.abc import Iterable

from tffs_gcs._settings import MIB

_STEP = 8 * MIB
_MADV_POPULATE_WRITE = 23  # Since Linux 5.14. An older kernel refuses it, which does no harm.
_libc = ctypes.CDLL(None)


def joined(pieces: Iterable[bytes], size: int) -> bytes:
    """`b"".join(pieces)`, whose length is `size`."""
    if size <= _STEP:
        return b"".join(pieces)
    result = io.BytesIO(bytes(size))  # It is written in place, and returned without a copy.
    address = ctypes.addressof(ctypes.c_char.from_buffer(result.getbuffer()))
    written = mapped = 0
    for piece in pieces:
        if written >= mapped:
            _map_pages(address + mapped, min(_STEP, size - mapped))
            mapped += _STEP
        written += result.write(piece)
    return result.getvalue()


def _map_pages(address: int, length: int) -> None:
    """Faulting in fresh pages costs more than the download, and a copy does it under the GIL."""
    if sys.platform == "linux":
        start = ctypes.c_void_p(address - address % mmap.PAGESIZE)
        _libc.madvise(start, ctypes.c_size_t(max(0, length)), _MADV_POPULATE_WRITE)
