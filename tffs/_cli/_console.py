"""All that the command prints. No name gets past here with its control characters."""

from __future__ import annotations

import errno
import json
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from tffs._cli._progress import Progress
from tffs.errors import CancelledError, OpError

T = TypeVar("T")

# C0, DEL and C1; the marks that reorder text or break lines; bytes that did not decode.
_UNSAFE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)

_REMEDIES: dict[int | None, str] = {
    errno.ENOENT: "check the name with 'tffs ls'",
    errno.EACCES: "check your permissions",
    errno.EPERM: "check your permissions",
    errno.EEXIST: "choose another name, or remove it first",
    errno.EISDIR: "name a file instead",
    errno.ENOTDIR: "a file is where the path needs a directory",
    errno.ENOSPC: "free some space and try again",
    errno.EROFS: "choose a place that can be written",
    errno.ENAMETOOLONG: "choose a shorter name",
    errno.ELOOP: "mend or remove the link",
    errno.ESPIPE: "pass a pipe as standard input, and name it '-'",
    errno.ECONNABORTED: "check the connection and try again",
    errno.ETIMEDOUT: "check the connection and try again",
}


def printable(text: str) -> str:
    return _UNSAFE.sub(_escape, text)


def _escape(match: re.Match[str]) -> str:
    code = ord(match[0])
    if code < 0x80:
        return repr(match[0])[1:-1]
    return f"\\x{code - 0xDC00:02x}" if 0xDC80 <= code <= 0xDCFF else f"\\u{code:04x}"


class Console:
    """Results go to standard output, and all else to standard error. Threads may share it."""

    def __init__(self) -> None:
        self.json = False
        self.verbose = False
        self.quiet = False
        self.failures = 0
        self._lock = threading.RLock()  # Guards `failures`, and keeps lines whole.
        self._progress = Progress()

    def result(self, record: dict[str, object], *lines: str) -> None:
        """Print `record` for a script, or `lines` for a person."""
        shown = json.dumps(record, default=str) if self.json else "\n".join(map(printable, lines))
        with self._lock, self._progress.hidden():
            sys.stdout.write(shown + "\n")

    def did(self, action: str, path: str, source: str | None = None) -> None:
        """Tell of a change, if that was asked for."""
        if source is not None and (self.verbose or self.json):
            record: dict[str, object] = {"action": action, "source": source, "path": path}
            self.result(record, f"{action} {source} -> {path}")
        elif self.verbose or self.json:
            self.result({"action": action, "path": path}, f"{action} {path}")

    def warn(self, message: str) -> None:
        with self._lock, self._progress.hidden():
            print(f"tffs: {printable(message)}", file=sys.stderr)

    def fail(self, error: OpError) -> None:
        """Report an error, and make the exit code 1."""
        message = error.message
        # A message reads "path; cause; remedy", but the system's own have no third part.
        if message.count("; ") < 2 and error.errno in _REMEDIES:
            message += f"; {_REMEDIES[error.errno]}"
        with self._lock:
            self.failures += 1
            self.warn(message)

    @contextmanager
    def going_on(self) -> Iterator[None]:
        """A block whose failure is reported, and does not stop the command."""
        try:
            yield
        except CancelledError:
            raise
        except OpError as error:
            self.fail(error)

    def attempt(self, action: Callable[[], T]) -> T | None:
        """The result of `action`, or None once its failure is reported."""
        with self.going_on():
            return action()
        return None

    @contextmanager
    def progress(self, label: str, files: int, size: int | None) -> Iterator[Progress]:
        progress = self._progress
        if files and not self.quiet and sys.stderr.isatty():
            progress.show(label, files, size)
        try:
            yield progress
        finally:
            progress.close()
