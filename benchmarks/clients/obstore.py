import asyncio
from contextlib import closing
from typing import Any, ClassVar

from .base import BUCKET, KIB, MIB, Client


class Obstore(Client):
    module = distribution = "obstore"
    tuned: ClassVar = {
        "stream": {"buffer_size": 64 * MIB},
        "whole": {"call": "get_range", "range_size": 8 * MIB, "threads": 16},
        "epochs": {"buffer_size": 16 * MIB},
        "scatter": {"buffer_size": 64 * KIB},
        "small-loop": {"call": "get"},
        "small-bulk": {"call": "get_async", "in_flight": 100},
        "write": {"buffer_size": 8 * MIB, "max_concurrency": 24},
        "find": {"chunk_size": 1000},
        "rmtree": {"call": "delete", "threads": 64},
    }
    cannot: ClassVar = {"glob": "has no glob"}

    def connect(self, url: str) -> None:
        import obstore
        from obstore.store import GCSStore

        self.obstore = obstore
        token: Any = {"token": "benchmark", "expires_at": None}
        self.store = GCSStore(
            BUCKET,
            config={"base_url": url},
            client_options={"allow_http": True},
            # With skip_signature in its place, uploads would ask the cloud metadata address.
            credential_provider=lambda: token,
        )

    def open(self, name: str) -> Any:
        return closing(self.obstore.open_reader(self.store, name, **self.settings))

    def create(self, name: str) -> Any:
        return self.obstore.open_writer(self.store, name, **self.settings)

    def read(self, name: str) -> Any:
        if step := self.settings.get("range_size"):
            size = self.store.head(name)["size"]

            def fetch(start: int) -> Any:
                return self.store.get_range(name, start=start, end=min(start + step, size))

            return b"".join(self.on_threads(fetch, range(0, size, step)))
        return self.store.get(name).bytes()

    def read_many(self, names: list[str]) -> list[Any]:
        return asyncio.run(self._gather(names)) if self.call else super().read_many(names)

    async def _gather(self, names: list[str]) -> list[Any]:
        slots = asyncio.Semaphore(self.settings["in_flight"])

        async def fetch(name: str) -> Any:
            async with slots:
                return await (await self.store.get_async(name)).bytes_async()

        return await asyncio.gather(*map(fetch, names))

    def find(self, directory: str) -> list[str]:
        chunks = self.store.list(directory, **self.settings)
        return [item["path"] for chunk in chunks for item in chunk]

    def rmtree(self, directory: str) -> None:
        names = self.find(directory)
        if self.threads:
            self.on_threads(self.store.delete, names)
        else:
            self.store.delete(names)
