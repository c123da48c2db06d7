"""Runs the manual's Python blocks, and checks its links and its reference pages."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tffs
from tffs_gcs import GcsFileSystem
from tffs_gcs._settings import _NUMBERS

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
# What a page's examples need beyond tffs itself.
OPTIONAL = ("dask", "distributed", "numpy", "pandas", "pyarrow", "xarray", "zarr")


def blocks_of(page):
    if page.name == "training.md":  # tests/training runs these.
        return []
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [*filter(blocks_of, PAGES)], ids=lambda page: page.name)
def test_examples_run(page, server, tmp_path):
    program = "\n".join(blocks_of(page))
    for library in set(re.findall(r"^(?:import|from) (\w+)", program, re.MULTILINE)) & {*OPTIONAL}:
        pytest.importorskip(library)
    server.create_bucket("my-bucket")
    script = tmp_path / "example.py"
    script.write_text(program)
    commands = [[sys.executable, script]]
    if re.search(r"^(def test_|class Test)", program, re.MULTILINE):
        commands.append([sys.executable, "-m", "pytest", "-q", script])
    for command in commands:
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert result.returncode == 0, result.stdout + result.stderr


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target)


def test_the_reference_has_every_public_name_and_setting():
    api, settings = ((ROOT / "docs" / name).read_text() for name in ("api.md", "settings.md"))
    methods = [name for name in vars(tffs.Env) if not name.startswith("_")]
    assert [n for n in [*tffs.__all__, *tffs.errors.__all__, *methods] if n not in api] == []
    arguments = inspect.signature(GcsFileSystem).parameters
    variables = [number.variable for number in _NUMBERS.values()]
    assert [n for n in [*arguments, *variables] if f"`{n}`" not in settings] == []
