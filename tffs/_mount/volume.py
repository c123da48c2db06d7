"""The calls of a mounted filesystem, on inodes and handles, translated into those of a tree.

The kernel trusts names and attributes for a few seconds, but every open comes here and asks the
store. If the file has changed, the answer is ESTALE. The kernel then looks the name up again,
gets the new version's inode, and opens that, all within the program's one call.

The kernel makes the lookups in one directory take turns, so one for a known file does not wait
for the store. Its answer is not to be trusted, and the open or `stat` that follows does the asking.
"""

from __future__ import annotations

import errno
import itertools
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from tffs._base.os_errors import errno_error
from tffs._mount.ahead import MAX_AGE_SECONDS, Ahead
from tffs._mount.files import Files
from tffs._mount.inodes import Inodes, Node
from tffs._mount.tree import NAME_MAX, UNMEASURED, Shown, Tree, joined
from tffs._plugins.handles import Reader
from tffs.errors import AbortedError, NotFoundError, OpError

TRUST_SECONDS = 5
_FOR_EVER = 10**9

Opened = tuple[Reader, Shown]


class StaleInodeError(AbortedError):
    """Asks the kernel to look a name up again. The program does not see it."""


class _Retry(NamedTuple):
    """An open that the kernel will make again, and the other version that it found, if any."""

    name: str
    time: float
    opened: Opened | None


@dataclass(eq=False)
class _Directory:
    node: Node
    entries: list[tuple[str, Shown]]
    last_file: Node | None = None


class Volume:
    """Threads may share it. Its methods raise `tffs.errors`, and `errno_for` translates those."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.inodes = Inodes()
        self.files = Files(lambda node: self._open(node)[0])
        self._clock = tree.top.fs.clock
        self._ahead = Ahead(tree, self.inodes)
        self._handles = itertools.count(1)
        self._directories: dict[int, _Directory] = {}
        # By calling thread. The kernel tries only once more, so that try must get its version.
        self._retries: dict[int, _Retry] = {}

    def lookup(self, parent: int, part: str, caller: int) -> Node:
        name = joined(self.inodes[parent].name, part)
        if len(part) > NAME_MAX:
            raise errno_error(errno.ENAMETOOLONG, name)
        try:
            if (retry := self._retry_of(name, caller)) is None:
                return self._look_up(name)
            return self._confirm(self.inodes.refer(name, self._settle(retry, caller)))
        except OpError:
            self._retries.pop(caller, None)  # The program's call has failed, so no try follows.
            raise

    def _settle(self, retry: _Retry, caller: int) -> Shown:
        """What the second try will open. A mere stat could be out of date again by then."""
        if (opened := retry.opened) is None:
            self._retries.pop(caller, None)
            if (stat := self.tree.look(retry.name, was_file=False)).is_directory:
                return stat
            opened = self.tree.open(retry.name, stat)
            self._retries[caller] = _Retry(retry.name, self._clock.monotonic(), opened)
        return opened[1]

    def _look_up(self, name: str) -> Node:
        known = self.inodes.current(name)
        if known is None or known.stat.is_directory:
            return self._confirm(self.inodes.refer(name, self.tree.look(name, was_file=False)))
        is_old = not self.seconds_to_trust(known)
        if (
            known.is_in_doubt
            or known.stat.length == UNMEASURED
            or (is_old and self.files.is_open(known))
        ):
            return self._confirm(self.inodes.refer(name, self._look_again(known)))
        known.is_in_doubt = is_old
        return self.inodes.refer(name, known.stat)

    def seconds_to_trust(self, node: Node) -> float:
        if node.stat.length == UNMEASURED:
            return 0
        if self.tree.is_fixed:
            return _FOR_EVER
        return max(0, node.confirmed + TRUST_SECONDS - self._clock.monotonic())

    def needs_check(self, node: Node) -> bool:
        """Whether `check` must precede a `stat`. An open file stays what it is."""
        return not (
            self.seconds_to_trust(node) or node.stat.is_directory or self.files.is_open(node)
        )

    def check(self, node: Node) -> None:
        with suppress(NotFoundError, NotADirectoryError):
            if node.shows(self._look_again(node)):
                self._confirm(node)
                return
        raise _stale(node)

    def _look_again(self, file: Node) -> Shown:
        return self._ahead.peek(file.name) or self.tree.look(file.name, was_file=True)

    def _confirm(self, node: Node) -> Node:
        node.confirmed, node.is_in_doubt = self._clock.monotonic(), False
        return node

    def open_directory(self, inode: int) -> int:
        node = self.inodes[inode]
        try:
            entries = self.tree.list(node.name)
        except NotADirectoryError:
            raise _stale(node) from None  # So that the kernel finds the file that is there now.
        except NotFoundError:
            if node.name:
                raise
            entries = []  # In a bucket the top goes with its last file, and may come back.
        node.files = sum(not stat.is_directory for _, stat in entries)
        handle = next(self._handles)
        self._directories[handle] = _Directory(node, entries)
        return handle

    def read_directory(self, handle: int, start: int, add: Callable[[str, Node], bool]) -> None:
        """Give `add` each entry from the index `start` on, until it says that it had no room."""
        directory = self._directories[handle]
        for index in range(start, len(directory.entries)):
            part, stat = directory.entries[index]
            node = self._confirm(self.inodes.refer(joined(directory.node.name, part), stat))
            if not add(part, node):
                self.inodes.forget(node.inode, 1)
                return
            if not stat.is_directory:
                # Names only rise along the followers, also when a program reads entries again.
                if (last := directory.last_file or directory.node).name < node.name:
                    last.follower = node.name
                directory.last_file = node

    def close_directory(self, handle: int) -> None:
        del self._directories[handle]

    def open(self, inode: int, caller: int) -> int:
        node = self.inodes[inode]
        if not self.tree.is_fixed:
            return self.files.add(node, self._open_current(node, caller))
        if node.is_spoilt or node.stat.length == UNMEASURED:
            raise _stale(node)
        return self.files.add(node, None)  # It asks nothing, since the kernel may have the bytes.

    def _open_current(self, node: Node, caller: int) -> Reader:
        retry = self._retry_of(node.name, caller)
        self._retries.pop(caller, None)
        try:
            reader, stat = (retry and retry.opened) or self._open(node)
        except (NotFoundError, NotADirectoryError, IsADirectoryError):
            self._retries[caller] = _Retry(node.name, self._clock.monotonic(), None)
            raise _stale(node) from None  # So that the kernel drops the name too.
        if node.shows(stat):
            self._confirm(node)
            return reader
        self._retries[caller] = _Retry(node.name, self._clock.monotonic(), (reader, stat))
        raise _stale(node)

    def _open(self, node: Node) -> Opened:
        if (stat := self._ahead.take(node)) and (reader := self.tree.reopen(node.name, stat)):
            return reader, stat
        return self.tree.open(node.name, node.stat)

    def _retry_of(self, name: str, caller: int) -> _Retry | None:
        oldest = self._clock.monotonic() - MAX_AGE_SECONDS
        for other, (_, time, _) in self._retries.copy().items():
            if time < oldest:
                self._retries.pop(other, None)
        retry = self._retries.get(caller)
        return retry if retry is not None and retry.name == name else None


def _stale(node: Node) -> OpError:
    node.is_in_doubt = True
    return StaleInodeError(node.name)


def errno_for(error: OpError) -> int:
    """What a program gets. A denial or an outage is never ENOENT."""
    if isinstance(error, NotFoundError):
        return errno.ENOENT
    if isinstance(error, PermissionError):
        return errno.EACCES
    if isinstance(error, AbortedError):
        return errno.ESTALE
    return error.errno if error.errno in (errno.ENOTDIR, errno.ENAMETOOLONG) else errno.EIO
