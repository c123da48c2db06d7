"""Reads one generation of an object through the block cache, and checks its checksum."""

from __future__ import annotations

from collections.abc import Iterator

import google_crc32c

from tffs import Reader
from tffs.errors import DataLossError
from tffs_gcs._api.client import Pending
from tffs_gcs._api.metadata import Observation, get_call, resource_in
from tffs_gcs._api.resources import decode_crc, generation_of
from tffs_gcs._api.retry import Doubt, Transient
from tffs_gcs._read.cursor import Cursor
from tffs_gcs._read.memory import joined
from tffs_gcs._read.ranges import Source

CHECKSUM_RETRIES = 3
_NOTHING = (0, b"")


class ObjectReader(Reader):
    """Threads may share it: each field is replaced whole, and a cursor is taken while in use."""

    def __init__(
        self,
        source: Source,
        observation: Observation | None,
        first: tuple[int, bytes] = _NOTHING,
        limit: int | None = None,
    ) -> None:
        """`first` is the offset and body of the open's reply. No read will pass `limit`."""
        self._source = source
        self._observation = observation
        self._cache = source.client.session.cache
        self._block_size = self._cache._store.block_size
        self._size = source.version.size
        self._limit = -(-min(self._size, limit or self._size) // self._block_size)
        self._expected_crc = source.version.crc
        self._crc_request: Pending | None = None
        self._corrupt = False
        # The last piece read. It saves lookups, and keeps handles from thrashing a tiny cache.
        self._held = first
        # How far the bytes were seen without a gap from the start, and their CRC32C.
        self._seen = (len(first[1]), google_crc32c.value(first[1])) if first[0] == 0 else (0, 0)
        self._idle_cursors = [Cursor(source, self._limit, self._seen[0] // self._block_size)]

    def size(self) -> int:
        return self._size

    def close(self) -> None:
        self._held = _NOTHING
        for cursor in self._idle_cursors.copy():
            cursor.stop()

    def discard_cached(self) -> None:
        """Forget every byte of this generation, because some of them are wrong."""
        self._held, self._seen = _NOTHING, (0, 0)
        self._cache.remove_file(self._source)

    def __del__(self) -> None:
        if hasattr(self, "_idle_cursors"):  # Ctrl-C may have cut `__init__` short.
            self.close()

    def read(self, offset: int, n: int) -> bytes:
        end = min(offset + n, self._size)
        start, held = self._held
        if start <= offset and end <= start + len(held):
            return held[offset - start : end - start]
        if self._corrupt:
            raise self._data_loss()
        if end <= offset:
            return b""
        if end - offset == self._size:
            return self._source.client.retrier.run(self._source.name.path, self._read_whole)
        return self._read_cached(offset, end) or self._read(offset, end)

    def _read_cached(self, offset: int, end: int) -> bytes | None:
        """The short way, for a small cached read that concerns no checksum and no read-ahead."""
        first, skip = divmod(offset, self._block_size)
        count = (skip + end - offset - 1) // self._block_size + 1
        if count > 2 or not first or offset - skip <= self._seen[0] < end + self._block_size:
            return None
        for cursor in self._idle_cursors:
            if cursor.fetches:
                return None
        blocks = self._cache._store.find(self._source, first, first + count)
        if not isinstance(blocks, list) or len(blocks) < count:
            return None
        self._held = offset - skip + (count - 1) * self._block_size, blocks[-1]
        piece = blocks[0][skip : skip + end - offset]
        return piece if count == 1 else piece + blocks[1][: end - offset - len(piece)]

    def _read_whole(self, _doubt: Doubt) -> bytes:
        """Nothing has been handed out yet, so a mismatch can be tried again."""
        self._corrupt = False
        try:
            return self._read(0, self._size)
        except DataLossError:
            raise checksum_mismatch() from None

    def _read(self, offset: int, end: int) -> bytes:
        try:
            cursor = self._idle_cursors.pop()
        except IndexError:
            cursor = Cursor(self._source, self._limit)
        try:
            return joined(self._pieces(cursor, offset, end), end - offset)
        except BaseException:
            cursor.stop()
            raise
        finally:
            if self._idle_cursors:
                cursor.stop()
            else:
                self._idle_cursors.append(cursor)

    def _pieces(self, cursor: Cursor, offset: int, end: int) -> Iterator[bytes]:
        # A read from the start has its own running checksum, so other threads cannot disturb it.
        start, held = self._held
        seen = self._seen if offset else (0, 0)
        head = b""
        if start <= offset < start + len(held):
            seen = _extended(seen, start, held)
            head = held[offset - start :]
            offset = start + len(held)
        if self._expected_crc is None and offset <= seen[0] and (seen[0] or end == self._size):
            self._ask_for_crc()
        block_size = self._block_size
        index, last = offset // block_size, -(-end // block_size)
        is_lone = last - index == 1 and not cursor.continues(index)
        cursor.begin(index, last)
        if head:
            if last - index > 1:
                cursor.start_early(index, last)
            yield head
        while index < last:
            if is_lone and not cursor.fetches:
                blocks = [self._cache.read(self._source, index * block_size, block_size).value]
            else:
                blocks = cursor.take(index, last)
            for block in blocks:
                start = index * block_size
                if start <= seen[0] < start + len(block):
                    seen = _extended(seen, start, block)
                    if seen[0] == self._size:
                        self._verify(seen[1])
                    self._seen = seen
                yield block[max(0, offset - start) : end - start]
                index += 1
        self._held = start, block

    def _ask_for_crc(self) -> Pending:
        if self._crc_request is None:
            source = self._source
            self._crc_request = source.client.start(
                get_call(source.name, source.version.generation)
            )
        return self._crc_request

    def _verify(self, crc: int) -> None:
        source = self._source
        if self._expected_crc is None:
            request, self._crc_request = self._ask_for_crc(), None
            resource = resource_in(request.result())
            if resource is None or generation_of(resource) != source.version.generation:
                raise source.changed()
            self._expected_crc = decode_crc(resource.get("crc32c"))
            if self._observation is not None:
                self._observation.record(source.version._replace(crc=self._expected_crc))
        if self._expected_crc not in (crc, None):
            self._corrupt = True
            self.discard_cached()
            raise self._data_loss()

    def _data_loss(self) -> DataLossError:
        return DataLossError(
            f"{self._source.name.path}; the bytes read do not match the object's CRC32C "
            "checksum; discard them, and open the file again"
        )


def checksum_mismatch() -> Transient:
    return Transient(
        "the bytes received do not match the object's CRC32C checksum",
        final=DataLossError,
        retries=CHECKSUM_RETRIES,
    )


def _extended(seen: tuple[int, int], start: int, piece: bytes) -> tuple[int, int]:
    """The running checksum after a piece, if the piece carries it on."""
    length, crc = seen
    if not start <= length < start + len(piece):
        return seen
    return start + len(piece), google_crc32c.extend(crc, piece[length - start :])
