"""Shares the read-ahead half of the budget among the readers that are going forward."""

from __future__ import annotations

import time

from tffs._read.block_store import BlockStore
from tffs._read.buffers import KIB, MIB
from tffs._read.extent import Extent

# With the cache off nothing is kept, but half of this much may still be on its way.
_TRANSIT_BUDGET = 128 * MIB
_MAX_WINDOW = 128 * MIB
_IDLE_SECONDS = 1.0
# Taking read-ahead from an idle reader may waste it, so only this share of what is read may be.
_WASTE = 1 / 16


class Streams:
    """A stream is known by its list of pinned extents.

    The fields are only estimates, so threads update them without a lock.
    """

    def __init__(self, store: BlockStore) -> None:
        self._store = store
        budget = store.max_bytes or _TRANSIT_BUDGET
        # The other half stays free for cached blocks and for reads that someone waits for.
        self.ahead_limit = budget // 2
        self._max_window = min(budget * 3 // 8, _MAX_WINDOW)
        most = min(max(budget // 64, 256 * KIB), 4 * MIB)
        self.max_range = max(1, most // store.block_size) * store.block_size
        self._seen_at: dict[int, tuple[float, list[Extent]]] = {}
        self._active = 0
        self._next_count = 0.0
        self._may_waste = 0.0
        # If the last file was streamed from end to end, how far the next may be read ahead at once.
        self.last_streamed = 0

    def window_for(self, pins: list[Extent], is_certain: bool) -> int:
        """Note that a stream is active, and give the bytes that it may have ahead.

        It may have more if it `is_certain` that they will be read and then stay cached.
        """
        now = time.monotonic()
        seen = self._seen_at.get(id(pins))
        self._seen_at[id(pins)] = now, pins
        if now > self._next_count:
            self._next_count = now + _IDLE_SECONDS / 4
            self._active = len(self._seen_at) - len(self._idle(now))
        elif seen is None or now - seen[0] > _IDLE_SECONDS:
            self._active += 1
        most = _MAX_WINDOW if is_certain else self._max_window
        return min(most, self.ahead_limit // max(1, min(self._active, len(self._seen_at))))

    def leave(self, pins: list[Extent]) -> None:
        self._seen_at.pop(id(pins), None)

    def note_read(self, size: int) -> None:
        self._may_waste = min(self._may_waste + size * _WASTE, self.ahead_limit)

    def reclaim(self, size: int) -> bool:
        """Unpin the farthest read-ahead of the streams that are idle longest, to make room."""
        wanted = self._store.ahead_bytes + size - self.ahead_limit
        if wanted <= 0 or self._may_waste < max(size, self.max_range):
            return False
        for _, pins in sorted(self._idle(time.monotonic()), key=lambda seen: seen[0]):
            for extent in reversed(pins.copy()):
                if wanted <= 0 or self._may_waste <= 0:
                    return wanted <= 0
                if extent.is_ahead:
                    unpin(self._store, pins, extent, keep=True)
                    wanted -= extent.end - extent.start
                    self._may_waste -= extent.end - extent.start
        return wanted <= 0

    def _idle(self, now: float) -> list[tuple[float, list[Extent]]]:
        return [seen for seen in self._seen_at.copy().values() if now - seen[0] > _IDLE_SECONDS]


def unpin(store: BlockStore, pins: list[Extent], extent: Extent, *, keep: bool) -> None:
    store.release(extent, keep=keep)
    try:  # noqa: SIM105
        pins.remove(extent)
    except ValueError:  # Its owner and a stream that needs the room may both be here.
        pass
