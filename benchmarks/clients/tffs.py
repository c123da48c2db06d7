from .through_fsspec import FsspecClient


class Tffs(FsspecClient):
    module = "tffs"
    distribution = "tffs-storage"

    def connect(self, url: str) -> None:
        import fsspec

        import tffs.fsspec

        tffs.fsspec.register("gs")
        self.fs = fsspec.filesystem("gs")  # STORAGE_EMULATOR_HOST is its only setting.
