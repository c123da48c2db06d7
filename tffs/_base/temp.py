"""Local temporary directories and files, found and named as TensorFlow does."""

import itertools
import os

from tffs._base.os_errors import translated
from tffs._base.paths import as_directory
from tffs.errors import InvalidArgumentError, NotFoundError

_counter = itertools.count()


def temp_directories() -> list[str]:
    """The first candidate that is a directory, if any."""
    candidates = [*(os.environ.get(name, "") for name in ("TEST_TMPDIR", "TMPDIR", "TMP")), "/tmp"]
    return [as_directory(path) for path in candidates if os.path.isdir(path)][:1]


def create_temp_file(extension: str) -> str:
    if "/" in extension or "\0" in extension:
        raise InvalidArgumentError(f"{extension!r} is not a file extension")
    directories = temp_directories()
    if not directories:
        raise NotFoundError("there is no temporary directory; set TMPDIR to one")
    suffix = extension and "." + extension.removeprefix(".")
    while True:
        path = f"{directories[0]}tmp_file_tensorflow_{next(_counter)}_{os.urandom(3).hex()}{suffix}"
        try:
            with translated(path):
                os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        except FileExistsError:
            continue
        return path
