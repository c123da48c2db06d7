"""The plugin interface on top of the GCS calls, with nothing gathered."""

from __future__ import annotations

import errno
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from tffs import FileStat, FileSystem, Reader, WriteMode
from tffs.errors import OpError, PermissionDeniedError
from tffs.plugin import (
    DIRECTORY,
    Pattern,
    Transfer,
    check_dir_rename,
    errno_error,
    is_onto_itself,
    pour,
    split_scheme,
)
from tffs_gcs import _settings
from tffs_gcs._api.client import Client
from tffs_gcs._api.metadata import stat_object
from tffs_gcs._api.names import parse, parse_file
from tffs_gcs._api.resources import ObjectStat, may_grow
from tffs_gcs._auth.credentials import Credentials
from tffs_gcs._changes import delete, move, trees
from tffs_gcs._listing import buckets, glob
from tffs_gcs._listing.directories import exists, first_entries, list_level, list_tree
from tffs_gcs._listing.growing import measured_stat
from tffs_gcs._read import one_shot
from tffs_gcs._read.opening import Opening, open_version
from tffs_gcs._signing import signed_url
from tffs_gcs._write.target import Target, checked_attributes
from tffs_gcs._write.transfer import upload_transfer
from tffs_gcs._write.writer import ObjectWriter


class Options(NamedTuple):
    """How one view of the store reads and writes."""

    attributes: Mapping[str, Any] = {}
    """Fields of the JSON resource of each object that is written or copied."""
    acl: str | None = None
    """The predefined ACL of each object that is written."""
    guard: str | None = None
    """The generation that a write must replace."""
    size: int = 0
    """The expected length of what `open_write` writes."""
    decode: bool | None = None
    """Whether a gzip-encoded object is decoded. If None, its name decides."""
    generation: str | None = None
    """For `Versions`: the generation that every path means."""


class Store(FileSystem):
    """One endpoint, as one identity."""

    concurrency = _settings.CONCURRENCY
    implicit_directories = True
    lists_directories_with_slash = True
    versions_count_writes = True

    def __init__(self, client: Client, options: Options | None = None) -> None:
        super().__init__(clock=client.clock)
        self.client = client
        self.options = options or Options()

    def with_settings(self, **settings: Any) -> Store:
        """A sibling that shares this one's caches and connections."""
        old = self.client
        new = _settings.changed(old.settings, settings)
        credentials = old.credentials if old.credentials.suit(new) else Credentials(new)
        return type(self)(Client(new, self.clock, credentials, old.session), self.options)

    def uncached(self) -> Store:
        has_cache = self.client.settings.stat_cache_max_age > 0
        return self.with_settings(stat_cache_max_age=0) if has_cache else self

    def store_id(self, path: str) -> Hashable:
        return f"gs {self.client.settings.endpoint}"

    def place_of(self, path: str) -> str:
        """Equal for all stores of the process that mean the same object by their paths."""
        return f"{self.client.settings.endpoint}/{self.canonical(path)}"

    @property
    def may_gather(self) -> bool:
        """An append that is guarded, or forbidden, has to tell its caller the outcome at once."""
        settings, options = self.client.settings, self.options
        is_forbidden = settings.access == "read_only" or options.generation is not None
        return settings.gather_appends > 0 and options.guard is None and not is_forbidden

    def appends_like(self, other: Store) -> bool:
        """Whether both append as the same caller and set the same attributes."""

        def terms(store: Store) -> object:
            settings, options = store.client.settings, store.options
            identity = store.client.session, settings.credentials, settings.requester_pays
            return identity, options.attributes, options.acl

        return self is other or terms(self) == terms(other)

    def translate_name(self, path: str) -> str:
        return path

    def canonical(self, path: str) -> str:
        return split_scheme(path)[1]

    def bucket_of(self, path: str) -> str:
        scheme, rest = split_scheme(path)
        return f"{scheme}://{rest.partition('/')[0]}"

    def list_buckets(self) -> list[tuple[str, FileStat]]:
        return buckets.list_buckets(self.client)

    def _split(self, path: str) -> tuple[str, str | None]:
        """The path of an object, and the generation that is meant. None is the live one."""
        return path, None

    def sign_url(self, path: str, seconds: int, method: str = "GET") -> str:
        path, generation = self._split(path)
        return signed_url(self.client, path, seconds, method=method, generation=generation)

    def _stat(self, path: str, *, details: bool = False) -> FileStat:
        name = parse(path)
        if not name.is_directory_name:
            try:
                stat = stat_object(self.client, name, details=details)
            except PermissionDeniedError:  # A grant on the prefix `d/` does not cover the name `d`.
                with suppress(PermissionDeniedError):
                    if first_entries(self.client, name, 1):
                        return DIRECTORY
                raise
            if stat is not None and stat.details and may_grow(stat.details):
                return measured_stat(self.client, name, dict(stat.details))
            if stat is not None:
                return stat
        if not exists(self.client, name):
            raise errno_error(errno.ENOENT, path)
        return DIRECTORY

    def _as_read(self, stat: FileStat) -> FileStat:
        """To a view that does not decode, no object is encoded."""
        if self.options.decode is not False or not stat.is_encoded:
            return stat
        details = stat.details and {**stat.details, "contentEncoding": None}
        return ObjectStat._make(stat._replace(details=details))

    def stat(self, path: str) -> FileStat:
        return self._as_read(self._stat(path))

    def describe(self, path: str) -> FileStat:
        return self._as_read(self._stat(path, details=True))

    def is_directory(self, path: str) -> bool:
        return self._stat(path).is_directory

    def list_dir(self, path: str) -> list[tuple[str, FileStat]]:
        return list_level(self.client, parse(path))

    def list_objects(self, path: str) -> Iterable[tuple[str, FileStat]]:
        return list_level(self.client, parse(path), with_own=True)

    def list_recursive(
        self, path: str, *, directories: bool = False, details: bool = False
    ) -> Iterator[tuple[str, FileStat]]:
        return list_tree(self.client, parse(path), directories, details)

    def list_checksums(self, path: str) -> Iterator[tuple[str, FileStat]]:
        entries = list_tree(self.client, parse(path), True, True, only_checksums=True)
        return ((name, self._as_read(stat)) for name, stat in entries)

    def glob(self, pattern: str) -> Mapping[str, FileStat]:
        return dict(self.expand_pattern(Pattern(pattern)))

    def expand_pattern(
        self, pattern: Pattern, *, details: bool = False
    ) -> Iterable[tuple[str, FileStat]]:
        # A literal last part is looked up by `stat`, but no cache may decide what is listed.
        return glob.expand(self.uncached(), self.client, pattern, details)

    def open_read(self, path: str) -> Reader:
        path, generation = self._split(path)
        name, decode = parse_file(path), self.options.decode
        return Opening(self.client, name, generation=generation, decode=decode).reader()

    def open_version(self, path: str, stat: FileStat) -> Reader:
        name = parse_file(self._split(path)[0])
        return open_version(self.client, name, stat, self.options.decode)

    def read_file(self, path: str, start: int = 0, end: int | None = None) -> bytes:
        path, generation = self._split(path)
        name, decode = parse_file(path), self.options.decode
        return one_shot.read_file(
            self.client, name, start, end, generation=generation, decode=decode
        )

    def read_files(self, paths: Sequence[str]) -> list[bytes | OpError]:
        return one_shot.read_files(self.client, paths, self.options.decode)

    def _target(self, path: str) -> Target:
        options = self.options
        attributes = checked_attributes(path, options.attributes)
        return Target(parse_file(path), attributes, options.acl, options.guard)

    def open_write(self, path: str, mode: WriteMode) -> ObjectWriter:
        return ObjectWriter(self.client, self._target(path), mode, self.options.size)

    def write_whole(
        self, path: str, chunks: Iterable[bytes], *, size: int = 0, overwrite: bool = True
    ) -> None:
        mode: WriteMode = "overwrite" if overwrite else "create"
        pour(chunks, ObjectWriter(self.client, self._target(path), mode, size))

    def write_transfer(self, path: str, transfer: Transfer, *, overwrite: bool = True) -> None:
        target = self._target(path)
        upload_transfer(self.client, target if overwrite else target.guarded("0"), transfer)

    def create_dir(self, path: str) -> None:
        trees.create_dir(self.client, parse(path))

    def delete_file(self, path: str) -> None:
        delete.delete_file(self.client, parse_file(path))

    def delete_files(self, paths: Sequence[str]) -> list[OpError | None]:
        return delete.delete_files(self.client, paths)

    def delete_versions(self, files: Sequence[tuple[str, str]]) -> list[OpError | None]:
        return delete.delete_versions(self.client, files)

    def delete_dir(self, path: str) -> None:
        delete.delete_dir(self.client, parse(path))

    def delete_recursively(self, path: str) -> None:
        delete.delete_tree(self.client, parse(path))

    def copy_file(self, src: str, dst: str, *, overwrite: bool = True) -> None:
        src, generation = self._split(src)
        source, target = parse_file(src), parse_file(dst)
        attributes = checked_attributes(dst, self.options.attributes)
        # Onto itself, a copy may still restore a generation or set attributes.
        if generation or attributes or not is_onto_itself(self, src, dst, overwrite):
            move.copy(self.client, source, target, overwrite, attributes, generation)

    def rename_file(self, src: str, dst: str, *, overwrite: bool = True) -> None:
        source, target = parse_file(src), parse_file(dst)
        attributes = checked_attributes(dst, self.options.attributes)
        if not is_onto_itself(self, src, dst, overwrite):
            move.move(self.client, source, target, overwrite, attributes)

    def rename_dir(self, src: str, dst: str) -> None:
        if self.options.attributes:  # EXDEV makes a move go file by file, as between disks.
            raise errno_error(errno.EXDEV, src, "renaming a directory cannot set attributes")
        if check_dir_rename(self, src, dst):
            trees.rename_dir(self.client, parse(src), parse(dst))

    def flush_caches(self) -> None:
        session = self.client.session
        for cache in (session.stats, session.versions, session.hierarchical):
            cache.clear()
        session.cache.flush()

    def counters(self) -> Mapping[str, int]:
        session = self.client.session
        return {**session.counters.snapshot(), **session.cache.counters()}

    def close(self) -> None:
        self.client.session.transport.close()
        self.client.session.cache.close()
