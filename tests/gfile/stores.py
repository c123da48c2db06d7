"""The grid's tree on ram:// and on the fake GCS, set up and inspected without gfile."""

from gfile.grid import DIRECTORY, TREE


class RamStore:
    root = "ram://root"
    initial = TREE
    is_fresh = False

    def __init__(self, env):
        self._env = env
        env.create_dir(self.root).raise_if_error()

    def restore(self):
        if self.is_fresh:
            return
        self._env.delete_recursively(self.root).status.raise_if_error()
        for name, content in {"": DIRECTORY, **TREE}.items():
            path = f"{self.root}/{name}"
            if content is DIRECTORY:
                self._env.create_dir(path).raise_if_error()
            else:
                self._env.write_file(path, content).raise_if_error()

    def snapshot(self, prefix=""):
        found = {}
        for child in self._env.get_children(f"{self.root}/{prefix}").value:
            name = prefix + child
            if self._env.is_directory(f"{self.root}/{name}").ok:
                found |= {f"{name}/": DIRECTORY, **self.snapshot(f"{name}/")}
            else:
                found[name] = self._env.read_file(f"{self.root}/{name}").value
        return found


class GcsStore:
    root = "gs://b"
    initial = TREE
    is_fresh = False

    def __init__(self, env, server):
        self._env = env
        self._server = server

    def restore(self):
        self._env.flush_caches()
        self._server.requests.clear()
        if self.is_fresh:
            return
        for name in self._server.names("b"):
            self._server.delete("b", name)
        for name, content in TREE.items():
            self._server.put("b", name, content or b"")

    def snapshot(self):
        names = self._server.names("b")
        return {n: DIRECTORY if n.endswith("/") else self._server.get("b", n) for n in names}
