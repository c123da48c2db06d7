"""The time that staleness, pruning and retry backoff go by."""

import time

from tffs._base.threads import Latch


class Clock:
    """The real clock. A fake one replaces all three methods."""

    def now_nanos(self) -> int:
        """Nanoseconds since the Unix epoch."""
        return time.time_ns()

    def monotonic(self) -> float:
        """Seconds from any origin, for ages. Setting the system's date does not move it."""
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        Latch().wait(seconds)
