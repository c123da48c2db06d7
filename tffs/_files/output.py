"""A Python file object over any plugin's writer, which decides when bytes are published."""

from __future__ import annotations

import errno
import io
import sys
from collections.abc import Callable
from types import TracebackType
from typing import TYPE_CHECKING, TypeVar

from tffs._base.fork import ForkAware
from tffs._base.os_errors import errno_error
from tffs._files import exit as _exit
from tffs._plugins.filesystem import FileSystem
from tffs._plugins.handles import WriteMode, Writer
from tffs.errors import AbortedError, OpError

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_Self = TypeVar("_Self", bound="OutputFile")

_MODE_LETTERS = {"overwrite": "wb", "append": "ab", "create": "xb"}


def is_failure(error: BaseException | None) -> bool:
    """Whether an exception means that the code it passed through did not finish its work."""
    if isinstance(error, SystemExit):
        return error.code not in (None, 0)
    return error is not None and not isinstance(error, GeneratorExit)


def _handled_exception() -> object:
    """Identifies the failure being handled, without keeping its frames alive."""
    _, error, traceback = sys.exc_info()
    if traceback is None or not is_failure(error):
        return None
    return id(error), type(error), traceback.tb_lasti


class OutputFile(io.BufferedIOBase, ForkAware, _exit.SavedAtExit):
    """A file being written, for one thread at a time.

    `close` publishes it. `abort`, a failed write or an exception that leaves its `with` does
    not. A wrapper must not close it from `__del__`: it knows best what to do when dropped.
    """

    _writer: Writer | None = None
    _closed = True
    _finalized = False
    _in_with = False

    def __init__(
        self, fs: FileSystem, path: str, mode: WriteMode, writer: Writer | None = None
    ) -> None:
        """Open `path`, unless the caller has already made its `writer`."""
        self.name = path
        self.mode = _MODE_LETTERS[mode]
        self._fs = fs
        self._writer = writer or fs.open_write(path, mode)
        self._position = self._writer.initial_size()
        self._atomic = self._writer.atomic
        self._all_or_nothing = self._atomic and mode != "append"
        self._handling_at_open = _handled_exception()
        self._failure: str | None = None
        self._closed = False
        self._inherited = False
        self._watch_forks()
        self._save_at_exit()

    @property
    def closed(self) -> bool:
        return self._closed

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def write(self, data: ReadableBuffer, /) -> int:
        chunk = data if type(data) is bytes else memoryview(data).tobytes()
        writer = self._usable_writer()
        try:
            writer.write(chunk)
        except BaseException as error:
            self._fail(error)
            raise
        self._position += len(chunk)
        if self._finalized:  # `__del__` comes only once, so nothing else would save these bytes.
            self._drop()
        return len(chunk)

    def flush(self) -> None:
        """Publish what was written so far."""
        self._publish(lambda writer: writer.flush())

    def sync(self) -> None:
        self._publish(lambda writer: writer.sync())

    def close(self) -> None:
        if self._failure is not None and not self._closed:
            self._closed = True
            raise self._earlier_failure()
        if self._is_doomed():
            self.abort()
        elif (writer := self._detach()) is not None:
            writer.close()

    def abort(self) -> None:
        """Close the file and publish nothing more."""
        if (writer := self._detach()) is not None:
            writer.abort()

    def __enter__(self: _Self) -> _Self:
        super().__enter__()
        self._in_with = True
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._in_with = False
        # A local file has no old contents to save, so it keeps its bytes as Python's own do.
        if is_failure(error) and (self._atomic or self._failure is not None):
            self.abort()
        else:
            self.close()

    def __del__(self) -> None:
        self._finalized = True
        if self._writer is not None:
            self._drop()

    def _before_exit(self) -> bool:
        if self._writer is None and (self._inherited or self._failure is not None):
            self.abort()
        return not self._closed

    def _at_exit(self) -> None:
        if self._writer is not None:
            self._drop()

    def _may_be_failing(self) -> bool:
        return self._all_or_nothing and _handled_exception() not in (None, self._handling_at_open)

    def _is_doomed(self) -> bool:
        return _exit.crashed and self._all_or_nothing

    def _after_fork(self) -> None:
        # The upload, or the buffer, is the parent's to finish.
        self._writer, self._inherited = None, True

    def _detach(self) -> Writer | None:
        writer, self._writer, self._closed = self._writer, None, True
        return writer

    def _usable_writer(self) -> Writer:
        if self._writer is not None:
            return self._writer
        if self._closed:
            raise errno_error(errno.EBADF, self.name, "the file is closed")
        if self._failure is not None:
            raise self._earlier_failure()
        if self._inherited and self._atomic:
            raise errno_error(
                errno.EBADF, self.name, "the parent process opened this file; open it again here"
            )
        self._writer = self._fs.open_write(self.name, "append")
        return self._writer

    def _publish(self, action: Callable[[Writer], None]) -> None:
        if self._writer is None and not self._closed and self._failure is None:
            return
        writer = self._usable_writer()
        # Zip and text wrappers flush on their way out of a failed `with`.
        if self._may_be_failing() or self._is_doomed():
            return
        try:
            action(writer)
        except BaseException as error:
            self._fail(error)
            raise

    def _fail(self, error: BaseException) -> None:
        """Give up, because it is unknown which bytes the writer took."""
        self._failure = str(error) or type(error).__name__
        self._failure_class = type(error) if isinstance(error, OpError) else AbortedError
        writer, self._writer = self._writer, None
        if writer is not None:
            writer.abort()

    def _earlier_failure(self) -> OpError:
        return self._failure_class(f"{self.name}; an earlier write failed: {self._failure}")

    def _drop(self) -> None:
        """Finish a file that nobody closed.

        It stays writable, by appending: a gzip or text wrapper that is finalized later may still
        have bytes for it.
        """
        if self._is_doomed():
            self._fail(AbortedError("the program ended with an uncaught exception"))
            return
        writer, self._writer = self._writer, None
        if writer is None:
            return
        try:
            writer.close()
        except OpError as error:
            self._fail(error)
            _exit.report_loss(error)
