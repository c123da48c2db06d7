"""S3 on loopback: moto, with dummy credentials, a record of requests and a hook before each.

Import the fixture into a test module or conftest: `from support.s3 import s3  # noqa: F401`.
"""

import functools
import logging
import threading
from typing import NamedTuple
from urllib.parse import parse_qs, unquote

import pytest


class Request(NamedTuple):
    method: str
    bucket: str
    key: str
    query: dict
    range: tuple | None
    """The first byte asked for, and the one after the last."""

    @property
    def is_listing(self):
        return self.method == "GET" and bool(self.bucket) and not self.key


class S3Server:
    """`put`, `get`, `delete`, `names` and `contents` reach the store without a request.

    `before(request)` runs on the server's thread. It may wait, play a rival, or return
    `(status, code)`, such as `(403, "AccessDenied")`, to answer in moto's place.
    """

    def __init__(self):
        from moto.server import DomainDispatcherApplication, create_backend_app
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._app = DomainDispatcherApplication(create_backend_app)
        self._app.get_backend_for_host = lambda host: "s3"
        # S3 checks a precondition and writes in one step. moto takes two, and has no lock.
        self._lock = threading.RLock()
        self._server = make_server("127.0.0.1", 0, self._serve, threaded=True)
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.options = {"key": "k", "secret": "s", "endpoint_url": self.url}
        """For `s3fs.S3FileSystem`."""
        self.environ = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": "k",
            "AWS_SECRET_ACCESS_KEY": "s",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": "/dev/null",
            "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
        }
        """With these, `s3://` needs no registration, in other processes too."""
        self.reset()

    @property
    def _backend(self):
        from moto.core import DEFAULT_ACCOUNT_ID
        from moto.s3.models import s3_backends

        return s3_backends[DEFAULT_ACCOUNT_ID]["aws"]

    def reset(self):
        """Leave only the empty bucket `bucket`."""
        with self._lock:
            self.requests, self.before = [], lambda request: None
            self._backend.reset()
            self.create_bucket("bucket")

    def create_bucket(self, bucket):
        self._backend.create_bucket(bucket, "us-east-1")

    def buckets(self):
        return sorted(self._backend.buckets)

    def put(self, bucket, key, data):
        with self._lock:
            self._backend.put_object(bucket, key, data)

    def get(self, bucket, key):
        """None if there is no such key."""
        with self._lock:
            found = self._backend.get_object(bucket, key)
            return None if found is None else found.value

    def delete(self, bucket, key):
        with self._lock:
            self._backend.delete_object(bucket, key)

    def names(self, bucket):
        with self._lock:
            return sorted(self._backend.get_bucket(bucket).keys)

    def contents(self, bucket):
        with self._lock:
            return {key: self.get(bucket, key) for key in self.names(bucket)}

    def _serve(self, environ, start_response):
        path, _, query = environ["RAW_URI"].partition("?")
        bucket, _, key = unquote(path)[1:].partition("/")
        first, _, last = environ.get("HTTP_RANGE", "").removeprefix("bytes=").partition("-")
        span = (int(first), int(last) + 1) if first and last else None
        fields = {name: values[0] for name, values in parse_qs(query, True).items()}
        request = Request(environ["REQUEST_METHOD"], bucket, key, fields, span)
        self.requests.append(request)
        answer = self.before(request)
        if isinstance(answer, tuple):
            status, code = answer
            environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
            start_response(f"{status} {code}", [("Content-Type", "application/xml")])
            body = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()
            # No answer to HEAD has a body. aiohttp rejects one, if it comes with the headers.
            return [] if request.method == "HEAD" else [body]
        with self._lock:
            return self._app(environ, start_response)


@functools.cache
def running():
    """The one server of this process, since moto keeps its objects in global variables."""
    return S3Server()


@pytest.fixture
def s3(monkeypatch):
    """The server with the empty bucket `bucket`, and the variables that lead `s3://` to it."""
    pytest.importorskip("s3fs")
    pytest.importorskip("moto.server")
    server = running()
    server.reset()
    for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.delenv(name, raising=False)
    for name, value in server.environ.items():
        monkeypatch.setenv(name, value)
    yield server
    server.before = lambda request: None
