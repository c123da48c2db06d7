"""Keeps the I/O thread alive while it is needed, and correct across fork and exit."""

from __future__ import annotations

import atexit
import ctypes
import os
import sys
import threading
import weakref

from tffs._parallel import this_thread
from tffs_gcs._curl_loop import CurlLoop
from tffs_gcs._exchange import Exchange

_lock = threading.RLock()  # Guards _threads; held across a fork.
_threads: dict[CurlLoop, threading.Thread] = {}
_exiting = False


class Transport:
    """Sends requests on pooled connections. Threads may share it."""

    def __init__(self) -> None:
        self._loop: CurlLoop | None = None

    def submit(self, exchange: Exchange) -> None:
        """Start an exchange. Where no thread can run, as at exit, it is over on return."""
        loop = self._loop if self._loop in _threads else self._start()
        if loop is not None:
            loop.submit(exchange)
            return
        loop = CurlLoop()
        loop.submit(exchange)
        loop.run(until=lambda: exchange.done)

    def close(self) -> None:
        """Stop the thread and close the connections, until the next request."""
        if self._loop is not None:
            _stop(self._loop, wait=True)

    def _start(self) -> CurlLoop | None:
        if _exiting or sys.is_finalizing():
            return None
        with _lock:
            if self._loop not in _threads:
                loop = CurlLoop()
                thread = threading.Thread(target=_serve, args=(loop,), name="tffs-io", daemon=True)
                _threads[loop] = thread
                try:
                    thread.start()
                except RuntimeError:
                    del _threads[loop]
                    loop.run(until=lambda: True)
                    return None
                self._loop = loop
                weakref.finalize(self, _stop_if_alive, weakref.ref(loop)).atexit = False
            return self._loop


def _serve(loop: CurlLoop) -> None:
    this_thread.serves_io = True
    try:
        loop.run()
    finally:
        _threads.pop(loop, None)


def _stop(loop: CurlLoop, *, wait: bool) -> None:
    thread = _threads.pop(loop, None)
    if thread is not None:
        loop.stop()
        if wait:
            thread.join()


def _stop_if_alive(reference: weakref.ref[CurlLoop]) -> None:
    if (loop := reference()) is not None:
        _stop(loop, wait=False)


@atexit.register
def _stop_all() -> None:
    """No thread may be inside libcurl while the interpreter is torn down."""
    global _exiting
    _exiting = True
    for loop in list(_threads):
        _stop(loop, wait=True)


_paused: list[CurlLoop] = []


def _pause_for_fork() -> None:
    _lock.acquire()
    for loop in list(_threads):
        loop.busy.acquire()
        _paused.append(loop)


def _resume_in_parent() -> None:
    while _paused:
        _paused.pop().busy.release()
    _lock.release()


def _disown_in_child() -> None:
    global _lock
    _lock = threading.RLock()
    _threads.clear()
    while _paused:
        loop = _paused.pop()
        # Never freed, because libcurl would say goodbye on connections that the parent uses.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(loop))
        for exchange in loop.abandon():
            if not exchange.done:
                exchange.finish("the process forked")


os.register_at_fork(
    before=_pause_for_fork, after_in_parent=_resume_in_parent, after_in_child=_disown_in_child
)
