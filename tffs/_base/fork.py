"""Lets objects with locks or threads start afresh in a forked child."""

import os
import weakref


class ForkAware:
    """Has `_after_fork` called in each forked child, where no other thread survives."""

    def _watch_forks(self) -> None:
        _watching.add(self)

    def _after_fork(self) -> None:
        raise NotImplementedError


_watching: weakref.WeakSet[ForkAware] = weakref.WeakSet()


def _reset_all() -> None:
    for watcher in list(_watching):
        watcher._after_fork()


os.register_at_fork(after_in_child=_reset_all)
