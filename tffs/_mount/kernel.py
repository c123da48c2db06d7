"""Serves a volume to the kernel through pyfuse3, on trio's loop. What may block gets a thread."""

from __future__ import annotations

import errno
import os
import signal
import stat
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import pyfuse3
import trio

from tffs._base.log import log
from tffs._mount.inodes import Node
from tffs._mount.tree import NAME_MAX
from tffs._mount.volume import TRUST_SECONDS, StaleInodeError, Volume, errno_for
from tffs.errors import FailedPreconditionError, NotFoundError, OpError

T = TypeVar("T")

_CALLS_AT_ONCE = 128
_BLOCK = 128 << 10  # How far the kernel reads ahead, by default.
_DOTS = (b".", b"..")


def serve(
    volume: Volume, directory: str, allow_other: bool, on_mounted: Callable[[], None]
) -> None:
    """Mount, and serve until a signal comes or someone unmounts."""
    options = {"ro", "fsname=tffs", "subtype=tffs", *(["allow_other"] if allow_other else [])}
    endings = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As it is under nohup.
        endings.append(signal.SIGHUP)

    async def run() -> None:
        with trio.open_signal_receiver(*endings) as signals:
            try:
                pyfuse3.init(_Operations(volume), directory, options)
            except RuntimeError:  # libfuse has printed the cause.
                raise FailedPreconditionError.at(
                    directory,
                    "the system refused to mount here",
                    "install fuse3, and choose a directory that you own",
                ) from None
            try:
                async with trio.open_nursery() as nursery:

                    async def stop_at_a_signal() -> None:
                        await anext(signals)
                        nursery.cancel_scope.cancel()

                    nursery.start_soon(stop_at_a_signal)
                    on_mounted()
                    await pyfuse3.main(max_tasks=_CALLS_AT_ONCE)
                    nursery.cancel_scope.cancel()
            finally:
                pyfuse3.close()

    trio.run(run)


class _Operations(pyfuse3.Operations):  # type: ignore[misc, unused-ignore]
    """The kernel itself answers a write with EROFS, since the mount is read-only."""

    supports_dot_lookup = False

    def __init__(self, volume: Volume) -> None:
        self._volume = volume
        self._is_fixed = volume.tree.is_fixed
        self._threads = trio.CapacityLimiter(_CALLS_AT_ONCE)
        self._owner = os.getuid(), os.getgid()
        # For what has no time of its own. zip refuses 1970, and tar warns of it.
        self._mounted_at = volume.tree.top.fs.clock.now_nanos()

    async def _call(self, function: Callable[..., T], *arguments: object, blocks: bool = True) -> T:
        try:
            if not blocks:
                return function(*arguments)
            return await trio.to_thread.run_sync(
                function, *arguments, abandon_on_cancel=True, limiter=self._threads
            )
        except OpError as error:
            if not isinstance(error, NotFoundError | StaleInodeError):
                log.warning("%s", error)  # The program gets only a number.
            raise pyfuse3.FUSEError(errno_for(error)) from None
        except Exception as error:  # A plugin's bug fails one call, not every reader of the mount.
            log.error("a bug in tffs or in a plugin: %r", error)
            raise pyfuse3.FUSEError(errno.EIO) from None

    def _attributes(self, node: Node) -> Any:
        entry = pyfuse3.EntryAttributes()
        entry.st_ino = node.inode
        entry.entry_timeout = entry.attr_timeout = self._volume.seconds_to_trust(node)
        entry.st_mode = stat.S_IFDIR | 0o755 if node.stat.is_directory else stat.S_IFREG | 0o644
        entry.st_nlink = 1  # For a directory this means that its subdirectories are not counted.
        entry.st_uid, entry.st_gid = self._owner
        entry.st_size = size = max(0, node.stat.length)
        entry.st_blksize = _BLOCK
        entry.st_blocks = -(-size // 512)
        time = node.stat.mtime_nsec or self._mounted_at
        entry.st_atime_ns = entry.st_ctime_ns = entry.st_mtime_ns = time
        return entry

    async def lookup(self, parent_inode: int, name: bytes, ctx: Any) -> Any:
        node = await self._call(self._volume.lookup, parent_inode, os.fsdecode(name), ctx.pid)
        return self._attributes(node)

    async def forget(self, inode_list: Sequence[tuple[int, int]]) -> None:
        for inode, references in inode_list:
            self._volume.inodes.forget(inode, references)

    async def getattr(self, inode: int, ctx: Any) -> Any:
        if self._volume.needs_check(node := self._volume.inodes[inode]):
            await self._call(self._volume.check, node)
        entry = self._attributes(node)
        entry.attr_timeout = max(entry.attr_timeout, TRUST_SECONDS)  # Or each read would ask.
        return entry

    async def opendir(self, inode: int, ctx: Any) -> int:
        return await self._call(self._volume.open_directory, inode)

    async def readdir(self, fh: int, start_id: int, token: Any) -> None:
        position = start_id

        def add(name: bytes, node: Node) -> bool:
            nonlocal position
            position += 1
            return bool(pyfuse3.readdir_reply(token, name, self._attributes(node), position))

        for name in _DOTS[start_id:]:
            add(name, self._volume.inodes[pyfuse3.ROOT_INODE])  # The kernel ignores their inodes.
        start = position - len(_DOTS)
        self._volume.read_directory(fh, start, lambda name, node: add(os.fsencode(name), node))

    async def releasedir(self, fh: int) -> None:
        self._volume.close_directory(fh)

    async def open(self, inode: int, flags: int, ctx: Any) -> Any:
        handle = await self._call(self._volume.open, inode, ctx.pid, blocks=not self._is_fixed)
        return pyfuse3.FileInfo(handle, keep_cache=self._volume.inodes[inode].keeps_pages)

    async def read(self, fh: int, off: int, size: int) -> Any:
        answer = self._volume.files.read(fh, off, size)
        return await self._call(answer) if callable(answer) else answer

    async def release(self, fh: int) -> None:
        await self._call(self._volume.files.close, fh, blocks=False)

    async def statfs(self, ctx: Any) -> Any:
        data = pyfuse3.StatvfsData()
        data.f_bsize = data.f_frsize = _BLOCK
        data.f_namemax = NAME_MAX
        return data
