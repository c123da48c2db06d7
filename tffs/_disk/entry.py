"""One version of one file in the cache: a head, and a sparse file with exactly its bytes."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from typing import cast

import google_crc32c

from tffs._disk import checksums, head, sealing
from tffs._disk.cache import DiskCache
from tffs._disk.checksums import BLOCK
from tffs._disk.head import MAP_AT, SLOT_BYTES, Confirmation
from tffs._disk.sealing import is_sealed
from tffs._disk.shards import PAGE, in_pages
from tffs._read.source import FileVersion

# Each process may pass the limit by what it writes at once, so that is a small share of it.
_WRITES_PER_LIMIT = 128
_MAX_WRITE_BLOCKS = 64
_SMALL_WRITE = 4 * BLOCK
_RECENT_BLOCKS = (PAGE - MAP_AT) // SLOT_BYTES

# How far a file was read without a gap from its start, and the CRC32C of that.
Prefix = tuple[int, int]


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

    Only a block whose bytes match its checksum in the head is ever served. No method raises
    for a failure of the disk: a read is then a miss, and a write is left out.
    """

    def __init__(self, cache: DiskCache, name: str, record: FileVersion) -> None:
        self.cache = cache
        self.path = ""
        self.record = record
        self.name = name
        self.tag = head.tag_of(self.name, record)
        self.data_name = head.data_name(self.name, self.tag)
        self.blocks = -(-record.size // BLOCK)
        self.is_refused = False
        self._directory = cache.directory
        self.confirmation: Callable[[], Confirmation | None] = _unconfirmed
        # A part of the map as it was last read, from this block on. It only spares system calls.
        self._recent: tuple[int, list[int | None]] = (0, [])
        # Only the first write replaces another version, so an old handle cannot oust a new one.
        self._may_replace = True

    def blocks_of(self, offset: int, end: int) -> range:
        return range(offset // BLOCK, -(-end // BLOCK))

    def bytes_of(self, blocks: range) -> tuple[int, int]:
        return blocks.start * BLOCK, min(blocks.stop * BLOCK, self.record.size)

    def checksums(self, blocks: range) -> list[int | None]:
        """What the map says of each block: its checksum, or None if it is absent."""
        slots = b""
        with self.cache:
            slots = self._directory.read(self.name, SLOT_BYTES * len(blocks), _slot_at(blocks))
        return head.unpack_slots(self.tag, blocks.start, len(blocks), slots)

    def holds(self, offset: int) -> bool:
        blocks = self.blocks_of(offset, offset + 1)
        return bool(self._recall(blocks)) or self.checksums(blocks) != [None]

    def remember(self, page: bytes) -> None:
        """Take the start of the map from the head's first page."""
        count = min(self.blocks, _RECENT_BLOCKS)
        slots = page[MAP_AT : MAP_AT + SLOT_BYTES * count]
        self._recent = 0, head.unpack_slots(self.tag, 0, count, slots)

    def _recall(self, blocks: range) -> list[int] | None:
        first, recent = self._recent
        crcs = recent[blocks.start - first : blocks.stop - first] if first <= blocks.start else []
        return None if len(crcs) < len(blocks) or None in crcs else cast("list[int]", crcs)

    # Reading

    def read(self, offset: int, end: int, seen: Prefix) -> tuple[bytes, bytes, Prefix] | None:
        """The bytes if all are here, and the rest of their last block.

        The third result is `seen`, carried on over their blocks if those follow it.
        """
        blocks = self.blocks_of(offset, end)
        start, stop = self.bytes_of(blocks)
        with self.cache:
            if (crcs := self._recall(blocks)) is None:
                last = min(self.blocks, max(blocks.stop, blocks.start + _RECENT_BLOCKS))
                self._recent = blocks.start, self._use(range(blocks.start, last))
                if (crcs := self._recall(blocks)) is None:
                    return None
            descriptor = self._directory.open(self.data_name, os.O_RDONLY)
            try:
                # The edges are read apart, so that the caller's bytes are copied only once.
                before = os.pread(descriptor, offset - start, start) if start < offset else b""
                data = os.pread(descriptor, end - offset, offset)
                after = os.pread(descriptor, stop - end, end) if end < stop else b""
            finally:
                os.close(descriptor)
            # In a stream, one pass both checks the blocks and carries the running checksum on.
            seed = seen[1] if seen[0] == start else 0
            crc = google_crc32c.extend(google_crc32c.extend(seed, before) if before else seed, data)
            crc = google_crc32c.extend(crc, after) if after else crc
            if len(data) == end - offset and crc == checksums.carried_on(seed, crcs, stop - start):
                self.count_hits(len(blocks), len(data) + len(after))
                if not start <= seen[0] < stop or seen[0] % BLOCK:
                    return data, after, seen
                if seen[0] > start:
                    ahead = crcs[(seen[0] - start) // BLOCK :]
                    crc = checksums.carried_on(seen[1], ahead, stop - seen[0])
                return data, after, (stop, crc)
        self._recent = 0, []
        return None

    def read_into(self, blocks: range, view: memoryview) -> set[int]:
        """Fill `view` with those of the blocks that are here and sound, and say which they are."""
        good: set[int] = set()
        with self.cache:
            crcs = dict(zip(blocks, self._use(blocks), strict=True))
            mapped = [index for index, crc in crcs.items() if crc is not None]
            for run in runs(mapped):
                start, stop = self.bytes_of(run)
                part = view[start - blocks.start * BLOCK : stop - blocks.start * BLOCK]
                part = part[: self._directory.read_into(self.data_name, part, start)]
                found = checksums.of_blocks(part)
                good.update(i for i, crc in zip(run, found, strict=False) if crc == crcs[i])
            for run in runs(index for index in mapped if index not in good):
                self._directory.patch(self.name, bytes(SLOT_BYTES * len(run)), _slot_at(run))
        padding = self.blocks * BLOCK - self.record.size if self.blocks - 1 in good else 0
        self.count_hits(len(good), len(good) * BLOCK - padding)
        return good

    def _use(self, blocks: range) -> list[int | None]:
        """Like `checksums`, and notes for eviction that the entry is in use."""
        try:
            descriptor = self._directory.open(self.name, os.O_RDWR)
        except FileNotFoundError:
            return [None] * len(blocks)
        try:
            slots = os.pread(descriptor, SLOT_BYTES * len(blocks), _slot_at(blocks))
            crcs = head.unpack_slots(self.tag, blocks.start, len(blocks), slots)
            if crcs.count(None) < len(crcs):  # So it is a head, and not a copy under its name.
                os.pwrite(descriptor, self.cache.use_stamp(), head.USE_AT)
        finally:
            os.close(descriptor)
        return crcs

    def count_hits(self, blocks: int, size: int) -> None:
        counts = self.cache.counts
        counts["disk_hits"] += blocks
        counts["disk_bytes_read"] += size

    def check(self) -> bool:
        """Read every block that the map has. False if any was damaged, which is then absent."""
        buffer, is_sound = memoryview(bytearray(min(self.record.size, 16 * BLOCK))), True
        crcs = self.checksums(range(self.blocks))
        for run in runs(index for index, crc in enumerate(crcs) if crc is not None):
            for first in range(0, len(run), 16):
                part = run[first : first + 16]
                is_sound &= len(self.read_into(part, buffer)) == len(part)
        return is_sound

    def mapped_checksum(self) -> int | None:
        """The CRC32C of the whole file by the map alone, if that is full."""
        crcs: list[int | None] = [None]
        with self.cache:
            crcs = self._use(range(self.blocks))
        if None in crcs:
            return None
        return checksums.carried_on(0, cast("list[int]", crcs), self.record.size)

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
            if not self._try_to_write(part, memoryview(data)[start - offset : stop - offset]):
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

    def _write(self, blocks: range, view: memoryview) -> bool:
        directory = self._directory
        data = directory.stat(self.data_name)
        page = directory.read(self.name, MAP_AT)
        stored = head.unpack_record(self.name, page)
        is_new = stored is None or stored[0][:2] != self.record[:2]
        if is_new and stored is not None and not self._may_replace:
            return False
        self._may_replace = False
        crcs = self.checksums(blocks) if data else [None] * len(blocks)
        missing = list(runs(index for index, crc in zip(blocks, crcs, strict=True) if crc is None))
        if data and not (missing or is_new):
            return True
        if data and missing and is_sealed(data):  # It was damaged, and may be in someone's hands.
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
        filled = self.cache.charge(self.name, cost, self.record.size)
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
            if missing or not data:
                self._write_blocks(descriptor, missing, view, blocks.start * BLOCK)
        finally:
            os.close(descriptor)
        return True

    def _write_blocks(
        self, head_file: int, missing: list[range], view: memoryview, at: int
    ) -> None:
        try:
            descriptor = self._directory.create(self.data_name)
        except PermissionError:
            if (data := self._directory.stat(self.data_name)) and is_sealed(data):
                return  # Another process has just completed it.
            raise
        try:
            for run in missing if sealing.begin_writing(descriptor) else ():
                start, stop = self.bytes_of(run)
                part = view[start - at : stop - at]
                if os.pwrite(descriptor, part, start) < len(part):
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                slots = head.pack_slots(self.tag, run.start, checksums.of_blocks(part))
                os.pwrite(head_file, slots, _slot_at(run))
                self.cache.counts["disk_bytes_written"] += len(part)
        finally:
            sealing.end_writing(descriptor)

    def settle(self) -> None:
        """Spare it the trial of a newcomer, because the user has asked for it to be cached."""
        with self.cache:
            self._directory.patch(self.name, head.FILLED.pack(0), head.FILLED_AT)

    def discard(self) -> None:
        """Unlinks, and never truncates, so whoever has the data open or mapped keeps it."""
        with self.cache:
            stored = head.unpack_record(self.name, self._directory.read(self.name, MAP_AT))
            self._directory.remove(self.data_name)
            if stored is None or stored[0][:2] == self.record[:2]:
                self._directory.remove(self.name)


def _unconfirmed() -> None:
    return None


def _slot_at(blocks: range) -> int:
    return MAP_AT + SLOT_BYTES * blocks.start
