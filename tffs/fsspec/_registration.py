"""Which class fsspec gets for a scheme."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os

import fsspec

from tffs._env import default_registry
from tffs.errors import InvalidArgumentError, UnimplementedError
from tffs.fsspec._adapter import TffsFileSystem
from tffs.fsspec._gcs import GsFileSystem, TfgsFileSystem
from tffs.fsspec._options import as_bool

_CLASS_PREFIX = "TffsFileSystem_"


def register(scheme: str = "gs") -> None:
    """Make fsspec serve `scheme` with the tffs plugin of that name, in this process.

    `"gs"` covers `gcs://` too. Filesystems that were made earlier stay what they are.

    Raises:
        UnimplementedError: no tffs plugin has that scheme.
        InvalidArgumentError: the scheme is the local one.
    """
    name = scheme.removesuffix("://").lower()
    if name in TfgsFileSystem.protocol:
        for protocol in GsFileSystem.protocol:
            fsspec.register_implementation(protocol, GsFileSystem, clobber=True)
        return
    if name in ("", "file"):
        raise InvalidArgumentError(
            f"cannot register {scheme!r}: fsspec and its callers rely on its own local filesystem"
        )
    schemes = default_registry().schemes()
    if name not in schemes:
        raise UnimplementedError(
            f"cannot register {scheme!r}: no tffs plugin has that scheme; "
            f"there are {', '.join(filter(None, schemes))}"
        )
    fsspec.register_implementation(name, _class_for(name), clobber=True)


@functools.cache
def _class_for(scheme: str) -> type:
    # A dot would split the name when pickle looks it up.
    name = _CLASS_PREFIX + scheme.replace(".", "%")
    attributes = {"protocol": scheme, "_scheme": scheme, "__module__": __name__}
    return type(name, (TffsFileSystem,), attributes)


def __getattr__(name: str) -> object:
    """Finds the classes that pickles and the `gs` entry point name."""
    if name.startswith(_CLASS_PREFIX):
        return _class_for(name.removeprefix(_CLASS_PREFIX).replace("%", "."))
    if name != "SelectedGsFileSystem":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # Installing tffs takes nothing from gcsfs.
    asked_for = as_bool("TFFS_GS", os.environ.get("TFFS_GS", ""))
    if asked_for or importlib.util.find_spec("gcsfs") is None:
        return GsFileSystem
    return importlib.import_module("gcsfs").GCSFileSystem
