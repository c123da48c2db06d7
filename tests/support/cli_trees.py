"""Makes and reads whole trees as dicts. A name that ends in a slash is an empty directory."""

from collections import Counter
from pathlib import Path

TREE = {"a.txt": b"one", "sub/b.txt": b"two", "sub/deep/c.bin": b"three", "empty/": b""}


def under(prefix, tree):
    return {f"{prefix}/{name}": data for name, data in tree.items()}


def write_local(tree):
    for name, data in tree.items():
        Path(name if name.endswith("/") else Path(name).parent).mkdir(parents=True, exist_ok=True)
        if not name.endswith("/"):
            Path(name).write_bytes(data)


def read_local(top="."):
    found = {}
    for path in Path(top).rglob("*"):
        if path.is_file():
            found[str(path.relative_to(top))] = path.read_bytes()
        elif path.is_dir() and not any(path.iterdir()):
            found[f"{path.relative_to(top)}/"] = b""
    return found


def write_bucket(server, tree):
    for name, data in tree.items():
        server.put("b", name, data)


def read_bucket(server):
    return {name: server.get("b", name) for name in server.names("b")}


def requests(server):
    """How many of each kind, but for the one question about the bucket's layout."""
    return dict(Counter(request.kind for request in server.requests if request.kind != "layout"))
