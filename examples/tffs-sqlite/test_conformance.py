"""All that a plugin's author writes to get tffs's conformance suite."""

import pytest
from tffs_sqlite import SqliteFileSystem

from tffs_fakes.conformance import ConformanceSuite


class TestSqlite(ConformanceSuite):
    @pytest.fixture
    def filesystem(self, tmp_path):
        return SqliteFileSystem(str(tmp_path / "files.db"))

    @pytest.fixture
    def root(self):
        return "sqlite://"
