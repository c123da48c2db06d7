"""A finalizer that blocks holds up one thread, and no read depends on that one."""

import gc
import io
import threading

import pytest
from support import scripts

from tffs._base import collector


def test_a_collection_is_stuck_for_as_long_as_its_finalizer_waits():
    began, may_end = threading.Event(), threading.Event()

    class Blocking:
        def __del__(self):
            began.set()
            may_end.wait()

    def collect():
        garbage = Blocking()
        garbage.cycle = garbage
        del garbage
        gc.collect()

    assert not collector.is_stuck()
    thread = threading.Thread(target=collect)
    thread.start()
    began.wait()
    answers = collector.was_found_stuck(), collector.is_stuck(), collector.was_found_stuck()
    may_end.set()
    thread.join()
    assert answers == (False, True, True)
    assert not collector.was_found_stuck() and not collector.is_stuck()


# While h5py reads, and so holds its lock, the thread that reaches `place` collects an h5py object.
READ_WITH_H5PY = """
    import gc, io, pkgutil, threading, h5py
    from tffs.gfile import GFile
    owner, _, method = os.environ["PLACE"].rpartition(".")
    owner, collectors = pkgutil.resolve_name(owner), []
    original = getattr(owner, method)

    def collecting(*args, **options):
        if threading.current_thread() is not threading.main_thread():
            setattr(owner, method, original)
            collectors.append(threading.current_thread().name)
            gc.collect()
        return original(*args, **options)

    gc.set_threshold(10**9)
    with GFile(os.environ["URL"], "rb") as file, h5py.File(file) as opened:
        dataset = opened["data"]
        garbage = [h5py.File(io.BytesIO(), "w")]
        garbage.append(garbage)
        del garbage
        setattr(owner, method, collecting)
        print(dataset[:].tobytes() == bytes(range(256)) * 8192, *collectors)
"""


@pytest.fixture
def stored(server):
    h5py = pytest.importorskip("h5py")
    with h5py.File(data := io.BytesIO(), "w") as file:
        file["data"] = memoryview(bytes(range(256)) * 8192)
    server.put("b", "k", data.getvalue())


@pytest.mark.parametrize(
    ("url", "place", "thread", "on_disk"),
    [
        ("gs://b/k", "tffs_gcs._http.curl_loop:CurlLoop._start", "tffs-io", False),
        ("gs://b/k", "tffs_gcs._http.exchange:Exchange.finish", "tffs-io", True),
        ("gs://b/k", "tffs._read.extent:Extent.finish", "tffs-disk", True),
        ("{}/b/k", "tffs._read.extent:Extent.finish", "tffs-read", False),
    ],
)
def test_h5py_reads_on_while_a_thread_of_tffs_waits_for_its_lock(
    server, stored, tmp_path, url, place, thread, on_disk
):
    variables = {"URL": url.format(server.url), "PLACE": place}
    variables["TFFS_CACHE_DIR"] = tmp_path / "cache" if on_disk else None
    assert scripts.output_of(READ_WITH_H5PY, **variables) == f"True {thread}"
