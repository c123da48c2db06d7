"""S3, through s3fs's client: its own `info` and `ls` lose keys that are not like a disk's names."""

from __future__ import annotations

import errno
import hashlib
import os
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable, Iterator, Mapping
from contextlib import closing, suppress
from functools import cached_property
from typing import Any

from fsspec.asyn import sync

from tffs import FileStat
from tffs.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    OutOfRangeError,
    PermissionDeniedError,
    UnimplementedError,
)
from tffs.plugin import DIRECTORY, RangeSource, StoreCall, as_directory, errno_error
from tffs_fsspec._buckets import BucketStore, directory_name
from tffs_fsspec._reading import fill_on_loop, receive
from tffs_fsspec._store import Listing, file_stat, kept_for_change

_PIECE_BYTES = 1 << 20
# What an upload sets, and so would reset.
_ATTRIBUTES = (
    *("CacheControl", "ContentDisposition", "ContentEncoding", "ContentLanguage", "ContentType"),
    *("Metadata", "StorageClass", "ServerSideEncryption", "SSEKMSKeyId", "BucketKeyEnabled"),
)
_GRANT_OPTIONS = {
    "FULL_CONTROL": "GrantFullControl",
    "READ": "GrantRead",
    "READ_ACP": "GrantReadACP",
    "WRITE_ACP": "GrantWriteACP",
}


class S3Store(BucketStore):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # Beside the driver's options, which are in each key, these choose the credentials.
        variables = sorted(item for item in os.environ.items() if item[0].startswith("AWS_"))
        chosen_by = ascii([os.geteuid(), os.path.expanduser("~"), variables])
        self.identity = hashlib.sha256(chosen_by.encode()).hexdigest()

    def store_id(self) -> Hashable:
        return self._endpoint

    @cached_property
    def _endpoint(self) -> str:
        with self.driver.calling("s3://") as fs:
            return f"s3 {fs.s3.meta.endpoint_url.rstrip('/')}"

    def _call(self, path: str, method: str, **fields: object) -> dict[str, Any]:
        with self.driver.calling(path) as fs:
            return dict(sync(fs.loop, call_s3, fs, method, **fields))

    def fields(self, name: str) -> dict[str, str]:
        """Those of a request about one object."""
        bucket, key, version = self.driver.first.split_path(name)
        if version:
            return {"Bucket": bucket, "Key": key, "VersionId": version}
        return {"Bucket": bucket, "Key": name[len(bucket) + 1 :]}  # The driver loses the key "/".

    # Looking

    def stat(self, path: str) -> FileStat:
        try:
            stat = self._object(path) if self._is_file_name(path) else None
        except PermissionDeniedError:  # A grant on the prefix `d/` does not cover the name `d`.
            with suppress(PermissionDeniedError):
                if self._has_names_below(path):
                    return DIRECTORY
            raise
        if stat is None and not self._has_names_below(path) and self._has_key(path):
            raise errno_error(errno.ENOENT, path)
        return stat or DIRECTORY

    def _stat(self, path: str) -> FileStat:
        name = self.name(path)
        reply = self._call(path, "head_object", **self.fields(name))
        del reply["ResponseMetadata"]
        return _stat_of(name, reply, reply["ContentLength"])

    def _object(self, path: str) -> FileStat | None:
        try:
            return self._stat(path)
        except NotFoundError:
            return None

    def _has_names_below(self, path: str) -> bool:
        pages = self._pages(path, Delimiter="/", MaxKeys=1)
        return any(files or prefixes for files, prefixes in pages)

    def _pages(self, path: str, **query: object) -> Iterator[tuple[Listing, list[str]]]:
        """The objects and the prefixes of each page, by the rest of their keys."""
        top = as_directory(self.name(path))
        # The bucket may be the ARN of an access point, which has a slash.
        bucket = self.driver.first.split_path(top)[0]
        prefix = top[len(bucket) + 1 :]
        while True:
            page = self._call(path, "list_objects_v2", Bucket=bucket, Prefix=prefix, **query)
            files = [(item["Key"][len(prefix) :], item) for item in page.get("Contents", ())]
            yield (
                [(name, _stat_of(top + name, item, item["Size"])) for name, item in files],
                [each["Prefix"][len(prefix) :] for each in page.get("CommonPrefixes", ())],
            )
            if not page.get("IsTruncated"):
                return
            query["ContinuationToken"] = page["NextContinuationToken"]

    def _objects(self, path: str) -> Iterator[tuple[str, FileStat]]:
        for files, _ in self._pages(path):
            yield from files

    def _list_level(self, path: str) -> Listing:
        pages = list(self._pages(path, Delimiter="/"))
        if self._has_key(path) and not any(files or prefixes for files, prefixes in pages):
            self._require_empty_directory(path)
        return [
            *((directory_name(name), DIRECTORY) for _, prefixes in pages for name in prefixes),
            *(file for files, _ in pages for file in files if file[0] or file[1].length),
        ]

    # Reading

    def _look_to_open(self, path: str, wanted: range) -> tuple[FileStat, bytes]:
        if not wanted or not self._is_file_name(path):
            return self.stat_file(path), b""
        name, data = self.name(path), bytearray()

        async def take(reply: Mapping[str, Any]) -> None:
            if reply.get("ContentRange", "").startswith(f"bytes {wanted.start}-"):
                data[:] = await reply["Body"].read()

        try:
            with self.driver.calling(path) as fs:
                reply = sync(fs.loop, _get_range, fs, self.fields(name), wanted, take)
        except OutOfRangeError:
            return self.stat_file(path), b""
        except NotFoundError:
            with suppress(PermissionDeniedError):
                if self._has_names_below(path):
                    raise errno_error(errno.EISDIR, path) from None
            raise errno_error(errno.ENOENT, path) from None
        size = reply.get("ContentRange", "").rpartition("/")[2] or reply["ContentLength"]
        return _stat_of(name, reply, int(size)), bytes(data)

    def source(self, path: str, stat: FileStat) -> RangeSource:
        return _Source(self, path, stat)

    # Changing

    def _attributes(self, path: str, old: FileStat) -> Mapping[str, object]:
        details = old.details or {}
        kept = {name: details[name] for name in _ATTRIBUTES if details.get(name)}
        given = self.driver.first.s3_additional_kwargs
        if not given.keys() & {"ACL", "acl", *_GRANT_OPTIONS.values()}:
            kept.update(self._grants(path))
        return kept

    def _grants(self, path: str) -> dict[str, str]:
        """The object's ACL, if it can be read and gives anyone but the owner a right."""
        try:
            grants = self._call(path, "get_object_acl", **self.fields(self.name(path)))["Grants"]
        except (PermissionDeniedError, UnimplementedError):
            return {}
        grantees = defaultdict(list)
        for grant in grants if len(grants) > 1 else ():
            who = grant["Grantee"]
            text = f'uri="{who["URI"]}"' if "URI" in who else f'id="{who["ID"]}"'
            grantees[_GRANT_OPTIONS.get(grant["Permission"])].append(text)
        return {option: ", ".join(texts) for option, texts in grantees.items() if option}

    def _remove(self, path: str, name: str, version: str | None = None) -> None:
        def delete(**guard: str) -> None:
            with self.driver.changing(path) as fs:
                sync(fs.loop, call_s3, fs, "delete_object", **self.fields(name), **guard)
                fs.invalidate_cache(name)

        if version is None:
            return delete()
        try:
            return delete(IfMatch=version)
        except FailedPreconditionError:
            raise kept_for_change(path) from None
        except UnimplementedError:  # Then the look before has to do.
            return delete()

    def copy_in_store(self, src: str, dst: str) -> bool:
        self.check_target(dst, overwrite=True)
        self._require_file_name(src)
        source, target = self.name(src), self.name(dst)
        try:
            with self.driver.changing(f"{src} -> {dst}") as fs:
                fields = {**self.fields(target), "CopySource": self.fields(source)}
                sync(fs.loop, call_s3, fs, "copy_object", **fields)
                fs.invalidate_cache(target)
        except NotFoundError:
            self.stat_file(src)
            raise
        except InvalidArgumentError:  # An object over 5 GiB is copied in parts.
            return super().copy_in_store(src, dst)
        return True


class _Source(RangeSource):
    """Each range names the ETag, and so needs no look after it."""

    def __init__(self, store: S3Store, path: str, stat: FileStat) -> None:
        super().__init__(path, key=store.key(path), version=stat.version, size=stat.length)
        self._store = store

    def read_into(self, offset: int, buffer: memoryview) -> None:
        try:
            with self._store.driver.calling(self.path) as fs:
                is_whole = fill_on_loop(fs, self._get, offset, buffer)
        except (NotFoundError, FailedPreconditionError, OutOfRangeError):
            is_whole = False
        if not is_whole:
            raise self.changed()

    async def _get(self, fs: Any, offset: int, buffer: memoryview) -> bool:
        fields = self._store.fields(self._store.name(self.path))
        if self.version and not getattr(fs, "local_expiry_check", False):
            fields["IfMatch"] = self.version
        is_whole = False

        async def take(reply: Mapping[str, Any]) -> None:
            nonlocal is_whole
            pieces = reply["Body"].iter_chunks(_PIECE_BYTES)
            is_whole = _version(reply) in (None, self.version) and await receive(pieces, buffer)

        await _get_range(fs, fields, range(offset, offset + len(buffer)), take)
        return is_whole


async def _get_range(
    fs: Any, fields: Mapping[str, str], span: range, take: Callable[[Any], Awaitable[None]]
) -> Any:
    """Have `take` read the reply. botocore retries a request, but not a body that breaks off."""
    from s3fs.core import S3_RETRYABLE_ERRORS

    retries = 0
    while True:
        reply = await call_s3(fs, "get_object", **fields, Range=f"bytes={span[0]}-{span[-1]}")
        try:
            with closing(reply["Body"]):
                await take(reply)
            return reply
        except S3_RETRYABLE_ERRORS:
            if (retries := retries + 1) >= fs.retries:
                raise
            StoreCall.retried()


async def call_s3(fs: Any, method: str, **fields: object) -> Any:
    """With the driver's credentials, retries and extra fields."""
    reply = None
    try:
        reply = await fs._call_s3(method, fs.req_kw, fs.kwargs, **fields)
        return reply
    except OSError as error:
        reply = getattr(error.__cause__, "response", None)
        raise
    finally:
        StoreCall.retried((reply or {}).get("ResponseMetadata", {}).get("RetryAttempts", 0))


def _version(item: Mapping[str, Any]) -> str | None:
    """Some servers leave the quotes off in a listing."""
    return '"{}"'.format(item["ETag"].strip('"')) if item.get("ETag") else None


def _stat_of(name: str, item: Mapping[str, Any], size: int) -> FileStat:
    return file_stat({**item, "name": name, "type": "file", "size": size, "ETag": _version(item)})
