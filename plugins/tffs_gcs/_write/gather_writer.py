"""A file in append mode whose flush and close hand its bytes to the name's backlog."""

from __future__ import annotations

import copy
import functools

from tffs import WriteMode, Writer
from tffs_gcs._api.client import Client
from tffs_gcs._write import gather, gather_exit
from tffs_gcs._write.target import Target
from tffs_gcs._write.writer import ObjectWriter

# A larger append is streamed to the server, as if nothing were gathered.
_MAX_APPEND_BYTES = gather.MAX_BYTES // 4
# How overdue a backlog must be before an append publishes it. The timer is that late only if it
# cannot keep up, or if the clock is a fake one.
_LATE_SECONDS = 0.5


def open_writer(client: Client, target: Target, mode: WriteMode, size: int = 0) -> Writer:
    settings = client.settings
    # A guarded append has to tell its caller whether the guard held.
    is_plain = mode == "append" and target.guard is None and settings.access != "read_only"
    if is_plain and settings.gather_appends and gather_exit.prepare():
        return GatheringWriter(client, target)
    gather.publish_name(client, target.name)
    return ObjectWriter(client, target, mode, size)


class GatheringWriter(Writer):
    def __init__(self, client: Client, target: Target) -> None:
        self._client = client
        self._name = target.name
        settings = client.settings
        identity = client.session, settings.credentials, settings.requester_pays
        self._terms = identity, target.attributes, target.acl
        self._open_plain = functools.partial(ObjectWriter, client, target, "append")
        self._backlog = backlog = gather.backlog_of(client, target.name, self._open_plain)
        self._unflushed = bytearray()
        self._stream: Writer | None = None
        self._known_loss = backlog.last_loss
        self._take_over()
        start = backlog.start
        if start is None:
            gather.publish_name(client, target.name)
            probe = self._open_plain()  # It also refuses what cannot be appended to.
            start = backlog.start = probe.initial_size()
            probe.abort()
        self._initial_size = start + len(backlog.data)

    def initial_size(self) -> int:
        return self._initial_size

    def write(self, data: bytes) -> None:
        if self._stream is None and len(self._unflushed) + len(data) <= _MAX_APPEND_BYTES:
            self._unflushed += data
        else:
            self._streaming().write(data)

    def flush(self) -> None:
        backlog = self._backlog
        if self._stream is None and self._may_gather():
            data, self._unflushed = self._unflushed, bytearray()
            backlog.add(data)
            if gather_exit.has_passed():
                self._publish()
            elif backlog.seconds_left() < -_LATE_SECONDS and not backlog.is_being_published():
                gather.publish([backlog])
        else:
            stream, self._stream = self._streaming(), None
            stream.close()

    def sync(self) -> None:
        self.flush()
        self._publish()

    def close(self) -> None:
        try:
            self.flush()
        finally:
            self.abort()

    def abort(self) -> None:
        stream, self._stream, self._unflushed = self._stream, None, bytearray()
        if stream is not None:
            stream.abort()

    def _take_over(self) -> None:
        """Have the backlog published on this writer's terms, after what came on other terms."""
        backlog = self._backlog
        backlog.raise_failure()
        if backlog.terms != self._terms:
            gather.publish_name(self._client, self._name)
            backlog.terms, backlog.open_writer = self._terms, self._open_plain
        backlog.client = self._client

    def _may_gather(self) -> bool:
        self._take_over()
        if self._unflushed:
            return gather.make_room(len(self._unflushed))
        # An append of nothing still has to make a missing object.
        return bool(self._backlog.start or self._backlog.data)

    def _streaming(self) -> Writer:
        if self._stream is None:
            gather.publish_name(self._client, self._name)
            self._stream = self._open_plain()
            data, self._unflushed = bytes(self._unflushed), bytearray()
            self._stream.write(data)
        return self._stream

    def _publish(self) -> None:
        backlog = self._backlog
        gather.require_published([backlog], [backlog])
        # Another caller may have been told of a loss that took this writer's bytes too.
        loss = backlog.last_loss
        if loss is not None and loss is not self._known_loss:
            self._known_loss = loss
            raise copy.copy(loss)
