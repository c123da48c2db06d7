"""The example plugin, found through its own entry point as if it were installed."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tffs import Code

EXAMPLE = Path(__file__).parents[2] / "examples/tffs-sqlite"

EVERY_DOOR = """
import fsspec, tffs
from tffs import gfile

gfile.makedirs("sqlite://d")
with gfile.GFile("sqlite://d/f", "w") as file:
    file.write("one")
tffs.fsspec.register("sqlite")
with fsspec.open("sqlite://d/f", "a") as file:
    file.write("two")
assert tffs.Env.default().read_file("sqlite://d/f").value == b"onetwo"
"""


@pytest.fixture
def python(tmp_path):
    """Runs Python where the example is installed, and gives its output."""
    table = r'\[project.entry-points."(.*)"\]\n(\w+) = "(.*)"'
    group, scheme, target = re.search(table, (EXAMPLE / "pyproject.toml").read_text()).groups()
    info = tmp_path / "tffs_sqlite-0.1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: tffs-sqlite\nVersion: 0.1.0\n")
    (info / "entry_points.txt").write_text(f"[{group}]\n{scheme} = {target}\n")
    environ = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join([str(tmp_path), str(EXAMPLE)]),
        "TFFS_SQLITE_DATABASE": str(tmp_path / "files.db"),
    }
    return lambda *arguments: subprocess.check_output(
        [sys.executable, *arguments], env=environ, cwd=tmp_path, text=True
    )


@pytest.fixture
def plugin(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    from tffs_sqlite import SqliteFileSystem

    return SqliteFileSystem


def test_it_passes_the_conformance_suite(python):
    output = python("-m", "pytest", "-q", "-p", "no:cacheprovider", EXAMPLE / "test_conformance.py")
    assert re.search(r"^\d{3} passed in ", output, re.MULTILINE)


def test_it_works_through_every_front_door(python, tmp_path):
    python("-c", EVERY_DOOR)
    assert python("-m", "tffs", "cat", "sqlite://d/f") == "onetwo"
    python("-m", "tffs", "cp", "-r", "sqlite://d", "copy")
    assert (tmp_path / "copy/f").read_text() == "onetwo"


def test_it_uses_only_public_names():
    assert not re.search(r"tffs[\w.]*\._|import _", (EXAMPLE / "tffs_sqlite.py").read_text())


def test_its_cache_saves_fetches_and_hides_no_write(env, plugin, tmp_path):
    database = str(tmp_path / "files.db")
    env.register_file_system("sqlite", plugin(database), replace=True).raise_if_error()
    env.write_file("sqlite://f", bytes(600_000)).raise_if_error()
    for _ in range(2):
        assert env.read_file("sqlite://f").value == bytes(600_000)
    assert env.get_counters()["cache_bytes_fetched"] == 600_000

    with env.new_random_access_file("sqlite://f").value as old:
        plugin(database).write_whole("sqlite://f", [b"new"])
        assert env.read_file("sqlite://f").value == b"new"
        env.flush_caches()
        assert old.read(0, 3).status.code == Code.ABORTED
