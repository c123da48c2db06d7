"""Drives many HTTP exchanges at once through libcurl, on one thread."""

from __future__ import annotations

import io
import os
import selectors
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress

import certifi
import pycurl

from tffs_gcs._http.exchange import NAME_CERTIFICATES, Exchange, Route

_WATCH_EVERY_SECONDS = 0.1
_KEPT_CONNECTIONS = 128
_BUFFER_BYTES = 256 << 10
_HOPELESS = {
    pycurl.E_PEER_FAILED_VERIFICATION,
    pycurl.E_SSL_CACERT_BADFILE,
    pycurl.E_UNSUPPORTED_PROTOCOL,
    pycurl.E_URL_MALFORMAT,
}
_EVENTS = {
    pycurl.POLL_IN: selectors.EVENT_READ,
    pycurl.POLL_OUT: selectors.EVENT_WRITE,
    pycurl.POLL_INOUT: selectors.EVENT_READ | selectors.EVENT_WRITE,
}


class _Slot:
    """A libcurl handle, used for one exchange after another."""

    exchange: Exchange

    def __init__(self, route: Route) -> None:
        self.route = route
        self.curl = curl = pycurl.Curl()
        curl.setopt(pycurl.NOSIGNAL, 1)
        # Each HTTP/1.1 connection brings its own bandwidth; HTTP/2 would share one.
        curl.setopt(pycurl.HTTP_VERSION, pycurl.CURL_HTTP_VERSION_1_1)
        curl.setopt(pycurl.PATH_AS_IS, 1)
        curl.setopt(pycurl.TCP_KEEPALIVE, 1)
        curl.setopt(pycurl.BUFFERSIZE, _BUFFER_BYTES)
        curl.setopt(pycurl.UPLOAD_BUFFERSIZE, _BUFFER_BYTES)
        curl.setopt(pycurl.CONNECTTIMEOUT_MS, int(route.connect_timeout * 1000))
        curl.setopt(pycurl.PREREQFUNCTION, self._before_sending)
        bundle = route.ca_bundle or certifi.where()
        # With no CAPATH, libcurl parses the certificates once instead of once a connection.
        curl.unsetopt(pycurl.CAPATH)
        curl.setopt(pycurl.CAPATH if os.path.isdir(bundle) else pycurl.CAINFO, os.fsencode(bundle))
        if route.proxy is not None:
            curl.setopt(pycurl.PROXY, route.proxy)

    def load(self, exchange: Exchange) -> None:
        self.exchange = exchange
        self._progress, self._active_at = -1.0, time.monotonic()
        setopt = self.curl.setopt
        setopt(pycurl.URL, exchange.url)
        body = exchange.request_body
        if not isinstance(body, bytes):
            setopt(pycurl.UPLOAD, 1)
            setopt(pycurl.INFILESIZE_LARGE, len(body))
            setopt(pycurl.READFUNCTION, body.reader())
        elif exchange.method in ("GET", "DELETE"):
            setopt(pycurl.HTTPGET, 1)
        else:
            setopt(pycurl.POSTFIELDS, body)
        setopt(pycurl.CUSTOMREQUEST, exchange.method)
        setopt(pycurl.HTTPHEADER, exchange.request_headers)
        setopt(pycurl.ACCEPT_ENCODING, "gzip" if exchange.decompress else None)
        setopt(pycurl.TIMEOUT_MS, int(exchange.timeout * 1000))
        setopt(pycurl.MAXFILESIZE_LARGE, exchange.max_reply_bytes)
        setopt(pycurl.HEADERFUNCTION, exchange.header_lines.append)
        setopt(pycurl.WRITEFUNCTION, exchange.on_chunk)

    def unload(self) -> Exchange:
        """Let go of the exchange and its bodies."""
        exchange = self.exchange
        del self.exchange
        if not isinstance(exchange.request_body, bytes):
            self.curl.setopt(pycurl.UPLOAD, 0)
            self.curl.setopt(pycurl.READFUNCTION, bytes)
        elif exchange.request_body:
            self.curl.setopt(pycurl.POSTFIELDS, b"")
        self.curl.setopt(pycurl.WRITEFUNCTION, len)
        return exchange

    def is_idle(self, now: float) -> bool:
        progress = self.curl.getinfo(pycurl.SIZE_DOWNLOAD_T) + self.curl.getinfo(
            pycurl.SIZE_UPLOAD_T
        )
        if progress != self._progress or not self.exchange.sent:
            self._progress, self._active_at = progress, now
        return 0 < self.route.idle_timeout < now - self._active_at

    def _before_sending(self, *_addresses: object) -> int:
        # When a reused connection dies, libcurl quietly sends the request again. The server may
        # have acted on the first, so only the retry loop may decide that.
        if self.exchange.sent:
            return pycurl.PREREQFUNC_ABORT
        self.exchange.sent = True
        return pycurl.PREREQFUNC_OK


class CurlLoop:
    """`submit` and `stop` may be called from any thread; one thread calls `run`."""

    def __init__(self) -> None:
        # Held while inside libcurl, so that a fork can wait until no C lock is taken.
        self.busy = threading.RLock()
        self._inbox: deque[Exchange] = deque()
        self._stopping = self._closed = self._woken = False
        self._running: dict[Exchange, _Slot] = {}
        self._slots: dict[pycurl.Curl, _Slot] = {}
        self._free: dict[Route, list[_Slot]] = {}
        self._timer: float | None = None
        self._next_watch = 0.0
        # poll, unlike epoll, has no state in the kernel for a forked child to share.
        self._selector = selectors.PollSelector()
        read_end, write_end = os.pipe()
        self._wake_in = io.FileIO(read_end, closefd=False)
        self._wake_out: io.FileIO | None = io.FileIO(write_end, "w", closefd=False)
        # The pipe closes once no thread can be writing, or "!" might go to a reused descriptor.
        for end in (read_end, write_end):
            weakref.finalize(self._wake_out, os.close, end).atexit = False
        self._selector.register(self._wake_in, selectors.EVENT_READ)
        self._multi = pycurl.CurlMulti()
        self._multi.setopt(pycurl.M_MAXCONNECTS, _KEPT_CONNECTIONS)
        self._multi.setopt(pycurl.M_SOCKETFUNCTION, self._on_socket)
        self._multi.setopt(pycurl.M_TIMERFUNCTION, self._on_timer)

    def submit(self, exchange: Exchange) -> None:
        """Start an exchange, or stop one that is marked as cancelled."""
        exchange.stop = self.submit
        self._inbox.append(exchange)
        if self._closed:
            self._fail_inbox()
        else:
            self._wake()

    def stop(self) -> None:
        self._stopping = True
        self._wake()

    def abandon(self) -> list[Exchange]:
        """In a forked child: touch the parent's sockets no more. Returns what was under way."""
        self._closed = self._woken = True
        return [*self._running, *self._inbox]

    def run(self, until: Callable[[], bool] = bool) -> None:
        try:
            while not self._stopping and not until():
                ready = self._selector.select(self._timeout())
                with self.busy:
                    self._step(ready)
        finally:
            with self.busy:
                self._close()

    def _wake(self) -> None:
        pipe = self._wake_out
        if pipe is not None and not self._woken:
            self._woken = True
            # No call may come between the two: Ctrl-C or a finalizer could strike in it.
            pipe.write(b"!")

    def _timeout(self) -> float | None:
        deadline = self._next_watch if self._running else None
        if self._timer is not None:
            deadline = min(self._timer, deadline or self._timer)
        return None if deadline is None else max(0, deadline - time.monotonic())

    def _step(self, ready: list[tuple[selectors.SelectorKey, int]]) -> None:
        for key, events in ready:
            if key.fileobj is self._wake_in:
                self._wake_in.read(4096)
                self._woken = False
            else:
                readable = pycurl.CSELECT_IN if events & selectors.EVENT_READ else 0
                writable = pycurl.CSELECT_OUT if events & selectors.EVENT_WRITE else 0
                self._multi.socket_action(key.fd, readable | writable)
        while self._inbox:
            self._admit(self._inbox[0])  # If this raises, `_close` still finds it and fails it.
            self._inbox.popleft()
        now = time.monotonic()
        if self._timer is not None and now >= self._timer:
            self._timer = None
            self._multi.socket_action(pycurl.SOCKET_TIMEOUT, 0)
        self._collect()
        if now >= self._next_watch:
            self._next_watch = now + _WATCH_EVERY_SECONDS
            for slot in [slot for slot in self._running.values() if slot.is_idle(now)]:
                self._finish(slot, f"the server was silent for {slot.route.idle_timeout:g} s")

    def _admit(self, exchange: Exchange) -> None:
        if exchange.done:
            return
        if exchange in self._running:
            self._finish(self._running[exchange], "cancelled")
        elif exchange.cancelled:
            exchange.finish("cancelled")
        else:
            try:
                free = self._free.setdefault(exchange.route, [])
                slot = free.pop() if free else _Slot(exchange.route)
                slot.load(exchange)
            except (pycurl.error, ValueError, AttributeError) as error:
                # libcurl refuses a setting, or is older than 7.80 and lacks an option.
                exchange.hopeless = True
                exchange.finish(f"the request could not be made: {error}")
                return
            self._slots[slot.curl] = self._running[exchange] = slot
            self._multi.add_handle(slot.curl)

    def _collect(self) -> None:
        _, succeeded, failed = self._multi.info_read()
        for curl in succeeded:
            self._finish(self._slots[curl], None)
        for curl, code, message in failed:
            slot = self._slots[curl]
            slot.exchange.hopeless = code in _HOPELESS
            slot.exchange.too_large = code == pycurl.E_FILESIZE_EXCEEDED
            if code in (pycurl.E_PEER_FAILED_VERIFICATION, pycurl.E_SSL_CACERT_BADFILE):
                message += f"; {NAME_CERTIFICATES}"
            resent = code in (pycurl.E_ABORTED_BY_CALLBACK, pycurl.E_SEND_FAIL_REWIND)
            self._finish(slot, "the connection closed before a reply" if resent else message)

    def _finish(self, slot: _Slot, failure: str | None) -> None:
        self._multi.remove_handle(slot.curl)
        exchange = slot.unload()
        del self._running[exchange], self._slots[slot.curl]
        free = self._free[slot.route]
        if len(free) < _KEPT_CONNECTIONS:
            free.append(slot)
        else:
            slot.curl.close()
        exchange.finish(failure)

    def _on_socket(self, what: int, fd: int, *_context: object) -> None:
        with suppress(KeyError):
            self._selector.unregister(fd)
        if what in _EVENTS:
            self._selector.register(fd, _EVENTS[what])

    def _on_timer(self, milliseconds: int) -> None:
        self._timer = None if milliseconds < 0 else time.monotonic() + milliseconds / 1000

    def _close(self) -> None:
        self._closed = True
        for slot in list(self._running.values()):
            self._finish(slot, "the filesystem was closed")
        self._fail_inbox()
        self._multi.close()
        for slots in self._free.values():
            for slot in slots:
                slot.curl.close()
        self._wake_out = None

    def _fail_inbox(self) -> None:
        with suppress(IndexError):
            while True:
                exchange = self._inbox.popleft()
                if not exchange.done and not exchange.cancelled:
                    exchange.finish("the filesystem was closed")
