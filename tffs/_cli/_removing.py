"""`rm` and `mkdir`, and the deletes of `mv` and `sync`."""

from __future__ import annotations

import errno
import functools
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from tffs._base.os_errors import errno_error
from tffs._base.paths import as_directory
from tffs._base.threads import parallel_map
from tffs._cli._console import Console
from tffs._cli._operands import Operand, expand
from tffs._cli._places import Place, is_real_directory, locate
from tffs._ops.tree import exists, means_absent, returning_errors, undeleted_counts
from tffs.errors import OpError


def mkdir(console: Console, paths: Sequence[str], *, parents: bool) -> None:
    for path in paths:
        with console.going_on():
            fs = locate(path).fs
            if parents:
                fs.make_dirs(path)
            elif fs.implicit_directories and exists(fs, path):  # It would only add a marker.
                raise errno_error(errno.EEXIST, path)
            else:
                fs.create_dir(path)
            console.did("mkdir", path)


def rm(console: Console, paths: Sequence[str], *, recursive: bool, force: bool) -> None:
    files, trees = [], []
    operands = expand(paths, console, missing_ok=force)
    for operand in operands:
        if recursive and (operand.matched is None or is_real_directory(operand.matched)):
            trees.append(operand)
        elif operand.place.path.endswith("/"):
            trees.append(operand)  # A plugin may drop the slash, so this one needs a look.
        else:
            files.append(operand.place)
    # What a pattern found may have gone with another match.
    optional = {place for place, matched in operands if force or matched is not None}

    def report(place: Place, error: OpError | None) -> None:
        if error is None:
            console.did("delete", place.path)
        elif isinstance(error, IsADirectoryError):
            console.fail(
                errno_error(errno.EISDIR, place.path, "Is a directory; add -r to remove it")
            )
        elif not (means_absent(error) and place in optional):
            console.fail(error)

    for place, error in delete_files(files):
        report(place, error)
    remove = returning_errors(functools.partial(_remove, recursive=recursive))
    workers = max((place.fs.concurrency for place, _ in trees), default=1)
    for operand, error in zip(trees, parallel_map(remove, trees, workers), strict=True):
        report(operand.place, error)


def _remove(operand: Operand, recursive: bool) -> None:
    place = operand.place
    place.refuse_if_nameless("remove")
    if place.path.endswith("/") and not (recursive and place.fs.implicit_directories):
        place.look()
    if not recursive:
        raise errno_error(errno.EISDIR, place.path)
    try:
        # A pattern that matched a directory must not take an object of the same name with it.
        place.fs.delete_recursively(as_directory(place.path) if operand.matched else place.path)
    except OpError as error:
        if (files := undeleted_counts(error)[0]) > 1:
            error.message += f" ({files} files under {place.path} are left)"
        raise


def delete_files(files: Iterable[Place]) -> Iterator[tuple[Place, OpError | None]]:
    """Each file with its error, if any. Neighbours on one filesystem go in one bulk call."""
    for fs, group in groupby(dict.fromkeys(files), lambda place: place.fs):
        places = list(group)
        yield from zip(places, fs.delete_files([place.path for place in places]), strict=True)


def delete_directories(top: Place, names: Iterable[str]) -> Iterator[tuple[Place, OpError | None]]:
    """Each of these emptied directories of a tree with its error, if any. The deepest go first."""
    delete = returning_errors(top.fs.delete_dir)
    for _, level in groupby(sorted(names, key=_depth, reverse=True), _depth):
        places = [top.child(name) for name in level]
        errors = parallel_map(delete, [place.path for place in places], top.fs.concurrency)
        yield from zip(places, errors, strict=True)


def _depth(name: str) -> int:
    return name.count("/")
