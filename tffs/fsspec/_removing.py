"""Deleting and moving."""

from __future__ import annotations

import errno
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from tffs._base.paths import AnyPath
from tffs._ops import tree as _tree
from tffs.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError, OpError
from tffs.fsspec._copying import Copying, before_writing
from tffs.fsspec._listing import Paths, as_list, is_one
from tffs.fsspec._names import Place
from tffs.fsspec._options import WRITE_OPTIONS, Options, check_maxdepth, refuse
from tffs.fsspec._plan import Planner, Step


class Removing(Copying):
    def rm_file(self, path: AnyPath, **kwargs: Any) -> None:
        refuse(kwargs, WRITE_OPTIONS, "deleting takes only a generation")
        _delete_file(self._locate(path, kwargs))

    def rm(
        self, path: Paths, recursive: bool = False, maxdepth: int | None = None, **kwargs: Any
    ) -> None:
        """Delete all that can be. As in gcsfs, absence is an error only if nothing was there."""
        refuse(kwargs, WRITE_OPTIONS, "deleting takes only a generation")
        check_maxdepth(maxdepth)
        paths = as_list(path)
        whole_trees = recursive and maxdepth is None
        files: list[Place] = []
        dirs: list[Place] = []
        for _, place, stat in self._selected(
            paths, recursive and not whole_trees, maxdepth, kwargs
        ):
            # Many names are first tried as files, which go in bulk. A bucket never is one.
            as_tree = whole_trees and (len(paths) == 1 or "/" not in place.name)
            is_directory = stat.is_directory if stat else as_tree
            (dirs if is_directory else files).append(place)
        outcomes = self._delete_files(files, kwargs)
        if whole_trees:
            results = list(zip(files, outcomes, strict=True))
            dirs += [place for place, error in results if isinstance(error, IsADirectoryError)]
            outcomes = [error for error in outcomes if not isinstance(error, IsADirectoryError)]
            delete = _tree.returning_errors(_delete_tree)
            outcomes += self._in_parallel(delete, _outermost(dirs), kwargs)
        elif recursive:
            _delete_if_empty(dirs)
            outcomes += [None] * len(dirs)
        for error in _tree.real_failures(outcomes):
            raise error
        if paths and None not in outcomes:
            raise next(filter(None, outcomes), self._nothing_at(paths))

    def _delete_files(self, places: list[Place], options: Options) -> list[OpError | None]:
        plugin = self._plugin()
        if len(places) > 1 and all(place.plugin is plugin for place in places):
            return plugin.delete_files([place.url for place in places])
        return self._in_parallel(_tree.returning_errors(_delete_file), places, options)

    def mv_file(self, path1: AnyPath, path2: AnyPath, **kwargs: Any) -> None:
        _move_file(Step(self._locate(path1, kwargs), self._locate_target(path2)))

    def mv(
        self,
        path1: Paths,
        path2: Paths,
        recursive: bool = False,
        maxdepth: int | None = None,
        **kwargs: Any,
    ) -> None:
        """Rename, atomically where the store can. A directory that is named moves whole."""
        refuse(kwargs, (*WRITE_OPTIONS, "mode"), "a moved file stays as it is")
        planner = Planner(self, self, recursive, maxdepth, kwargs)
        sources, targets = as_list(path1), as_list(path2)
        if is_one(path1) and is_one(path2) and maxdepth is None:
            source, target = self._locate(sources[0], kwargs), self._locate_target(targets[0])
            if not self._is_pattern(source):
                if source.name != target.name:
                    target = planner.destination(source, target)
                self._move(Step(source, target))
                return
        self._move_all(planner.steps(path1, path2), kwargs)

    def _move(self, step: Step) -> None:
        source, target, _ = step
        try:
            _move_file(step)
            return
        except IsADirectoryError:
            if not source.plugin.is_directory(source.url):
                raise
        target.make_parents()
        try:
            source.plugin.rename_dir(source.url, target.url)
        except FailedPreconditionError as error:
            if error.errno != errno.ENOTEMPTY:
                raise
            # fsspec merges a directory into one that has contents.
            self._move_all(Planner(self, self, True, None, {}).tree(source, target), {})

    def _move_all(self, steps: list[Step], options: Options) -> None:
        moving = [step for step in steps if step.source.name != step.target.name]
        files = [step for step in moving if not step.is_directory]
        for name in {step.source.name for step in files} & {step.target.name for step in files}:
            raise InvalidArgumentError(
                f"{self._url(name)}; it would be both moved and replaced; move it first"
            )
        self._in_parallel(self._move, files, options)
        self._make_empty_directories(moving, options)
        targets = {step.target.name for step in steps}
        _delete_if_empty(
            [s.source for s in moving if s.is_directory and s.source.name not in targets]
        )


def _delete_file(place: Place) -> None:
    place.plugin.delete_file(place.url)


def _delete_tree(place: Place) -> None:
    place.plugin.delete_recursively(place.url)


def _move_file(step: Step) -> None:
    source, target, _ = step
    before_writing(source, target)
    source.plugin.rename_file(source.url, target.url)


def _outermost(dirs: Sequence[Place]) -> list[Place]:
    kept: list[Place] = []
    for place in sorted(dirs, key=lambda place: place.prefix):
        if not kept or not place.prefix.startswith(kept[-1].prefix):
            kept.append(place)
    return kept


def _delete_if_empty(dirs: Sequence[Place]) -> None:
    for plugin, url in sorted(dirs, key=lambda place: place.url, reverse=True):
        with suppress(NotFoundError, FailedPreconditionError):
            plugin.delete_dir(url)
