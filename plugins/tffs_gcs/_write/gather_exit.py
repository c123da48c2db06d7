"""Publishes gathered appends when the process ends."""

from __future__ import annotations

import signal
import sys
import threading

from tffs.plugin import call_at_exit
from tffs_gcs._write import gather


def has_passed() -> bool:
    """Whether the last publication has begun, so that a later append must publish itself."""
    return gather.has_exit_begun() or sys.is_finalizing()


def prepare() -> bool:
    """Arrange for the last publication. False if this process could be ended without one."""
    call_at_exit(_finish)
    module = sys.modules.get("multiprocessing.process")
    if module is None:
        return True
    process = module.current_process()
    # A spawned child imports `__main__`, which may append, before it knows if it is daemonic.
    if getattr(process, "_inheriting", False):
        return False
    return not process.daemon or _handle_sigterm()


def _handle_sigterm() -> bool:
    """SIGTERM is the ordinary end of a daemonic child, such as a worker of `with Pool()`."""
    if signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        return True
    if threading.current_thread() is not threading.main_thread():
        return False
    signal.signal(signal.SIGTERM, _finish_and_die)
    return True


def _finish_and_die(number: int, _frame: object) -> None:
    signal.signal(number, signal.SIG_DFL)
    try:
        _finish()
    finally:
        signal.raise_signal(number)


def _finish() -> None:
    gather.begin_exit()
    backlogs = gather.backlogs()
    has_waited = False
    try:
        gather.publish(backlogs)
        has_waited = True
    finally:
        for backlog in backlogs:
            failure = backlog.take_failure()
            if failure or (backlog.data and not has_waited):
                cause = failure or f"{backlog.path}; the exit was interrupted"
                print(f"tffs: appends were not saved: {cause}", file=sys.stderr, flush=True)


# Also now, so that `has_passed` is true for a first append that comes after the exit handlers.
call_at_exit(_finish)
