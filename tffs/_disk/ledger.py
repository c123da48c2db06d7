"""The ledger file: how many bytes each shard holds, and signs of life from downloads."""

from __future__ import annotations

import os
import struct
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from tffs._base.threads import Latch
from tffs._disk.directory import Directory

SHARDS = 64
UNKNOWN = -1
# Where the parts of the file start. The ghosts belong to eviction.
_TURN_AT, _TOTALS_AT, _PULSES_AT, GHOSTS_AT = 0, 8, 1024, 4096
_TOTALS = struct.Struct(f"<2q{SHARDS}q")
_PULSES = (GHOSTS_AT - _PULSES_AT) // 4
# A process that holds a lock and shows no progress for this long is taken to be stopped.
STALL_SECONDS = 2.0


@dataclass
class Totals:
    admitted: int = 0
    """The bytes ever stored. It is the clock by which an entry counts as new."""
    next_shard: int = 0
    """Where eviction looks next."""
    shards: list[int] = field(default_factory=lambda: [UNKNOWN] * SHARDS)
    """Charged before each write, and corrected whenever the shard is scanned."""

    @property
    def used(self) -> int:
        return sum(self.shards) + self.shards.count(UNKNOWN)


@contextmanager
def updating(directory: Directory) -> Iterator[Totals]:
    """The totals, for this thread alone to change. Lost or damaged ones start as unknown."""
    with directory.turn():  # A file lock belongs to the whole process.
        lock = _lock(directory)
        try:
            totals = _read(directory)
            try:
                yield totals
            finally:
                body = _TOTALS.pack(totals.admitted, totals.next_shard, *totals.shards)
                directory.write_ledger(body + _seal(body), _TOTALS_AT)
        finally:
            directory.unlock(lock)


def _lock(directory: Directory) -> int:
    """Take the lock that the file names. If its holder is stopped, name the next one."""
    pause, seen, since = 1e-4, b"", 0.0
    while True:
        page = os.pread(directory.ledger, _PULSES_AT, _TURN_AT)
        number = int.from_bytes(page[:2], "little")
        if directory.try_lock(number):
            return number
        if page != seen or not since:
            seen, since = page, time.monotonic()
        elif time.monotonic() - since > STALL_SECONDS:
            directory.attach()
            directory.write_ledger(((number + 1) & 0xFFFF).to_bytes(2, "little"), _TURN_AT)
        # No system call waits for a file lock and can also time out.
        Latch().wait(pause)
        pause = min(2 * pause, 0.005)


def _read(directory: Directory) -> Totals:
    stored = os.pread(directory.ledger, _TOTALS.size + 4, _TOTALS_AT)
    body = stored[: _TOTALS.size]
    if stored[_TOTALS.size :] != _seal(body):
        return Totals()
    admitted, next_shard, *shards = _TOTALS.unpack(body)
    return Totals(admitted, next_shard, shards)


def _seal(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(4, "little")


def beat(directory: Directory, lock: int) -> None:
    """Show those who wait for a lock that its holder's download moves."""
    directory.write_ledger(os.urandom(4), _pulse_at(lock))


def pulse(directory: Directory, lock: int) -> bytes:
    """A value that changes with each `beat`."""
    return os.pread(directory.ledger, 4, _pulse_at(lock))


def _pulse_at(lock: int) -> int:
    return _PULSES_AT + 4 * (zlib.crc32(lock.to_bytes(8, "little")) % _PULSES)
