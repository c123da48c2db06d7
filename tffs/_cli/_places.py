"""A path together with its filesystem, and the tree below it."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from tffs._base.os_errors import errno_error
from tffs._base.paths import as_directory, child_path, split_scheme
from tffs._cli._console import Console
from tffs._env import default_registry
from tffs._ops.tree import means_absent
from tffs._plugins.filesystem import FileSystem
from tffs._plugins.handles import FileStat
from tffs.errors import InvalidArgumentError, OpError, PermissionDeniedError

# Entries by their relative names. A directory's ends in a slash, since a bucket may hold both
# `a` and `a/`. A link to a directory is a leaf, and has none.
Tree: TypeAlias = "dict[str, FileStat]"


class Place(NamedTuple):
    fs: FileSystem
    path: str

    @property
    def name(self) -> str:
        return split_scheme(self.path)[1].rstrip("/").rpartition("/")[2]

    @property
    def local_name(self) -> str | None:
        """The system's name for a local path. Plugins do not tell of links and devices."""
        is_local = split_scheme(self.path)[0] in ("", "file")
        return self.fs.translate_name(self.path) if is_local else None

    @property
    def is_link(self) -> bool:
        return os.path.islink(self.local_name or "")

    @property
    def bucket(self) -> Place | None:
        scheme, rest = split_scheme(self.path)
        if scheme not in ("gs", "gcs", "tfgs"):
            return None
        return Place(self.fs, self.path.removesuffix(rest) + rest.partition("/")[0])

    @property
    def is_bucket(self) -> bool:
        return self.bucket is not None and self.path in (self.bucket.path, self.bucket.path + "/")

    @property
    def is_nameless(self) -> bool:
        """Whether it is a root, `.` or `..`. In a bucket, dots are names like any other."""
        return not self.name or (self.name in (".", "..") and not self.fs.implicit_directories)

    def child(self, name: str) -> Place:
        return Place(self.fs, child_path(self.path, name)) if name else self

    def identity(self) -> tuple[FileSystem, str]:
        return self.fs, self.fs.canonical(self.path)

    def way_to(self, other: Place) -> str | None:
        """The tree name of directory `other` below this one: "" for itself, None if outside."""
        if self.fs is not other.fs:
            return None
        outer, inner = (as_directory(place.identity()[1]) for place in (self, other))
        return inner[len(outer) :] if inner.startswith(outer) else None

    def look(self) -> FileStat:
        """Its stat as a listing would give it, in which a dangling link exists too."""
        try:
            stat = self.fs.stat(self.path)
        except OpError as error:
            if not (means_absent(error) and self.is_link):
                raise
            stat = FileStat(0, 0, False)
        if self.path.endswith("/") and not stat.is_directory:
            raise errno_error(errno.ENOTDIR, self.path)
        return stat._replace(is_link=True) if self.is_link else stat

    def look_if_there(self) -> FileStat | None:
        try:
            return self.look()
        except OpError as error:
            if means_absent(error):
                return None
            raise

    def refuse_if_nameless(self, verb: str) -> None:
        if self.path and self.is_nameless:
            raise InvalidArgumentError(
                f"{self.path}; refusing to {verb} '.', '..' or a root; name what is in it instead"
            )


def locate(path: str) -> Place:
    if not path:
        raise InvalidArgumentError("''; a path cannot be empty; check the variable that gave it")
    return Place(*default_registry().resolve(path))


def is_real_directory(stat: FileStat) -> bool:
    return stat.is_directory and not stat.is_link


def as_tree(entries: Iterable[tuple[str, FileStat]]) -> Tree:
    return {as_directory(name) if is_real_directory(s) else name: s for name, s in entries}


def parent_name(name: str) -> str:
    """The directory that holds an entry of a `Tree`; "" at the top."""
    return name[: name.rfind("/", 0, -1) + 1]


def ancestors(name: str) -> list[str]:
    """The directories around an entry of a `Tree`, from "" inwards."""
    return ["", *(name[: end + 1] for end, char in enumerate(name[:-1]) if char == "/")]


def walk(top: Place, console: Console, *, details: bool = False) -> Tree:
    """Everything below a directory. A part that may not be read is a failure, and left out."""
    try:
        return as_tree(top.fs.list_recursive(top.path, directories=True, details=details))
    except PermissionDeniedError:
        if top.fs.implicit_directories:
            raise
    tree = as_tree(top.fs.list_dir(top.path))
    for directory in [name for name in tree if name.endswith("/")]:
        del tree[directory]
        with console.going_on():
            below = walk(top.child(directory), console, details=details)
            tree[directory] = FileStat(0, 0, True)
            tree.update((directory + name, stat) for name, stat in below.items())
    return tree
