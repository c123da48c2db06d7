"""Shares the read-ahead part of the budget among the readers that are going forward."""

from __future__ import annotations

import time

from tffs._read.block_store import BlockStore, Fetch
from tffs_gcs._settings import KIB, MIB

# With the cache off nothing is kept, but this much may still be on its way.
_TRANSIT_BUDGET = 128 * MIB
_MAX_WINDOW = 128 * MIB
_IDLE_SECONDS = 1.0


class Streams:
    """Its fields are only estimates, so threads update them without a lock."""

    def __init__(self, store: BlockStore) -> None:
        self._store = store
        budget = store.max_bytes or _TRANSIT_BUDGET
        # The other half stays free for cached blocks and for reads that someone waits for.
        self.ahead_limit = budget // 2
        self._max_window = min(budget * 3 // 8, _MAX_WINDOW)
        self.max_range = min(max(budget // 64, 256 * KIB), 4 * MIB)
        self._active: dict[int, tuple[float, list[Fetch]]] = {}
        self._next_sweep = 0.0
        # Real seconds until a range's first byte, leaning towards the slow ones.
        self.typical_wait = 0.0
        # When the newest of the completed ranges had been asked for.
        self.newest_completed = 0.0

    def window_for(self, fetches: list[Fetch], is_certain: bool) -> int:
        """Note that the owner of `fetches` is active, and give the bytes it may have ahead.

        It may have more if it `is_certain` that they will be read and then stay cached.
        """
        now = time.monotonic()
        if now > self._next_sweep:
            self._next_sweep = now + _IDLE_SECONDS / 4
            self._release_idle(now, but=fetches)
        self._active[id(fetches)] = now, fetches
        most = _MAX_WINDOW if is_certain else self._max_window
        return min(most, self.ahead_limit // max(1, len(self._active)))

    def leave(self, fetches: list[Fetch]) -> None:
        self._active.pop(id(fetches), None)

    def note_wait(self, seconds: float) -> None:
        weight = 0.25 if seconds > self.typical_wait else 0.05
        self.typical_wait += (seconds - self.typical_wait) * (weight if self.typical_wait else 1)

    def _release_idle(self, now: float, but: list[Fetch]) -> None:
        """Turn read-ahead that nobody comes for into ordinary blocks, which can be evicted."""
        for seen, fetches in self._active.copy().values():
            waiting = fetches.copy()
            if fetches is not but and now - seen > _IDLE_SECONDS and all(f.done for f in waiting):
                self.leave(fetches)
                for fetch in waiting:
                    self._store.release(fetch)
