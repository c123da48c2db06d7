from tempfile import NamedTemporaryFile
from typing import Any
from urllib.request import urlopen

from .base import BUCKET, Client


class Local(Client):
    """`io.BufferedReader` on a local copy of the object: the yardstick for cached reads."""

    module = "io"
    distribution = ""

    def connect(self, url: str) -> None:
        self.url = url

    def read(self, name: str) -> Any:
        with urlopen(f"{self.url}/{BUCKET}/{name}") as reply:
            return reply.read()

    def open(self, name: str) -> Any:
        with NamedTemporaryFile(delete=False) as copy:  # The runner removes its directory.
            copy.write(self.read(name))
        return open(copy.name, "rb")
