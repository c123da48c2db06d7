"""Publishes gathered appends before any call of this process that could see them."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from tffs.plugin import Pattern, split_scheme
from tffs_gcs._api.client import Client
from tffs_gcs._write import gather, gather_exit

_Class = TypeVar("_Class", bound=type)

# Methods by what they can see. Any other may see or change everything at and below its paths.
# Writers take their turn by themselves, in `open_writer`.
_SEE_NOTHING = {
    "bucket_of",
    "canonical",
    "invalidate",
    "open_write",
    "translate_name",
    "url",
    "with_options",
    "with_settings",
    "write_whole",
}
# Loggers call these around each append. They need an object to exist, but not its last bytes.
_SEE_NAMES = {"create_dir", "is_directory", "make_dirs"}
_SEE_ONE_FILE = {"describe", "file_size", "stat"}


def sees_gathered_appends(cls: _Class) -> _Class:
    """Puts the barrier before each public method of a class that has a `_client`."""
    for name, method in list(vars(cls).items()):
        if inspect.isfunction(method) and not name.startswith("_") and name not in _SEE_NOTHING:
            setattr(cls, name, _behind_barrier(name, method))
    return cls


def _behind_barrier(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        client = self._client
        if name == "make_dirs" and client.settings.gather_appends:
            # TensorBoard appends from a thread, where no signal handler can be set. This call
            # is the one that it makes from the program's own thread.
            gather_exit.prepare()
        if backlogs := gather.backlogs():
            if name == "close":
                gather.publish([b for b in backlogs if b.client.session is client.session])
            elif gather.can_wait():
                _publish_visible(client, backlogs, name, set(_places([*args, *kwargs.values()])))
        return method(self, *args, **kwargs)

    return call


def _places(arguments: Iterable[object]) -> Iterator[str]:
    """Each path among the arguments, as "bucket/key"."""
    for argument in arguments:
        if isinstance(argument, str):
            yield split_scheme(argument)[1]
        elif isinstance(argument, Pattern):
            yield split_scheme(argument.text)[1]
        elif isinstance(argument, list | tuple):
            yield from _places(argument)


def _publish_visible(
    client: Client, backlogs: list[gather.Backlog], method: str, places: set[str]
) -> None:
    prefixes: tuple[str, ...]
    if method == "request":  # A raw call of the JSON API, which may name anything.
        prefixes = ("",)
    elif method in ("glob", "expand_pattern"):
        prefixes = tuple(re.split(r"[*?{\[\\]", place, maxsplit=1)[0] for place in places)
    else:
        prefixes = tuple(place.removesuffix("/") + "/" for place in places)
    sees_file = method not in _SEE_NAMES
    sees_tree = sees_file and method not in _SEE_ONE_FILE

    def is_seen(backlog: gather.Backlog) -> bool:
        place = backlog.key[1]
        is_below = place.startswith(prefixes)
        if not backlog.start:  # The object may be new, and a file above a path is in its way.
            return is_below or any(prefix.startswith(f"{place}/") for prefix in prefixes)
        return (sees_file and place in places) or (sees_tree and is_below)

    here = [backlog for backlog in backlogs if backlog.key[0] == client.settings.endpoint]
    seen = list(filter(is_seen, here))
    gather.require_published(seen, [backlog for backlog in here if backlog.key[1] in places])
    if sees_tree:
        for backlog in seen:
            backlog.start = None  # The call may replace or remove the object.
