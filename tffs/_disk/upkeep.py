"""What `tffs cache` does to the whole directory. Other processes may go on using it meanwhile."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress

from tffs._disk import head, pins, shards
from tffs._disk.cache import DiskCache
from tffs._disk.directory import LEDGER, Directory
from tffs._disk.entry import Entry
from tffs._disk.ledger import SHARDS
from tffs._disk.shards import Stored
from tffs._read.source import FileVersion


def contents(directory: Directory) -> Iterator[Stored]:
    directory.attach()
    pins.sweep(directory)
    for shard in range(SHARDS):
        yield from shards.scan(directory, shard)


def describe(directory: Directory, stored: Stored) -> tuple[FileVersion | None, str]:
    """An entry's version, unless its head is damaged, and the path to show."""
    page = directory.read(stored.name, head.MAP_AT)
    record, path = head.unpack_record(stored.name, page) or (None, b"")
    return record, path.decode(errors="replace") or f"{directory.path}/{stored.name}"


def verify(cache: DiskCache, stored: Stored) -> bool:
    """Check every byte of an entry, and remove it if any is wrong."""
    if (record := describe(cache.directory, stored)[0]) is not None:
        entry = Entry(cache, stored.name, record)
        if entry.check() and len(stored.files) == 2:
            checksums = {entry.mapped_checksum(), record.crc32c} - {None}
            if len(checksums) < 2:
                return True
    stored.remove(cache.directory)
    return False


def clear(directory: Directory) -> Iterator[Stored]:
    """Remove each entry, and then give it. Pinned copies and others' files stay."""
    for stored in contents(directory):
        stored.remove(directory)
        yield stored
    directory.remove(LEDGER)
    for name in (*(f"{shard:02x}" for shard in range(SHARDS)), pins.PINS):
        with suppress(OSError):  # It is missing, or not empty.
            os.rmdir(name, dir_fd=directory.root)
    with suppress(OSError):
        os.rmdir(directory.path)
