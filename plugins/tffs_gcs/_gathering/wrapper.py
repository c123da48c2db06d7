"""A filesystem that gathers the appends to another, and publishes them before they can be seen."""

from __future__ import annotations

import copy
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Literal

from tffs import FileStat, FileSystem, Reader, WriteMode, Writer
from tffs.errors import OpError
from tffs.plugin import Pattern, Transfer
from tffs_gcs._gathering import backlog as gathered
from tffs_gcs._store import Store

# A larger append is streamed to the server, as if nothing were gathered.
_MAX_APPEND_BYTES = gathered.MAX_BYTES // 4
# How overdue a backlog must be before an append publishes it. The timer is that late only if it
# cannot keep up, or if the clock is a fake one.
_LATE_SECONDS = 0.5
_WILDCARD = re.compile(r"[*?{\[\\]")

# What a call can see or change at a path: only whether it exists, one file, or all below it too.
# Loggers ask the first around each append, and that needs an object, but not its last bytes.
Sight = Literal["name", "file", "tree"]


class Gathering(FileSystem):
    """Backlogs belong to the process, so even a store that gathers nothing itself is wrapped."""

    concurrency = Store.concurrency
    implicit_directories = Store.implicit_directories
    lists_directories_with_slash = Store.lists_directories_with_slash
    versions_count_writes = Store.versions_count_writes

    def __init__(self, store: Store) -> None:
        super().__init__(clock=store.clock)
        self._store = store

    def _seeing(self, sight: Sight, paths: Iterable[str], start: str | None = None) -> Store:
        """The store, once it has the appends that a call on `paths` could see.

        With `start`, the call could instead see every path that begins with that.
        """
        store, backlogs = self._store, gathered.backlogs()
        if not backlogs or not gathered.can_wait():
            return store
        places = set(map(store.place_of, paths))
        prefixes = tuple(place.removesuffix("/") + "/" for place in places)
        if start is not None:
            prefixes = (store.place_of(start),)

        def is_seen(backlog: gathered.Backlog) -> bool:
            is_below = backlog.place.startswith(prefixes)
            if not backlog.start:  # The object may be new, and a file above a path is in its way.
                return is_below or any(p.startswith(f"{backlog.place}/") for p in prefixes)
            return sight != "name" and (backlog.place in places or (sight == "tree" and is_below))

        seen = list(filter(is_seen, backlogs))
        gathered.require_published(seen, [each for each in backlogs if each.place in places])
        for backlog in seen if sight == "tree" else ():
            backlog.start = None  # The call may replace or remove the object.
        return store

    def published(self, *paths: str) -> Store:
        """The store, once it has all appends at and below `paths`."""
        return self._seeing("tree", paths)

    def publish_all(self) -> None:
        """For a raw call of the JSON API, which may name anything."""
        self._seeing("tree", [], start="gs://")

    def _matching(self, pattern: str) -> Store:
        return self._seeing("tree", [pattern], start=_WILDCARD.split(pattern, 1)[0])

    def open_write(self, path: str, mode: WriteMode) -> Writer:
        store = self._store
        if mode == "append" and store.may_gather and gathered.will_publish_at_exit():
            return _GatheringWriter(store, path)
        return _WriterInTurn(store, path, mode)

    def write_whole(
        self, path: str, chunks: Iterable[bytes], *, size: int = 0, overwrite: bool = True
    ) -> None:
        gathered.publish_before_write(self._store, path)
        self._store.write_whole(path, chunks, size=size, overwrite=overwrite)

    def write_transfer(self, path: str, transfer: Transfer, *, overwrite: bool = True) -> None:
        gathered.publish_before_write(self._store, path)
        self._store.write_transfer(path, transfer, overwrite=overwrite)

    def close(self) -> None:
        session = self._store.client.session
        gathered.publish([b for b in gathered.backlogs() if b.store.client.session is session])
        self._store.close()

    # The rest only passes each call on.

    def is_directory(self, path: str) -> bool:
        return self._seeing("name", [path]).is_directory(path)

    def create_dir(self, path: str) -> None:
        self._seeing("name", [path]).create_dir(path)

    def make_dirs(self, path: str) -> None:
        self._seeing("name", [path]).make_dirs(path)

    def stat(self, path: str) -> FileStat:
        return self._seeing("file", [path]).stat(path)

    def describe(self, path: str) -> FileStat:
        return self._seeing("file", [path]).describe(path)

    def open_read(self, path: str) -> Reader:
        return self._seeing("file", [path]).open_read(path)

    def open_version(self, path: str, stat: FileStat) -> Reader:
        return self._store.open_version(path, stat)

    def read_file(self, path: str, start: int = 0, end: int | None = None) -> bytes:
        return self._seeing("file", [path]).read_file(path, start, end)

    def read_files(self, paths: Sequence[str]) -> list[bytes | OpError]:
        return self._seeing("file", paths).read_files(paths)

    def sign_url(self, path: str, seconds: int, method: str = "GET") -> str:
        return self.published(path).sign_url(path, seconds, method)

    def list_dir(self, path: str) -> list[tuple[str, FileStat]]:
        return self.published(path).list_dir(path)

    def list_objects(self, path: str) -> Iterable[tuple[str, FileStat]]:
        return self.published(path).list_objects(path)

    def list_recursive(
        self, path: str, *, directories: bool = False, details: bool = False
    ) -> Iterator[tuple[str, FileStat]]:
        return self.published(path).list_recursive(path, directories=directories, details=details)

    def list_checksums(self, path: str) -> Iterator[tuple[str, FileStat]]:
        return self.published(path).list_checksums(path)

    def glob(self, pattern: str) -> Mapping[str, FileStat]:
        return self._matching(pattern).glob(pattern)

    def expand_pattern(
        self, pattern: Pattern, *, details: bool = False
    ) -> Iterable[tuple[str, FileStat]]:
        return self._matching(pattern.text).expand_pattern(pattern, details=details)

    def delete_file(self, path: str) -> None:
        self.published(path).delete_file(path)

    def delete_files(self, paths: Sequence[str]) -> list[OpError | None]:
        return self.published(*paths).delete_files(paths)

    def delete_versions(self, files: Sequence[tuple[str, str]]) -> list[OpError | None]:
        return self.published(*(path for path, _ in files)).delete_versions(files)

    def delete_dir(self, path: str) -> None:
        self.published(path).delete_dir(path)

    def delete_recursively(self, path: str) -> None:
        self.published(path).delete_recursively(path)

    def copy_file(self, src: str, dst: str, *, overwrite: bool = True) -> None:
        self.published(src, dst).copy_file(src, dst, overwrite=overwrite)

    def rename_file(self, src: str, dst: str, *, overwrite: bool = True) -> None:
        self.published(src, dst).rename_file(src, dst, overwrite=overwrite)

    def rename_dir(self, src: str, dst: str) -> None:
        self.published(src, dst).rename_dir(src, dst)

    def uncached(self) -> FileSystem:
        store = self._store.uncached()
        return self if store is self._store else Gathering(store)

    @property
    def lists_whole_trees(self) -> bool:
        return self._store.lists_whole_trees

    def store_id(self, path: str) -> Hashable:
        return self._store.store_id(path)

    def translate_name(self, path: str) -> str:
        return self._store.translate_name(path)

    def canonical(self, path: str) -> str:
        return self._store.canonical(path)

    def bucket_of(self, path: str) -> str:
        return self._store.bucket_of(path)

    def list_buckets(self) -> list[tuple[str, FileStat]]:
        return self._store.list_buckets()

    def flush_caches(self) -> None:
        self._store.flush_caches()

    def counters(self) -> Mapping[str, int]:
        return self._store.counters()


class _WriterInTurn(Writer):
    """A writer that is not gathered. What it publishes comes after all earlier appends."""

    def __init__(self, store: Store, path: str, mode: WriteMode) -> None:
        self._store = store
        self._path = path
        gathered.publish_before_write(store, path)
        self._writer = store.open_write(path, mode)
        self._has_news = True

    @property
    def version(self) -> str | None:
        return self._writer.version

    def initial_size(self) -> int:
        return self._writer.initial_size()

    def write(self, data: bytes) -> None:
        self._has_news = True
        self._writer.write(data)

    def flush(self) -> None:
        try:
            if self._has_news:
                gathered.publish_before_write(self._store, self._path)
        except BaseException:
            self.abort()
            raise
        self._has_news = False
        self._writer.flush()

    close = flush

    def abort(self) -> None:
        self._writer.abort()


class _GatheringWriter(Writer):
    """A file in append mode whose flush and close hand its bytes to the name's backlog."""

    def __init__(self, store: Store, path: str) -> None:
        self._store = store
        self._path = path
        self._backlog = backlog = gathered.backlog_of(store, path)
        self._unflushed = bytearray()
        self._stream: Writer | None = None
        self._known_loss = backlog.last_loss
        self._take_over()
        if (start := backlog.start) is None:
            probe = _WriterInTurn(store, path, "append")  # It refuses what cannot be appended to.
            start = backlog.start = probe.initial_size()
            probe.abort()
        self._initial_size = start + len(backlog.data)

    def initial_size(self) -> int:
        return self._initial_size

    def write(self, data: bytes) -> None:
        if self._stream is None and len(self._unflushed) + len(data) <= _MAX_APPEND_BYTES:
            self._unflushed += data
        else:
            self._streaming().write(data)

    def flush(self) -> None:
        backlog = self._backlog
        if self._stream is None and self._may_gather():
            data, self._unflushed = self._unflushed, bytearray()
            backlog.add(data)
            if gathered.has_exit_begun() or not gathered.will_publish_at_exit():
                self._publish()
            elif backlog.seconds_left() < -_LATE_SECONDS and not backlog.is_being_published():
                gathered.publish([backlog])
        else:
            stream, self._stream = self._streaming(), None
            stream.close()

    def sync(self) -> None:
        self.flush()
        self._publish()

    def close(self) -> None:
        try:
            self.flush()
        finally:
            self.abort()

    def abort(self) -> None:
        stream, self._stream, self._unflushed = self._stream, None, bytearray()
        if stream is not None:
            stream.abort()

    def _take_over(self) -> None:
        """Have the backlog published by this writer's store, after what another store gathered."""
        backlog = self._backlog
        backlog.raise_failure()
        if not backlog.store.appends_like(self._store):
            gathered.publish_before_write(self._store, self._path)
        backlog.store = self._store

    def _may_gather(self) -> bool:
        self._take_over()
        if self._unflushed:
            return gathered.make_room(len(self._unflushed))
        # An append of nothing still has to make a missing object.
        return bool(self._backlog.start or self._backlog.data)

    def _streaming(self) -> Writer:
        if self._stream is None:
            self._stream = _WriterInTurn(self._store, self._path, "append")
            data, self._unflushed = bytes(self._unflushed), bytearray()
            self._stream.write(data)
        return self._stream

    def _publish(self) -> None:
        backlog = self._backlog
        gathered.require_published([backlog], [backlog])
        # Another caller may have been told of a loss that took this writer's bytes too.
        loss = backlog.last_loss
        if loss is not None and loss is not self._known_loss:
            self._known_loss = loss
            raise copy.copy(loss)
