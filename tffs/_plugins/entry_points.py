"""Finds plugins in the entry-point group `tffs.filesystems`."""

from __future__ import annotations

import functools
import importlib
import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

_GROUP = "tffs.filesystems"


class _OwnEntryPoint:
    def __init__(self, value: str) -> None:
        self.value = value

    def load(self) -> Any:
        module, _, name = self.value.partition(":")
        return getattr(importlib.import_module(module), name)


InstalledPlugin: TypeAlias = "_OwnEntryPoint | EntryPoint"


def find_installed(name: str) -> InstalledPlugin | None:
    """The entry point of a scheme. Those of tffs itself come before any other package's."""
    return _own().get(name) or all_installed().get(name)


@functools.cache
def all_installed() -> dict[str, EntryPoint]:
    from importlib.metadata import entry_points

    return {point.name.lower(): point for point in entry_points(group=_GROUP)}


@functools.cache
def _own() -> dict[str, _OwnEntryPoint]:
    """What the installer recorded for tffs itself.

    Importing `importlib.metadata` would double the time to a first local call.
    """
    for path in _own_records():
        try:
            with open(path, encoding="utf-8") as file:
                section = file.read().partition(f"[{_GROUP}]")[2].partition("\n[")[0]
        except OSError:
            continue
        pairs = (line.split("=", 1) for line in section.splitlines() if "=" in line)
        return {name.strip(): _OwnEntryPoint(value.strip()) for name, value in pairs}
    return {}


def _own_records() -> Iterator[str]:
    for directory in sys.path:
        try:
            names = os.listdir(directory or ".")
        except OSError:
            continue
        for name in names:
            if name.startswith("tffs_storage-") and name.endswith(".dist-info"):
                yield os.path.join(directory, name, "entry_points.txt")
