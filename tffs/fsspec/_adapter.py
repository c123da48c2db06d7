"""The whole adapter: the blocking layers, and the coroutine form of each call."""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import Any

from tffs.fsspec._coroutines import coroutine_of, in_thread
from tffs.fsspec._removing import Removing


class _NoSession:
    """Stands for gcsfs's HTTP session, which its users open and close by hand."""

    async def close(self) -> None:
        """The connections belong to the plugin, and outlive any one event loop."""


class TffsFileSystem(Removing):
    """An fsspec filesystem on one tffs plugin. `register` makes a subclass for each scheme.

    Threads, event loops and forked children may all share an instance.
    """

    session = _session = _NoSession()

    _cat = coroutine_of("cat")
    _cat_file = coroutine_of("cat_file")
    _cat_ranges = coroutine_of("cat_ranges")
    _copy = coroutine_of("copy")
    _cp_file = coroutine_of("cp_file")
    _du = coroutine_of("du")
    _exists = coroutine_of("exists")
    _expand_path = coroutine_of("expand_path")
    _find = coroutine_of("find")
    _get = coroutine_of("get")
    _get_file = coroutine_of("get_file")
    _glob = coroutine_of("glob")
    _info = coroutine_of("info")
    _isdir = coroutine_of("isdir")
    _isfile = coroutine_of("isfile")
    _ls = coroutine_of("ls")
    _makedirs = coroutine_of("makedirs")
    _mkdir = coroutine_of("mkdir")
    _mv = coroutine_of("mv")
    _mv_file = coroutine_of("mv_file")
    _pipe = coroutine_of("pipe")
    _pipe_file = coroutine_of("pipe_file")
    _put = coroutine_of("put")
    _put_file = coroutine_of("put_file")
    _rm = coroutine_of("rm")
    _rm_file = coroutine_of("rm_file")
    _rmdir = coroutine_of("rmdir")
    _size = coroutine_of("size")
    _sizes = coroutine_of("sizes")

    async def _walk(self, *args: Any, **kwargs: Any) -> AsyncIterator[tuple[str, Any, Any]]:
        levels = self.walk(*args, **kwargs)
        while level := await in_thread(lambda: next(levels, None)):
            yield level

    async def _set_session(self) -> _NoSession:
        return self._session
