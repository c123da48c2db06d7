"""Fetches small files before a program opens them, since each would cost it a round trip.

A program that reads a listed directory in order gets the next files. One that reads an eighth of
it within moments, in any order, gets the rest, once for each listing. The bytes wait in the block
cache, within its budget. What is kept here is which version the store had, and when.
"""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing, suppress
from itertools import accumulate, islice

from cachetools import LRUCache, TTLCache

from tffs._base.pool import Pool
from tffs._mount.inodes import Inodes, Node
from tffs._mount.tree import Shown, Tree

# For how long an early open may stand for the program's own, and so how old a file can be.
MAX_AGE_SECONDS = 2
# How many files are opened ahead after each of the first files in a row; the last from then on.
_DEPTHS = (0, 0, 4, 16, 64)
# How many runs of files, and how many directories, are followed at once.
_FOLLOWED = 8
_FEWEST_FOR_THE_REST = 16
_FIRST_BYTES = 256 << 10
_MOST_BYTES = 128 << 20  # Half of the cache's default budget.

_pool = Pool("tffs-mount", _DEPTHS[-1])


class Ahead:
    """Threads may share it."""

    def __init__(self, tree: Tree, inodes: Inodes) -> None:
        self._tree = tree
        self._inodes = inodes
        self._clock = tree.top.fs.clock
        self._lock = threading.Lock()  # Guards the three tables.
        # The file with which each recent run would go on, and how many files it has had.
        self._runs: LRUCache[str, int] = LRUCache(_FOLLOWED)
        # By directory, the files that were opened within moments of the first.
        self._opened: TTLCache[str, set[str]] = TTLCache(
            _FOLLOWED, MAX_AGE_SECONDS, self._clock.monotonic
        )
        # The time and the finding of each early open, oldest first.
        self._early: OrderedDict[str, tuple[float, Future[Shown | None]]] = OrderedDict()

    def peek(self, name: str) -> Shown | None:
        """What the early open of a file finds, if it has one that has begun."""
        with self._lock:
            self._expire()
            early = self._early.get(name)
        return early[1].result() if early and (early[1].running() or early[1].done()) else None

    def take(self, node: Node) -> Shown | None:
        """Hear that a file is being opened, and give what its early open found, if it had one."""
        if self._tree.top.fs.concurrency == 1:  # It is local, or gains nothing from threads.
            return None
        with self._lock:
            self._expire()
            early = self._early.pop(node.name, None)
            for other in self._next_in_order(node) or self._rest_of_directory(node):
                # To open an encoded file is to read all of it, for its size.
                if other.name not in self._early and not other.stat.is_encoded:
                    self._early[other.name] = self._clock.monotonic(), self._start(other)
        return None if early is None or early[1].cancel() else early[1].result()

    def _expire(self) -> None:
        oldest = self._clock.monotonic() - MAX_AGE_SECONDS
        while self._early and next(iter(self._early.values()))[0] < oldest:
            self._early.popitem(last=False)[1][1].cancel()

    def _next_in_order(self, node: Node) -> list[Node]:
        length = self._runs.pop(node.name, 0)
        if node.follower is not None:
            self._runs[node.follower] = length + 1
        return list(islice(self._followers(node), _DEPTHS[min(length, len(_DEPTHS) - 1)]))

    def _rest_of_directory(self, node: Node) -> Iterable[Node]:
        directory = self._inodes.current(node.name.rpartition("/")[0])
        if directory is None or not directory.files:
            return []
        opened = self._opened.setdefault(directory.name, set())
        opened.add(node.name)
        if len(opened) < max(_FEWEST_FOR_THE_REST, directory.files // 8):
            return []
        directory.files = 0
        rest = [other for other in self._followers(directory) if other.name not in opened]
        totals = accumulate(min(other.stat.length, _FIRST_BYTES) for other in rest)
        return [other for other, total in zip(rest, totals, strict=True) if total <= _MOST_BYTES]

    def _followers(self, node: Node) -> Iterator[Node]:
        while (follower := self._inodes.current(node.follower)) and not follower.stat.is_directory:
            yield (node := follower)

    def _start(self, node: Node) -> Future[Shown | None]:
        future: Future[Shown | None] = Future()

        def job() -> None:
            if not future.set_running_or_notify_cancel():
                return
            found = None
            with suppress(Exception):  # The program's own open meets it again.
                reader, stat = self._tree.open(node.name, node.stat)
                with closing(reader):
                    reader.read(0, _FIRST_BYTES)
                found = stat
            future.set_result(found)

        _pool.submit(job)
        return future
