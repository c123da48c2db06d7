import pytest


@pytest.fixture(params=["local", "ram", "gs"])
def root(request, env, tmp_path):
    """An empty directory on each kind of store."""
    if request.param == "gs":
        request.getfixturevalue("server")
    path = {"local": f"{tmp_path}/root", "ram": "ram://root", "gs": "gs://b/root"}[request.param]
    env.create_dir(path).raise_if_error()
    return path


@pytest.fixture(params=["ram", "gs"])
def old(request, env):
    """A file that holds `old`, on each store where a write appears whole or not at all."""
    if request.param == "gs":
        request.getfixturevalue("server")
    path = {"ram": "ram://k", "gs": "gs://b/k"}[request.param]
    env.write_file(path, b"old").raise_if_error()
    return path
