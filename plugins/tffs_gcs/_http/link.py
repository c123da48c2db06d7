"""Notices a slow link that is full, where more downloads at once only delay other requests."""

from __future__ import annotations

MOST_CONNECTIONS = 64
# A shorter download says more about latency than about the link.
MIN_SAMPLE_BYTES = 128 << 10
# Where one connection can do this, the queue that many of them make is short.
_FAST_BYTES_PER_SECOND = 10e6
# A download that gets less than this share of the best rate is competing with the others.
_CROWDED = 0.7


class Link:
    def __init__(self) -> None:
        self.useful_connections = MOST_CONNECTIONS
        self._best_rate = 0.0

    def note_download(self, rate: float, at_once: int) -> None:
        """`rate` is in bytes a second, and `at_once` counts the transfers that ran, itself too."""
        # A lone download shows what the link can do now, so it may lower the best rate.
        best = self._best_rate = max(rate, self._best_rate / (2 if at_once == 1 else 1))
        if best > _FAST_BYTES_PER_SECOND:
            self.useful_connections = MOST_CONNECTIONS
        elif at_once > 1 and rate < _CROWDED * best:
            filling = at_once * rate / best  # This many at the best rate would move as much.
            self.useful_connections = min(max(2, round(2 * filling)), MOST_CONNECTIONS)
        elif at_once > 1:
            self.useful_connections = min(2 * self.useful_connections, MOST_CONNECTIONS)
