"""Appends by uploading only the new bytes and composing them onto the object."""

from __future__ import annotations

from contextlib import suppress

from tffs.errors import (
    AbortedError,
    FailedPreconditionError,
    OpError,
    PermissionDeniedError,
    UnavailableError,
    UnknownError,
)
from tffs_gcs._api.client import Client
from tffs_gcs._api.metadata import fetch
from tffs_gcs._api.names import Name, temporary_beside
from tffs_gcs._api.replies import Call, json_call
from tffs_gcs._api.resources import Resource, generation_of, is_gzip, nanos_of
from tffs_gcs._api.retry import Conflict
from tffs_gcs._write.gather import warn_of_throttling
from tffs_gcs._write.insert import insert
from tffs_gcs._write.target import (
    GuardFailed,
    TakenAfterLostReply,
    Target,
    descends_from,
    settle,
    signatures_of,
    successor_of,
)
from tffs_gcs._write.upload import Upload

_KEPT_FIELDS = (
    "cacheControl",
    "contentDisposition",
    "contentEncoding",
    "contentLanguage",
    "contentType",
    "customTime",
    "metadata",
    "storageClass",
)


def refuse_gzip(name: Name, resource: Resource | None) -> None:
    if resource is not None and is_gzip(resource.get("contentEncoding")):
        raise FailedPreconditionError(
            f"{name.path}; cannot append to an object stored with Content-Encoding: gzip; "
            "read it, and write it again whole"
        )


def _refuse_retained(client: Client, name: Name, resource: Resource | None) -> None:
    """GCS would refuse the compose, and then retain the temporary object too."""
    until = (resource or {}).get("retentionExpirationTime")
    if until and nanos_of(until) > client.clock.now_nanos():
        raise PermissionDeniedError(
            f"{name.path}; cannot append: the bucket's retention policy fixes this object until "
            f"{until}; write the rest under another name"
        )


def replaced_after_flush(name: Name) -> AbortedError:
    return AbortedError(
        f"{name.path}; another writer replaced or deleted the object after this one flushed it, "
        "so the rest was not written"
    )


class Append:
    """One append. It lands once, after whatever other writers have appended meanwhile."""

    def __init__(self, client: Client, target: Target, base: Resource | None, owned: bool) -> None:
        """`base` is the object as last seen, or None if there was none.

        `owned` says that this writer made it, so that it must not add to a replacement.
        """
        self._client = client
        self._target = target
        self._base = base
        self._base_is_outdated = False
        self._owned = owned
        # The sources of a compose share a storage class, and the new bytes need the same key.
        attributes = _inherited(base, ("storageClass",))
        if "kmsKeyName" in target.attributes:
            attributes["kmsKeyName"] = target.attributes["kmsKeyName"]
        self._temporary = temporary_beside(target.name)
        self._upload = Upload(client, Target(self._temporary, attributes, is_visible=False))
        self._uploaded: Resource | None = None
        self._may_have_temporary = False

    @property
    def size(self) -> int:
        return self._upload.size

    @property
    def _generation(self) -> str:
        return "0" if self._base is None else generation_of(self._base)

    def write(self, data: bytes) -> None:
        if data and not self.size:
            _refuse_retained(self._client, self._target.name, self._base)
        self._upload.write(data)

    def finish(self) -> Resource:
        small = None if self._upload.has_started else self._upload.take_buffered()
        try:
            return self._client.retrier.run(self._target.name.path, lambda _: self._attempt(small))
        finally:
            self.abort()

    def abort(self) -> None:
        self._upload.abort()
        if self._may_have_temporary:
            self._may_have_temporary = False
            name = self._temporary
            call = Call("DELETE", name.url, name.path, is_cleanup=True, on_throttle=self._warn)
            with suppress(OpError):
                self._client.call(call)

    def _warn(self) -> None:
        warn_of_throttling(self._client, self._target.name)

    def _attempt(self, small: bytes | None) -> Resource:
        if self._base_is_outdated:
            self._base = self._look_again()
        client, base = self._client, self._base
        if base is not None and not self.size:
            return base
        attributes = {**_inherited(base, _KEPT_FIELDS), **self._target.attributes}
        metadata = (base or {}).get("metadata"), self._target.attributes.get("metadata")
        attributes["metadata"] = {**(metadata[0] or {}), **(metadata[1] or {})}
        target = self._target._replace(attributes=attributes)
        target = target.guarded(self._generation, signatures_of(base))
        try:
            if base is None and small is not None:
                return insert(client, target, small)
            return self._compose(target, base, small)
        except GuardFailed:
            if self._target.guard is not None:
                raise
            self._base_is_outdated = True
            raise Conflict from None
        except TakenAfterLostReply as error:
            raise UnknownError(error.message) from None

    def _look_again(self) -> Resource | None:
        name = self._target.name
        current = fetch(self._client, name)
        refuse_gzip(name, current)
        if self._owned and (current is None or not descends_from(self._generation, current)):
            raise replaced_after_flush(name)
        return current

    def _compose(self, target: Target, base: Resource | None, small: bytes | None) -> Resource:
        client, name = self._client, target.name
        if self._uploaded is None:
            self._may_have_temporary = True
            upload = self._upload
            self._uploaded = (
                upload.finish() if small is None else insert(client, upload.target, small)
            )
        sources = [{"name": self._temporary.key}]
        query = target.query("destinationPredefinedAcl")
        if base is not None:
            sources.insert(0, {"name": name.key, "generation": generation_of(base)})
            query["ifMetagenerationMatch"] = base.get("metageneration")
        body = {"sourceObjects": sources, "destination": target.resource()}
        call = json_call("POST", f"{name.url}/compose", name.path, body, query=query, changes=True)
        call.on_throttle = self._warn
        try:
            reply = client.call(call)
        except (UnavailableError, UnknownError):
            if landed := self._landed_after_all(target):
                return landed
            raise
        if reply.is_missing:  # A replaced source may be noticed before the precondition is.
            if not reply.doubt.may_have_acted and fetch(client, self._temporary) is None:
                if small is None:
                    cause = "the appended bytes were deleted before they landed"
                    raise AbortedError(f"{name.path}; {cause}")
                self._uploaded = None
            reply.status = 412
        return settle(client, target, reply)

    def _landed_after_all(self, target: Target) -> Resource | None:
        with suppress(OpError):
            current = fetch(self._client, target.name)
            ours = successor_of(self._generation, dict(target.attributes))
            if ours is not None and successor_of(self._generation, current) == ours:
                return current
        return None


def _inherited(base: Resource | None, fields: tuple[str, ...]) -> Resource:
    if base is None:
        return {}
    kept = {field: base[field] for field in fields if base.get(field)}
    if key := base.get("kmsKeyName"):  # A write names the key, not the version of it.
        kept["kmsKeyName"] = key.partition("/cryptoKeyVersions/")[0]
    return kept
