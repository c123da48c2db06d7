"""What becomes of open files and running transfers when a program ends."""

import bz2
import gzip
import io
import json
import random
import textwrap
import zipfile

import pytest
from support import scripts
from support.cycles import GZIP_LOSES_ITS_BUFFER
from support.token_stub import TokenStub

from tffs_fakes import Fault, Quirks

LARGE = 20 << 20
IMPORTS = """
    import atexit, bz2, gc, gzip, io, random, threading, zipfile
    import fsspec, tffs
    from tffs.gfile import GFile
    fs = fsspec.filesystem("tfgs")
"""
# Each gives a function that writes bytes, and holds the only reference to its file.
WRITERS = """
    def as_text(file):
        return lambda data: file.write(data.decode())

    def in_zip(file):
        archive = zipfile.ZipFile(file, "w")
        return lambda data: archive.writestr(str(len(archive.filelist)), data)

    def writers(mode):
        env, binary = tffs.Env.default(), mode + "b"
        new_file = env.new_writable_file if mode == "w" else env.new_appendable_file
        return [
            new_file("gs://b/env").value.append,
            GFile("gs://b/gfile", binary).write,
            fs.open("b/binary", binary).write,
            as_text(fs.open("b/text", mode)),
            as_text(io.TextIOWrapper(GFile("gs://b/gfile-text", binary))),
            io.BufferedWriter(fs.open("b/buffered", binary)).write,
            gzip.open(GFile("gs://b/gfile.gz", binary), "wb", 0).write,
            gzip.open(fs.open("b/binary.gz", binary), "wb", 0).write,
            as_text(gzip.open(fs.open("b/text.gz", binary), "wt", 0)),
            *([in_zip(GFile("gs://b/gfile.zip", binary))] if mode == "w" else []),
        ]
"""
NAMES = ["env", "gfile", "binary", "text", "gfile-text", "buffered"]
NAMES += ["gfile.gz", "binary.gz", "text.gz", "gfile.zip"]
WRITE = "for write in files: write(b'new')"


def decoded(name, data):
    if name.endswith(".zip") and data != b"old":
        archive = zipfile.ZipFile(io.BytesIO(data))
        return b"".join(map(archive.read, archive.namelist()))
    return gzip.decompress(data) if name.endswith(".gz") else data


def contents(server):
    assert server.open_uploads == []
    return {name: decoded(name, server.get("b", name)) for name in server.names("b")}


def put_old(server, names):
    for name in names:
        server.put("b", name, gzip.compress(b"old") if name.endswith(".gz") else b"old")


@pytest.mark.parametrize("mode", ["w", "a"])
@pytest.mark.parametrize(
    "ending",
    [
        "",
        "sys.exit(0)",
        "del files, write",
        "files.append(files); del files, write; gc.collect(); os._exit(0)",
        "gc.disable(); files.append(files); del files, write",
        "gc.freeze()",
    ],
)
def test_a_file_left_open_is_not_lost(server, mode, ending):
    names = NAMES if mode == "w" else NAMES[:-1]
    put_old(server, names)
    done = scripts.run(IMPORTS, WRITERS, f"files = writers({mode!r})", WRITE, ending)
    lost = ()
    if "gc.collect" in ending:  # The collector closes gzip before the text on it, as for any file.
        lost = ".gz" if GZIP_LOSES_ITS_BUFFER else "text.gz"
    assert (done.returncode, bool(done.stderr)) == (0, lost == ".gz"), done.stderr
    assert (server.open_uploads, server.names("b")) == ([], sorted(names))
    found = {decoded(name, server.get("b", name)) for name in names if not name.endswith(lost)}
    assert found == {b"new" if mode == "w" else b"oldnew"}


def test_one_that_nobody_wrote_to_publishes_nothing(server):
    put_old(server, NAMES[:6])
    scripts.output_of(IMPORTS, WRITERS, "files = writers('w')")
    assert {server.get("b", name) for name in NAMES[:6]} == {b"old"}


@pytest.mark.parametrize("parts", [True, False])
def test_a_large_file_left_open_is_not_lost(server, parts):
    server.quirks = Quirks(xml_multipart=parts)
    server.put("b", "log", b"old")
    script = f"""
        files = GFile("gs://b/k", "wb"), fs.open("b/log", "ab")
        files += (gzip.open(fs.open("b/k.gz", "wb"), "wb", 0),)
        for file in files:
            file.write(random.Random(0).randbytes({LARGE}))
    """
    scripts.output_of(IMPORTS, script)
    data = random.Random(0).randbytes(LARGE)
    assert contents(server) == {"k": data, "k.gz": data, "log": b"old" + data}


def test_a_tar_stream_left_open_is_not_lost(server):
    script = """
        import tarfile
        archive = tarfile.open(fileobj=fs.open("b/k.gz", "wb"), mode="w|gz")
        archive.addfile(tarfile.TarInfo("member"))
    """
    scripts.output_of(IMPORTS, script)
    assert contents(server)["k.gz"].startswith(b"member")


def test_an_exit_handler_that_runs_after_tffss_can_still_write(server):
    first = f"""
        import atexit
        @atexit.register
        def last_words():
            {WRITE}
    """
    scripts.output_of(first, IMPORTS, WRITERS, "files = writers('w')", WRITE)
    assert contents(server) == dict.fromkeys(NAMES, b"newnew")


@pytest.mark.parametrize("before", ["import threading", "import tffs"])
def test_tffs_can_be_first_used_in_an_exit_handler(server, before):
    script = f"""
        import atexit
        @atexit.register
        def save():
            global file
            from tffs.gfile import GFile
            file = GFile("gs://b/k", "wb")
            file.write(bytes({LARGE}))
    """
    scripts.output_of(before, script)
    assert contents(server) == {"k": bytes(LARGE)}


def test_the_first_request_of_all_can_come_at_exit_and_need_a_token(server, tmp_path):
    script = """
        import bz2
        from tffs.gfile import GFile
        file = bz2.open(GFile("gs://b/k", "wb"), "wt")
        file.write("new")
    """
    with TokenStub(server) as stub:
        (tmp_path / "key").write_text(json.dumps(stub.key()))
        scripts.output_of(
            script,
            STORAGE_EMULATOR_HOST=None,
            API_ENDPOINT_OVERRIDE=server.url,
            GOOGLE_APPLICATION_CREDENTIALS=tmp_path / "key",
        )
    assert bz2.decompress(server.get("b", "k")) == b"new"


@pytest.mark.parametrize("error", ["ValueError", "KeyboardInterrupt"])
@pytest.mark.parametrize("mode", ["w", "a"])
def test_an_uncaught_exception_aborts_an_overwrite_but_not_an_append(server, mode, error):
    names = NAMES if mode == "w" else NAMES[:-1]
    put_old(server, names)
    script = f"""
        def main():
            files = writers({mode!r})
            {WRITE}
            large = GFile("gs://b/large", "wb")
            large.write(bytes({LARGE}))
            raise {error}
        main()
    """
    done = scripts.run(IMPORTS, WRITERS, script)
    # gzip may complain of the buffer that it could not write.
    _, last_line, rest = done.stderr.partition(f"\n{error}\n")
    assert last_line and (not rest or (GZIP_LOSES_ITS_BUFFER and "tffs" not in rest))
    assert contents(server) == dict.fromkeys(names, b"old" if mode == "w" else b"oldnew")


def test_an_error_that_a_console_showed_is_no_crash(server):
    script = """
        import code
        from tffs.gfile import GFile
        file = GFile("gs://b/k", "w")
        file.write("new")
        code.InteractiveInterpreter().runsource("1 / 0")
    """
    assert "ZeroDivisionError" in scripts.run(script).stderr
    assert contents(server) == {"k": b"new"}


def test_a_crash_after_a_console_is_one(server):
    script = """
        from tffs.gfile import GFile
        file = GFile("gs://b/k", "w")
        file.write("half")
        sys.ps1 = ">>> "  # As code.interact leaves it.
        raise ValueError
    """
    assert scripts.run(script).returncode == 1
    assert contents(server) == {}


def test_an_exit_that_interrupts_a_write_reports_the_loss(server):
    script = """
        from tffs.gfile import GFile
        file = GFile("gs://b/k", "w")
        file.write("first")
        file._output.draft._writer.write = lambda data: sys.exit(0)  # As a SIGTERM handler would.
        file.write("second")
    """
    assert "could not be saved: gs://b/k" in scripts.run(script).stderr


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_a_multiprocessing_child_saves_its_files_unless_it_crashes(server, tmp_path, method):
    child = """
        import gzip, threading
        from tffs.gfile import GFile

        def write_last():
            threading.main_thread().join()
            file.write(b"!")

        def work(name):
            global file
            file = gzip.open(GFile(f"gs://b/{name}.gz", "wb"), "wb")
            local = GFile(f"gs://b/{name}", "w")
            file.write(b"new"), local.write("new")
            assert name == "saved"
            threading.Thread(target=write_last).start()
    """
    (tmp_path / "child.py").write_text(textwrap.dedent(child))
    script = f"""
        import multiprocessing
        sys.path.insert(0, {str(tmp_path)!r})
        import child
        context = multiprocessing.get_context({method!r})
        for name in ("saved", "crashed"):
            process = context.Process(target=child.work, args=[name])
            process.start()
            process.join()
            print(process.exitcode)
    """
    assert scripts.run(script).stdout.split() == ["0", "1"]
    assert contents(server) == {"saved": b"new", "saved.gz": b"new!"}


def test_an_exit_handler_can_save_a_file_after_a_crash(server):
    script = """
        import atexit
        atexit.register(lambda: file.close())
        from tffs.gfile import GFile
        file = GFile("gs://b/k", "w")
        file.write("new")
        raise ValueError
    """
    assert scripts.run(script).stderr.endswith("\nValueError\n")
    assert contents(server) == {"k": b"new"}


@pytest.mark.parametrize(
    "opener",
    [
        "GFile('gs://b/k', 'wb')",
        "fs.open('b/k', 'w')",
        "tffs.Env.default().new_writable_file('gs://b/k').value",
    ],
)
def test_a_daemon_threads_unfinished_file_is_not_published(server, opener):
    server.put("b", "k", b"old")
    script = f"""
        half_done = threading.Event()
        def save():
            with {opener} as file:
                (getattr(file, "append", None) or file.write)("half")
                half_done.set()
                threading.Event().wait()
        threading.Thread(target=save, daemon=True).start()
        half_done.wait()
    """
    scripts.output_of(IMPORTS, script)
    assert contents(server) == {"k": b"old"}


@pytest.mark.parametrize("wrapper", ["", "gzip.open"])
def test_a_file_that_cannot_be_saved_at_exit_is_reported_once(server, wrapper):
    server.inject(Fault.status(403), times=None)
    wrapped = "gzip.open(file, 'wb')" if wrapper else "file"
    done = scripts.run(IMPORTS, f"file = GFile('gs://b/k', 'wb'); f = {wrapped}; f.write(b'new')")
    (line,) = done.stderr.splitlines()
    assert "could not be saved: gs://b/k; HTTP 403" in line


def test_exit_waits_for_a_cancelled_upload_to_be_aborted(server):
    server.inject(Fault.stall(), kind="part", times=None)
    script = f"""
        import asyncio
        from tffs_gcs._write.upload import Upload
        sys.modules["tffs.fsspec._coroutines"]._TASK_WAITS_SECONDS = 0
        finishing, finish, abort = threading.Event(), Upload.finish, Upload.abort
        Upload.finish = lambda self: finishing.set() or finish(self)
        Upload.abort = lambda self: threading.main_thread().join() or abort(self)
        async def main():
            task = asyncio.create_task(fs._pipe_file("b/k", bytes({LARGE})))
            await asyncio.to_thread(finishing.wait)
            task.cancel()
        asyncio.run(main())
    """
    scripts.output_of(IMPORTS, script)
    assert contents(server) == {}


def test_exit_does_not_wait_for_transfers_that_nobody_needs(server):
    server.put("b", "k", [bytes(1 << 20)] * 64)

    def is_far_ahead(request):
        return int(request.headers["range"].removeprefix("bytes=").split("-")[0]) > 3 << 20

    stalled = server.inject(Fault.stall(), kind="read", when=is_far_ahead, times=None)
    script = """
        file = GFile("gs://b/k", "rb")
        for _ in range(8):
            file.read(1 << 18)
        reading = threading.Thread(target=fs.cat, args=("b/k",), daemon=True)
        reading.start()
        reading.join(0.2)
    """
    scripts.output_of(IMPORTS, script, GCS_REQUEST_IDLE_TIMEOUT_SECS=0)
    assert stalled.fired
