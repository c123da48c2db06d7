"""HTTP/1.1 on one connection.

http.server spends more CPU on a request's headers than a fast client does on the whole
request, and cannot pace, cut or reset a reply.
"""

import socket
import ssl
import struct
import time
from contextlib import suppress
from http import HTTPStatus

from ._data import Data, Piece
from ._memory import BLOCK, BlockPool, allocate
from ._messages import Body, Reply, Request, parse_head
from ._network import Flow, Link

_HEAD_LIMIT = 1 << 20
_SMALL_BODY = 64 << 10
_RAW_UPLOADS = ("part", "resumable_chunk")
_PHRASES = {status.value: status.phrase for status in HTTPStatus} | {308: "Resume Incomplete"}


class Connection:
    """One client's socket. Every method raises OSError once the client has gone."""

    def __init__(self, sock: socket.socket, link: Link, pool: BlockPool) -> None:
        self.socket = sock
        self.ended = False
        self._link = link
        self._pool = pool
        self._unread = b""
        self._next_request: Request | None = None

    def read_head(self) -> Request:
        request, self._next_request = self._next_request, None
        return request or parse_head(self._read_until(b"\r\n\r\n"))

    def poll_head(self) -> Request | None:
        """Without waiting or raising: the request, if its head and nothing else has arrived."""
        try:
            self._unread = self.socket.recv(_SMALL_BODY)
        except OSError:
            return None
        self.ended = not self._unread
        head, end, rest = self._unread.partition(b"\r\n\r\n")
        if rest or not end:
            return None
        self._unread = b""
        return parse_head(head)

    def unread_head(self, request: Request | None) -> None:
        self._next_request = request

    def read_body(self, request: Request) -> None:
        headers = request.headers
        chunked = "chunked" in headers.get("transfer-encoding", "")
        size = _parse_size(headers.get("content-length", "0"), 10)
        if not (size or chunked):
            return
        if headers.get("expect", "").lower() == "100-continue":
            self.socket.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
        flow = Flow(self._link, time.monotonic())
        if chunked:
            request.body = self._read_chunked(flow, request)
        elif request.record.kind in _RAW_UPLOADS:
            blocks = [self._fill(self._pool.take(), flow, request) for _ in range(size // BLOCK)]
            request.payload = [*blocks, memoryview(self._read_exactly(size % BLOCK, flow, request))]
        else:
            request.body = self._read_exactly(size, flow, request)

    def _read_chunked(self, flow: Flow, request: Request) -> bytearray:
        body = bytearray()
        while size := _parse_size(self._read_until(b"\r\n").decode("latin-1").split(";")[0], 16):
            body += self._read_exactly(size, flow, request)
            self._read_until(b"\r\n")
        while self._read_until(b"\r\n"):
            pass  # Trailers.
        return body

    def stage(self, request: Request, reply: Reply, due: float) -> float | None:
        """Keep a small reply for `send_staged`, and return when to send it; None if large."""
        size = reply.size
        if size > _SMALL_BODY or reply.chunked:
            return None
        head = _format_head(reply, size)
        if request.record.method == "HEAD":
            self._queue(request, head, 0)
        else:
            self._queue(request, b"".join([head, *reply.body]), size)
        self._ready = Flow(self._link, due).arrival(self._body_left)
        return self._ready

    def send_staged(self) -> None:
        """After a BlockingIOError, call this again to send the rest."""
        self._link.wait_until(self._ready)
        self._flush()

    def send(self, request: Request, reply: Reply, due: float, cut_at: int | None = None) -> None:
        """Send `reply`, no earlier than `due`; with `cut_at`, only that much of its body."""
        if cut_at is None and self.stage(request, reply, due) is not None:
            self.send_staged()
            return
        size = reply.size
        self._link.wait_until(due)
        self.socket.sendall(_format_head(reply, size))
        if request.record.method == "HEAD":
            return
        if reply.chunked and size:
            self.socket.sendall(b"%x\r\n" % size)
        flow = Flow(self._link, due)
        for piece in reply.body if cut_at is None else Data(reply.body).slice(0, cut_at):
            self._send_paced(request, memoryview(piece), flow)
        if reply.chunked and cut_at is None:
            self.socket.sendall(b"\r\n0\r\n\r\n" if size else b"0\r\n\r\n")

    def reset_on_close(self) -> None:
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    def wait_for_client_to_leave(self) -> None:
        while self.socket.recv(_SMALL_BODY):
            pass

    def _send_paced(self, request: Request, view: memoryview, flow: Flow) -> None:
        while view:
            size = min(flow.next_slice(), len(view))
            flow.pass_bytes(size)
            self._queue(request, view[:size], size)
            self._flush()
            view = view[size:]

    def _queue(self, request: Request, data: Piece, body_bytes: int) -> None:
        self._record, self._unsent, self._body_left = request.record, memoryview(data), body_bytes

    def _flush(self) -> None:
        # Counted first: the client may look at the log the moment it has the last byte.
        self._record.bytes_out += self._body_left
        try:
            while self._unsent:
                self._unsent = self._unsent[self.socket.send(self._unsent) :]
        except OSError:
            self._body_left = min(len(self._unsent), self._body_left)
            self._record.bytes_out -= self._body_left
            raise
        self._unsent = memoryview(b"")  # An empty slice would still keep the object alive.

    def _read_until(self, end: bytes) -> bytes:
        while end not in self._unread:
            more = self.socket.recv(_SMALL_BODY)
            if not more or len(self._unread) > _HEAD_LIMIT:
                raise ConnectionAbortedError("no whole request arrived")
            self._unread += more
        text, _, self._unread = self._unread.partition(end)
        return text

    def _read_exactly(self, size: int, flow: Flow, request: Request) -> Body:
        body = allocate(size)
        self._fill(memoryview(body), flow, request)
        return body

    def _fill(self, buffer: memoryview, flow: Flow, request: Request) -> memoryview:
        flags = 0 if isinstance(self.socket, ssl.SSLSocket) else socket.MSG_WAITALL
        filled = unpaced = min(len(self._unread), len(buffer))
        buffer[:filled], self._unread = self._unread[:filled], self._unread[filled:]
        request.record.bytes_in += filled
        while filled < len(buffer):
            stop = min(filled + flow.next_slice(), len(buffer))
            while filled < stop:
                count = self.socket.recv_into(buffer[filled:stop], stop - filled, flags)
                if not count:
                    raise ConnectionAbortedError("the body ended early")
                request.record.bytes_in += count
                filled, unpaced = filled + count, unpaced + count
            flow.pass_bytes(unpaced)
            unpaced = 0
        flow.pass_bytes(unpaced)
        return buffer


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
