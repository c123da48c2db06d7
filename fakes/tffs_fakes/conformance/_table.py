"""Every operation on every kind of path: its exact code, and what it leaves behind."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NamedTuple

import pytest

from tffs import Code, Env, Status, StatusOr, WritableFile
from tffs_fakes.conformance._site import Capabilities, Site, expect

OK, NF, AE, FP = Code.OK, Code.NOT_FOUND, Code.ALREADY_EXISTS, Code.FAILED_PRECONDITION

_TREE = {"file": b"old", "dir": None, "source": b"new"}
_PATHS = {
    "file": "file",
    "directory": "dir",
    "missing": "missing",
    "parent_missing": "nowhere/child",
    "parent_is_file": "file/child",
}


class Operation(NamedTuple):
    call: Callable[[Env, str, Site], Status]
    codes: tuple[Code, Code, Code, Code, Code]  # In the order of _PATHS.
    # What success does to the path.
    effect: Literal["none", "write", "append", "make_dir", "delete"] = "none"


def _write(opened: StatusOr[WritableFile]) -> Status:
    if opened.ok:
        with opened.value as file:
            expect(file.append(b"new"))
    return opened.status


def _open(env: Env, path: str, site: Site) -> Status:
    opened = env.new_random_access_file(path)
    return opened.value.close() if opened.ok else opened.status


_READS = (OK, FP, NF, NF, FP)
_WRITES = (OK, FP, OK, NF, FP)
_LOOKS = (OK, OK, NF, NF, FP)
_NEEDS_DIRECTORY = (FP, OK, NF, NF, FP)

OPERATIONS = {
    "random_access": Operation(_open, _READS),
    "read_file": Operation(lambda e, p, _: e.read_file(p).status, _READS),
    "memory_region": Operation(lambda e, p, _: e.new_read_only_memory_region(p).status, _READS),
    "writable": Operation(lambda e, p, _: _write(e.new_writable_file(p)), _WRITES, "write"),
    "write_file": Operation(lambda e, p, _: e.write_file(p, b"new"), _WRITES, "write"),
    "appendable": Operation(lambda e, p, _: _write(e.new_appendable_file(p)), _WRITES, "append"),
    "create_dir": Operation(lambda e, p, _: e.create_dir(p), (AE, AE, OK, NF, FP), "make_dir"),
    "recursively_create_dir": Operation(
        lambda e, p, _: e.recursively_create_dir(p), (FP, OK, OK, OK, FP), "make_dir"
    ),
    "delete_file": Operation(lambda e, p, _: e.delete_file(p), _READS, "delete"),
    "delete_dir": Operation(lambda e, p, _: e.delete_dir(p), _NEEDS_DIRECTORY, "delete"),
    "delete_recursively": Operation(
        lambda e, p, _: e.delete_recursively(p).status, _LOOKS, "delete"
    ),
    "rename_source": Operation(lambda e, p, s: e.rename_file(p, s / "target"), _READS, "delete"),
    "copy_source": Operation(lambda e, p, s: e.copy_file(p, s / "target"), _READS),
    "rename_target": Operation(lambda e, p, s: e.rename_file(s / "source", p), _WRITES, "write"),
    "copy_target": Operation(lambda e, p, s: e.copy_file(s / "source", p), _WRITES, "write"),
    "path_exists": Operation(lambda e, p, _: e.path_exists(p), _LOOKS),
    "stat": Operation(lambda e, p, _: e.stat(p).status, _LOOKS),
    "is_directory": Operation(lambda e, p, _: e.is_directory(p), _NEEDS_DIRECTORY),
    "file_size": Operation(lambda e, p, _: e.get_file_size(p).status, _READS),
    "children": Operation(lambda e, p, _: e.get_children(p).status, _NEEDS_DIRECTORY),
}


def _expected_code(name: str, kind: str, can: Capabilities) -> Code:
    operation = OPERATIONS[name]
    writes = operation.effect in ("write", "append")
    creates = writes or operation.effect == "make_dir"
    if kind == "parent_missing" and creates and can.implicit_parents:
        return OK
    if kind == "file" and name == "create_dir" and can.unchecked_create_dir:
        return OK
    if kind == "parent_is_file" and name != "recursively_create_dir" and can.shared_names:
        return OK if creates else NF
    if kind == "directory" and writes and can.shared_names:
        return OK
    return operation.codes[list(_PATHS).index(kind)]


def _apply(operation: str, name: str, files: dict[str, bytes], directories: set[str]) -> None:
    """Change a picture of the tree as a successful operation changes the tree."""
    effect = OPERATIONS[operation].effect
    if operation.endswith("_source"):
        files["target"] = files[name]
    if operation == "rename_target":
        del files["source"]
    if effect == "delete":
        files.pop(name, None)
        directories.discard(name)
    elif effect == "make_dir":
        directories.add(name)
    elif effect != "none":
        files[name] = (files.get(name, b"") if effect == "append" else b"") + b"new"
    if "/" in name:
        directories.add(name.partition("/")[0])


class TableTests:
    @pytest.mark.parametrize("kind", _PATHS)
    @pytest.mark.parametrize("operation", OPERATIONS)
    def test_code_and_effect(self, site: Site, operation: str, kind: str) -> None:
        site.make(_TREE)
        files, directories, name = {"file": b"old", "source": b"new"}, {"dir"}, _PATHS[kind]

        status = OPERATIONS[operation].call(site.env, site / name, site)

        expect(status, _expected_code(operation, kind, site.can))
        if status.ok:
            _apply(operation, name, files, directories)
        else:
            assert site / name in status.message
        assert site.files() == files
        assert site.directories() == directories

    @pytest.mark.parametrize("operation", OPERATIONS)
    def test_nul_in_a_path_is_refused(self, site: Site, operation: str) -> None:
        site.make(_TREE)
        status = OPERATIONS[operation].call(site.env, site / "file\0more", site)
        expect(status, Code.INVALID_ARGUMENT)
        assert site.files() == {"file": b"old", "source": b"new"}
