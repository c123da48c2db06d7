"""A request body that is gathered from many writes, and copied at most once."""

from __future__ import annotations

import weakref

import google_crc32c

from tffs.plugin import Buffers
from tffs_gcs._settings import KIB, MIB

# Smaller writes are gathered, or the list would outweigh their bytes.
_GATHERED_BYTES = 64 * KIB
_IDLE_BYTES = 32 * MIB
# Uploads share buffers, since fresh pages cost more than sending does. The last upload to end
# takes the idle ones with it.
_shared: weakref.WeakValueDictionary[None, Buffers] = weakref.WeakValueDictionary()


class Pieces:
    def __init__(self) -> None:
        self._pieces: list[bytes | bytearray | memoryview] = []
        self._length = 0
        self._buffers = _shared.setdefault(None, Buffers(_IDLE_BYTES))

    def __len__(self) -> int:
        return self._length

    def __bytes__(self) -> bytes:
        whole = b"".join(self._pieces)
        self._pieces = [whole]
        return whole

    def add(self, data: bytes | memoryview) -> None:
        self._length += len(data)
        if len(data) >= _GATHERED_BYTES:
            self._pieces.append(data)
        elif self._pieces and isinstance(self._pieces[-1], bytearray):
            self._pieces[-1] += data
        elif data:
            self._pieces.append(bytearray(data))

    def joined(self) -> memoryview:
        """The bytes in one piece, as libcurl needs them. That piece replaces the others."""
        if len(self._pieces) != 1 or isinstance(self._pieces[0], bytearray):
            whole, end = self._buffers.take(self._length), 0
            for piece in self._pieces:
                whole[end : (end := end + len(piece))] = piece
            self._pieces = [whole]
        return memoryview(self._pieces[0])

    def checksums(self, running: int) -> tuple[int, int]:
        """The CRC32C of these bytes alone, and of them after those that gave `running`."""
        whole = self.joined()
        return google_crc32c.extend(0, whole), google_crc32c.extend(running, whole)
