"""Registers tffs with fsspec for one test, and leaves fsspec's global state as it was."""

import importlib
from contextlib import contextmanager

import tffs.fsspec


def _clear_instances(cls):
    cls.clear_instance_cache()
    for subclass in cls.__subclasses__():
        _clear_instances(subclass)


@contextmanager
def registered(*schemes):
    registry = importlib.import_module("fsspec.registry")._registry
    before = registry.copy()
    try:
        for scheme in schemes:
            tffs.fsspec.register(scheme)
        yield
    finally:
        registry.clear()
        registry.update(before)
        _clear_instances(importlib.import_module("fsspec").AbstractFileSystem)
