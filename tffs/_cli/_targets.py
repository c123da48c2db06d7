"""Where each source of `cp` and `mv` goes."""

from __future__ import annotations

import errno
from collections.abc import Sequence
from typing import NamedTuple

from tffs._base.os_errors import errno_error
from tffs._base.paths import as_directory
from tffs._base.threads import parallel_map
from tffs._cli._console import Console
from tffs._cli._operands import Operand, expand
from tffs._cli._places import Place, locate
from tffs._ops.transfer import path_inside
from tffs._plugins.filesystem import FileSystem
from tffs._plugins.handles import FileStat
from tffs.errors import InvalidArgumentError, NotFoundError, PermissionDeniedError


class Step(NamedTuple):
    source: Place
    target: Place
    stat: FileStat
    """Of the source."""


def pair_up(console: Console, sources: Sequence[str], destination: str) -> list[Step]:
    """A step for each source that exists and has a place of its own."""
    target = locate(destination)
    operands = expand(sources, console)
    workers = max((place.fs.concurrency for place, _ in operands), default=1)
    stats = parallel_map(lambda operand: console.attempt(operand.look), operands, workers)
    found = [(operand, stat) for operand, stat in zip(operands, stats, strict=True) if stat]
    if not found:
        return []
    if len(sources) > 1 or operands[0].matched is not None:
        _require_directory(target)
    elif not is_directory_target(target, for_file=not found[0][1].is_directory):
        return [Step(operands[0].place, target, found[0][1])]
    steps = []
    for operand, stat in found:
        with console.going_on():
            steps.append(Step(operand.place, _place_in(target, operand), stat))
    return steps


def _place_in(directory: Place, operand: Operand) -> Place:
    source = operand.place
    return directory if source.is_nameless else inside(directory, source.name, source)


def inside(directory: Place, name: str, source: Place) -> Place:
    """The place for `source` under a name from a listing, which must not lead elsewhere."""
    try:
        return Place(directory.fs, path_inside(directory.fs, directory.path, name))
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"{source.path}: {error}") from None


def is_directory_target(target: Place, *, for_file: bool) -> bool:
    """Whether a single source goes into `target`, rather than taking its name."""
    if target.is_bucket and not target.name:
        target.look()  # This refuses `gs://`, where a source's name would become the bucket's.
    if target.path.endswith("/") or target.is_bucket:
        return True
    if for_file and target.fs.implicit_directories:  # A file there is replaced unseen.
        target = Place(target.fs, as_directory(target.path))
    stat = _look_if_allowed(target)
    if stat is not None and not stat.is_directory and not for_file:
        raise errno_error(errno.ENOTDIR, target.path, "this is a file; name a directory instead")
    return stat is not None and stat.is_directory


def _require_directory(target: Place) -> None:
    if is_directory_target(target, for_file=False) or target.fs.implicit_directories:
        return
    raise NotFoundError(
        f"{target.path}; several sources, or a pattern, need a directory, and there is none; "
        "end its name with '/' to have it made"
    )


def _look_if_allowed(target: Place) -> FileStat | None:
    try:
        return target.look_if_there()
    except PermissionDeniedError:  # The right to create does not need the right to look.
        return None


def refuse_onto_itself(step: Step) -> None:
    source, target, stat = step
    if source.identity() == target.identity():
        raise InvalidArgumentError(
            f"{source.path}; it is the same as the target {target.path}; choose another target"
        )
    if stat.is_directory and source.way_to(target) is not None:
        raise InvalidArgumentError(
            f"{source.path}; a directory cannot go into itself ({target.path}); "
            "choose a target outside it"
        )


class Claims:
    """Keeps two sources from landing on one name, and any from landing on another source."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._sources = {step.source.identity() for step in steps}
        self._taken: dict[tuple[FileSystem, str], Place] = {}

    def claim(self, step: Step) -> bool:
        """False if the very same step was claimed before."""
        source, target, _ = step
        key = target.identity()
        if (other := self._taken.get(key)) is not None:
            if other.identity() == source.identity():
                return False
            raise InvalidArgumentError(
                f"{source.path}; {other.path} already goes to {target.path}; "
                "give this one a target of its own"
            )
        if key in self._sources:
            raise InvalidArgumentError(
                f"{source.path}; it would replace {target.path}, which is a source too; "
                "choose another target"
            )
        self._taken[key] = source
        return True
