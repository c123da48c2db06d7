"""fsspec's own tests, on GCS, ram and an outside plugin."""

import importlib
import pathlib
import posixpath

import fsspec
import pytest
from fsspec.tests import abstract
from support.fsspec_state import registered

EXAMPLE_PLUGIN = pathlib.Path(__file__).parents[2] / "examples" / "tffs-sqlite"


class Fixtures(abstract.AbstractFixtures):
    @pytest.fixture(params=["gs", "ram", "sqlite"])
    def fs(self, request, env, tmp_path_factory, monkeypatch):
        if request.param == "gs":
            yield request.getfixturevalue("gs")
            return
        if request.param == "sqlite":
            monkeypatch.syspath_prepend(EXAMPLE_PLUGIN)
            database = tmp_path_factory.mktemp("sqlite") / "files.db"
            plugin = importlib.import_module("tffs_sqlite").SqliteFileSystem(str(database))
            env.register_file_system("sqlite", plugin, replace=True).raise_if_error()
        with registered(request.param):
            fs = fsspec.filesystem(request.param)
            fs.mkdir("b")
            yield fs

    @pytest.fixture
    def supports_empty_directories(self, request, fs):
        """These two empty a directory that only came with its files, which a bucket then lacks."""
        return "gs" not in fs.protocol or "with_same_name_prefix" not in request.node.name

    @pytest.fixture
    def fs_path(self):
        return "b"

    @pytest.fixture
    def fs_join(self):
        return posixpath.join


class TestCopy(abstract.AbstractCopyTests, Fixtures):
    pass


class TestGet(abstract.AbstractGetTests, Fixtures):
    pass


class TestPut(abstract.AbstractPutTests, Fixtures):
    pass


class TestOpen(abstract.AbstractOpenTests, Fixtures):
    pass


class TestPipe(abstract.AbstractPipeTests, Fixtures):
    pass
