"""The store as `FileSystem.with_options` shows it."""

from __future__ import annotations

import errno
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tffs import FileStat, FileSystem, Reader, WriteMode
from tffs.errors import OpError, UnimplementedError
from tffs.plugin import Pattern, Segment, Transfer, errno_error, map_outcomes, match_levels, pour
from tffs_gcs._api.names import parse_file
from tffs_gcs._changes import move
from tffs_gcs._filesystem import GcsFileSystem
from tffs_gcs._read.opening import Opening
from tffs_gcs._write.target import checked_attributes

_ATTRIBUTES = {
    "content_type": "contentType",
    "cache_control": "cacheControl",
    "metadata": "metadata",
}
_GENERATION = re.compile(r"(?s)(.*[^/])#([0-9]{1,19})")


def with_options(
    fs: GcsFileSystem,
    billing_project: str | None = None,
    decompress: bool = True,
    versions: bool = False,
    **attributes: Any,
) -> GcsFileSystem:
    for name in attributes.keys() - _ATTRIBUTES.keys():
        raise UnimplementedError(f"GCS has no option {name}")
    base = fs.with_settings(requester_pays=billing_project) if billing_project else fs
    view = object.__new__(_Versions if versions else _Adjusted)
    vars(view).update(vars(base))
    view._attributes = {_ATTRIBUTES[name]: value for name, value in attributes.items()}
    view._decodes = decompress
    return view


class _Adjusted(GcsFileSystem):
    """Sets attributes on what it writes, and may leave gzip encoded."""

    _attributes: Mapping[str, Any] = {}
    _decodes = True

    def open_read(self, path: str) -> Reader:
        return self._open(path, None)

    def _open(self, path: str, generation: str | None) -> Reader:
        name = parse_file(path)
        return Opening(self._client, name, generation=generation, decode=self._decodes).reader()

    def describe(self, path: str) -> FileStat:
        return self._as_read(super().describe(path))

    def list_checksums(self, path: str) -> Iterator[tuple[str, FileStat]]:
        return ((name, self._as_read(stat)) for name, stat in super().list_checksums(path))

    def _as_read(self, stat: FileStat) -> FileStat:
        if self._decodes or not stat.is_encoded:
            return stat
        return stat._replace(details={**(stat.details or {}), "contentEncoding": None})

    def write_whole(
        self, path: str, chunks: Iterable[bytes], *, size: int = 0, overwrite: bool = True
    ) -> None:
        mode: WriteMode = "overwrite" if overwrite else "create"
        pour(chunks, self.native.open_write(path, mode, attributes=self._attributes, size=size))

    def write_transfer(self, path: str, transfer: Transfer, *, overwrite: bool = True) -> None:
        self.native.write_transfer(path, transfer, overwrite, self._attributes)

    def copy_file(self, src: str, dst: str, *, overwrite: bool = True) -> None:
        self._copy(src, None, dst, overwrite)

    def _copy(self, src: str, generation: str | None, dst: str, overwrite: bool) -> None:
        source, target = parse_file(src), parse_file(dst)
        attributes = checked_attributes(dst, self._attributes)
        move.copy(self._client, source, target, overwrite, generation, attributes)

    def rename_file(self, src: str, dst: str, *, overwrite: bool = True) -> None:
        self._require_plain_rename(src)
        super().rename_file(src, dst, overwrite=overwrite)

    def rename_dir(self, src: str, dst: str) -> None:
        self._require_plain_rename(src)
        super().rename_dir(src, dst)

    def _require_plain_rename(self, src: str) -> None:
        if self._attributes:  # This error makes a move copy and then delete, as between disks.
            raise errno_error(errno.EXDEV, src, "a rename cannot set attributes")


class _Versions(_Adjusted):
    """Each generation of an object is a file of its own, `name#generation`."""

    def _stat(self, path: str, *, time: bool = False, details: bool = False) -> FileStat:
        name, generation = _split(path)
        return self.native.describe(name, generation) if generation else super()._stat(path)

    def list_dir(self, path: str) -> list[tuple[str, FileStat]]:
        if _split(path)[1] and not self.stat(path).is_directory:
            raise errno_error(errno.ENOTDIR, path)
        return self._entries(path, "")

    def _entries(self, path: str, start: str) -> list[tuple[str, FileStat]]:
        entries = self.native.list_prefix(path, start, versions=True)
        return [(n if stat.is_directory else f"{n}#{stat.version}", stat) for n, stat in entries]

    list_recursive = FileSystem.list_recursive

    def expand_pattern(
        self, pattern: Pattern, *, details: bool = False
    ) -> Iterable[tuple[str, FileStat]]:
        def candidates(parent: str, segment: Segment) -> list[tuple[str, FileStat]]:
            try:
                return self._entries(parent, segment.literals[0].partition("#")[0])
            except (FileNotFoundError, NotADirectoryError):
                return []

        if pattern.is_deep:
            return FileSystem.expand_pattern(self, pattern)
        return match_levels(self, pattern, candidates)

    def open_read(self, path: str) -> Reader:
        return self._open(*_split(path))

    def copy_file(self, src: str, dst: str, *, overwrite: bool = True) -> None:
        self._copy(*_split(src), dst, overwrite)

    def sign_url(self, path: str, seconds: int, method: str = "GET") -> str:
        name, generation = _split(path)
        return self.native.signed_url(name, seconds, method=method, generation=generation)

    def delete_file(self, path: str) -> None:
        name, generation = _split(path)
        if generation is None:
            raise errno_error(errno.EINVAL, path, "this names no generation")
        self.native.delete_generation(name, generation)

    delete_recursively = delete_file

    def delete_files(self, paths: Sequence[str]) -> list[OpError | None]:
        return map_outcomes(self.delete_file, paths, self.concurrency)

    def delete_versions(self, files: Sequence[tuple[str, str]]) -> list[OpError | None]:
        return self.delete_files([path for path, _ in files])


def _split(path: str) -> tuple[str, str | None]:
    match = _GENERATION.fullmatch(path)
    return (match[1], match[2]) if match else (path, None)
