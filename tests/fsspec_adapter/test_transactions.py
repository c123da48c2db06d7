import _thread
import asyncio
import contextvars
import gc
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.pool import ThreadPool

import fsspec
import pytest

from tffs.errors import AbortedError


def write_three_ways(fs, tmp_path):
    with fs.open("b/open", "w") as f:
        f.write("new")
    fs.pipe({"b/pipe": b"new", "b/d/pipe": b"new"})
    (tmp_path / "put").write_bytes(b"new")
    fs.put(tmp_path / "put", "b/put")


def test_files_appear_at_the_end(any_fs, tmp_path):
    with any_fs.transaction:
        write_three_ways(any_fs, tmp_path)
        assert any_fs.ls("b") == []
    names = ["b/d/pipe", "b/open", "b/pipe", "b/put"]
    assert any_fs.cat("b", recursive=True) == dict.fromkeys(names, b"new")


def test_an_exception_discards_everything(any_fs, tmp_path):
    any_fs.pipe("b/open", b"old")
    with pytest.raises(KeyError), any_fs.transaction:
        write_three_ways(any_fs, tmp_path)
        raise KeyError
    assert any_fs.cat("b", recursive=True) == {"b/open": b"old"}
    any_fs.pipe("b/open", b"later")
    assert any_fs.cat("b/open") == b"later"


def test_start_and_end_by_hand(any_fs):
    any_fs.start_transaction()
    any_fs.write_text("b/k", "new")
    assert not any_fs.exists("b/k")
    any_fs.end_transaction()
    assert any_fs.cat("b/k") == b"new"


@pytest.mark.parametrize(
    ("ending", "left"), [("commit", b"new"), ("discard", b"old"), ("", b"old")]
)
def test_without_autocommit_only_commit_publishes(any_fs, ending, left):
    any_fs.pipe("b/k", b"old")
    with any_fs.open("b/k", "wb", autocommit=False) as f:
        f.write(b"new")
    assert f.closed
    if ending:
        getattr(f, ending)()
    del f
    gc.collect()
    assert any_fs.cat("b/k") == left


def test_a_nested_transaction_is_part_of_the_outer(any_fs):
    with any_fs.transaction:
        any_fs.pipe("b/outer", b"")
        with any_fs.transaction:
            any_fs.pipe("b/inner", b"")
        assert any_fs.ls("b") == []
    assert any_fs.ls("b") == ["b/inner", "b/outer"]


def test_a_librarys_threads_join_the_transaction(any_fs):
    with any_fs.transaction, ThreadPoolExecutor(1) as pool:
        pool.submit(any_fs.write_text, "b/k", "new").result()
        assert not any_fs.exists("b/k")
    assert any_fs.cat("b/k") == b"new"


def test_a_file_that_another_thread_is_writing_is_not_cut_short(any_fs):
    with ThreadPoolExecutor(1) as pool:
        with any_fs.transaction:
            f = pool.submit(any_fs.open, "b/log", "wb").result()
        pool.submit(f.write, b"late").result()
        pool.submit(f.close).result()
    assert any_fs.cat("b/log") == b"late"


@pytest.mark.parametrize("commit", [True, False])
def test_an_upload_that_outlasts_anothers_transaction_is_stored_or_fails(any_fs, tmp_path, commit):
    (tmp_path / "k").write_bytes(b"data")
    uploading, ended = threading.Event(), threading.Event()

    class Pause(fsspec.Callback):
        def set_size(self, size):
            uploading.set()
            assert ended.wait(60)

    with ThreadPoolExecutor(1) as pool:
        transaction = any_fs.start_transaction()
        upload = pool.submit(any_fs.put_file, tmp_path / "k", "b/k", Pause())
        assert uploading.wait(60)
        transaction.complete(commit)
        ended.set()
    assert type(upload.exception()) is (type(None) if commit else AbortedError)
    assert any_fs.cat("b", recursive=True) == ({"b/k": b"data"} if commit else {})


def in_a_thread(action):
    thread = threading.Thread(target=action)
    thread.start()
    thread.join()


@pytest.mark.parametrize("other", ["thread", "older pool"])
def test_an_unrelated_threads_write_is_stored_at_once_and_stays(any_fs, tmp_path, other):
    with ThreadPoolExecutor(2) as pool:
        pool.submit(int).result()
        run = in_a_thread if other == "thread" else lambda action: pool.submit(action).result()
        with pytest.raises(KeyError), any_fs.transaction:
            any_fs.pipe("b/failed", b"")
            run(lambda: write_three_ways(any_fs, tmp_path))
            stored = any_fs.find("b")
            raise KeyError
    assert stored == any_fs.find("b") == ["b/d/pipe", "b/open", "b/pipe", "b/put"]


def test_work_that_carries_the_context_belongs_to_the_transaction(any_fs, caplog):
    with pytest.raises(KeyError), any_fs.transaction:
        context = contextvars.copy_context()
        in_a_thread(lambda: context.run(any_fs.pipe, "b/thread", b""))
        asyncio.run(any_fs._pipe_file("b/coroutine", b""))
        raise KeyError
    assert (any_fs.ls("b"), caplog.text) == ([], "")


@pytest.mark.parametrize("make_pool", [ThreadPoolExecutor, ThreadPool])
def test_a_pool_that_ends_inside_a_failed_transaction_fails_with_it(any_fs, make_pool):
    with pytest.raises(KeyError), any_fs.transaction, make_pool(1) as pool:
        list(pool.map(any_fs.pipe, [{"b/one": b"", "b/two": b""}]))
        raise KeyError
    assert any_fs.ls("b") == []


@pytest.mark.parametrize("fails_at", ["the body", "the commit"])
def test_a_pool_that_outlives_a_failed_transaction_keeps_its_files(any_fs, caplog, fails_at):
    with ThreadPoolExecutor(1) as pool:
        with pytest.raises((KeyError, FileExistsError)), any_fs.transaction:
            any_fs.pipe("b/taken", b"mine", mode="create")
            pool.submit(any_fs.pipe, {"b/one": b"", "b/two": b""}).result()
            unfinished = pool.submit(any_fs.open, "b/unfinished", "wb").result()
            in_a_thread(lambda: any_fs.pipe("b/taken", b""))
            if fails_at == "the body":
                raise KeyError
        pool.submit(unfinished.close).result()
    names = ["b/one", "b/taken", "b/two", "b/unfinished"]
    assert any_fs.cat("b", recursive=True) == dict.fromkeys(names, b"")
    assert "b/one is kept" in caplog.text


@contextmanager
def beside_a_failing_transaction(fs):
    begun, done = threading.Event(), threading.Event()

    def fail():
        with suppress(KeyError), fs.transaction:
            begun.set()
            done.wait(60)
            raise KeyError

    thread = threading.Thread(target=fail)
    thread.start()
    begun.wait(60)
    try:
        yield
    finally:
        done.set()
        thread.join()


@pytest.mark.parametrize("make_pool", [ThreadPoolExecutor, ThreadPool])
def test_a_strangers_new_pool_is_no_part_of_a_transaction(any_fs, make_pool):
    with beside_a_failing_transaction(any_fs), make_pool(1) as pool:
        list(pool.map(any_fs.touch, ["b/k"]))
        assert any_fs.ls("b") == ["b/k"]
    assert any_fs.ls("b") == ["b/k"]


def test_nor_is_a_thread_that_python_did_not_start(any_fs):
    done = threading.Event()
    with beside_a_failing_transaction(any_fs):
        _thread.start_new_thread(lambda: (any_fs.touch("b/k"), done.set()), ())
        assert done.wait(60)
    assert any_fs.ls("b") == ["b/k"]


def test_pyarrows_threads_work_for_the_thread_that_calls_it(gs):
    dataset = pytest.importorskip("pyarrow.dataset")
    table = pytest.importorskip("pyarrow").table({"day": [1, 2], "x": [3, 4]})
    write = partial(dataset.write_dataset, table, format="csv", partitioning=["day"], filesystem=gs)
    with pytest.raises(KeyError), gs.transaction:
        write("b/failed")
        raise KeyError
    with beside_a_failing_transaction(gs):
        write("b/kept")
    assert gs.find("b") == ["b/kept/1/part-0.csv", "b/kept/2/part-0.csv"]


def test_a_signal_handler_is_no_part_of_the_transaction_it_interrupts(any_fs):
    def handler(*_):
        any_fs.pipe("b/plain", b"")
        with any_fs.transaction:
            any_fs.pipe("b/own", b"")
        raise SystemExit(1)

    before = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(SystemExit), any_fs.transaction:
            any_fs.pipe("b/interrupted", b"")
            signal.raise_signal(signal.SIGUSR1)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert any_fs.ls("b") == ["b/own", "b/plain"]


def test_two_threads_transactions_are_separate(any_fs):
    def failing():
        with pytest.raises(KeyError), any_fs.transaction:
            any_fs.pipe("b/failed", b"")
            raise KeyError

    with any_fs.transaction:
        any_fs.pipe("b/mine", b"")
        thread = threading.Thread(target=failing)
        thread.start()
        thread.join()
    assert any_fs.ls("b") == ["b/mine"]


def test_a_discarded_large_upload_is_not_left_open(gs, server):
    with pytest.raises(KeyError), gs.transaction:
        gs.pipe("b/k", bytes(40 << 20))
        raise KeyError
    assert (server.names("b"), server.open_uploads) == ([], [])
