"""Says whether the disk tier is on for an open. The rest of the package loads only if it is."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from tffs._base.clock import Clock
from tffs._disk import settings

if TYPE_CHECKING:
    from tffs._disk.catalog import Catalog
    from tffs._disk.directory import Directory


class Demand(NamedTuple):
    """An open that wants its file on disk, whether the tier is on or not."""

    directory: Directory
    is_forced: bool = False
    """Whether to store the file even past the limit."""
    listed_version: str | None = None
    """The version that a listing has just shown, which then needs no request of its own."""
    is_settled: bool = False
    """Whether it stays in a full cache at once, rather than after a newcomer's trial."""


class _ThreadState(threading.local):
    demand: Demand | None = None


this_thread = _ThreadState()


@contextmanager
def demanding(demand: Demand) -> Iterator[None]:
    """A block whose opens, on this thread and of any plugin, go by `demand`."""
    outer, this_thread.demand = this_thread.demand, demand
    try:
        yield
    finally:
        this_thread.demand = outer


class Tier:
    """One plugin's disk tier, as the environment set it when the plugin was made."""

    def __init__(self, clock: Clock) -> None:
        self.counts = Counter(disk_hits=0, disk_misses=0, disk_bytes_read=0, disk_bytes_written=0)
        self._clock = clock
        self._configured: Catalog | None = None
        if (parent := settings.configured_directory()) is not None:
            from tffs._disk.directory import directory_at

            self._configured = self._catalog_for(Demand(directory_at(parent)))

    def turn_off(self) -> None:
        self._configured = None

    def current(self) -> Catalog | None:
        demand = this_thread.demand
        return self._configured if demand is None else self._catalog_for(demand)

    def _catalog_for(self, demand: Demand) -> Catalog:
        from tffs._disk.cache import DiskCache
        from tffs._disk.catalog import Catalog

        return Catalog(DiskCache(demand, self._clock, self.counts))
