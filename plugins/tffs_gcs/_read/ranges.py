"""Fetches a run of blocks of one generation, in one request."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping

from tffs._read.block_store import Fetch
from tffs.errors import AbortedError
from tffs.plugin import raise_if_cancelled
from tffs_gcs._api.client import Client
from tffs_gcs._api.metadata import cache_key, forget
from tffs_gcs._api.names import Name
from tffs_gcs._api.replies import Call
from tffs_gcs._api.retry import Doubt, Transient, log
from tffs_gcs._api.session import Version
from tffs_gcs._http.exchange import Exchange

_CONTENT_RANGE = re.compile(r"bytes (?:(\d+)--?\d+|\*)/(\d+)")
_CHECK_EVERY_SECONDS = 0.01
_MIN_PATIENCE_SECONDS = 0.1
# With no other range to compare with, a silence must be this much longer to count as a stall.
_LONE_FACTOR = 10


class Source(str):
    """A generation's file name in the block cache, which also knows how to fetch its bytes."""

    client: Client
    name: Name
    version: Version

    def __new__(cls, client: Client, name: Name, version: Version) -> Source:
        text = f"{cache_key(client, name)}\n{version.generation}\n{version.size}"
        source = super().__new__(cls, text)
        source.client, source.name, source.version = client, name, version
        return source

    def changed(self) -> AbortedError:
        forget(self.client, self.name)
        return AbortedError(
            f"{self.name.path}; the object changed after it was opened: another writer replaced "
            f"or deleted generation {self.version.generation}; reopen it to read the new one"
        )


def media_call(name: Name, byte_range: str | None, query: Mapping[str, object]) -> Call:
    headers = {} if byte_range is None else {"Range": f"bytes={byte_range}"}
    url = f"/download{name.url}"
    return Call("GET", url, name.path, {"alt": "media", **query}, headers, reply="media")


def content_range(headers: Mapping[str, str]) -> tuple[int, int] | None:
    """Where a reply's body starts in the object, and the object's size."""
    match = _CONTENT_RANGE.fullmatch(headers.get("content-range", ""))
    return (int(match[1] or 0), int(match[2])) if match else None


class RangeRequest:
    """Cuts a reply into blocks as it arrives, on the I/O thread, and delivers them."""

    def __init__(self, source: Source, fetch: Fetch) -> None:
        self._source = source
        self._fetch = fetch
        self._client = client = source.client
        self._streams = client.session.streams
        self._block_size = client.session.cache._store.block_size
        self._start = fetch.first * self._block_size
        self._left = min(fetch.end * self._block_size, source.version.size) - self._start
        self._call = media_call(
            source.name,
            f"{self._start}-{self._start + self._left - 1}",
            {"generation": source.version.generation},
        )
        self._pieces: list[bytes] = []
        self._lacking = min(self._block_size, self._left)
        self._received = 0
        self._accepted: bool | None = None
        self._exchange = client.prepare(self._call)
        self._exchange.on_chunk, self._exchange.on_done = self._on_chunk, self._on_done
        self._started = self._active_at = time.monotonic()
        fetch.request = self
        client.submit(self._exchange, self._call)

    def cancel(self) -> None:
        if self._left:
            self._exchange.cancel()

    def is_stalled(self, factor: float) -> bool:
        patience = factor * max(_MIN_PATIENCE_SECONDS, 3 * self._streams.typical_wait)
        if self._streams.newest_completed <= self._started:
            patience *= _LONE_FACTOR
        return time.monotonic() - self._active_at > patience

    def raise_failure(self) -> None:
        """Say why the reply ended before its last block, unless it was merely cancelled."""
        exchange = self._exchange
        if exchange.cancelled or not exchange.done:
            return
        if self._accepted is False and exchange.status in (200, 206):
            if self._is_other_version():
                raise self._source.changed()
            raise Transient("the server sent another range than it was asked for")
        reply = self._client.conclude(exchange, self._call, Doubt())
        if reply.status in (404, 412, 416) or (reply.ok and self._is_other_version()):
            raise self._source.changed()
        reply.checked()
        raise Transient("the reply was cut short")

    def _is_other_version(self) -> bool:
        headers, version = self._exchange.headers, self._source.version
        span = content_range(headers)
        generation = headers.get("x-goog-generation", version.generation)
        return generation != version.generation or (span is not None and span[1] != version.size)

    def _accept(self) -> bool:
        """Whether the body is the range that was asked for. Emulators ignore `generation`."""
        self._exchange.parse_head()
        self._streams.note_wait(time.monotonic() - self._started)
        status, headers = self._exchange.status, self._exchange.headers
        if status == 206:
            is_the_range = content_range(headers) == (self._start, self._source.version.size)
        else:
            size = str(self._source.version.size)
            is_the_range = (status, self._start, headers.get("content-length")) == (200, 0, size)
        return is_the_range and not self._is_other_version()

    def _on_chunk(self, chunk: bytes) -> int | None:
        self._active_at = time.monotonic()
        if not self._accepted:
            if self._accepted is None:
                self._accepted = self._accept()
            if not self._accepted:
                self._exchange.chunks.append(chunk)  # An error's message.
                return 0 if self._exchange.status < 300 else None
        self._received += len(chunk)
        while len(chunk) >= self._lacking:
            if not self._lacking:
                return 0 if chunk else None  # More than was asked for.
            self._pieces.append(chunk[: self._lacking])
            chunk = chunk[self._lacking :]
            block = b"".join(self._pieces)
            self._pieces.clear()
            self._left -= len(block)
            self._lacking = min(self._block_size, self._left)
            self._fetch.deliver(block)
        if chunk:
            self._pieces.append(chunk)
            self._lacking -= len(chunk)
        return None

    def _on_done(self, _exchange: Exchange) -> None:
        self._client.session.counters.add("bytes_received", self._received)
        if not self._left:
            self._streams.newest_completed = max(self._streams.newest_completed, self._started)
        fetch = self._fetch
        del self._fetch  # Without this cycle, the blocks are freed as soon as they are used.
        fetch.finish()


def wait_for_blocks(fetch: Fetch, first: int, end: int, stalls: int) -> list[bytes]:
    """The blocks from `first` up to `end` that a fetch brings. None if it fails or stalls.

    A stalled request is cancelled, so that the caller can ask again. Each of the caller's
    `stalls` so far makes this four times as patient, in case the server is just slow.
    """
    since = time.monotonic()
    raise_if_cancelled()
    while not fetch.wait(end, _CHECK_EVERY_SECONDS):
        raise_if_cancelled()
        request = fetch.request
        if isinstance(request, RangeRequest):
            if request.is_stalled(4**stalls):
                log.info("asking again for a slow range of %r", request._source.name.path)
                request._client.session.counters.add("retries")
                request.cancel()
                break
        elif time.monotonic() - since > _MIN_PATIENCE_SECONDS * _LONE_FACTOR:
            break
    return fetch.blocks[first - fetch.first : end - fetch.first]


def fetch_blocking(filename: str, offset: int, n: int) -> bytes:
    """The block cache's fetcher: one block, with retries."""
    assert isinstance(filename, Source)
    source, index = filename, offset // n

    def attempt(_doubt: Doubt) -> bytes:
        stalls = 0
        while True:
            fetch = Fetch(source, index, 1, 0, ahead=False)
            request = RangeRequest(source, fetch)
            try:
                if blocks := wait_for_blocks(fetch, index, index + 1, stalls):
                    return blocks[0]
            finally:
                request.cancel()
            request.raise_failure()
            stalls += 1

    return source.client.retrier.run(source.name.path, attempt)
