"""The open files of a mount, and which reader serves each read.

The kernel asks for a page once, through the handle of whichever program wants it first. So one
stream may come through several handles, and a read goes to the reader of the stream that it is
part of. That keeps the read-ahead going. The read that brings a file's last missing pages is
answered only if the sum of them all is right.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from tffs._mount.inodes import Node
from tffs._mount.page_sum import PageSum
from tffs._mount.stream import Answer, Stream
from tffs._plugins.handles import Reader
from tffs._read.reader import SourceReader
from tffs.errors import AbortedError, DataLossError

# Steps lie outside the cache's budget, so only this many files have any at a time.
MOST_WITH_STEPS = 16


@dataclass(eq=False)
class _File:
    node: Node
    reader: Reader | None
    stream: Stream | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)  # Guards its reader's opening.

    @property
    def can_share(self) -> bool:
        """Only the engine's readers gain from that, and bear being closed during a read."""
        is_engines = self.reader is None or isinstance(self.reader, SourceReader)
        return is_engines and self.node.keeps_pages


class Files:
    """Any thread may `add`, but only one at a time may `read` or `close`, which never wait."""

    def __init__(self, open_reader: Callable[[Node], Reader]) -> None:
        """`open_reader` serves a file that was added without a reader."""
        self._open_reader = open_reader
        self._handles = itertools.count(1)
        self._lock = threading.Lock()  # Guards changes of `_by_node`, and the making of a sum.
        self._by_handle: dict[int, _File] = {}
        self._by_node: dict[Node, tuple[_File, ...]] = {}
        self._with_steps: set[_File] = set()

    def add(self, node: Node, reader: Reader | None) -> int:
        handle = next(self._handles)
        file = self._by_handle[handle] = _File(node, reader)
        with self._lock:
            self._by_node[node] = (*self._by_node.get(node, ()), file)
        return handle

    def is_open(self, node: Node) -> bool:
        return node in self._by_node

    def read(self, handle: int, offset: int, n: int) -> Answer:
        file = self._by_handle[handle]
        node = file.node
        if node.is_spoilt:  # Or a program could get the rest, beside pages that are damaged.
            return partial(_refuse, node)
        if (end := min(offset + n, node.stat.length)) <= offset:
            return b""
        file, stream = self._stream_at(file, offset)
        self._with_steps.discard(file)
        answer = stream.read(offset, end, len(self._with_steps) < MOST_WITH_STEPS)
        if stream.has_steps:
            self._with_steps.add(file)
        if callable(answer):
            return partial(self._wait_for, file, offset, answer)
        crc = self._count(file, offset, answer)
        return answer if crc is None else partial(_checked, file, crc, answer)

    def _stream_at(self, own: _File, offset: int) -> tuple[_File, Stream]:
        near = [
            (file, file.stream)
            for file in self._by_node[own.node]
            if file.stream and file.stream.is_near(offset) and (file is own or file.can_share)
        ]
        if near:  # A stream goes on past the place where another handle once read a little.
            return max(near, key=lambda pair: pair[1].asked)
        own.stream = Stream(partial(self._reader_of, own), offset)
        return own, own.stream

    def _reader_of(self, file: _File) -> Reader:
        with file.lock:
            reader = file.reader = file.reader or self._open_reader(file.node)
        return reader

    def _wait_for(
        self, file: _File, offset: int, read: Callable[[], bytes | memoryview]
    ) -> bytes | memoryview:
        try:
            data = read()
        except DataLossError:
            file.node.is_spoilt = True
            raise
        crc = self._count(file, offset, data)
        return data if crc is None else _checked(file, crc, data)

    def _count(self, file: _File, offset: int, data: bytes | memoryview) -> int | None:
        """The sum of the inode's pages, if these complete them and it is yet to be checked."""
        node, reader = file.node, file.reader
        if not (node.keeps_pages and isinstance(reader, SourceReader) and reader.needs_sum):
            return None
        if len(data) == node.stat.length:  # The reader has checked that.
            return None
        with self._lock:
            pages = node.pages = node.pages or PageSum(node.stat.length)
        return pages.add(offset, data)

    def close(self, handle: int) -> None:
        file = self._by_handle.pop(handle)
        node, reader, file.stream = file.node, file.reader, None
        self._with_steps.discard(file)
        with self._lock:
            if rest := tuple(other for other in self._by_node[node] if other is not file):
                self._by_node[node] = rest
            else:
                del self._by_node[node]
        if reader is not None:
            reader.close()


def _checked(file: _File, crc: int, data: bytes | memoryview) -> bytes | memoryview:
    assert isinstance(file.reader, SourceReader)
    with suppress(AbortedError):  # The store can no longer tell.
        if file.reader.find_crc32c() not in (crc, None):
            file.node.is_spoilt = True
            file.reader.discard()
            _refuse(file.node)
    file.node.pages = None
    return data


def _refuse(node: Node) -> bytes:
    raise DataLossError.at(node.name, "some of it was damaged on its way", "open it again")
