"""TensorFlow's filesystem layer, without TensorFlow."""

import importlib as _importlib
import typing as _typing

from tffs import _old_names, errors  # noqa: F401
from tffs._base.clock import Clock
from tffs._base.codes import Code
from tffs._base.status import Status, StatusOr
from tffs._env import Env
from tffs._env.files import DeleteResult, RandomAccessFile, ReadResult, WritableFile
from tffs._plugins.filesystem import FileSystem
from tffs._plugins.handles import FileStat, Reader, WriteMode, Writer

__all__ = [
    "Clock",
    "Code",
    "DeleteResult",
    "Env",
    "FileStat",
    "FileSystem",
    "RamFileBlockCache",
    "RandomAccessFile",
    "ReadResult",
    "Reader",
    "Status",
    "StatusOr",
    "WritableFile",
    "WriteMode",
    "Writer",
    "errors",
]

if _typing.TYPE_CHECKING:
    from tffs._read.block_cache import RamFileBlockCache
else:

    def __getattr__(name):
        # These load on first use, which keeps `import tffs` quick.
        if name == "RamFileBlockCache":
            return _importlib.import_module("tffs._read.block_cache").RamFileBlockCache
        if name in ("fsspec", "gfile"):
            return _importlib.import_module(f"tffs.{name}")
        raise AttributeError(f"module 'tffs' has no attribute {name!r}")
