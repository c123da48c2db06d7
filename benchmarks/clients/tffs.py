import os
import sys
from pathlib import Path

from .through_fsspec import FsspecClient

CHECKOUT_VARIABLE = "BENCHMARK_CHECKOUT"


class Tffs(FsspecClient):
    module = "tffs"
    distribution = "tffs-storage"

    def connect(self, url: str) -> None:
        import fsspec

        import tffs.fsspec

        tffs.fsspec.register("gs")
        self.fs = fsspec.filesystem("gs")  # STORAGE_EMULATOR_HOST is its only setting.


class Checkout(Tffs):
    """Another checkout of tffs, such as an earlier release, in this environment."""

    distribution = ""

    def connect(self, url: str) -> None:
        root = Path(os.environ[CHECKOUT_VARIABLE])
        sys.path[:0] = [str(root), str(root / "plugins")]
        super().connect(url)
        for name in ("tffs", "tffs_gcs"):
            if not Path(str(__import__(name).__file__)).is_relative_to(root):
                raise ImportError(f"{name} did not come from {root}")
