"""s3:// through the real s3fs, against moto on loopback."""

import random
import threading

import pytest
from fsspec.implementations.dirfs import DirFileSystem

import tffs
from tffs import Code, gfile

s3fs = pytest.importorskip("s3fs")
moto_server = pytest.importorskip("moto.server")
serving = pytest.importorskip("werkzeug.serving")

MIB = 1 << 20
DATA = random.Random(0).randbytes(12 * MIB)


class S3:
    """moto, with a record of its downloads and a hook before each request."""

    def __init__(self):
        self._app = moto_server.DomainDispatcherApplication(moto_server.create_backend_app)
        self.ranges, self.before = [], lambda method, start: None

    def __call__(self, environ, start_response):
        first, _, last = environ.get("HTTP_RANGE", "").removeprefix("bytes=").partition("-")
        if first:
            self.ranges.append(int(last) + 1 - int(first))
        self.before(environ["REQUEST_METHOD"], int(first or 0))
        return self._app(environ, start_response)


@pytest.fixture(scope="module")
def running():
    s3 = S3()
    server = serving.make_server("127.0.0.1", 0, s3, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    s3.url = f"http://127.0.0.1:{server.server_port}"
    yield s3
    server.shutdown()


@pytest.fixture
def s3(running, env, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    options = {"key": "k", "secret": "s", "endpoint_url": running.url}
    running.before = lambda method, start: None
    running.rival = s3fs.S3FileSystem(**options, use_listings_cache=False)
    running.rival.makedirs("bucket", exist_ok=True)
    running.rival.pipe("bucket/k", DATA)
    running.ranges.clear()
    env.register_file_system("s3", s3fs.S3FileSystem(**options)).raise_if_error()
    return running


def stream():
    with gfile.GFile("s3://bucket/k", "rb") as file:
        return b"".join(iter(lambda: file.read(MIB), b""))


def test_ranges_are_read_ahead_in_parallel_and_only_once(s3):
    together = threading.Barrier(4, timeout=30)
    s3.before = lambda method, start: 3 * MIB <= start < 7 * MIB and together.wait()
    assert stream() == DATA
    assert not together.broken and sum(s3.ranges) == len(DATA)
    s3.ranges.clear()
    assert stream() == DATA
    assert s3.ranges == []


def test_an_overwrite_is_seen_by_an_open_and_aborts_a_handle(s3, env):
    with env.new_random_access_file("s3://bucket/k").value as file:
        assert file.read(0, 10).data == DATA[:10]
        s3.rival.pipe("bucket/k", DATA[::-1])
        assert file.read(9 * MIB, 10).status.code == Code.ABORTED
    assert stream() == DATA[::-1]


@pytest.mark.parametrize("path", ["s3://bucket/log", "dir://log"])
def test_an_append_never_replaces_a_rivals(s3, env, path):
    env.register_file_system("dir", DirFileSystem("bucket", s3.rival)).raise_if_error()

    def rival_appends(method, start):
        if method == "PUT":
            s3.before = lambda method, start: None
            s3.rival.pipe("bucket/log", b"one,rival,")

    s3.rival.pipe("bucket/log", b"one,")
    s3.before = rival_appends
    for code in (Code.ABORTED, Code.OK):
        file = env.new_appendable_file(path).value
        file.append(b"two,").raise_if_error()
        assert file.close().code == code
    assert s3.rival.cat("bucket/log") == b"one,rival,two,"


def test_prefetch_hides_no_write_of_this_process(s3, env):
    s3.rival.pipe({"bucket/a": b"a", "bucket/b": b"b"})
    found = []
    for path in tffs.prefetch(["s3://bucket/a", "s3://bucket/b"]):
        found.append(env.read_file(path).value)
        env.write_file("s3://bucket/b", b"new").raise_if_error()
    assert found == [b"a", b"new"]
