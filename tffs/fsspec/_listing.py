"""Listing, walking and matching names."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

from tffs._base.os_errors import errno_error
from tffs._base.paths import AnyPath, as_directory, split_scheme
from tffs._base.threads import parallel_map
from tffs._ops import glob as _glob
from tffs._ops import tree as _tree
from tffs._plugins.handles import DIRECTORY, FileStat
from tffs.errors import NotFoundError, OpError
from tffs.fsspec._names import ABSENT, Info, Names, Place, without_final_slash
from tffs.fsspec._options import Options, check_maxdepth, refuse
from tffs.fsspec._patterns import DeepPattern, has_wildcard, plugin_pattern

Stats: TypeAlias = dict[str, FileStat]
Paths: TypeAlias = "AnyPath | Iterable[AnyPath]"


def is_one(paths: Paths) -> bool:
    return isinstance(paths, str | bytes | os.PathLike) or not isinstance(paths, Iterable)


def as_list(paths: Any) -> list[AnyPath]:
    return [paths] if is_one(paths) else list(paths)


def below(
    place: Place, maxdepth: int | None, *, directories: bool = True, details: bool = False
) -> Iterable[tuple[str, FileStat]]:
    """What lies under a directory, named relative to it. Raises as `list_dir` does."""
    plugin, url = place
    if maxdepth is None:
        return plugin.list_recursive(url, directories=directories, details=details)

    def children(name: str) -> list[tuple[str, FileStat]]:
        prefix = as_directory(name)
        listing = _tree.list_if_there(*place.child(prefix))
        return [(prefix + child, stat) for child, stat in listing]

    level = list(plugin.list_dir(url))
    found = level.copy()
    while level and (maxdepth := maxdepth - 1):
        deeper = [name for name, stat in level if stat.is_directory and not stat.is_link]
        listings = parallel_map(children, deeper, plugin.concurrency)
        level = [entry for listing in listings for entry in listing]
        found += level
    return [entry for entry in found if directories or not entry[1].is_directory]


class Listing(Names):
    def _render(self, stats: Stats, detail: bool) -> list[str] | dict[str, Info]:
        names = sorted(stats)
        return {name: self._as_info(name, stats[name]) for name in names} if detail else names

    def _listed(
        self, place: Place, maxdepth: int | None, directories: bool, details: bool
    ) -> Stats:
        """The entries under a directory by whole name, or a file by itself."""
        prefix = place.prefix
        try:
            if place.plugin.implicit_directories or not prefix.endswith("//"):
                entries = below(place, maxdepth, directories=directories, details=details)
                return _by_whole_name(prefix, list(entries))
        except NotADirectoryError:
            return {place.name: self._described(place)}
        except NotFoundError:
            if not prefix.endswith("//"):
                raise
        # No directory has that empty name, so the second slash came from a careless join.
        return self._listed(Place(place.plugin, place.url[:-1]), maxdepth, directories, details)

    def ls(self, path: AnyPath, detail: bool = False, **kwargs: Any) -> list[Any]:
        """Names by default, as in gcsfs. Listings are never cached."""
        listing = self._render(self._listed(self._locate(path, kwargs), 1, True, True), detail)
        return list(listing.values()) if isinstance(listing, dict) else listing

    def _found(self, place: Place, maxdepth: int | None, withdirs: bool, details: bool) -> Stats:
        check_maxdepth(maxdepth)
        try:
            stats = self._listed(place, maxdepth, withdirs, details)
        except NotFoundError:
            self._explain_emptiness(place)
            return {}
        if withdirs and place.name:
            stats.setdefault(place.name, DIRECTORY)
        return stats

    def find(
        self,
        path: AnyPath,
        maxdepth: int | None = None,
        withdirs: bool = False,
        detail: bool = False,
        **kwargs: Any,
    ) -> list[str] | dict[str, Info]:
        place = self._locate(path, kwargs)
        return self._render(self._found(place, maxdepth, withdirs, detail), detail)

    def du(
        self,
        path: AnyPath,
        total: bool = True,
        maxdepth: int | None = None,
        withdirs: bool = False,
        **kwargs: Any,
    ) -> int | dict[str, int]:
        stats = self._found(self._locate(path, kwargs), maxdepth, withdirs, False)
        sizes = {name: 0 if s.is_directory else s.length for name, s in sorted(stats.items())}
        return sum(sizes.values()) if total else sizes

    def walk(
        self,
        path: AnyPath,
        maxdepth: int | None = None,
        topdown: bool = True,
        on_error: str | Callable[[OSError], object] = "omit",
        detail: bool = False,
        **kwargs: Any,
    ) -> Iterator[tuple[str, Any, Any]]:
        """As `os.walk`. `on_error="omit"` leaves out only what is not there."""
        check_maxdepth(maxdepth)

        def visit(place: Place, depth: int) -> Iterator[tuple[str, Any, Any]]:
            try:
                stats = self._listed(place, 1, True, True)
            except OpError as error:
                if callable(on_error):
                    on_error(error)
                elif on_error == "raise" or not isinstance(error, NotFoundError):
                    raise
                return
            dirs, files = self._split_level(place, stats, detail)
            if topdown:
                yield place.name, dirs, files
            for name in dirs if depth != maxdepth else ():
                if not stats.get(place.prefix + name, DIRECTORY).is_link:
                    yield from visit(place.child(as_directory(name)), depth + 1)
            if not topdown:
                yield place.name, dirs, files

        return visit(self._locate(path, kwargs), 1)

    def _split_level(self, place: Place, stats: Stats, detail: bool) -> tuple[Any, Any]:
        dirs: dict[str, Info | None] = {}
        files: dict[str, Info | None] = {}
        start = len(place.prefix)
        for name, stat in sorted(stats.items()):
            info = self._as_info(name, stat) if detail else None
            (dirs if stat.is_directory else files)[without_final_slash(name[start:])] = info
        return (dirs, files) if detail else (list(dirs), list(files))

    def glob(
        self, path: AnyPath, maxdepth: int | None = None, detail: bool = False, **kwargs: Any
    ) -> list[str] | dict[str, Info]:
        refuse(kwargs, ["prefix"], "put it in the pattern")
        place = self._locate(path, kwargs)
        stats = self._matching(place, maxdepth, detail)
        if not stats:
            self._explain_emptiness(place)
        if not kwargs.get("withdirs", True):
            stats = {name: stat for name, stat in stats.items() if not stat.is_directory}
        return self._render(stats, detail)

    def _matching(self, place: Place, maxdepth: int | None, details: bool = False) -> Stats:
        check_maxdepth(maxdepth)
        plugin, url = place
        if "**" in url:
            return _matching_deep(place, maxdepth, details)
        if details:  # A plugin's own glob need not have them, as its listings do.
            found = _glob.glob_by_level(plugin, plugin_pattern(url))
            if not has_wildcard(url.rpartition("/")[2]):
                found = dict(zip(found, self._in_parallel(plugin.describe, found), strict=True))
        else:
            found = dict(plugin.glob(plugin_pattern(url)))
        return {without_final_slash(split_scheme(path)[1]): stat for path, stat in found.items()}

    def _is_pattern(self, place: Place) -> bool:
        """Whether a call on many files expands this path. `a[1]` is a name if it exists."""
        return has_wildcard(place.url) is not None and (
            "*" in place.url or not _tree.exists(*place)
        )

    def _expanded(self, place: Place, recursive: bool, maxdepth: int | None) -> Stats:
        """A pattern's matches and, if `recursive`, what lies under them."""
        stats = self._matching(place, maxdepth)
        if recursive and maxdepth != 1 and (maxdepth or not place.url.endswith("/**")):
            depth = maxdepth and maxdepth - 1
            dirs = [self._named(place, name) for name, stat in stats.items() if stat.is_directory]
            trees = self._in_parallel(lambda top: self._found(top, depth, True, False), dirs)
            return {name: stat for tree in trees for name, stat in tree.items()} | stats
        return stats

    def _named(self, origin: Place, name: str) -> Place:
        """The place of a name that listing `origin` gave, which is literal whatever it holds."""
        return Place(origin.plugin, f"{self._scheme}://{name}")

    def _selected(
        self, paths: Paths, recursive: bool, maxdepth: int | None, options: Options
    ) -> Iterator[tuple[str, Place, FileStat | None]]:
        """What `paths` stand for, by name. A name that needed no look-up has no stat."""
        check_maxdepth(maxdepth)
        for path in as_list(paths):
            place = self._locate(path, options)
            if self._is_pattern(place):
                stats = self._expanded(place, recursive, maxdepth)
            elif recursive:
                stats = self._found(place, maxdepth, True, False)
            else:
                yield self._strip_protocol(path), place, None
                continue
            yield from ((name, self._named(place, name), stat) for name, stat in stats.items())

    def _nothing_at(self, paths: Paths) -> OpError:
        return errno_error(errno.ENOENT, ", ".join(map(self._url, as_list(paths)[:3])))

    def expand_path(
        self, path: Paths, recursive: bool = False, maxdepth: int | None = None, **kwargs: Any
    ) -> list[str]:
        names = {name for name, _, _ in self._selected(path, recursive, maxdepth, kwargs)}
        if not names:
            raise self._nothing_at(path)
        return sorted(names)


def _by_whole_name(prefix: str, entries: list[tuple[str, FileStat]]) -> Stats:
    """An object store can have a file `a` beside a directory `a`, which is then spelled `a/`."""
    stats = {prefix + name: stat for name, stat in entries}
    if len(stats) == len(entries):
        return stats
    files = {name for name, stat in entries if not stat.is_directory}
    return {prefix + n + "/" * (s.is_directory and n in files): s for n, s in entries}


def _matching_deep(place: Place, maxdepth: int | None, details: bool) -> Stats:
    pattern = DeepPattern(place.url)
    base = Place(place.plugin, pattern.base)
    prefix, matches = base.prefix, pattern.matches
    try:
        entries = below(base, maxdepth and pattern.levels_before_stars + maxdepth, details=details)
        stats = _by_whole_name(prefix, [e for e in entries if matches(e[0], e[1].is_directory)])
    except ABSENT:
        return {}
    if pattern.matches_base and base.name:
        stats[base.name] = DIRECTORY
    return stats
