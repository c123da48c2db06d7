"""Reads one version of a file through the caches, and checks its checksum."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress

from google_crc32c import extend

from tffs._plugins.handles import Reader
from tffs._read.buffers import KIB, MIB, joined
from tffs._read.checksums import BLOCK, Pass
from tffs._read.engine import Engine
from tffs._read.read_ahead import Cursor, Disorder
from tffs._read.source import RangeSource
from tffs.errors import AbortedError, DataLossError

# How often bytes that were damaged on their way are moved again, down or up.
CHECKSUM_RETRIES = 3
# The most that a handle keeps for itself, outside the budget, unless a block is larger.
HELD_BYTES = 256 * KIB
# Smaller reads are served in steps if they come in a row. Larger ones may overtake each other.
_SMALL_READ = 32 * KIB
# One system call reads under 2 GiB: Linux gives no more, and macOS refuses to be asked.
_MAX_TIER_READ = 1024 * MIB

NOTHING = (0, b"")
_unversioned = itertools.count()


def name_of(source: RangeSource) -> str:
    """A file's name in the block store. It has the version, so nothing cached can go stale."""
    return f"{source.key}\n{source.version}\n{source.size}"


class SourceReader(Reader):
    """Serves a read from the handle, the block store, the tier or the source, in that order.

    Threads may share it: each field is replaced whole.
    """

    _cursor: Cursor | None = None
    _disorder: Disorder | None = None
    _is_corrupt = False
    _has_served = False
    # What follows the last read. It saves lookups, and keeps handles from thrashing the cache.
    _held: tuple[int, bytes | memoryview] = NOTHING
    # The bytes that small reads in a row are served from. The checksum has passed over them.
    _step = NOTHING
    _last_end = 0
    version: str | None = ""  # For `__del__`, since Ctrl-C may cut `__init__` short.

    def __init__(
        self, engine: Engine, source: RangeSource, first: tuple[int, bytes], limit: int | None
    ) -> None:
        """The arguments are those of `BlockCache.open`."""
        self._engine = engine
        self._store = engine.store
        self._source = source
        self._size = source.size
        self._limit = limit
        self._name = f"\n{next(_unversioned)}" if source.version is None else name_of(source)
        self.version = source.version
        self.entry = engine.versions.place(source, to_read=True)
        is_checked = len(first[1]) == source.size or not source.has_crc32c
        self._pass = None if is_checked else Pass(source.size)
        if first[1] or not source.size:
            self._keep(*first)

    def _keep(self, offset: int, data: bytes) -> None:
        """Cache the bytes that the open brought: in the tier, or else their whole blocks here."""
        store, end = self._store, offset + len(data)
        self._held, self._last_end = (offset, data), 0 if offset else end
        store.counts["misses"] += store.blocks_in(len(data))
        store.counts["bytes_fetched"] += len(data)
        if self.entry is not None:
            self.entry.keep(offset, data)
        if self.entry is None or self.entry.is_refused:
            start = offset + -offset % store.block_size
            end -= end % store.block_size if end < self._size else 0
            if start < end:
                store.insert(self._name, start, memoryview(data[start - offset : end - offset]))

    def size(self) -> int:
        return self._size

    def map(self) -> memoryview:
        mapped = self.entry.map(self) if self.entry is not None and self._size else None
        return mapped or super().map()

    def close(self) -> None:
        self._held = self._step = NOTHING
        if self._cursor is not None:
            self._cursor.stop()
        if self.version is None:
            self._store.remove_file(self._name, wait=False)

    __del__ = close

    def find_crc32c(self) -> int | None:
        return self._source.find_crc32c()

    def discard(self) -> None:
        self._held = self._step = NOTHING
        if self._pass is not None:
            self._pass.restart()
        if self._cursor is not None:
            self._cursor.stop()
        self._store.remove_file(self._name)
        if self.entry is not None:
            self.entry.discard()

    def is_at_hand(self) -> bool:
        """Whether the file seems to be cached, so that reading it will not wait."""
        last = self._size - 1
        if last < 0 or self._store.holds(self._name, last):
            return True
        return self.entry is not None and self.entry.holds(last)

    def fetch_at(self, offset: int) -> range:
        """The offsets of the fetch, ended or under way, that has `offset`. Empty if none has."""
        extent = self._store.find(self._name, offset)
        return range(0) if extent is None else range(extent.start, extent.end)

    def ranges(self) -> RangeSource:
        """The source, behind the tier if there is one."""
        return self._source if self.entry is None else self.entry.in_front_of(self._source)

    @property
    def has_crc32c(self) -> bool:
        """Whether `find_crc32c` may find one."""
        return self._source.has_crc32c

    # Opened early

    def prefetch(self, room: int) -> bool:
        """Fetch up to `room` more bytes ahead of the first read. True once there is no more."""
        start, held = self._held
        if start or len(held) == self._size or self.is_at_hand():
            return True
        cursor = self._enter(None)
        try:
            return cursor.prefetch(len(held), room)
        finally:
            self._leave(cursor)

    def pinned_bytes(self) -> int:
        return sum(e.end - e.start for e in self._cursor.pins.copy()) if self._cursor else 0

    @property
    def ahead_limit(self) -> int:
        """How many bytes all readers of its cache together may fetch ahead."""
        return self._engine.streams.ahead_limit

    def adopt(self) -> None:
        """Go by the tier that the calling thread would get from an open of its own."""
        self.entry = self._engine.versions.place(self._source, to_read=True) or self.entry

    # Reading

    def read(self, offset: int, n: int) -> bytes:
        start, step = self._step
        # A read from the first byte may begin a new pass.
        if offset and start <= offset <= start + len(step) - n and n < _SMALL_READ:
            return step[offset - start : offset - start + n]
        return bytes(self.lend(offset, n))

    def lend(self, offset: int, n: int) -> bytes | memoryview:
        """`read` without a copy, if one fetch has it all. The view keeps that fetch in memory."""
        end = offset + n if offset + n < self._size else self._size
        start, held = self._held
        is_next = offset == self._last_end or start <= offset <= start + len(held)
        if not 0 < end - offset < self._size:
            return self._read(offset, end, is_next)
        if end - offset >= _SMALL_READ:
            self._disorder = self._disorder or Disorder()
            self._disorder.note(offset, end)
        elif is_next:  # Small reads in a row are served and checked in larger steps.
            step = bytes(self._read(offset, self._reach(end), is_next))
            self._step, (start, held) = (offset, step), self._held
            if not start <= offset + len(step) < start + len(held):
                self._held = self._step
            return step[: end - offset]
        return self._read(offset, end, is_next)

    def _reach(self, end: int) -> int:
        """How far a read up to `end` can go on without waiting for more."""
        start, held = self._held
        stop = min(self._size, end + -end % HELD_BYTES)
        if (extent := self._store.find(self._name, end - 1)) is not None:
            return max(end, min(stop, extent.start + extent.good))
        if self.entry is not None and self.entry.holds(stop - 1):
            return stop
        return min(stop, start + len(held)) if start < end <= start + len(held) else end

    def _read(self, offset: int, end: int, is_next: bool) -> bytes | memoryview:
        data: bytes | memoryview
        retries = 0
        while not self._is_corrupt:
            if end <= offset:
                return b""
            start, held = self._held
            crc = None
            if start <= offset and end <= start + len(held):
                data = bytes(held[offset - start : end - start])
            else:
                data, crc = self._read_cached(offset, end, is_next) or self._fetch(offset, end)
                self._last_end = end
            if self._pass is None or self._is_sound(self._pass, offset, data, crc):
                self._has_served = True
                return data
            self._start_again(len(data), retries)
            retries += 1
        raise self._data_loss()

    def _start_again(self, wanted: int, retries: int) -> None:
        """After a wrong checksum. It can be mended only if the caller gets all its bytes anew."""
        self._is_corrupt = retries == CHECKSUM_RETRIES or (self._has_served and wanted < self._size)
        self.discard()

    def read_into(self, pieces: Sequence[tuple[int, memoryview]]) -> None:
        from tffs._read.scatter import scatter  # Most programs never need it.

        def check(offset: int, data: memoryview) -> None:
            if self._pass is not None and not self._is_sound(self._pass, offset, data, None):
                raise self._data_loss()

        start, wanted = pieces[0][0], sum(len(buffer) for _, buffer in pieces)
        if self._pass and start in (0, self._pass.prefix[0]) and start + wanted >= self._size:
            self._source.expect_whole_read()
        retries = 0
        while not self._is_corrupt:
            at, held = self._held
            cached = [*self._store.cached(self._name), (at, memoryview(held))]
            in_blocks = self.entry is not None
            try:
                scatter(self.ranges(), self._engine.fetcher, pieces, cached, check, in_blocks)
            except DataLossError:
                self._start_again(len(pieces[0][1]), retries)
                retries += 1
            else:
                self._has_served = True
                return
        raise self._data_loss()

    def _data_loss(self) -> DataLossError:
        return DataLossError.at(
            self._source.path,
            "the bytes read do not match the file's CRC32C checksum",
            "discard them, and open the file again",
        )

    def _is_sound(
        self, reads: Pass, offset: int, data: bytes | memoryview, crc: int | None
    ) -> bool:
        """False if this read completes a pass, or the tier's copy, and that has the wrong sum."""
        if (total := reads.add(offset, data, crc)) is not None:
            if self._source.find_crc32c() not in (total, None):
                return False
            reads.restart()
        entry = self.entry
        if entry and entry.is_unchecked and (total := entry.unchecked_crc32c()) is not None:
            with suppress(AbortedError):  # The store can no longer tell.
                if self._source.find_crc32c() not in (total, None):
                    return False
                entry.vouch(total)
        return True

    def _read_cached(self, offset: int, end: int, is_next: bool) -> tuple[bytes, int | None] | None:
        """The short ways, for cached bytes whose reading need not start any read-ahead."""
        if (extent := self._store.find(self._name, end - 1)) is None:
            # Large reads and streams go round the block store: the kernel caches the tier's files.
            is_large = end - offset >= BLOCK or end - offset == self._size
            if self.entry is None or not (is_large or is_next) or end - offset > _MAX_TIER_READ:
                return None
            return self.entry.read(offset, end)
        if is_next or (self._cursor is not None and self._cursor.pins):
            return None
        view, start = extent.view, extent.start
        if view is None or offset < start or end > start + extent.good:
            return None
        self._store.counts["hits"] += self._store.blocks_in(end - offset)
        return view[offset - start : end - start].tobytes(), None

    def _fetch(self, offset: int, end: int) -> tuple[bytes | memoryview, int | None]:
        """The bytes by way of read-ahead, and their CRC32C if the pass wants it."""
        crc = None
        if self._pass is not None:
            crc = 0 if self._pass.wants(offset) else None
            if 0 < offset <= self._pass.prefix[0] < end or end - offset == self._size:
                self._source.expect_whole_read()

        def summed(pieces: Iterator[memoryview]) -> Iterator[memoryview]:
            nonlocal crc
            for piece in pieces:  # Each is summed while later ones are on their way.
                crc = None if crc is None else extend(crc, piece)
                yield piece

        stream = self._disorder if _SMALL_READ <= end - offset < self._size else None
        stream = stream if stream and stream.is_stream else None
        cursor = self._enter(offset if stream is None else None)
        try:
            return joined(summed(self._pieces(cursor, offset, end, stream)), end - offset), crc
        except BaseException:
            cursor.stop()
            raise
        finally:
            self._leave(cursor)

    def _enter(self, offset: int | None) -> Cursor:
        """Threads share a cursor, unless one reads at an `offset` far from the others."""
        cursor = self._cursor
        if cursor is None or (cursor.users and offset is not None and not cursor.is_near(offset)):
            start, held = self._held
            position = 0 if start else len(held)
            limit = self._size if self._limit is None else self._limit
            cursor = self._cursor = Cursor(
                self._engine, self.ranges(), self._name, self.entry, limit, position
            )
        cursor.users += 1
        return cursor

    def _leave(self, cursor: Cursor) -> None:
        cursor.users -= 1
        if cursor is not self._cursor and not cursor.users:
            cursor.stop()

    def _pieces(
        self, cursor: Cursor, offset: int, end: int, stream: Disorder | None
    ) -> Iterator[memoryview]:
        start, held = self._held
        if start <= offset < start + len(held):
            yield memoryview(held)[offset - start : end - start]
            offset = start + len(held)
        if offset >= end:  # Another thread has fetched it meanwhile.
            return
        cursor.begin(offset, end, stream)
        while offset < end:
            start, view = cursor.take(offset, end)
            stop = start + len(view)
            if stop >= end:
                stop = self._hold(start, view, offset, end)
            yield view[offset - start : end - start]
            cursor.advance(stop, is_last=stop >= end)
            offset = stop

    def _hold(self, start: int, view: memoryview, offset: int, end: int) -> int:
        """Keep the last part of a read and what follows it. Gives where that ends."""
        block_size = self._store.block_size
        is_used_up = offset <= start and end == start + len(view)
        if len(view) <= (block_size if is_used_up else max(block_size, HELD_BYTES)):
            self._held = start, view
            return start + len(view)
        # A copy, because a view would keep the whole extent alive after its eviction.
        stop = min(end + -end % min(block_size, HELD_BYTES), start + len(view))
        self._held = end, view[end - start : stop - start].tobytes()
        return stop
