"""The store with each generation of an object as a file of its own."""

from __future__ import annotations

import errno
import re
from collections.abc import Hashable, Iterable, Sequence
from typing import NoReturn

from tffs import FileStat, FileSystem
from tffs.errors import InvalidArgumentError, OpError
from tffs.plugin import Pattern, errno_error
from tffs_gcs._api.names import parse, parse_file
from tffs_gcs._api.resources import generation_in
from tffs_gcs._changes.delete import destroy_generation
from tffs_gcs._listing.directories import existing, list_level
from tffs_gcs._listing.growing import measured_stat
from tffs_gcs._store import Store

_GENERATION = re.compile(r"(?s)(.*[^/])#([0-9]{1,19})")


class Versions(Store):
    """A generation is named `name#generation`, and can be read, copied or deleted."""

    read_files = FileSystem.read_files
    list_objects = FileSystem.list_objects
    list_recursive = FileSystem.list_recursive
    list_checksums = FileSystem.list_checksums
    delete_files = FileSystem.delete_files

    def _split(self, path: str) -> tuple[str, str | None]:
        match = _GENERATION.fullmatch(path)
        return (match[1], match[2]) if match else (path, None)

    def _stat(self, path: str, *, details: bool = False) -> FileStat:
        name, generation = self._split(path)
        if generation is None:
            return super()._stat(path, details=details)
        place = parse_file(name)
        return measured_stat(self.client, place, existing(self.client, place, generation))

    def list_dir(self, path: str) -> list[tuple[str, FileStat]]:
        if self._split(path)[1] is not None and not self.is_directory(path):
            raise errno_error(errno.ENOTDIR, path)
        return self._entries(path, "", strict=True)

    def _entries(self, path: str, start: str, strict: bool = False) -> list[tuple[str, FileStat]]:
        start = start.partition("#")[0]
        return [
            (name if stat.is_directory else f"{name}#{generation_in(str(stat.version))}", stat)
            for name, stat in list_level(
                self.client, parse(path), start, strict=strict, versions=True
            )
        ]

    def expand_pattern(
        self, pattern: Pattern, *, details: bool = False
    ) -> Iterable[tuple[str, FileStat]]:
        if pattern.is_deep:
            return FileSystem.expand_pattern(self, pattern)
        return pattern.match_levels(self, self._entries)

    def delete_file(self, path: str) -> None:
        name, generation = self._split(path)
        if generation is None:
            raise errno_error(errno.EINVAL, path, "this names no generation")
        destroy_generation(self.client, parse_file(name), generation)

    delete_recursively = delete_file

    def delete_versions(self, files: Sequence[tuple[str, str]]) -> list[OpError | None]:
        return self.delete_files([path for path, _ in files])


class Generation(Versions):
    """Every path means the generation in the options."""

    def _split(self, path: str) -> tuple[str, str | None]:
        return path, self.options.generation

    def _refuse(self, path: str, *_arguments: object, **_options: object) -> NoReturn:
        # gcsfs's users know the first words.
        cause = "Cannot move to specific object generation, nor from one, nor write one"
        raise InvalidArgumentError.at(path, cause, "it can be read, copied or deleted")

    _target = create_dir = make_dirs = delete_dir = _refuse
    rename_file = rename_dir = _refuse  # type: ignore[assignment]

    def store_id(self, path: str) -> Hashable:
        return self  # The same path means another file here than in any other view.
