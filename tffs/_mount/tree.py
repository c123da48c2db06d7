"""What a mount shows: the files and directories below one path, now or at one listing.

A name is relative to that path, which is "".
"""

from __future__ import annotations

import errno
import os
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from typing import Any, NamedTuple

from tffs._base.log import log
from tffs._base.os_errors import errno_error
from tffs._base.paths import as_directory
from tffs._base.threads import parallel_map
from tffs._files.sizes import as_read
from tffs._plugins.handles import DIRECTORY, FileStat, Reader
from tffs._plugins.location import Location
from tffs._training.snapshot import snapshot_of
from tffs._training.snapshot_listing import ListedStat
from tffs.errors import InvalidArgumentError

NAME_MAX = 255
# The length of an encoded file in a listing. Learning it takes all of the file's bytes.
UNMEASURED = -1


class Shown(NamedTuple):
    """What is kept of a `FileStat`, without its bulky details."""

    length: int
    """As reading gives it."""
    mtime_nsec: int
    is_directory: bool = False
    version: str | None = None
    crc32c: int | None = None
    is_encoded: bool = False


A_DIRECTORY = Shown(0, 0, True)


class Tree(ABC):
    """Threads may share it. Its methods raise `tffs.errors`."""

    is_fixed: bool
    """Whether it never changes, so that `reopen` serves for every open."""

    def __init__(self, top: Location) -> None:
        if not top.has_names_below() and not top.fs.is_directory(top.path):
            raise errno_error(errno.ENOTDIR, top.path)
        self.top = top
        self._reported: set[tuple[str, str]] = set()

    @abstractmethod
    def open(self, name: str, known: Shown) -> tuple[Reader, Shown]:
        """A file's reader, and the stat of what it reads. `known` may spare asking for that."""

    @abstractmethod
    def reopen(self, name: str, stat: Shown) -> Reader | None:
        """A reader of that version, which asks only for missing bytes. None if it takes `open`."""

    @abstractmethod
    def _stat(self, name: str, was_file: bool) -> FileStat: ...

    @abstractmethod
    def _entries(self, name: str) -> Iterable[tuple[str, FileStat]]:
        """As `list_objects` gives them."""

    @abstractmethod
    def _decoded_length(self, name: str, stat: FileStat) -> int: ...

    def look(self, name: str, was_file: bool) -> Shown:
        """`was_file` says that no directory had this name when it was last seen."""
        stat = self._stat(name, was_file)
        if self._fault_in(name.rpartition("/")[2], name, stat):
            raise errno_error(errno.ENOENT, self.top.child(name).path)
        shown = _shown(stat)
        if shown.length == UNMEASURED:
            return shown._replace(length=self._decoded_length(name, stat))
        return shown

    def list(self, name: str) -> list[tuple[str, Shown]]:
        """The entries that a directory can show, sorted. Each of the others is logged once."""
        shown: dict[str, Shown] = {}
        for part, stat in self._entries(name):
            inner = joined(name, part)
            if (fault := self._fault_in(part, inner, stat)) is not None:
                self._report(inner, fault)
                continue
            if (other := shown.get(part)) is not None and other.is_directory != stat.is_directory:
                self._report(inner, "this file has the name of a directory, which is shown instead")
            if other is None or stat.is_directory:
                shown[part] = _shown(stat)
        return sorted(shown.items())

    def _fault_in(self, part: str, name: str, stat: FileStat) -> str | None:
        if not part and not stat.is_directory:
            return "it has the name of a directory, which is shown without these bytes"
        if part in ("", ".", "..") or "/" in part or "\0" in part:
            return "no directory can hold a name that is empty, '.' or '..'"
        if len(os.fsencode(part)) > NAME_MAX:
            return f"no directory can hold a name of over {NAME_MAX} bytes"
        if stat.is_link and stat.is_directory:
            return "a link to a directory is not followed"
        if not stat.length and not stat.is_directory and self.top.child(name).is_special():
            return "it is a pipe, socket or device"
        return None

    def _report(self, name: str, fault: str) -> None:
        if (name, fault) not in self._reported:
            self._reported.add((name, fault))
            log.warning("%s is left out of the mount: %s", self.top.child(name).path, fault)


class LiveTree(Tree):
    is_fixed = False

    def open(self, name: str, known: Shown) -> tuple[Reader, Shown]:
        fs, path = self.top.child(name)
        reader = fs.open_read(path)
        with ExitStack() as on_failure:
            on_failure.callback(reader.close)
            size, version = reader.size(), reader.version
            if not version or (version, size) != (known.version, known.length):
                stat = fs.stat(path)
                # The file may have changed again since the open, so the reader has the last word.
                is_plain = not stat.is_encoded and version in (None, "", stat.version)
                crc32c = stat.crc32c if is_plain else None
                known = Shown(
                    size, stat.mtime_nsec, False, version or stat.version, crc32c, not is_plain
                )
            on_failure.pop_all()
        return reader, known

    def reopen(self, name: str, stat: Shown) -> Reader | None:
        if not stat.version or stat.is_encoded:
            return None
        fs, path = self.top.child(name)
        details = {"crc32c": stat.crc32c, "is_encoded": False}
        return fs.open_version(path, ListedStat(*stat[:4], details=details))

    def _stat(self, name: str, was_file: bool) -> FileStat:
        place = self.top.child(name)
        try:
            if was_file or not place.fs.implicit_directories:
                return place.look()
            # In a bucket a directory may share a file's name, and `stat` tells of the file.
            calls: list[Callable[[], Any]] = [place.look, place.has_names_below]
            stat, is_directory = parallel_map(lambda call: call(), calls, len(calls))
        except InvalidArgumentError:  # The store can hold no such name.
            raise errno_error(errno.ENOENT, place.path) from None
        return DIRECTORY if is_directory else stat

    def _entries(self, name: str) -> Iterable[tuple[str, FileStat]]:
        fs, path = self.top.child(name)
        return fs.list_objects(path)

    def _decoded_length(self, name: str, stat: FileStat) -> int:
        return as_read(*self.top.child(name), stat).length


class SnapshotTree(Tree):
    is_fixed = True

    def __init__(self, top: Location) -> None:
        super().__init__(top)
        self._prefix = as_directory(top.path)
        # The entries of each directory that are no files of the snapshot.
        self._others: dict[str, list[tuple[str, FileStat]]] = {"": []}
        self._snapshot = snapshot_of(top.as_directory(), self._note_other)
        self._paths = self._snapshot.paths

    def _note_other(self, name: str, stat: FileStat) -> None:
        if stat.is_directory:
            name = name.removesuffix("/")
            if not stat.is_link:
                self._others.setdefault(name, [])
        parent, _, part = name.rpartition("/")
        self._others.setdefault(parent, []).append((part, stat))

    def open(self, name: str, known: Shown) -> tuple[Reader, Shown]:
        return self._reader(name), known

    def reopen(self, name: str, stat: Shown) -> Reader:
        return self._reader(name)

    def _reader(self, name: str) -> Reader:
        return self._snapshot.reader(bisect_left(self._paths, self._prefix + name))

    def _stat(self, name: str, was_file: bool) -> FileStat:
        if name in self._others:
            return DIRECTORY
        index = bisect_left(self._paths, path := self._prefix + name)
        if self._paths[index : index + 1] != [path]:
            raise errno_error(errno.ENOENT, path)
        return self._paths.file(index)[1]

    def _entries(self, name: str) -> Iterator[tuple[str, FileStat]]:
        yield from self._others[name]
        prefix = self._prefix + (name and f"{name}/")
        index = bisect_left(self._paths, prefix)
        while index < len(self._paths):
            path, stat = self._paths.file(index)
            if not path.startswith(prefix):
                return
            part, slash, _ = path[len(prefix) :].partition("/")
            if not slash:
                yield part, stat
            # "0" follows "/", so this passes all that is in the directory.
            index = bisect_left(self._paths, f"{prefix}{part}0", index) if slash else index + 1

    def _decoded_length(self, name: str, stat: FileStat) -> int:
        with closing(self._reader(name)) as reader:
            return reader.size()


def _shown(stat: FileStat) -> Shown:
    if stat.is_directory:
        return A_DIRECTORY
    length = UNMEASURED if stat.is_encoded else stat.length
    return Shown(length, stat.mtime_nsec, False, stat.version, stat.crc32c, stat.is_encoded)


def joined(directory: str, part: str) -> str:
    return f"{directory}/{part}" if directory else part
