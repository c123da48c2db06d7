"""`GFile`: TensorFlow's file object."""

from __future__ import annotations

import io
import os
from contextlib import suppress
from types import TracebackType
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from tffs._base.paths import AnyPath
from tffs._env import default_registry
from tffs._files.exit import SavedAtExit
from tffs._files.input import InputFile
from tffs._files.sizes import as_read
from tffs._plugins.handles import WriteMode
from tffs.errors import InvalidArgumentError, OutOfRangeError, PermissionDeniedError
from tffs.gfile._streams import LazyOutput, decode_whole_characters, open_input

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer

_Self = TypeVar("_Self", bound="GFile")

_MODES = ("r", "w", "a", "r+", "w+", "a+")


class GFile(SavedAtExit):
    """A file that opens on first use. Threads may share it, and each `write` lands whole.

    Reads give `bytes` if `mode` has a `b`, else `str`. Counts and positions are always bytes.
    The `+` modes have a separate reader and writer; `tell` and `seek` are the reader's.
    """

    # There is no __del__: a dropped OutputFile saves itself.

    def __init__(self, name: AnyPath, mode: str = "r") -> None:
        self._name = name
        self._mode = mode
        self._binary = "b" in mode
        self._access = mode.replace("b", "")
        if self._access not in _MODES:
            raise InvalidArgumentError(
                f"{os.fsdecode(name)}; mode {mode!r} is not 'r' or 'w' or 'a' or 'r+' or 'w+' "
                "or 'a+', with or without 'b'"
            )
        self._input: InputFile | None = None
        self._known_size = 0  # The input is at least this long.
        self._closed = False
        self._output: LazyOutput | None = None
        if self._access != "r":
            write_mode: WriteMode = "append" if "a" in self._access else "overwrite"
            self._output = LazyOutput(name, write_mode, creates=self._access != "r+")

    def __getstate__(self) -> dict[str, Any]:
        """A file that has not been used can be pickled."""
        is_used = self._output is not None and self._output.is_used
        return {**vars(self), "_output": self._output if is_used else None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        GFile.__init__(self, state["_name"], state["_mode"])
        vars(self).update(state, _output=state["_output"] or self._output)
        if self._closed and self._output is not None and not self._output.is_used:
            self._output.abort()

    def __repr__(self) -> str:
        return f"<GFile name={self._name!r} mode={self._mode!r}>"

    @property
    def name(self) -> AnyPath:
        return self._name

    @property
    def mode(self) -> str:
        return self._mode

    @property
    def closed(self) -> bool:
        return self._closed if self._output is None else self._output.closed

    def readable(self) -> bool:
        return self._access not in ("w", "a")

    def writable(self) -> bool:
        return self._access != "r"

    def seekable(self) -> bool:
        """Always true, as in TensorFlow, though a file that is only written cannot seek."""
        return True

    def isatty(self) -> bool:
        return False

    def fileno(self) -> NoReturn:
        raise io.UnsupportedOperation("a GFile has no file descriptor")

    def size(self) -> int:
        """The length of the file, without the bytes that are written but not flushed."""
        fs, path = default_registry().resolve(self._name)
        if fs.implicit_directories and not self.writable() and not self._closed:
            # A stat may be cached, or be of another generation than this handle reads.
            with suppress(IsADirectoryError):
                return self._reader().reader.size()
        return as_read(fs, path, fs.stat(path)).length

    # Reading

    def _reader(self, whole: bool = False) -> InputFile:
        if self._input is None:
            if not self.readable():
                raise PermissionDeniedError(self._about("File isn't open for reading"))
            opened = open_input(*default_registry().resolve(self._name), whole)
            if self._input is None:  # Another thread may have opened it meanwhile.
                self._input, self._known_size = opened, 0
        return self._input

    def read(self, n: int | None = -1) -> Any:
        """Read `n` bytes, or the rest. In text mode it reads on to the end of a character."""
        source = self._input or self._reader(whole=n is None or n == -1)
        if n is not None and n < -1:
            raise InvalidArgumentError(self._about(f"cannot read a negative number of bytes: {n}"))
        data = source.read(n)
        return data if self._binary else decode_whole_characters(data, source)

    def read1(self, n: int = -1, /) -> bytes:
        """Read up to `n` bytes, in any mode, with at most one call to the filesystem."""
        return self._reader().read1(n)

    def readinto(self, buffer: WriteableBuffer, /) -> int:
        view = memoryview(buffer).cast("B")
        data = self._reader().read(len(view))
        view[: len(data)] = data
        return len(data)

    def readline(self, size: int | None = -1) -> Any:
        """Read a line, or `size` bytes of it. As in TensorFlow, every `\\r` is dropped."""
        source = self._input or self._reader()
        while raw := source.readline(size):
            if line := raw.replace(b"\r", b""):  # An empty result would mean the end.
                if self._binary:
                    return line
                return line.decode() if line[-1] < 0x80 else decode_whole_characters(line, source)
        return b"" if self._binary else ""

    def readlines(self) -> list[Any]:
        lines = io.BytesIO(self._reader(whole=True).read().replace(b"\r", b""))
        return list(lines if self._binary else map(bytes.decode, lines))

    def __iter__(self: _Self) -> _Self:
        return self

    def __next__(self) -> Any:
        if line := self.readline():
            return line
        raise StopIteration

    def next(self) -> Any:
        return self.__next__()

    def tell(self) -> int:
        if self.readable():
            return self._reader().tell()
        return self._writer().tell()

    def seek(self, offset: int | None = None, whence: int = 0, position: int | None = None) -> None:
        """Move the read position. `position` is the old name of `offset`.

        Raises:
            OutOfRangeError: the position is past the end, where the file now stands.
        """
        source = self._reader()
        if offset is None:
            offset, position = position, None
        if offset is None or position is not None:
            raise TypeError("seek() takes exactly one of offset and position")
        if whence == io.SEEK_CUR:
            offset += source.tell()
        elif whence == io.SEEK_END:
            offset += source.reader.size()
        elif whence != io.SEEK_SET:
            raise InvalidArgumentError(self._about(f"whence is {whence!r}, not 0, 1 or 2"))
        if offset > self._known_size:
            self._known_size = source.reader.size()
        source.seek(min(offset, self._known_size))
        if offset > self._known_size:
            raise OutOfRangeError(
                self._about(f"cannot seek to {offset}: the file ends at {self._known_size}")
            )

    # Writing

    def _writer(self) -> LazyOutput:
        if self._output is None:
            raise PermissionDeniedError(self._about("File isn't open for writing"))
        return self._output if self._output.is_used else self._output.opened()

    def write(self, file_content: str | ReadableBuffer) -> int | None:
        """Write bytes, or a `str` as UTF-8, in any mode. As in TensorFlow it returns None.

        A memoryview gets its length, since `io.BufferedWriter` would otherwise send it again.
        """
        count = self._writer().write(
            file_content.encode() if isinstance(file_content, str) else file_content
        )
        return count if type(file_content) is memoryview else None

    def flush(self) -> None:
        """Publish what was written so far."""
        if self._output is not None and not self._output.closed:
            self._output.flush()

    # Closing

    def close(self) -> None:
        """Publish the file. An unused `w` or `a` file is created."""
        self._close_input()
        if self._output is not None:
            self._output.close()

    def abort(self) -> None:
        """Close the file and publish nothing more."""
        self._close_input()
        if self._output is not None:
            self._output.abort()

    def _close_input(self) -> None:
        source, self._input, self._closed = self._input, None, True
        if source is not None:
            source.close()

    def __enter__(self: _Self) -> _Self:
        if self._output is not None and not self._output.closed:
            self._output.__enter__()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._close_input()
        if self._output is not None:
            self._output.__exit__(kind, error, traceback)

    def _note_wrapper(self) -> None:
        if self._output is not None:
            self._output._note_wrapper()

    def _about(self, cause: str) -> str:
        return f"{os.fsdecode(self._name)}; {cause}"
