"""Local files."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from stat import S_IMODE, S_ISDIR, S_ISREG

from tffs import FileStat, FileSystem, Reader, WriteMode, Writer
from tffs.errors import InvalidArgumentError, OpError
from tffs.plugin import (
    errno_error,
    is_onto_itself,
    pour,
    raise_undeleted,
    read_chunks,
    split_scheme,
    temporary_name,
    translated,
)
from tffs_posix._files import LocalReader, LocalWriter
from tffs_posix._remove import remove_tree


class PosixFileSystem(FileSystem):
    """Local paths and `file://`. As in TensorFlow, paths are cleaned as text first."""

    def _name(self, path: str) -> str:
        scheme, rest = split_scheme(path)
        if scheme and rest.partition("/")[0] not in ("", "localhost"):
            raise InvalidArgumentError(
                f"{path}; a local URL has three slashes (file:///dir/name), "
                "and a relative path takes no scheme"
            )
        if not path.isascii():
            try:
                os.fsencode(path)
            except UnicodeEncodeError as error:
                raise InvalidArgumentError(f"{path!r}; {error.reason} in a file's name") from None
        return self.translate_name(path)

    def local_name(self, path: str) -> str:
        return self._name(path)

    def canonical(self, path: str) -> str:
        name = self._name(path)
        return name and os.path.realpath(name)

    def stat(self, path: str) -> FileStat:
        with translated(path):
            return _file_stat(os.stat(self._name(path)))

    def list_dir(self, path: str) -> list[tuple[str, FileStat]]:
        with translated(path), os.scandir(self._name(path)) as entries:
            return [(entry.name, _entry_stat(entry)) for entry in entries]

    def open_read(self, path: str) -> Reader:
        return LocalReader(self._name(path), path)

    def open_write(self, path: str, mode: WriteMode) -> Writer:
        return LocalWriter(self._name(path), path, mode)

    def create_dir(self, path: str) -> None:
        with translated(path):
            os.mkdir(self._name(path))

    def make_dirs(self, path: str) -> None:
        missing = [self._name(path)]
        while (parent := os.path.dirname(missing[-1])) and not os.path.lexists(parent):
            missing.append(parent)
        with translated(path):
            for name in reversed(missing):
                try:
                    os.mkdir(name)
                except OSError as error:
                    if os.path.isdir(name):  # Also where a read-only mount says EROFS first.
                        continue
                    if error.errno == errno.EEXIST:
                        cause = f"{name} is not a directory"
                        raise errno_error(errno.ENOTDIR, path, cause) from None
                    raise

    def delete_file(self, path: str) -> None:
        name = self._name(path)
        with translated(path):
            if S_ISDIR(os.lstat(name).st_mode):  # macOS would say EPERM.
                raise errno_error(errno.EISDIR, path)
            os.unlink(name)

    def delete_dir(self, path: str) -> None:
        with translated(path):
            os.rmdir(self._name(path))

    def delete_recursively(self, path: str) -> None:
        name = self._name(path)
        with translated(path):
            is_directory = S_ISDIR(os.lstat(name).st_mode)
        if is_directory:
            remove_tree(name, path)
            return
        try:
            self.delete_file(path)
        except OpError as error:
            raise_undeleted([error], [])

    def glob(self, pattern: str) -> Mapping[str, FileStat]:
        rest = split_scheme(pattern)[1]
        return super().glob(pattern.removesuffix(rest) + re.sub("//+", "/", rest))

    def map_file(self, path: str) -> memoryview:
        import mmap

        if not self.file_size(path):
            return memoryview(b"")
        with translated(path), open(self._name(path), "rb") as file:
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))

    def write_whole(
        self, path: str, chunks: Iterable[bytes], *, size: int = 0, overwrite: bool = True
    ) -> None:
        self._write_aside(path, chunks, overwrite, 0o666)

    def copy_file(self, src: str, dst: str, *, overwrite: bool = True) -> None:
        if is_onto_itself(self, src, dst, overwrite):
            return
        with closing(self.open_read(src)) as reader:
            with translated(src):
                permissions = os.stat(self._name(src)).st_mode & 0o777
            self._write_aside(dst, read_chunks(reader), overwrite, permissions)

    def _write_aside(
        self, path: str, chunks: Iterable[bytes], overwrite: bool, permissions: int
    ) -> None:
        """Write under a temporary name, then rename. A replaced file keeps its permissions."""
        name = self.canonical(path)
        old = None
        with translated(path), suppress(FileNotFoundError):
            old = os.stat(self._name(path))
        if not name:
            raise errno_error(errno.ENOENT, path)
        if old is not None:
            if not overwrite:
                raise errno_error(errno.EEXIST, path)
            if not S_ISREG(old.st_mode):  # A device or pipe cannot be replaced.
                pour(chunks, self.open_write(path, "overwrite"))
                return
            if not os.access(name, os.W_OK):
                raise errno_error(errno.EACCES, path)
            permissions = S_IMODE(old.st_mode)
        aside = os.path.join(os.path.dirname(name), temporary_name())
        try:
            pour(chunks, LocalWriter(aside, path, "create", permissions))
            with translated(path):
                if old is not None:
                    os.chmod(aside, permissions)
                _rename(aside, name, overwrite)
        except BaseException:
            with suppress(OSError):
                os.unlink(aside)
            raise

    def rename_file(self, src: str, dst: str, *, overwrite: bool = True) -> None:
        source, target = self._name(src), self._name(dst)
        with translated(src):
            if S_ISDIR(os.lstat(source).st_mode):
                raise errno_error(errno.EISDIR, src)
        # Moving a link onto the file that it points to would destroy the file.
        onto_file = os.path.isfile(target) and not os.path.islink(target)
        if overwrite and onto_file and self.canonical(src) == self.canonical(dst):
            return
        with translated(f"{src} -> {dst}"):
            _rename(source, target, overwrite)

    def rename_dir(self, src: str, dst: str) -> None:
        if not self.is_directory(src):
            raise errno_error(errno.ENOTDIR, src)
        with translated(f"{src} -> {dst}"):
            os.rename(self._name(src), self._name(dst))


def _rename(source: str, target: str, overwrite: bool) -> None:
    if not overwrite:
        try:
            os.link(source, target, follow_symlinks=False)  # Fails atomically if it is taken.
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS, errno.EMLINK):
                raise
            if os.path.lexists(target):  # No hard links here, so this check has to do.
                raise errno_error(errno.EEXIST, target) from None
        else:
            os.unlink(source)
            return
    os.replace(source, target)


def _file_stat(result: os.stat_result, is_link: bool = False) -> FileStat:
    version = f"{result.st_ino}-{result.st_mtime_ns}-{result.st_size}"
    return FileStat(result.st_size, result.st_mtime_ns, S_ISDIR(result.st_mode), version, is_link)


def _entry_stat(entry: os.DirEntry[str]) -> FileStat:
    try:
        return _file_stat(entry.stat(), entry.is_symlink())
    except OSError:  # A dangling link is still a name in the directory.
        return FileStat(0, 0, entry.is_dir(follow_symlinks=False), is_link=entry.is_symlink())
