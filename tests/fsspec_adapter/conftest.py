import fsspec
import pytest
from support.fsspec_state import registered
from support.plain_plugin import PlainFileSystem


@pytest.fixture
def gs(server, env):
    """The adapter on the fake GCS, which has the empty bucket `b`."""
    with registered("gs"):
        yield fsspec.filesystem("gs")


@pytest.fixture(params=["gs", "ram", "plain"])
def any_fs(request, env):
    """The adapter on each kind of plugin, with the empty directory `b`."""
    if request.param == "gs":
        yield request.getfixturevalue("gs")
        return
    env.register_file_system("plain", PlainFileSystem()).raise_if_error()
    with registered(request.param):
        fs = fsspec.filesystem(request.param)
        fs.mkdir("b")
        yield fs
