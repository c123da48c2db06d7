"""The class that a plugin's author subclasses."""

from __future__ import annotations

import uuid
from collections.abc import Iterator

import pytest

from tffs import Env, FileSystem
from tffs_fakes.conformance._contents import ReadingTests, WritingTests
from tffs_fakes.conformance._names import GlobTests, NameTests
from tffs_fakes.conformance._site import Capabilities, Site
from tffs_fakes.conformance._table import TableTests
from tffs_fakes.conformance._trees import MovingTests, TreeTests


class ConformanceSuite(
    TableTests, ReadingTests, WritingTests, MovingTests, TreeTests, NameTests, GlobTests
):
    """Subclass this as `Test...`, and define the fixtures `filesystem` and `root`."""

    capabilities = Capabilities()

    @pytest.fixture
    def filesystem(self) -> FileSystem:
        """The plugin to test. The suite closes it after each test."""
        raise NotImplementedError("define a fixture `filesystem` that gives your plugin")

    @pytest.fixture
    def root(self) -> str:
        """A directory, with its scheme. Each test makes and removes a new one below it."""
        raise NotImplementedError("define a fixture `root`, such as 'myscheme://tests'")

    @pytest.fixture
    def site(self, filesystem: FileSystem, root: str) -> Iterator[Site]:
        scheme = root.partition("://")[0] if "://" in root else "file"
        directory = f"{root.removesuffix('/')}/tffs-conformance-{uuid.uuid4().hex}"
        with Env() as env:
            env.register_file_system(scheme, filesystem, replace=True).raise_if_error()
            env.recursively_create_dir(directory).raise_if_error()
            yield Site(env, filesystem, directory, self.capabilities)
            env.delete_recursively(directory).status.raise_if_error()
