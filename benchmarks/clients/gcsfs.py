from typing import ClassVar

from .base import MIB
from .through_fsspec import FsspecClient


class Gcsfs(FsspecClient):
    module = distribution = "gcsfs"
    tuned: ClassVar = {
        "stream": {"block_size": 32 * MIB, "concurrency": 16},
        "whole": {"concurrency": 16},
        "epochs": {"call": "simplecache"},
        "scatter": {"cache_type": "none"},
        "small-loop": {"call": "cat_file"},
        "write": {"block_size": 64 * MIB},
        "find": {"update_cache": False},
    }
    note = "batches deletes only against Google's host, so its rmtree is slower here than there"

    def connect(self, url: str) -> None:
        import fsspec
        import gcsfs

        self.fs = gcsfs.GCSFileSystem(token="anon", endpoint_url=url)
        if self.call == "simplecache":
            self.fs = fsspec.filesystem("simplecache", fs=self.fs)
