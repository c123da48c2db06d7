"""Copying a file, within one filesystem or between two."""

from __future__ import annotations

import errno
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import TYPE_CHECKING

from tffs._base.os_errors import errno_error
from tffs._base.paths import child_path
from tffs._base.threads import raise_if_cancelled
from tffs._plugins.handles import Reader, Writer
from tffs.errors import InvalidArgumentError

if TYPE_CHECKING:
    from tffs._plugins.filesystem import FileSystem

Progress = Callable[[int], object]

_CHUNK_BYTES = 2 << 20


def read_chunks(reader: Reader, progress: Progress | None = None) -> Iterator[bytes]:
    """A whole file, piece by piece. `progress` gets the length of each piece."""
    offset = 0
    while True:
        raise_if_cancelled()
        chunk = reader.read(offset, _CHUNK_BYTES)
        yield chunk
        if progress is not None:
            progress(len(chunk))
        if len(chunk) < _CHUNK_BYTES:
            return
        offset += len(chunk)


def pour(chunks: Iterable[bytes], writer: Writer) -> None:
    """Write everything and close, or abort."""
    try:
        for chunk in chunks:
            writer.write(chunk)
    except BaseException:
        writer.abort()
        raise
    writer.close()


def is_onto_itself(fs: FileSystem, src: str, dst: str, overwrite: bool) -> bool:
    """Whether a copy or rename has nothing to do. It still raises what the real one would."""
    if fs.canonical(src) != fs.canonical(dst):
        return False
    fs.file_size(src)
    if not overwrite:
        raise errno_error(errno.EEXIST, dst)
    return True


def stream_file(
    source: FileSystem,
    src: str,
    target: FileSystem,
    dst: str,
    *,
    overwrite: bool = True,
    progress: Progress | None = None,
) -> None:
    """Copy a file through this process, in bounded memory. It appears whole or not at all."""
    with closing(source.open_read(src)) as reader:
        chunks = read_chunks(reader, progress)
        target.write_whole(dst, chunks, size=reader.size_hint(), overwrite=overwrite)


def copy_file(
    source: FileSystem,
    src: str,
    target: FileSystem,
    dst: str,
    *,
    overwrite: bool = True,
    progress: Progress | None = None,
) -> None:
    """Copy a file the best way. `progress` hears only of bytes that pass through here."""
    if source is target:
        source.copy_file(src, dst, overwrite=overwrite)
    else:
        stream_file(source, src, target, dst, overwrite=overwrite, progress=progress)


def path_inside(fs: FileSystem, directory: str, name: str) -> str:
    """Join a name from another listing to a directory of `fs`. The empty name is the directory.

    Raises:
        InvalidArgumentError: the name would lead out of `directory`, or onto another's place.
    """
    if not name:
        return directory
    if fs.implicit_directories:  # Names are literal there, `..` too.
        return child_path(directory, name)
    name = name.removesuffix("/")  # A directory may come with its slash.
    if "\0" in name or any(part in ("", ".", "..") for part in name.split("/")):
        raise InvalidArgumentError(
            f"{name!r}; this name has an empty, '.' or '..' part, so it has no place under "
            f"{directory}; copy it by itself to a name of your choice"
        )
    return child_path(directory, name)
