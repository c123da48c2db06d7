"""The CRC32C of a whole, worked out from those of its parts."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from google_crc32c import extend

BLOCK = 1 << 16

# How many reads a pass remembers that came before their turn.
_MAX_EARLY_READS = 256
_ZEROS = memoryview(bytes(BLOCK))
_ONES = 0xFFFFFFFF


class Pass:
    """Adds up the reads of one file until they have covered it. Threads may share it.

    Reads may come in any order if each starts where another ends, and may overlap if they come
    in order. A read from the first byte starts a new pass.
    """

    __slots__ = ("_early", "_size", "prefix")

    def __init__(self, size: int) -> None:
        self._size = size
        self.restart()

    def restart(self) -> None:
        # How far the file was read without a gap from its start, and the CRC32C of that.
        self.prefix = 0, 0
        # The length and CRC32C of each read that is not yet part of that, by its offset.
        self._early: dict[int, tuple[int, int]] = {}

    def wants(self, offset: int) -> bool:
        """Whether `add` will have a use for the CRC32C of a read from `offset`."""
        length = self.prefix[0]
        return offset in (0, length) or (offset > length and len(self._early) < _MAX_EARLY_READS)

    def add(self, offset: int, data: bytes | memoryview, crc: int | None) -> int | None:
        """Count a read, with its CRC32C if that is known. Gives the file's, once it is covered."""
        if not offset and self.prefix[0]:
            self.restart()
        if 0 < (seen := self.prefix[0] - offset) < len(data):
            offset, data, crc = offset + seen, memoryview(data)[seen:], None
        if not self.wants(offset):
            return None
        self._early[offset] = len(data), extend(0, data) if crc is None else crc
        length, total = self.prefix
        while (piece := self._early.pop(length, None)) is not None:
            length, total = length + piece[0], joined_crc(total, piece[1], piece[0])
            if length == self._size:  # It is not stored, so that a check that fails is made again.
                return total
            self.prefix = length, total
        return None


def joined_crc(first: int, second: int, length: int) -> int:
    """The CRC32C of two pieces together. `length` is that of the second."""
    if not first:
        return second
    blocks, rest = divmod(length, BLOCK)
    while blocks:
        power = blocks.bit_length() - 1
        blocks -= 1 << power
        t0, t1, t2, t3 = _tables(power)
        first = t0[first & 255] ^ t1[first >> 8 & 255] ^ t2[first >> 16 & 255] ^ t3[first >> 24]
    return (_shifted(first, rest) if rest else first) ^ second


def block_crcs(data: memoryview) -> list[int]:
    """The CRC32C of each block of `data`."""
    return [extend(0, data[at : at + BLOCK]) for at in range(0, len(data), BLOCK)]


def crc_of_blocks(crcs: Sequence[int], length: int) -> int:
    """The CRC32C of `length` bytes whose blocks have these."""
    if len(crcs) < 2:
        return crcs[0] if crcs else 0
    whole, rest = divmod(length, BLOCK)
    t0, t1, t2, t3 = _tables(0)
    crc = crcs[0]
    for block in crcs[1:whole]:
        crc = t0[crc & 255] ^ t1[crc >> 8 & 255] ^ t2[crc >> 16 & 255] ^ t3[crc >> 24] ^ block
    return _shifted(crc, rest) ^ crcs[whole] if rest else crc


def _shifted(crc: int, length: int) -> int:
    """What a piece with this CRC32C adds to that of a whole that goes on for at most a block."""
    # A CRC32C is inverted before and after; without that, zeros only shift it.
    shifted: int = extend(crc ^ _ONES, _ZEROS[:length]) ^ _ONES
    return shifted


@functools.cache
def _tables(power: int) -> list[list[int]]:
    """The shift by `2**power` blocks of each value of each byte of a CRC32C. It is linear."""

    def shifted(crc: int) -> int:
        if not power:
            return _shifted(crc, BLOCK)
        half = BLOCK << power - 1
        return joined_crc(joined_crc(crc, 0, half), 0, half)

    tables = []
    for byte in range(4):
        table = [0]
        for bit in range(8):
            image = shifted(1 << 8 * byte + bit)
            table += [value ^ image for value in table]
        tables.append(table)
    return tables
