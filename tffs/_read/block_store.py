"""The block cache's storage: blocks, fetches under way, and the budget that covers both."""

from __future__ import annotations

import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable

from tffs._base.clock import Clock
from tffs._base.fork import ForkAware

# Tiny files cost more in bookkeeping than in bytes, so their number has a bound too.
_MAX_FILES = 1 << 16


class Fetch:
    """A run of neighbouring blocks on its way. One thread delivers; any may wait."""

    def __init__(self, filename: str, first: int, count: int, reserved: int, ahead: bool) -> None:
        self.filename = filename
        self.first = first
        self.end = first + count
        self.reserved = reserved
        self.ahead = ahead
        self.blocks: list[bytes] = []
        self.done = False
        # Whoever carries the fetch out may leave its request here for those who wait.
        self.request: object = None
        self._waiters: list[tuple[int, threading.Lock]] = []

    def deliver(self, block: bytes) -> None:
        self.blocks.append(block)
        if self._waiters:
            self._wake()

    def finish(self) -> None:
        """No more blocks will come, whether or not all have."""
        self.done = True
        self._wake()

    def wait(self, end: int, timeout: float) -> bool:
        """Wait for the blocks before index `end`, or for the finish. False on a timeout."""
        needed = min(end, self.end) - self.first
        signal = threading.Lock()
        signal.acquire()
        self._waiters.append((needed, signal))
        try:
            return self.done or len(self.blocks) >= needed or signal.acquire(timeout=timeout)
        finally:
            self._waiters.remove((needed, signal))

    def _wake(self) -> None:
        for needed, signal in self._waiters.copy():
            if self.done or len(self.blocks) >= needed:
                try:  # noqa: SIM105
                    signal.release()
                except RuntimeError:  # Already woken.
                    pass


class _File:
    __slots__ = ("blocks", "fetches")

    def __init__(self) -> None:
        self.blocks: dict[int, float] = {}  # When each was stored, oldest first.
        self.fetches: list[Fetch] = []


def _clears_if_interrupted(change: Callable[..., None]) -> Callable[..., None]:
    """Half a change would break the store's invariants for good; an empty store keeps them."""

    def guarded(store: BlockStore, *arguments: object) -> None:
        try:
            change(store, *arguments)
        except BaseException:
            store._clear()
            raise

    return guarded


class BlockStore(ForkAware):
    """Blocks by file name and index. Threads may share it.

    A reader `claim`s the blocks that it misses, fetches them, and `release`s the fetch once it
    has used them. Until then other readers `find` the fetch and share it.
    """

    # Guarded by _lock, which is never held while fetching or waiting:
    # - _stored_bytes is the total length of _blocks, which is in order of last use.
    # - _reserved_bytes is the total of _fetches, and _ahead_bytes of the read-ahead among them.
    # - The two totals together are within max_bytes whenever there is a block to evict.
    # - A block is in _blocks or in one of _fetches, never both, so it is fetched once.
    # - _files has an entry just while the file has a block or a fetch.

    def __init__(self, block_size: int, max_bytes: int, max_staleness: float, clock: Clock) -> None:
        self.block_size = block_size
        self.max_bytes = max_bytes
        self._max_staleness = max_staleness
        self._clock = clock
        self._counts = dict.fromkeys(("hits", "misses", "evictions", "bytes_fetched"), 0)
        self._released: deque[tuple[Fetch, bool]] = deque()
        self._lock = threading.Lock()
        self._clear()
        self._watch_forks()

    def _clear(self) -> None:
        self._blocks: OrderedDict[tuple[str, int], bytes] = OrderedDict()
        self._files: dict[str, _File] = {}
        self._fetches: dict[Fetch, None] = {}  # A set in order of claim.
        self._stored_bytes = self._reserved_bytes = self._ahead_bytes = 0

    def _after_fork(self) -> None:
        fetches = list(self._fetches)
        if self._lock.locked():  # Another thread was in the middle of a change.
            self._clear()
        self._lock = threading.Lock()
        for fetch in fetches:
            fetch.request = None
            self.release(fetch)

    def find(self, filename: str, first: int, end: int) -> list[bytes] | Fetch | None:
        """The cached blocks from `first` up to a gap or `end`; else the fetch that has `first`."""
        with self._lock:
            if self._max_staleness:
                self._drop_if_stale(filename)
            found = []
            for index in range(first, end):
                block = self._blocks.get((filename, index))
                if block is None:
                    break
                self._blocks.move_to_end((filename, index))
                found.append(block)
            if found:
                self._counts["hits"] += len(found)
                return found
            file = self._files.get(filename)
            for fetch in file.fetches if file else ():
                if fetch.first <= first < fetch.end:
                    return fetch
            return None

    def has(self, filename: str, index: int) -> bool:
        with self._lock:
            self._drop_if_stale(filename)
            return (filename, index) in self._blocks

    def last_index(self, filename: str) -> int:
        """The index of the file's last cached block that holds bytes, or -1."""
        with self._lock:
            file = self._files.get(filename)
            return max(file.blocks, default=-1) if file else -1

    def next_missing(self, filename: str, first: int, end: int) -> int:
        """The first block from `first` that is neither cached nor on its way, or `end`."""
        with self._lock:
            file = self._files.get(filename)
            while file and first < end:
                if first in file.blocks:
                    first += 1
                elif fetch := next((f for f in file.fetches if f.first <= first < f.end), None):
                    first = fetch.end
                else:
                    break
            return min(first, end)

    def claim(
        self, filename: str, first: int, end: int, size: int = 0, *, ahead_limit: int | None = None
    ) -> Fetch | None:
        """Take on the missing blocks from `first`, up to `end` or one that is not missing.

        `size` is the file's length; room is made at once for what lies within it. With
        `ahead_limit` the fetch is read-ahead, which is refused if all read-ahead together would
        pass that many bytes. Also None if block `first` is no longer missing.
        """
        with self._lock:
            self._settle_released()
            file = self._files.get(filename) or _File()
            for other in file.fetches:
                if other.end > first:
                    end = min(end, other.first)
            if file.blocks:
                end = next((index for index in range(first, end) if index in file.blocks), end)
            reserved = max(0, min(end * self.block_size, size) - first * self.block_size)
            if end <= first:
                return None
            if ahead_limit is not None and self._ahead_bytes + reserved > ahead_limit:
                return None
            fetch = Fetch(filename, first, end - first, reserved, ahead_limit is not None)
            self._files[filename] = file
            self._fetches[fetch] = None
            self._reserved_bytes += reserved
            self._ahead_bytes += reserved * fetch.ahead
            self._counts["misses"] += end - first
            file.fetches.append(fetch)  # Last, as Ctrl-C strikes only at calls.
            self._evict()
            return fetch

    def release(self, fetch: Fetch, *, keep: bool = True, wait: bool = True) -> None:
        """End a fetch. Its blocks are cached if `keep`, unless the file was removed meanwhile.

        Without `wait`, a busy store does that at its next claim. This is for closing a dropped
        file, which the garbage collector may do on a thread that holds the lock.
        """
        self._released.append((fetch, keep))
        if wait or not self._lock.locked():
            with self._lock:  # Ctrl-C just after a bare `acquire` would leave it held.
                self._settle_released()
        fetch.finish()

    def insert(self, filename: str, first: int, blocks: list[bytes]) -> None:
        """Cache blocks that came without a claim, as those of an open do."""
        with self._lock:
            file = self._files.get(filename) or _File()
            self._counts["misses"] += len(blocks)
            self._counts["bytes_fetched"] += sum(map(len, blocks))
            missing = [
                (index, block)
                for index, block in enumerate(blocks, first)
                if index not in file.blocks
                and not any(fetch.first <= index < fetch.end for fetch in file.fetches)
            ]
            self._store(filename, missing)
            self._evict()

    def remove_file(self, filename: str) -> None:
        with self._lock:
            self._remove(filename)

    def flush(self) -> None:
        with self._lock:
            self._clear()

    def prune(self) -> None:
        """Drop every file that has a stale block."""
        with self._lock:
            for filename in list(self._files):
                self._drop_if_stale(filename)

    @property
    def stored_bytes(self) -> int:
        return self._stored_bytes

    def counters(self) -> dict[str, int]:
        with self._lock:
            counts = {**self._counts, "bytes": self._stored_bytes + self._reserved_bytes}
        return {f"cache_{name}": count for name, count in counts.items()}

    @_clears_if_interrupted
    def _settle_released(self) -> None:
        while self._released:
            fetch, keep = self._released.popleft()
            if fetch in self._fetches:
                blocks = fetch.blocks.copy()
                self._counts["bytes_fetched"] += sum(map(len, blocks))
                if keep:
                    self._store(fetch.filename, enumerate(blocks, fetch.first))
                self._forget(fetch)
                self._evict()

    @_clears_if_interrupted
    def _store(self, filename: str, blocks: Iterable[tuple[int, bytes]]) -> None:
        now = self._clock.monotonic()
        file = self._files.get(filename) or _File()
        for index, block in blocks:
            if block:
                self._files[filename] = file
                self._blocks[filename, index] = block
                file.blocks[index] = now
                self._stored_bytes += len(block)

    def _forget(self, fetch: Fetch) -> None:
        del self._fetches[fetch]
        self._reserved_bytes -= fetch.reserved
        self._ahead_bytes -= fetch.reserved * fetch.ahead
        file = self._files[fetch.filename]
        file.fetches.remove(fetch)
        if not file.blocks and not file.fetches:
            del self._files[fetch.filename]

    def _drop_block(self, filename: str, index: int) -> None:
        self._stored_bytes -= len(self._blocks.pop((filename, index)))
        file = self._files[filename]
        del file.blocks[index]
        if not file.blocks and not file.fetches:
            del self._files[filename]

    @_clears_if_interrupted
    def _evict(self) -> None:
        while self._blocks and (
            self._stored_bytes + self._reserved_bytes > self.max_bytes
            or len(self._files) > _MAX_FILES
        ):
            self._drop_block(*next(iter(self._blocks)))
            self._counts["evictions"] += 1

    @_clears_if_interrupted
    def _remove(self, filename: str) -> None:
        if file := self._files.get(filename):
            for index in list(file.blocks):
                self._drop_block(filename, index)
            for fetch in file.fetches.copy():
                self._forget(fetch)

    def _drop_if_stale(self, filename: str) -> None:
        file = self._files.get(filename)
        if self._max_staleness and file and file.blocks:
            age = self._clock.monotonic() - next(iter(file.blocks.values()))
            if age > self._max_staleness:
                self._remove(filename)
