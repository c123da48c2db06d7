"""The reader and the writer that a `GFile` opens on first use."""

from __future__ import annotations

import codecs
import errno
import os

from tffs._base.os_errors import errno_error
from tffs._files.input import InputFile
from tffs._files.output import OutputFile, _handled_exception
from tffs._plugins.filesystem import FileSystem
from tffs._plugins.handles import BytesReader, Reader, WriteMode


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


class Moment:
    """A point in a program, to tell the failures that began after it."""

    def __init__(self) -> None:
        self.handling = _handled_exception()
        self._process = os.getpid()

    def is_inherited(self) -> bool:
        return self._process != os.getpid()

    def failed_since(self) -> bool:
        return _handled_exception() not in (None, self.handling)


class LateOutput(OutputFile):
    """An `OutputFile` that counts as opened at an earlier moment."""

    def __init__(self, fs: FileSystem, path: str, mode: WriteMode, opened: Moment) -> None:
        super().__init__(fs, path, mode)
        self._handling_at_open = opened.handling

    @property
    def all_or_nothing(self) -> bool:
        """Whether the old contents stay until this file is published."""
        return self._all_or_nothing
