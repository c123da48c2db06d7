"""The adapter's first layer: from fsspec's names to a plugin's paths, and facts about one."""

from __future__ import annotations

import asyncio
import errno
import hashlib
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime, timezone
from typing import Any, NamedTuple, TypeAlias, TypeVar

from fsspec.asyn import AsyncFileSystem, get_loop
from fsspec.utils import stringify_path

from tffs._base.os_errors import errno_error
from tffs._base.paths import AnyPath, as_directory, as_text, child_path, parent_path, split_scheme
from tffs._base.threads import parallel_map
from tffs._env import default_registry
from tffs._ops import tree as _tree
from tffs._plugins.filesystem import FileSystem
from tffs._plugins.handles import FileStat
from tffs.errors import InvalidArgumentError, NotFoundError, OpError
from tffs.fsspec._options import NEVER_HONOURED, READ_OPTIONS, Options, as_bool, as_number, refuse

T = TypeVar("T")
R = TypeVar("R")
Info: TypeAlias = dict[str, Any]

ABSENT = (NotFoundError, NotADirectoryError)


class Place(NamedTuple):
    """A path, and the plugin that serves it."""

    plugin: FileSystem
    url: str
    """As the plugin spells it. A final slash is kept, since it says that a directory is meant."""

    @property
    def name(self) -> str:
        """As fsspec spells it."""
        return without_final_slash(split_scheme(self.url)[1])

    @property
    def prefix(self) -> str:
        """What goes before a name in this directory, as fsspec spells it."""
        return split_scheme(as_directory(self.url))[1]

    def child(self, name: str) -> Place:
        return Place(self.plugin, child_path(self.url, name))

    def make_parents(self) -> None:
        """fsspec's callers write as to an object store, where a file needs no directory."""
        if not self.plugin.implicit_directories:
            self.plugin.make_dirs(parent_path(self.url))


def without_final_slash(name: str) -> str:
    """`d//` keeps both: in an object store it is the directory with an empty name inside `d`."""
    return name if name == "/" or name.endswith("//") else name.removesuffix("/")


def utc_time(nanoseconds: int) -> datetime:
    return datetime.fromtimestamp(nanoseconds // 1000 / 1e6, timezone.utc)


class Names(AsyncFileSystem):  # type: ignore[misc]  # fsspec has no type information.
    """Only "not found" means absent here: a denial or an outage is raised."""

    # The blocking methods do the work, on the caller's thread. The coroutines call them.
    mirror_sync_methods = False
    _scheme: str
    _url_schemes: tuple[str, ...] = ()

    def __init__(
        self,
        *,
        asynchronous: object = False,
        loop: asyncio.AbstractEventLoop | None = None,
        batch_size: object = None,
        **options: Any,
    ) -> None:
        if not hasattr(self, "_scheme"):
            raise TypeError("call tffs.fsspec.register(scheme), then fsspec.filesystem(scheme)")
        refuse(options, NEVER_HONOURED, "it has no such feature")
        super().__init__(asynchronous=True)  # Otherwise fsspec would start its loop's thread.
        self.asynchronous = as_bool("asynchronous", asynchronous)
        self.batch_size = int(as_number("batch_size", batch_size or 0)) or None
        self._loop = loop

    @property
    def loop(self) -> asyncio.AbstractEventLoop | None:
        """For callers that run the coroutines through `fsspec.asyn.sync`."""
        return self._loop or (None if self.asynchronous else get_loop())

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(item) for item in path]
        return without_final_slash(cls._without_scheme(path))

    @classmethod
    def _without_scheme(cls, path: AnyPath) -> str:
        text = path if isinstance(path, str) else os.fsdecode(stringify_path(path))
        scheme, rest = split_scheme(text)
        return rest if scheme == cls._scheme or scheme in cls._url_schemes else text

    def _plugin(self) -> FileSystem:
        return default_registry().get(self._scheme)

    def _url(self, path: AnyPath) -> str:
        name = as_text(self._without_scheme(path))
        if "://" in name and split_scheme(name)[0]:
            raise InvalidArgumentError(f"{name}; a {self._scheme}:// path is needed here")
        return f"{self._scheme}://{name}"

    def _locate(self, path: AnyPath, options: Options | None = None) -> Place:
        """Where to read, list or delete. `options` are the keywords of the call."""
        if options:
            refuse(options, READ_OPTIONS + NEVER_HONOURED, f"{self._scheme}:// has no such feature")
        return Place(self._plugin(), self._url(path))

    def _locate_target(self, path: AnyPath, options: Options | None = None) -> Place:
        """Where to write."""
        return self._locate(path, options)

    def _in_parallel(
        self, function: Callable[[T], R], items: Iterable[T], options: Options | None = None
    ) -> list[R]:
        width = (options or {}).get("batch_size") or self.batch_size or 0
        return parallel_map(function, items, width if width > 0 else self._plugin().concurrency)

    def _as_info(self, name: str, stat: FileStat) -> Info:
        info = {**(stat.details or {}), "name": name, "size": 0, "type": "directory"}
        if not stat.is_directory:
            info["size"], info["type"] = stat.length, "file"
        if stat.mtime_nsec or not stat.is_directory:
            info["mtime"] = utc_time(stat.mtime_nsec)
        return info

    def info(self, path: AnyPath, **kwargs: Any) -> Info:
        place = self._locate(path, kwargs)
        return self._as_info(place.name, self._described(place))

    def _described(self, place: Place) -> FileStat:
        try:
            return place.plugin.describe(place.url)
        except NotADirectoryError:  # fsspec's callers know only one kind of absence.
            raise errno_error(errno.ENOENT, place.url) from None

    def _kind(self, place: Place) -> str | None:
        try:
            return "directory" if place.plugin.is_directory(place.url) else "file"
        except OpError as error:
            if _tree.means_absent(error):
                return None
            raise

    def _holds_names(self, place: Place) -> bool:
        """Whether a directory is there. The final slash spares a store the look for a file."""
        return self._kind(place.child("")) == "directory"

    def _explain_emptiness(self, place: Place) -> None:
        """Raise if a search found nothing because of a mistake that the caller should hear of."""

    def exists(self, path: AnyPath, **kwargs: Any) -> bool:
        return _tree.exists(*self._locate(path, kwargs))

    def isdir(self, path: AnyPath) -> bool:
        return self._kind(self._locate(path)) == "directory"

    def isfile(self, path: AnyPath) -> bool:
        return self._kind(self._locate(path)) == "file"

    def size(self, path: AnyPath) -> int:
        plugin, url = self._locate(path)
        try:
            return plugin.file_size(url)
        except IsADirectoryError:
            return 0

    def sizes(self, paths: Iterable[AnyPath], **kwargs: Any) -> list[int]:
        return self._in_parallel(self.size, paths, kwargs)

    def modified(self, path: AnyPath) -> datetime:
        plugin, url = self._locate(path)
        return utc_time(plugin.stat(url).mtime_nsec)

    def ukey(self, path: AnyPath) -> str:
        """Changes when the contents do, and not when only the metadata does."""
        place = self._locate(path)
        stat = place.plugin.stat(place.url)
        identity = place.name, stat.version or (stat.length, stat.mtime_nsec)
        return hashlib.sha256(repr(identity).encode()).hexdigest()

    def checksum(self, path: AnyPath) -> int:
        return int(self.ukey(path)[:32], 16)

    def invalidate_cache(self, path: AnyPath | None = None) -> None:
        self._plugin().flush_caches()

    def mkdir(self, path: AnyPath, create_parents: bool = True, **kwargs: Any) -> None:
        place = self._locate_target(path)
        if create_parents:
            place.make_parents()
        place.plugin.create_dir(place.url)

    def makedirs(self, path: AnyPath, exist_ok: bool = False) -> None:
        place = self._locate_target(path)
        if not exist_ok and _tree.exists(*place):
            raise errno_error(errno.EEXIST, place.url)
        # fsspec calls this before each write, so the usual case has to cost one request.
        with suppress(PermissionError):  # Some may create files but not look at them.
            if exist_ok and self._holds_names(place):
                return
        place.plugin.make_dirs(place.url)

    def rmdir(self, path: AnyPath) -> None:
        plugin, url = self._locate_target(path)
        plugin.delete_dir(url)
