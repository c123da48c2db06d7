"""A request body that is gathered from many writes, and copied at most once."""

from __future__ import annotations

from collections.abc import Iterator

import google_crc32c

from tffs_gcs._settings import KIB

# Smaller writes are gathered, or the list would outweigh their bytes.
_GATHERED_BYTES = 64 * KIB
# google_crc32c gives up the GIL for 1 MiB or more, which costs far more than the checksum does.
_CHECKSUM_BYTES = 256 * KIB


class Pieces:
    def __init__(self) -> None:
        self._pieces: list[bytes | bytearray | memoryview] = []
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def __bytes__(self) -> bytes:
        return b"".join(self._pieces)

    def add(self, data: bytes | memoryview) -> None:
        self._length += len(data)
        if len(data) >= _GATHERED_BYTES:
            self._pieces.append(data)
        elif self._pieces and isinstance(self._pieces[-1], bytearray):
            self._pieces[-1] += data
        elif data:
            self._pieces.append(bytearray(data))

    def joined(self) -> bytes | memoryview:
        """The bytes in one piece, as libcurl needs them. That piece replaces the others."""
        if len(self._pieces) != 1 or isinstance(self._pieces[0], bytearray):
            self._pieces = [bytes(self)]
        piece = self._pieces[0]
        assert not isinstance(piece, bytearray)
        return piece

    def checksums(self, running: int) -> tuple[int, int]:
        """The CRC32C of these bytes alone, and of them after those that gave `running`."""
        own = 0
        for chunk in self._chunks():
            own, running = google_crc32c.extend(own, chunk), google_crc32c.extend(running, chunk)
        return own, running

    def _chunks(self) -> Iterator[bytes]:
        # Older google_crc32c takes only `bytes`. A small copy stays in the CPU's cache.
        for piece in self._pieces:
            for start in range(0, len(piece), _CHECKSUM_BYTES):
                yield bytes(piece[start : start + _CHECKSUM_BYTES])
