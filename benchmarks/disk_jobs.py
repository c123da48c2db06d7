"""The jobs of the disk tier and of `tffs.prefetch`."""

import multiprocessing
import os
import random
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from .clients.base import BUCKET, KIB, MIB
from .jobs import Job, Stream, chunks_of, digest

if TYPE_CHECKING:
    from tffs_fakes import FakeGcsProcess as Server

SAMPLE = 100 * KIB
WORKERS = 4


def restart(client: Any) -> None:
    """Leave the client nothing but what it has on disk."""
    if client.module == "tffs":
        import tffs
        from tffs_gcs import GcsFileSystem

        tffs.Env.default().register_file_system("gs", GcsFileSystem(), True).raise_if_error()
        type(client.fs).clear_instance_cache()
    client.connect(os.environ["STORAGE_EMULATOR_HOST"])


def in_new_workers(job: Any, client: Any) -> list[Any]:
    """The result of `job(client, rank)` in each of four forked processes."""
    context = multiprocessing.get_context("fork")

    def work(rank: int, pipe: Any) -> None:
        restart(client)
        pipe.send(job(client, rank))

    pipes = []
    for rank in range(WORKERS):
        receiver, sender = context.Pipe(duplex=False)
        context.Process(target=work, args=(rank, sender), daemon=True).start()
        sender.close()
        pipes.append(receiver)
    return [pipe.recv() for pipe in pipes]


@dataclass
class DiskJob(Job):
    tier: bool = True
    revalidate_after: int = 0
    kind = "disk"

    def prepare(self, client: Any) -> None:
        if self.tier:
            os.environ["TFFS_CACHE_DIR"] = tempfile.mkdtemp()  # The runner removes its parent.
        os.environ["TFFS_GCS_REVALIDATE_AFTER"] = str(self.revalidate_after)
        restart(client)
        client.ping("ping")


class ColdStream(DiskJob):
    seed, run = Stream.seed, Stream.run


class Ranks(DiskJob):
    def seed(self, server: "Server") -> None:
        Stream.seed(self, server)
        self.expected = [self.expected] * WORKERS

    def run(self, client: Any) -> Any:
        return in_new_workers(lambda client, rank: Stream.run(self, client), client)


class Samples(DiskJob):
    """`size` files of 100 KiB."""

    @property
    def names(self) -> list[str]:
        return [f"samples/{index:05}" for index in range(self.size)]

    def seed(self, server: "Server") -> None:
        files = {name: random.Random(name).randbytes(SAMPLE) for name in self.names}
        server.put_many(BUCKET, files)
        self.expected = digest(files.values())

    def run(self, client: Any) -> Any:
        return digest(map(client.open_and_read, self.names))


class Prefetched(Samples):
    def run(self, client: Any) -> Any:
        import tffs

        top = f"gs://{BUCKET}/"
        paths = tffs.prefetch(top + name for name in self.names)
        return digest(client.open_and_read(path.removeprefix(top)) for path in paths)


class WorkerEpochs(Samples):
    def seed(self, server: "Server") -> None:
        super().seed(server)
        stored = partial(server.get, BUCKET)
        self.expected = [[digest(map(stored, self.share(rank))) for rank in range(WORKERS)]] * 3

    def share(self, rank: int) -> list[str]:
        return self.names[rank::WORKERS]

    def run(self, client: Any) -> Any:
        def read_share(client: Any, rank: int) -> Any:
            return digest(map(client.open_and_read, self.share(rank)))

        return [in_new_workers(read_share, client) for _ in range(3)]


class Warm(DiskJob):
    """A checksum would take as long as the reads, so a further pass is the one that is checked."""

    def reads(self, client: Any) -> Iterator[Any]:
        raise NotImplementedError

    def prepare(self, client: Any) -> None:
        super().prepare(client)
        digest(self.reads(client))
        restart(client)

    def run(self, client: Any) -> Any:
        return sum(map(len, self.reads(client))), client

    def answer(self, result: Any) -> Any:
        length, client = result
        return [length, digest(self.reads(client))[1]]


class WarmStream(Warm):
    seed = Stream.seed

    def reads(self, client: Any) -> Iterator[Any]:
        with client.open("big") as file:
            yield from chunks_of(file, MIB)


class WarmSamples(Warm, Samples):
    def reads(self, client: Any) -> Iterator[Any]:
        return map(client.open_and_read, self.names)
