"""The test kit: pytest fixtures for code that uses GCS. See docs/testing.md.

pytest imports this in every run, so each fixture imports what it needs by itself.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from tffs import Env
    from tffs_fakes._clock import NowSecondsEnv
    from tffs_fakes.gcs import FakeGcsServer

__all__ = ["fake_bucket", "fake_clock", "fake_env", "fake_gcs"]

_BUCKET = "test-bucket"


@pytest.fixture
def fake_clock() -> NowSecondsEnv:
    """The clock of `fake_gcs` and `fake_env`. It moves by `advance` and by retries' backoff."""
    from tffs_fakes._clock import NowSecondsEnv

    return NowSecondsEnv()


@pytest.fixture
def fake_gcs(
    fake_clock: NowSecondsEnv,
    monkeypatch: pytest.MonkeyPatch,
    tmp_path_factory: pytest.TempPathFactory,
) -> Iterator[FakeGcsServer]:
    """A fake GCS that Env, gfile, fsspec, Google's client and subprocesses all use."""
    from tffs_fakes._redirect import (
        cache_of_its_own,
        fresh_default_env,
        fsspec_on_tffs,
        point_clients_at,
    )
    from tffs_fakes.gcs import FakeGcsServer

    with FakeGcsServer(clock=fake_clock) as server:
        point_clients_at(server.url, monkeypatch)
        with (
            cache_of_its_own(tmp_path_factory.getbasetemp(), monkeypatch),
            fresh_default_env(fake_clock),
            fsspec_on_tffs(),
        ):
            yield server


@pytest.fixture
def fake_bucket(fake_gcs: FakeGcsServer) -> str:
    """`gs://test-bucket`, an empty bucket on `fake_gcs`."""
    fake_gcs.create_bucket(_BUCKET)
    return f"gs://{_BUCKET}"


@pytest.fixture
def fake_env(fake_gcs: FakeGcsServer) -> Env:
    """`Env.default()`, which for this test has new plugins and caches, on `fake_clock`."""
    from tffs import Env

    return Env.default()
