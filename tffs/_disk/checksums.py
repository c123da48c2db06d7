"""The CRC32C of each block, and that of many blocks worked out from those without the bytes."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import google_crc32c

BLOCK = 1 << 16

_ZEROS = memoryview(bytes(BLOCK))


def of_blocks(data: memoryview) -> list[int]:
    return [google_crc32c.value(data[at : at + BLOCK]) for at in range(0, len(data), BLOCK)]


def carried_on(crc: int, blocks: Sequence[int], length: int) -> int:
    """`crc` extended over `length` bytes whose blocks have these checksums."""
    whole, rest = divmod(length, BLOCK)
    t0, t1, t2, t3 = _block_shift_tables()
    for block in blocks[:whole]:
        crc = t0[crc & 255] ^ t1[crc >> 8 & 255] ^ t2[crc >> 16 & 255] ^ t3[crc >> 24] ^ block
    return _shifted(crc, rest) ^ blocks[whole] if rest else crc


def _shifted(crc: int, length: int) -> int:
    """What a piece with this checksum adds to the checksum of a whole that goes on for `length`."""
    # A CRC32C is inverted before and after; without that, zeros only shift it.
    shifted: int = google_crc32c.extend(crc ^ 0xFFFFFFFF, _ZEROS[:length]) ^ 0xFFFFFFFF
    return shifted


@functools.cache
def _block_shift_tables() -> list[list[int]]:
    """`_shifted(crc, BLOCK)` for each value of each byte of `crc`. The shift is linear in bits."""
    tables = []
    for byte in range(4):
        table = [0]
        for bit in range(8):
            image = _shifted(1 << 8 * byte + bit, BLOCK)
            table += [value ^ image for value in table]
        tables.append(table)
    return tables
