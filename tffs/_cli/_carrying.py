"""Carries files and trees to their targets, for `cp`, `mv` and `sync`."""

from __future__ import annotations

import errno
import functools
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from stat import S_ISFIFO, S_ISREG

from tffs._base.os_errors import errno_error
from tffs._base.paths import parent_path
from tffs._base.threads import parallel_map
from tffs._cli._console import Console
from tffs._cli._places import Place, Tree, ancestors, parent_name
from tffs._cli._targets import Step, inside
from tffs._ops.transfer import Progress, copy_file
from tffs._ops.tree import returning_errors
from tffs.errors import (
    AlreadyExistsError,
    CancelledError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    OpError,
    UnauthenticatedError,
)

# A large file moves in parallel parts itself, each of which takes memory.
LARGE_BYTES = 16 << 20
_LARGE_AT_ONCE = 4


def for_each_file(
    console: Console, label: str, steps: Sequence[Step], action: Callable[[Step, Progress], bool]
) -> list[Step]:
    """Run `action` on many files at once. Gives those for which it came out true."""
    workers = max((place.fs.concurrency for step in steps for place in step[:2]), default=1)
    small = [step for step in steps if step.stat.length < LARGE_BYTES]
    large = [step for step in steps if step.stat.length >= LARGE_BYTES]
    with console.progress(label, len(steps), sum(step.stat.length for step in steps)) as progress:

        def take(step: Step) -> bool:
            with progress.file(step.stat.length) as report:
                outcome = returning_errors(functools.partial(action, step))(report)
                if isinstance(outcome, OpError):
                    _raise_if_hopeless(step, outcome)
                    console.fail(outcome)
            return outcome is True

        outcomes = parallel_map(take, small, workers)
        outcomes += parallel_map(take, large, min(workers, _LARGE_AT_ONCE))
    return [step for step, outcome in zip(small + large, outcomes, strict=True) if outcome]


def _raise_if_hopeless(step: Step, error: OpError) -> None:
    """End the command on a failure that every other file would meet too."""
    if isinstance(error, CancelledError | UnauthenticatedError):
        raise error
    if isinstance(error, NotFoundError) and (bucket := step.target.bucket) is not None:
        outcome = returning_errors(Place.look)(bucket)
        if isinstance(outcome, NotFoundError):
            raise outcome


def copy_step(step: Step, report: Progress, overwrite: bool = True) -> None:
    copy_file(step.source, step.target, overwrite=overwrite)  # type: ignore[arg-type]


def why_not_copied(source: Place, is_directory: bool, length: int) -> str | None:
    """Why a leaf of a tree has no contents to copy, if so."""
    if is_directory:
        return f"{source.path}; skipped a link to a directory; copy it by itself to follow it"
    with suppress(OSError):  # The copy will say what is wrong.
        # Reading a pipe or a device might never end. They all report a length of 0.
        if not length and not S_ISREG(os.stat(source.local_name or "").st_mode):
            return f"{source.path}; skipped a pipe, socket or device; only files are copied"
    return None


def refuse_pipe(source: Place) -> None:
    """Opening one may wait for ever, and plugins read at offsets, which a pipe does not have."""
    try:
        mode = os.stat(source.local_name or "").st_mode
    except OSError:  # It is not local, or the copy will say what is wrong.
        return
    if S_ISFIFO(mode):
        raise errno_error(errno.ESPIPE, source.path, "this is a pipe")


def make_parent(target: Place) -> None:
    if not target.fs.implicit_directories and (parent := parent_path(target.path)):
        target.fs.make_dirs(parent)


def empty_directories(tree: Tree) -> set[str]:
    """The directories that hold nothing, with "" for the top."""
    return {"", *(name for name in tree if name.endswith("/"))} - set(map(parent_name, tree))


def steps_in(console: Console, top: Step, tree: Tree) -> dict[str, Step]:
    """A step for the top, named "", and for each entry that has a safe place. Parents first."""
    steps, empty = {"": top}, empty_directories(tree)
    for name, stat in sorted(tree.items()):
        source = top.source.child(name)
        with console.going_on():
            try:
                steps[name] = Step(source, inside(top.target, name, source), stat)
            except InvalidArgumentError:
                if not name.endswith("/") or name in empty:  # Otherwise its contents will tell.
                    raise
    return steps


def is_directory_name(name: str) -> bool:
    return not name or name.endswith("/")


def make_directories(
    console: Console, steps: dict[str, Step], wanted: Iterable[str], empty: set[str]
) -> set[str]:
    """Make the `wanted` directories of a tree, and give those that could not be made.

    Where directories are implicit, only the `empty` ones need making.
    """
    fs = steps[""].target.fs
    names = sorted(name for name in wanted if name in empty or not fs.implicit_directories)
    failed: set[str] = set()

    def make(name: str) -> None:
        is_blocked = not failed.isdisjoint(ancestors(name))
        failed.add(name)
        if not is_blocked:
            with console.going_on():
                _make_directory(steps[name].target, follow_link=not name)
                failed.remove(name)
                if name in empty:
                    console.did("mkdir", steps[name].target.path)

    parallel_map(make, names, fs.concurrency if fs.implicit_directories else 1)
    return failed


def _make_directory(target: Place, follow_link: bool) -> None:
    if not follow_link:
        refuse_link(target)
    if target.fs.implicit_directories:
        with suppress(NotFoundError):  # This store needs the parents after all.
            with suppress(AlreadyExistsError):
                target.fs.create_dir(target.path)
            return
    target.fs.make_dirs(target.path)


def refuse_link(target: Place) -> None:
    if target.is_link:
        raise FailedPreconditionError(
            f"{target.path}; this is a link, which could lead out of the target; remove it first"
        )
