"""Decides what to fetch for a handle: the blocks that a read misses, and read-ahead."""

from __future__ import annotations

from contextlib import suppress

from tffs._read.block_store import Fetch
from tffs_gcs._api.retry import Transient
from tffs_gcs._read.memory import reuse_freed_blocks
from tffs_gcs._read.ranges import RangeRequest, Source, wait_for_blocks
from tffs_gcs._settings import KIB, MIB

# Read-ahead starts once this much was read in a row, and then is _GROWTH times as much.
_MIN_STREAK = 128 * KIB
_GROWTH = 4
_MIN_RANGE = 1 * MIB
_RANGES_PER_WINDOW = 16


class Cursor:
    """Follows one run of reads. For one thread at a time. All positions are block indexes."""

    def __init__(self, source: Source, limit: int, position: int = -2) -> None:
        """Nothing is fetched at or past `limit`. The blocks before `position` count as read."""
        self._source = source
        self._store = store = source.client.session.cache._store
        self._streams = source.client.session.streams
        self._limit = limit
        self._oversized = source.version.size > store.max_bytes
        self.fetches: list[Fetch] = []
        self._run_start = 0  # Where the unbroken run of reads began.
        self._position = position  # After the last block read.
        self._frontier = 0  # All blocks from the reader up to here are cached or asked for.
        self._ahead = 0  # How many blocks to fetch beyond the present read.
        self._keep = True

    def continues(self, first: int) -> bool:
        return self._position - 1 <= first <= self._position

    def begin(self, first: int, end: int) -> None:
        """Start a read of the blocks from `first` up to `end`."""
        if not self.continues(first):
            if self.fetches and not self._position < first < self._frontier:
                self.stop()
            self._run_start = self._frontier = first
        block_size = self._store.block_size
        streaming = (first - self._run_start) * block_size >= _MIN_STREAK
        self._ahead = _GROWTH * (end - self._run_start) if streaming else 0
        self._position = end
        # A pass through an object that cannot fit must not push out all that can.
        passing = streaming or (end - first) * block_size > self._streams.max_range
        self._keep = not (self._oversized and passing)

    def start_early(self, first: int, end: int) -> None:
        """Send the requests that `take` would, without waiting for them."""
        with suppress(Transient):  # `take` meets it again, inside the retry loop.
            self._read_ahead(first, end)

    def take(self, first: int, end: int) -> list[bytes]:
        """One or more blocks from `first`, up to `end`."""
        blocks = self._source.client.retrier.run(
            self._source.name.path, lambda _: self._attempt(first, end)
        )
        used = first + len(blocks)
        for fetch in [fetch for fetch in self.fetches if fetch.end <= used]:
            self._release(fetch, self._keep)
        if not self.fetches:
            self._streams.leave(self.fetches)
        return blocks

    def stop(self) -> None:
        """Cancel the read-ahead. Safe even in the garbage collector."""
        self._streams.leave(self.fetches)
        while self.fetches:
            fetch = self.fetches.pop()
            if isinstance(fetch.request, RangeRequest):
                fetch.request.cancel()
            self._store.release(fetch, keep=self._keep, wait=False)
        self._frontier = 0

    def _attempt(self, first: int, end: int) -> list[bytes]:
        most = self._blocks_in(self._streams.max_range)
        stalls = 0
        while True:
            self._read_ahead(first, end)
            found = self._store.find(self._source, first, min(end, first + most))
            if isinstance(found, list):
                return found
            if found is None:  # There was no room for read-ahead, or it was evicted.
                self._frontier = first
                self._launch(first, min(end, first + most), ahead_limit=None)
                continue
            if blocks := wait_for_blocks(found, first, end, stalls):
                return blocks
            is_stalled = not found.done
            stalls += is_stalled
            is_mine = found in self.fetches
            self._release(found, self._keep)
            self._frontier = first
            if is_stalled:
                self._ask_again(first, found.end)
            elif is_mine and isinstance(found.request, RangeRequest):
                found.request.raise_failure()

    def _ask_again(self, first: int, end: int) -> None:
        """Everything waits for these blocks now, so they go over several connections."""
        step = self._blocks_in(_MIN_RANGE // 2)
        for start in range(first, end, step):
            self._launch(start, min(start + step, end), self._streams.ahead_limit)

    def _read_ahead(self, first: int, end: int) -> None:
        """Ask for the rest of this read and for what should follow it, in parallel ranges."""
        wanted = min(end + self._ahead, self._limit)
        if self._frontier >= wanted:
            return
        is_certain = wanted == end and not self._oversized
        window = self._streams.window_for(self.fetches, is_certain) // self._store.block_size
        horizon = min(wanted, first + window)
        reuse_freed_blocks()
        smallest = min(self._blocks_in(_MIN_RANGE), max(1, window // 2))
        step = max(smallest, (horizon - first) // _RANGES_PER_WINDOW)
        step = min(step, self._blocks_in(self._streams.max_range))
        while True:
            start = self._store.next_missing(self._source, max(first, self._frontier), horizon)
            self._frontier = max(self._frontier, start)
            stop = min(start + step, horizon)
            # A sliver at the window's moving edge waits until a whole range fits.
            is_sliver = stop - start < step and stop != self._limit and not start < end <= stop
            if start >= horizon or (is_sliver and start > first):
                return
            if not self._launch(start, stop, self._streams.ahead_limit):
                return

    def _launch(self, first: int, end: int, ahead_limit: int | None) -> bool:
        source = self._source
        fetch = self._store.claim(source, first, end, source.version.size, ahead_limit=ahead_limit)
        if fetch is None:
            return False
        self.fetches.append(fetch)
        try:
            RangeRequest(source, fetch)
        except BaseException:
            self._release(fetch, keep=False)
            raise
        return True

    def _release(self, fetch: Fetch, keep: bool) -> None:
        if fetch in self.fetches:
            self.fetches.remove(fetch)
            if isinstance(fetch.request, RangeRequest):
                fetch.request.cancel()
        self._store.release(fetch, keep=keep)

    def _blocks_in(self, size: int) -> int:
        return max(1, size // self._store.block_size)
