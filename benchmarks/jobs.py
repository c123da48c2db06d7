"""What is stored, what is timed and what counts as a right result, for each kind of job.

The runner and the client's process each build the same job from its arguments. The runner calls
`seed`, `reset` and `is_right`; the client's process calls `prepare`, `lead_in`, `run` (the only
timed part) and `answer`.
"""

import base64
import itertools
import json
import os
import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import google_crc32c

from .clients.base import BUCKET, KIB, MIB

if TYPE_CHECKING:
    from tffs_fakes import FakeGcsProcess as Server

SMALL_FILE = 16 * KIB
PING_OBJECT = "ping"


def digest(chunks: Iterable[Any]) -> list[int]:
    """The length and CRC32C of all the chunks in order. It takes about 0.06 s a GiB."""
    length = crc = 0
    for chunk in chunks:
        length += len(chunk)
        # For 1 MiB or more, `extend` gives up the GIL: beside a busy thread, a wait of 5 ms.
        view = memoryview(chunk)
        for start in range(0, len(view), MIB // 2):
            crc = google_crc32c.extend(crc, view[start : start + MIB // 2])
    return [length, crc]


@cache
def _distinct_piece(index: int) -> bytes:
    return random.Random(index).randbytes(MIB)


def pieces(mib: int, seed: int = 0) -> list[bytes]:
    """An object made of a few pieces in random order: cheap to hold, yet misplaced ranges show."""
    return [_distinct_piece(index) for index in random.Random(seed).choices(range(13), k=mib)]


def chunks_of(file: Any, size: int) -> Iterator[Any]:
    while len(chunk := file.read(size)):
        yield chunk


def lines_of(file: Any) -> Iterator[bytes]:
    """The same code for every client, as some have a slow `readline` and some have none."""
    rest = b""
    for chunk in chunks_of(file, MIB):
        *lines, rest = (rest + bytes(chunk)).split(b"\n")
        yield from lines


@dataclass
class Job:
    size: int  # In the job's own unit. This is what --scale multiplies.
    kind: ClassVar[str]
    lists: ClassVar[bool] = False  # The server keeps the listings that it has rendered.

    def seed(self, server: "Server") -> None:
        """Store the data, once, and set `expected`."""
        self.expected: Any = None

    def reset(self, server: "Server") -> None:
        """Undo the run before."""

    def prepare(self, client: Any) -> None:
        """Do the client's untimed work."""

    def lead_in(self, client: Any) -> None:
        """Do untimed work on the modelled network."""

    def run(self, client: Any) -> Any:
        raise NotImplementedError

    def answer(self, result: Any) -> Any:
        """Boil the result of `run` down to JSON."""
        return result

    def is_right(self, server: "Server", answer: Any) -> bool:
        return bool(answer == self.expected)


class Stream(Job):
    """`size` MiB in 1 MiB reads. Holding them would hide the client's memory, so all pay a CRC."""

    kind = "stream"

    def seed(self, server: "Server") -> None:
        server.put(BUCKET, "big", pieces(self.size))
        self.expected = digest(pieces(self.size))

    def run(self, client: Any) -> Any:
        with client.open("big") as file:
            return digest(chunks_of(file, MIB))


class Whole(Stream):
    kind = "whole"

    def run(self, client: Any) -> Any:
        return client.read("big")

    def answer(self, result: Any) -> Any:
        return digest([result])


class FirstBytes(Whole):
    kind = "first-bytes"

    def seed(self, server: "Server") -> None:
        super().seed(server)
        self.expected = digest([pieces(self.size)[0][: 4 * KIB]])

    def run(self, client: Any) -> Any:
        with client.open("big") as file:
            return file.read(4 * KIB)


class Http(Stream):
    """Through gfile and fsspec's HTTP driver, from the server's XML API."""

    kind = "http"

    def prepare(self, client: Any) -> None:
        from tffs.gfile import GFile

        self.open = lambda name: GFile(
            f"{os.environ['STORAGE_EMULATOR_HOST']}/{BUCKET}/{name}", "rb"
        )
        self.open(PING_OBJECT).read()

    def run(self, client: Any) -> Any:
        with self.open("big") as file:
            return digest(chunks_of(file, MIB))


class ManyHandles(Job):
    """`size` files are open at once, and each in turn gives its next 256 KiB."""

    kind = "many-handles"
    file_mib = 2

    def seed(self, server: "Server") -> None:
        for number in range(self.size):
            server.put_repeated(BUCKET, f"open/{number}", self.piece(number), 512)
        self.expected = [digest([self.piece(number) * 512])[1] for number in range(self.size)]

    def piece(self, number: int) -> bytes:
        return random.Random(number).randbytes(self.file_mib * MIB // 512)

    def prepare(self, client: Any) -> None:
        self.names = [f"open/{number}" for number in range(self.size)]

    def run(self, client: Any) -> Any:
        files, crcs = client.on_threads(client.open, self.names), [0] * self.size
        for _ in range(self.file_mib * 4):
            for number, file in enumerate(files):
                crcs[number] = google_crc32c.extend(crcs[number], file.read(256 * KIB))
        return crcs


class Epochs(Job):
    """Eight files of `size` MiB, five times over."""

    kind = "epochs"
    order = [*range(8)] * 5

    def seed(self, server: "Server") -> None:
        for shard in set(self.order):
            server.put(BUCKET, f"shard-{shard}", pieces(self.size, shard))
        self.expected = [digest(pieces(self.size, shard)) for shard in self.order]

    def run(self, client: Any) -> Any:
        digests = []
        for shard in self.order:
            with client.open(f"shard-{shard}") as file:
                digests.append(digest(chunks_of(file, 256 * KIB)))
        return digests


class Scatter(Job):
    """`size` reads at random places, through one handle."""

    kind = "scatter"
    file_mib = 512
    read_size = 64 * KIB

    @cached_property
    def offsets(self) -> list[int]:
        choose = random.Random(0).randrange
        return [choose(self.file_mib * MIB - self.read_size) for _ in range(self.size)]

    def seed(self, server: "Server") -> None:
        data = pieces(self.file_mib)
        server.put(BUCKET, "big", data)

        def stored_at(offset: int) -> bytes:
            index, start = divmod(offset, MIB)
            head = data[index][start : start + self.read_size]
            missing = self.read_size - len(head)
            return head + data[index + 1][:missing] if missing else head

        self.expected = digest(map(stored_at, self.offsets))

    def run(self, client: Any) -> Any:
        with client.open_seekable("big") as file:
            return list(self.reads(file))

    def reads(self, file: Any) -> Iterator[Any]:
        for offset in self.offsets:
            file.seek(offset)
            yield file.read(self.read_size)

    def answer(self, result: Any) -> Any:
        return digest(result)


class Skipping(Job):
    """A transformer of `size` layers, read as `torch.distributed.checkpoint` reads its file.

    Each tensor is a small zip archive, which is read at its start, its index and then its data.
    The tensors are stored in the model's order, and loaded in that of their names.
    """

    kind = "skipping"
    layer_kib: ClassVar = {
        "self_attn.in.weight": 3072,
        "self_attn.in.bias": 6,
        "self_attn.out.weight": 1024,
        "self_attn.out.bias": 2,
        "linear1.weight": 4096,
        "linear1.bias": 8,
        "linear2.weight": 4096,
        "linear2.bias": 2,
        "norm1.weight": 2,
        "norm1.bias": 2,
        "norm2.weight": 2,
        "norm2.bias": 2,
    }
    head, index = 704, 873

    @cached_property
    def spans(self) -> list[tuple[int, int]]:
        lengths = {
            f"{layer}.{name}": self.head + kib * KIB + self.index
            for layer in range(self.size)
            for name, kib in self.layer_kib.items()
        }
        ends = dict(zip(lengths, itertools.accumulate(lengths.values()), strict=True))
        spans = []
        for tensor, length in sorted(lengths.items()):
            start, end = ends[tensor] - length, ends[tensor]
            tail, data = min(length, 4 * KIB), length - self.head - self.index
            spans += [(start, 4), (end - tail, tail), (start, self.head), (start + self.head, data)]
        return spans

    def seed(self, server: "Server") -> None:
        size = max(start + length for start, length in self.spans)
        data = b"".join(pieces(size // MIB + 1))[:size]
        server.put(BUCKET, "checkpoint", data)
        self.expected = digest(data[start : start + length] for start, length in self.spans)

    def run(self, client: Any) -> Any:
        with client.open_seekable("checkpoint") as file:
            return digest((file.seek(start), file.read(length))[1] for start, length in self.spans)


class Parse(Job):
    """Eight threads, each with a file of `size` MiB of JSON lines."""

    kind = "parse"
    names = tuple(f"lines-{number}.jsonl" for number in range(8))

    def seed(self, server: "Server") -> None:
        self.expected = []
        for name in self.names:
            rng, records = random.Random(name), []
            for _ in range(MIB // KIB):
                tokens = rng.choices(range(50_000), k=50)
                records.append({"id": rng.getrandbits(32), "tokens": tokens, "text": name * 40})
            piece = "".join(f"{json.dumps(record):{KIB - 1}}\n" for record in records).encode()
            server.put(BUCKET, name, [piece] * self.size)
            self.expected.append(self.size * sum(record["id"] for record in records))

    def run(self, client: Any) -> Any:
        def total(name: str) -> int:
            with client.open(name) as file:
                return sum(json.loads(line)["id"] for line in lines_of(file))

        return client.on_threads(total, self.names)


class CachedRandom(Scatter):
    """`size` reads of a file that this handle has read before.

    A checksum would cost about as much as such a read, so the reads are checked in a second pass.
    """

    kind = "cached"
    file_mib = 32
    read_size = 4 * KIB

    def prepare(self, client: Any) -> None:
        self.file = client.open("big")
        digest(chunks_of(self.file, MIB))
        self.run(client)

    def run(self, client: Any) -> Any:
        file, size = self.file, self.read_size
        for offset in self.offsets:
            file.seek(offset)
            file.read(size)

    def answer(self, result: Any) -> Any:
        return digest(self.reads(self.file))


class CachedForward(CachedRandom):
    """`size` passes over that file."""

    def seed(self, server: "Server") -> None:
        server.put(BUCKET, "big", pieces(self.file_mib))
        self.expected = digest(pieces(self.file_mib))

    def run(self, client: Any) -> Any:
        file, size = self.file, self.read_size
        for _ in range(self.size):
            file.seek(0)
            while file.read(size):
                pass

    def reads(self, file: Any) -> Iterator[Any]:
        file.seek(0)
        return chunks_of(file, self.read_size)


class SmallLoop(Job):
    kind = "small-loop"

    @property
    def names(self) -> list[str]:
        return [f"small/{index:05}" for index in range(self.size)]

    def seed(self, server: "Server") -> None:
        files = {name: random.Random(name).randbytes(SMALL_FILE) for name in self.names}
        server.put_many(BUCKET, files)
        self.expected = self.answer(files.values())

    def run(self, client: Any) -> Any:
        return [client.open_and_read(name) for name in self.names]

    def answer(self, result: Any) -> Any:
        return [digest([contents]) for contents in result]


class SmallBulk(SmallLoop):
    kind = "small-bulk"

    def run(self, client: Any) -> Any:
        return client.read_many(self.names)


class SmallBesideBulk(SmallLoop):
    """The small reads begin when another thread has been streaming for three seconds."""

    def seed(self, server: "Server") -> None:
        super().seed(server)
        server.put(BUCKET, "big", pieces(512))

    def lead_in(self, client: Any) -> None:
        self.bulk = threading.Thread(target=Stream(512).run, args=(client,), daemon=True)
        self.bulk.start()
        time.sleep(3)

    def answer(self, result: Any) -> Any:
        has_ended = hasattr(self, "bulk") and not self.bulk.is_alive()
        return "the stream ended early" if has_ended else super().answer(result)


class Write(Job):
    kind = "write"

    def seed(self, server: "Server") -> None:
        server.reserve_memory(self.size * MIB * 5 // 4)
        self.expected = digest(pieces(self.size))

    def reset(self, server: "Server") -> None:
        if "written" in server.names(BUCKET):
            server.delete(BUCKET, "written")

    def prepare(self, client: Any) -> None:
        self.data = pieces(self.size)

    def run(self, client: Any) -> Any:
        with client.create("written") as file:
            for piece in self.data:
                file.write(piece)

    def is_right(self, server: "Server", answer: Any) -> bool:
        if "written" not in server.names(BUCKET):
            return False
        stored = server.resource(BUCKET, "written")
        crc = int.from_bytes(base64.b64decode(stored["crc32c"]), "big")
        return bool([int(stored["size"]), crc] == self.expected)


def tree_names(count: int) -> list[str]:
    return [f"tree/dir-{index // 100:04}/part-{index % 100:03}.rec" for index in range(count)]


def random_names(count: int) -> list[str]:
    bits = random.Random(0).getrandbits
    return [f"tree/{bits(128):032x}" for _ in range(count)]


def skewed_names(count: int) -> list[str]:
    """Nine in ten share a long stem and crowd its last days; the rest lie on either side."""
    rng = random.Random(0)
    names = []
    for index in range(count):
        day = max(1, 31 - int(rng.expovariate(0.4)))
        stem = f"events-2024-12-{day:02}" if index % 10 else rng.choice(["Audit", "cache", "zone"])
        names.append(f"tree/{stem}-{index:07}.json")
    return names


@dataclass
class Find(Job):
    naming: Callable[[int], list[str]] = tree_names
    kind = "find"
    lists = True

    def seed(self, server: "Server") -> None:
        names = self.naming(self.size)
        server.put_many(BUCKET, dict.fromkeys(names, b"x"))
        self.expected = self.answer(filter(self.is_wanted, names))

    def is_wanted(self, name: str) -> bool:
        return True

    def run(self, client: Any) -> Any:
        return client.find("tree")

    def answer(self, result: Any) -> Any:
        names = sorted(name.removeprefix(f"{BUCKET}/") for name in result)
        return digest(f"{name}\n".encode() for name in names)


@dataclass
class Glob(Find):
    pattern: str = "tree/*/part-007.rec"
    kind = "glob"

    def is_wanted(self, name: str) -> bool:
        return name.endswith("/part-007.rec")

    def run(self, client: Any) -> Any:
        return client.glob(self.pattern)


class Rmtree(Job):
    kind = "rmtree"
    neighbours = ("tree-kept", "tree0/kept")

    def reset(self, server: "Server") -> None:
        server.put_many(BUCKET, dict.fromkeys([*tree_names(self.size), *self.neighbours], b"x"))

    def run(self, client: Any) -> Any:
        client.rmtree("tree")

    def is_right(self, server: "Server", answer: Any) -> bool:
        left = [name for name in server.names(BUCKET) if name.startswith("tree")]
        return left == list(self.neighbours)


class Parquet(Job):
    """3 of 50 columns from 20 files of `size` rows, in two row groups each."""

    kind = "parquet"
    columns: ClassVar = ["c03", "c21", "c40"]

    def seed(self, server: "Server") -> None:
        import numpy
        import pyarrow
        from pyarrow import parquet

        tables = []
        for index in range(20):
            values = numpy.random.default_rng(index).random((50, self.size))
            table = pyarrow.table({f"c{number:02}": row for number, row in enumerate(values)})
            sink = pyarrow.BufferOutputStream()
            parquet.write_table(table, sink, (self.size + 1) // 2, use_dictionary=False)
            server.put(BUCKET, f"table/{index:02}.parquet", sink.getvalue().to_pybytes())
            tables.append(table.select(self.columns))
        self.expected = self.answer(pyarrow.concat_tables(tables))

    def prepare(self, client: Any) -> None:
        import pyarrow.dataset  # read_table would import it while timed.
        import pyarrow.parquet

        self.read_table = pyarrow.parquet.read_table

    def run(self, client: Any) -> Any:
        return self.read_table(f"{BUCKET}/table", columns=self.columns, filesystem=client.fs)

    def answer(self, result: Any) -> Any:
        return digest(column.to_numpy().tobytes() for column in result.columns)
