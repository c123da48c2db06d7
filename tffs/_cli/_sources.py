"""The end of a move: deleting the sources whose copies are complete."""

from __future__ import annotations

import errno
from collections.abc import Sequence
from typing import NamedTuple

from tffs._base.paths import is_temporary
from tffs._base.threads import parallel_map
from tffs._cli._console import Console
from tffs._cli._leftovers import ABANDONED_SECONDS, sweep
from tffs._cli._places import Place, Tree, ancestors, as_tree
from tffs._cli._removing import delete_directories, delete_files
from tffs._cli._targets import Step
from tffs._ops.tree import means_absent, real_failures
from tffs._plugins.handles import FileStat
from tffs.errors import AbortedError, OpError


class CopiedTree(NamedTuple):
    source: Place
    entries: Tree
    arrived: set[str]
    """The directories that exist at the target, with "" for the top."""


def remove_sources(console: Console, copied: Sequence[Step], trees: Sequence[CopiedTree]) -> None:
    for fs in {step.source.fs for step in copied} | {tree.source.fs for tree in trees}:
        fs.flush_caches()  # No delete may decide from a remembered stat.
    listings = [_list_again(tree.source) for tree in trees]
    now = {
        tree.source.child(name): stat
        for tree, listing in zip(trees, listings, strict=True)
        for name, stat in (listing or {}).items()
    }

    def is_unchanged(step: Step) -> bool:
        with console.going_on():
            _refuse_if_changed(step, now.get(step.source) or step.source.look())
            return True
        return False

    workers = max((step.source.fs.concurrency for step in copied), default=1)
    verdicts = parallel_map(is_unchanged, copied, workers)
    safe = {step.source: step for step, is_safe in zip(copied, verdicts, strict=True) if is_safe}
    gone = set()
    for source, error in delete_files(safe):
        if error is None or means_absent(error):
            gone.add(source)
            console.did("move", safe[source].target.path, source.path)
        else:
            console.fail(error)
    for tree, listing in zip(trees, listings, strict=True):
        _remove_emptied(console, tree, tree.entries if listing is None else listing, gone)


def _list_again(top: Place) -> Tree | None:
    """None if that fails. Each file is then looked at by itself, and reports its own error."""
    try:
        return as_tree(top.fs.list_recursive(top.path, directories=True))
    except OpError as error:
        return {} if means_absent(error) else None


def _refuse_if_changed(step: Step, now: FileStat) -> None:
    then = step.stat
    is_other_version = None not in (then.version, now.version) and then.version != now.version
    if is_other_version or then.length != now.length or then.mtime_nsec != now.mtime_nsec:
        raise AbortedError(
            f"{step.source.path}; it changed while it was copied to {step.target.path}, "
            "so it was kept; move it again"
        )


def _remove_emptied(console: Console, tree: CopiedTree, listing: Tree, gone: set[Place]) -> None:
    top = tree.source
    removable = {name for name in tree.arrived if name in listing or not (name or top.is_bucket)}
    for name in listing:
        if name not in tree.arrived and top.child(name) not in gone and not is_temporary(name):
            removable.difference_update(ancestors(name))
    sweep(map(top.child, removable), ABANDONED_SECONDS)
    for error in real_failures([error for _, error in delete_directories(top, removable)]):
        if error.errno != errno.ENOTEMPTY or not console.failures:  # Else it is no news.
            console.fail(error)
