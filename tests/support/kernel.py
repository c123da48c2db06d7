"""What Linux does between a program and a FUSE filesystem, as far as `tffs mount` relies on it."""

import errno
import os
import threading
from contextlib import closing

from tffs._mount.inodes import ROOT
from tffs._mount.volume import errno_for
from tffs.errors import OpError

PAGE = 16 << 10


class Kernel:
    """Names expire by the plugin's clock. Errors are the volume's own."""

    def __init__(self, volume):
        self.volume = volume
        self.entries = {}
        """The node that each name stands for."""
        self.pages = {}
        self._expiry = {}
        self._now = volume.tree.top.fs.clock.monotonic
        self._given = []

    def _resolve(self, name, distrust):
        node = self.volume.inodes[ROOT]
        for part in filter(None, name.split("/")):
            inner = f"{node.name}/{part}".lstrip("/")
            if distrust or inner not in self.entries or self._expiry[inner] <= self._now():
                self.entries.pop(inner, None)
                self._keep(inner, self.volume.lookup(node.inode, part, threading.get_ident()))
            node = self.entries[inner]
        return node

    def _keep(self, name, node):
        self.entries[name] = node
        self._expiry[name] = self._now() + self.volume.seconds_to_trust(node)
        self._given.append(node.inode)
        return True

    def _on(self, name, action):
        try:
            return action(self._resolve(name, False))
        except OpError as error:
            if errno_for(error) != errno.ESTALE:
                raise
        return action(self._resolve(name, True))

    def stat(self, name):
        def checked(node):
            if self.volume.needs_check(node):
                self.volume.check(node)
            return node

        return self._on(name, checked)

    def open(self, name):
        def opened(node):
            if node.stat.is_directory:
                self.volume.close_directory(self.volume.open_directory(node.inode))
                raise IsADirectoryError(name)
            return File(self, node)

        return self._on(name, opened)

    def read(self, name):
        with closing(self.open(name)) as file:
            return file.pread(0, file.node.stat.length)

    def listdir(self, name=""):
        """Three entries fit into a reply."""
        handle, names = self._on(name, lambda node: self.volume.open_directory(node.inode)), []
        while True:
            start = len(names)

            def add(part, node, start=start):
                if len(names) == start + 3:
                    return False
                names.append(part)
                return self._keep(os.path.join(name, part), node)

            self.volume.read_directory(handle, start, add)
            if len(names) == start:
                self.volume.close_directory(handle)
                return names

    def drop_caches(self):
        """Forget every inode. No file may be open."""
        while self._given:
            self.volume.inodes.forget(self._given.pop(), 1)
        self.entries, self.pages = {}, {}


class File:
    def __init__(self, kernel, node):
        self.node = node
        self._files = kernel.volume.files
        self._handle = kernel.volume.open(node.inode, threading.get_ident())
        self._pages = kernel.pages.setdefault(node.inode, {})
        if not node.keeps_pages:
            self._pages.clear()

    def ask(self, at, size):
        """Read past the page cache."""
        answer = self._files.read(self._handle, at, size)
        return bytes(answer() if callable(answer) else answer)

    def pread(self, at, size):
        first, end = at - at % PAGE, min(at + size, self.node.stat.length)
        for start in range(first, end, PAGE):
            if start not in self._pages:
                self._pages[start] = self.ask(start, PAGE)
        data = b"".join(self._pages[start] for start in range(first, end, PAGE))
        return data[at - first : max(at, end) - first]

    def close(self):
        self._files.close(self._handle)
