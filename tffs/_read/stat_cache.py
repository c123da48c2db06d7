"""A cache of facts that go out of date, such as the stats of files."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import Generic, NamedTuple, TypeVar

from cachetools import LRUCache

from tffs._base.clock import Clock
from tffs._base.fork import ForkAware

V = TypeVar("V")

_MAX_TOMBSTONES = 4096


class Moment(NamedTuple):
    """When a fact was asked for. Its age counts from here, and a later delete outranks it."""

    time: float
    deletes: int


class ExpiringLRUCache(ForkAware, Generic[V]):
    """Entries live while at most `max_age` seconds old. Threads may share it.

    `max_age` 0 stores nothing, and `max_entries` 0 is unlimited.
    """

    def __init__(self, max_age: float, max_entries: int, clock: Clock) -> None:
        self._max_age = max_age
        self._max_entries = max_entries or float("inf")
        self._clock = clock
        self._deletes = 0
        # Deletes wait here for whoever has the lock. A dropped writer deletes from the garbage
        # collector, which may run on a thread that already holds it.
        self._doomed: deque[str] = deque()
        self._after_fork()
        self._watch_forks()

    def _after_fork(self) -> None:
        self._lock = threading.Lock()
        self._reset()

    def _reset(self) -> None:
        self._entries: LRUCache[str, tuple[float, V]] = LRUCache(self._max_entries)
        self._forget_tombstones()

    def _forget_tombstones(self) -> None:
        self._deletes += 1
        self._tombstones: dict[str, int] = {}  # The value of _deletes after each key's last one.
        self._trusted_from = self._deletes

    def now(self) -> Moment:
        """Call this before asking the store, and pass the result to `insert`."""
        with self._lock:
            self._apply_deletes()
            return Moment(self._clock.monotonic(), self._deletes)

    def insert(self, entries: Iterable[tuple[str, V]], asked: Moment) -> None:
        """Store entries, but for those that were deleted after they were `asked` for."""
        if not self._max_age:
            return
        with self._lock:
            self._apply_deletes()
            if asked.deletes < self._trusted_from:
                return
            try:
                for key, value in entries:
                    if self._tombstones.get(key, 0) <= asked.deletes:
                        self._entries[key] = (asked.time, value)
            except BaseException:  # Ctrl-C may have left the LRUCache half changed.
                self._reset()
                raise

    def lookup(self, key: str, max_age: float | None = None) -> V | None:
        """A live entry, or with `max_age` one that young. A hit renews recency, not age."""
        with self._lock:
            self._apply_deletes()
            entry = self._entries.get(key)
        limit = self._max_age if max_age is None else max_age
        if entry is None or self._clock.monotonic() - entry[0] > limit:
            return None
        return entry[1]

    def lookup_or_compute(self, key: str, compute: Callable[[], V | None]) -> V | None:
        """A live entry, else a new one. None and errors are not stored.

        Unlike TensorFlow's, this holds no lock while computing, so stats run in parallel.
        """
        value = self.lookup(key)
        if value is None:
            asked = self.now()
            value = compute()
            if value is not None:
                self.insert([(key, value)], asked)
        return value

    def delete(self, key: str) -> bool:
        """Drop an entry, and say whether there was one."""
        was_there = key in self._entries
        self._doomed.append(key)
        if not self._lock.locked():
            with self._lock:
                self._apply_deletes()
        return was_there

    def clear(self) -> None:
        with self._lock:
            self._reset()

    def _apply_deletes(self) -> None:
        while self._doomed:
            key = self._doomed[0]
            self._entries.pop(key, None)
            if len(self._tombstones) >= _MAX_TOMBSTONES:
                self._forget_tombstones()
            self._deletes += 1
            self._tombstones[key] = self._deletes
            self._doomed.popleft()  # Only now, so that Ctrl-C cannot lose a delete.
