"""The inodes that the kernel knows. Each version of a file has its own.

The kernel keeps pages by inode, so a handle or a map can never mix versions.
"""

from __future__ import annotations

import itertools
import threading
from dataclasses import dataclass

from tffs._mount.tree import A_DIRECTORY, UNMEASURED, Shown

ROOT = 1


@dataclass(eq=False, slots=True)
class Node:
    inode: int
    name: str
    stat: Shown
    references: int = 0
    """How often the kernel was given it, and has not forgotten it."""
    follower: str | None = None
    """By the last listing: a file's next sibling that is a file, or a directory's first file."""
    files: int = 0
    """How many a directory had in its last listing."""
    confirmed: float = 0
    """When the store last showed it, on the monotonic clock."""
    is_in_doubt: bool = False
    """Whether its next lookup must ask the store."""
    is_spoilt: bool = False
    """Whether the kernel may hold damaged pages of it."""

    @property
    def keeps_pages(self) -> bool:
        """Whether pages outlive an open. Without a version, size and time do not prove them."""
        return bool(self.stat.version)

    def shows(self, stat: Shown) -> bool:
        """Whether it can stand for what has this stat."""
        if stat.version:  # It outranks the time, which GCS changes with the metadata too.
            has_length = stat.length in (self.stat.length, UNMEASURED)
            is_same = self.stat.version == stat.version and has_length
        else:
            is_same = self.stat == stat
        return is_same and not self.is_spoilt


class Inodes:
    """Threads may share it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()  # Guards the tables and the nodes' references.
        self._numbers = itertools.count(ROOT + 1)
        root = Node(ROOT, "", A_DIRECTORY)
        self._by_inode = {ROOT: root}
        self._current = {"": root}

    def __getitem__(self, inode: int) -> Node:
        return self._by_inode[inode]

    def __len__(self) -> int:
        return len(self._by_inode)

    def current(self, name: str | None) -> Node | None:
        """The version that was last seen under a name."""
        return None if name is None else self._current.get(name)

    def refer(self, name: str, stat: Shown) -> Node:
        """The node of this version, with one more reference."""
        with self._lock:
            node = old = self._current.get(name)
            if node is None or not node.shows(stat):
                follower = old.follower if old and not old.stat.is_directory else None
                node = Node(next(self._numbers), name, stat, follower=follower)
                self._by_inode[node.inode] = self._current[name] = node
            node.references += 1
            return node

    def forget(self, inode: int, references: int) -> None:
        with self._lock:
            node = self._by_inode[inode]
            node.references -= references
            if node.references <= 0 and inode != ROOT:
                del self._by_inode[inode]
                if self._current.get(node.name) is node:
                    del self._current[node.name]
