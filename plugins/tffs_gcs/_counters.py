"""Running totals of requests, bytes and retries."""

import threading

from tffs._fork import ForkAware


class Counters(ForkAware):
    def __init__(self) -> None:
        self._totals = dict.fromkeys(("requests", "retries", "bytes_sent", "bytes_received"), 0)
        self._after_fork()
        self._watch_forks()

    def _after_fork(self) -> None:
        self._lock = threading.RLock()

    def add(self, name: str, amount: int = 1) -> None:
        with self._lock:
            self._totals[name] += amount

    def snapshot(self) -> dict[str, int]:
        return self._totals.copy()
