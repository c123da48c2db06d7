"""Which version of each file the disk has, and when each reader last heard that it was current."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tffs._disk import head
from tffs._disk.cache import DiskCache
from tffs._disk.entry import Entry
from tffs._disk.head import MAP_AT, Confirmation
from tffs._disk.shards import PAGE
from tffs._read.source import FileVersion

# An identity, and the monotonic time at which it asked the store.
Asker = tuple[str, float]


class Found(NamedTuple):
    record: FileVersion
    asked: float | None = None
    """When the identity last had it confirmed, or None if that identity has not read it."""
    age: float = math.inf


class Catalog:
    """Threads may share it. No method raises for a failure of the disk."""

    def __init__(self, cache: DiskCache) -> None:
        self._cache = cache
        self._directory = cache.directory
        self._clock = cache.clock
        # The open that follows a look-up need not read the head again.
        self._looked_up: tuple[str, Entry] | None = None

    def entry(
        self, key: str, path: str, record: FileVersion, asker: Callable[[], Asker | None]
    ) -> Entry:
        """A version's place, for one reader. If its head is made, `asker` says who confirmed it."""

        def confirmation() -> Confirmation | None:
            return None if (found := asker()) is None else self._stamped(found)

        entry = self.peek(key, record)
        self._looked_up = None
        entry.path, entry.confirmation = path, confirmation
        return entry

    def peek(self, key: str, record: FileVersion) -> Entry:
        """A version's place, only to look at or to discard."""
        last = self._looked_up
        if last is not None and last[0] == key and last[1].record == record:
            return last[1]
        return Entry(self._cache, head.name_of(key), record)

    def look_up(self, key: str, identity: str) -> Found | None:
        """What an open begins with. For eviction it counts as a use."""
        name = head.name_of(key)
        with self._cache:
            descriptor = self._directory.open(name, os.O_RDWR)
            try:
                page = os.pread(descriptor, PAGE, 0)
                if (stored := head.unpack_record(name, page)) is None:
                    return None
                os.pwrite(descriptor, self._cache.use_stamp(), head.USE_AT)
            finally:
                os.close(descriptor)
            entry = Entry(self._cache, name, stored[0])
            entry.remember(page)
            self._looked_up = key, entry
            last = head.find_confirmation(page, entry.tag, identity)
            if last is None:
                return Found(stored[0])
            # Both clocks count: one can be set back, and the other starts anew at each boot.
            by_date = (self._clock.now_nanos() - last.nanos) / 1e9
            ages = by_date, self._clock.monotonic() - last.monotonic
            return Found(stored[0], last.monotonic, max(ages) if min(ages) >= 0 else math.inf)
        return None

    def confirm(self, key: str, record: FileVersion, asker: Asker) -> None:
        """Note that an open found this version current. Any other version goes."""
        name, directory = head.name_of(key), self._directory
        with self._cache:
            page = directory.read(name, MAP_AT)
            if (stored := head.unpack_record(name, page)) is None:
                return
            old, path = stored
            # An emulator that starts afresh may give an old version's number to other bytes.
            if old[:2] != record[:2] or len({old.crc32c, record.crc32c} - {None}) > 1:
                Entry(self._cache, name, old).discard()
                return
            if record.crc32c is None:
                record = record._replace(crc32c=old.crc32c)
            if record != old:
                directory.patch(name, head.pack_record(name, record, path) or b"", head.RECORD_AT)
            tag = head.tag_of(name, record)
            directory.patch(name, *head.pack_confirmation(page, tag, self._stamped(asker)))

    def complete(self, key: str, record: FileVersion) -> None:
        name, directory = head.name_of(key), self._directory
        with self._cache:
            stored = head.unpack_record(name, directory.read(name, MAP_AT))
            if stored is not None and stored[0] == record._replace(crc32c=None):
                directory.patch(
                    name, head.pack_record(name, record, stored[1]) or b"", head.RECORD_AT
                )

    def renew(self, listed: Iterable[tuple[str, str | None]], asker: Asker) -> None:
        """Take a listing's keys and versions as confirmations of files that its maker has read."""
        confirmation, directory = self._stamped(asker), self._directory
        with self._cache:
            directory.attach()
            for key, version in listed:
                name = head.name_of(key)
                page = directory.read(name, MAP_AT)
                if (stored := head.unpack_record(name, page)) is None:
                    continue
                tag = head.tag_of(name, stored[0])
                if stored[0].version != version:
                    directory.patch(name, *head.NO_CONFIRMATIONS)
                elif head.find_confirmation(page, tag, confirmation.identity):
                    directory.patch(name, *head.pack_confirmation(page, tag, confirmation))

    def revoke(self, key: str) -> None:
        """Have every process ask again. The bytes stay, since they may still be current."""
        with self._cache:
            self._directory.attach()
            self._directory.patch(head.name_of(key), *head.NO_CONFIRMATIONS)

    def _stamped(self, asker: Asker) -> Confirmation:
        identity, asked = asker
        age = self._clock.monotonic() - asked
        return Confirmation(identity, self._clock.now_nanos() - round(age * 1e9), asked)
