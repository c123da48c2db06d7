"""The calls on which tffs is compared with TensorFlow, and how an answer is written down.

A case is a call and the kind of path that it gets. Its answer is what each step returned or
raised, then how the tree changed. This module imports neither TensorFlow nor tffs.
"""

import itertools
import json
import os
import pathlib
import shutil

ANSWERS = pathlib.Path(__file__).with_name("tensorflow_answers.json")

DIRECTORY = None
TREE = {
    "file": "ab\r\ncé\n\nla\rst".encode(),
    "empty": b"",
    "binary": b"\xff\xfe\n\x00",
    "other": b"other",
    "é +#%?": b"odd",
    "dir/": DIRECTORY,
    "dir/a.txt": b"a",
    "dir/.hidden": b"h",
    "dir/sub/": DIRECTORY,
    "dir/sub/b.txt": b"b",
    "hollow/": DIRECTORY,
}
LINKS = {"link": "file", "dirlink": "dir", "dangling": "nowhere", "loop": "loop"}

# Kinds of path, as names under the root of the tree.
NAMES = {
    "file": "file",
    "empty": "empty",
    "binary": "binary",
    "other": "other",
    "odd": "é +#%?",
    "dir": "dir",
    "hollow": "hollow",
    "missing": "new",
    "orphan": "nodir/new",
    "under-file": "file/new",
    "under-dir": "dir/new",
    "prefix": "di",
    "file-slash": "file/",
    "dir-slash": "dir/",
    "missing-slash": "new/",
    "double-slash": "dir//a.txt",
    "dots": "dir/../file",
    "nul": "file\0x",
    "long": "x" * 1100,
    **{name: name for name in LINKS},
}
# Other ways to hand over a path, given the root.
SPELLINGS = {
    "bytes": lambda root: f"{root}/file".encode(),
    "no-scheme": lambda root: "nosuch://b/file",
    "Path": lambda root: pathlib.Path(root, "dir"),
    "url": lambda root: f"file://{root}/dir",
    "relative": lambda root: "dir",
    "blank": lambda root: "",
}
LOCAL_KINDS = {*LINKS, "Path", "url", "relative", "blank", "long"}

_PAIRED = [
    "file",
    "other",
    "dir",
    "hollow",
    "missing",
    "orphan",
    "under-file",
    "under-dir",
    "link",
    "dirlink",
    "dangling",
]
_OPENED = ["file", "empty", "binary", "dir", "missing", "orphan", "under-file", "link", "dangling"]
_MODES = ["r", "rb", "w", "wb", "a", "ab", "r+", "w+", "a+", "r+b", "w+b", "a+b"]
_BAD_MODES = ["rt", "wt", "x", "rw", "+", "b", "R"]

_FUNCTIONS = {
    "exists": lambda g, p: g.exists(p),
    "isdir": lambda g, p: g.isdir(p),
    "stat": lambda g, p: _describe(g.stat(p)),
    "listdir": lambda g, p: sorted(g.listdir(p)),
    "walk": lambda g, p: _in_order(g.walk(p)),
    "walk bottom-up": lambda g, p: _in_order(g.walk(p, topdown=False)),
    "walk onerror": lambda g, p: _walk_errors(g, p),
    "glob": lambda g, p: sorted(g.glob(p)),
    "mkdir": lambda g, p: g.mkdir(p),
    "makedirs": lambda g, p: g.makedirs(p),
    "remove": lambda g, p: g.remove(p),
    "rmtree": lambda g, p: g.rmtree(p),
    "GFile read": lambda g, p: g.GFile(p, "rb").read(),
    "GFile close": lambda g, p: g.GFile(p, "w").close(),
}

# Each step is a method and its arguments. A script ends by closing the file.
_SCRIPTS = {
    "unused": [],
    "flush": [("flush",)],
    "facts": [("seekable",), ("fileno",), ("size",)],
    "tell": [("tell",)],
    "read": [("read",), ("tell",), ("read",)],
    "read-n": [("read", 0), ("read", 3), ("tell",), ("read", 99), ("tell",)],
    "read-negative": [("read", -2)],
    "read-all": [("read", -1)],
    "read-2": [("read", 2)],
    "read-7": [("read", 7), ("tell",)],
    "read-none": [("read", None)],
    "read-split": [("read", 6), ("tell",)],
    "readline": [("readline",), ("tell",), ("readline",), ("next",), ("next",), ("next",)],
    "readline-n": [("readline", 2)],
    "readlines": [("readlines",)],
    "seek": [("seek", 2), ("seek", 1, 1), ("tell",), ("seek", -1, 2), ("read", 1), ("seek", 0)],
    "seek-past": [("seek", 99), ("tell",)],
    "seek-bad": [("seek", -1), ("seek", 0, 3), ("seek",), ("seek", 1, 0, 1)],
    "seek-position": [("seek", None, 0, 1), ("tell",)],
    "write": [("write", "é"), ("write", b"\r\n"), ("write", bytearray(b"z"))],
    "write-tell": [("write", "xy"), ("flush",), ("tell",), ("size",)],
    "write-read": [("write", "xy"), ("flush",), ("read",)],
    "write-number": [("write", 1)],
    "read-write": [("read", 2), ("write", "xy"), ("tell",)],
    "close-read": [("read", 1), ("close",), ("read", 2)],
    "close-flush": [("write", "1"), ("close",), ("flush",)],
    "close-write": [("write", "1"), ("close",), ("flush",), ("write", "2")],
}

_PATTERNS = [
    *("*", "dir/*", "dir/*.txt", "dir/**", "dir/*/*", "d*/s*/?.txt", "**/b.txt", "dir/.*"),
    *("dir/[a-c].txt", "dir/[!a]*", "dir/[^a]*", "dir/{a,b}.txt", "dir/[a", "dir/a.tx?"),
    *(r"dir/\a.txt", r"dir/a\*", "nodir/*", "file/*", "hollow/*", "d?r/a.txt", "d?r/new"),
    *("[f]ile", "dir//*", "dir/*/", "dir/./*"),
]
_JOINS = {
    "plain": ("a", "b", "c"),
    "alone": ("a",),
    "slashes": ("a/", "b/"),
    "absolute": ("a", "/b"),
    "blanks": ("", "a", ""),
    "url": ("ram://a", "b"),
    "url-root": ("ram://", "b"),
    "url-absolute": ("ram://a", "/b"),
    "Path": (pathlib.Path("a"), pathlib.Path("b")),
    "bytes": (b"a", b"b"),
    "mixed": ("a", b"b"),
}


def cases():
    """Every `(call, kind)`. A kind of two paths is written `source>target`."""
    yield from itertools.product(_FUNCTIONS, [*NAMES, *SPELLINGS])
    pairs = [f"{source}>{target}" for source, target in itertools.product(_PAIRED, repeat=2)]
    yield from itertools.product(["copy", "copy overwrite", "rename", "rename overwrite"], pairs)
    yield from itertools.product(
        [f"{mode} {name}" for name in _SCRIPTS for mode in _MODES], _OPENED
    )
    yield from itertools.product([f"{mode} unused" for mode in _BAD_MODES], ["file", "missing"])
    yield from itertools.product(
        [f"match {pattern}" for pattern in _PATTERNS], ["root", "relative"]
    )
    yield from itertools.product(["join"], _JOINS)


def is_local_only(kind):
    return not LOCAL_KINDS.isdisjoint(kind.split(">"))


def answer(gfile, store, call, kind):
    """Run one case on a fresh tree."""
    store.restore()
    outcomes = " ".join(_steps(gfile, store.root, call, kind))
    before, after = store.initial, store.snapshot()
    store.is_fresh = before == after
    changes = [f"-{name}" for name in sorted(before.keys() - after.keys())]
    changes += [
        name if content is DIRECTORY else f"{name}={content!r}"
        for name, content in sorted(after.items())
        if name not in before or before[name] != content
    ]
    return " | ".join([outcomes.replace(store.root, "~"), *changes])


def _steps(gfile, root, call, kind):
    def path(kind):
        return SPELLINGS[kind](root) if kind in SPELLINGS else f"{root}/{NAMES[kind]}"

    verb, _, rest = call.partition(" ")
    if call in _FUNCTIONS:
        yield _outcome(_FUNCTIONS[call], gfile, path(kind))
    elif verb in ("copy", "rename"):
        yield _outcome(getattr(gfile, verb), *map(path, kind.split(">")), rest == "overwrite")
    elif verb == "match":
        yield _outcome(_FUNCTIONS["glob"], gfile, f"{root}/{rest}" if kind == "root" else rest)
    elif verb == "join":
        yield _outcome(gfile.join, *_JOINS[kind])
    elif verb in _BAD_MODES:
        yield _outcome(gfile.GFile, path(kind), verb)
    else:
        file = gfile.GFile(path(kind), verb)
        for method, *arguments in [*_SCRIPTS[rest], ("close",)]:
            outcome = _outcome(getattr(file, method), *arguments)
            # A directory's size depends on the disk's format.
            yield (
                "number" if (method, kind, outcome.isdigit()) == ("size", "dir", True) else outcome
            )


def _outcome(function, *arguments):
    try:
        result = function(*arguments)
    except Exception as error:  # The class is the answer.
        # tffs has two subclasses of this one that TensorFlow lacks.
        names = [cls.__name__ for cls in type(error).__mro__]
        name = "FailedPreconditionError" if "FailedPreconditionError" in names else names[0]
        return name.removesuffix("Error")
    return "ok" if result is None else repr(result)


def _describe(stat):
    return "directory" if stat.is_directory else stat.length, stat.mtime_nsec % 10**9


def _in_order(walk):
    """A walk with its names sorted. The tree has one subdirectory a level, so order is kept."""
    return [(top, sorted(dirs), sorted(files)) for top, dirs, files in walk]


def _walk_errors(gfile, path):
    errors = []
    steps = len(list(gfile.walk(path, onerror=errors.append)))
    return steps, [type(error).__name__ for error in errors]


class LocalStore:
    """The tree in a local directory, which is also the current one."""

    initial = TREE | LINKS
    is_fresh = False

    def __init__(self, root):
        self.root = str(root)
        os.chdir(root)

    def restore(self):
        if self.is_fresh:
            return
        for entry in list(os.scandir()):
            (shutil.rmtree if entry.is_dir(follow_symlinks=False) else os.unlink)(entry.name)
        for name, content in TREE.items():
            os.mkdir(name) if content is DIRECTORY else pathlib.Path(name).write_bytes(content)
        for name, target in LINKS.items():
            os.symlink(target, name)

    def snapshot(self, directory="."):
        found = {}
        for entry in list(os.scandir(directory)):
            name = entry.path.removeprefix("./")
            if entry.is_symlink():
                found[name] = os.readlink(name)
            elif entry.is_dir():
                found |= {f"{name}/": DIRECTORY, **self.snapshot(name)}
            else:
                found[name] = pathlib.Path(name).read_bytes()
        return found


def save_answers(version, answers):
    """Write a line for each answer, with its calls and the kinds that give it."""
    kinds_of, calls_of = {}, {}
    for (call, kind), text in answers.items():
        kinds_of.setdefault((call, text), []).append(kind)
    for (call, text), kinds in kinds_of.items():
        calls_of.setdefault((" ".join(kinds), text), []).append(call)
    rows = ",\n".join(
        json.dumps([calls, kinds, text], ensure_ascii=False)
        for (kinds, text), calls in calls_of.items()
    )
    ANSWERS.write_text(f'{{"tensorflow": "{version}", "rows": [\n{rows}\n]}}\n', encoding="utf-8")


def load_answers():
    rows = json.loads(ANSWERS.read_text(encoding="utf-8"))["rows"]
    return {
        case: text
        for calls, kinds, text in rows
        for case in itertools.product(calls, kinds.split())
    }
