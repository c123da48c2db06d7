"""A request body that stays in the caller's own immutable bytes, instead of being copied."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator

import google_crc32c

from tffs_gcs._settings import KIB, MIB

# Smaller writes are gathered, or the list would outweigh their bytes.
_GATHERED_BYTES = 64 * KIB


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

    def checksums(self, running: int) -> tuple[int, int]:
        """The CRC32C of these bytes alone, and of them after those that gave `running`."""
        own = 0
        for chunk in self._chunks():
            own, running = google_crc32c.extend(own, chunk), google_crc32c.extend(running, chunk)
        return own, running

    def reader(self) -> Callable[[int], bytes]:
        """A function that gives the next bytes, at most as many as asked for."""
        left = deque(memoryview(piece) for piece in self._pieces)

        def read(most: int) -> bytes:
            if not left:
                return b""
            view = left.popleft()
            if len(view) > most:
                left.appendleft(view[most:])
            return view[:most].tobytes()

        return read

    def _chunks(self) -> Iterator[bytes]:
        # Older google_crc32c takes only `bytes`. A small copy stays in the CPU's cache.
        for piece in self._pieces:
            for start in range(0, len(piece), MIB):
                yield bytes(piece[start : start + MIB])
