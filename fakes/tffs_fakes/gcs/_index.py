"""A sorted set of names that stays cheap to change at any size."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from itertools import chain

_CHUNK = 512
# Sorts after every legal name, since those are at most 1,024 bytes.
_LAST = "\U0010ffff" * 257


def past(prefix: str) -> str:
    """A string after all names that start with `prefix`, and before all later ones."""
    return prefix + _LAST


class NameIndex:
    """Code point order, which is also the order of UTF-8 bytes. Not thread-safe."""

    def __init__(self) -> None:
        # No chunk is empty, and _lasts[i] is _chunks[i][-1].
        self._chunks: list[list[str]] = []
        self._lasts: list[str] = []

    def add(self, name: str) -> None:
        """Add a name that is not there."""
        if not self._chunks:
            self._chunks, self._lasts = [[name]], [name]
            return
        at = min(bisect_left(self._lasts, name), len(self._lasts) - 1)
        chunk = self._chunks[at]
        insort(chunk, name)
        self._lasts[at] = chunk[-1]
        if len(chunk) > 2 * _CHUNK:
            self._chunks[at : at + 1] = chunk[:_CHUNK], chunk[_CHUNK:]
            self._lasts.insert(at, chunk[_CHUNK - 1])

    def remove(self, name: str) -> None:
        """Remove a name that is there."""
        at = bisect_left(self._lasts, name)
        chunk = self._chunks[at]
        del chunk[bisect_left(chunk, name)]
        if chunk:
            self._lasts[at] = chunk[-1]
        else:
            del self._chunks[at], self._lasts[at]

    def between(self, start: str, stop: str) -> Iterator[str]:
        """The names from `start` up to, and without, `stop`."""
        return chain.from_iterable(self._slices(start, stop))

    def under(self, prefix: str) -> Iterator[str]:
        return self.between(prefix, past(prefix))

    def _slices(self, start: str, stop: str) -> Iterator[list[str]]:
        for at in range(bisect_left(self._lasts, start), len(self._chunks)):
            chunk = self._chunks[at]
            yield chunk[bisect_left(chunk, start) : bisect_left(chunk, stop)]
            if chunk[-1] >= stop:
                return
