"""Folders of hierarchical buckets, and the long-running operations on them.

An operation's time is counted in requests: it takes effect, all at once, at the last of its
polls. Any other request to the bucket counts as a poll once it has been served, so an
operation whose id the client never received still ends.
"""

import secrets
from dataclasses import replace
from itertools import islice

from ._errors import GcsError
from ._fields import json_reply
from ._index import past
from ._listing import page_limit
from ._messages import Json, Reply, Request
from ._resources import timestamp
from ._service import Operation, Service
from ._store import Bucket, check_name, folders_of

_ALREADY_EXISTS = 6  # Operations report gRPC codes.
_EXISTS = "The folder you tried to create already exists."


def get(service: Service, request: Request) -> Reply:
    bucket, name = _existing(service, request, "folders.get")
    return json_reply(request, _resource(service, bucket, name))


def list_folders(service: Service, request: Request) -> Reply:
    prefix, query = request.query.get("prefix", ""), request.query
    bucket = _bucket(service, request, "folders.list", prefix)
    start = max(prefix, query.get("startOffset", ""), query.get("pageToken", ""))
    names = bucket.folder_index.between(start, min(past(prefix), query.get("endOffset", past(""))))
    if query.get("delimiter"):
        names = (name for name in names if "/" not in name[len(prefix) : -1])
    limit = page_limit(request.number("pageSize"), service.quirks)
    page = list(islice(names, limit + 1))
    answer: Json = {"kind": "storage#folders"}
    if len(page) > limit:
        answer["nextPageToken"] = page.pop()
    if page:
        answer["items"] = [_resource(service, bucket, name) for name in page]
    reply = json_reply(request, answer)
    reply.listed_names = len(page)
    return reply


def create(service: Service, request: Request) -> Reply:
    name = _with_slash(request.record.name)
    bucket = _bucket(service, request, "folders.create", name)
    _check_new(service, bucket, name, recursive=request.flag("recursive"))
    if name in bucket.folders:
        raise GcsError(service.quirks.folder_exists_status, _EXISTS)
    bucket.add_folders(name, service.store.now())
    return json_reply(request, _resource(service, bucket, name))


def delete(service: Service, request: Request) -> Reply:
    bucket, name = _existing(service, request, "folders.delete")
    service.check_not_busy(bucket, name)
    if request.verb == "deleteRecursive":
        return _begin(service, request, bucket, name, None)
    has_objects = any(child in bucket.live for child in bucket.index.under(name))
    if has_objects or any(child != name for child in bucket.folder_index.under(name)):
        message = "The folder you tried to delete is not empty."
        raise GcsError(service.quirks.folder_not_empty_status, message)
    bucket.remove_folder(name)
    return Reply(204)


def rename(service: Service, request: Request) -> Reply:
    bucket, name = _existing(service, request, "folders.rename")
    destination = _with_slash(request.destination[1])
    service.access.require(request, "folders.create", bucket, destination)
    service.check_not_busy(bucket, name)
    _check_new(service, bucket, destination, recursive=False)
    if destination in bucket.folders and not service.quirks.folder_rename_fails_late:
        raise GcsError(service.quirks.folder_exists_status, _EXISTS)
    if destination.startswith(name):
        raise GcsError(400, "A folder cannot be moved into itself.")
    return _begin(service, request, bucket, name, destination)


def get_operation(service: Service, request: Request) -> Reply:
    bucket, operation = service.bucket(request), service.operations.get(request.record.name)
    if operation is None or operation.bucket is not bucket:
        raise GcsError(404, "The specified operation does not exist.")
    service.access.require(request, "folders.get", bucket, operation.source)
    if operation.result is None:
        advance(service, operation)
    return _operation_reply(request, operation)


def advance(service: Service, operation: Operation) -> None:
    operation.polls_left -= 1
    if operation.polls_left <= 0:
        service.running.remove(operation)
        operation.result = _carry_out(service, operation)


def _begin(
    service: Service, request: Request, bucket: Bucket, source: str, destination: str | None
) -> Reply:
    polls = service.quirks.folder_rename_polls
    operation = Operation(secrets.token_hex(12), bucket, source, destination, polls)
    service.operations[operation.id] = operation
    service.running.append(operation)
    if not polls:
        advance(service, operation)
    return _operation_reply(request, operation)


def _carry_out(service: Service, operation: Operation) -> Json:
    bucket, source, destination = operation.bucket, operation.source, operation.destination
    if destination in bucket.folders:
        return {"error": {"code": _ALREADY_EXISTS, "message": _EXISTS}}
    folders = list(bucket.folder_index.under(source))
    objects = [bucket.live[name] for name in bucket.index.under(source) if name in bucket.live]
    for stored in objects:
        bucket.destroy(stored)
    for folder in folders:
        bucket.remove_folder(folder)
    if destination is None:
        return {"response": {"@type": "type.googleapis.com/google.protobuf.Empty"}}
    for folder in folders:
        bucket.add_folders(destination + folder[len(source) :], service.store.now())
    for stored in objects:
        kept = service.quirks.rename_keeps_generations
        generation = stored.generation if kept else service.store.next_generation()
        name = destination + stored.name[len(source) :]
        bucket.add(replace(stored, name=name, generation=generation))
    return {"response": _resource(service, bucket, destination)}


def _operation_reply(request: Request, operation: Operation) -> Reply:
    resource = {
        "kind": "storage#operation",
        "name": f"projects/_/buckets/{operation.bucket.name}/operations/{operation.id}",
        "done": operation.result is not None,
    }
    return json_reply(request, resource | (operation.result or {}))


def _with_slash(name: str) -> str:
    return name if name.endswith("/") or not name else name + "/"


def _bucket(service: Service, request: Request, permission: str, name: str) -> Bucket:
    bucket = service.bucket(request)
    service.access.require(request, permission, bucket, name)
    if not bucket.hierarchical:
        raise GcsError(409, "The bucket does not support hierarchical namespace.")
    return bucket


def _existing(service: Service, request: Request, permission: str) -> tuple[Bucket, str]:
    name = _with_slash(request.record.name)
    bucket = _bucket(service, request, permission, name)
    if name not in bucket.folders:
        raise GcsError(404, "The folder does not exist.")
    return bucket, name


def _check_new(service: Service, bucket: Bucket, name: str, *, recursive: bool) -> None:
    check_name(bucket, name, service.quirks.hierarchical_odd_names)
    service.check_not_busy(bucket, name)
    if not recursive and not all(parent in bucket.folders for parent in folders_of(name[:-1])):
        message = "The parent folder does not exist."
        raise GcsError(service.quirks.folder_parent_missing_status, message)


def _resource(service: Service, bucket: Bucket, name: str) -> Json:
    resource: Json = {
        "kind": "storage#folder",
        "id": f"{bucket.name}/{name}",
        "bucket": bucket.name,
        "name": name,
        "metageneration": "1",
        "createTime": timestamp(bucket.folders[name]),
        "updateTime": timestamp(bucket.folders[name]),
    }
    for operation in service.running:
        if operation.bucket is bucket and operation.destination and operation.source == name:
            resource["pendingRenameInfo"] = {"operationId": operation.id}
    return resource
