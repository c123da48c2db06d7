"""`http://` and `https://`: read-only, with index pages for directories."""

from __future__ import annotations

import errno
import re
from contextlib import closing, suppress
from email.utils import parsedate_to_datetime
from typing import IO, Any

from tffs import FileStat, Reader
from tffs.errors import NotFoundError, PermissionDeniedError, UnimplementedError
from tffs.plugin import DIRECTORY, as_directory, errno_error, parallel_map, split_scheme
from tffs_fsspec._files import FileReader, new_spool
from tffs_fsspec._store import Store, file_stat

CONCURRENCY = 16

# An index page also links to its parent, to deeper pages and to itself in another order.
_CHILD_LINK = re.compile(r"(?:\./)?(?!\.\.?/?$)([^/?#]+)(/?)")


class WebStore(Store):
    """Listed names stay percent-encoded, so that joining them to their directory gives a URL."""

    def name(self, path: str) -> str:
        scheme, rest = split_scheme(path)
        return f"{'http' if scheme == 'http' else 'https'}://{rest}"

    def check_writable(self, path: str) -> None:
        raise UnimplementedError(f"{path}; files on a web server can only be read")

    def _info(self, path: str) -> dict[str, Any]:
        with self.calling(path):
            info = dict(self.fs.info(self.name(path)))
        url = info.get("url", "")  # After redirects.
        if info.get("mimetype") == "text/html" and (url.endswith("/") or url.count("/") == 2):
            info["type"] = "directory"
        with suppress(KeyError, ValueError):
            info["mtime"] = parsedate_to_datetime(info["Last-Modified"])
        return info

    def _stat(self, path: str) -> FileStat:
        info = self._info(path)
        if info["size"] is None and info["type"] == "file":
            with closing(self.download(path)) as file:
                info["size"] = file.tell()
        return file_stat(info)

    def _entries(self, path: str) -> list[tuple[str, FileStat]]:
        base = as_directory(self.name(path))
        with self.calling(path):
            links = self.fs.ls(base, detail=False)
        matches = (_CHILD_LINK.fullmatch(link.removeprefix(base)) for link in links)
        children = {match[1]: bool(match[2]) for match in matches if match}

        def entry(name: str) -> tuple[str, FileStat]:
            try:
                return name, DIRECTORY if children[name] else self._stat(base + name)
            except (NotFoundError, PermissionDeniedError):  # It is listed all the same.
                return name, FileStat(0, 0, False)

        return parallel_map(entry, children, CONCURRENCY)

    def open_read(self, path: str) -> Reader:
        info = self._info(path)
        if info["type"] == "directory":
            raise errno_error(errno.EISDIR, path)
        if not (info["size"] and info.get("partial", True) and self.fs.block_size):
            copy = self.download(path)
            return FileReader(copy, copy.tell(), path, self.calling)
        with self.calling(path):
            file = self.fs.open(self.name(path), "rb", size=info["size"])
        return _RangeReader(file, info["size"], path, self)

    def download(self, path: str) -> IO[bytes]:
        """A local copy, positioned at its end."""
        copy = new_spool()
        try:
            with self.calling(path):
                self.fs.get_file(self.name(path), copy)
        except BaseException:
            copy.close()
            raise
        return copy


class _RangeReader(FileReader):
    def __init__(self, file: IO[bytes], size: int, path: str, store: WebStore) -> None:
        super().__init__(file, size, path, store.calling)
        self._store = store

    def _read_at(self, offset: int, n: int) -> bytes:
        with suppress(ValueError):  # How fsspec says that the server ignores ranges.
            return super()._read_at(offset, n)
        copy = self._store.download(self._path)
        self._file.close()
        self._file = copy
        return super()._read_at(offset, n)
