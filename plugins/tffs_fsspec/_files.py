"""Open files. They hold their own position and their own unpublished bytes."""

from __future__ import annotations

import tempfile
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import IO

from tffs import Reader, WriteMode, Writer
from tffs.errors import AbortedError
from tffs_fsspec._errors import translated

SPOOL_BYTES = 16 << 20

# Keeps the garbage collector from closing a spool before its dropped writer has published it.
_spools_in_use: set[IO[bytes]] = set()


def new_spool() -> IO[bytes]:
    """Holds bytes in memory, and in a local temporary file once there are many."""
    return tempfile.SpooledTemporaryFile(SPOOL_BYTES)


class FileReader(Reader):
    """Reads from a file with a position, inside `calling`, which guards its filesystem."""

    def __init__(
        self,
        file: IO[bytes],
        size: int,
        path: str,
        calling: Callable[[str], AbstractContextManager[None]],
    ) -> None:
        self._file = file
        self._size = size
        self._path = path
        self._calling = calling
        self._lock = threading.Lock()  # Guards the file's position.

    def read(self, offset: int, n: int) -> bytes:
        wanted = min(n, self._size - offset)
        if wanted <= 0:
            return b""
        with self._lock, self._calling(self._path):
            data = self._read_at(offset, wanted)
        if len(data) != wanted:
            raise AbortedError(f"{self._path}; the file changed after it was opened; reopen it")
        return data

    def _read_at(self, offset: int, n: int) -> bytes:
        self._file.seek(offset)
        pieces = []
        while n > 0 and (piece := self._file.read(n)):
            pieces.append(piece)
            n -= len(piece)
        return b"".join(pieces)

    def size(self) -> int:
        return self._size

    def close(self) -> None:
        with self._calling(self._path):
            self._file.close()


class SpoolWriter(Writer):
    """Keeps written bytes until `flush` or `close`, since few fsspec files can be abandoned."""

    def __init__(
        self,
        publish: Callable[[IO[bytes], WriteMode], None],
        path: str,
        mode: WriteMode,
        initial_size: int,
    ) -> None:
        self._publish = publish
        self._path = path
        self._mode = mode
        self._initial_size = initial_size
        self._spool = new_spool()
        _spools_in_use.add(self._spool)
        self._published = False

    def initial_size(self) -> int:
        return self._initial_size

    def write(self, data: bytes) -> None:
        with translated(self._path):
            self._spool.write(data)

    def flush(self) -> None:
        if self._spool.tell() or not self._published:
            self._publish(self._spool, self._mode)
            self._spool.seek(0)
            self._spool.truncate()
            self._mode, self._published = "append", True

    def close(self) -> None:
        try:
            self.flush()
        finally:
            self.abort()

    def abort(self) -> None:
        _spools_in_use.discard(self._spool)
        self._spool.close()
