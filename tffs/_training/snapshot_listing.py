"""A sorted list of paths with the version of each, in two flat buffers.

A list of Python objects would take ten times the memory, and a forked worker would copy each
page of it that it touches, since reading an object writes its reference count.

Each file has one record: its name after the prefix that all share, a NUL, its digits and `_TAIL`.
The digits are the hexadecimal ones of its version, and then its CRC32C, two to a byte. What is
left of a version, such as an ETag's quotes, is its shape, which most files have in common.
"""

from __future__ import annotations

import hashlib
import itertools
import operator
import os
import re
import struct
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, SupportsIndex, overload

from tffs._base.paths import as_directory, is_temporary
from tffs._plugins.glob import GCLOUD, Pattern, expand
from tffs._plugins.handles import FileStat
from tffs._plugins.location import Location, is_directory_name
from tffs._plugins.walk import walk
from tffs.errors import FailedPreconditionError, NotFoundError

# The time, and the length above 16 bits for the number of the shape.
_TAIL = struct.Struct("<qQ")
_TAIL_BYTES = _TAIL.size
# Versions that are not mostly digits each have a shape of their own. Past this many shapes, a new
# one only says how long the version is, and the record has its text.
_MAX_TEMPLATES = 1024
_TO_TEMPLATE = {**dict.fromkeys(b"0123456789abcdef", "%s"), ord("%"): "%%"}
_NO_DIGIT = re.compile("[^0-9a-f]+")

# Hears of each directory, and of each object that holds bytes under a directory's name.
OnOther = Callable[[str, FileStat], None]


class _Shape(NamedTuple):
    template: str | None
    """The version with `%s` for each digit; "" if it has nothing else; None for plain text."""
    digits: int
    has_crc32c: bool
    is_encoded: bool


class ListedStat(FileStat):
    """A stat whose `details` hold only the two facts that a read needs."""

    __slots__ = ()

    @property
    def crc32c(self) -> int | None:
        return None if self.details is None else self.details["crc32c"]

    @property
    def is_encoded(self) -> bool:
        return self.details is not None and self.details["is_encoded"]


class Listing(Sequence[str]):
    """The paths, as a sequence that never changes. `file` gives each with its stat."""

    def __init__(self, prefix: str, files: Iterable[tuple[str, FileStat]]) -> None:
        """`files` are named after `prefix`, and may come in any order."""
        shapes: dict[_Shape, int] = {}
        records = [_record(prefix, name, stat, shapes) for name, stat in files]
        records.sort()  # UTF-8 sorts as its text does, and the NUL puts a shorter name first.
        self._prefix = prefix
        self._shapes = list(shapes)
        is_small = sum(map(len, records)) < 1 << 32
        ends = itertools.accumulate(map(len, records), initial=0)
        self._starts = array("I" if is_small else "Q", ends)[:]  # The copy has no spare room.
        self._records = b"".join(records)

    def __len__(self) -> int:
        return len(self._starts) - 1

    @overload
    def __getitem__(self, index: SupportsIndex) -> str: ...

    @overload
    def __getitem__(self, index: slice) -> list[str]: ...

    def __getitem__(self, index: SupportsIndex | slice) -> str | list[str]:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        return self._path(self._record_at(index).partition(b"\0")[0])

    def __iter__(self) -> Iterator[str]:
        return map(self.__getitem__, range(len(self)))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Listing | list | tuple):
            return NotImplemented
        return len(self) == len(other) and all(map(operator.eq, self, other))

    def __repr__(self) -> str:
        return f"<{len(self)} paths in {self._prefix!r}>"

    def file(self, index: SupportsIndex) -> tuple[str, FileStat]:
        name, _, rest = self._record_at(index).partition(b"\0")
        mtime, word = _TAIL.unpack_from(rest, len(rest) - _TAIL_BYTES)
        template, count, has_crc32c, is_encoded = self._shapes[word & 0xFFFF]
        if template is None:
            version = rest[:count].decode("utf-8", "surrogatepass")
        else:
            digits = rest.hex()[:count]
            version = template % tuple(digits) if template else digits
        crc = int.from_bytes(rest[-4 - _TAIL_BYTES : -_TAIL_BYTES], "big") if has_crc32c else None
        details = {"crc32c": crc, "is_encoded": is_encoded}
        # A named tuple's own constructor is Python code, which each cached read would feel.
        stat = tuple.__new__(ListedStat, (word >> 16, mtime, False, version, False, details))
        return self._path(name), stat

    def digest(self) -> str:
        total = hashlib.sha256()
        for path, stat in map(self.file, range(len(self))):
            total.update(_encoded(f"{path}\0{stat.length}\0{stat.version}\0"))
        return total.hexdigest()

    def _record_at(self, index: SupportsIndex) -> bytes:
        starts, at = self._starts, operator.index(index)
        if not 1 - len(starts) <= at < len(starts) - 1:
            raise IndexError(f"index {at} is out of range for a snapshot of {len(self)} files")
        at -= at < 0  # The last start is the end.
        return self._records[starts[at] : starts[at + 1]]

    def _path(self, name: bytes) -> str:
        return self._prefix + name.decode("utf-8", "surrogatepass")


def list_files(location: Location, on_other: OnOther) -> Listing:
    """The files below a directory, those that match a pattern, or the one file that is named."""
    fs, path = location
    is_pattern = bool(Pattern(path, GCLOUD).segments)
    if is_pattern and (files := _matches(location)):
        prefix = os.path.commonprefix([files[0][0], files[-1][0]])  # noqa: RUF071
        return Listing(prefix, ((match[len(prefix) :], stat) for match, stat in files))
    try:  # A directory's name may look like a pattern.
        return Listing(as_directory(path), _files(walk(location, checksums=True), on_other))
    except NotADirectoryError:
        return Listing(path, [("", fs.describe(path))])
    except NotFoundError:
        if not is_pattern:
            raise
    raise NotFoundError.at(path, "no file matches", "* stops at a slash, and ** does not")


def _matches(pattern: Location) -> list[tuple[str, FileStat]]:
    found = expand(pattern, GCLOUD, details=True)
    entries = ((each.location.path, each.stat) for each in found if each.stat)
    return list(_files(entries, lambda name, stat: None))


def _files(
    entries: Iterable[tuple[str, FileStat]], on_other: OnOther
) -> Iterator[tuple[str, FileStat]]:
    for name, stat in entries:
        if stat.is_directory or is_directory_name(name):
            on_other(name, stat)
        elif not is_temporary(name):
            yield name, stat


def _record(prefix: str, name: str, stat: FileStat, shapes: dict[_Shape, int]) -> bytes:
    version, crc = stat.version, stat.crc32c
    if not version:
        raise FailedPreconditionError.at(
            prefix + name,
            "its store lists no version for it, so a snapshot could not tell when it changes",
            "read it by its path, or copy the files to a store with versions",
        )
    if "\0" in name:
        raise FailedPreconditionError.at(repr(prefix + name), "no path can hold a NUL character")
    digits = _NO_DIGIT.sub("", version)
    template = "" if digits == version else version.translate(_TO_TEMPLATE)
    shape = _Shape(template, len(digits), crc is not None, stat.is_encoded)
    if shape in shapes or len(shapes) < _MAX_TEMPLATES:
        packed = bytes.fromhex(digits + "0" * (len(digits) % 2))
    else:
        packed = _encoded(version)
        shape = shape._replace(template=None, digits=len(packed))
    tail = _TAIL.pack(stat.mtime_nsec, stat.length << 16 | shapes.setdefault(shape, len(shapes)))
    checksum = b"" if crc is None else crc.to_bytes(4, "big")
    return b"".join((_encoded(name), b"\0", packed, checksum, tail))


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")
