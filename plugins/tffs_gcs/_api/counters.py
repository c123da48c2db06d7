"""Running totals of requests, bytes and retries."""


class Counters:
    """It has no lock, for the I/O thread must never wait for one. The GIL keeps `+=` whole."""

    def __init__(self) -> None:
        self._totals = dict.fromkeys(("requests", "retries", "bytes_sent", "bytes_received"), 0)

    def add(self, name: str, amount: int = 1) -> None:
        self._totals[name] += amount

    def snapshot(self) -> dict[str, int]:
        return self._totals.copy()
