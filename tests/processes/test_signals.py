"""Ctrl-C and kill, while the server keeps a request waiting."""

import itertools
import signal
import threading

import pytest
from support import scripts

from tffs_fakes import Fault, Quirks

PRELUDE = """
    import asyncio, signal, threading, time
    import fsspec, tffs
    from tffs import gfile
    signal.signal(signal.SIGINT, signal.default_int_handler)
    fs, local, large = fsspec.filesystem("tfgs"), os.environ["LOCAL"], bytes(20 << 20)

    def stream():
        with gfile.GFile("gs://b/large", "rb") as file:
            while file.read(1 << 20):
                pass

    def write(mode):
        with gfile.GFile("gs://b/k", mode) as file:
            file.write(large)
"""
# The call, and the kind of request that never gets its answer.
TRANSFERS = {
    "get_file": ("fs.get_file('b/large', local + '/k')", "read"),
    "get": ("fs.get('b/many/', local, recursive=True)", "read"),
    "cat": ("fs.cat('b/many/*')", "read"),
    "cat_ranges": ("fs.cat_ranges([f'b/many/{n}' for n in range(9)], 0, 1)", "read"),
    "stream": ("stream()", "read"),
    "coroutine": ("asyncio.run(fs._cat_file('b/large'))", "read"),
    "parts": ("write('wb')", "part"),
    "resumable": ("write('wb')", "resumable_chunk"),
    "append": ("write('ab')", "part"),
    "pipe": ("fs.pipe({f'b/new{n}': large for n in range(3)})", "part"),
    "copy": ("fs.copy('b/many', 'b/copy', recursive=True)", "rewrite"),
    "rmtree": ("gfile.rmtree('gs://b/many')", "batch"),
    "list": ("fs.find('b')", "list"),
}


def hold(server, kind, after=0, is_over=bool):
    """Stall the requests of a kind, but for an open's. The event tells of the first."""
    arrived, count = threading.Event(), itertools.count()

    def is_held(request):
        if (kind, request.name) == ("read", "large") and "generation" not in request.query:
            return False
        if next(count) < after or is_over():
            return False
        arrived.set()
        return True

    server.inject(Fault.stall(), kind=kind, when=is_held, times=None)
    return arrived


@pytest.fixture
def stocked(server):
    server.put("b", "k", b"old")
    server.put("b", "large", [bytes(1 << 20)] * 64)
    for number in range(40):
        server.put("b", f"many/{number}", b"data")
    return server


def interrupted(server, transfer, local, *, kills_network=False):
    call, kind = TRANSFERS[transfer]
    server.quirks = Quirks(xml_multipart=transfer != "resumable")
    stopped = threading.Event()
    after = 39 if transfer == "cat" else 0  # Until all are sent.
    # Only reads are let through later: the server may get to a write long after it was sent.
    arrived = hold(server, kind, after, lambda: kind == "read" and stopped.is_set())
    script = f"""
        try:
            {call}
        except KeyboardInterrupt:
            print("interrupted")
        # The transfer has really stopped once no worker is left and no request is under way.
        # Python lists for ever a thread whose start was interrupted, though it never runs.
        while any(t.name == "tffs-worker" and t.is_alive() for t in threading.enumerate()) or any(
            loop._running for loop in sys.modules["tffs_gcs._http.transport"]._threads
        ):
            time.sleep(0.01)
        print("stopped"), input()
        print(fs.cat("b/large") == bytes(64 << 20))
    """
    with scripts.started(PRELUDE, script, LOCAL=local, GCS_REQUEST_IDLE_TIMEOUT_SECS=0) as child:
        assert arrived.wait(scripts.HANG_SECONDS)
        if kills_network:
            server.inject(Fault.stall(), when=lambda _: not stopped.is_set(), times=None)
        child.send_signal(signal.SIGINT)
        assert [child.stdout.readline(), child.stdout.readline()] == ["interrupted\n", "stopped\n"]
        stopped.set()
        print(file=child.stdin, flush=True)
        done = scripts.finish(child)
    assert (done.returncode, done.stdout, done.stderr) == (0, "True\n", "")


@pytest.mark.parametrize("transfer", TRANSFERS)
def test_ctrl_c_stops_a_transfer_and_the_next_call_works(stocked, tmp_path, transfer):
    before = stocked.names("b")
    interrupted(stocked, transfer, tmp_path)
    assert (stocked.names("b"), stocked.get("b", "k")) == (before, b"old")
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []
    assert stocked.open_uploads == []


def test_ctrl_c_does_not_retry_its_clean_up_on_a_dead_network(stocked, tmp_path):
    interrupted(stocked, "parts", tmp_path, kills_network=True)
    assert [request.kind for request in stocked.requests].count("parts_abort") == 1


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
@pytest.mark.parametrize("transfer", ["parts", "resumable", "append"])
def test_a_killed_writer_leaves_the_old_object_whole(stocked, tmp_path, transfer, number):
    call, kind = TRANSFERS[transfer]
    stocked.quirks = Quirks(xml_multipart=transfer != "resumable")
    before = stocked.names("b")
    arrived = hold(stocked, kind, after=1)
    with scripts.started(PRELUDE, call, LOCAL=tmp_path) as child:
        assert arrived.wait(scripts.HANG_SECONDS)
        child.send_signal(number)
        assert scripts.finish(child).returncode == -number
    assert (stocked.names("b"), stocked.get("b", "k")) == (before, b"old")


def test_ctrl_c_at_any_call_of_a_read_leaves_the_caches_working(server):
    server.put("b", "k", bytes(range(256)) * 1280)
    server.put("b", "evicting", bytes(100_000))
    script = """
        import itertools, tffs
        from tffs import gfile
        def read():
            with gfile.GFile("gs://b/k", "rb") as file:
                assert file.read(100_000) + file.read() == bytes(range(256)) * 1280
            assert gfile.GFile("gs://b/evicting", "rb").read() == bytes(100_000)
            gfile.GFile("gs://b/other", "w").close()

        def interrupt_at(step):
            # Python runs a signal's handler on entering a function, or after a C call.
            steps = itertools.count()
            def profile(frame, event, _):
                in_cache = "/tffs/_read/" in frame.f_code.co_filename
                if in_cache and event in ("call", "c_return") and next(steps) == step:
                    raise KeyboardInterrupt
            sys.setprofile(profile)

        sys.unraisablehook = lambda error: None
        read()
        store = tffs.Env.default()._registry.get("gs")._client.session.cache._store
        # A fetch that was claimed but never sent is waited for this long.
        sys.modules["tffs._read.fetcher"]._MIN_PATIENCE_SECONDS = 0.005
        for step in itertools.count():
            tffs.Env.default().flush_caches()
            interrupt_at(step)
            try:
                read()
            except KeyboardInterrupt:
                indexed = {extent for extents in store._files.values() for extent in extents}
                assert indexed == {*store._pinned, *store._evictable}
                assert store.stored_bytes == sum(store._evictable.values())
                assert store.pinned_bytes == sum(store._pinned.values())
                read()
            if sys.getprofile() is not None:
                break
        sys.setprofile(None)
        assert not store._is_changing and not store._lock._is_owned()
        print(step)
    """
    assert int(scripts.output_of(script, GCS_READ_CACHE_MAX_SIZE_MB=0.375)) > 100


@pytest.mark.parametrize("action", ["gfile.exists('gs://b/k')", "read('k')"])
def test_a_signal_handler_may_save_a_checkpoint_at_any_call_of_the_caches(server, action):
    server.put("b", "k", bytes(range(256)) * 1280)
    script = f"""
        import itertools, fsspec, tffs
        from tffs import gfile
        def read(name):
            with gfile.GFile("gs://b/" + name, "rb") as file:
                assert file.read(100_000) + file.read() == bytes(range(256)) * 1280

        def save():
            fsspec.filesystem("tfgs").pipe(dict.fromkeys(("b/one", "b/two"), b"weights"))
            assert gfile.exists("gs://b/one")
            assert fsspec.filesystem("tfgs").cat_ranges(["b/one", "b/two"], 0, 1) == [b"w", b"w"]
            read("k")

        save()
        sys.modules["tffs._read.fetcher"]._MIN_PATIENCE_SECONDS = 0.005
        sys.modules["tffs._read.block_store"]._LOCK_SECONDS = 0.01
        for step in itertools.count(0, 7):
            steps, saved = itertools.count(), []
            def profile(frame, event, _):
                if "/tffs/_read/" in frame.f_code.co_filename and next(steps) == step:
                    saved.append(save())
            tffs.Env.default().flush_caches()
            sys.setprofile(profile)
            {action}
            sys.setprofile(None)
            if not saved:
                break
        print(step)
    """
    assert int(scripts.output_of(script)) > 10
