"""Turns what fsspec filesystems raise into tffs errors."""

from __future__ import annotations

import asyncio
import socket
import ssl
import sys
import tarfile
import threading
import zipfile
import zlib
from types import TracebackType

from tffs import errors
from tffs.plugin import from_os_error

_CLASS_OF_STATUS: dict[int, type[errors.OpError]] = {
    400: errors.InvalidArgumentError,
    401: errors.PermissionDeniedError,
    403: errors.PermissionDeniedError,
    404: errors.NotFoundError,
    405: errors.UnimplementedError,
    407: errors.PermissionDeniedError,
    408: errors.UnavailableError,
    410: errors.NotFoundError,
    412: errors.FailedPreconditionError,
    429: errors.UnavailableError,
    501: errors.UnimplementedError,
}

_CLASS_OF_EXCEPTION: dict[type[Exception], type[errors.OpError]] = {
    NotImplementedError: errors.UnimplementedError,
    ImportError: errors.UnimplementedError,
    UnicodeEncodeError: errors.InvalidArgumentError,
    asyncio.TimeoutError: errors.DeadlineExceededError,
    # The errno of these two is not the system's: to ssl, 2 does not mean "no such file".
    socket.gaierror: errors.UnavailableError,
    ssl.SSLError: errors.UnavailableError,
    tarfile.TarError: errors.DataLossError,
    zipfile.BadZipFile: errors.DataLossError,
    zlib.error: errors.DataLossError,
}


class translated:
    """A `with` block whose failures leave as tffs errors about `path`, and bugs as they are.

    It holds `lock`, if given. Nothing here may put an error in a reference cycle, as a generator
    or a variable would: its traceback would keep a dropped writer from closing.
    """

    def __init__(self, path: str, lock: threading.RLock | None = None) -> None:
        self._path = path
        self._lock = lock

    def __enter__(self) -> None:
        if self._lock is not None:
            self._lock.acquire()

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._lock is not None:
            self._lock.release()
        if not isinstance(error, Exception) or isinstance(error, errors.OpError):
            return
        cause = _true_cause(error)
        if _known_class(cause) or isinstance(cause, OSError) or not _is_builtin(cause):
            raise _failure(cause, self._path) from error
        if cause is not error:
            raise cause from None


def _true_cause(error: BaseException) -> BaseException:
    """Some filesystems raise FileNotFoundError *from* a denial, an outage or a bug."""
    while isinstance(error, FileNotFoundError) and (cause := error.__cause__) is not None:
        is_missing_key = isinstance(cause, LookupError | StopIteration)
        if is_missing_key or not (_is_builtin(cause) or _known_class(cause)):
            break  # A missing key, or a library's own word for absence.
        error = cause
    return error


def _failure(error: BaseException, path: str) -> errors.OpError:
    cls = _known_class(error)
    if cls is None and isinstance(error, OSError):
        return from_os_error(error, path)
    status = _http_status(error)
    if status is not None:
        cause = f"the server answered HTTP {status}"
    elif isinstance(error, NotImplementedError):
        cause = f"its fsspec filesystem lacks this operation {error}".rstrip()
    else:
        cause = f"{type(error).__name__}: {error}"
    return (cls or errors.UnknownError)(f"{path}; {cause}")


def _is_builtin(error: BaseException) -> bool:
    """An `OSError`, or one of Python's other classes. The others mean a bug."""
    return isinstance(error, OSError) or type(error).__module__ == "builtins"


def _known_class(error: BaseException) -> type[errors.OpError] | None:
    status = _http_status(error)
    if status is not None:
        other = errors.UnavailableError if status >= 500 else errors.UnknownError
        return _CLASS_OF_STATUS.get(status, other)
    for kind, cls in _CLASS_OF_EXCEPTION.items():
        if isinstance(error, kind):
            return cls
    aiohttp = sys.modules.get("aiohttp")
    if aiohttp is not None and isinstance(error, aiohttp.ClientError):
        is_bad_url = isinstance(error, aiohttp.InvalidURL)
        return errors.InvalidArgumentError if is_bad_url else errors.UnavailableError
    return None


def _http_status(error: BaseException) -> int | None:
    """The status in an error of aiohttp, urllib, requests, httpx or gcsfs."""
    for holder in (error, getattr(error, "response", None)):
        for field in ("status", "status_code", "code"):
            value = getattr(holder, field, None)
            if isinstance(value, int):
                return value if 400 <= value < 600 else None
    return None
