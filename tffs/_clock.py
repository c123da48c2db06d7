"""The time that staleness, pruning and retry backoff go by."""

import time

from tffs._parallel import POLL_SECONDS, raise_if_cancelled


class Clock:
    """The real clock. A fake one replaces all three methods."""

    def now_nanos(self) -> int:
        """Nanoseconds since the Unix epoch."""
        return time.time_ns()

    def monotonic(self) -> float:
        """Seconds from any origin, for ages. Setting the system's date does not move it."""
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            raise_if_cancelled()
            time.sleep(min(left, POLL_SECONDS))
