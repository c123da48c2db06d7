"""Opening an object: one round trip, which brings its first bytes or confirms the cached ones."""

from __future__ import annotations

import os

import google_crc32c

from tffs import Reader
from tffs.plugin import BytesReader
from tffs_gcs._api.client import Client, Pending
from tffs_gcs._api.metadata import Observation, forget, get_call, resource_in
from tffs_gcs._api.names import Name
from tffs_gcs._api.replies import Reply
from tffs_gcs._api.resources import crc_in_headers, decode_crc, generation_of, is_gzip
from tffs_gcs._api.retry import Conflict, Doubt, Transient
from tffs_gcs._api.session import Version
from tffs_gcs._listing.directories import why_no_file
from tffs_gcs._read.gzip import GzipReader
from tffs_gcs._read.ranges import Source, content_range, media_call
from tffs_gcs._read.reader import ObjectReader, checksum_mismatch
from tffs_gcs._settings import KIB, MIB

# What an open fetches, if it is unknown how much will be read, and if it is known.
_FIRST_BYTES = 256 * KIB
_FIRST_BYTES_OF_SLICE = 1 * MIB
# These formats keep their index last, so their readers start there, and so does an open.
_INDEXED_AT_THE_END = (".parquet", ".orc", ".zip", ".npz")
_INDEX_BYTES = 64 * KIB


class Opening:
    """Sends its request when made. `reader` waits for it, and makes any further ones."""

    def __init__(
        self,
        client: Client,
        name: Name,
        *,
        generation: object = None,
        span: tuple[int, int | None] | None = None,
        whole_up_to: int = 0,
    ) -> None:
        """`span` is the slice that will be read, if that is known.

        An object of at most `whole_up_to` bytes is asked for without a range, because only
        such a reply is sure to carry the checksum.
        """
        self._client = client
        self.name = name
        self._generation = generation
        self._span = span
        at_end = name.key.endswith(_INDEXED_AT_THE_END)
        self._start = span[0] if span else -_INDEX_BYTES if at_end else 0
        self._store = client.session.cache._store
        self._observation = Observation(client, name) if generation is None else None
        self._cached = self._cached_source()
        self._whole_up_to = whole_up_to
        self._media: Pending | None = None
        self._metadata: Pending | None = None
        self._may_read_all = span in (None, (0, None))
        stat = self._observation.stat if self._observation else None
        if stat and stat.length <= self._first_bytes() and self._may_read_all:
            self._whole_up_to = max(whole_up_to, self._first_bytes())
        elif stat and stat.length > whole_up_to:
            self._whole_up_to = 0
        self._trusted = bool(
            self._cached and self._observation and self._observation.may_skip_request()
        )
        if not self._trusted:
            self._send()

    def cancel(self) -> None:
        if self._media is not None:
            self._media.cancel()

    def is_plain(self) -> bool:
        """Wait for the first attempt, and say whether it is likely to be the only request."""
        if self._media is None:
            return True
        first = self._media.first_exchange()
        return first.failure is None and first.status in (200, 304)

    def reader(self) -> Reader:
        if self._trusted and self._cached is not None:
            return self._reader_of(self._cached)
        return self._client.retrier.run(self.name.path, self._attempt)

    def _cached_source(self) -> Source | None:
        """The generation last seen, if the first block that is needed of it is cached."""
        version = self._observation.last_version if self._observation else None
        if version is None:
            return None
        source = Source(self._client, self.name, version)
        start = 0 if version.is_gzip else self._start
        start = min(start, version.size - 1) if start >= 0 else max(0, version.size + start)
        is_cached = not version.size or self._store.has(source, start // self._store.block_size)
        return source if is_cached else None

    def _first_bytes(self) -> int:
        wanted = _FIRST_BYTES if self._span is None else _FIRST_BYTES_OF_SLICE
        size = min(wanted, self._client.session.streams.ahead_limit)
        return max(1, size // self._store.block_size) * self._store.block_size

    def _first_range(self) -> str:
        block_size = self._store.block_size
        start, end = self._start, self._span[1] if self._span else None
        if start < 0:  # One block more, so that whole blocks cover what is wanted.
            return f"-{min(-start, self._first_bytes()) + block_size - 1}"
        start -= start % block_size
        stop = start + self._first_bytes()
        if end is not None and end >= 0:
            stop = min(stop, max(start + block_size, -(-end // block_size) * block_size))
        return f"{start}-{stop - 1}"

    def _send(self) -> None:
        client, cached = self._client, self._cached
        query = {
            "generation": self._generation,
            "ifGenerationNotMatch": cached.version.generation or None if cached else None,
        }
        if client.credentials.anonymous and self._generation is None:
            query["quotaUser"] = os.urandom(8).hex()  # No shared cache has seen this URL.
        byte_range = None if self._whole_up_to else self._first_range()
        call = media_call(self.name, byte_range, query)
        call.max_reply_bytes = self._whole_up_to
        self._media, self._metadata = client.start(call), None
        # If this object is like the last one, its checksum is needed at once.
        expected = client.session.expect_small_without_hash
        if expected and byte_range and not cached and self._may_read_all:
            self._metadata = client.start(get_call(self.name, self._generation))

    def _attempt(self, _doubt: Doubt) -> Reader:
        reply = self._next_reply()
        if reply.too_large:
            self._whole_up_to = 0
            reply = self._next_reply()
        if reply.status == 416 and not self._first_range().startswith("0-"):
            self._span, self._start = None, 0  # It may be empty, or longer when decoded.
            reply = self._next_reply()
        if reply.status == 304 and self._cached is not None:
            self._record(self._cached.version)
            return self._reader_of(self._cached)
        if reply.status == 416:  # Only an empty object has no byte 0.
            self._record(Version(reply.headers.get("x-goog-generation", ""), 0, 0, False))
            return BytesReader(b"")
        if reply.status == 404:
            forget(self._client, self.name)
            raise why_no_file(self._client, self.name, self._generation)
        return self._from_body(reply.checked())

    def _next_reply(self) -> Reply:
        if self._media is None:
            self._send()
        media, self._media = self._media, None
        assert media is not None
        return media.result()

    def _from_body(self, reply: Reply) -> Reader:
        headers, body = reply.headers, reply.body
        stored_gzip = is_gzip(headers.get("x-goog-stored-content-encoding"))
        sent_gzip = is_gzip(headers.get("content-encoding"))
        if "gunzipped" in headers.get("x-guploader-response-body-transformations", "") or (
            stored_gzip and not sent_gzip and reply.status == 200
        ):
            return BytesReader(body)  # GCS inflated all of it; no checksum describes that.
        span = (0, len(body)) if reply.status == 200 else content_range(headers)
        if span is None:
            raise Transient("the reply does not say which range it holds")
        offset, size = span
        generation = headers.get("x-goog-generation", "")
        version = Version(generation, size, crc_in_headers(headers), sent_gzip or stored_gzip)
        is_whole = len(body) == size
        if reply.status == 206:
            self._client.session.expect_small_without_hash = is_whole and version.crc is None
        if not generation or (version.crc is None and (is_whole or self._metadata)):
            version = self._completed(version)
        if is_whole and version.crc not in (None, google_crc32c.value(body)):
            raise checksum_mismatch()
        source = Source(self._client, self.name, version)
        self._record(version)
        # Without a generation, nothing ties these bytes to the object that was then looked up.
        self._cache_blocks(source, offset, body if generation or is_whole else b"")
        if is_whole:
            return self._decoded(BytesReader(body), version)
        return self._reader_of(source, (offset, body))

    def _completed(self, version: Version) -> Version:
        """Add what the reply left out, from the object's metadata."""
        request = self._metadata or self._client.start(get_call(self.name, self._generation))
        self._metadata = None
        resource = resource_in(request.result())
        if (
            resource is None
            or version.generation not in ("", generation_of(resource))
            or version.size != int(resource["size"])
        ):
            # It changed between the two requests. One reply with both data and checksum cannot.
            self._whole_up_to = self._first_bytes()
            raise Conflict
        return Version(
            generation_of(resource),
            version.size,
            decode_crc(resource.get("crc32c")),
            version.is_gzip or is_gzip(resource.get("contentEncoding")),
        )

    def _record(self, version: Version) -> None:
        if self._observation is None:
            return
        last = self._observation.last_version
        if last is not None and last.generation != version.generation:
            self._store.remove_file(Source(self._client, self.name, last))
        self._observation.record(version)

    def _cache_blocks(self, source: Source, offset: int, body: bytes) -> None:
        block_size = self._store.block_size
        first = -(-offset // block_size)
        end = len(body)
        if offset + end < source.version.size:
            end -= (offset + end) % block_size
        starts = range(first * block_size - offset, end, block_size)
        self._store.insert(source, first, [body[start : start + block_size] for start in starts])
        self._client.session.cache._start_pruning()

    def _reader_of(self, source: Source, first: tuple[int, bytes] = (0, b"")) -> Reader:
        end = self._span[1] if self._span and not source.version.is_gzip else None
        limit = end if end is not None and end >= 0 else None
        reader = ObjectReader(source, self._observation, first, limit)
        return self._decoded(reader, source.version)

    def _decoded(self, reader: Reader, version: Version) -> Reader:
        return GzipReader(reader, self.name.path) if version.is_gzip and version.size else reader
