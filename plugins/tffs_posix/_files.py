"""Open local files."""

from __future__ import annotations

import errno
import os
import stat

from tffs import Reader, WriteMode, Writer
from tffs.plugin import errno_error, from_os_error, translated

_BUFFER_BYTES = 64 << 10
# pread allocates all that it is asked for, so a larger read first looks at the file's size.
_BLIND_READ_BYTES = 1 << 20
_FLAGS = {"overwrite": os.O_TRUNC, "append": os.O_APPEND, "create": os.O_EXCL}


class _Descriptor:
    _fd = -1

    def _release(self) -> None:
        fd, self._fd = self._fd, -1
        if fd >= 0:
            os.close(fd)


class LocalReader(_Descriptor, Reader):
    def __init__(self, name: str, path: str) -> None:
        self._path = path
        with translated(path):
            self._fd = os.open(name, os.O_RDONLY)
            if stat.S_ISDIR(os.fstat(self._fd).st_mode):
                self.close()
                raise errno_error(errno.EISDIR, path)

    def read(self, offset: int, n: int) -> bytes:
        pieces = []
        try:
            while n > 0 and offset < 1 << 62:
                step = n
                if n > _BLIND_READ_BYTES:  # Files in /proc have contents but report no size.
                    step = min(n, max(self.size() - offset, _BLIND_READ_BYTES))
                piece = os.pread(self._fd, step, offset)
                if not piece:
                    break
                pieces.append(piece)
                offset += len(piece)
                n -= len(piece)
        except OSError as error:
            raise from_os_error(error, self._path) from None
        return b"".join(pieces)

    def size(self) -> int:
        with translated(self._path):
            return os.fstat(self._fd).st_size

    def close(self) -> None:
        self._release()

    __del__ = close


class LocalWriter(_Descriptor, Writer):
    """Writes in place. It has its own buffer, because Python's cannot be dropped unwritten."""

    atomic = False

    def __init__(self, name: str, path: str, mode: WriteMode, permissions: int = 0o666) -> None:
        self._path = path
        self._buffer = bytearray()
        self._created = os.path.abspath(name) if mode == "create" else None
        self._directory: str | None = os.path.dirname(os.path.abspath(name))
        with translated(path):
            self._fd = os.open(name, os.O_WRONLY | os.O_CREAT | _FLAGS[mode], permissions)
            self._initial_size = os.fstat(self._fd).st_size

    def initial_size(self) -> int:
        return self._initial_size

    def write(self, data: bytes) -> None:
        if len(self._buffer) + len(data) > _BUFFER_BYTES:
            self._drain()
        if len(data) > _BUFFER_BYTES:
            self._write_all(data)
        else:
            self._buffer += data

    def flush(self) -> None:
        self._drain()
        self._created = None

    def sync(self) -> None:
        self.flush()
        with translated(self._path):
            os.fsync(self._fd)
        if self._directory is not None:
            _sync_directory(self._directory)
            self._directory = None

    def close(self) -> None:
        try:
            self.flush()
        finally:
            self.abort()

    def abort(self) -> None:
        with translated(self._path):
            self._release()
            if self._created is not None:
                os.unlink(self._created)

    def _drain(self) -> None:
        buffered, self._buffer = self._buffer, bytearray()
        self._write_all(buffered)

    def _write_all(self, data: bytes | bytearray) -> None:
        view = memoryview(data)
        with translated(self._path):
            while view:
                view = view[os.write(self._fd, view) :]


def _sync_directory(name: str) -> None:
    """A new file is durable only once its directory entry is."""
    try:
        fd = os.open(name, os.O_RDONLY)
    except PermissionError:  # A directory may allow writing but not reading.
        return
    try:
        os.fsync(fd)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some filesystems cannot sync a directory.
            raise from_os_error(error, name) from None
    finally:
        os.close(fd)
