"""The open files of a mount, and which reader serves each read.

The kernel asks for a missing page through the handle of whichever program wants it first. So one
stream may come through several handles, and a read goes to the reader of the stream that it is
part of. That keeps the read-ahead going.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable

from tffs._mount.inodes import Node
from tffs._mount.open_file import OpenFile
from tffs._mount.stream import LEAST_WEIGHT, Answer, Stream
from tffs._mount.sums import Sums
from tffs._plugins.handles import Reader

# Steps lie outside the cache's budget, so all together keep no more than this in memory.
STEP_BYTES = 32 << 20


class Files:
    """Any thread may `add`, but only one at a time may `read` or `close`, which never wait."""

    def __init__(self, open_reader: Callable[[Node], Reader]) -> None:
        """`open_reader` serves a file that was added without a reader."""
        self._open_reader = open_reader
        self._sums = Sums()
        self._handles = itertools.count(1)
        self._lock = threading.Lock()  # Guards changes of `_by_node`.
        self._by_handle: dict[int, OpenFile] = {}
        self._by_node: dict[Node, tuple[OpenFile, ...]] = {}
        self._weights: dict[OpenFile, int] = {}  # Of the streams that have steps.

    def add(self, node: Node, reader: Reader | None) -> int:
        handle = next(self._handles)
        file = self._by_handle[handle] = OpenFile(node, reader, self._open_reader, self._sums)
        with self._lock:
            self._by_node[node] = (*self._by_node.get(node, ()), file)
        return handle

    def is_open(self, node: Node) -> bool:
        return node in self._by_node

    def read(self, handle: int, offset: int, n: int) -> Answer:
        file = self._by_handle[handle]
        node = file.node
        if node.is_spoilt:  # Or a program could get the rest, beside pages that are damaged.
            return file.refuse
        if (end := min(offset + n, node.stat.length)) <= offset:
            return b""
        file, stream = self._stream_at(file, offset)
        self._weights.pop(file, None)
        answer = stream.read(offset, end, self._room(), file.lender)
        if weight := stream.weight:
            self._weights[file] = weight
        return answer

    def _room(self) -> int:
        """For one more stream. Large steps leave half of the memory to those of other streams."""
        free = STEP_BYTES - sum(self._weights.values())
        return max(free - STEP_BYTES // 2, min(free, LEAST_WEIGHT))

    def _stream_at(self, own: OpenFile, offset: int) -> tuple[OpenFile, Stream]:
        near = [
            (file, file.stream)
            for file in self._by_node[own.node]
            if file.stream and file.stream.is_near(offset) and (file is own or file.can_share)
        ]
        if near:  # A stream goes on past the place where another handle once read a little.
            return max(near, key=lambda pair: pair[1].asked)
        own.stream = Stream(own.read, offset)
        return own, own.stream

    def close(self, handle: int) -> None:
        file = self._by_handle.pop(handle)
        node, reader, file.stream = file.node, file.reader, None
        self._weights.pop(file, None)
        with self._lock:
            if rest := tuple(other for other in self._by_node[node] if other is not file):
                self._by_node[node] = rest
            else:
                del self._by_node[node]
        if reader is not None:
            reader.close()
