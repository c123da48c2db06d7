"""`ls`, `stat` and `du`."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone

from tffs._base.paths import as_directory
from tffs._cli._console import Console
from tffs._cli._operands import Operand, expand
from tffs._cli._places import Tree, ancestors, as_tree, is_real_directory, walk
from tffs._plugins.handles import FileStat

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)


def ls(
    console: Console,
    paths: Sequence[str],
    *,
    long: bool,
    human: bool,
    recursive: bool,
    directory: bool,
) -> None:
    def show(path: str, stat: FileStat) -> None:
        line = path = _shown_path(path, stat)
        if long:
            size = "-" if stat.is_directory else _size(stat.length, human)
            line = f"{size:>{6 if human else 12}}  {_time(stat) or '-':<20}  {path}"
        console.result(_record(path, stat) if console.json else {}, line)

    for operand in expand(paths or ["."], console):
        with console.going_on():
            place = operand.place
            is_itself = directory or (operand.matched is not None and not recursive)
            tree = None if is_itself else _contents(operand, console, recursive)
            if tree is None or operand.matched is not None:
                show(place.path, operand.look())
            for name, stat in sorted((tree or {}).items()):
                show(place.child(name).path if paths else name, stat)


def stat(console: Console, paths: Sequence[str]) -> None:
    for operand in expand(paths, console):
        with console.going_on():
            fs, path = operand.place
            found = fs.describe(path)
            record = {**_record(_shown_path(path, found), found), "version": found.version}
            details = dict(found.details or {})
            fields = [*record.items(), *(item for item in details.items() if item[0] not in record)]
            lines = [
                f"  {name + ':':<24} {value if isinstance(value, str) else _as_json(value)}"
                for name, value in fields[1:]
                if value is not None
            ]
            console.result({**record, "details": details}, str(record["path"]), *lines)


def du(
    console: Console,
    paths: Sequence[str],
    *,
    summarize: bool,
    human: bool,
    files: bool,
    total: bool,
) -> None:
    def show(path: str | None, size: int, count: int) -> None:
        line = f"{_size(size, human):<{6 if human else 12}}  {path or 'total'}"
        console.result({"path": path, "size": size, "files": count}, line)

    all_sizes = all_counts = 0
    for operand in expand(paths or ["."], console):
        with console.going_on():
            tree = _contents(operand, console, recursive=True)
            tree = {"": operand.look()} if tree is None else tree
            sizes, counts = _totals(tree)
            # Sorting with the last character there is puts a directory after its contents.
            for name in [] if summarize else sorted(tree, key=lambda name: name + "\U0010ffff"):
                if name and (files or name.endswith("/")):
                    show(operand.place.child(name).path, sizes[name], counts[name])
            show(operand.place.path, sizes[""], counts[""])
            all_sizes, all_counts = all_sizes + sizes[""], all_counts + counts[""]
    if total:
        show(None, all_sizes, all_counts)


def _totals(tree: Tree) -> tuple[Counter[str], Counter[str]]:
    """The bytes and the files at or below each name. A link takes no room."""
    sizes: Counter[str] = Counter()
    counts: Counter[str] = Counter()
    for name, stat in tree.items():
        if not stat.is_directory and not stat.is_link:
            for holder in {name, *ancestors(name)}:
                sizes[holder] += stat.length
                counts[holder] += 1
    return sizes, counts


def _contents(operand: Operand, console: Console, recursive: bool) -> Tree | None:
    """None for a file. Listing before looking saves a directory two requests."""
    if operand.matched is not None and not is_real_directory(operand.matched):
        return None
    place = operand.place
    try:
        return walk(place, console) if recursive else as_tree(place.fs.list_dir(place.path))
    except NotADirectoryError:
        return None
    except FileNotFoundError:
        if place.is_link:
            return None
        raise


def _shown_path(path: str, stat: FileStat) -> str:
    return as_directory(path) if is_real_directory(stat) else path


def _record(path: str, stat: FileStat) -> dict[str, object]:
    return {
        "path": path,
        "type": "link" if stat.is_link else "directory" if stat.is_directory else "file",
        "size": None if stat.is_directory else stat.length,
        "modified": _time(stat),
    }


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _time(stat: FileStat) -> str | None:
    if not stat.mtime_nsec:
        return None
    return f"{_EPOCH + timedelta(seconds=stat.mtime_nsec // 10**9):%Y-%m-%dT%H:%M:%SZ}"


def _size(size: int, human: bool) -> str:
    if not human or size < 1024:
        return str(size)
    value, units = size / 1024, "KMGTPE"
    while round(value) >= 1024 and units[1:]:
        value, units = value / 1024, units[1:]
    return f"{value:.{1 if value < 9.95 else 0}f}{units[0]}"
