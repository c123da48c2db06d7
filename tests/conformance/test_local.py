"""The conformance suite on the filesystems that need no server."""

import pytest
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFileSystem

from tffs_fakes.conformance import Capabilities, ConformanceSuite
from tffs_fsspec import FsspecFileSystem
from tffs_posix import PosixFileSystem
from tffs_ram import RamFileSystem


class TestPosix(ConformanceSuite):
    capabilities = Capabilities(writes_in_place=True)

    @pytest.fixture
    def filesystem(self):
        return PosixFileSystem()

    @pytest.fixture(params=["", "file://"], ids=["plain", "url"])
    def root(self, request, tmp_path_factory):
        return f"{request.param}{tmp_path_factory.getbasetemp()}"


class TestRam(ConformanceSuite):
    @pytest.fixture
    def filesystem(self):
        return RamFileSystem()

    @pytest.fixture
    def root(self):
        return "ram://"


class TestFsspecMemory(ConformanceSuite):
    capabilities = Capabilities(
        implicit_parents=True, vanishing_directories=True, literal_names=True
    )

    @pytest.fixture
    def filesystem(self, monkeypatch):
        monkeypatch.setattr(MemoryFileSystem, "store", {})
        monkeypatch.setattr(MemoryFileSystem, "pseudo_dirs", [""])
        return FsspecFileSystem("memory")

    @pytest.fixture
    def root(self):
        return "memory://"


class TestFsspecDisk(ConformanceSuite):
    @pytest.fixture
    def filesystem(self):
        return FsspecFileSystem(LocalFileSystem())

    @pytest.fixture
    def root(self, tmp_path_factory):
        return f"disk://{tmp_path_factory.getbasetemp()}"
