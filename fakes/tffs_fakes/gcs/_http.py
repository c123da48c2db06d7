"""HTTP/1.1 on loopback, a thread a connection.

http.server spends more CPU on a request's headers than a fast client does on the whole
request, and cannot pace, cut or reset a reply.
"""

import mmap
import os
import selectors
import socket
import ssl
import struct
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

from ._data import Data, Piece
from ._messages import Body, Reply, Request, parse_head
from ._network import Flow, Link

_HEAD_LIMIT = 1 << 20
_SMALL_BODY = 64 << 10
_HUGE_PAGE = 2 << 20
_PHRASES = {status.value: status.phrase for status in HTTPStatus} | {308: "Resume Incomplete"}


class Connection:
    """One client's socket. Every method raises OSError once the client has gone."""

    def __init__(self, sock: socket.socket, link: Link) -> None:
        self._socket = sock
        self._link = link
        self._unread = b""

    def read_head(self) -> Request:
        return parse_head(self._read_until(b"\r\n\r\n"))

    def read_body(self, request: Request) -> None:
        headers = request.headers
        chunked = "chunked" in headers.get("transfer-encoding", "")
        size = _parse_size(headers.get("content-length", "0"), 10)
        if not (size or chunked):
            return
        if headers.get("expect", "").lower() == "100-continue":
            self._socket.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
        flow = Flow(self._link, time.monotonic())
        if not chunked:
            request.body = self._read_exactly(size, flow, request)
            return
        body = bytearray()
        while size := _parse_size(self._read_until(b"\r\n").decode("latin-1").split(";")[0], 16):
            body += self._read_exactly(size, flow, request)
            self._read_until(b"\r\n")
        while self._read_until(b"\r\n"):
            pass  # Trailers.
        request.body = body

    def send(self, request: Request, reply: Reply, due: float, cut_at: int | None = None) -> None:
        """Send `reply`, no earlier than `due`; with `cut_at`, only that much of its body."""
        size = reply.size
        head = _format_head(reply, size)
        if request.record.method == "HEAD":
            self._link.wait_until(due)
            self._socket.sendall(head)
            return
        body = reply.body if cut_at is None else Data(reply.body).slice(0, cut_at)
        flow = Flow(self._link, due)
        if reply.chunked and size:
            head += b"%x\r\n" % size
        if cut_at is None and size <= flow.next_slice():
            flow.pass_bytes(size)
            self._send_counted(request, b"".join([head, *body]), size)
        else:
            self._link.wait_until(due)
            self._socket.sendall(head)
            for piece in body:
                self._send_paced(request, memoryview(piece), flow)
        if reply.chunked and cut_at is None:
            self._socket.sendall(b"\r\n0\r\n\r\n" if size else b"0\r\n\r\n")

    def reset_on_close(self) -> None:
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    def wait_for_client_to_leave(self) -> None:
        while self._socket.recv(_SMALL_BODY):
            pass

    def _send_paced(self, request: Request, view: memoryview, flow: Flow) -> None:
        while view:
            size = min(flow.next_slice(), len(view))
            flow.pass_bytes(size)
            self._send_counted(request, view[:size], size)
            view = view[size:]

    def _send_counted(self, request: Request, data: Piece, body_bytes: int) -> None:
        # Counted first: the client may look at the log the moment it has the last byte.
        request.record.bytes_out += body_bytes
        view = memoryview(data)
        try:
            while view:
                view = view[self._socket.send(view) :]
        except OSError:
            request.record.bytes_out -= min(len(view), body_bytes)
            raise

    def _read_until(self, end: bytes) -> bytes:
        while end not in self._unread:
            more = self._socket.recv(_SMALL_BODY)
            if not more or len(self._unread) > _HEAD_LIMIT:
                raise ConnectionAbortedError("no whole request arrived")
            self._unread += more
        text, _, self._unread = self._unread.partition(end)
        return text

    def _read_exactly(self, size: int, flow: Flow, request: Request) -> Body:
        early, self._unread = self._unread[:size], self._unread[size:]
        request.record.bytes_in += len(early)
        flow.pass_bytes(len(early))
        if len(early) == size:
            return early
        body = _allocate(size)
        view = memoryview(body)
        view[: len(early)] = early
        view = view[len(early) :]
        while view:
            step = min(flow.next_slice(), len(view))
            self._fill(view[:step], request)
            flow.pass_bytes(step)
            view = view[step:]
        return body

    def _fill(self, view: memoryview, request: Request) -> None:
        flags = 0 if isinstance(self._socket, ssl.SSLSocket) else socket.MSG_WAITALL
        while view:
            count = self._socket.recv_into(view, len(view), flags)
            if not count:
                raise ConnectionAbortedError("the body ended early")
            request.record.bytes_in += count
            view = view[count:]


class Listener:
    """Accepts connections on 127.0.0.1, and calls `serve` until it returns False."""

    def __init__(self, port: int, ssl_context: ssl.SSLContext | None, link: Link) -> None:
        self._ssl_context = ssl_context
        self._link = link
        self._socket = socket.create_server(("127.0.0.1", port), backlog=4096)
        self._socket.setblocking(False)
        self._wake_up, self._woken = socket.socketpair()
        # Held to close a connection's socket, so that close() never touches a reused descriptor.
        self._lock = threading.Lock()
        self._threads: dict[socket.socket, threading.Thread] = {}
        scheme = "https" if ssl_context else "http"
        self.url = f"{scheme}://127.0.0.1:{self._socket.getsockname()[1]}"
        _listeners.add(self)

    def start(self, serve: Callable[[Connection], bool]) -> None:
        self._serve = serve
        self._acceptor = threading.Thread(target=self._accept, name="fake-gcs", daemon=True)
        self._acceptor.start()

    def close(self) -> None:
        if self._link.closed.is_set():
            return
        self._link.closed.set()
        self._wake_up.send(b"x")
        self._acceptor.join()
        with self._lock:
            threads = list(self._threads.values())
            for sock in self._threads:
                with suppress(OSError):
                    # SSLSocket's own shutdown would drop its TLS state under the reader.
                    socket.socket.shutdown(sock, socket.SHUT_RDWR)
        for sock in (self._socket, self._wake_up, self._woken):
            sock.close()
        deadline = time.monotonic() + 0.25  # A test's callback may block for ever.
        for thread in threads:
            if thread is not threading.current_thread():
                thread.join(max(0, deadline - time.monotonic()))

    def disown(self) -> None:
        """Drop a forked child's copies of the sockets, which would keep them open."""
        self._link.closed = threading.Event()
        self._link.closed.set()
        for sock in (self._socket, self._wake_up, self._woken, *self._threads):
            sock.close()

    def _accept(self) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(self._socket, selectors.EVENT_READ)
            selector.register(self._woken, selectors.EVENT_READ)
            while selector.select() and not self._link.closed.is_set():
                with suppress(OSError):
                    self._adopt(self._socket.accept()[0])

    def _adopt(self, sock: socket.socket) -> None:
        sock.setblocking(True)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._ssl_context:
            sock = self._ssl_context.wrap_socket(
                sock, server_side=True, do_handshake_on_connect=False
            )
        thread = threading.Thread(target=self._run, args=(sock,), name="fake-gcs", daemon=True)
        with self._lock:
            self._threads[sock] = thread
        thread.start()

    def _run(self, sock: socket.socket) -> None:
        connection = Connection(sock, self._link)
        try:
            with suppress(OSError):
                if isinstance(sock, ssl.SSLSocket):
                    sock.do_handshake()
                while self._serve(connection):
                    pass
        finally:
            with self._lock:
                del self._threads[sock]
                sock.close()


_listeners: "weakref.WeakSet[Listener]" = weakref.WeakSet()


def _disown_listeners() -> None:
    for listener in _listeners:
        listener.disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_listeners)


def _allocate(size: int) -> bytearray | mmap.mmap:
    if size < _HUGE_PAGE:
        return bytearray(size)
    # Page faults are most of an upload's cost, and huge pages avoid nearly all of them.
    memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    if hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


def _parse_size(text: str, base: int) -> int:
    with suppress(ValueError):
        if 0 <= (size := int(text, base)) < 1 << 43:
            return size
    raise ConnectionAbortedError(f"unusable body length {text!r}")


def format_head(reply: Reply, framing: str) -> str:
    headers = "".join([f"{name}: {value}\r\n" for name, value in reply.headers.items()])
    phrase = _PHRASES.get(reply.status, "Unknown")
    return f"HTTP/1.1 {reply.status} {phrase}\r\n{headers}{framing}\r\n"


def _format_head(reply: Reply, size: int) -> bytes:
    if reply.chunked:
        return format_head(reply, "Transfer-Encoding: chunked\r\n").encode()
    bodiless = reply.status in (204, 304)
    return format_head(reply, "" if bodiless else f"Content-Length: {size}\r\n").encode()
