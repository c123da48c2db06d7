from typing import Any, ClassVar

from .base import BUCKET, MIB, Client


class Pyarrow(Client):
    module = distribution = "pyarrow"
    # A read stream is one request, which no buffer makes faster.
    tuned: ClassVar = {"write": {"buffer_size": 64 * MIB}}
    cannot: ClassVar = {"glob": "has no glob"}

    def connect(self, url: str) -> None:
        from pyarrow import fs

        self.selector = fs.FileSelector
        scheme, host = url.split("://")
        self.fs = fs.GcsFileSystem(anonymous=True, scheme=scheme, endpoint_override=host)

    def open(self, name: str) -> Any:
        return self.fs.open_input_stream(f"{BUCKET}/{name}")

    def open_seekable(self, name: str) -> Any:
        return self.fs.open_input_file(f"{BUCKET}/{name}")

    def create(self, name: str) -> Any:
        return self.fs.open_output_stream(f"{BUCKET}/{name}", **self.settings)

    def read(self, name: str) -> Any:
        with self.open_seekable(name) as file:
            return file.read_buffer()

    def read_many(self, names: list[str]) -> list[Any]:
        return self.on_threads(self.open_and_read, names)  # One request each, where `read` has two.

    def find(self, directory: str) -> list[str]:
        found = self.fs.get_file_info(self.selector(f"{BUCKET}/{directory}", recursive=True))
        return [info.path for info in found if info.is_file]

    def rmtree(self, directory: str) -> None:
        self.fs.delete_dir_contents(f"{BUCKET}/{directory}")
