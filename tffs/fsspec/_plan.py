"""Which file goes where in `get`, `put`, `copy` and `mv`. The rules are fsspec's, and `cp`'s."""

from __future__ import annotations

from typing import NamedTuple

from fsspec.utils import common_prefix

from tffs._ops.transfer import path_inside
from tffs._plugins.handles import FileStat
from tffs.errors import InvalidArgumentError
from tffs.fsspec._listing import Listing, Paths, as_list, below, is_one
from tffs.fsspec._names import Place
from tffs.fsspec._options import Options, check_maxdepth


class Step(NamedTuple):
    source: Place
    target: Place
    is_directory: bool = False
    """False too for a source that was named, and taken for a file without a look."""


class Planner(NamedTuple):
    source_fs: Listing
    target_fs: Listing
    recursive: bool
    maxdepth: int | None
    options: Options

    def steps(self, sources: Paths, targets: Paths) -> list[Step]:
        """Everything to do. It raises before anything is done if a name has no safe place."""
        check_maxdepth(self.maxdepth)
        steps = self._unchecked_steps(sources, targets)
        taken: dict[str, Place] = {}
        for source, target, is_directory in steps:
            if not is_directory and (other := taken.setdefault(target.url, source)) != source:
                raise InvalidArgumentError(
                    f"{target.url}; both {other.url} and {source.url} would go there"
                )
        return list(dict.fromkeys(steps))

    def _unchecked_steps(self, sources: Paths, targets: Paths) -> list[Step]:
        places = [self.source_fs._locate(path, self.options) for path in as_list(sources)]
        goals = [self.target_fs._locate_target(path) for path in as_list(targets)]
        if not is_one(targets):
            if is_one(sources) and self.source_fs._is_pattern(places[0]):
                places = [place for place, _ in self._matches(places[0])]
            if len(places) != len(goals):
                raise InvalidArgumentError(f"{len(places)} sources, but {len(goals)} targets")
            return [Step(*pair) for pair in zip(places, goals, strict=True)]
        if is_one(sources) and not self.source_fs._is_pattern(places[0]):
            return self.tree(places[0], self.destination(places[0], goals[0]))

        def into_goal(place: Place) -> list[Step]:
            if is_one(sources) or self.source_fs._is_pattern(place):
                return self._pattern(place, goals[0], flatten=not is_one(sources))
            return self.tree(place, _inside(goals[0], _last_part(place)))

        return [step for steps in self.source_fs._in_parallel(into_goal, places) for step in steps]

    def destination(self, source: Place, target: Place) -> Place:
        """`target`, or the place inside it if it is a directory. `dir/` means its contents."""
        if source.url.endswith("/"):
            return target
        try:
            fs = self.target_fs
            is_directory = target.url.endswith("/") or (
                fs._holds_names(target) and fs._kind(target) == "directory"
            )
        except PermissionError:  # Some may create files but not look at them.
            is_directory = False
        return _inside(target, _last_part(source)) if is_directory else target

    def tree(self, source: Place, target: Place) -> list[Step]:
        if not self.recursive:
            return [Step(source, target)]
        keep_directories = self.maxdepth is None
        try:
            entries = sorted(below(source, self.maxdepth, directories=keep_directories))
        except NotADirectoryError:
            return [Step(source, target)]
        steps = [Step(source.child(n), _inside(target, n), s.is_directory) for n, s in entries]
        return [Step(source, target, True), *steps] if keep_directories else steps

    def _matches(self, pattern: Place) -> list[tuple[Place, FileStat]]:
        stats = self.source_fs._expanded(pattern, self.recursive, self.maxdepth)
        if not stats:
            raise self.source_fs._nothing_at(pattern.url)
        keep_directories = self.recursive and self.maxdepth is None
        return [
            (self.source_fs._named(pattern, name), stat)
            for name, stat in sorted(stats.items())
            if keep_directories or not stat.is_directory
        ]

    def _pattern(self, pattern: Place, target: Place, flatten: bool) -> list[Step]:
        """The matches keep their paths below the directory that they have in common."""
        matches = self._matches(pattern)
        if flatten or len(matches) <= 1:
            return [Step(p, _inside(target, _last_part(p)), s.is_directory) for p, s in matches]
        common = common_prefix(place.url for place, _ in matches)
        return [
            Step(place, _inside(target, place.url[len(common) + 1 :]), stat.is_directory)
            for place, stat in matches
        ]


def _last_part(place: Place) -> str:
    return place.name.rpartition("/")[2]


def _inside(directory: Place, name: str) -> Place:
    return Place(directory.plugin, path_inside(directory.plugin, directory.url, name))
