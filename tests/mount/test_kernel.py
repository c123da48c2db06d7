"""`tffs mount` under the real kernel, with the programs that people run on it."""

import errno
import gzip
import io
import mmap
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import pytest
from support.mounts import COMMAND, distant_server, mounted, needs_fuse  # noqa: F401

from tffs_fakes import Fault

pytestmark = needs_fuse

MIB = 1 << 20
FILES = {
    f"d{index % 3}/é {index:02}": random.Random(index).randbytes(size)
    for index, size in enumerate([0, 1, 4096, *[100_000] * 20, 3 * MIB, 5 * MIB + 1])
}
SMALL_CACHES = {"TFFS_CACHE_SIZE": "2M", "GCS_READ_CACHE_MAX_SIZE_MB": "2"}


@pytest.fixture
def point(tmp_path):
    return tmp_path / "a point"


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True).stdout


@pytest.mark.parametrize("options", [[], ["--snapshot"]], ids=str)
def test_programs_work_on_data_five_times_the_cache(distant_server, point, tmp_path, options):  # noqa: F811
    with closing(sqlite3.connect(tmp_path / "db")) as database, database:
        database.execute("create table t (n, filler)")
        database.executemany("insert into t values (?, ?)", [(n, "x" * 99) for n in range(9000)])
    files = {**FILES, "db": (tmp_path / "db").read_bytes()}
    for name, data in files.items():
        distant_server.put("b", f"top/{name}", data)
    cache = str(tmp_path / "cache")
    with mounted("gs://b/top", point, *options, TFFS_CACHE_DIR=cache, **SMALL_CACHES):
        assert output_of("ls", "-lR", point).count(b"\n-rw-r--r--") == len(files)
        found = output_of("find", point, "-type", "f", "-printf", r"%P\n").decode().splitlines()
        assert sorted(found) == sorted(files)
        output_of("cp", "-r", point, tmp_path / "copy")
        assert {name: (tmp_path / "copy" / name).read_bytes() for name in files} == files
        assert zipfile.is_zipfile(shutil.make_archive(tmp_path / "all", "zip", point))
        with tarfile.open(fileobj=io.BytesIO(output_of("tar", "-cC", point, "."))) as archive:
            assert {name: archive.extractfile(f"./{name}").read() for name in files} == files
        name, data = max(files.items(), key=lambda item: len(item[1]))
        with open(point / name, "rb") as file:
            assert mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)[::4099] == data[::4099]
        with closing(sqlite3.connect(point / "db")) as database:
            assert database.execute("select sum(n) from t").fetchone() == (sum(range(9000)),)


def test_every_write_is_refused(server, point):
    server.put("b", "f", b"data")
    file = point / "f"
    with mounted("gs://b", point):
        for change in (
            lambda: open(file, "r+b"),  # noqa: SIM115
            (point / "new").touch,
            (point / "new").mkdir,
            file.unlink,
            lambda: file.rename(point / "new"),
            lambda: file.chmod(0o600),
            lambda: os.truncate(file, 0),
        ):
            with pytest.raises(OSError) as caught:
                change()
            assert caught.value.errno == errno.EROFS
    assert server.names("b") == ["f"]


def test_an_open_is_fresh_and_a_handle_or_map_keeps_its_version(server, point):
    file = point / "f"
    server.put("b", "f", b"old")
    with mounted("gs://b", point), open(file, "rb", buffering=0) as old:
        view = mmap.mmap(old.fileno(), 0, access=mmap.ACCESS_READ)
        for data in (b"new", b"longer", b""):
            server.put("b", "f", data)
            assert file.read_bytes() == data
            assert view[:] == os.pread(old.fileno(), 99, 0) == b"old"
        assert not (point / "later").exists()
        server.put("b", "later", b"here")
        assert (point / "later").read_bytes() == b"here"
        server.delete("b", "f")
        with pytest.raises(FileNotFoundError):
            file.read_bytes()


def test_a_denial_and_an_outage_are_told_apart_from_absence(server, point):
    server.put("b", "f", b"data")
    with mounted("gs://b", point, GCS_RETRY_CONFIG_MAX_RETRIES="0") as process:
        for status, number in ((403, errno.EACCES), (503, errno.EIO)):
            server.inject(Fault.status(status), times=None)
            with pytest.raises(OSError) as caught:
                (point / "f").read_bytes()
            assert caught.value.errno == number
            assert str(status) in process.stderr.readline()
            server.clear_faults()
        assert (point / "f").read_bytes() == b"data"


@pytest.mark.parametrize("size", [4096, 100_000, 4 * MIB])
def test_a_stream_takes_few_requests(server, point, size):
    data = random.Random(0).randbytes(32 * MIB)
    server.put("b", "f", data)
    with mounted("gs://b", point), open(point / "f", "rb", buffering=0) as file:
        assert b"".join(iter(lambda: file.read(size), b"")) == data
    assert len(server.requests) < 50
    assert sum(request.bytes_out for request in server.requests) < 1.05 * len(data)


@pytest.mark.parametrize("is_damaged", [False, True])
def test_programs_that_read_one_file_at_once_share_a_checked_stream(server, point, is_damaged):
    data = random.Random(0).randbytes(32 * MIB)
    server.put("b", "f", data)
    server.inject(Fault.flip_reply_bit(), kind="read", skip=6, times=int(is_damaged))
    with mounted("gs://b", point), ExitStack() as stack:
        files = [stack.enter_context(open(point / "f", "rb")) for _ in range(4)]
        runs = [subprocess.Popen("md5sum", stdin=file, stdout=subprocess.PIPE) for file in files]
        sums = {run.communicate(timeout=60)[0] for run in runs}
    right = subprocess.run("md5sum", input=data, capture_output=True).stdout
    assert sums == {b"" if is_damaged else right}
    assert len(server.requests) < 50


def test_a_file_is_checked_though_another_program_has_read_its_ends(server, point):
    data = random.Random(0).randbytes(20 * MIB + 77)
    server.put("b", "f", data)
    with mounted("gs://b", point), open(point / "f", "rb", buffering=0) as other:
        for at in (0, len(data) - 100):
            assert os.pread(other.fileno(), 100, at) == data[at : at + 100]
        server.inject(Fault.flip_reply_bit(), kind="read", skip=3)
        with pytest.raises(OSError, match="Input/output error"):
            (point / "f").read_bytes()
        assert (point / "f").read_bytes() == data


def test_a_snapshot_asks_only_for_missing_bytes_and_shares_them(server, point, tmp_path):
    for name, data in FILES.items():
        server.put("b", name, data)
    for is_warm in (False, True):
        with mounted("gs://b", point, "--snapshot", TFFS_CACHE_DIR=str(tmp_path / "cache")):
            server.requests.clear()
            with ThreadPoolExecutor(4) as pool:
                read = pool.map(lambda name: (point / name).read_bytes(), FILES)
            assert list(read) == list(FILES.values())
            assert not (point / "missing").exists()
            assert {request.kind for request in server.requests} == (set() if is_warm else {"read"})


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
@pytest.mark.parametrize("options", [[], ["--allow-other"]], ids=str)
def test_other_users_can_read_only_if_asked(server, point, options):
    server.put("b", "f", b"data")
    with mounted("gs://b", point, *options):
        other = subprocess.run(["cat", "f"], cwd=point, user=65534, capture_output=True)
    assert other.stdout == (b"data" if options else b"")


@contextmanager
def hangups(handler):
    """A child inherits whether they are ignored."""
    old = signal.signal(signal.SIGHUP, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGHUP, old)


def test_it_outlives_its_terminal_under_nohup(server, point):
    server.put("b", "f", b"data")
    with hangups(signal.SIG_IGN), mounted("gs://b", point) as process:
        process.send_signal(signal.SIGHUP)
        assert (point / "f").read_bytes() == b"data"
        assert process.poll() is None


@pytest.mark.parametrize("options", [[], ["--snapshot"]], ids=str)
def test_a_listed_encoded_object_has_its_decoded_size(distant_server, point, tmp_path, options):  # noqa: F811
    data = b"a line\n" * 500_000
    distant_server.put("b", "text", gzip.compress(data), content_encoding="gzip")
    with mounted("gs://b", point, *options, TFFS_CACHE_DIR=str(tmp_path / "cache")):
        for _ in range(2):
            assert [entry.stat().st_size for entry in os.scandir(point)] == [len(data)]
            assert (point / "text").read_bytes() == data


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, "unmount"])
def test_it_ends_cleanly(server, point, ending):
    server.put("b", "f", b"data")
    with hangups(signal.SIG_DFL), mounted("gs://b", point) as process:
        if ending == "unmount":
            output_of("fusermount3", "-u", point)
        else:
            with pytest.raises(OSError), open(point / "f", "rb", buffering=0) as file:
                process.send_signal(ending)  # A file that is open does not hold it up.
                process.wait(60)
                file.read()
        assert (process.wait(60), process.stderr.read()) == (0, "")
        assert os.listdir(point) == []


def refusal(*arguments):
    result = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, timeout=60)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    return result.stderr


def test_a_mount_point_that_will_not_do_gets_its_remedy(server, point, tmp_path):
    assert f"mkdir -p '{point}'" in refusal("gs://b", point)
    with mounted("gs://b", point) as process:
        assert "in use by another mount" in refusal("gs://b", point)
        assert "not empty" in refusal("gs://b", tmp_path)
        process.kill()
        process.wait()
        assert f"killed is still here; run fusermount3 -u '{point}'" in refusal("gs://b", point)
    assert "wait for itself" in refusal(tmp_path, point)
    assert "gs://b/missing" in refusal("gs://b/missing", point)


def test_without_the_library_the_error_says_what_to_install(server, tmp_path):
    code = "import sys; sys.modules['pyfuse3'] = None; from tffs._cli import main; exit(main())"
    command = [sys.executable, "-c", code, "mount", "gs://b", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1 and "[mount]" in result.stderr


@pytest.mark.parametrize("is_first_damaged", [True, False], ids=["at first", "the second time"])
def test_a_whole_read_is_checked_though_the_kernel_dropped_pages(server, point, is_first_damaged):
    data = random.Random(0).randbytes(9 * MIB)
    server.put("b", "f", data)

    def read_twice():
        server.inject(Fault.flip_reply_bit(), kind="read", times=int(is_first_damaged))
        with open(point / "f", "rb", buffering=0) as file:
            file.read(4 * MIB if is_first_damaged else len(data))
            os.posix_fadvise(file.fileno(), 2 * MIB, MIB, os.POSIX_FADV_DONTNEED)
        server.inject(Fault.flip_reply_bit(), kind="read", skip=1, times=int(not is_first_damaged))
        (point / "f").read_bytes()

    with mounted("gs://b", point, GCS_READ_CACHE_MAX_SIZE_MB="0"):
        with pytest.raises(OSError, match="Input/output error"):
            read_twice()
        assert (point / "f").read_bytes() == data
