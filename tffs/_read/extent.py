"""The cache's unit: a run of neighbouring blocks, on its way or here."""

from __future__ import annotations

import time

from tffs._base.threads import Latch
from tffs._read.source import Fetch


class Extent:
    """The bytes of a file from `start`, a block's boundary, up to `end`.

    Once `done` is set, the first `good` bytes of `view` are final. The store sets `view` to None
    when it lets the memory go, so a reference to an extent keeps no bytes alive.
    """

    __slots__ = (
        "asked_at",
        "done",
        "end",
        "fetch",
        "good",
        "is_abandoned",
        "is_ahead",
        "name",
        "start",
        "view",
    )

    def __init__(self, name: str, start: int, end: int, *, is_ahead: bool = False) -> None:
        self.name = name
        self.start = start
        self.end = end
        self.is_ahead = is_ahead
        self.view: memoryview | None = None
        self.good = 0
        self.done = Latch()
        self.is_abandoned = False
        # Kept after a failure, which it can explain.
        self.fetch: Fetch | None = None
        self.asked_at = time.monotonic()

    def finish(self, good: int) -> None:
        if not self.done.is_set():
            self.good = good
            if self.start + good == self.end:
                self.fetch = None
            self.done.set()

    def abandon(self) -> None:
        """Give up a fetch that is under way. Whoever waits for it asks again."""
        if not self.done.is_set():
            self.is_abandoned = True
            fetch, self.fetch = self.fetch, None
            self.finish(0)
            if fetch is not None:
                fetch.cancel()

    def received(self) -> int | None:
        fetch = self.fetch
        return 0 if fetch is None else fetch.received()
