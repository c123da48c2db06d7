import io
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import NamedTemporaryFile
from typing import Any, ClassVar

from .base import BUCKET, KIB, MIB, Client

_THREADS = {"worker_type": "thread", "max_workers": 16}
_DOWNLOAD = {"call": "download_chunks_concurrently", "chunk_size": 16 * MIB, **_THREADS}
_NAMES = {"fields": "items(name),nextPageToken"}
_BATCH = 100


class GoogleCloudStorage(Client):
    module = "google.cloud.storage"
    distribution = "google-cloud-storage"
    tuned: ClassVar = {
        "stream": _DOWNLOAD,
        "whole": _DOWNLOAD,
        "epochs": {**_DOWNLOAD, "chunk_size": 2 * MIB},
        "scatter": {"chunk_size": 64 * KIB},
        "small-loop": {"call": "download_as_bytes"},
        "small-bulk": {"call": "download_many", **_THREADS, "max_workers": 64},
        "write": {"call": "upload_chunks_concurrently", "chunk_size": 16 * MIB, **_THREADS},
        "find": _NAMES,
        "glob": _NAMES,
        "rmtree": {**_NAMES, "threads": 20},
    }
    note = (
        "globs by `match_glob` and deletes in batches of 100; "
        "`transfer_manager` moves chunks through a temporary file, which is part of its time"
    )

    def connect(self, url: str) -> None:
        from google.auth.credentials import AnonymousCredentials
        from google.cloud import storage
        from google.cloud.storage import transfer_manager

        self.manager = transfer_manager
        options = {"api_endpoint": url}
        self.client = storage.Client("benchmark", AnonymousCredentials(), client_options=options)
        self.bucket = self.client.bucket(BUCKET)

    def open(self, name: str) -> Any:
        if self.call:
            return self._downloaded(name)
        return self.bucket.blob(name).open("rb", **self.settings)

    @contextmanager
    def _downloaded(self, name: str) -> Iterator[Any]:
        with NamedTemporaryFile() as file:
            blob = self.bucket.blob(name)
            self.manager.download_chunks_concurrently(blob, file.name, **self.settings)
            yield file

    def create(self, name: str) -> Any:
        return self._uploaded(name) if self.call else self.bucket.blob(name).open("wb")

    @contextmanager
    def _uploaded(self, name: str) -> Iterator[Any]:
        with NamedTemporaryFile() as file:
            yield file
            file.flush()
            blob = self.bucket.blob(name)
            self.manager.upload_chunks_concurrently(file.name, blob, **self.settings)

    def read(self, name: str) -> Any:
        if "chunk_size" in self.settings:
            with self._downloaded(name) as file:
                return file.read()
        return self.bucket.blob(name).download_as_bytes()

    def read_many(self, names: list[str]) -> list[Any]:
        if not self.call:
            return super().read_many(names)
        pairs = [(self.bucket.blob(name), io.BytesIO()) for name in names]
        self.manager.download_many(pairs, raise_exception=True, **self.settings)
        return [file.getvalue() for _, file in pairs]

    def find(self, directory: str) -> list[str]:
        return self._names(prefix=f"{directory}/")

    def glob(self, pattern: str) -> list[str]:
        return self._names(prefix=pattern.partition("*")[0], match_glob=pattern)

    def _names(self, **query: str) -> list[str]:
        return [blob.name for blob in self.bucket.list_blobs(**query, **self.settings)]

    def rmtree(self, directory: str) -> None:
        names = self.find(directory)
        batches = [names[start : start + _BATCH] for start in range(0, len(names), _BATCH)]
        if self.threads:
            self.on_threads(self._delete, batches)
        else:
            for batch in batches:
                self._delete(batch)

    def _delete(self, names: list[str]) -> None:
        with self.client.batch():
            for name in names:
                self.bucket.delete_blob(name)
