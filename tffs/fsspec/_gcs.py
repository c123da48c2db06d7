"""Finds `GsFileSystem` and `TfgsFileSystem` in their plugin. Released pickles name this module."""

import importlib

from tffs.fsspec._registration import installed_class


def __getattr__(name: str) -> object:
    if name in ("GsFileSystem", "TfgsFileSystem") and (declared := installed_class("gs")):
        return getattr(importlib.import_module(declared.partition(":")[0]), name)
    raise AttributeError(f"module 'tffs.fsspec' has no attribute {name!r}")
