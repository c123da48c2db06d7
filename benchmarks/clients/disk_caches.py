"""What the disk tier is raced against: fsspec's caches over gcsfs, and plain local files."""

import tempfile
from pathlib import Path
from typing import Any, ClassVar

from .gcsfs import Gcsfs
from .local import Local


class Filecache(Gcsfs):
    protocol = "filecache"
    tuned: ClassVar = {}
    note = "serves its copy without asking whether the object has changed"
    directory = ""

    def connect(self, url: str) -> None:
        import fsspec

        super().connect(url)
        self.directory = self.directory or tempfile.mkdtemp()  # The runner removes its parent.
        self.fs = fsspec.filesystem(
            self.protocol, fs=self.fs, cache_storage=self.directory, skip_instance_cache=True
        )


class Simplecache(Filecache):
    protocol = "simplecache"


class Blockcache(Filecache):
    protocol = "blockcache"


class LocalFiles(Local):
    """`open` on a copy that was made beforehand."""

    def connect(self, url: str) -> None:
        super().connect(url)
        self.copies: dict[str, str] = getattr(self, "copies", {})

    def open(self, name: str) -> Any:
        if name not in self.copies:
            self.copies[name] = f"{tempfile.mkdtemp()}/copy"
            Path(self.copies[name]).write_bytes(self.read(name))
        return open(self.copies[name], "rb")
