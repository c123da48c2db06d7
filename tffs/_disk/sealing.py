"""A data file is sealed before a program gets it, and is never written after that.

The seal is the file's read-only mode, which does not stop root or a descriptor that is already
open. So a writer holds a shared `flock` and only then looks at the mode, and whoever seals sets
the mode and then waits until no writer has the lock. A second mode records that the wait is
over, because programs then take locks of their own on the file, as HDF5 does.
"""

from __future__ import annotations

import fcntl
import os
import stat
import time

from tffs._base.threads import Latch
from tffs._disk import ledger

_LOOK_SECONDS = 0.005
_CLOSING, _FINAL = 0o500, 0o400


def is_sealed(data: os.stat_result) -> bool:
    return not data.st_mode & stat.S_IWUSR


def begin_writing(descriptor: int) -> bool:
    """False if the file is sealed. Either way, `end_writing` must follow."""
    return _try_lock(descriptor, fcntl.LOCK_SH) and not is_sealed(os.fstat(descriptor))


def end_writing(descriptor: int) -> None:
    """Close the descriptor. That alone would leave the lock to a child forked meanwhile."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_UN)
    finally:
        os.close(descriptor)


def seal(descriptor: int) -> bool:
    """True once the bytes are final. False if a writer has stalled, and may yet change them."""
    deadline = time.monotonic() + ledger.STALL_SECONDS
    while (mode := stat.S_IMODE(os.fstat(descriptor).st_mode)) != _FINAL:
        if mode != _CLOSING:
            os.fchmod(descriptor, _CLOSING)
        if _try_lock(descriptor, fcntl.LOCK_EX):
            fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.fchmod(descriptor, _FINAL)
            break
        if time.monotonic() > deadline:
            return False
        Latch().wait(_LOOK_SECONDS)  # No system call waits for a file lock and can also time out.
    return True


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
