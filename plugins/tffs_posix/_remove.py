"""Recursive delete by directory descriptor, so that not even a swapped-in link is followed."""

from __future__ import annotations

import os

from tffs._os_errors import from_os_error
from tffs._paths import child_path
from tffs._tree import raise_undeleted, real_failures
from tffs.errors import OpError


def remove_tree(name: str, path: str) -> None:
    """Delete the real directory `name`, which the caller knows as `path`."""
    files: list[OpError] = []
    dirs: list[OpError] = []
    _remove(None, name, path, files, dirs)
    raise_undeleted(real_failures(files), real_failures(dirs))


def _remove(
    parent: int | None, name: str, path: str, files: list[OpError], dirs: list[OpError]
) -> None:
    try:
        fd = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
        try:
            for entry in list(os.scandir(fd)):
                inner = child_path(path, entry.name)
                if entry.is_dir(follow_symlinks=False):
                    _remove(fd, entry.name, inner, files, dirs)
                    continue
                try:
                    os.unlink(entry.name, dir_fd=fd)
                except OSError as error:
                    files.append(from_os_error(error, inner))
        finally:
            os.close(fd)
        os.rmdir(name, dir_fd=parent)
    except OSError as error:
        dirs.append(from_os_error(error, path))
