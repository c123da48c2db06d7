"""What is published when an exception leaves a `with`, and when a file is dropped."""

import asyncio
import bz2
import contextlib
import gc
import gzip
import io
import lzma
import sys
import tarfile
import zipfile
from functools import partial

import fsspec
import pytest
from support.cycles import GZIP_LOSES_ITS_BUFFER

from tffs import Code, gfile

CODECS = [gzip, bz2, lzma]
if sys.version_info >= (3, 14):
    from compression import zstd

    CODECS.append(zstd)
TAR_MODES = ["w:gz", "w:xz", "w|", "w|gz", *(["w:zst"] if len(CODECS) > 3 else [])]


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


def test_a_plain_tar_file_says_nothing_of_an_exception_so_its_file_needs_a_with(door, server):
    with contextlib.suppress(KeyError), door.open("k", "wb") as file:  # noqa: SIM117
        with tarfile.open(fileobj=file, mode="w") as archive:
            archive.addfile(tarfile.TarInfo("member"))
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


class Stream(io.RawIOBase):
    """Its `__exit__` is in C."""

    def __init__(self, file):
        self.file, self.write = file, file.write

    def close(self):
        self.file.close()
        super().close()


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("wrap", [Wrapper, Ending, Buffering, Stream, contextlib.closing])
def test_a_wrapper_publishes_only_if_its_with_ends_well(writing_door, server, caplog, wrap, fails):
    with contextlib.suppress(KeyError), wrap(writing_door.open("k", "wb")) as wrapper:
        wrapper.write(b"new")
        if fails:
            raise KeyError
    del wrapper
    assert stored(server) == (b"old" if fails else b"new")
    assert caplog.text.count("gs://b/k; it was not stored") == fails


def test_a_files_own_with_logs_nothing(writing_door, server, caplog):
    with contextlib.suppress(KeyError), writing_door.open("k", "wb") as file:
        file.write(b"half")
        raise KeyError
    assert (stored(server), caplog.text) == (b"old", "")


def test_a_buffer_that_is_dropped_next_publishes_nothing_either(door, server):
    buffer = io.BufferedWriter(door.open("k", "wb"))
    with contextlib.suppress(KeyError), zipfile.ZipFile(buffer, "w"):
        raise KeyError
    del buffer
    assert stored(server) == b"old"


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
    file, codes = env.new_writable_file("gs://b/k").value, []
    file.append(b"half").raise_if_error()
    with contextlib.suppress(KeyboardInterrupt):
        in_an_exit(
            lambda: codes.extend(call().code for call in (file.flush, file.sync, file.close))
        )
    assert ([*codes, file.close().code], stored(server)) == ([Code.ABORTED] * 4, b"old")


@pytest.mark.parametrize(("wrap", "left"), [(Wrapper, b"old+"), (lambda file: file, b"old")])
def test_only_its_own_with_withholds_an_append(writing_door, server, wrap, left):
    with contextlib.suppress(KeyError), wrap(writing_door.open("k", "ab")) as log:
        log.write(b"+")
        raise KeyError
    assert stored(server) == left


def test_a_flushed_file_has_become_an_append(env, server):
    file = gfile.GFile("gs://b/k", "wb")
    with contextlib.suppress(KeyError), Wrapper(file):
        file.write(b"new"), file.flush(), file.write(b"+")
        raise KeyError
    assert stored(server) == b"new+"


def test_a_file_that_the_program_goes_on_with_is_saved_when_dropped(writing_door, server):
    file = writing_door.open("k", "wb")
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


def after_a_with(save):
    try:
        in_an_exit(lambda: 1 / 0)
    except ZeroDivisionError:
        save()


def in_an_exit_without_failure(save):
    try:
        raise KeyError
    except KeyError:
        with contextlib.suppress(SystemExit), contextlib.ExitStack() as stack:
            stack.callback(save)
            sys.exit(0)


OUTSIDE = [in_except, in_finally, after_a_with, in_an_exit_without_failure]
INSIDE = [in_an_exit, in_a_generator, in_a_callback, in_except_in_an_exit]


@pytest.mark.parametrize("place", OUTSIDE + INSIDE)
def test_a_close_publishes_unless_an_exception_is_leaving_a_with(writing_door, server, place):
    file = writing_door.open("k", "wb")
    file.write(b"check")
    with contextlib.suppress(KeyboardInterrupt):
        place(lambda: (file.write(b"point"), file.close()))
    assert stored(server) == (b"checkpoint" if place in OUTSIDE else b"old")


def test_so_does_one_in_a_finally_within_the_files_own_with(writing_door, server):
    with contextlib.suppress(KeyboardInterrupt), writing_door.open("k", "wb") as file:
        in_finally(lambda: (file.write(b"checkpoint"), file.close()))
    assert stored(server) == b"checkpoint"


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("place", INSIDE)
def test_only_an_exception_newer_than_the_open_counts(writing_door, server, place, fails):
    def save():
        with Buffering(writing_door.open("k", "wb")) as wrapper:
            in_except(lambda: wrapper.write(b"checkpoint"))
            if fails:
                raise KeyboardInterrupt

    with contextlib.suppress(KeyboardInterrupt):
        place(save)
    assert stored(server) == (b"old" if fails else b"checkpoint")


def test_each_turn_of_a_loop_has_a_newer_exception(writing_door, server):
    """Python gives each the address of the one before."""
    file = None
    for _ in range(3):
        try:
            with contextlib.closing(file) if file else contextlib.nullcontext():
                raise KeyError
        except KeyError:
            file = writing_door.open("k", "wb")
    file.abort()
    assert stored(server) == b"old"


def drop(stream, in_cycle):
    stream.write("new" if isinstance(stream, io.TextIOBase) else b"new")
    cycle = [stream]
    cycle.append(cycle if in_cycle else None)


@pytest.mark.parametrize("in_cycle", [False, True])
def test_a_dropped_file_that_was_written_is_published(writing_door, server, in_cycle):
    drop(writing_door.open("k", "wb"), in_cycle)
    assert stored(server) == b"new"


@pytest.mark.parametrize("in_cycle", [False, True])
@pytest.mark.parametrize(
    ("wrap", "decode"),
    [
        (io.TextIOWrapper, bytes),
        (io.BufferedWriter, bytes),
        *((partial(codec.open, mode="wb"), codec.decompress) for codec in CODECS),
    ],
)
def test_so_is_one_under_a_wrapper_and_in_one_piece(door, server, wrap, decode, in_cycle):
    if in_cycle and decode is gzip.decompress and GZIP_LOSES_ITS_BUFFER:
        pytest.skip("this Python loses it on a local disk too")
    drop(wrap(door.open("k", "wb")), in_cycle)
    assert decode(stored(server)) == b"new"
    assert [request.kind for request in server.requests] == ["insert"]


@pytest.mark.parametrize("codec", CODECS)
def test_or_under_two(door, server, codec):
    drop(codec.open(door.open("k", "wb"), "wt"), in_cycle=False)
    assert codec.decompress(stored(server)) == b"new"


@pytest.mark.parametrize("in_cycle", [False, True])
@pytest.mark.parametrize("mode", ["zip", "w", "w:gz", "w|", "w|gz"])
def test_or_under_an_archive(door, server, mode, in_cycle):
    if in_cycle and mode == "w:gz" and GZIP_LOSES_ITS_BUFFER:
        pytest.skip("this Python loses it on a local disk too")
    if mode == "zip":
        held = [zipfile.ZipFile(door.open("k", "wb"), "w")]
        held[0].writestr("member", "new")
    else:
        held = [tarfile.open(fileobj=door.open("k", "wb"), mode=mode)]  # noqa: SIM115
        held[0].addfile(tarfile.TarInfo("member"))
    held.append(held if in_cycle else None)
    del held
    data = io.BytesIO(stored(server))
    if mode == "zip":
        assert zipfile.ZipFile(data).read("member") == b"new"
    else:
        with tarfile.open(fileobj=data) as archive:
            assert archive.getnames() == ["member"]


@pytest.mark.parametrize("in_cycle", [False, True])
@pytest.mark.parametrize("mode", ["wb", "ab"])
def test_a_file_that_nobody_wrote_or_closed_publishes_nothing(writing_door, server, mode, in_cycle):
    held = [writing_door.open("k", mode), writing_door.open("new", mode)]
    held.append(held if in_cycle else None)
    del held
    assert (stored(server), server.names("b")) == (b"old", ["k"])


@pytest.mark.parametrize("in_cycle", [False, True])
def test_nor_does_one_under_a_dropped_wrapper(fs, server, in_cycle):
    held = [fs.open("b/k", "w", compression="gzip"), fsspec.open("gs://b/k", "w").open()]
    held += [wrap(gfile.GFile("gs://b/k", "wb")) for wrap in (io.TextIOWrapper, io.BufferedWriter)]
    held.append(held if in_cycle else None)
    del held
    assert stored(server) == b"old"


def test_but_the_program_can_still_close_it(door, server):
    with door.open("k", "wb") as file:
        io.TextIOWrapper(file)
    assert stored(server) == b""


def test_nothing_is_hooked_or_patched(door):
    hooks = list(gc.callbacks)
    with door.open("k", "wb") as file, tarfile.open(fileobj=file, mode="w") as archive:
        assert (gc.callbacks, archive._extfileobj) == (hooks, True)
