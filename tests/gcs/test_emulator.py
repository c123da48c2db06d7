"""Against a server that we did not write, which ignores preconditions and lacks newer calls."""

import socket

import pytest

from tffs import Code

emulator = pytest.importorskip("gcp_storage_emulator.server")


@pytest.fixture
def server(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with emulator.create_server("127.0.0.1", port, in_memory=True, default_bucket="b"):
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{port}")
        yield


@pytest.mark.parametrize("size", [0, 1, 300_000, 20 << 20])
def test_write_read_and_overwrite(server, env, gcs, noise, size):
    fs = gcs()
    for data in (noise(size), noise(size)[::-1], b"\r\n" * (size // 2) + b"\r"):
        env.write_file("gs://b/d/a b#?é", data).raise_if_error()
        assert env.read_file("gs://b/d/a b#?é").value == data
        assert env.stat("gs://b/d/a b#?é").value.length == len(data)
        for start, end in ((-5, None), (size // 2, size // 2 + 9), (size + 70_000, None)):
            fs.flush_caches()
            assert fs.read_file("gs://b/d/a b#?é", start, end) == data[start:end]


def test_append_and_flush(server, env):
    for piece in (b"one", b"two"):
        with env.new_appendable_file("gs://b/log").value as file:
            assert file.append(piece).ok and file.flush().ok and file.append(b"\n").ok
    assert env.read_file("gs://b/log").value == b"one\ntwo\n"
    assert env.get_children("gs://b").value == ["log"]


def test_list_rename_and_delete(server, env, gcs):
    fs = gcs()
    env.recursively_create_dir("gs://b/run/empty").raise_if_error()
    for name in ("run/a", "run/sub/b", "run/sub/c", "run2/a"):
        env.write_file(f"gs://b/{name}", name).raise_if_error()
    assert env.get_children("gs://b/run").value == ["a", "empty", "sub"]
    assert env.get_matching_paths("gs://b/*/sub/?").value == [
        "gs://b/run/sub/b",
        "gs://b/run/sub/c",
    ]

    env.rename_file("gs://b/run/a", "gs://b/run/z").raise_if_error()
    assert env.rename_file("gs://b/run/a", "gs://b/run/y").code == Code.NOT_FOUND
    fs.rename_dir("gs://b/run", "gs://b/done")
    assert env.get_children("gs://b/done").value == ["empty", "sub", "z"]
    assert env.read_file("gs://b/done/z").value == b"run/a"

    assert fs.delete_files(["gs://b/done/sub/b", "gs://b/done/sub/c"]) == [None, None]
    env.delete_recursively("gs://b/done").status.raise_if_error()
    assert [name for name, _ in fs.list_recursive("gs://b")] == ["run2/a"]
    assert env.path_exists("gs://b/done").code == Code.NOT_FOUND
