"""The suite itself fails a plugin that is wrong, or that declares what it is not."""

import pytest

pytest_plugins = ["pytester"]

TEMPLATE = """
import pytest
from tffs import errors
from tffs_fakes.conformance import Capabilities, ConformanceSuite
from tffs_ram import RamFileSystem

class Plugin(RamFileSystem):
    {flaw}

class TestPlugin(ConformanceSuite):
    capabilities = Capabilities({declared})

    @pytest.fixture
    def filesystem(self):
        return Plugin()

    @pytest.fixture
    def root(self):
        return "mine://"
"""

FLAWS = {
    "append_overwrites": "def open_write(s, p, mode): "
    "return super().open_write(p, mode.replace('append', 'overwrite'))",
    "delete_dir_is_recursive": "def delete_dir(s, p): s.list_dir(p); s.delete_recursively(p)",
    "rename_onto_itself_deletes": "def rename_file(s, a, b, **k): "
    "s.copy_file(a, b, **k); s.delete_file(a)",
    "names_are_decoded": "def canonical(s, p): return super().canonical(p.replace('%2F', '/'))",
}


@pytest.mark.parametrize(
    ("flaw", "declared"),
    [
        *(pytest.param(flaw, "", id=name) for name, flaw in FLAWS.items()),
        ("pass", "implicit_parents=True"),
        ("pass", "implicit_parents=True, vanishing_directories=True"),
        ("pass", "shared_names=True"),
        ("pass", "unchecked_create_dir=True"),
        ("pass", "literal_names=True"),
        ("pass", "writes_in_place=True"),
    ],
)
def test_it_notices(pytester, flaw, declared):
    pytester.makepyfile(TEMPLATE.format(flaw=flaw, declared=declared))
    result = pytester.runpytest_inprocess("-qx", "--tb=no", "-p", "no:cacheprovider")
    assert result.parseoutcomes().get("failed") == 1
