"""The test kit, as a user's own pytest run sees it."""

import re
from pathlib import Path

import pytest

pytest_plugins = ["pytester"]

APP = """
import fsspec, tffs
from tffs_ram import RamFileSystem

ENV = tffs.Env.default()
ENV.write_file("ram://before", b"").raise_if_error()
ENV.register_file_system("mine", RamFileSystem()).raise_if_error()
FS = fsspec.filesystem("tfgs")
FS_WITH_OPTIONS = fsspec.filesystem("tfgs", project="p")
GCSFS = fsspec.filesystem("gs", token="anon")
"""

ISOLATION = """
import importlib, os, threading
import fsspec, pytest, tffs
from app import ENV, FS, FS_WITH_OPTIONS, GCSFS

def state():
    environ = {k: v for k, v in os.environ.items() if k != "PYTEST_CURRENT_TEST"}
    kept = fsspec.filesystem("gs", token="anon"), fsspec.filesystem("tfgs")
    return environ, dict(fsspec.registry), kept, [id(fs) for fs in kept], dict(vars(ENV))

BEFORE = state()

@pytest.mark.parametrize("turn", ["a", "b", "c"])
def test_each_starts_afresh(turn, fake_gcs, fake_bucket, fake_env, fake_clock, monkeypatch):
    monkeypatch.setenv("TFFS_GCS_REVALIDATE_AFTER", "1000")
    assert fake_env is ENV is tffs.Env.default()
    assert (fake_gcs.requests, ENV.now_seconds()) == ([], 1)
    assert ENV.get_children("ram://").value == []
    assert ENV.is_directory("mine://").ok
    assert ENV.register_file_system("added", fsspec.filesystem("memory")).ok
    fake_gcs.put("test-bucket", "same", turn.encode())
    fake_gcs.put("test-bucket", turn, b"")
    assert ENV.read_file(f"{fake_bucket}/same").value == turn.encode()
    for fs in (FS, FS_WITH_OPTIONS, GCSFS):
        assert sorted(fs.ls(fake_bucket)) == [f"test-bucket/{turn}", "test-bucket/same"]
        assert fs.cat_file(f"{fake_bucket}/same") == turn.encode()
    ENV.write_file("ram://during", b"").raise_if_error()
    fake_clock.advance(10)
    fake_gcs.inject(importlib.import_module("tffs_fakes").Fault.status(403), times=None)

@pytest.mark.xfail(strict=True, raises=KeyError)
def test_a_failure_cleans_up_too(fake_bucket):
    raise KeyError

def test_afterwards_all_is_as_before():
    assert state() == BEFORE
    assert ENV.get_children("ram://").value == ["before"]
    assert ENV.now_seconds() > 10**9
    assert not GCSFS.dircache
"""

EVERY_CLIENT = """
import subprocess, sys
import fsspec, tffs
from google.cloud import storage
from tffs import gfile

def test_every_client(fake_gcs, fake_bucket):
    with gfile.GFile(f"{fake_bucket}/f", "w") as file:
        file.write("data")
    assert fake_gcs.get("test-bucket", "f") == b"data"
    assert tffs.Env.default().read_file(f"{fake_bucket}/f").value == b"data"
    for scheme in ("gs", "gcs"):
        assert isinstance(fsspec.filesystem(scheme), tffs.fsspec.TffsFileSystem)
        assert fsspec.open(f"{scheme}://test-bucket/f").open().read() == b"data"
    assert storage.Client().bucket("test-bucket").blob("f").download_as_bytes() == b"data"
    code = "import fsspec; fs = fsspec.filesystem('gs'); print(type(fs), fs.cat('test-bucket/f'))"
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "tffs" in output and "b'data'" in output
"""

UNUSED = """
import sys

def test_unused(pytestconfig):
    assert pytestconfig.pluginmanager.has_plugin("tffs")
    loaded = {name for name in sys.modules if name.startswith("tffs")}
    assert loaded == {"tffs_fakes", "tffs_fakes.pytest_plugin"}
"""


@pytest.fixture
def run(pytester):
    def run(tests):
        pytester.makepyfile(app=APP, test_user=tests)
        return pytester.runpytest_subprocess("-p", "no:cacheprovider", timeout=120)

    return run


def test_it_loads_nothing_when_unused(run):
    run(UNUSED).assert_outcomes(passed=1, warnings=0)


def test_every_client_sees_the_bucket(run):
    run(EVERY_CLIENT).assert_outcomes(passed=1)


def test_no_state_leaks(run):
    run(ISOLATION).assert_outcomes(passed=4, xfailed=1)


def test_the_manuals_tests_pass(run):
    page = (Path(__file__).parents[2] / "docs/testing.md").read_text()
    code = "\n".join(re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE))
    assert "def test_" in code
    run(code).assert_outcomes(passed=code.count("def test_"))


@pytest.mark.parametrize("is_configured", [True, False])
def test_the_users_disk_cache_is_never_touched(pytester, monkeypatch, tmp_path, is_configured):
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda name: str(tmp_path))
    if is_configured:
        monkeypatch.setenv("TFFS_CACHE_DIR", str(tmp_path))
    pytester.makepyfile("""
        import pytest, tffs

        def test_reads(fake_gcs, fake_bucket, fake_env):
            fake_gcs.put("test-bucket", "k", b"data")
            assert fake_env.read_file(f"{fake_bucket}/k").value == b"data"
            with open(tffs.local_path(f"{fake_bucket}/k")) as file:
                assert file.read() == "data"

        @pytest.fixture
        def own_cache(monkeypatch, tmp_path):
            monkeypatch.setenv("TFFS_CACHE_DIR", str(tmp_path))

        def test_a_cache_of_its_own(own_cache, fake_gcs, fake_env):
            fake_gcs.put("b", "k", b"data")
            assert fake_env.read_file("gs://b/k").value == b"data"
            assert fake_env.get_counters()["disk_bytes_written"] == 4
    """)
    pytester.runpytest_inprocess().assert_outcomes(passed=2)
    assert list(tmp_path.iterdir()) == []
