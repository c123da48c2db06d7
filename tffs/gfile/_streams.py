"""The reader and the writer that a `GFile` opens on first use."""

from __future__ import annotations

import codecs
import errno
import os

from tffs._base.os_errors import errno_error
from tffs._base.paths import AnyPath
from tffs._env import default_registry
from tffs._files.input import InputFile
from tffs._files.output import OutputFile
from tffs._plugins.filesystem import FileSystem
from tffs._plugins.handles import BytesReader, Reader, WriteMode, Writer


def open_input(fs: FileSystem, path: str, whole: bool) -> InputFile:
    """Open `path`. `whole` says that all of it is about to be read."""
    try:
        # An object store fetches a whole file in fewer round trips than an open and a read.
        # Keeping those bytes holds the handle to their generation.
        if whole and fs.implicit_directories:
            return InputFile(BytesReader(fs.read_file(path)), path)
        return InputFile(fs.open_read(path), path)
    except IsADirectoryError:
        return InputFile(_DirectoryReader(path), path)


class _DirectoryReader(Reader):
    """TensorFlow opens a directory, and fails only when it needs a byte of it."""

    def __init__(self, path: str) -> None:
        self._path = path

    def read(self, offset: int, n: int) -> bytes:
        raise errno_error(errno.EISDIR, self._path)

    def size(self) -> int:
        raise errno_error(errno.EISDIR, self._path)


def decode_whole_characters(data: bytes, source: InputFile) -> str:
    """Decode `data`, reading on from `source` if it ends inside a character."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    text = decoder.decode(data)
    while decoder.getstate()[0]:
        more = source.read(1)
        text += decoder.decode(more, final=not more)
    return text


class LazyOutput(OutputFile):
    """Opens on first use, as TensorFlow's files do. Until then even its path is not looked at."""

    def __init__(self, path: AnyPath, mode: WriteMode, *, creates: bool) -> None:
        """`creates` says whether closing it unused makes the file."""
        self.is_used = False
        self._path = path
        self._creates = creates
        self._prepare(os.fsdecode(path), mode)
        self._closed = False

    def opened(self) -> LazyOutput:
        self._in_turn(self._open)
        return self

    def _open(self) -> None:
        self._usable_writer()

    def _reopen(self) -> Writer:
        if self.is_used:
            return super()._reopen()
        self._fs, self.name = default_registry().resolve(self._path)
        writer = self._fs.open_write(self.name, self._write_mode)
        self._use(writer)
        self.is_used, self._inherited = True, False
        return writer

    def _finish(self) -> None:
        if self._creates and not (self.is_used or self._inherited or self._closed):
            self._close_waits = False
            self._open()
        super()._finish()


class Moment:
    """Unused, but a released pickle of a `GFile` names it."""
