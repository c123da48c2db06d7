"""A fake GCS with its own clock, and clients that each have a token that can be refreshed."""

import itertools
import random
from contextlib import ExitStack

from google.auth import credentials, exceptions

from tffs.errors import OpError
from tffs_fakes import FakeGcsServer, NowSecondsEnv
from tffs_gcs import GcsFileSystem

KIB, MIB = 1 << 10, 1 << 20
PART = 5 * MIB  # The smallest that GCS takes.
NOISE = random.Random(0).randbytes(2 * PART + KIB)
# Quirks of a server that does not repeat its first answer, as GCS does not after two minutes.
FORGETFUL = {"idempotency_tokens": False, "repeated_parts_finish_status": 404}


def use_parts_of(monkeypatch, size):
    monkeypatch.setattr("tffs_gcs._write.upload.FIRST_PART_BYTES", size)


def is_temporary(name):
    return name.rpartition("/")[2].startswith(".tffs-tmp-")


def write(fs, path, data, mode="overwrite"):
    writer = fs.open_write(path, mode)
    try:
        writer.write(data)
    except OpError:
        writer.abort()
        raise
    writer.close()


def outcome_of(action):
    """What `action` returns, or its error."""
    try:
        return action()
    except OpError as error:
        return error


class Login(credentials.Credentials):
    """Each refresh makes a new token, `<user>-<number>`, and grants it on the server."""

    def __init__(self, server, user, role, prefix):
        super().__init__()
        self.user = user
        self.is_revoked = False
        self._grant = lambda token: server.grant(token, role, prefix=prefix)
        self._numbers = itertools.count()

    def refresh(self, request):
        if self.is_revoked:
            raise exceptions.RefreshError("the login was revoked")
        token = f"{self.user}-{next(self._numbers)}"
        self._grant(token)
        self.token = token

    def sent(self, record):
        return record.headers.get("authorization", "").startswith(f"Bearer {self.user}-")


class Site(ExitStack):
    """Has the bucket `b`, made with `options`."""

    def __init__(self, files=(), quirks=None, **options):
        super().__init__()
        self.clock = NowSecondsEnv()
        self.server = self.enter_context(FakeGcsServer(quirks=quirks, clock=self.clock))
        self.server.create_bucket("b", **options)
        self.logins = []
        self.put(dict(files))

    def client(self, role="user", prefix="", **settings):
        self.logins.append(Login(self.server, f"user{len(self.logins)}", role, prefix))
        settings.setdefault("credentials", self.logins[-1])
        fs = GcsFileSystem(endpoint=self.server.url, clock=self.clock, **settings)
        self.callback(fs.close)
        return fs

    def put(self, files):
        for name, data in files.items():
            self.server.put("b", name, data)

    def files(self):
        """The contents of each object that is not temporary."""
        names = self.server.names("b")
        return {name: self.server.get("b", name) for name in names if not is_temporary(name)}

    def temporaries(self):
        return list(filter(is_temporary, self.server.names("b")))

    def leftovers(self):
        return [*self.temporaries(), *self.server.open_uploads]

    def kinds(self):
        return [record.kind for record in self.server.requests]
