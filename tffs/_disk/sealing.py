"""A data file is sealed before a program gets it, and is never written after that.

The seal is the file's read-only mode, which does not stop root or a descriptor that is already
open. So a writer holds a shared `flock` and only then looks at the mode, and whoever seals sets
the mode and then waits until no writer has the lock. The lock is on the entry's head, because
programs take locks of their own on the data, as HDF5 does.
"""

from __future__ import annotations

import fcntl
import os
import stat
import time

from tffs._base.threads import Latch
from tffs._disk import ledger

_LOOK_SECONDS = 0.005


def is_sealed(data: os.stat_result) -> bool:
    return not data.st_mode & stat.S_IWUSR


def may_write(head_file: int, data_file: int) -> bool:
    """If True, the data is not sealed before `release`."""
    return _try_lock(head_file, fcntl.LOCK_SH) and not is_sealed(os.fstat(data_file))


def seal(head_file: int, data_file: int) -> bool:
    """True once the bytes are final. False if a writer has stalled, and may yet change them."""
    os.fchmod(data_file, 0o400)
    deadline = time.monotonic() + ledger.STALL_SECONDS
    while not _try_lock(head_file, fcntl.LOCK_EX):
        if time.monotonic() > deadline:
            return False
        Latch().wait(_LOOK_SECONDS)  # No system call waits for a file lock and can also time out.
    return True


def release(head_file: int) -> None:
    """Unlock and close it. Closing alone would leave the lock to a child forked meanwhile."""
    try:
        fcntl.flock(head_file, fcntl.LOCK_UN)
    finally:
        os.close(head_file)


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
