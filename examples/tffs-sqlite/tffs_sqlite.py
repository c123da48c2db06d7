"""An example tffs plugin: `sqlite://dir/file` is a row of the database in TFFS_SQLITE_DATABASE."""

from __future__ import annotations

import os
import posixpath
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial

from tffs import Clock, FileStat, FileSystem, RamFileBlockCache, Reader, WriteMode, Writer, errors

__all__ = ["SqliteFileSystem"]

# A directory has no data. Every write makes a new row, whose id is never used again. Blocks are
# cached by that id, so they cannot go stale, whichever process writes.
_SCHEMA = """CREATE TABLE IF NOT EXISTS entries (
    id INTEGER PRIMARY KEY AUTOINCREMENT, parent TEXT, name TEXT, mtime INTEGER, data BLOB,
    UNIQUE (parent, name))"""
_SELECT = "SELECT name, length(data), mtime, id FROM entries WHERE parent = ?"
_ROOT = FileStat(0, 0, is_directory=True)


class SqliteFileSystem(FileSystem):
    """Files in one SQLite database, read through a block cache. A file must fit in memory."""

    def __init__(self, database: str | None = None, *, clock: Clock | None = None) -> None:
        super().__init__(clock=clock)
        database = database or os.environ.get("TFFS_SQLITE_DATABASE")
        if not database:
            raise errors.FailedPreconditionError("set TFFS_SQLITE_DATABASE to a database's path")
        self._database = os.path.abspath(database)
        self._cache = RamFileBlockCache(256 << 10, 64 << 20, 0, self._fetch, clock=self.clock)
        with self._transaction(database) as db:
            db.execute(_SCHEMA)

    def stat(self, path: str) -> FileStat:
        with self._transaction(path) as db:
            return self._existing(db, path)

    def list_dir(self, path: str) -> list[tuple[str, FileStat]]:
        with self._transaction(path) as db:
            return self._children(db, path)

    def open_read(self, path: str) -> Reader:
        return _Reader(self._cache, path, _as_file(self.stat(path), path))

    def open_write(self, path: str, mode: WriteMode) -> Writer:
        with self._transaction(path) as db:
            old = self._replaceable(db, path, mode)
        initial_size = old.length if old and mode == "append" else 0
        return _Writer(partial(self._put, path), mode, initial_size)

    def create_dir(self, path: str) -> None:
        self._put(path, None, "create")

    def delete_file(self, path: str) -> None:
        with self._transaction(path, "IMMEDIATE") as db:
            stat = _as_file(self._existing(db, path), path)
            db.execute("DELETE FROM entries WHERE id = ?", (stat.version,))

    def delete_dir(self, path: str) -> None:
        with self._transaction(path, "IMMEDIATE") as db:
            if self._children(db, path):
                raise errors.FailedPreconditionError(f"{path}; Directory not empty")
            db.execute("DELETE FROM entries WHERE parent = ? AND name = ?", self._key(path))

    # Those seven are all that tffs needs. These two let Env reach the cache.

    def flush_caches(self) -> None:
        self._cache.flush()

    def counters(self) -> Mapping[str, int]:
        return self._cache.counters()

    @contextmanager
    def _transaction(self, path: str, kind: str = "DEFERRED") -> Iterator[sqlite3.Connection]:
        """Each call has its own connection, so threads and forked children share nothing."""
        try:
            with closing(sqlite3.connect(self._database, timeout=30)) as db, db:
                db.execute(f"BEGIN {kind}")
                yield db
        except UnicodeEncodeError as error:
            raise errors.InvalidArgumentError(f"{path!r}; names must be valid Unicode") from error
        except sqlite3.DatabaseError as error:
            raise errors.UnknownError(f"{path}; {self._database}: {error}") from error

    def _key(self, path: str) -> tuple[str, str]:
        return posixpath.split(self.canonical(path))

    def _find(self, db: sqlite3.Connection, path: str) -> FileStat | None:
        """What is at `path`. Raises unless its parent is a directory."""
        stat: FileStat | None = _ROOT
        parent = "/"
        for name in filter(None, self.canonical(path).split("/")):
            if stat is None:
                raise errors.NotFoundError(f"{path}; No such file or directory")
            if not stat.is_directory:
                raise errors.NotADirectoryError(f"{path}; Not a directory")
            row = db.execute(f"{_SELECT} AND name = ?", (parent, name)).fetchone()
            stat, parent = row and _stat(*row[1:]), posixpath.join(parent, name)
        return stat

    def _existing(self, db: sqlite3.Connection, path: str) -> FileStat:
        stat = self._find(db, path)
        if stat is None:
            raise errors.NotFoundError(f"{path}; No such file or directory")
        return stat

    def _children(self, db: sqlite3.Connection, path: str) -> list[tuple[str, FileStat]]:
        if not self._existing(db, path).is_directory:
            raise errors.NotADirectoryError(f"{path}; Not a directory")
        return [(row[0], _stat(*row[1:])) for row in db.execute(_SELECT, (self.canonical(path),))]

    def _replaceable(self, db: sqlite3.Connection, path: str, mode: WriteMode) -> FileStat | None:
        old = self._find(db, path)
        if old and mode == "create":
            raise errors.AlreadyExistsError(f"{path}; File exists")
        return old and _as_file(old, path)

    def _put(self, path: str, data: bytes | None, mode: WriteMode) -> None:
        with self._transaction(path, "IMMEDIATE") as db:
            old = self._replaceable(db, path, mode)
            if old and mode == "append":
                query = "SELECT data FROM entries WHERE id = ?"
                data = db.execute(query, (old.version,)).fetchone()[0] + data
            db.execute(
                "REPLACE INTO entries (parent, name, mtime, data) VALUES (?, ?, ?, ?)",
                (*self._key(path), self.clock.now_nanos(), data),
            )

    def _fetch(self, filename: str, offset: int, n: int) -> bytes:
        version, _, path = filename.partition(" ")
        with self._transaction(path) as db:
            query = "SELECT substr(data, ?, ?) FROM entries WHERE id = ?"
            row = db.execute(query, (offset + 1, n, version)).fetchone()
        if row is None:
            raise errors.AbortedError(f"{path}; the file changed after it was opened; reopen it")
        return row[0] or b""


def _stat(length: int | None, mtime_nsec: int, row_id: int) -> FileStat:
    return FileStat(length or 0, mtime_nsec, is_directory=length is None, version=str(row_id))


def _as_file(stat: FileStat, path: str) -> FileStat:
    if stat.is_directory:
        raise errors.IsADirectoryError(f"{path}; Is a directory")
    return stat


class _Reader(Reader):
    def __init__(self, cache: RamFileBlockCache, path: str, stat: FileStat) -> None:
        self._cache = cache
        self._filename = f"{stat.version} {path}"
        self._size = stat.length

    def read(self, offset: int, n: int) -> bytes:
        # The cache calls a read past the end OUT_OF_RANGE; a Reader just comes up short.
        return self._cache.read(self._filename, offset, max(0, min(n, self._size - offset))).value

    def size(self) -> int:
        return self._size


class _Writer(Writer):
    def __init__(
        self, put: Callable[[bytes, WriteMode], None], mode: WriteMode, initial_size: int
    ) -> None:
        self._put = put
        self._mode = mode
        self._initial_size = initial_size
        self._pending = bytearray()
        self._published = False

    def initial_size(self) -> int:
        return self._initial_size

    def write(self, data: bytes) -> None:
        self._pending += data

    def flush(self) -> None:
        if self._pending or not self._published:
            self._put(bytes(self._pending), self._mode)
            self._pending, self._mode, self._published = bytearray(), "append", True

    def close(self) -> None:
        self.flush()

    def abort(self) -> None:
        self._pending = bytearray()
