"""The new prefix under which all is written, and its removal."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import urlsplit

from tffs.errors import CancelledError, FailedPreconditionError, OpError, PermissionDeniedError
from tffs.plugin import Finding, parallel_map
from tffs_gcs._api.client import Client
from tffs_gcs._api.names import Name, parse
from tffs_gcs._api.replies import Call, Reply
from tffs_gcs._changes.delete import delete_folders
from tffs_gcs._doctor import calls
from tffs_gcs._listing import folders
from tffs_gcs._listing.pages import paged
from tffs_gcs._settings import CONCURRENCY

_NAMES_SHOWN = 3


class Scratch:
    """Threads may share it. Only names from `new_name` may be written."""

    def __init__(self, client: Client, parent: Name) -> None:
        self._client = client
        self.root = parse(f"gs://{parent.bucket}/{parent.prefix}tffs-doctor-{os.urandom(8).hex()}/")
        self.absent = self.root.sibling(f"{self.root.key}absent")
        self.secrets: set[str] = set()
        self.other_upload_host: str | None = None
        self._numbers = itertools.count()
        self._keys: set[str] = set()
        self._upload_cancels: list[Call] = []
        self._is_hierarchical = False
        self._new_parents: list[Name] = []

    def new_name(self, leaf: str) -> Name:
        key = f"{self.root.key}{next(self._numbers)}-{leaf}"
        self._keys.add(key)
        return self.root.sibling(key)

    def note_hierarchy(self) -> None:
        """Call before the first write to a hierarchical bucket, which makes missing parents."""
        self._is_hierarchical, key = True, self.root.key
        with suppress(PermissionDeniedError):
            while key := key[: key.rfind("/", 0, -1) + 1]:
                if folders.get(self._client, self.root.sibling(key)) is not None:
                    break
                self._new_parents.append(self.root.sibling(key))

    def note_upload(self, cancel: Call, secret: str) -> None:
        self._upload_cancels.append(cancel)
        self.secrets.add(secret)

    def note_resumable(self, started: Reply) -> str:
        """The URL of an upload, on the endpoint's host even if the server named another."""
        given = urlsplit(started.headers["location"])
        endpoint = urlsplit(self._client.settings.endpoint)
        if (given.hostname, given.port) != (endpoint.hostname, endpoint.port):
            self.other_upload_host = given.netloc
        url = given._replace(scheme=endpoint.scheme, netloc=endpoint.netloc).geturl()
        secret = given.query.rpartition("upload_id=")[2].partition("&")[0] or given.path
        self.note_upload(Call("DELETE", url, started.call.path, reply="other"), secret)
        return url

    @property
    def is_used(self) -> bool:
        return bool(self._keys or self._upload_cancels)

    def remove(self) -> Finding:
        """Delete all of it, in single calls, since a batch may be what is broken."""
        refusals = parallel_map(self._refusal, self._upload_cancels, CONCURRENCY)
        stays = {f"an open upload of {path}": why for path, why in filter(None, refusals)}
        if self._keys:
            stays |= self._delete_objects()
        if stays:
            return self.left_behind(list(stays), next(iter(stays.values())))
        if refusal := self._delete_folders():
            detail = f"empty folders stay, down from {self.root.path}: {refusal}"
            remedy = "have a user with storage.folders.list and storage.folders.delete remove them"
            return Finding("clean-up", "differs", detail, remedy, {"stays": [self.root.path]})
        return Finding("clean-up", "holds", f"nothing is left under {self.root.path}")

    def left_behind(self, stays: list[str], cause: str) -> Finding:
        more = f" and {len(stays) - _NAMES_SHOWN} more" if len(stays) > _NAMES_SHOWN else ""
        detail = f"could not remove {', '.join(stays[:_NAMES_SHOWN])}{more}: {cause}"
        remedy = f"once the bucket allows it, remove {self.root.path} with 'tffs rm -r'"
        return Finding("clean-up", "broken", detail, remedy, {"stays": stays})

    def _delete_objects(self) -> dict[str, str]:
        """The path of each object that stays, and why."""
        refused: dict[str, str] = {}
        unlisted = set(self._keys)  # In case it is the listing that is broken.
        # The second round is for a write that was cancelled, and landed all the same.
        for _ in range(2):
            versions = list(self._versions())
            unlisted -= {name.key for name, _ in versions}
            # Naming the generation keeps a versioned bucket from retaining it.
            deletes = [calls.delete(name, generation=number) for name, number in versions]
            deletes += [calls.delete(self.root.sibling(key)) for key in unlisted]
            if not deletes:
                return {}
            refused = dict(filter(None, parallel_map(self._refusal, deletes, CONCURRENCY)))
            unlisted = set()
        cause = "it is still listed after its delete"
        return {name.path: cause for name, _ in self._versions()} | refused

    def _versions(self) -> Iterator[tuple[Name, object]]:
        for item in paged(self._client, calls.list_page(self.root, versions="true")):
            if item["name"].startswith(self.root.key):  # The server may ignore the prefix.
                yield self.root.sibling(item["name"]), item.get("generation")

    def _delete_folders(self) -> OpError | None:
        """Why some stay, if any do."""
        if not self._is_hierarchical:
            return None
        try:
            keys = [
                k for k in folders.below(self._client, self.root) if k.startswith(self.root.key)
            ]
        except PermissionDeniedError as error:
            return error
        if failures := delete_folders(self._client, self.root, keys):
            return failures[0]
        with suppress(FailedPreconditionError, PermissionDeniedError):  # Others may use it by now.
            for parent in self._new_parents:
                folders.delete(self._client, parent)
        return None

    def _refusal(self, call: Call) -> tuple[str, str] | None:
        """Send a delete or a cancel, and give its path and the cause if it failed."""
        try:
            reply = self._client.call(call)
        except CancelledError:
            raise
        except OpError as error:
            return call.path, error.message.removeprefix(f"{call.path}; ")
        # An upload that is over, one way or another, answers its cancel in many ways.
        is_cancel = not call.changes
        is_gone = reply.status not in (401, 403) if is_cancel else reply.ok or reply.status == 404
        return None if is_gone else (call.path, reply.cause)
