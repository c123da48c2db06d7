"""Asks about single objects, and remembers the answers for as long as is allowed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tffs import FileStat
from tffs.plugin import Moment
from tffs_gcs._api.client import Client
from tffs_gcs._api.names import Name
from tffs_gcs._api.replies import Call, Reply
from tffs_gcs._api.resources import Resource, file_stat
from tffs_gcs._api.session import Version

# The reply to an open gives size and generation, but no time.
UNKNOWN_TIME = -1


def get_call(name: Name, generation: object = None) -> Call:
    return Call("GET", name.url, name.path, {"generation": generation})


def resource_in(reply: Reply) -> Resource | None:
    return None if reply.is_missing else reply.checked().json


def fetch(client: Client, name: Name, generation: object = None) -> Resource | None:
    """The object as it is now, or None. Writes, moves and deletes decide only from this."""
    return resource_in(client.call(get_call(name, generation)))


def cache_key(client: Client, name: Name) -> str:
    return f"{client.settings.endpoint}/{name.bucket}/{name.key}"


def _identity(client: Client) -> object:
    return client.credentials, client.settings.requester_pays


def cached_stat(client: Client, name: Name) -> FileStat | None:
    max_age = client.settings.stat_cache_max_age
    entry = client.session.stats.lookup(cache_key(client, name), max_age) if max_age else None
    return entry[1] if entry is not None and entry[0] == _identity(client) else None


def stat_object(client: Client, name: Name, *, time: bool, details: bool) -> FileStat | None:
    """A file's stat, from the cache if that has the `time` or `details` asked for."""
    stat = cached_stat(client, name)
    if stat and (stat.details or not details) and (stat.mtime_nsec != UNKNOWN_TIME or not time):
        return stat
    asked = client.session.stats.now()
    resource = fetch(client, name)
    if resource is None:
        if stat is not None:
            forget(client, name)
        return None
    stat = file_stat(resource)
    remember_stats(client, name, [(name.key, stat)], asked)
    return stat


def remember_stats(
    client: Client, bucket: Name, stats: Iterable[tuple[str, FileStat]], asked: Moment
) -> None:
    start, identity = cache_key(client, bucket._replace(key="")), _identity(client)
    client.session.stats.insert(((start + key, (identity, stat)) for key, stat in stats), asked)


class Observation:
    """What one open knows beforehand of an object, and what it learns."""

    def __init__(self, client: Client, name: Name) -> None:
        self._client = client
        self._name = name
        self._key = cache_key(client, name)
        session = client.session
        self._stats_asked, self._versions_asked = session.stats.now(), session.versions.now()
        entry = session.versions.lookup(self._key)
        self.last_version = None if entry is None else entry[1]
        self.stat = cached_stat(client, name)

    @property
    def scope(self) -> object:
        """What must be equal for another open to stand for this one."""
        return self._key, _identity(self._client), self._client.session

    def is_last_seen(self, generation: str | None) -> bool:
        entry = self._client.session.versions.lookup(self._key)
        return entry is not None and entry[1].generation == generation

    def may_skip_request(self) -> bool:
        """Whether the user accepts the version last seen without asking the server."""
        max_age = self._client.settings.revalidate_after
        entry = self._client.session.versions.lookup(self._key, max_age) if max_age else None
        return entry == (_identity(self._client), self.last_version)

    def record(self, version: Version) -> None:
        entry = self._key, (_identity(self._client), version)
        self._client.session.versions.insert([entry], self._versions_asked)
        if self.stat is None or self.stat.version != version.generation:
            stat = FileStat(version.size, UNKNOWN_TIME, False, version.generation)
            remember_stats(self._client, self._name, [(self._name.key, stat)], self._stats_asked)


def forget(client: Client, name: Name) -> None:
    key = cache_key(client, name)
    client.session.stats.delete(key)
    client.session.versions.delete(key)


@contextmanager
def changing(client: Client, *names: Name) -> Iterator[None]:
    """Forget the names afterwards, also on failure, when they may have changed all the same."""
    try:
        yield
    finally:
        for name in names:
            forget(client, name)
