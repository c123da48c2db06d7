"""One HTTP request and its reply."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tffs.plugin import Latch, raise_if_cancelled, this_thread
from tffs_gcs._api.retry import Transient
from tffs_gcs._http.pieces import Pieces

NAME_CERTIFICATES = "name the certificates to trust with ca_bundle or REQUESTS_CA_BUNDLE"


class Route(NamedTuple):
    """How to reach a server. A timeout of 0 is none."""

    connect_timeout: float
    idle_timeout: float
    proxy: str | None
    ca_bundle: str | None


class Exchange:
    """Filled in by the I/O thread. Its fields are final once `done`."""

    def __init__(
        self,
        method: str,
        url: str,
        headers: list[str],
        body: bytes | Pieces,
        route: Route,
        timeout: float,
    ) -> None:
        self.method = method
        self.url = url
        self.request_headers = headers
        self.request_body = body
        self.route = route
        self.timeout = timeout
        self.decompress = True
        # A reply that announces more bytes than this is given up; 0 is no limit.
        self.max_reply_bytes = 0
        # Both run on the I/O thread. `on_chunk` returns 0 to give up.
        self.chunks: list[bytes] = []
        self.on_chunk: Callable[[bytes], int | None] = self.chunks.append
        self.on_done: Callable[[Exchange], None] | None = None

        self.header_lines: list[bytes] = []
        self.status = 0
        self.headers: dict[str, str] = {}
        self.sent = False
        self.done = False
        self.cancelled = False
        self.too_large = False
        # Why there is no whole reply, and whether trying again cannot help.
        self.failure: str | None = None
        self.hopeless = False
        self.stop: Callable[[Exchange], None] | None = None
        self._finished = Latch()
        self._buffer: memoryview | None = None
        self._received = 0
        self._overflowed = False

    def receive_into(self, buffer: memoryview) -> None:
        """Have the reply's body, whatever its status, written to `buffer` until `done`.

        A longer body ends the exchange with `too_large`.
        """

        def write(chunk: bytes) -> int | None:
            fitting = chunk[: len(buffer) - self._received]
            buffer[self._received : self._received + len(fitting)] = fitting
            self._received += len(fitting)
            self._overflowed = len(fitting) < len(chunk)
            return 0 if self._overflowed else None

        self.on_chunk, self._buffer = write, buffer

    def received(self) -> int:
        """How many bytes of the body have come. Any thread may ask."""
        return self._received + sum(map(len, self.chunks))

    def take_body(self) -> bytes:
        """The body of an exchange that is `done`, which then holds it no longer."""
        buffer, self._buffer = self._buffer, None
        body = b"".join(self.chunks) if buffer is None else bytes(buffer[: self._received])
        self.chunks.clear()
        return body

    def drop_body(self) -> None:
        """Let go of the buffer of an exchange that is `done`."""
        self._buffer = None

    def parse_head(self) -> None:
        """Set `status` and `headers`, with names in lower case and repeats joined by commas."""
        headers: dict[str, str] = {}
        for line in b"".join(self.header_lines).decode("latin-1").split("\n"):
            if line.startswith("HTTP/"):  # An interim reply, or a proxy's, may come first.
                self.status, headers = int(line.split()[1]), {}
                continue
            name, _, value = line.partition(":")
            name, value = name.lower(), value.strip()
            headers[name] = f"{headers[name]},{value}" if name in headers else value
        self.headers = headers

    def finish(self, failure: str | None = None) -> None:
        if not self.status:
            self.parse_head()
        self.failure = failure
        self.too_large |= self._overflowed
        self.request_body = b""
        on_done, self.on_done, self.stop = self.on_done, None, None
        self.on_chunk = self.chunks.append
        self.done = True
        if on_done is not None:
            on_done(self)
        self._finished.set()

    def wait(self) -> None:
        """Wait until `done`. An interrupted wait stops the transfer."""
        try:
            raise_if_cancelled()
            if not self.done and this_thread.serves_io:  # It would wait for itself.
                raise Transient("a finalizer has interrupted the transfer", reply_lost=True)
            if not self.done:
                self._finished.wait()
        except BaseException:
            self.cancel()
            raise

    def cancel(self) -> None:
        stop = self.stop
        if stop is not None and not self.done:
            self.cancelled = True
            stop(self)
