"""One version of one file in the cache: a head, and a sparse file with exactly its bytes."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from typing import cast

from google_crc32c import extend

from tffs._base import stats
from tffs._disk import head, sealing
from tffs._disk.cache import DiskCache
from tffs._disk.head import MAP_AT, MARK_AT, MARK_BYTES, SLOT_BYTES, Confirmation
from tffs._disk.sealing import is_sealed
from tffs._disk.shards import PAGE, in_pages
from tffs._read.checksums import BLOCK, block_crcs, crc_of_blocks, joined_crc
from tffs._read.source import FileVersion

# Each process may pass the limit by what it writes at once, so that is a small share of it.
_WRITES_PER_LIMIT = 128
_MAX_WRITE_BLOCKS = 64
_SMALL_WRITE = 4 * BLOCK
# How much of the map is read at once, for reads and in the search for a gap.
_RECENT_BLOCKS = 256
_SEARCH_BLOCKS = 4096


def runs(indexes: Iterable[int]) -> Iterator[range]:
    """Ascending numbers as unbroken ranges."""
    run = range(0)
    for index in indexes:
        if run and index != run.stop:
            yield run
            run = range(0)
        run = range(run.start if run else index, index + 1)
    if run:
        yield run


class Entry:
    """Holds no descriptor, so its files may vanish at any time. Threads may share it.

    Only bytes that match a checksum in the head are ever served. No method raises for a failure
    of the disk: a read is then a miss, and a write is left out.
    """

    path = ""
    """What `tffs cache info` shows for it."""
    has_crc32c = True
    """Whether its store can tell the CRC32C, also if the record lacks it."""
    is_unchecked = True
    # The head's mark as it was last read. With it, reading the whole file needs no map.
    _crc32c: int | None = None
    # A part of the map as it was last read, from this block on. It only spares system calls.
    _recent: tuple[int, list[int | None]] = (0, [])
    # The first block that was absent at the last look.
    _gap = 0
    # Only the first write replaces another version, so an old handle cannot oust a new one.
    _may_replace = True

    def __init__(self, cache: DiskCache, name: str, record: FileVersion) -> None:
        self.cache = cache
        self.record = record
        self.name = name
        self.tag = head.tag_of(name, record)
        self.data_name = head.data_name(name, self.tag)
        self.blocks = -(-record.size // BLOCK)
        self.is_refused = cache.demand.is_read_only
        self._directory = cache.directory

    def confirmation(self) -> Confirmation | None:
        """What goes into its head, if that has to be made."""
        return None

    def blocks_of(self, offset: int, end: int) -> range:
        return range(offset // BLOCK, -(-end // BLOCK))

    def bytes_of(self, blocks: range) -> tuple[int, int]:
        return blocks.start * BLOCK, min(blocks.stop * BLOCK, self.record.size)

    def holds(self, offset: int) -> bool:
        with self.cache:
            block = offset // BLOCK
            return self._marked() is not None or self._present(block, block + 1) is not None
        return False

    def remember(self, mark: bytes) -> int | None:
        """Take the head's mark, and give its CRC32C."""
        crc32c = self._crc32c = head.unpack_mark(self.tag, mark)
        self.is_unchecked = crc32c is None
        return crc32c

    def _marked(self) -> int | None:
        """The file's CRC32C, if the head has a mark. Reading that counts as a use."""
        if self._crc32c is not None:
            return self._crc32c
        descriptor = self._directory.open(self.name, os.O_RDWR)
        try:
            if (crc32c := self.remember(os.pread(descriptor, MARK_BYTES, MARK_AT))) is not None:
                os.pwrite(descriptor, self.cache.use_stamp(), head.USE_AT)
        finally:
            os.close(descriptor)
        return crc32c

    def _present(self, first: int, stop: int) -> list[int] | None:
        """The checksums of these blocks, if all are here."""
        start, recent = self._recent
        crcs = recent[first - start : stop - start] if start <= first else []
        if len(crcs) < stop - first or None in crcs:
            recent = self._map(range(first, min(self.blocks, max(stop, first + _RECENT_BLOCKS))))
            self._recent, crcs = (first, recent), recent[: stop - first]
        return None if None in crcs else cast("list[int]", crcs)

    # Reading

    def read(self, offset: int, end: int) -> tuple[bytes, int] | None:
        """The bytes and their CRC32C, if all are here. They must be under 2 GiB."""
        first, last, size = offset // BLOCK, -(-end // BLOCK), self.record.size
        start, stop = first * BLOCK, last * BLOCK if last < self.blocks else size
        with self.cache:
            if stop - start < size or (expected := self._marked()) is None:
                if (crcs := self._present(first, last)) is None:
                    return None
                expected = crc_of_blocks(crcs, stop - start)
            descriptor = self._directory.open(self.data_name, os.O_RDONLY)
            try:
                # The edges are read apart, so that the caller's bytes are copied only once.
                before = os.pread(descriptor, offset - start, start) if start < offset else b""
                data = os.pread(descriptor, end - offset, offset)
                after = os.pread(descriptor, stop - end, end) if end < stop else b""
            finally:
                os.close(descriptor)
            total = crc = extend(0, data)
            if before:
                total = joined_crc(extend(0, before), crc, len(data))
            if after:
                total = extend(total, after)
            if len(data) == end - offset and total == expected:
                self.count_hits(last - first, len(data))
                return data, crc
        self._recent, self._crc32c = (0, []), None
        return None

    def read_into(self, blocks: range, view: memoryview) -> set[int]:
        """Fill `view` with those of the blocks that are here and sound, and say which they are."""
        good: set[int] = set()
        with self.cache:
            crcs = dict(zip(blocks, self._map(blocks), strict=True))
            mapped = [index for index, crc in crcs.items() if crc is not None]
            for run in runs(mapped):
                start, stop = self.bytes_of(run)
                part = view[start - blocks.start * BLOCK : stop - blocks.start * BLOCK]
                part = part[: self._directory.read_into(self.data_name, part, start)]
                found = block_crcs(part)
                good.update(i for i, crc in zip(run, found, strict=False) if crc == crcs[i])
            for run in runs(index for index in mapped if index not in good):
                self._directory.patch(self.name, bytes(SLOT_BYTES * len(run)), _slot_at(run))
        padding = self.blocks * BLOCK - self.record.size if self.blocks - 1 in good else 0
        self.count_hits(len(good), len(good) * BLOCK - padding)
        return good

    def _map(self, blocks: range) -> list[int | None]:
        """The checksum of each block, or None if it is absent. For eviction it counts as a use."""
        crcs: list[int | None] = [None] * len(blocks)
        with self.cache:
            descriptor = self._directory.open(self.name, os.O_RDWR)
            try:
                slots = os.pread(descriptor, SLOT_BYTES * len(blocks), _slot_at(blocks))
                crcs = head.unpack_slots(self.tag, blocks.start, len(blocks), slots)
                if crcs.count(None) < len(crcs):  # So it is a head, and no copy under its name.
                    os.pwrite(descriptor, self.cache.use_stamp(), head.USE_AT)
            finally:
                os.close(descriptor)
        return crcs

    def count_hits(self, blocks: int, size: int) -> None:
        counts = self.cache.counts
        counts["disk_hits"] += blocks
        counts["disk_bytes_read"] += size
        stats.add("disk_hits", blocks)

    def count_misses(self, blocks: int) -> None:
        self.cache.counts["disk_misses"] += blocks
        stats.add("disk_misses", blocks)

    def check(self) -> bool:
        """Read every block that the map has. False if any was damaged, which is then absent."""
        buffer, is_sound = memoryview(bytearray(min(self.record.size, 16 * BLOCK))), True
        crcs = self._map(range(self.blocks))
        for run in runs(index for index, crc in enumerate(crcs) if crc is not None):
            for first in range(0, len(run), 16):
                part = run[first : first + 16]
                is_sound &= len(self.read_into(part, buffer)) == len(part)
        return is_sound

    def mapped_checksum(self) -> int | None:
        """The CRC32C of the whole file by the map alone, if that is full."""
        crcs = self._map(range(self.blocks))
        return None if None in crcs else crc_of_blocks(cast("list[int]", crcs), self.record.size)

    def unchecked_crc32c(self) -> int | None:
        """`mapped_checksum`, unless someone has vouched for it since the last write."""
        self.is_unchecked = False
        with self.cache:
            mark = self._directory.read(self.name, MARK_BYTES, MARK_AT)
            if mark and head.unpack_mark(self.tag, mark) is None and not self._has_gap():
                return self.mapped_checksum()
        return None

    def _has_gap(self) -> bool:
        """A quick search of the map, from the last gap on. It can overlook a damaged slot."""
        for first in range(self._gap, self.blocks, _SEARCH_BLOCKS):
            part = range(first, min(first + _SEARCH_BLOCKS, self.blocks))
            slots = self._directory.read(self.name, SLOT_BYTES * len(part), _slot_at(part))
            if (at := slots.ljust(SLOT_BYTES * len(part), b"\0").find(bytes(SLOT_BYTES))) >= 0:
                self._gap = first + at // SLOT_BYTES
                return True
        return False

    def vouch(self, crc32c: int) -> None:
        with self.cache:
            self._directory.patch(self.name, head.pack_mark(self.tag, crc32c), MARK_AT)

    # Writing

    def write(self, offset: int, data: bytes | memoryview) -> None:
        """Store the whole blocks that `data` covers, unless they are here or there is no room."""
        end = offset + len(data)
        last = self.blocks if end == self.record.size else end // BLOCK
        blocks = range(-(-offset // BLOCK), last)
        if self.is_refused or not (blocks or self.record.size == 0):
            return
        share = (self.cache.size or 1 << 60) // _WRITES_PER_LIMIT // BLOCK
        step = min(max(1, share), _MAX_WRITE_BLOCKS)
        for first in range(blocks.start, last, step) or [0]:
            part = range(first, min(first + step, last))
            start, stop = self.bytes_of(part)
            view = memoryview(data)[start - offset : stop - offset]
            if not self._try_to_write(part, view):
                self.is_refused = True
                return

    def _try_to_write(self, blocks: range, view: memoryview) -> bool:
        # A small write is mostly system calls, and threads would trade the GIL at each of them.
        with self.cache, self._directory.turn() if len(view) <= _SMALL_WRITE else nullcontext():
            self._directory.attach()
            try:
                return self._write(blocks, view)
            except FileNotFoundError:  # A cleaner is at work, and the next write may succeed.
                return True
        return False

    def enter(self, crcs: Sequence[int]) -> None:
        """Write the head of a data file that is whole, from the checksums of its blocks."""
        with self.cache:
            self._write(range(self.blocks), memoryview(b""), crcs)

    def _write(self, blocks: range, view: memoryview, known: Sequence[int] | None = None) -> bool:
        """With `known`, the checksums of `blocks`, the data file has their bytes already."""
        directory = self._directory
        data = directory.stat(self.data_name)
        page = directory.read(self.name, MAP_AT)
        stored = head.unpack_record(self.name, page)
        is_new = stored is None or stored[0][:2] != self.record[:2]
        if is_new and stored is not None and not self._may_replace:
            return False
        self._may_replace = False
        crcs = self._map(blocks) if data else [None] * len(blocks)
        missing = list(runs(index for index, crc in zip(blocks, crcs, strict=True) if crc is None))
        if data and not (missing or is_new):
            return True
        if data and missing and is_sealed(data) and known is None:
            # A program may have it, so it is never written. Perhaps only its map was damaged.
            if directory.read(self.data_name, len(view), blocks.start * BLOCK) == view:
                return self._write(blocks, view, block_crcs(view))
            directory.remove(self.data_name)
            directory.remove(self.name)
            return self._write(blocks, view)
        if is_new and stored is not None:
            directory.remove(head.data_name(self.name, head.tag_of(self.name, stored[0])))
        cost = sum(in_pages(stop - start) for start, stop in map(self.bytes_of, missing))
        cost += (0 if page else PAGE) + (0 if data or blocks else PAGE)
        record = head.pack_record(self.name, self.record, head.shown(self.path))
        if record is None:
            return False
        filled = self.cache.charge(self.name, cost, self.record.size, 0 if page else 2)
        if filled is None:
            return False
        descriptor = directory.create(self.name)
        try:
            start = self.cache.use_stamp() + head.FILLED.pack(filled)
            if is_new or not os.pread(descriptor, 1, head.RECORD_AT):
                if confirmation := self.confirmation():
                    start += head.pack_confirmation(b"", self.tag, confirmation)[0]
                start = start.ljust(head.RECORD_AT, b"\0") + record
            os.pwrite(descriptor, start, 0)
            at = blocks.start * BLOCK
            parts = [(run, view[run.start * BLOCK - at : run.stop * BLOCK - at]) for run in missing]
            if known is not None:
                self._write_slots(descriptor, blocks, known)
            elif self._write_data(parts):
                for run, part in parts:
                    self._write_slots(descriptor, run, block_crcs(part))
        finally:
            os.close(descriptor)
        return True

    def _write_data(self, parts: list[tuple[range, memoryview]]) -> bool:
        """False if another process has just completed and sealed the file."""
        try:
            descriptor = self._directory.create(self.data_name)
        except PermissionError:
            if (data := self._directory.stat(self.data_name)) and is_sealed(data):
                return False
            raise
        try:
            if not sealing.begin_writing(descriptor):
                return False
            for run, part in parts:
                if os.pwrite(descriptor, part, run.start * BLOCK) < len(part):
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                self.cache.counts["disk_bytes_written"] += len(part)
        finally:
            sealing.end_writing(descriptor)
        return True

    def _write_slots(self, head_file: int, run: range, crcs: Sequence[int]) -> None:
        """Enter blocks in the map. That clears the mark, unless they are the whole, true file."""
        mark, slots = bytes(MARK_BYTES), head.pack_slots(self.tag, run.start, crcs)
        if len(run) == self.blocks:
            crc32c = crc_of_blocks(crcs, self.record.size)
            if crc32c == self.record.crc32c or not self.has_crc32c:
                mark = head.pack_mark(self.tag, crc32c)
        if run.start:
            os.pwrite(head_file, mark, MARK_AT)
            os.pwrite(head_file, slots, _slot_at(run))
        else:
            os.pwrite(head_file, mark + slots, MARK_AT)
        self.remember(mark)

    def settle(self) -> None:
        """Spare it the trial of a newcomer, because the user has asked for it to be cached."""
        with self.cache:
            self._directory.patch(self.name, head.FILLED.pack(0), head.FILLED_AT)

    def discard(self) -> None:
        """Unlinks, and never truncates, so whoever has the data open or mapped keeps it."""
        self._recent, self._crc32c = (0, []), None
        with self.cache:
            stored = head.unpack_record(self.name, self._directory.read(self.name, MAP_AT))
            self._directory.remove(self.data_name)
            if stored is None or stored[0][:2] == self.record[:2]:
                self._directory.remove(self.name)


def _slot_at(blocks: range) -> int:
    return MAP_AT + SLOT_BYTES * blocks.start
