"""`GcsFileSystem`: the plugin interface on top of the GCS calls."""

from __future__ import annotations

import dataclasses
import errno
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from tffs import Clock, FileStat, FileSystem, Reader, WriteMode, Writer
from tffs.errors import AlreadyExistsError, NotFoundError, OpError, PermissionDeniedError
from tffs.plugin import (
    DIRECTORY,
    Finding,
    Pattern,
    Transfer,
    as_read,
    check_dir_rename,
    errno_error,
    is_onto_itself,
    pour,
    split_scheme,
)
from tffs_gcs import _settings
from tffs_gcs._api.client import Client
from tffs_gcs._api.metadata import stat_object
from tffs_gcs._api.names import Name, parse, parse_file
from tffs_gcs._api.session import Session
from tffs_gcs._auth.credentials import Credentials
from tffs_gcs._changes import delete, move, trees
from tffs_gcs._listing import glob
from tffs_gcs._listing.directories import exists, first_entries, list_level, list_tree
from tffs_gcs._native import NativeCalls
from tffs_gcs._read import one_shot
from tffs_gcs._write.gather_barrier import sees_gathered_appends


@sees_gathered_appends
class GcsFileSystem(FileSystem):
    """Google Cloud Storage. A setting that is None comes from its variable, else its default.

    Sizes are in bytes and times in seconds. See docs/settings.md for each.
    """

    concurrency = _settings.CONCURRENCY
    implicit_directories = True
    lists_directories_with_slash = True
    fsspec_class = "tffs_gcs._gcsfs:GsFileSystem"

    def __init__(
        self,
        *,
        endpoint: str | None = None,
        credentials: object = None,
        access: str | None = None,
        project: str | None = None,
        requester_pays: bool | str | None = None,
        proxy: str | None = None,
        ca_bundle: str | None = None,
        block_size: int | None = None,
        max_bytes: int | None = None,
        max_staleness: float | None = None,
        revalidate_after: float | None = None,
        gather_appends: float | None = None,
        stat_cache_max_age: float | None = None,
        stat_cache_max_entries: int | None = None,
        max_retries: int | None = None,
        initial_retry_delay: float | None = None,
        max_retry_delay: float | None = None,
        connect_timeout: float | None = None,
        idle_timeout: float | None = None,
        metadata_timeout: float | None = None,
        read_timeout: float | None = None,
        write_timeout: float | None = None,
        clock: Clock | None = None,
    ) -> None:
        given = locals()
        fields = dataclasses.fields(_settings.Settings)
        settings = _settings.from_environment({field.name: given[field.name] for field in fields})
        super().__init__(clock=clock)
        session = Session(settings, self.clock)
        self._connect(settings, Credentials(settings), session)

    def _connect(
        self, settings: _settings.Settings, credentials: Credentials, session: Session
    ) -> None:
        self._client = Client(settings, self.clock, credentials, session)
        self._native = NativeCalls(self._client)

    @property
    def native(self) -> NativeCalls:
        return self._native

    def with_settings(self, **settings: Any) -> GcsFileSystem:
        """For the fsspec adapter: a sibling that shares this one's caches and connections."""
        old = self._client
        new = _settings.changed(old.settings, settings)
        credentials = old.credentials if old.credentials.suit(new) else Credentials(new)
        sibling = object.__new__(type(self))
        sibling.clock = self.clock
        sibling._connect(new, credentials, old.session)
        return sibling

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(type(self), clock=self.clock, **vars(self._client.settings)), ()

    def translate_name(self, path: str) -> str:
        return path

    def canonical(self, path: str) -> str:
        return split_scheme(path)[1]

    def bucket_of(self, path: str) -> str:
        scheme, rest = split_scheme(path)
        return f"{scheme}://{rest.partition('/')[0]}"

    def list_buckets(self) -> list[tuple[str, FileStat]]:
        return self._native.list_buckets()

    def sign_url(self, path: str, seconds: int, method: str = "GET") -> str:
        return self._native.signed_url(path, seconds, method=method)

    def _stat(self, path: str, *, time: bool = False, details: bool = False) -> FileStat:
        name = parse(path)
        if not name.is_directory_name:
            try:
                stat = stat_object(self._client, name, time=time, details=details)
            except PermissionDeniedError:  # A grant on the prefix `d/` does not cover the name `d`.
                with suppress(PermissionDeniedError):
                    if first_entries(self._client, name, 1):
                        return DIRECTORY
                raise
            if stat is not None:
                return stat
        if not exists(self._client, name):
            raise errno_error(errno.ENOENT, path)
        return DIRECTORY

    def stat(self, path: str) -> FileStat:
        return self._stat(path, time=True)

    def describe(self, path: str) -> FileStat:
        return self._stat(path, time=True, details=True)

    def is_directory(self, path: str) -> bool:
        return self._stat(path).is_directory

    def file_size(self, path: str) -> int:
        stat = self._stat(path)
        if stat.is_directory:
            raise errno_error(errno.EISDIR, path)
        return as_read(self, path, stat).length

    def list_dir(self, path: str) -> list[tuple[str, FileStat]]:
        return list_level(self._client, parse(path))

    def list_recursive(
        self, path: str, *, directories: bool = False, details: bool = False
    ) -> Iterator[tuple[str, FileStat]]:
        return list_tree(self._client, parse(path), directories, details)

    def list_checksums(self, path: str) -> Iterator[tuple[str, FileStat]]:
        return list_tree(self._client, parse(path), True, True, only_checksums=True)

    def glob(self, pattern: str) -> Mapping[str, FileStat]:
        # A literal last part is looked up by `stat`, but no cache may decide what is listed.
        return glob.glob(self.with_settings(stat_cache_max_age=0), self._client, pattern)

    def expand_pattern(
        self, pattern: Pattern, *, details: bool = False
    ) -> Iterable[tuple[str, FileStat]]:
        uncached = self.with_settings(stat_cache_max_age=0)
        return glob.expand(uncached, self._client, pattern, details)

    def with_options(self, **options: Any) -> FileSystem:
        from tffs_gcs._options import with_options  # That module builds on this one.

        return with_options(self, **options)

    def open_read(self, path: str) -> Reader:
        return self._native.open_read(path)

    def read_file(self, path: str, start: int = 0, end: int | None = None) -> bytes:
        return one_shot.read_file(self._client, parse_file(path), start, end)

    def read_files(self, paths: Sequence[str]) -> list[bytes | OpError]:
        return one_shot.read_files(self._client, paths)

    def open_write(self, path: str, mode: WriteMode) -> Writer:
        return self._native.open_write(path, mode)

    def write_whole(
        self, path: str, chunks: Iterable[bytes], *, size: int = 0, overwrite: bool = True
    ) -> None:
        pour(
            chunks, self._native.open_write(path, "overwrite" if overwrite else "create", size=size)
        )

    def write_transfer(self, path: str, transfer: Transfer, *, overwrite: bool = True) -> None:
        self._native.write_transfer(path, transfer, overwrite)

    def create_dir(self, path: str) -> None:
        trees.create_dir(self._client, parse(path))

    def make_dirs(self, path: str) -> None:
        # Looking first spares read-only users a denial, and markers GCS's limit on rewrites.
        name = parse(path)
        missing: list[Name] = []
        while True:
            try:
                if not self.is_directory(name.path):
                    raise errno_error(errno.ENOTDIR, path, f"{name.path} is not a directory")
                break
            except NotFoundError:
                if not name.key:
                    raise
                missing.append(name)
            except PermissionDeniedError:  # A caller may be able to create but not to look.
                missing = missing or [name]
                break
            name = name.sibling(name.key.rstrip("/").rpartition("/")[0])
        for directory in reversed(missing):
            with suppress(AlreadyExistsError):
                trees.create_dir(self._client, directory)

    def delete_file(self, path: str) -> None:
        delete.delete_file(self._client, parse_file(path))

    def delete_files(self, paths: Sequence[str]) -> list[OpError | None]:
        return delete.delete_files(self._client, paths)

    def delete_versions(self, files: Sequence[tuple[str, str]]) -> list[OpError | None]:
        return delete.delete_versions(self._client, files)

    def delete_dir(self, path: str) -> None:
        delete.delete_dir(self._client, parse(path))

    def delete_recursively(self, path: str) -> None:
        delete.delete_tree(self._client, parse(path))

    def copy_file(self, src: str, dst: str, *, overwrite: bool = True) -> None:
        source, target = parse_file(src), parse_file(dst)
        if not is_onto_itself(self, src, dst, overwrite):
            move.copy(self._client, source, target, overwrite)

    def rename_file(self, src: str, dst: str, *, overwrite: bool = True) -> None:
        source, target = parse_file(src), parse_file(dst)
        if not is_onto_itself(self, src, dst, overwrite):
            move.move(self._client, source, target, overwrite)

    def rename_dir(self, src: str, dst: str) -> None:
        if check_dir_rename(self, src, dst):
            trees.rename_dir(self._client, parse(src), parse(dst))

    def diagnose(self, path: str, report: Callable[[Finding], None]) -> None:
        from tffs_gcs._doctor.examination import examine

        examine(self._client.settings, self.clock, path, report)

    def flush_caches(self) -> None:
        session = self._client.session
        for cache in (session.stats, session.versions, session.hierarchical):
            cache.clear()
        session.cache.flush()

    def counters(self) -> Mapping[str, int]:
        session = self._client.session
        return {**session.counters.snapshot(), **session.cache.counters()}

    def close(self) -> None:
        self._client.session.transport.close()
        self._client.session.cache.close()
