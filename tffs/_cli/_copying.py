"""`cp` and `mv`."""

from __future__ import annotations

import errno
from collections.abc import Sequence
from contextlib import suppress

from tffs._base.os_errors import errno_error
from tffs._base.paths import is_temporary, parent_path
from tffs._cli import _carrying
from tffs._cli._console import Console
from tffs._cli._leftovers import ABANDONED_SECONDS, sweep
from tffs._cli._places import Place, Tree, ancestors, as_tree, is_real_directory, walk
from tffs._cli._sources import CopiedTree, remove_sources
from tffs._cli._targets import Claims, Step, pair_up, refuse_onto_itself
from tffs._ops.transfer import Progress
from tffs._ops.tree import exists
from tffs.errors import (
    AlreadyExistsError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    OpError,
    PermissionDeniedError,
)


class Copy:
    """One `cp`. It plans every file before it copies any."""

    _label = "Copying"

    def __init__(self, console: Console, *, recursive: bool, overwrite: bool) -> None:
        self._console = console
        self._recursive = recursive
        self._overwrite = overwrite
        self._files: list[Step] = []
        self._trees: list[CopiedTree] = []
        self._directories: set[Place] = set()  # Those that are written to.

    def run(self, sources: Sequence[str], destination: str) -> None:
        steps = pair_up(self._console, sources, destination)
        self._claims = Claims(steps)
        for step in steps:
            with self._console.going_on():
                if is_temporary(step.source.path) and step.source.path not in sources:
                    continue
                refuse_onto_itself(step)
                self._plan(step)
        self._finish(_carrying.for_each_file(self._console, self._label, self._files, self._take))
        sweep(self._directories, ABANDONED_SECONDS)

    def _plan(self, step: Step) -> None:
        if not step.stat.is_directory:
            _carrying.refuse_pipe(step.source)
            if self._claims.claim(step):
                self._plan_file(step)
        elif self._recursive:
            self._plan_tree(step)
        else:
            raise errno_error(errno.EISDIR, step.source.path, "Is a directory; add -r to copy it")

    def _plan_file(self, step: Step) -> None:
        parent = Place(step.target.fs, parent_path(step.target.path))
        if parent not in self._directories:
            _carrying.make_parent(step.target)
            self._directories.add(parent)
        self._files.append(step)

    def _plan_tree(self, top: Step) -> None:
        console = self._console
        listed = walk(top.source, console)
        tree = {name: stat for name, stat in listed.items() if not is_temporary(name)}
        steps = _carrying.steps_in(console, top, tree)
        directories = list(filter(_carrying.is_directory_name, steps))
        taken = {} if self._overwrite else _files_at(top.target)
        empty = _carrying.empty_directories(tree)
        failed = _carrying.make_directories(console, steps, directories, empty)
        way_back = top.target.way_to(top.source)
        for name, step in steps.items():
            if _carrying.is_directory_name(name) or not failed.isdisjoint(ancestors(name)):
                continue
            with console.going_on():
                if way_back and name.startswith(way_back):
                    raise InvalidArgumentError(
                        f"{step.source.path}; it would land in its own source, at "
                        f"{step.target.path}; choose another target"
                    )
                if name in taken:
                    console.did("skip", step.target.path, step.source.path)
                elif self._admits(step) and self._claims.claim(step):
                    self._files.append(step)
        self._directories.update(steps[name].target for name in directories)
        self._trees.append(CopiedTree(top.source, tree, set(directories) - failed))

    def _admits(self, leaf: Step) -> bool:
        """Whether to carry a leaf of a tree."""
        reason = _carrying.why_not_copied(leaf.source, leaf.stat.is_directory, leaf.stat.length)
        if reason is None:
            _carrying.refuse_link(leaf.target)
        else:
            self._pass_over(reason)
        return reason is None

    def _pass_over(self, reason: str) -> None:
        self._console.warn(reason)

    def _take(self, step: Step, report: Progress) -> bool:
        """Whether the file was copied."""
        try:
            if self._overwrite or not _is_large_and_taken(step):
                return self._carry(step, report)
        except AlreadyExistsError:
            if self._overwrite:
                raise
        self._console.did("skip", step.target.path, step.source.path)
        return False

    def _carry(self, step: Step, report: Progress) -> bool:
        _carrying.copy_step(step, report, self._overwrite)
        self._console.did("copy", step.target.path, step.source.path)
        return True

    def _finish(self, copied: list[Step]) -> None:
        pass


class Move(Copy):
    """One `mv`. It renames what it can, and copies the rest before it deletes any of that."""

    _label = "Moving"

    def _plan(self, step: Step) -> None:
        step.source.refuse_if_nameless("move")
        if not self._claims.claim(step):
            return
        if is_real_directory(step.stat):
            if not self._renamed_whole(step):
                self._plan_tree(step)
        elif self._admits(step):
            self._plan_file(step)

    def _renamed_whole(self, step: Step) -> bool:
        """False if the directory has to go file by file."""
        source, target, _ = step
        if source.fs is not target.fs or source.is_bucket:
            return False
        _carrying.make_parent(target)
        try:
            source.fs.rename_dir(source.path, target.path)
        except OpError as error:
            if error.errno in (errno.ENOTEMPTY, errno.EEXIST, errno.EXDEV):
                return False
            raise
        self._console.did("move", target.path, source.path)
        return True

    def _admits(self, leaf: Step) -> bool:
        return leaf.source.fs is leaf.target.fs or super()._admits(leaf)

    def _pass_over(self, reason: str) -> None:
        self._console.fail(FailedPreconditionError(reason))

    def _carry(self, step: Step, report: Progress) -> bool:
        source, target, _ = step
        if source.fs is target.fs:
            try:
                source.fs.rename_file(source.path, target.path, overwrite=self._overwrite)
            except OpError as error:
                if error.errno != errno.EXDEV:
                    raise
            else:
                self._console.did("move", target.path, source.path)
                return False
            if not super()._admits(step):
                return False
        _carrying.copy_step(step, report, self._overwrite)
        return True

    def _finish(self, copied: list[Step]) -> None:
        remove_sources(self._console, copied, self._trees)


def _files_at(target: Place) -> Tree:
    """What `-n` can skip without a request each. The write itself refuses all the same."""
    with suppress(NotFoundError, PermissionDeniedError):
        return as_tree(target.fs.list_recursive(target.path))
    return {}


def _is_large_and_taken(step: Step) -> bool:
    """An upload learns only at its end that the name is taken, so a large one looks first."""
    with suppress(PermissionDeniedError):
        return step.stat.length >= _carrying.LARGE_BYTES and exists(*step.target)
    return False
