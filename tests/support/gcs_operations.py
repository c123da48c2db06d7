"""Every kind of GCS operation, with what the bucket holds before it and after it."""

import gzip
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field, replace

from support.gcs_site import KIB, MIB, NOISE, PART, Site, write

from tffs._files.output import OutputFile
from tffs.errors import OpError
from tffs_fakes import Quirks

MEDIUM, LARGE, THREE_PARTS = NOISE[: 2 * MIB + KIB], NOISE[KIB : PART + 2 * KIB], NOISE
TEXT = NOISE[: 300 * KIB].hex().encode()
OLD = {"k": b"old"}
PAIR = {"k": b"old", "dst": b"other"}
TREE = {"d/": b"", "d/a": b"a", "d/e/b": b"b", "d2": b"sibling"}
RENAMED = {"n/": b"", "n/a": b"a", "n/e/b": b"b", "d2": b"sibling"}
MANY = {f"d/{number:03}": b"x" for number in range(0, 1000, 25)}
EIGHT = {f"f{number}": NOISE[number : number + 100] for number in range(8)}
K, DST = "gs://b/k", "gs://b/dst"


@dataclass(frozen=True)
class Operation:
    run: Callable
    before: dict
    after: dict | None = None
    """None if it changes nothing."""
    result: object = None
    halfway: Callable | None = None
    """If it is not atomic: whether a failure may leave the bucket with these files."""
    needs: str = ""
    """A kind of request that shows that it took the way that its name says."""
    quirks: dict = field(default_factory=dict)
    bucket: dict = field(default_factory=dict)
    prepare: Callable = lambda server: None
    folders: tuple | None = None
    """Those of a hierarchical bucket afterwards."""

    def site(self, quirks=(), **options):
        quirks = Quirks(**{**self.quirks, **dict(quirks)})
        site = Site(self.before, quirks, **{**self.bucket, **options})
        self.prepare(site.server)
        return site

    def is_done(self, site, before):
        """`before` is what `site.files()` was."""
        has_folders = self.folders is None or tuple(site.server.folders("b")) == self.folders
        return has_folders and site.files() == (before if self.after is None else self.after)


def stream(fs):
    with closing(fs.open_read(K)) as reader:
        return b"".join(reader.read(at, 200 * KIB) for at in range(0, len(MEDIUM), 200 * KIB))


def raise_worst(results):
    """Of a bulk call's errors, an unknown outcome comes first."""
    errors = [result for result in results if isinstance(result, OpError)]
    if errors:
        raise min(errors, key=lambda error: error.error_code)
    return results


def paths(names):
    return [f"gs://b/{name}" for name in names]


def listed(entries):
    return sorted(name for name, _ in entries)


def flush_then_more(first):
    def run(fs):
        with OutputFile(fs, K, "overwrite") as file:
            file.write(first)
            file.flush()
            file.write(b"+more")

    after = {"k": first + b"+more"}
    return Operation(run, OLD, after, halfway=lambda files: files == {"k": first}, needs="compose")


def writing(data, mode, before, needs, **more):
    after = {"k": (before.get("k", b"") if mode == "append" else b"") + data}
    return Operation(lambda fs: write(fs, K, data, mode), before, after, needs=needs, **more)


def put_gzip(server):
    server.put("b", "k", gzip.compress(TEXT, 1, mtime=0), content_encoding="gzip")


def each_file_is_in_one_place_or_both(files):
    places = [(name, "n" + name[1:]) for name in TREE if name.startswith("d/")]
    are_kept = all(old in files or new in files for old, new in places)
    return are_kept and "d2" in files and files.items() <= {**TREE, **RENAMED}.items()


def hierarchical(operation, *folders, **more):
    return replace(operation, bucket={"hierarchical": True}, folders=folders, **more)


_COPY = Operation(lambda fs: fs.copy_file(K, DST), PAIR, {"k": b"old", "dst": b"old"})
_MOVE = Operation(lambda fs: fs.rename_file(K, DST), PAIR, {"dst": b"old"}, needs="move")
_MOVE_TO_NEW = Operation(lambda fs: fs.rename_file(K, DST, overwrite=False), OLD, {"dst": b"old"})
_BY_COPY = {"bucket": {"move": False}, "halfway": _COPY.after.__eq__, "needs": "rewrite"}
_RENAME = Operation(
    lambda fs: fs.rename_dir("gs://b/d", "gs://b/n"),
    TREE,
    RENAMED,
    halfway=each_file_is_in_one_place_or_both,
)
_BULK_DELETE = Operation(
    lambda fs: raise_worst(fs.delete_files(paths(PAIR))),
    PAIR,
    {},
    [None, None],
    halfway=lambda files: len(files) == 1 and files.items() <= PAIR.items(),
)
_DELETE_TREE = Operation(
    lambda fs: fs.delete_recursively("gs://b/d"),
    TREE,
    {"d2": b"sibling"},
    halfway=lambda files: "d2" in files and files.items() <= TREE.items(),
)
_CREATE_DIR = Operation(lambda fs: fs.create_dir("gs://b/d"), {}, {"d/": b""})

OPERATIONS = {
    "read small": Operation(lambda fs: fs.read_file(K), OLD, result=b"old"),
    "read large": Operation(lambda fs: fs.read_file(K), {"k": MEDIUM}, result=MEDIUM),
    "read gzip": Operation(lambda fs: fs.read_file(K), {}, result=TEXT, prepare=put_gzip),
    "stream": Operation(stream, {"k": MEDIUM}, result=MEDIUM),
    "bulk read": Operation(
        lambda fs: raise_worst(fs.read_files(paths(EIGHT))), EIGHT, result=[*EIGHT.values()]
    ),
    "stat directory": Operation(lambda fs: fs.stat("gs://b/d/e").is_directory, TREE, result=True),
    "list": Operation(lambda fs: listed(fs.list_dir("gs://b/d")), TREE, result=["a", "e"]),
    "list in ranges": Operation(
        lambda fs: listed(fs.list_recursive("gs://b")),
        MANY,
        result=[*MANY],
        quirks={"page_size": 8},
    ),
    "glob": Operation(lambda fs: [*fs.glob("gs://b/d/*/b*")], TREE, result=["gs://b/d/e/b"]),
    "write small": writing(b"new", "overwrite", OLD, "insert"),
    "write in parts": writing(THREE_PARTS, "overwrite", OLD, "parts_finish"),
    "write resumably": writing(
        THREE_PARTS, "overwrite", OLD, "resumable_chunk", quirks={"xml_multipart": False}
    ),
    "flush then more": flush_then_more(b"first"),
    "flush parts then more": flush_then_more(LARGE),
    "append small": writing(b"+new", "append", OLD, "compose"),
    "append large": writing(LARGE, "append", OLD, "parts_finish"),
    "append small to nothing": writing(b"new", "append", {}, "insert"),
    "append large to nothing": writing(LARGE, "append", {}, "compose"),
    "create small": writing(b"new", "create", {}, "insert"),
    "create large": writing(LARGE, "create", {}, "resumable_chunk"),
    "compose": Operation(
        lambda fs: fs.native.compose(K, [K, DST]), PAIR, {**PAIR, "k": b"oldother"}
    ),
    "copy": _COPY,
    "copy in three calls": replace(_COPY, quirks={"rewrite_calls": 3}),
    "copy to new": Operation(lambda fs: fs.copy_file(K, DST, overwrite=False), OLD, _COPY.after),
    "move": _MOVE,
    "move to new": _MOVE_TO_NEW,
    "move by copy": replace(_MOVE, **_BY_COPY),
    "move by copy to new": replace(_MOVE_TO_NEW, **_BY_COPY),
    "rename prefix": _RENAME,
    "rename prefix by copy": replace(_RENAME, bucket={"move": False}, needs="rewrite"),
    "rename folder": hierarchical(_RENAME, "n/", "n/e/", halfway=None, needs="folder_rename"),
    "delete": Operation(lambda fs: fs.delete_file(K), OLD, {}),
    "bulk delete": replace(_BULK_DELETE, needs="batch"),
    "bulk delete without batch": replace(_BULK_DELETE, quirks={"batch": False}, needs="delete"),
    "delete prefix": _DELETE_TREE,
    "delete folders": hierarchical(_DELETE_TREE, needs="folder_delete"),
    "delete marker": Operation(lambda fs: fs.delete_dir("gs://b/d"), {"d/": b""}, {}),
    "create marker": _CREATE_DIR,
    "create folder": hierarchical(_CREATE_DIR, "d/", after={}, needs="folder_create"),
}
