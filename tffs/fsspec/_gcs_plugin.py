"""What the adapter needs of the GCS plugin beyond `FileSystem`, and views built on that.

A view is a `FileSystem` that shows one generation, part of a listing, or the buckets. With
one in a `Place`, the rest of the adapter need not know of these things.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

from tffs._base.paths import as_directory
from tffs._plugins.filesystem import FileSystem
from tffs._plugins.handles import DIRECTORY, FileStat, Reader, WriteMode, Writer
from tffs.errors import InvalidArgumentError, NotFoundError, OpError, UnimplementedError

ROOT = "gs://"


class Native(Protocol):
    """The calls that only GCS has. They take whole `gs://` paths."""

    def open_read(self, path: str, generation: int) -> Reader: ...
    def describe(self, path: str, generation: int) -> FileStat: ...
    def delete_generation(self, path: str, generation: int) -> None: ...
    def copy_generation(self, src: str, generation: int, dst: str) -> None: ...
    def open_write(
        self,
        path: str,
        mode: WriteMode,
        *,
        attributes: Mapping[str, Any] | None = None,
        acl: str | None = None,
        if_generation_match: int | None = None,
        size: int = 0,
    ) -> Writer: ...
    def update_metadata(self, path: str, fields: Mapping[str, Any]) -> FileStat: ...
    def compose(self, path: str, sources: Sequence[str], acl: str | None = None) -> None: ...
    def list_prefix(
        self, path: str, prefix: str = "", versions: bool = False
    ) -> Iterable[tuple[str, FileStat]]: ...
    def url(self, path: str) -> str: ...
    def signed_url(self, path: str, expiration: Any, **options: Any) -> str: ...
    def list_buckets(self) -> list[tuple[str, FileStat]]: ...
    def create_bucket(
        self,
        name: str,
        *,
        location: str | None = None,
        acl: str | None = None,
        default_acl: str | None = None,
        fields: Mapping[str, Any] | None = None,
    ) -> None: ...
    def delete_bucket(self, name: str) -> None: ...
    def invalidate(self, path: str) -> None: ...


class Gcs(Protocol):
    @property
    def native(self) -> Native: ...
    def with_settings(self, **settings: Any) -> FileSystem: ...


def as_gcs(plugin: Any) -> Gcs:
    if not hasattr(plugin, "native"):
        raise UnimplementedError(
            f"gs:// is served by {type(plugin).__name__}, which lacks GCS's own calls and options"
        )
    gcs: Gcs = plugin
    return gcs


class _View(FileSystem):
    """Reads as the plugin does, and refuses every change."""

    implicit_directories = True
    _why_unchangeable: str

    def __init__(self, plugin: FileSystem) -> None:
        self.concurrency = plugin.concurrency
        self._plugin = plugin
        self._native = as_gcs(plugin).native

    def stat(self, path: str) -> FileStat:
        return self._plugin.describe(path)

    def list_dir(self, path: str) -> Iterable[tuple[str, FileStat]]:
        return self._plugin.list_dir(path)

    def open_read(self, path: str) -> Reader:
        return self._plugin.open_read(path)

    def refusal(self, path: str) -> OpError:
        return InvalidArgumentError(f"{path}; {self._why_unchangeable}")

    def open_write(self, path: str, mode: WriteMode) -> Writer:
        raise self.refusal(path)

    def create_dir(self, path: str) -> None:
        raise self.refusal(path)

    def delete_file(self, path: str) -> None:
        raise self.refusal(path)

    def delete_dir(self, path: str) -> None:
        raise self.refusal(path)

    def delete_recursively(self, path: str) -> None:
        raise self.refusal(path)

    def rename_file(self, src: str, dst: str, *, overwrite: bool = True) -> None:
        raise self.refusal(src)


class Buckets(_View):
    """The root, whose entries are the project's buckets."""

    _why_unchangeable = "name one bucket to change what is in it"

    def stat(self, path: str) -> FileStat:
        return DIRECTORY if path == ROOT else super().stat(path)

    def list_dir(self, path: str) -> Iterable[tuple[str, FileStat]]:
        return self._native.list_buckets() if path == ROOT else super().list_dir(path)


class Generation(_View):
    """One generation of an object."""

    _why_unchangeable = "a generation can be read, copied or deleted, but not changed or moved"

    def __init__(self, plugin: FileSystem, generation: int) -> None:
        super().__init__(plugin)
        self.generation = generation

    def stat(self, path: str) -> FileStat:
        return self._native.describe(path, self.generation)

    def list_dir(self, path: str) -> Iterable[tuple[str, FileStat]]:
        raise NotADirectoryError(path)

    def open_read(self, path: str) -> Reader:
        return self._native.open_read(path, self.generation)

    def delete_file(self, path: str) -> None:
        self._native.delete_generation(path, self.generation)

    delete_recursively = delete_file

    def copy_file(self, src: str, dst: str, *, overwrite: bool = True) -> None:
        if not overwrite:
            raise InvalidArgumentError(f"{src}; a generation cannot be copied with mode='create'")
        self._native.copy_generation(src, self.generation, dst)


class Narrowed(_View):
    """The names under `top` that start with `prefix`; with `versions`, as `name#generation`."""

    _why_unchangeable = "'prefix' and 'versions' are options for listing only"

    def __init__(self, plugin: FileSystem, top: str, prefix: str, versions: bool) -> None:
        super().__init__(plugin)
        self._top = as_directory(top)
        self._prefix = prefix
        self.versions = versions

    def list_dir(self, path: str) -> Iterable[tuple[str, FileStat]]:
        prefix = self._prefix if as_directory(path) == self._top else ""
        entries = self._native.list_prefix(path, prefix, self.versions)
        if not self.versions:
            return entries
        return [(n if s.is_directory else f"{n}#{s.version}", s) for n, s in entries]

    def versions_of(self, path: str) -> list[FileStat]:
        """Every generation of one object."""
        directory, _, name = path.rpartition("/")
        if not name or not directory.startswith(ROOT):  # A directory, or a bucket.
            return []
        try:
            entries = list(self._native.list_prefix(directory, name, True))
        except (NotFoundError, NotADirectoryError):
            return []
        return [stat for found, stat in entries if found == name and not stat.is_directory]
