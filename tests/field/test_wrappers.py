"""Files under wrappers: those that hide an exception, and those that the collector closes."""

import asyncio
import bz2
import contextlib
import gc
import gzip
import io
import lzma
import signal
import sys
import tarfile
import zipfile

import pytest

from tffs import Code
from tffs._files import wrappers

CODECS = [gzip, bz2, lzma]
if sys.version_info >= (3, 14):
    from compression import zstd

    CODECS.append(zstd)
TAR_MODES = ["w", "w:gz", "w:xz", "w|", "w|gz", *(["w:zst"] if len(CODECS) > 3 else [])]


@pytest.fixture(autouse=True)
def old(server):
    server.put("b", "k", b"old")


def stored(server):
    gc.collect(0)
    assert server.open_uploads == []
    return server.get("b", "k")


@pytest.fixture(autouse=True)
def young_objects():
    """All that a test makes stays in the first generation, which is quick to collect."""
    gc.collect(0)
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("mode", TAR_MODES)
def test_a_tar_file_is_published_only_if_its_with_ends_well(door, server, mode, fails):
    with contextlib.suppress(KeyError), tarfile.open(fileobj=door.open("k", "wb"), mode=mode) as t:
        t.addfile(tarfile.TarInfo("member"))
        if fails:
            raise KeyError
    del t
    if fails:
        assert stored(server) == b"old"
    else:
        with tarfile.open(fileobj=io.BytesIO(stored(server))) as archive:
            assert archive.getnames() == ["member"]


def test_nor_does_one_without_members_empty_the_object(door, server):
    with contextlib.suppress(KeyError), tarfile.open(fileobj=door.open("k", "wb"), mode="w"):
        raise KeyError
    assert stored(server) == b"old"


class Wrapper:
    def __init__(self, file):
        self.file, self.write = file, file.write

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self.close()

    def close(self):
        self.file.close()


class Ending(Wrapper):
    """Leaves the file open, as a Parquet writer does."""

    def close(self):
        self.file.write(b"")


class Buffering(Wrapper):
    def __init__(self, file):
        self.file, self.held = file, []
        self.write = self.held.append

    def close(self):
        try:
            self.file.write(b"".join(self.held))
            self.file.flush()
        finally:
            self.file.close()


class OverBuffer(Wrapper):
    def __init__(self, file):
        super().__init__(io.BufferedWriter(file))

    def __exit__(self, *failure):
        self.file.close()


class Stream(io.RawIOBase):
    """Its `__exit__` is in C."""

    def __init__(self, file):
        self.file, self.write = file, file.write

    def close(self):
        self.file.close()
        super().close()


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("wrap", [Wrapper, Ending, Buffering, OverBuffer, Stream])
def test_an_unknown_wrapper_publishes_only_if_it_ends_well(door, server, caplog, wrap, fails):
    with contextlib.suppress(KeyError), wrap(door.open("k", "wb")) as wrapper:
        wrapper.write(b"new")
        if fails:
            raise KeyError
    del wrapper
    assert stored(server) == (b"old" if fails else b"new")
    assert caplog.text.count("gs://b/k; it was not stored") == fails


def test_so_does_an_asynchronous_one(door, server):
    class Awaited(Wrapper):
        async def __aenter__(self):
            return self

        async def __aexit__(self, *failure):
            await asyncio.sleep(0)
            self.close()

    async def save():
        with contextlib.suppress(KeyError):
            async with Awaited(door.open("k", "wb")) as wrapper:
                wrapper.write(b"half")
                raise KeyError

    asyncio.run(save())
    assert stored(server) == b"old"


def test_an_env_files_status_says_that_it_was_not_stored(env, server):
    file = env.new_writable_file("gs://b/k").value
    file.write = file.append
    with contextlib.suppress(KeyError), Wrapper(file) as wrapper:
        wrapper.write(b"half")
        raise KeyError
    assert (file.close().code, stored(server)) == (Code.ABORTED, b"old")


def test_an_unknown_wrapper_keeps_bytes_whose_loss_would_save_nothing(door, server):
    with contextlib.suppress(KeyError), Wrapper(door.open("k", "ab")) as log:
        log.write(b"+")
        raise KeyError
    assert stored(server) == b"old+"

    file = door.open("k", "wb")
    with contextlib.suppress(KeyError), Ending(file):
        raise KeyError
    file.write(b"went on")
    del file
    assert stored(server) == b"went on"


def in_except(save):
    try:
        raise KeyboardInterrupt
    except KeyboardInterrupt:
        save()


def in_finally(save):
    try:
        raise KeyboardInterrupt
    finally:
        save()


def in_a_generator(save):
    @contextlib.contextmanager
    def saving():
        try:
            yield
        finally:
            save()

    with saving():
        raise KeyboardInterrupt


def in_a_callback(save):
    with contextlib.ExitStack() as stack:
        stack.callback(save)
        raise KeyboardInterrupt


def in_an_exit(action):
    class Manager(contextlib.nullcontext):
        def __exit__(self, *failure):
            action()

    with Manager():
        raise KeyboardInterrupt


def in_except_in_an_exit(save):
    in_an_exit(lambda: in_except(save))


def in_a_signal_handler_in_an_exit(save):
    before = signal.signal(signal.SIGUSR1, lambda *_: save())
    try:
        in_an_exit(lambda: signal.raise_signal(signal.SIGUSR1))
    finally:
        signal.signal(signal.SIGUSR1, before)


PLACES = [in_except, in_finally, in_a_generator, in_a_callback]
PLACES += [in_except_in_an_exit, in_a_signal_handler_in_an_exit]


@pytest.mark.parametrize("place", PLACES)
def test_a_file_that_is_finished_on_purpose_after_an_exception_is_stored(door, server, place):
    wrapper = Wrapper(door.open("k", "wb"))
    wrapper.write(b"check")

    def save():
        wrapper.write(b"point")
        wrapper.close()

    with contextlib.suppress(KeyboardInterrupt):
        place(save)
    assert stored(server) == b"checkpoint"


def test_so_is_one_that_an_exit_method_opens(door, server):
    def save():
        wrapper = Buffering(door.open("k", "wb"))
        wrapper.write(b"checkpoint")
        wrapper.close()

    with contextlib.suppress(KeyboardInterrupt):
        in_an_exit(save)
    assert stored(server) == b"checkpoint"


def drop_in_a_cycle(stream):
    stream.write("new" if isinstance(stream, io.TextIOBase) else b"new")
    cycle = [stream]
    cycle.append(cycle)


@pytest.mark.parametrize("mode", ["wb", "wt"])
@pytest.mark.parametrize("buffer", [lambda file: file, io.BufferedWriter], ids=["bare", "buffer"])
@pytest.mark.parametrize("codec", CODECS)
def test_stacked_wrappers_in_a_cycle_lose_nothing(door, server, caplog, codec, buffer, mode):
    drop_in_a_cycle(codec.open(buffer(door.open("k", "wb")), mode))
    assert (codec.decompress(stored(server)), caplog.text) == (b"new", "")
    if mode == "wb":  # A text wrapper flushes before it closes, which publishes a `GFile`.
        assert [request.kind for request in server.requests] == ["insert"]


def test_nor_does_a_zip_file_over_a_buffer(door, server):
    cycle = [zipfile.ZipFile(io.BufferedWriter(door.open("k", "wb")), "w")]
    cycle[0].writestr("member", "new")
    cycle.append(cycle)
    del cycle
    assert zipfile.ZipFile(io.BytesIO(stored(server))).read("member") == b"new"


def test_nor_does_a_tar_stream_over_a_buffer(door, server):
    cycle = [tarfile.open(fileobj=io.BufferedWriter(door.open("k", "wb")), mode="w|gz")]  # noqa: SIM115
    cycle[0].addfile(tarfile.TarInfo("member"))
    cycle.append(cycle)
    del cycle
    assert gzip.decompress(stored(server)) == tarfile.TarInfo("member").tobuf()


def test_a_closed_wrapper_keeps_no_file_from_saving_itself(door, server):
    stream = gzip.open(io.BufferedWriter(door.open("k", "wb")), "wb")  # noqa: SIM115
    gc.collect(0)
    stream.write(b"new")
    stream.close()
    assert gzip.decompress(server.get("b", "k")) == b"new"


def test_the_search_for_wrappers_ends_and_skips_no_other_callback(door, monkeypatch):
    monkeypatch.setattr(wrappers, "_OBJECTS_TO_SEARCH", 1)
    phases = []
    with door.open("k", "wb"):
        gc.callbacks.append(lambda phase, info: phases.append(phase))
        gc.collect(0)
        gc.callbacks.pop()
        assert wrappers._search not in gc.callbacks and phases == ["start", "stop"]


def test_a_gzip_file_is_found_however_late_it_comes(door, server, caplog, monkeypatch):
    monkeypatch.setattr(wrappers, "_OBJECTS_TO_SEARCH", 1)
    files = [door.open("k", "wb")]
    gc.collect(0)
    drop_in_a_cycle(gzip.open(files.pop(), "wt"))  # noqa: SIM115
    gc.collect(1)
    assert (gzip.decompress(stored(server)), caplog.text) == (b"new", "")


def test_a_wrapper_that_came_too_late_to_be_found_is_reported(door, caplog, monkeypatch):
    monkeypatch.setattr(wrappers, "_OBJECTS_TO_SEARCH", 1)
    files = [door.open("k", "wb")]
    gc.collect(0)
    drop_in_a_cycle(bz2.open(files.pop(), "wt"))  # noqa: SIM115
    gc.collect(1)
    assert caplog.text.count("gs://b/k; it may lack its last bytes") == 1
