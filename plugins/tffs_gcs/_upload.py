"""Streams bytes into one new generation of an object, in bounded memory."""

from __future__ import annotations

import errno

import google_crc32c

from tffs._os_errors import errno_error
from tffs_gcs._client import Client
from tffs_gcs._insert import insert
from tffs_gcs._parts import PartsUpload
from tffs_gcs._resources import Resource
from tffs_gcs._resumable import ResumableUpload
from tffs_gcs._settings import KIB, MIB
from tffs_gcs._target import Target

MAX_PARTS = 10_000
MAX_OBJECT_BYTES = 5 << 40
FIRST_PART_BYTES = 8 * MIB
_GATHERED_BYTES = 64 * KIB


def part_size(index: int, expected_size: int) -> int:
    """Small at first, for speed and memory; later larger, so that 531 GiB fit in 10,000 parts."""
    growing = FIRST_PART_BYTES << min(3, max(0, index // 500 - 1))
    return max(growing, -(-expected_size // (MAX_PARTS * MIB)) * MIB)


class Upload:
    """Up to one part goes in a single request at `finish`. After a failure, call `abort`."""

    def __init__(self, client: Client, target: Target, expected_size: int = 0) -> None:
        if expected_size > MAX_OBJECT_BYTES:
            raise errno_error(errno.EFBIG, target.name.path, "GCS objects hold at most 5 TiB")
        self.target = target
        self.size = 0
        self._client = client
        self._expected_size = expected_size
        self._session: PartsUpload | ResumableUpload | None = None
        self._parts = self._crc = 0
        self._room = part_size(0, expected_size)
        # Large writes are kept as they came and copied once, when their part is joined.
        self._pieces: list[bytes | bytearray | memoryview] = []

    @property
    def has_started(self) -> bool:
        return self._session is not None

    def write(self, data: bytes) -> None:
        self.size += len(data)
        rest: bytes | memoryview = data
        while len(rest) > self._room:
            view = memoryview(rest)
            self._pieces.append(view[: self._room])
            rest = view[self._room :]
            self._send_part()
        self._room -= len(rest)
        if len(rest) >= _GATHERED_BYTES:
            self._pieces.append(bytes(rest))  # Copies only a view, which would keep `data` alive.
        elif self._pieces and isinstance(self._pieces[-1], bytearray):
            self._pieces[-1] += rest
        else:
            self._pieces.append(bytearray(rest))

    def take_buffered(self) -> bytes:
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)

    def finish(self) -> Resource:
        last = self.take_buffered()
        if self._session is None:
            return insert(self._client, self.target, last)
        resource = self._session.finish(last, self.size, google_crc32c.extend(self._crc, last))
        self._session = None
        return resource

    def abort(self) -> None:
        session, self._session, self._pieces = self._session, None, []
        if session is not None:
            session.abort()

    def _send_part(self) -> None:
        client, target = self._client, self.target
        if self._session is None:
            self._session = PartsUpload.start(client, target) or ResumableUpload(client, target)
        self._parts += 1
        if self._parts >= MAX_PARTS and isinstance(self._session, PartsUpload):
            raise errno_error(
                errno.EFBIG,
                target.name.path,
                "a stream of unknown length holds at most 531 GiB; upload it from a file instead",
            )
        part = self.take_buffered()
        self._crc = google_crc32c.extend(self._crc, part)
        self._room = part_size(self._parts, self._expected_size)
        self._session.add(part)
