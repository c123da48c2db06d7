"""Finds plugins in the entry-point group `tffs.filesystems`."""

from __future__ import annotations

import functools
import importlib
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias

from tffs._base.threads import try_start

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

_GROUP = "tffs.filesystems"
_IMPORT_SECONDS = 10


class _OwnEntryPoint:
    def __init__(self, value: str) -> None:
        self.value = value
        self._is_imported = False

    def load(self) -> Any:
        module, _, name = self.value.partition(":")
        if not self._is_imported and threading.current_thread() is threading.main_thread():
            _import_on_a_thread(module)
        loaded = getattr(importlib.import_module(module), name)
        self._is_imported = True
        return loaded


def _import_on_a_thread(module: str) -> None:
    """A signal handler that interrupted an import on the main thread would find half a module."""

    def attempt() -> None:
        with suppress(Exception):  # The caller imports it again, and gets the error.
            importlib.import_module(module)

    thread = threading.Thread(target=attempt, name="tffs-import", daemon=True)
    if try_start(thread):
        thread.join(_IMPORT_SECONDS)  # It may need a module that this thread is importing.


InstalledPlugin: TypeAlias = "_OwnEntryPoint | EntryPoint"


def find_installed(name: str) -> InstalledPlugin | None:
    """The entry point of a scheme. Those of tffs itself come before any other package's."""
    return _own().get(name) or all_installed().get(name)


@functools.cache
def all_installed() -> dict[str, EntryPoint]:
    from importlib.metadata import entry_points

    return {point.name.lower(): point for point in entry_points(group=_GROUP)}


@functools.cache
def aliases() -> dict[str, str]:
    """The further names that the plugins of tffs have for their schemes."""
    return _own_section("tffs.aliases")


@functools.cache
def _own() -> dict[str, _OwnEntryPoint]:
    return {name: _OwnEntryPoint(value) for name, value in _own_section(_GROUP).items()}


def _own_section(group: str) -> dict[str, str]:
    section = _own_text().partition(f"[{group}]")[2].partition("\n[")[0]
    pairs = (line.split("=", 1) for line in section.splitlines() if "=" in line)
    return {name.strip(): value.strip() for name, value in pairs}


@functools.cache
def _own_text() -> str:
    """What the installer recorded for tffs itself.

    Importing `importlib.metadata` would double the time to a first local call.
    """
    for path in _own_records():
        with suppress(OSError), open(path, encoding="utf-8") as file:
            return file.read()
    return ""


def _own_records() -> Iterator[str]:
    for directory in sys.path:
        try:
            names = os.listdir(directory or ".")
        except OSError:
            continue
        for name in names:
            if name.startswith("tffs_storage-") and name.endswith(".dist-info"):
                yield os.path.join(directory, name, "entry_points.txt")
