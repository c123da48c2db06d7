"""Operations on whole directories, built on any plugin's seven methods."""

from __future__ import annotations

import errno
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from tffs._base.os_errors import errno_error
from tffs._base.paths import as_directory, child_path
from tffs._base.threads import parallel_map
from tffs._ops.bulk import returning_errors as returning_errors
from tffs._plugins.handles import FileStat
from tffs.errors import InvalidArgumentError, NotFoundError, OpError

if TYPE_CHECKING:
    from tffs._plugins.filesystem import FileSystem


def means_absent(error: OpError) -> bool:
    """Whether a lookup failed because nothing is there, rather than by a denial or an outage."""
    # Nothing can be below a file, behind a link to itself, or at a name too long to store.
    impossible = (errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)
    return isinstance(error, NotFoundError) or error.errno in impossible


def list_if_there(fs: FileSystem, path: str) -> list[tuple[str, FileStat]]:
    """A directory's entries; none if it has vanished or is a file."""
    try:
        return list(fs.list_dir(path))
    except OpError as error:
        if means_absent(error):
            return []
        raise


def _list_unless_gone(fs: FileSystem, path: str) -> list[tuple[str, FileStat]]:
    """For a directory that was just listed, so that a path too long to open is no absence."""
    try:
        return list(fs.list_dir(path))
    except (NotFoundError, NotADirectoryError):
        return []


def list_recursive(fs: FileSystem, path: str, directories: bool) -> Iterator[tuple[str, FileStat]]:
    prefixes, listings = [""], [list(fs.list_dir(path))]
    while prefixes:
        deeper = []
        for prefix, listing in zip(prefixes, listings, strict=True):
            for name, stat in listing:
                if stat.is_directory and not stat.is_link:
                    deeper.append(as_directory(prefix + name))
                if directories or not stat.is_directory:
                    yield prefix + name, stat
        prefixes = deeper
        listings = parallel_map(
            lambda prefix: _list_unless_gone(fs, child_path(path, prefix)), prefixes, fs.concurrency
        )


def raise_undeleted(files: Sequence[OpError], dirs: Sequence[OpError]) -> None:
    """Raise the first failure of a recursive delete, if any, marked with what is left."""
    for error in (*files, *dirs):
        vars(error)["_undeleted"] = (len(files), len(dirs))
        raise error


def undeleted_counts(error: OSError) -> tuple[int, int]:
    """The files and directories that a recursive delete left; (0, 1) if it could not start."""
    counts: tuple[int, int] = vars(error).get("_undeleted", (0, 1))
    return counts


def real_failures(outcomes: Sequence[OpError | None]) -> list[OpError]:
    """The errors of deletes, but for those that say the path is gone anyway."""
    return [e for e in outcomes if e is not None and not isinstance(e, NotFoundError)]


def delete_recursively(fs: FileSystem, path: str) -> None:
    if not fs.is_directory(path):
        try:
            return fs.delete_file(path)
        except OpError as error:
            raise_undeleted([error], [])
    files, dirs = _split_tree(fs, path)
    file_errors = real_failures(fs.delete_files([child_path(path, name) for name in files]))
    return raise_undeleted(file_errors, _delete_dirs(fs, path, dirs))


def _split_tree(fs: FileSystem, path: str) -> tuple[list[str], list[str]]:
    """The files and links below `path`, and the directories with parents first."""
    files: list[str] = []
    dirs: list[str] = []
    for name, stat in fs.list_recursive(path, directories=True):
        (dirs if stat.is_directory and not stat.is_link else files).append(name)
    return files, sorted(dirs)


def _delete_dirs(fs: FileSystem, root: str, names: list[str]) -> list[OpError]:
    paths = [*(child_path(root, name) for name in reversed(names)), root]
    return real_failures([returning_errors(fs.delete_dir)(path) for path in paths])


def check_dir_rename(fs: FileSystem, src: str, dst: str) -> bool:
    """Raise unless directory `src` may become `dst`. False if they are the same place."""
    if not fs.is_directory(src):
        raise errno_error(errno.ENOTDIR, src)
    source, target = as_directory(fs.canonical(src)), as_directory(fs.canonical(dst))
    if source == target:
        return False
    if target.startswith(source):
        raise InvalidArgumentError(f"{src}; cannot move a directory into itself ({dst})")
    try:
        occupied = any(True for _ in fs.list_dir(dst))
    except NotFoundError:
        occupied = False
    if occupied:
        raise errno_error(errno.ENOTEMPTY, dst)
    return True


def rename_dir(fs: FileSystem, src: str, dst: str) -> None:
    if not check_dir_rename(fs, src, dst):
        return
    files, dirs = _split_tree(fs, src)
    if not exists(fs, dst):
        fs.create_dir(dst)
    for name in dirs:
        fs.make_dirs(child_path(dst, name))
    parallel_map(
        lambda name: fs.rename_file(child_path(src, name), child_path(dst, name)),
        files,
        fs.concurrency,
    )
    raise_undeleted([], _delete_dirs(fs, src, dirs))


def exists(fs: FileSystem, path: str) -> bool:
    """Whether anything is at `path`. A denial or an outage is raised, never taken for "no"."""
    try:
        fs.is_directory(path)
    except (NotFoundError, NotADirectoryError):
        return False
    return True
