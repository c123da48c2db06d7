import random

import pytest

import tffs
from tffs_gcs import GcsFileSystem


@pytest.fixture(autouse=True)
def cache_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("TFFS_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TFFS_CACHE_SIZE", "1G")
    # A busy test machine must not pass for a stalled server, or the counts would vary.
    monkeypatch.setattr("tffs._read.fetcher._MIN_PATIENCE_SECONDS", 60)
    return tmp_path / "cache"


@pytest.fixture
def anew(server, clock, monkeypatch):
    """Makes a default Env that knows only what is on disk, as a new process would."""
    made = []

    def make(**settings):
        while made:
            made.pop().close()
        made.append(env := tffs.Env(clock=clock))
        env.register_file_system(
            "gs", GcsFileSystem(clock=clock, **settings), True
        ).raise_if_error()
        monkeypatch.setattr("tffs._env._default", env)
        return env

    yield make
    for env in made:
        env.close()


@pytest.fixture
def traffic(server):
    """Gives the number of requests, and the object bytes downloaded, since it was last called."""

    def take():
        records = server.requests[:]
        del server.requests[: len(records)]
        reads = (r for r in records if r.kind == "read" and r.status < 300)
        return len(records), sum(r.bytes_out for r in reads)

    return take


@pytest.fixture(scope="session")
def noise():
    data = random.Random(0).randbytes(20 << 20)
    return lambda size, start=0: data[start : start + size]
