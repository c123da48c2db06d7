"""The plugin interface."""

from __future__ import annotations

import errno
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any

from tffs._base.bulk import map_outcomes
from tffs._base.clock import Clock
from tffs._base.os_errors import errno_error
from tffs._base.paths import clean, parent_path, split_scheme, translate_name
from tffs._plugins.aliases import SameFileCheck
from tffs._plugins.copying import is_onto_itself, pour, stream_file
from tffs._plugins.finding import Finding
from tffs._plugins.glob import Pattern, expand_pattern
from tffs._plugins.handles import FileStat, Reader, VersionReader, WriteMode, Writer, read_slice
from tffs._plugins.location import Location
from tffs._plugins.transfer import Transfer
from tffs._plugins.tree import (
    changed_error,
    delete_recursively,
    delete_unchanged,
    real_failures,
    rename_dir,
)
from tffs._plugins.walk import by_level
from tffs.errors import (
    AbortedError,
    AlreadyExistsError,
    DataLossError,
    NotFoundError,
    OpError,
    PermissionDeniedError,
    UnimplementedError,
)

_RESTARTS = 4


class FileSystem(ABC):
    """One kind of storage. Write the seven abstract methods; the rest are built on them.

    Every method gets whole paths, scheme included, may be called from any thread, and raises
    `tffs.errors`. Beside the errors that each one lists, a path whose parent is missing is
    `NotFoundError`, and one whose parent is a file is `NotADirectoryError`.
    """

    concurrency = 1
    """How many calls the bulk operations make at once. Raise it for a remote store."""

    implicit_directories = False
    """Whether directories are mere name prefixes, so that a file needs no parent made first."""

    lists_directories_with_slash = False
    """Whether `gfile.listdir` ends a directory's name with `/`, as TensorFlow does on GCS."""

    creates_exclusively = True
    """Whether at most one of two processes that "create" one name can succeed.

    If not, the plugin only looks before it writes.
    """

    keeps_empty_directories = True
    """Whether `create_dir` is sure to make something. If not, a copy looks whether it did."""

    versions_count_writes = False
    """Whether every write gives a file a new version, even a write of the same bytes."""

    fsspec_class: str | None = None
    """The plugin's own fsspec class as "module:Class", if the general adapter will not do."""

    def __init__(self, *, clock: Clock | None = None) -> None:
        self.clock = clock or Clock()

    @abstractmethod
    def stat(self, path: str) -> FileStat:
        """Describe a file or directory.

        Raises:
            NotFoundError: nothing exists at `path`.
        """

    @abstractmethod
    def list_dir(self, path: str) -> Iterable[tuple[str, FileStat]]:
        """The bare name and stat of each entry of a directory, in any order.

        Raises:
            NotFoundError: nothing exists at `path`.
            NotADirectoryError: `path` is a file.
        """

    @abstractmethod
    def open_read(self, path: str) -> Reader:
        """Open a file to read.

        Raises:
            NotFoundError: nothing exists at `path`.
            IsADirectoryError: `path` is a directory.
        """

    @abstractmethod
    def open_write(self, path: str, mode: WriteMode) -> Writer:
        """Open a file to "overwrite", "append" to or "create". Each makes a missing file.

        Raises:
            IsADirectoryError: `path` is a directory.
            AlreadyExistsError: "create" found the name taken, here or at the writer's close.
        """

    @abstractmethod
    def create_dir(self, path: str) -> None:
        """Make one directory.

        Raises:
            AlreadyExistsError: a file or directory is there.
        """

    @abstractmethod
    def delete_file(self, path: str) -> None:
        """Remove one file.

        Raises:
            NotFoundError: nothing exists at `path`.
            IsADirectoryError: `path` is a directory; nothing was removed.
        """

    @abstractmethod
    def delete_dir(self, path: str) -> None:
        """Remove one empty directory.

        Raises:
            NotFoundError: nothing exists at `path`.
            FailedPreconditionError: `path` is a file, or is not empty; nothing was removed.
        """

    def translate_name(self, path: str) -> str:
        """The store's own name for `path`."""
        return translate_name(path)

    def canonical(self, path: str) -> str:
        """A spelling of `path` that is equal for all paths that name one place in its store."""
        return clean("/" + split_scheme(path)[1])

    def store_id(self, path: str) -> Hashable:
        """Tells which store holds `path`, for a store that other filesystems can reach too.

        Those that give equal values must agree on `canonical`. The local disk's is "file".
        """
        return self

    def split_suffix(self, path: str) -> tuple[str, str]:
        """`path` up to the end of its last name, and what follows that, such as a URL's query."""
        return path, ""

    def local_name(self, path: str) -> str | None:
        """The operating system's name for `path`, or None if it is no local path."""
        return None

    def bucket_of(self, path: str) -> str | None:
        """The path of the bucket that holds `path`: a top directory that tffs never makes."""
        return None

    def with_options(self, **options: Any) -> FileSystem:
        """The same store, used in another way. The command passes these options.

        `content_type`, `cache_control`, `metadata`: are set on what is written or copied.
        `billing_project`: pays for the requests.
        `decompress=False`: an encoded file is read as it is stored.
        `versions=True`: each version is a file `name#version`, to list, read, copy or delete.

        Raises:
            UnimplementedError: the store has no such option.
        """
        raise UnimplementedError(f"this filesystem has no option {', '.join(options)}")

    def uncached(self) -> FileSystem:
        """The same store, for a stat that decides what to change. None may come from a cache."""
        return self

    def list_buckets(self) -> Iterable[tuple[str, FileStat]]:
        """The name and stat of each bucket that the caller has."""
        raise UnimplementedError("this filesystem has no buckets")

    def sign_url(self, path: str, seconds: int, method: str = "GET") -> str:
        """A URL with which anyone may use `method` on a file, for so long."""
        raise UnimplementedError.at(path, "this filesystem cannot sign URLs")

    def describe(self, path: str) -> FileStat:
        """Like `stat`, with `details` filled in even where that costs more."""
        return self.stat(path)

    def is_directory(self, path: str) -> bool:
        """False for a file. Raises as `stat` does, so it also proves that `path` exists."""
        return self.stat(path).is_directory

    def file_size(self, path: str) -> int:
        stat = self.stat(path)
        if stat.is_directory:
            raise errno_error(errno.EISDIR, path)
        return stat.length

    def make_dirs(self, path: str) -> None:
        """Make a directory and its missing parents. A file in the way is `NotADirectoryError`."""

        def require_directory(place: str) -> None:
            if not self.uncached().is_directory(place):
                raise errno_error(errno.ENOTDIR, path, f"{place} is not a directory")

        missing: list[str] = []
        place = path
        while not missing or place not in ("", missing[-1]):
            try:
                require_directory(place)
                break
            except NotFoundError:
                if Location(self, place).is_bucket:
                    raise
                missing.append(place)
            except PermissionDeniedError:  # In a bucket, the right to create needs no other.
                if not self.implicit_directories:
                    raise
                missing = missing or [place]
                break
            place = parent_path(place)
        for place in reversed(missing):
            try:
                self.create_dir(place)
            except AlreadyExistsError:  # Someone else made it meanwhile.
                require_directory(place)

    def open_version(self, path: str, stat: FileStat) -> Reader:
        """Open the version of a file that a listing gave as `stat`.

        This default opens the file and compares. A plugin that reads through the engine should
        make its `RangeSource` from `stat` instead, so that cached bytes need no request.

        Raises:
            AbortedError: that version is gone. It may also come at a read.
        """
        return VersionReader(self, path, stat)

    def read_file(self, path: str, start: int = 0, end: int | None = None) -> bytes:
        """The bytes `[start:end]` of a file. A negative bound counts from the end.

        It has handed out nothing when the file is replaced under it, so it starts again.
        """
        for _ in range(_RESTARTS):
            with suppress(AbortedError), closing(self.open_read(path)) as reader:
                return read_slice(reader, start, end)
        with closing(self.open_read(path)) as reader:
            return read_slice(reader, start, end)

    def read_files(self, paths: Sequence[str]) -> list[bytes | OpError]:
        """The contents of each file, or its error."""
        return map_outcomes(self.read_file, paths, self.concurrency)

    def map_file(self, path: str) -> memoryview:
        """A read-only view of a whole file. With the disk tier, it maps the cached file."""
        # `read_file` starts again if the file changes or is damaged on its way.
        with closing(self.open_read(path)) as reader, suppress(AbortedError, DataLossError):
            return reader.map()
        return memoryview(self.read_file(path))

    def write_whole(
        self, path: str, chunks: Iterable[bytes], *, size: int = 0, overwrite: bool = True
    ) -> None:
        """Write a file that appears whole or not at all. `size` is the expected length."""
        pour(chunks, self.open_write(path, "overwrite" if overwrite else "create"))

    def write_transfer(self, path: str, transfer: Transfer, *, overwrite: bool = True) -> None:
        """Like `write_whole`, for a store that can tell its progress, or resume a killed copy."""
        chunks = transfer.counted(transfer.chunks())
        self.write_whole(path, chunks, size=transfer.size, overwrite=overwrite)

    def copy_file(self, src: str, dst: str, *, overwrite: bool = True) -> None:
        """Copy one file. A failure changes neither path, nor does copying onto itself."""
        if not is_onto_itself(self, src, dst, overwrite):
            stream_file(self, src, self, dst, overwrite=overwrite)

    def rename_file(self, src: str, dst: str, *, overwrite: bool = True) -> None:
        """Move one file. A directory on either side is `IsADirectoryError`."""
        if not is_onto_itself(self, src, dst, overwrite):
            copied = self.uncached().stat(src)
            SameFileCheck().refuse_file(Location(self, src), Location(self, dst), copied)
            self.copy_file(src, dst, overwrite=overwrite)
            for error in real_failures(delete_unchanged(self, [(src, copied)])):
                raise error

    def rename_dir(self, src: str, dst: str) -> None:
        """Move a directory to `dst`, which must be missing or an empty directory.

        After a failure every file is at its source or at its destination.
        """
        rename_dir(self, src, dst)

    def list_objects(self, path: str) -> Iterable[tuple[str, FileStat]]:
        """`list_dir`, and as "" an object that holds bytes under the directory's own name."""
        return self.list_dir(path)

    def list_recursive(
        self, path: str, *, directories: bool = False, details: bool = False
    ) -> Iterator[tuple[str, FileStat]]:
        """Every file below a directory, named relative to it, in any order.

        `directories` adds the directories, and `details` asks for `FileStat.details`. A link
        to a directory counts as a directory, and is not entered. Raises as `list_dir` does.
        """
        return by_level(Location(self, path), directories)

    @property
    def lists_whole_trees(self) -> bool:
        """Whether `list_recursive` does better than one `list_dir` for each directory."""
        return type(self).list_recursive is not FileSystem.list_recursive

    def list_checksums(self, path: str) -> Iterator[tuple[str, FileStat]]:
        """`list_recursive` for a sync. Its details need only serve `crc32c` and `is_encoded`."""
        return self.list_recursive(path, directories=True, details=True)

    def glob(self, pattern: str) -> Mapping[str, FileStat]:
        """The paths that match. `*`, `?` and `[a-c]` stop at `/`, and `\\` escapes."""
        return dict(Pattern(pattern).match_levels(self))

    def expand_pattern(
        self, pattern: Pattern, *, details: bool = False
    ) -> Iterable[tuple[str, FileStat]]:
        """`glob` for the command and fsspec, whose patterns may have `**`.

        Override it if the store can filter a listing; `pattern.select` then checks the result.
        A path that is both a file and a directory comes twice.
        """
        return expand_pattern(self, pattern, details)

    def delete_files(self, paths: Sequence[str]) -> list[OpError | None]:
        """Delete each file, and give its error or None."""
        return map_outcomes(self.delete_file, paths, self.concurrency)

    def delete_versions(self, files: Sequence[tuple[str, str]]) -> list[OpError | None]:
        """Delete each `(path, version)`, and give its error or None.

        A file that is at another version stays, and gives `AbortedError`. This default looks
        and then deletes; a store that can do both in one step should.
        """

        def delete(file: tuple[str, str]) -> None:
            path, version = file
            if self.stat(path).version != version:
                raise changed_error(path)
            self.delete_file(path)

        self.flush_caches()  # No delete may decide from a remembered stat.
        return map_outcomes(delete, files, self.concurrency)

    def delete_recursively(self, path: str) -> None:
        """Delete a file, or as much of a tree as can be. Links are removed, never followed.

        Raises:
            NotFoundError: nothing exists at `path`.
            OpError: the first failure, once all else is deleted.
        """
        delete_recursively(self, path)

    def diagnose(self, path: str, report: Callable[[Finding], None]) -> None:
        """For `tffs doctor`: try at `path` what the plugin relies on, and report each outcome."""
        raise UnimplementedError.at(
            path, "this filesystem has no checks", "name a place in a bucket"
        )

    def flush_caches(self) -> None:  # noqa: B027
        """Forget whatever is cached."""

    def counters(self) -> Mapping[str, int]:
        """Running totals, such as requests and cache hits, for `Env.get_counters`."""
        return {}

    def close(self) -> None:  # noqa: B027
        """Release threads and sockets. A later call may take new ones."""
