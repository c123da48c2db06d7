"""Checks of copy, move, bulk delete and directories."""

from __future__ import annotations

from contextlib import suppress

from tffs.errors import AlreadyExistsError, FailedPreconditionError, InvalidArgumentError, OpError
from tffs_gcs._api import batch
from tffs_gcs._api.names import Name
from tffs_gcs._api.replies import Call, json_call
from tffs_gcs._api.resources import Resource
from tffs_gcs._doctor import calls
from tffs_gcs._doctor.probe import Broken, Probe, Untried, check, other_generation
from tffs_gcs._listing import folders

_MAX_REWRITE_CALLS = 20
_FOLDER_REFUSALS = (400, 409, 412)


def _put_source(probe: Probe) -> tuple[Name, Resource]:
    name = probe.new_name("source")
    return name, probe.put(name, b"source", contentType="text/plain", metadata={"kept": "yes"})


def _require_arrival(probe: Probe, name: Name, after: str) -> None:
    probe.require(probe.contents(name) == b"source", f"{after} did not bring the bytes")
    stored = probe.stat(name) or {}
    kept = stored.get("contentType"), (stored.get("metadata") or {}).get("kept")
    probe.require(kept == ("text/plain", "yes"), f"{after} lost the object's metadata")


@check(
    "copy",
    "a copy keeps bytes and metadata, and obeys its precondition",
    "copies can lose metadata or replace what they should spare",
)
def copy(probe: Probe) -> None:
    source, _ = _put_source(probe)
    target, second = probe.new_name("copy"), probe.new_name("second")
    verb, token = f"rewriteTo/b/{target.bucket}/o/{target.quoted}", None
    for count in range(1, _MAX_REWRITE_CALLS + 1):
        call = calls.post(source, verb, ifGenerationMatch=0, rewriteToken=token)
        progress, probe.values["calls"] = probe.expect("a copy", call).json, count
        if progress["done"]:
            break
        token = progress["rewriteToken"]
    _require_arrival(probe, target, "a copy")
    probe.put(second, b"rival")
    with suppress(AlreadyExistsError):
        probe.fs.copy_file(source.path, second.path, overwrite=False)
        raise Broken("a guarded copy replaced an object")
    probe.fs.copy_file(source.path, second.path)
    probe.require(probe.contents(second) == b"source", "tffs's copy did not bring the bytes")


@check(
    "move",
    "a move is one step that keeps bytes and metadata, and obeys its preconditions",
    "moves can lose metadata, or a rival's object",
)
def move(probe: Probe) -> None:
    source, stored = _put_source(probe)
    target, last = probe.new_name("moved"), probe.new_name("last")
    verb = f"moveTo/o/{target.quoted}"
    reply = probe.send(calls.post(source, verb, ifSourceGenerationMatch=other_generation(stored)))
    probe.require(not reply.ok, "it moved another generation than it named")
    call = calls.post(source, verb, ifSourceGenerationMatch=stored["generation"])
    reply = probe.send(call)
    probe.values["atomic"] = reply.ok
    if reply.ok:
        _require_arrival(probe, target, "a move")
        probe.require(probe.stat(source) is None, "the source stayed")
        probe.values["repeated_status"] = probe.expect("a repeated move", call, 404, 412).status
        source = target
    else:
        cost = "tffs copies and then deletes: more requests, and a failure can leave both objects"
        probe.differences.append(f"moves are refused ({reply.cause}), so {cost}")
    probe.put(last, b"rival")
    with suppress(AlreadyExistsError):
        probe.fs.rename_file(source.path, last.path, overwrite=False)
        raise Broken("a guarded move replaced an object")
    probe.fs.rename_file(source.path, last.path)
    _require_arrival(probe, last, "tffs's move")
    probe.require(probe.stat(source) is None, "tffs's move left the source")


@check(
    "batch-delete",
    "each delete in a batch is done as its answer says, and obeys its precondition",
    "bulk and recursive deletes can leave objects, or remove a rival's",
)
def batch_delete(probe: Probe) -> None:
    directory = probe.new_name("batch")
    names = [directory.sibling(directory.prefix + leaf) for leaf in "abc"]
    stored = [probe.put(name, b"data") for name in names]
    guards = [stored[0]["generation"], other_generation(stored[1]), stored[2]["generation"]]
    deletes = [calls.delete(n, ifGenerationMatch=g) for n, g in zip(names, guards, strict=True)]
    for index, reply in enumerate(batch.Batch(probe.client, deletes, directory.path).results()):
        if isinstance(reply, OpError):
            raise reply
        is_there = probe.stat(names[index]) is not None
        if index == 1:
            probe.require(is_there, "it deleted another generation than it named")
            probe.require(not reply.ok, "a refused delete was answered as done")
        else:
            probe.require(not is_there, f"a delete was answered {reply.status}, and not done")
    probe.prefer(
        not probe.client.lacks(batch._FEATURE),
        "there are no batches, so a bulk delete takes a request for each object",
    )
    probe.put(names[0], b"data")
    probe.fs.delete_recursively(directory.path)
    probe.require(not probe.listed(directory), "tffs's recursive delete left objects")


@check(
    "directories",
    "a renamed directory takes along its files and its empty directories",
    "directory operations can fail or leave files behind",
)
def directories(probe: Probe) -> None:
    fs, old, new = probe.fs, probe.new_name("old"), probe.new_name("new")
    fs.write_whole(f"{old.path}/file", [b"data"])
    fs.create_dir(f"{old.path}/empty")
    fs.rename_dir(old.path, new.path)
    found = {name: stat.is_directory for name, stat in fs.list_dir(new.path)}
    probe.require(found == {"file": False, "empty": True}, f"the new one holds {sorted(found)}")
    probe.require(not probe.listed(old), "objects stayed in the old one")


@check(
    "folders",
    "a folder cannot be made twice, deleted with its contents, or renamed onto another",
    "directory operations can remove or mix files",
)
def real_folders(probe: Probe) -> None:
    if not probe.survey.is_hierarchical:
        raise Untried("the bucket is flat")
    full, other = (name.sibling(name.prefix) for name in map(probe.new_name, ("full", "other")))
    file = full.sibling(f"{full.key}file")
    probe.put(file, b"data")
    url, query = f"{other.bucket_url}/folders", {"recursive": "true"}
    create = json_call("POST", url, other.path, {"name": other.key}, query=query, changes=True)
    probe.expect("making one", create)
    again = probe.expect("making it again", create, *_FOLDER_REFUSALS)
    call = Call("DELETE", f"{url}/{full.quoted}", full.path, changes=True)
    delete = probe.expect("deleting a full one", call, *_FOLDER_REFUSALS)
    probe.values |= {"exists_status": again.status, "not_empty_status": delete.status}
    with suppress(AlreadyExistsError, FailedPreconditionError, InvalidArgumentError):
        folders.rename(probe.client, full, other)
        raise Broken("a rename onto another succeeded")
    probe.require(probe.contents(file) == b"data", "a refused call removed a file")
