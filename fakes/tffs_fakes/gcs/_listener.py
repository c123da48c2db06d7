"""Accepts connections, and decides which thread serves each.

Waking a thread costs as much as serving a small request. So a connection starts in one shared
loop, which serves requests without a body whose replies are small. At the first thing that
could block (a body, a large reply, a fault, TLS) it moves to a thread of its own, for good.
"""

import heapq
import itertools
import os
import selectors
import socket
import ssl
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ._exchange import Exchanges
from ._http import Connection
from ._memory import BlockPool
from ._network import Link


class Listener:
    """Listens on 127.0.0.1 from construction, and serves from `start`."""

    def __init__(self, port: int, ssl_context: ssl.SSLContext | None, link: Link) -> None:
        self.pool = BlockPool()
        self._ssl_context = ssl_context
        self._link = link
        self._socket = socket.create_server(("127.0.0.1", port), backlog=4096)
        self._socket.setblocking(False)
        self._wake_up, self._woken = socket.socketpair()
        # Held to close a connection's socket, so that close() never touches a reused descriptor.
        self._lock = threading.Lock()
        self._threads: dict[Connection, threading.Thread] = {}
        # Only the loop uses these. A shared connection maps to whether a reply is staged.
        self._selector = selectors.DefaultSelector()
        self._shared: dict[Connection, bool] = {}
        self._timers: list[tuple[float, int, Connection]] = []
        self._numbers = itertools.count()
        scheme = "https" if ssl_context else "http"
        self.url = f"{scheme}://127.0.0.1:{self._socket.getsockname()[1]}"
        _listeners.add(self)

    def start(self, exchanges: Exchanges) -> None:
        self._exchanges = exchanges
        self._selector.register(self._socket, selectors.EVENT_READ)
        self._selector.register(self._woken, selectors.EVENT_READ)
        self._loop_thread = threading.Thread(target=self._loop, name="fake-gcs", daemon=True)
        self._loop_thread.start()

    def close(self) -> None:
        if self._link.closed.is_set():
            return
        self._link.closed.set()
        self._wake_up.send(b"x")
        self._loop_thread.join()
        with self._lock:
            threads = list(self._threads.values())
            for connection in (*self._threads, *self._shared):
                with suppress(OSError):
                    # SSLSocket's own shutdown would drop its TLS state under the reader.
                    socket.socket.shutdown(connection.socket, socket.SHUT_RDWR)
        self._close_loop_sockets()
        deadline = time.monotonic() + 0.25  # A test's callback may block for ever.
        for thread in threads:
            if thread is not threading.current_thread():
                thread.join(max(0, deadline - time.monotonic()))

    def disown(self) -> None:
        """Drop a forked child's copies of the sockets, which would keep them open."""
        self._link.closed = threading.Event()
        self._link.closed.set()
        self._close_loop_sockets()
        for connection in self._threads:
            connection.socket.close()

    def _close_loop_sockets(self) -> None:
        for sock in (self._socket, self._wake_up, self._woken, *(c.socket for c in self._shared)):
            sock.close()
        with suppress(OSError):  # A kqueue does not survive a fork.
            self._selector.close()

    def _loop(self) -> None:
        while not self._link.closed.is_set():
            timeout = self._timers[0][0] - time.monotonic() if self._timers else None
            for key, _ in self._selector.select(timeout):
                if key.data:
                    self._on_readable(key.data)
                elif key.fileobj is self._socket:
                    with suppress(OSError):
                        self._adopt(self._socket.accept()[0])
                self._send_due_replies()
            self._send_due_replies()

    def _adopt(self, sock: socket.socket) -> None:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._ssl_context:
            tls = self._ssl_context.wrap_socket(
                sock, server_side=True, do_handshake_on_connect=False
            )
            self._give_thread(Connection(tls, self._link, self.pool), tls.do_handshake)
            return
        sock.setblocking(False)
        connection = Connection(sock, self._link, self.pool)
        self._shared[connection] = False
        self._selector.register(sock, selectors.EVENT_READ, connection)

    def _on_readable(self, connection: Connection) -> None:
        if connection not in self._shared:
            return
        if self._shared[connection]:  # The client has left, or has not waited.
            self._give_thread(connection, connection.send_staged)
            return
        request = connection.poll_head()
        if request is None or not self._exchanges.is_quick(request):
            connection.unread_head(request)
            self._give_thread(connection)
            return
        try:
            reply, due = self._exchanges.answer_quickly(request)
        except Exception as bug:  # Raised again where it ends this connection, and not the loop.
            self._give_thread(connection, partial(_raise, bug))
            return
        ready = connection.stage(request, reply, due)
        if ready is None:
            self._give_thread(connection, partial(connection.send, request, reply, due))
        else:
            self._shared[connection] = True
            heapq.heappush(self._timers, (ready, next(self._numbers), connection))

    def _send_due_replies(self) -> None:
        while self._timers and self._timers[0][0] <= time.monotonic():
            connection = heapq.heappop(self._timers)[2]
            if connection not in self._shared:
                continue
            self._shared[connection] = False
            try:
                connection.send_staged()
            except OSError:  # Full or gone: a thread can wait to find out.
                self._give_thread(connection, connection.send_staged)

    def _give_thread(self, connection: Connection, first: Callable[[], None] | None = None) -> None:
        if connection in self._shared:
            del self._shared[connection]
            self._selector.unregister(connection.socket)
        if connection.ended:
            connection.socket.close()
            return
        connection.socket.setblocking(True)
        thread = threading.Thread(
            target=self._run, args=(connection, first), name="fake-gcs", daemon=True
        )
        with self._lock:
            self._threads[connection] = thread
        thread.start()

    def _run(self, connection: Connection, first: Callable[[], None] | None) -> None:
        try:
            with suppress(OSError):
                if first:
                    first()
                while self._exchanges.serve(connection):
                    pass
        finally:
            with self._lock:
                del self._threads[connection]
                connection.socket.close()


def _raise(error: Exception) -> None:
    raise error


_listeners: "weakref.WeakSet[Listener]" = weakref.WeakSet()


def _disown_listeners() -> None:
    for listener in _listeners:
        listener.disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_listeners)
