"""The modelled network: latency, bandwidth and stragglers, all in real time."""

import itertools
import threading
import time
from dataclasses import dataclass

# A flow that fell behind may catch up by this many seconds, which absorbs late wake-ups.
_CATCH_UP = 0.02
_SLICE_SECONDS = 0.01
_FIRST_SLICE = 64 << 10
_LARGEST_SLICE = 4 << 20


@dataclass(frozen=True)
class NetworkModel:
    """Delays in seconds and rates in bytes a second. The default adds nothing."""

    latency: float = 0
    connection_rate: float | None = None
    total_rate: float | None = None
    per_listed_name: float = 0
    per_batch_call: float = 0
    stall_every: int | None = None
    stall_seconds: float = 0

    def __post_init__(self) -> None:
        for name in ("connection_rate", "total_rate", "stall_every"):
            value = getattr(self, name)
            if value is not None and value <= 0:
                raise ValueError(f"{name} must be positive or None, not {value!r}")

    @classmethod
    def in_region(cls) -> "NetworkModel":
        """A model of GCS as seen from a machine in the bucket's region."""
        return cls(
            latency=0.02,
            connection_rate=100e6,
            total_rate=1000e6,
            per_listed_name=50e-6,
            per_batch_call=0.001,
        )


class Link:
    """The line that all of one server's connections share. Thread-safe."""

    def __init__(self, model: NetworkModel) -> None:
        self.closed = threading.Event()
        self._lock = threading.Lock()
        self._free_at = 0.0
        self.use(model)

    def use(self, model: NetworkModel) -> None:
        self.model = model
        self._reads = itertools.count(1)

    def read_stall(self) -> float:
        """Count one media read, and return the seconds for which it stalls."""
        model = self.model
        if model.stall_every and next(self._reads) % model.stall_every == 0:
            return model.stall_seconds
        return 0

    def reserve(self, size: int, rate: float, now: float) -> float:
        """Queue `size` bytes on the line, and return when they will have passed."""
        with self._lock:
            self._free_at = max(self._free_at, now - _CATCH_UP / 4) + size / rate
            return self._free_at

    def wait_until(self, moment: float) -> None:
        seconds = moment - time.monotonic()
        if seconds > 0.1:
            if self.closed.wait(seconds):
                raise ConnectionAbortedError("the server is closing")
        elif seconds > 0:
            time.sleep(seconds)  # Much cheaper than waiting on an event.


class Flow:
    """Paces one body, which may start to travel at `start`."""

    def __init__(self, link: Link, start: float) -> None:
        self._link = link
        self._model = link.model
        self._due = start
        self._slice = _FIRST_SLICE // 2

    def next_slice(self) -> int:
        """The bytes to move next: few at first, so that they come early, then more."""
        self._slice = min(self._slice * 2, _LARGEST_SLICE)
        rate = self._model.connection_rate or self._model.total_rate
        return min(self._slice, max(1, int(rate * _SLICE_SECONDS))) if rate else self._slice

    def arrival(self, size: int) -> float:
        """Send `size` more bytes on their way, and return when they would arrive."""
        model, now = self._model, time.monotonic()
        if model.connection_rate:
            self._due = max(self._due, now - _CATCH_UP) + size / model.connection_rate
        shared = self._link.reserve(size, model.total_rate, now) if model.total_rate else 0
        return max(self._due, shared)

    def pass_bytes(self, size: int) -> None:
        """Wait until `size` more bytes would have arrived."""
        if size:
            self._link.wait_until(self.arrival(size))
