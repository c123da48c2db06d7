"""`RamFileBlockCache`: TensorFlow's read-through cache of file blocks."""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Callable, Mapping

from cachetools import LRUCache

from tffs._base.clock import Clock
from tffs._base.fork import ForkAware
from tffs._base.status import StatusOr, attempt
from tffs._base.threads import POLL_SECONDS, raise_if_cancelled
from tffs._read.block_store import BlockStore, Fetch
from tffs.errors import InternalError, InvalidArgumentError, OutOfRangeError

Fetcher = Callable[[str, int, int], bytes]

_MAX_SIGNATURES = 1 << 16
_PRUNE_EVERY_SECONDS = 1.0
# Ctrl-C may come between a claim and its fetch, so nobody waits for another's for ever.
_ORPHAN_SECONDS = 10.0


class RamFileBlockCache(ForkAware):
    """Keeps the most recently used blocks of files in memory. Threads may share it.

    `fetcher(filename, offset, n)` returns bytes or raises; a short answer is the end of the
    file. A block older than `max_staleness` seconds (0: never) drops its whole file. If
    `block_size` or `max_bytes` is 0, every read goes to the fetcher.
    """

    def __init__(
        self,
        block_size: int,
        max_bytes: int,
        max_staleness: float,
        fetcher: Fetcher,
        clock: Clock | None = None,
    ) -> None:
        if min(block_size, max_bytes, max_staleness) < 0:
            raise InvalidArgumentError(
                f"block_size ({block_size}), max_bytes ({max_bytes}) and max_staleness "
                f"({max_staleness}) must not be negative"
            )
        # The GCS reader claims runs of blocks here, to fetch them in one request and ahead.
        self._store = BlockStore(block_size, max_bytes, max_staleness, clock or Clock())
        self._fetcher = fetcher
        self._prunes = max_staleness > 0
        self._signatures: LRUCache[str, int] = LRUCache(_MAX_SIGNATURES)
        self._after_fork()
        self._watch_forks()

    def _after_fork(self) -> None:
        self._lock = threading.Lock()  # Guards _signatures and _pruner.
        self._pruner: tuple[threading.Thread, threading.Event] | None = None

    @property
    def cache_size(self) -> int:
        """The bytes that are cached now."""
        return self._store.stored_bytes

    def counters(self) -> Mapping[str, int]:
        """Hits, misses and evictions in blocks, and the bytes fetched and held."""
        return self._store.counters()

    def read(self, filename: str, offset: int, n: int) -> StatusOr[bytes]:
        """Up to `n` bytes. Crossing the end is OK; starting at or past it is OUT_OF_RANGE."""
        return attempt(lambda: self._read(filename, offset, n))

    def validate_and_update_file_signature(self, filename: str, signature: int) -> bool:
        """True if `signature` is new or unchanged. If not, the file's blocks are dropped."""
        with self._lock:
            known = self._signatures.get(filename)
            if known is None and len(self._signatures) == _MAX_SIGNATURES:
                # Blocks must not outlive the signature that would show them to be stale.
                self._store.remove_file(self._signatures.popitem()[0])
            self._signatures[filename] = signature
            if known is None or known == signature:
                return True
            self._store.remove_file(filename)
            return False

    def remove_file(self, filename: str) -> None:
        self._store.remove_file(filename)

    def flush(self) -> None:
        self._store.flush()

    def close(self) -> None:
        """Stop the thread that prunes stale blocks, until the next read."""
        with self._lock:
            pruner, self._pruner = self._pruner, None
        if pruner is not None:
            pruner[1].set()
            pruner[0].join()

    def _read(self, filename: str, offset: int, n: int) -> bytes:
        if offset < 0 or n < 0:
            raise InvalidArgumentError(
                f"{filename}; offset {offset} and length {n} must not be negative"
            )
        block_size = self._store.block_size
        if n == 0:
            return b""
        if block_size == 0 or n > self._store.max_bytes:
            return self._fetcher(filename, offset, n)
        self._start_pruning()
        pieces = []
        for index in range(offset // block_size, (offset + n - 1) // block_size + 1):
            block, start = self._block(filename, index), index * block_size
            is_last = len(block) < block_size
            if is_last and self._store.last_index(filename) > index:
                raise InternalError(
                    f"{filename}; block {index} is short but a later one is cached: "
                    "the file changed, or the fetcher returned too little"
                )
            if offset >= start + len(block):
                raise OutOfRangeError(f"{filename}; offset {offset} is at or past the end")
            pieces.append(block[max(0, offset - start) : offset + n - start])
            if is_last:
                break
        return b"".join(pieces)

    def _block(self, filename: str, index: int) -> bytes:
        while True:
            found = self._store.find(filename, index, index + 1)
            if isinstance(found, list):
                return found[0]
            if found is not None:
                deadline = time.monotonic() + _ORPHAN_SECONDS
                while not found.wait(index + 1, POLL_SECONDS) and time.monotonic() < deadline:
                    raise_if_cancelled()
                if index - found.first < len(found.blocks):
                    return found.blocks[index - found.first]
                self._store.release(found)  # It failed; this reader tries for itself.
            elif fetch := self._store.claim(filename, index, index + 1):
                return self._fetch(fetch)

    def _fetch(self, fetch: Fetch) -> bytes:
        block_size = self._store.block_size
        try:
            block = bytes(self._fetcher(fetch.filename, fetch.first * block_size, block_size))
            if len(block) > block_size:
                raise InternalError(
                    f"{fetch.filename}; the fetcher gave {len(block)} bytes for {block_size}"
                )
            fetch.deliver(block)
        finally:
            self._store.release(fetch)
        return block

    def _start_pruning(self) -> None:
        if not self._prunes or self._pruner is not None:
            return
        with self._lock:
            if self._pruner is None:
                stop = threading.Event()
                thread = threading.Thread(
                    target=_prune, args=(weakref.ref(self._store), stop), daemon=True
                )
                thread.name = "tffs-prune"
                try:
                    thread.start()
                except RuntimeError:  # At exit. Reads still drop what is stale.
                    return
                self._pruner = thread, stop


def _prune(store_ref: weakref.ref[BlockStore], stop: threading.Event) -> None:
    while not stop.wait(_PRUNE_EVERY_SECONDS) and (store := store_ref()) is not None:
        store.prune()
        del store  # Or this thread would keep the cache alive.
