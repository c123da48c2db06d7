from typing import Any, ClassVar

from .base import BUCKET, Client

_WIDE = {"gcs_request_concurrency": {"limit": 128}}
_NEED_FILES = ("stream", "epochs", "scatter", "small-loop", "write")


class Tensorstore(Client):
    module = distribution = "tensorstore"
    tuned: ClassVar = {"small-bulk": _WIDE, "rmtree": _WIDE}
    cannot: ClassVar = {"glob": "has no glob", **dict.fromkeys(_NEED_FILES, "has no file objects")}

    def connect(self, url: str) -> None:
        import tensorstore

        self.key_range = tensorstore.KvStore.KeyRange
        # Its endpoint is TENSORSTORE_GCS_HTTP_URL.
        spec = {"driver": "gcs", "bucket": BUCKET, "context": self.settings}
        self.store = tensorstore.KvStore.open(spec).result()

    def read(self, name: str) -> Any:
        return self.store.read(name).result().value

    def read_many(self, names: list[str]) -> list[Any]:
        futures = [self.store.read(name) for name in names]
        return [future.result().value for future in futures]

    def find(self, directory: str) -> list[str]:
        return [key.decode() for key in self.store.list(self._below(directory)).result()]

    def rmtree(self, directory: str) -> None:
        self.store.delete_range(self._below(directory)).result()

    def _below(self, directory: str) -> Any:
        return self.key_range(f"{directory}/", f"{directory}0")  # "0" follows "/".
