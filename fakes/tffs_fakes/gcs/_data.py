"""Object contents as lists of shared pieces, with checksums computed on demand."""

import base64
import ctypes
import hashlib
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import accumulate

import google_crc32c

Piece = bytes | memoryview

# CRC32C's polynomial, and the polynomials 1 and x^8, all with their bits reversed.
_POLYNOMIAL = 0x82F63B78
_ONE = 1 << 31
_X8 = _ONE >> 8


class Data:
    """Immutable bytes. Joining and slicing copy nothing."""

    __slots__ = ("_crc", "_crc32c", "_ends", "_md5", "pieces", "size")

    def __init__(self, pieces: Iterable[Piece], crc: int | None = None) -> None:
        self.pieces = tuple(piece for piece in pieces if len(piece))
        self._ends = tuple(accumulate(map(len, self.pieces)))
        self.size = self._ends[-1] if self._ends else 0
        self._crc = crc
        self._crc32c = ""
        self._md5: str | None = None

    @classmethod
    def join(cls, parts: Sequence["Data"]) -> "Data":
        crc = 0
        for part in parts:
            crc = _combine(crc, part.crc(), part.size)
        return cls((piece for part in parts for piece in part.pieces), crc)

    def slice(self, start: int, stop: int) -> list[Piece]:
        views: list[Piece] = []
        index = bisect_right(self._ends, start)
        while start < stop:
            piece, end = self.pieces[index], self._ends[index]
            begin = end - len(piece)
            views.append(memoryview(piece)[start - begin : stop - begin])
            start, index = end, index + 1
        return views

    def to_bytes(self) -> bytes:
        return b"".join(self.pieces)

    def crc(self) -> int:
        if self._crc is None and len(self.pieces) == 1:
            self._crc = _crc_of(self.pieces[0])
        if self._crc is None:
            distinct = {id(piece): piece for piece in self.pieces}
            crcs = {key: _crc_of(piece) for key, piece in distinct.items()}
            crc = 0
            for piece in self.pieces:
                crc = _combine(crc, crcs[id(piece)], len(piece))
            self._crc = crc
        return self._crc

    def crc32c(self) -> str:
        """The CRC32C as GCS writes it."""
        if not self._crc32c:
            self._crc32c = base64.b64encode(self.crc().to_bytes(4, "big")).decode()
        return self._crc32c

    def md5(self, up_to: int | None = None) -> str | None:
        """The MD5 as GCS writes it; None if that means hashing more than `up_to` bytes."""
        if self._md5 is None and (up_to is None or self.size <= up_to):
            digest = hashlib.md5(usedforsecurity=False)
            for piece in self.pieces:
                digest.update(piece)
            self._md5 = base64.b64encode(digest.digest()).decode()
        return self._md5


def flip_bit(pieces: Sequence[Piece]) -> list[Piece]:
    """The same bytes, but for one bit in the middle."""
    data = Data(pieces)
    middle = data.size // 2
    flipped = bytes([data.slice(middle, middle + 1)[0][0] ^ 1])
    return [*data.slice(0, middle), flipped, *data.slice(middle + 1, data.size)]


def _crc_of(piece: Piece) -> int:
    # Older google-crc32c refuses a memoryview, but takes a ctypes array over the same memory.
    if isinstance(piece, memoryview) and not piece.readonly:
        return int(google_crc32c.value((ctypes.c_ubyte * len(piece)).from_buffer(piece)))
    return int(google_crc32c.value(bytes(piece)))


def _combine(first: int, second: int, second_size: int) -> int:
    """The CRC of two strings joined, from the CRC of each."""
    return _multiply(first, _shift(second_size)) ^ second if first else second


@lru_cache(maxsize=4096)
def _shift(size: int) -> int:
    """x to the power of 8 * size."""
    if size <= 1:
        return _X8 if size else _ONE
    half = _shift(size // 2)
    return _multiply(_multiply(half, half), _shift(size % 2))


def _multiply(a: int, b: int) -> int:
    product = 0
    for bit in range(31, -1, -1):
        if a >> bit & 1:
            product ^= b
        b = b >> 1 ^ _POLYNOMIAL if b & 1 else b >> 1
    return product
