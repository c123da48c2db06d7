"""`tffs.snapshot`: a data set as it was at one listing."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import SupportsIndex

from tffs._base.paths import AnyPath
from tffs._base.threads import parallel_map
from tffs._disk import settings
from tffs._disk.directory import directory_at
from tffs._disk.stats import count_in
from tffs._disk.tier import Demand, demanding
from tffs._env import default_registry
from tffs._files.input import InputFile
from tffs._plugins.filesystem import FileSystem
from tffs._plugins.handles import EVERYTHING, FileStat, Reader
from tffs._plugins.location import Location
from tffs._read.reader import SourceReader
from tffs._training.snapshot_listing import Listing, OnOther, list_files


def snapshot(path: AnyPath) -> Snapshot:
    """List the files below a directory, or those that match a pattern, with their versions.

    `*`, `?` and `[a-c]` stop at a slash, and `**` does not.

    Raises:
        NotFoundError: there is no such directory, or no file matches.
        FailedPreconditionError: the store lists no versions.
    """
    return snapshot_of(default_registry().resolve(path), lambda name, stat: None)


def snapshot_of(location: Location, on_other: OnOther) -> Snapshot:
    _demand()  # So that the listing counts in `tffs stats`.
    return Snapshot(location, list_files(location, on_other))


def _unpickled(path: str, listing: Listing) -> Snapshot:
    return Snapshot(default_registry().resolve(path), listing)


class Snapshot:
    """Files by their place among the sorted paths. It pickles, and threads may share it.

    A read gives the version that was listed, and makes no request if that is in the disk cache.
    If it is neither cached nor stored any more, the read raises `AbortedError`.
    """

    def __init__(self, location: Location, listing: Listing) -> None:
        self._fs, self._path = location
        self._listing = listing
        self._demand = _demand()

    def __reduce__(self) -> tuple[object, ...]:
        return _unpickled, (self._path, self._listing)

    def __len__(self) -> int:
        return len(self._listing)

    def __repr__(self) -> str:
        return f"Snapshot({self._listing!r})"

    @property
    def paths(self) -> Listing:
        return self._listing

    @functools.cached_property
    def digest(self) -> str:
        """Equal for two snapshots just when their paths and versions are."""
        return self._listing.digest()

    def read(self, index: SupportsIndex) -> bytes:
        return _read_all(self._open(*self._listing.file(index)))

    def open(self, index: SupportsIndex) -> InputFile:
        """A binary file that can seek, and fetches only what is read."""
        path, stat = self._listing.file(index)
        return InputFile(self._open(path, stat), path)

    def read_many(self, indices: Iterable[SupportsIndex]) -> list[bytes]:
        """The contents of each. Those that are not cached are fetched at once."""
        files = [self._listing.file(index) for index in indices]
        fs = self._fs
        contents: dict[str, bytes] = {}
        # The default open waits for the store, so it belongs on the threads too.
        if type(fs).open_version is not FileSystem.open_version:
            for path, stat in files:
                reader = self._open(path, stat)
                if isinstance(reader, SourceReader) and reader.is_at_hand():
                    contents[path] = reader.read(0, EVERYTHING)
                reader.close()
        if missed := {path: stat for path, stat in files if path not in contents}:
            fetched = parallel_map(
                lambda file: _read_all(self._open(*file)), missed.items(), fs.concurrency
            )
            contents.update(zip(missed, fetched, strict=True))
        return [contents[path] for path, _ in files]

    def reader(self, index: SupportsIndex) -> Reader:
        return self._open(*self._listing.file(index))

    def _open(self, path: str, stat: FileStat) -> Reader:
        with demanding(self._demand):
            return self._fs.open_version(path, stat)


def _demand() -> Demand:
    directory = directory_at(settings.directory())
    count_in(directory)
    return Demand(directory)


def _read_all(reader: Reader) -> bytes:
    try:
        return reader.read(0, EVERYTHING)
    finally:
        reader.close()
