"""Which class fsspec gets for a scheme."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import itertools
import os
import pkgutil
from typing import Any

import fsspec

from tffs._env import default_registry
from tffs._plugins.entry_points import find_installed
from tffs.errors import InvalidArgumentError, UnimplementedError
from tffs.fsspec._adapter import TffsFileSystem
from tffs.fsspec._options import Options

_CLASS_PREFIX = "TffsFileSystem_"


def register(scheme: str = "gs") -> None:
    """Make fsspec serve `scheme` with the tffs plugin of that name, in this process.

    `"gs"` covers `gcs://` too. Filesystems that were made earlier stay what they are.

    Raises:
        UnimplementedError: no tffs plugin has that scheme.
        InvalidArgumentError: the scheme is the local one.
    """
    name = scheme.removesuffix("://").lower()
    if name in ("", "file"):
        raise InvalidArgumentError(
            f"cannot register {scheme!r}: fsspec and its callers rely on its own local filesystem"
        )
    cls = _own_class(name)
    if cls is None:
        if name not in (schemes := default_registry().schemes()):
            raise UnimplementedError(
                f"cannot register {scheme!r}: no tffs plugin has that scheme; "
                f"there are {', '.join(filter(None, schemes))}"
            )
        cls = _class_for(name)
    for protocol in [cls.protocol] if isinstance(cls.protocol, str) else cls.protocol:
        fsspec.register_implementation(protocol, cls, clobber=True)


def installed_class(scheme: str) -> str | None:
    """The `fsspec_class` of an installed plugin. It is not made, as that would fix its settings."""
    point = find_installed(scheme)
    return getattr(point.load(), "fsspec_class", None) if point else None


def _own_class(scheme: str) -> Any:
    """The class that a plugin in use, or else an installed one, declares for `scheme`."""
    registry = default_registry()
    in_use = [plugin.fsspec_class for plugin in registry.loaded()]
    # An alias has no entry point of its own, so any installed plugin may be meant.
    installed = [scheme] if scheme in (schemes := registry.schemes()) else schemes
    for declared in filter(None, itertools.chain(in_use, map(installed_class, installed))):
        if scheme in (cls := pkgutil.resolve_name(declared))._schemes:
            return cls
    return None


@functools.cache
def _class_for(scheme: str) -> type:
    # A dot would split the name when pickle looks it up.
    name = _CLASS_PREFIX + scheme.replace(".", "%")
    attributes = {"protocol": scheme, "__module__": __name__}
    return type(name, (TffsFileSystem,), attributes)


def __getattr__(name: str) -> object:
    """Finds the classes that pickles and the `gs` entry point name."""
    if name.startswith(_CLASS_PREFIX):
        return _class_for(name.removeprefix(_CLASS_PREFIX).replace("%", "."))
    if name != "SelectedGsFileSystem":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # Installing tffs takes nothing from gcsfs.
    asked_for = Options(os.environ).flag("TFFS_GS")
    if asked_for or importlib.util.find_spec("gcsfs") is None:
        return pkgutil.resolve_name("tffs.fsspec:GsFileSystem")
    return importlib.import_module("gcsfs").GCSFileSystem
