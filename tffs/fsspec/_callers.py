"""What a library means by a call, where fsspec's interface has no argument that says it."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile
from types import FrameType

from tffs._files.callers import callers, failed_exit

_CACHES = "fsspec.implementations.cached"
_MAKERS_OF_PARENTS = {("fsspec.core", "open_files"), ("fsspec.mapping", "__setitem__")}


def _library_frames() -> Iterator[tuple[str, FrameType]]:
    return takewhile(
        lambda call: call[0].startswith(("tffs", "fsspec", "pandas", "pyarrow")), callers()
    )


def is_making_parents() -> bool:
    """Whether fsspec itself calls `makedirs`, for a file that it is about to write."""
    return any((module, f.f_code.co_name) in _MAKERS_OF_PARENTS for module, f in _library_frames())


def is_committing_failed_write() -> bool:
    """Whether simplecache or filecache uploads a file because an exception leaves its `with`."""
    if (leaving := failed_exit()) is None or not leaving.is_known:
        return False
    return any(
        module == _CACHES and frame.f_code.co_name in ("commit", "commit_many")
        for module, frame in _library_frames()
    )


def will_gunzip(name: str) -> bool:
    """Whether the library that opens a file is going to read it through a gzip decoder."""
    for module, frame in _library_frames():
        match module, frame.f_code.co_name:
            case "fsspec.core", "__enter__" if frame.f_locals["self"].compression:
                return bool(frame.f_locals["self"].compression == "gzip")
            case "pandas.io.common", "_get_filepath_or_buffer":
                return frame.f_locals.get("compression_method") == "gzip"
            case "pyarrow.fs", "open_input_stream":
                return name.endswith(".gz")
            case "pyarrow.fs", "open_input_file":
                # A dataset, which decodes, calls it from C++. A program calls it by name.
                names = frame.f_back.f_code.co_names if frame.f_back else ()
                return name.endswith(".gz") and "open_input_file" not in names
    return False


def key_of_cached_blocks() -> str | None:
    """While blockcache opens a file: the `ukey` that the file had when its blocks were kept."""
    for module, frame in _library_frames():
        if (module, frame.f_code.co_name) == (_CACHES, "_open"):
            key: str | None = frame.f_locals.get("detail", {}).get("uid")
            return key
    return None
