"""The half-written local files that a killed process leaves behind."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable
from contextlib import suppress

from tffs._base.paths import is_temporary
from tffs._cli._places import Place

# A download that has written nothing for this long has run out of retries.
ABANDONED_SECONDS = 3600


def sweep(directories: Iterable[Place], idle_seconds: float, *, wait: bool = False) -> None:
    """Remove the leftovers that are idle for so long. Others may be a running process's.

    `wait` gives the newest ones the time to show that they are idle.
    """
    written: dict[str, float] = {}
    for directory in {place.local_name for place in directories}:
        if directory is not None:
            with suppress(OSError):  # Tidying is no reason to fail.
                for name in filter(is_temporary, os.listdir(directory or ".")):
                    path = os.path.join(directory, name)
                    written[path] = os.lstat(path).st_mtime
    if wait and written:
        time.sleep(min(max(max(written.values()) + idle_seconds - time.time(), 0), idle_seconds))
    for path, moment in written.items():
        with suppress(OSError):
            if os.lstat(path).st_mtime == moment and (wait or moment < time.time() - idle_seconds):
                os.unlink(path)
