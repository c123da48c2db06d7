"""Any fsspec filesystem as a tffs plugin."""

from __future__ import annotations

import os
import re
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import islice
from typing import Any

from fsspec import AbstractFileSystem

from tffs import Clock, FileStat, FileSystem, Reader, WriteMode, Writer
from tffs.errors import AbortedError, InvalidArgumentError, NotFoundError, OpError
from tffs.plugin import (
    Location,
    Pattern,
    RamFileBlockCache,
    is_onto_itself,
    map_outcomes,
    note_stats,
    split_scheme,
    stream_file,
    take_prefetched,
)
from tffs_fsspec import _registry
from tffs_fsspec._archives import ArchiveFile, ArchiveStore
from tffs_fsspec._buckets import AzureStore, BucketStore
from tffs_fsspec._driver import Driver, protocols_of
from tffs_fsspec._store import BUCKET_PROTOCOLS, CONCURRENCY, DISK_PROTOCOLS, Listing, Store
from tffs_fsspec._web import WebStore, split_query

_BLOCK_SIZE = 64 << 10
_FIRST_BYTES = 256 << 10
_FIRST_BYTES_OF_A_SLICE = 2 << 20
_OPEN_ARCHIVES = 4
_FSSPEC_CHAIN = re.compile(r"\w+::")  # Such as simplecache::, which only fsspec knows.


class FsspecFileSystem(FileSystem):
    """Serves tffs from `target`: an fsspec filesystem, or the name of its scheme.

    Written bytes wait, in memory or a temporary file, until `flush` or `close`. `resolve` finds
    the archive of a URL like `zip://member::archive`. Without it, the driver does.
    """

    def __init__(
        self,
        target: str | AbstractFileSystem,
        *,
        clock: Clock | None = None,
        resolve: Callable[[str], Location] | None = None,
    ) -> None:
        super().__init__(clock=clock)
        self._resolve = resolve
        # A driver that was given smaller blocks than the cache's is meant to fetch little.
        block_size = min(getattr(target, "block_size", None) or _BLOCK_SIZE, _BLOCK_SIZE)
        self._cache = RamFileBlockCache(block_size, clock=self.clock)
        self._serve(target)

    def _serve(self, target: Any) -> None:
        self._target = target
        self._given: Store | None = None
        self._built: dict[str, Store] = {}  # By the options in the URL.
        self._archives: dict[str, tuple[str | None, Store]] = {}  # With each one's version.
        if isinstance(target, str):
            driver = self._driver_class = _registry.driver_class(target)
        else:
            driver, directories = _registry.unwrapped(target)
            self._given = self._new_store(Driver(driver), directories)
        self._kind = kind = _registry.store_class(driver)
        protocols = set(protocols_of(driver))
        self._has_buckets = not protocols.isdisjoint(BUCKET_PROTOCOLS)
        self.concurrency = CONCURRENCY if driver.async_impl else 1
        self.implicit_directories = issubclass(kind, BucketStore)
        self.creates_exclusively = self.implicit_directories or "memory" in protocols
        self.keeps_empty_directories = (
            kind is not AzureStore
            if self.implicit_directories
            else not protocols.isdisjoint({*DISK_PROTOCOLS, "memory"})
        )

    def _new_store(self, driver: Driver, directories: Sequence[Any] = ()) -> Store:
        return _registry.store_class(driver.first)(driver, self._cache, directories)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), clock=self.clock), (self._target,)

    def with_options(self, **options: Any) -> FileSystem:
        """`filesystem`: an instance of the driver, which then shares this one's block cache."""
        if options.keys() != {"filesystem"}:
            return super().with_options(**options)
        sibling = self._sibling()
        sibling._serve(options["filesystem"])
        return sibling

    def _sibling(self) -> FsspecFileSystem:
        sibling = object.__new__(type(self))
        vars(sibling).update(vars(self))
        return sibling

    # Stores

    def _store(self, path: str) -> Store:
        if self._given is not None:
            return self._given
        if self._kind is ArchiveStore:
            return self._archive(path)
        options = _registry.options_in(self._driver_class, path)
        if (key := repr(options)) not in self._built:
            fs = _registry.build(partial(self._driver_class, **options), self._driver_class, path)
            self._built.setdefault(key, self._new_store(Driver(fs)))
        return self._built[key]

    def _archive(self, path: str) -> Store:
        """Each call opens the archive, but reads its index only if it is at a new version."""
        scheme, url = split_scheme(path)[0], os.path.expanduser(self.split_suffix(path)[1][2:])
        driver = self._driver_class
        if not url:
            raise InvalidArgumentError.at(
                path,
                "the archive is missing",
                f"write {scheme}://member::archive.{scheme}, or {_registry.REGISTER}",
            )
        try:
            if self._resolve is None or _FSSPEC_CHAIN.match(url):
                make = partial(driver, fo=url, skip_instance_cache=True)
                return self._new_store(Driver(_registry.build(make, driver, path)))
            archive = self._resolve(url)
            reader = archive.fs.open_read(archive.path)
        except NotADirectoryError as error:  # Which callers would take for an absent member.
            raise InvalidArgumentError.at(path, "a member's name goes before the '::'") from error
        version, store = self._archives.get(url, (None, None))
        if store is not None and version is not None and version == reader.version:
            reader.close()
            return store

        def open_archive() -> Any:
            return driver(fo=ArchiveFile(reader, archive.name), skip_instance_cache=True)

        try:
            store = self._new_store(
                Driver(_registry.build(open_archive, driver, path), open_archive)
            )
        except BaseException:
            reader.close()
            raise
        weakref.finalize(store.driver, reader.close).atexit = False
        latest = [item for item in self._archives.items() if item[0] != url][1 - _OPEN_ARCHIVES :]
        self._archives = dict([*latest, (url, (reader.version, store))])
        return store

    def _members(self, path: str) -> tuple[FileSystem, str]:
        """For many calls on one archive: a filesystem that has it open, and the `::archive`."""
        members = self._sibling()
        members._given = self._store(path)
        return members, self.split_suffix(path)[1]

    def _names_its_archive(self) -> bool:
        return self._kind is ArchiveStore and self._given is None

    # Names

    def split_suffix(self, path: str) -> tuple[str, str]:
        if self._kind is WebStore:
            return split_query(path)
        member, mark, archive = (
            path.partition("::") if self._names_its_archive() else (path, "", "")
        )
        return member, mark + archive

    def canonical(self, path: str) -> str:
        return self._store(path).canonical(path)

    def store_id(self, path: str) -> Hashable:
        return self._store(path).store_id()

    def bucket_of(self, path: str) -> str | None:
        return self._store(path).bucket_of(path) if self._has_buckets else None

    # Looking

    def stat(self, path: str) -> FileStat:
        return _plain(self.describe(path))

    def describe(self, path: str) -> FileStat:
        try:
            stat = self._store(path).stat(path)
        except NotFoundError:
            note_stats([(path, None)])
            raise
        note_stats([(path, stat)])
        return stat

    def list_dir(self, path: str) -> Listing:
        return [entry for entry in self.list_objects(path) if entry[0]]

    def list_objects(self, path: str) -> Listing:
        entries = self._store(path).list_dir(path)
        note_stats((Location(self, path).child(name).path, stat) for name, stat in entries)
        return entries

    def list_buckets(self) -> Iterable[tuple[str, FileStat]]:
        return self.list_dir("") if self._has_buckets else super().list_buckets()

    @property
    def lists_whole_trees(self) -> bool:
        return self.implicit_directories or self._names_its_archive()

    def list_recursive(
        self, path: str, *, directories: bool = False, details: bool = False
    ) -> Iterator[tuple[str, FileStat]]:
        if self._names_its_archive():
            members, suffix = self._members(path)
            return members.list_recursive(path.removesuffix(suffix), directories=directories)
        if isinstance(store := self._store(path), BucketStore):
            entries = _noted(Location(self, path), store.list_recursive(path, directories))
        else:
            entries = super().list_recursive(path, directories=directories)
        return entries if details else ((name, _plain(stat)) for name, stat in entries)

    def list_checksums(self, path: str) -> Iterator[tuple[str, FileStat]]:
        return self.list_recursive(path, directories=True)

    def glob(self, pattern: str) -> Mapping[str, FileStat]:
        if not self._names_its_archive():
            return super().glob(pattern)
        return dict(self.expand_pattern(Pattern(pattern)))

    def expand_pattern(
        self, pattern: Pattern, *, details: bool = False
    ) -> Iterable[tuple[str, FileStat]]:
        if not self._names_its_archive():
            return super().expand_pattern(pattern, details=details)
        members, suffix = self._members(pattern.given)
        found = members.expand_pattern(pattern.without_suffix(suffix), details=details)
        return [(path + suffix, stat) for path, stat in found]

    # Reading and writing

    def open_read(self, path: str) -> Reader:
        return self._open(path, range(_FIRST_BYTES))

    def _open(self, path: str, wanted: range) -> Reader:
        store = self._store(path)
        return take_prefetched(path, store.driver.epoch) or store.open_read(path, wanted)

    def open_version(self, path: str, stat: FileStat) -> Reader:
        source = self._store(path).source(path, stat) if stat.version else None
        return super().open_version(path, stat) if source is None else self._cache.open(source)

    def read_file(self, path: str, start: int = 0, end: int | None = None) -> bytes:
        if start >= 0 and (end or 0) >= 0:
            wanted = range(start, 1 << 62 if end is None else end)
            first = wanted[:_FIRST_BYTES_OF_A_SLICE]
            with suppress(AbortedError), closing(self._open(path, first)) as reader:
                return reader.read(start, len(wanted))
        return super().read_file(path, start, end)

    def open_write(self, path: str, mode: WriteMode) -> Writer:
        return self._store(path).open_write(path, mode)

    def create_dir(self, path: str) -> None:
        self._store(path).create_dir(path)

    def make_dirs(self, path: str) -> None:
        if self.implicit_directories:
            super().make_dirs(path)
        else:
            self._store(path).make_dirs(path)

    def delete_file(self, path: str) -> None:
        self._store(path).delete_file(path)

    def delete_versions(self, files: Sequence[tuple[str, str]]) -> list[OpError | None]:
        return map_outcomes(lambda f: self._store(f[0]).delete_file(*f), files, self.concurrency)

    def delete_dir(self, path: str) -> None:
        self._store(path).delete_dir(path)

    def delete_recursively(self, path: str) -> None:
        store = self._store(path)
        store.check_writable(path)
        if isinstance(store, BucketStore):
            store.delete_tree(path)
        elif store.stat(path).is_link:
            store.delete_file(path)
        else:
            super().delete_recursively(path)

    def copy_file(self, src: str, dst: str, *, overwrite: bool = True) -> None:
        if is_onto_itself(self, src, dst, overwrite):
            return
        store = self._store(src)
        if not (overwrite and store is self._store(dst) and store.copy_in_store(src, dst)):
            stream_file(self, src, self, dst, overwrite=overwrite)

    def rename_file(self, src: str, dst: str, *, overwrite: bool = True) -> None:
        store = self._store(src)
        store.check_writable(src)
        if is_onto_itself(self, src, dst, overwrite):
            return
        if not (store is self._store(dst) and store.move_in_store(src, dst, overwrite)):
            super().rename_file(src, dst, overwrite=overwrite)

    def counters(self) -> Mapping[str, int]:
        return self._cache.counters()

    def flush_caches(self) -> None:
        self._cache.flush()
        self._archives = {}

    def close(self) -> None:
        self._archives = {}


def _noted(
    top: Location, entries: Iterator[tuple[str, FileStat]]
) -> Iterator[tuple[str, FileStat]]:
    while page := list(islice(entries, 1000)):
        note_stats((top.child(name).path, stat) for name, stat in page)
        yield from page


def _plain(stat: FileStat) -> FileStat:
    return stat._replace(details=None)
