"""`cat`, and copies from standard input."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from stat import S_ISREG

from tffs._base.os_errors import translated
from tffs._cli._carrying import make_parent
from tffs._cli._console import Console
from tffs._cli._operands import expand
from tffs._cli._places import Place
from tffs._cli._targets import is_directory_target
from tffs._ops.transfer import read_chunks
from tffs.errors import AlreadyExistsError, InvalidArgumentError

STANDARD_STREAM = "-"

_INPUT_BYTES = 1 << 20


def cat(console: Console, paths: Sequence[str]) -> None:
    for path in paths:
        if path == STANDARD_STREAM:
            _write_out(_read_in(lambda _: None))
            continue
        for place, _ in expand([path], console):
            with console.going_on(), closing(place.fs.open_read(place.path)) as reader:
                _refuse_if_output(place)
                _write_out(read_chunks(reader))


def copy_from_input(console: Console, target: Place, overwrite: bool) -> None:
    if is_directory_target(target, for_file=True):
        raise InvalidArgumentError(
            f"{target.path}; this is a directory, and standard input has no name; add a file name"
        )
    make_parent(target)
    try:
        # Typed input needs the line that a bar would take.
        files = 0 if sys.stdin.isatty() else 1
        with console.progress("Copying", files, None) as progress, progress.file(0) as report:
            target.fs.write_whole(target.path, _read_in(report), overwrite=overwrite)
    except AlreadyExistsError:
        if overwrite:
            raise
        console.did("skip", target.path, STANDARD_STREAM)
    else:
        console.did("copy", target.path, STANDARD_STREAM)


def _read_in(report: Callable[[int], None]) -> Iterator[bytes]:
    with translated("standard input"):
        # A buffered read would take an empty non-blocking pipe for the end.
        while chunk := os.read(sys.stdin.fileno(), _INPUT_BYTES):
            report(len(chunk))
            yield chunk


def _write_out(chunks: Iterable[bytes]) -> None:
    for chunk in chunks:
        rest = memoryview(chunk)
        while rest:  # Under `python -u`, a write may take only a part.
            rest = rest[sys.stdout.buffer.write(rest) :]
        sys.stdout.buffer.flush()


def _refuse_if_output(place: Place) -> None:
    """`cat f >> f` would go on until the disk is full."""
    is_output = False
    with suppress(OSError):  # One of the two is no local file.
        output = os.fstat(sys.stdout.fileno())
        is_same = os.path.samestat(output, os.stat(place.local_name or ""))
        is_output = is_same and S_ISREG(output.st_mode)
    if is_output:
        raise InvalidArgumentError(f"{place.path}; this file is the output too; write elsewhere")
