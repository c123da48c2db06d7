"""One handle of a mounted file. It reads whole blocks, so that each can be checked."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from tffs._mount.inodes import Node
from tffs._mount.stream import Stream
from tffs._mount.sums import Sums
from tffs._plugins.handles import Reader
from tffs._read.checksums import BLOCK
from tffs._read.reader import NOTHING, SourceReader
from tffs.errors import AbortedError, DataLossError


class OpenFile:
    """Threads may share it."""

    def __init__(
        self, node: Node, reader: Reader | None, open_reader: Callable[[Node], Reader], sums: Sums
    ) -> None:
        self.node = node
        self.reader = reader
        self.stream: Stream | None = None
        self._open_reader = open_reader
        self._lock = threading.Lock()  # Guards the reader's opening.
        self._sums = sums
        # The block that the last read ended in. A stream may have let it go from the cache.
        self._last_block = NOTHING

    @property
    def lender(self) -> SourceReader | None:
        return self.reader if isinstance(self.reader, SourceReader) else None

    @property
    def can_share(self) -> bool:
        """Only the engine's readers gain from that, and bear being closed during a read."""
        return self.node.keeps_pages and (self.reader is None or self.lender is not None)

    def read(self, offset: int, n: int) -> bytes | memoryview:
        """A view may keep a whole fetch in memory."""
        with self._lock:
            reader = self.reader = self.reader or self._open_reader(self.node)
        try:
            if not isinstance(reader, SourceReader):
                return reader.read(offset, n)
            if not (reader.has_crc32c and self.node.keeps_pages):
                return reader.lend(offset, n)
            return self._read_blocks(reader, offset, min(offset + n, reader.size()))
        except DataLossError:
            self.node.is_spoilt = True
            raise

    def refuse(self) -> NoReturn:
        raise DataLossError.at(self.node.name, "some of it was damaged on its way", "open it again")

    def _read_blocks(self, reader: SourceReader, offset: int, end: int) -> bytes | memoryview:
        start, block = self._last_block
        head = block[offset - start : end - start] if start <= offset else b""
        if (offset := offset + len(head)) >= end:
            return head
        first, last = offset - offset % BLOCK, end - end % BLOCK
        blocks = memoryview(data := reader.lend(first, end + -end % BLOCK - first))
        if not self._is_sound(reader, first, blocks):
            self.node.is_spoilt = True
            reader.discard()
            self.refuse()
        has_more = first + len(blocks) > end
        self._last_block = (last, bytes(blocks[last - first :])) if has_more else NOTHING
        rest = data if len(data) == end - offset else blocks[offset - first : end - first]
        return head + rest if head else rest

    def _is_sound(self, reader: SourceReader, offset: int, blocks: memoryview) -> bool:
        if (sums := self._sums.add(self.node.inode, reader.size(), offset, blocks)) is None:
            return False
        # Until it is checked, every read checks. Or one could bring the last pages meanwhile.
        if not (sums.missing or sums.is_checked):
            with suppress(AbortedError):  # The store can no longer tell.
                if reader.find_crc32c() not in (sums.total(), None):
                    return False
            sums.is_checked = True
        return True
