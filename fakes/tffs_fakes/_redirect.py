"""Turns a process's global state to the fakes for one test, and back."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest
from fsspec import AbstractFileSystem
from fsspec.registry import _registry as fsspec_classes

import tffs.fsspec
from tffs import Clock, Env


def point_clients_at(url: str, monkeypatch: pytest.MonkeyPatch) -> None:
    """Set the variables that tffs, gcsfs and Google's clients read, here and in subprocesses."""
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", url)
    monkeypatch.setenv("TFFS_GS", "1")
    direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if direct != "*":
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.setenv(name, f"{direct},127.0.0.1" if direct else "127.0.0.1")


@contextmanager
def cache_of_its_own(base: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    """Keep the user's disk cache out of the test. One that a fixture made under `base` stays."""
    configured = os.environ.get("TFFS_CACHE_DIR")
    if not (configured and Path(configured).resolve().is_relative_to(base)):
        monkeypatch.delenv("TFFS_CACHE_DIR", raising=False)
    with tempfile.TemporaryDirectory(prefix="tffs-cache-", dir=base) as directory:
        monkeypatch.setenv("_TFFS_TEST_CACHE_DIR", directory)
        yield


@contextmanager
def fresh_default_env(clock: Clock) -> Iterator[None]:
    """Give the default Env new insides. It stays one object, since code may have kept it."""
    default = Env.default()
    original = vars(default).copy()
    with Env(clock=clock) as fresh:
        # Schemes that the program registered by itself are part of what is being tested.
        for scheme in {*default.get_registered_schemes()} - {*fresh.get_registered_schemes()}:
            if scheme not in tffs.fsspec.TfgsFileSystem.protocol:
                fresh.register_file_system(scheme, default._registry.get(scheme)).raise_if_error()
        vars(default).update(vars(fresh))
        try:
            yield
        finally:
            vars(default).update(original)


@contextmanager
def fsspec_on_tffs() -> Iterator[None]:
    """Have fsspec serve `gs://` with tffs, then forget the test's classes and instances."""
    classes = fsspec_classes.copy()
    instances = {cls: dict(cls._cache) for cls in _gcs_classes(AbstractFileSystem)}
    _forget_listings(instances)
    for cls in instances:
        cls.clear_instance_cache()
    tffs.fsspec.register("gs")
    try:
        yield
    finally:
        fsspec_classes.clear()
        fsspec_classes.update(classes)
        for cls in _gcs_classes(AbstractFileSystem):
            cls.clear_instance_cache()
            cls._cache.update(instances.get(cls, {}))
        _forget_listings(instances)


def _gcs_classes(base: Any) -> Iterator[Any]:
    """tffs's fsspec classes for GCS, and gcsfs's if it is loaded."""
    for cls in base.__subclasses__():
        if isinstance(cls.protocol, tuple | list) and "gs" in cls.protocol:
            yield cls
        yield from _gcs_classes(cls)


def _forget_listings(instances: dict[Any, dict[str, Any]]) -> None:
    """A gcsfs instance that code has kept follows the fake's address, but caches listings."""
    for cache in instances.values():
        for instance in cache.values():
            instance.dircache.clear()
