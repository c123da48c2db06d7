"""Real libraries on the fake GCS. None is given a URL that it would open with its own client."""

import fsspec
import pytest
from support.fsspec_state import registered


@pytest.fixture(autouse=True)
def fs(server, env):
    with registered("gs"):
        yield fsspec.filesystem("gs")


@pytest.fixture
def frame():
    pandas = pytest.importorskip("pandas")
    return pandas.DataFrame({"n": range(1000), "group": [f"g{n % 3}" for n in range(1000)]})
