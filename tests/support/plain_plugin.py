"""An outsider's plugin: the seven required methods, and a writer that writes in place."""

import tffs
from tffs import errors

_DIRECTORY = tffs.FileStat(0, 0, True)


class PlainFileSystem(tffs.FileSystem):
    def __init__(self, *, clock=None):
        super().__init__(clock=clock)
        self.entries = {"/": None}  # None is a directory.

    def _key(self, path):
        """The entry's key, provided that its parent is a directory."""
        key = self.canonical(path)
        parent = key.rpartition("/")[0] or "/"
        if key != "/" and self._get(parent) is not None:
            raise errors.NotADirectoryError(path)
        return key

    def _get(self, path):
        key = self._key(path)
        if key not in self.entries:
            raise errors.NotFoundError(path)
        return self.entries[key]

    def _file(self, path):
        data = self._get(path)
        if data is None:
            raise errors.IsADirectoryError(path)
        return data

    def stat(self, path):
        data = self._get(path)
        return _DIRECTORY if data is None else tffs.FileStat(len(data), 0, False, str(hash(data)))

    def list_dir(self, path):
        if self._get(path) is not None:
            raise errors.NotADirectoryError(path)
        inside = self._key(path).rstrip("/")
        keys = [key for key in list(self.entries) if key != "/"]
        return [
            (k[len(inside) + 1 :], self.stat(k)) for k in keys if k.rpartition("/")[0] == inside
        ]

    def open_read(self, path):
        return _Reader(self._file(path))

    def open_write(self, path, mode):
        key = self._key(path)
        if key in self.entries and mode == "create":
            raise errors.AlreadyExistsError(path)
        old = self._file(path) if key in self.entries else b""
        self.entries[key] = old if mode == "append" else b""
        return _Writer(self.entries, key)

    def create_dir(self, path):
        if self._key(path) in self.entries:
            raise errors.AlreadyExistsError(path)
        self.entries[self._key(path)] = None

    def delete_file(self, path):
        self._file(path)
        del self.entries[self._key(path)]

    def delete_dir(self, path):
        if self.list_dir(path):
            raise errors.FailedPreconditionError(f"{path} is not empty")
        del self.entries[self._key(path)]


class _Reader(tffs.Reader):
    def __init__(self, data):
        self._data = data

    def read(self, offset, n):
        return self._data[offset : offset + n]

    def size(self):
        return len(self._data)


class _Writer(tffs.Writer):
    atomic = False

    def __init__(self, entries, key):
        self._entries = entries
        self._key = key

    def write(self, data):
        self._entries[self._key] += data

    def flush(self):
        pass

    close = abort = flush
