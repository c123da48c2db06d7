"""Hard links to data files, handed to users. Eviction leaves a file that has a second link."""

from __future__ import annotations

import atexit
import fcntl
import os
import re
import shutil
import tempfile
from contextlib import suppress
from typing import TYPE_CHECKING

from tffs._disk.directory import Directory

if TYPE_CHECKING:
    from tffs._disk.cache import DiskCache

PINS = "pins"
_OURS = re.compile(r"[0-9a-f]{32}")


class Holder:
    """A directory of pins that lasts until `release`, or until no process has it any more.

    It holds an `flock`, which forked children share, so a worker may outlive its parent. Where
    the cache cannot be used, it is a temporary directory.
    """

    def __init__(self, cache: DiskCache) -> None:
        self._process = os.getpid()
        self._descriptor: int | None = None
        with cache:
            directory = cache.directory
            directory.attach()
            with suppress(FileExistsError):
                os.mkdir(PINS, 0o700, dir_fd=directory.root)
            sweep(directory)
            while self._descriptor is None:
                self._try_to_hold(directory, f"{PINS}/{os.urandom(16).hex()}")
        if self._descriptor is None:
            self.path = tempfile.mkdtemp(prefix="tffs-")
            atexit.register(self.release)

    def _try_to_hold(self, directory: Directory, name: str) -> None:
        self.path = f"{directory.path}/{name}"
        os.mkdir(name, 0o700, dir_fd=directory.root)
        # Another process's sweep may come between making it and locking it.
        if (descriptor := _lock(directory, name)) is not None:
            if os.path.isdir(self.path):
                self._descriptor = descriptor
            else:
                os.close(descriptor)

    def new_place(self) -> str:
        return tempfile.mkdtemp(prefix="", dir=self.path)

    def remove(self, place: str) -> None:
        if os.getpid() == self._process:
            shutil.rmtree(place, ignore_errors=True)

    def release(self) -> None:
        atexit.unregister(self.release)
        try:
            self.remove(self.path)
        finally:
            if self._descriptor is not None:
                os.close(self._descriptor)


def sweep(directory: Directory) -> None:
    """Remove the pins of processes that have ended."""
    for name in filter(_OURS.fullmatch, directory.files_in(PINS, os.DirEntry.is_dir)):
        if (descriptor := _lock(directory, f"{PINS}/{name}")) is None:
            continue
        try:
            shutil.rmtree(f"{directory.path}/{PINS}/{name}", ignore_errors=True)
        finally:
            os.close(descriptor)


def _lock(directory: Directory, name: str) -> int | None:
    """A descriptor with the lock. None if the holder lives, or is gone."""
    try:
        descriptor = directory.open(name, os.O_RDONLY | os.O_DIRECTORY)
    except (FileNotFoundError, NotADirectoryError):
        return None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BaseException as error:
        os.close(descriptor)
        if isinstance(error, BlockingIOError):
            return None
        raise
    return descriptor
