"""Recursive delete by directory descriptor, so that not even a swapped-in link is followed."""

from __future__ import annotations

import os
from typing import NamedTuple

from tffs.errors import OpError
from tffs.plugin import child_path, from_os_error, raise_undeleted, real_failures


class _OpenDirectory(NamedTuple):
    fd: int
    name: str
    path: str
    subdirectories: list[str]  # Those still to delete.


def remove_tree(name: str, path: str) -> None:
    """Delete the real directory `name`, which the caller knows as `path`."""
    removal = _Removal()
    removal.run(name, path)
    raise_undeleted(real_failures(removal.file_errors), real_failures(removal.dir_errors))


class _Removal:
    def __init__(self) -> None:
        self.file_errors: list[OpError] = []
        self.dir_errors: list[OpError] = []
        self._stack: list[_OpenDirectory] = []  # A tree can be deeper than Python's own stack.

    def run(self, name: str, path: str) -> None:
        try:
            self._enter(name, path)
            while self._stack:
                top = self._stack[-1]
                if top.subdirectories:
                    inner = top.subdirectories.pop()
                    self._enter(inner, child_path(top.path, inner))
                else:
                    os.close(self._stack.pop().fd)
                    self._remove_dir(top.name, top.path)
        finally:
            for directory in self._stack:
                os.close(directory.fd)

    def _current_fd(self) -> int | None:
        return self._stack[-1].fd if self._stack else None

    def _enter(self, name: str, path: str) -> None:
        """Open a directory and delete its files."""
        flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
        try:
            fd = os.open(name, flags, dir_fd=self._current_fd())
        except OSError as error:
            self._remove_dir(name, path, error)  # An empty one need not be readable.
            return
        self._stack.append(_OpenDirectory(fd, name, path, []))
        try:
            entries = [(e.name, e.is_dir(follow_symlinks=False)) for e in os.scandir(fd)]
        except OSError:  # Removing the directory will fail, and be counted.
            return
        for inner, is_directory in entries:
            if is_directory:
                self._stack[-1].subdirectories.append(inner)
                continue
            try:
                os.unlink(inner, dir_fd=fd)
            except OSError as error:
                self.file_errors.append(from_os_error(error, child_path(path, inner)))

    def _remove_dir(self, name: str, path: str, cause: OSError | None = None) -> None:
        try:
            os.rmdir(name, dir_fd=self._current_fd())
        except OSError as error:
            self.dir_errors.append(from_os_error(cause or error, path))
