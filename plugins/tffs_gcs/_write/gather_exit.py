"""Publishes gathered appends when the process ends."""

from __future__ import annotations

import os
import signal
import sys
import threading

from tffs._files.exit import finally_call
from tffs_gcs._write import gather

_prepared_pid = _finished_pid = 0


def has_passed() -> bool:
    """Whether the last publication has begun, so that a later append must publish itself."""
    return _finished_pid == os.getpid()


def prepare() -> bool:
    """Arrange for the last publication. False if this process would be ended without one."""
    global _prepared_pid
    import multiprocessing.util

    if _prepared_pid == os.getpid():
        return True
    if multiprocessing.current_process().daemon and not _handle_sigterm():
        return False
    if multiprocessing.parent_process() is not None:
        # Such a child may end by `os._exit`, and then runs only these finalizers.
        multiprocessing.util.Finalize(None, _finish, exitpriority=0)
    else:
        # A spawned child imports `__main__`, which may append, before it knows that it is one.
        multiprocessing.util.register_after_fork(prepare, _prepare_again)
    _prepared_pid = os.getpid()
    return True


def _prepare_again(_: object) -> None:
    global _prepared_pid
    if _prepared_pid == os.getpid():
        _prepared_pid = 0
        prepare()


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
    global _finished_pid
    _finished_pid = os.getpid()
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


# First, because the others stop the I/O thread, which a publication under way still needs.
finally_call.insert(0, _finish)
