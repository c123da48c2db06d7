"""Memory, threads and sockets follow the data in use and the cache's budget."""

import pytest
from support import scripts

from tffs_fakes import FakeGcsProcess, NetworkModel

MIB = 1 << 20
PRELUDE = """
    import gc, threading
    import fsspec, psutil, tffs
    from tffs import gfile
    fs, MIB, me = fsspec.filesystem("tfgs"), 1 << 20, psutil.Process()
    fs.exists("b/warm-up")

    def resident():
        return me.memory_info().rss // MIB

    class Peak(threading.Thread):
        def __init__(self):
            super().__init__(daemon=True)
            self.base = self.peak = resident()
            self.start()
        def run(self):
            while not threading.Event().wait(0.005):
                self.peak = max(self.peak, resident())
        def growth(self):
            return max(self.peak, resident()) - self.base
"""


@pytest.fixture
def gcs(monkeypatch):
    with FakeGcsProcess() as process:
        process.create_bucket("b")
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", process.url)
        yield process


def numbers(script, **variables):
    return [int(word) for word in scripts.output_of(PRELUDE, script, **variables).split()]


@pytest.mark.parametrize("opener", ["gfile.GFile", "fs.open"])
def test_a_streamed_download_stays_near_the_budget(gcs, opener):
    gcs.put_repeated("b", "k", bytes(MIB), 512)
    script = f"""
        peak = Peak()
        with {opener}("gs://b/k", "rb") as file:
            print(sum(map(len, iter(lambda: file.read(MIB), b""))) // MIB, peak.growth())
    """
    size, growth = numbers(script, GCS_READ_CACHE_MAX_SIZE_MB=32)
    assert size == 512 and growth < 32 + 50


@pytest.mark.parametrize("opener", ["gfile.GFile", "fs.open"])
def test_a_streamed_upload_waits_for_a_slow_server(gcs, opener):
    gcs.set_network(NetworkModel(latency=0.3))
    script = f"""
        peak = Peak()
        with {opener}("gs://b/k", "wb") as file:
            for number in range(400):
                file.write(b"x" * (MIB + number % 2))
        print(peak.growth())
    """
    assert numbers(script)[0] < 200
    assert int(gcs.resource("b", "k")["size"]) == 400 * MIB + 200


def test_hundreds_of_open_files_share_one_thread_and_one_budget(gcs):
    for number in range(300):
        gcs.put_repeated("b", f"in/{number}", bytes(MIB), 16)
    script = """
        peak, descriptors = Peak(), me.num_fds()
        readers = [fs.open(f"b/in/{number}") for number in range(300)]
        writers = [gfile.GFile(f"gs://b/out/{number}", "wb") for number in range(300)]
        most = 0
        for _ in range(6):
            for reader, writer in zip(readers, writers):
                writer.write(reader.read(1 << 18)[:1000])
            most = max(most, me.num_fds())
        print(peak.growth(), most - descriptors, threading.active_count())
        for file in readers + writers:
            file.close()
        tffs.Env.default().close()
        print(me.num_fds() - descriptors, threading.active_count())
    """
    growth, sockets, threads, sockets_left, threads_left = numbers(
        script, GCS_READ_CACHE_MAX_SIZE_MB=32
    )
    assert growth < 32 + 200 and sockets <= 128
    assert threads == 3  # With the main one, and the one that measures.
    assert sockets_left < 0 and threads_left == 2
    assert len(gcs.names("b")) == 600


def test_names_seen_are_forgotten(gcs):
    gcs.put_many("b", {f"{top}/{number}": b"x" for top in range(16) for number in range(2000)})
    script = """
        for top in range(16):
            fs.find(f"b/{top}"), fs.ls(f"b/{top}"), gfile.glob(f"gs://b/{top}/*")
            for number in range(50):
                fs.exists(f"b/{top}/missing{number}"), fs.pipe(f"b/out/{top}-{number}", b"x")
            if top in (7, 15):
                gc.collect()
                print(sys.getallocatedblocks())
    """
    halfway, at_end = numbers(script, GCS_STAT_CACHE_MAX_ENTRIES=1000)
    assert at_end - halfway < 4000  # A quarter of a block for each name.


def test_failed_lookups_leak_nothing(gcs, tmp_path):
    script = """
        def look(count):
            for _ in range(count):
                gfile.isdir(os.environ["MISSING"])
            return resident()
        print(-look(10_000) + look(200_000))
    """
    assert numbers(script, MISSING=tmp_path / "missing")[0] < 5
