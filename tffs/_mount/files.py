"""The open files of a mount, and which reader serves each read.

The kernel asks for a page once, through the handle of whichever program wants it first. So one
stream may come through several handles, and a read goes to the reader of the stream that it is
part of. That keeps the read-ahead going, and lets the checksum cover the file.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from tffs._mount.inodes import Node
from tffs._mount.stream import Answer, Stream
from tffs._plugins.handles import Reader
from tffs._read.reader import SourceReader
from tffs.errors import DataLossError

# Steps lie outside the cache's budget, so only this many files have any at a time.
MOST_WITH_STEPS = 16


@dataclass(eq=False)
class _File:
    node: Node
    reader: Reader | None
    stream: Stream | None = None
    was_read: bool = False
    lock: threading.Lock = field(default_factory=threading.Lock)  # Guards its first read.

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
        self._lock = threading.Lock()  # Guards changes of `_by_node`.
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
        return partial(_watch, node, answer) if callable(answer) else answer

    def _stream_at(self, own: _File, offset: int) -> tuple[_File, Stream]:
        for file in self._by_node[own.node]:
            if file.stream and file.stream.is_near(offset) and (file is own or file.can_share):
                return file, file.stream
        own.stream = Stream(partial(self._reader_of, own), offset)
        return own, own.stream

    def _reader_of(self, file: _File) -> Reader:
        with file.lock:
            reader = file.reader = file.reader or self._open_reader(file.node)
            reads = None if file.was_read else file.node.reads
            if reads is not None and isinstance(reader, SourceReader):
                file.node.reads = None
                reader.resume(reads)
            file.was_read = True
        return reader

    def close(self, handle: int) -> None:
        file = self._by_handle.pop(handle)
        node, reader, file.stream = file.node, file.reader, None
        self._with_steps.discard(file)
        with self._lock:
            if rest := tuple(other for other in self._by_node[node] if other is not file):
                self._by_node[node] = rest
            else:
                del self._by_node[node]
        if file.was_read and node.keeps_pages and isinstance(reader, SourceReader):
            node.reads = reader.unfinished_pass()
        if reader is not None:
            reader.close()


def _watch(node: Node, read: Callable[[], bytes | memoryview]) -> bytes | memoryview:
    try:
        return read()
    except DataLossError:
        node.is_spoilt = True
        raise


def _refuse(node: Node) -> bytes:
    raise DataLossError.at(node.name, "some of it was damaged on its way", "open it again")
