"""The calls that tffs and gcsfs both get."""

from typing import Any

from .base import BUCKET, Client


class FsspecClient(Client):
    fs: Any

    def open(self, name: str) -> Any:
        return self.fs.open(f"{BUCKET}/{name}", "rb", **self.settings)

    def create(self, name: str) -> Any:
        return self.fs.open(f"{BUCKET}/{name}", "wb", **self.settings)

    def read(self, name: str) -> Any:
        return self.fs.cat_file(f"{BUCKET}/{name}", **self.settings)

    def read_many(self, names: list[str]) -> list[Any]:
        paths = [f"{BUCKET}/{name}" for name in names]
        contents = self.fs.cat(paths, **self.settings)
        return [contents[path] for path in paths]

    def find(self, directory: str) -> Any:
        return self.fs.find(f"{BUCKET}/{directory}", **self.settings)

    def glob(self, pattern: str) -> Any:
        return self.fs.glob(f"{BUCKET}/{pattern}")

    def rmtree(self, directory: str) -> None:
        self.fs.rm(f"{BUCKET}/{directory}", recursive=True)
