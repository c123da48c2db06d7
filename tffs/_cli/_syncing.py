"""`sync`: makes one directory hold what another does."""

from __future__ import annotations

from collections.abc import Collection

from tffs._base.paths import is_temporary
from tffs._cli import _carrying
from tffs._cli._comparing import differs_by_contents, differs_by_listing
from tffs._cli._console import Console
from tffs._cli._leftovers import sweep
from tffs._cli._places import Place, Tree, ancestors, parent_name, walk
from tffs._cli._removing import delete_directories, delete_files
from tffs._cli._targets import Step
from tffs._ops.transfer import Progress
from tffs._ops.tree import means_absent
from tffs._plugins.handles import DIRECTORY
from tffs.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError

# The target is this command's to tidy, so it takes even a fresh leftover that does not grow.
_IDLE_SECONDS = 2


class Sync:
    """One `sync`. After any failure it deletes nothing, since it may have missed a source."""

    def __init__(
        self, console: Console, source: Place, target: Place, *, delete: bool, dry_run: bool
    ) -> None:
        self._console = console
        self._source = source
        self._target = target
        self._delete = delete
        self._dry_run = dry_run

    def run(self) -> None:
        console, source, target = self._console, self._source, self._target
        if source.way_to(target) is not None or target.way_to(source) is not None:
            raise InvalidArgumentError(
                f"{source.path}; this and {target.path} are the same, or one holds the other; "
                "choose a target apart from the source"
            )
        wanted = self._list(source)
        try:
            present = {"": DIRECTORY, **self._list(target)}
        except NotFoundError:
            if target.is_bucket:
                raise
            present = {}
        steps = _carrying.steps_in(console, Step(source, target, DIRECTORY), wanted)
        passed_over = self._pass_over_odd_leaves(steps)
        extra = {
            name
            for name in present.keys() - wanted.keys() - {""}
            if passed_over.isdisjoint(part.removesuffix("/") for part in [*ancestors(name), name])
        }
        changed = self._changed_files(steps, present)
        blocked = self._clear_the_way(steps, changed, present, extra)
        blocked |= self._make_directories(steps, wanted, present, blocked)
        self._copy([steps[n] for n in changed if blocked.isdisjoint([*ancestors(n), n])])
        if not self._dry_run:
            directories = filter(_carrying.is_directory_name, present)
            sweep(map(target.child, directories), _IDLE_SECONDS, wait=True)
        if self._delete and extra and console.failures:
            console.warn(f"{target.path}; nothing more was deleted, because of the errors above")
        elif self._delete:
            self._remove(extra)

    def _list(self, top: Place) -> Tree:
        try:
            tree = walk(top, self._console, details=True)
        except NotADirectoryError:
            raise FailedPreconditionError(
                f"{top.path}; sync needs a directory, and this is none; use cp for a file"
            ) from None
        return {name: stat for name, stat in tree.items() if not is_temporary(name)}

    def _pass_over_odd_leaves(self, steps: dict[str, Step]) -> set[str]:
        """Drop the steps that have nothing to copy. Whatever the target has there stays."""
        passed_over = set()
        for name, (source, _, stat) in list(steps.items()):
            if not _carrying.is_directory_name(name) and (
                reason := _carrying.why_not_copied(source, stat.is_directory, stat.length)
            ):
                self._console.warn(reason)
                passed_over.add(name)
                del steps[name]
        return passed_over

    def _changed_files(self, steps: dict[str, Step], present: Tree) -> list[str]:
        changed, unsure = [], {}
        for name, step in steps.items():
            if _carrying.is_directory_name(name):
                continue
            there = present.get(name)
            is_file = there and not _carrying.why_not_copied(
                step.target, there.is_directory, there.length
            )
            verdict = differs_by_listing(step.stat, there) if there and is_file else True
            if verdict is None:
                unsure[step.target] = name
            elif verdict:
                changed.append(name)

        def differs(step: Step, report: Progress) -> bool:
            return differs_by_contents(step, present[unsure[step.target]], report)

        to_read = [steps[name] for name in unsure.values()]
        differing = _carrying.for_each_file(self._console, "Comparing", to_read, differs)
        return sorted(changed + [unsure[step.target] for step in differing])

    def _clear_the_way(
        self, steps: dict[str, Step], changed: list[str], present: Tree, extra: set[str]
    ) -> set[str]:
        """Deal with what is of another kind at the target. Gives the names that stay blocked."""
        if self._target.fs.implicit_directories:  # There `a` and `a/` do not meet.
            return set()
        obstacles = {}
        for name in [*changed, *(name for name in steps if name.endswith("/"))]:
            twin = name[:-1] if name.endswith("/") else name + "/"
            there = present.get(name)
            if twin in extra:
                obstacles[name] = twin
            elif there and not name.endswith("/"):
                target = steps[name].target
                if there.is_link or _carrying.why_not_copied(target, False, there.length):
                    obstacles[name] = name
        if self._delete and not self._console.failures:
            doomed = set(obstacles.values())
            doomed |= {name for name in extra if not doomed.isdisjoint(ancestors(name))}
            extra -= doomed
            self._remove(doomed)
            return set(obstacles) if self._console.failures else set()
        for name in obstacles:
            self._console.fail(
                FailedPreconditionError(
                    f"{steps[name].target.path}; this is not the same kind of thing as "
                    f"{steps[name].source.path}; remove it, or let --delete replace it"
                )
            )
        return set(obstacles)

    def _make_directories(
        self, steps: dict[str, Step], wanted: Tree, present: Tree, blocked: set[str]
    ) -> set[str]:
        """Gives those that could not be made."""
        empty = _carrying.empty_directories(wanted)
        lasting = set(present)
        if self._delete and self._target.fs.implicit_directories:
            # Such a directory may go with its last file.
            lasting -= {parent_name(name) for name in present if name}
        missing = [
            name
            for name in filter(_carrying.is_directory_name, steps)
            if name not in lasting and blocked.isdisjoint([*ancestors(name), name])
        ]
        if not self._dry_run:
            return _carrying.make_directories(self._console, steps, missing, empty)
        for name in filter(empty.__contains__, missing):
            self._console.did("mkdir", steps[name].target.path)
        return set()

    def _copy(self, files: list[Step]) -> None:
        def copy(step: Step, report: Progress) -> bool:
            _carrying.copy_step(step, report)
            self._console.did("copy", step.target.path, step.source.path)
            return True

        if self._dry_run:
            for step in files:
                self._console.did("copy", step.target.path, step.source.path)
        else:
            _carrying.for_each_file(self._console, "Copying", files, copy)

    def _remove(self, names: Collection[str]) -> None:
        target = self._target
        files = [target.child(name) for name in sorted(names) if not name.endswith("/")]
        directories = sorted((name for name in names if name.endswith("/")), reverse=True)
        if self._dry_run:
            for place in [*files, *map(target.child, directories)]:
                self._console.did("delete", place.path)
            return
        for place, error in [*delete_files(files), *delete_directories(target, directories)]:
            if error is None or means_absent(error):
                self._console.did("delete", place.path)
            else:
                self._console.fail(error)
