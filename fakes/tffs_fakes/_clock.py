"""A clock that moves only when told to."""

from __future__ import annotations

import threading

from tffs import Clock

_NANOS = 10**9


class NowSecondsEnv(Clock):
    """A fake clock for `Env(clock=...)`. A retry's backoff advances it instead of waiting."""

    _lock = threading.RLock()  # On the class, so that instances pickle.

    def __init__(self, now: float = 1) -> None:
        self._nanos = round(now * _NANOS)

    def now_seconds(self) -> int:
        return self._nanos // _NANOS

    def set_now_seconds(self, now: float) -> None:
        with self._lock:
            self._nanos = round(now * _NANOS)

    def advance(self, seconds: float) -> None:
        if seconds < 0:
            raise ValueError(f"cannot advance by {seconds} s; use set_now_seconds to go back")
        with self._lock:
            self._nanos += round(seconds * _NANOS)

    def now_nanos(self) -> int:
        return self._nanos

    def monotonic(self) -> float:
        return self._nanos / _NANOS

    def sleep(self, seconds: float) -> None:
        self.advance(seconds)
