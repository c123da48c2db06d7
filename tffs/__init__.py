"""TensorFlow's filesystem layer, without TensorFlow."""

import importlib as _importlib
import typing as _typing

from tffs import errors
from tffs._clock import Clock
from tffs._codes import Code
from tffs._env import Env
from tffs._env_files import DeleteResult, RandomAccessFile, ReadResult, WritableFile
from tffs._filesystem import FileSystem
from tffs._handles import FileStat, Reader, WriteMode, Writer
from tffs._status import Status, StatusOr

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
    from tffs._block_cache import RamFileBlockCache
else:

    def __getattr__(name):
        # These load on first use, which keeps `import tffs` quick.
        if name == "RamFileBlockCache":
            return _importlib.import_module("tffs._block_cache").RamFileBlockCache
        if name in ("fsspec", "gfile"):
            return _importlib.import_module(f"tffs.{name}")
        raise AttributeError(f"module 'tffs' has no attribute {name!r}")
