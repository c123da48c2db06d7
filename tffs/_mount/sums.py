"""The CRC32C of each block that was read for an inode.

The kernel asks only for the pages that it lacks, and drops any at any time. So no reader need see
all of a file that a program reads whole, and a block may be downloaded again. A block must match
its first sum, and all of those together the file's.
"""

from __future__ import annotations

import threading
from array import array
from contextlib import suppress

from cachetools import LRUCache

from tffs._read.checksums import BLOCK, block_crcs, crc_of_blocks

# Enough for the last 120 GiB that were read, or the last 20,000 small files.
SUM_BYTES = 16 << 20
_BYTES_A_FILE = 768
# A table is made for this many blocks at a time, so a look into a huge file takes little memory.
_TABLE = 1024
_UNKNOWN = -1


class BlockSums:
    """Of one file."""

    __slots__ = ("_blocks", "_size", "_tables", "is_checked", "missing", "weight")

    def __init__(self, size: int) -> None:
        self._size = size
        self._blocks = self.missing = -(-size // BLOCK)
        self._tables: dict[int, array[int]] = {}
        self.weight = _BYTES_A_FILE
        self.is_checked = False
        """Whether `total` was compared with the store's checksum."""

    def add(self, block: int, crc: int) -> bool:
        """False if the block had another sum before."""
        number, index = divmod(block, _TABLE)
        if (table := self._tables.get(number)) is None:
            length = min(_TABLE, self._blocks - number * _TABLE)
            table = self._tables[number] = array("q", [_UNKNOWN]) * length
            self.weight += length * table.itemsize
        if table[index] == _UNKNOWN:
            table[index] = crc
            self.missing -= 1
        return table[index] == crc

    def total(self) -> int:
        """No block may be missing."""
        crcs = array("q", b"".join(table for _, table in sorted(self._tables.items())))
        return crc_of_blocks(crcs, self._size)


class Sums:
    """Those of the inodes that were read last. Threads may share it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_inode = LRUCache[int, BlockSums](SUM_BYTES, lambda sums: sums.weight)

    def add(self, inode: int, size: int, offset: int, blocks: memoryview) -> BlockSums | None:
        """Count whole blocks of a file of `size` bytes. None if one differs from before."""
        crcs = block_crcs(blocks)
        with self._lock:
            sums = self._by_inode.pop(inode, None) or BlockSums(size)
            agrees = all(sums.add(*pair) for pair in enumerate(crcs, offset // BLOCK))
            with suppress(ValueError):  # It has outgrown the cache.
                self._by_inode[inode] = sums
        return sums if agrees else None
