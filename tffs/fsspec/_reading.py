"""A file open for reading, with the attributes that fsspec's own have."""

from __future__ import annotations

import functools
import io
from typing import TYPE_CHECKING, Any

from tffs._files.input import InputFile
from tffs._plugins.handles import Reader
from tffs.fsspec._names import Info
from tffs.fsspec._options import Options

if TYPE_CHECKING:
    from tffs.fsspec._contents import Contents


class ReadFile(InputFile):
    """Reads one version of a file. It leaves `read` alone, which has to stay quick."""

    _cache: Any = None

    def __init__(
        self, fs: Contents, path: str, reader: Reader, blocksize: int, options: Options
    ) -> None:
        super().__init__(reader, fs.unstrip_protocol(path))
        self.fs = fs
        self.path = path
        self.full_name = self.name
        self.blocksize = blocksize
        self._source = reader
        self._options = options

    if not TYPE_CHECKING:
        # blockcache assigns to it after closing. The getter stays in C: text files call it often.
        closed = property(io.BufferedReader.closed.__get__, lambda self, value: None)

    @property
    def size(self) -> int:
        return self._source.size()

    @property
    def loc(self) -> int:
        return self.tell()

    @functools.cached_property
    def details(self) -> Info:
        return self.fs.info(self.path, **self._options)

    def info(self) -> Info:
        return self.details

    def _fetch_range(self, start: int, end: int) -> bytes:
        return self._source.read(start, max(0, end - start))

    @property
    def cache(self) -> Any:
        """One of fsspec's caches, if blockcache has put one here to be read through."""
        return self._cache

    @cache.setter
    def cache(self, cache: Any) -> None:
        position, self._cache = self.tell(), cache
        super().__init__(_CacheReader(cache, self.detach()), self.full_name)
        self.seek(position)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        # Not `__reduce__`: on Python 3.13.0 BufferedReader's own `__reduce_ex__` refuses first.
        return _reopen, (self.fs, self.path, self.blocksize, self._options, self.tell())

    def __repr__(self) -> str:
        return f"<File-like object {type(self.fs).__name__}, {self.path}>"


def _reopen(fs: Contents, path: str, blocksize: int, options: Options, position: int) -> Any:
    file = fs.open(path, "rb", blocksize, **options)
    file.seek(position)
    return file


class _CacheReader(Reader):
    def __init__(self, cache: Any, raw: io.RawIOBase) -> None:
        self._cache = cache
        self._raw = raw

    def read(self, offset: int, n: int) -> bytes:
        return bytes(self._cache._fetch(offset, min(offset + n, self.size())))

    def size(self) -> int:
        return int(self._cache.size)

    def close(self) -> None:
        self._raw.close()
