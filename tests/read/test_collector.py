"""The cyclic collector finalizes dropped files on whichever thread it interrupts."""

import bz2

import pytest
from support import scripts

from tffs_fakes import Fault

PRELUDE = """
    import gc, bz2, io, threading
    import fsspec
    from tffs.gfile import GFile
    fs = fsspec.filesystem("tfgs")

    def drop_files(name, size):
        files = [
            GFile(f"gs://b/{name}-plain", "wb"),
            bz2.open(fs.open(f"b/{name}-bz2", "wb"), "wb"),
            io.BufferedWriter(fs.open(f"b/{name}-buffered", "ab")),
        ]
        reader = fs.open("b/data")
        reader.read(1 << 18), reader.read(1 << 18)
        for file in reversed(files):
            file.write(bytes(size))
        files += [files, reader]
"""


def saved(server, name):
    plain, packed, buffered = (
        server.get("b", f"{name}-{kind}") for kind in ("plain", "bz2", "buffered")
    )
    assert plain == bz2.decompress(packed) == buffered
    return plain


@pytest.fixture(autouse=True)
def data(server):
    server.put("b", "data", bytes(4 << 20))


@pytest.mark.parametrize("size", [3, 9 << 20])
@pytest.mark.parametrize(
    "place",
    [
        "tffs_gcs._http.exchange.Exchange.finish",  # On the I/O thread.
        "tffs._read.extent.Extent.finish",  # There, with a reader waiting.
        "tffs._read.block_store.BlockStore._evict",  # Under the block cache's lock.
        "cachetools.LRUCache.__setitem__",  # Under the lock of the remembered versions.
    ],
)
def test_collection_inside_tffs(server, place, size):
    server.inject(Fault.stall(), kind="part", name="k-plain")  # Still in flight when collected.
    module, kind, method = place.rsplit(".", 2)
    script = f"""
        gc.disable()
        drop_files("k", {size})
        from {module} import {kind} as owner
        original, collected = owner.{method}, threading.Event()
        def collecting(*args):
            owner.{method} = original
            gc.collect()
            collected.set()
            return original(*args)
        owner.{method} = collecting
        fs.pipe("b/other", bytes(2 << 20))
        assert fs.cat("b/other") == bytes(2 << 20)
        collected.wait()
        os._exit(0)
    """
    scripts.output_of(PRELUDE, script, GCS_REQUEST_IDLE_TIMEOUT_SECS=1)
    assert saved(server, "k") == bytes(size)


def test_collection_in_the_middle_of_a_fork(server):
    first = "import gc; os.register_at_fork(before=gc.collect)  # So it runs after tffs's hook."
    script = """
        gc.disable()
        drop_files("k", 9 << 20)
        os.fork()
        os._exit(0)
    """
    scripts.output_of(first, PRELUDE, script)
    assert saved(server, "k") == bytes(9 << 20)


def test_collection_at_any_moment(server):
    script = """
        drop_files("first", 1)
        gc.collect(), gc.freeze(), gc.set_threshold(5, 1, 1)
        def work(thread):
            for number in range(10):
                drop_files(f"{thread}-{number}", number + 1)
        threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    """
    scripts.output_of(PRELUDE, script)
    for thread in range(4):
        for number in range(10):
            assert saved(server, f"{thread}-{number}") == bytes(number + 1)
