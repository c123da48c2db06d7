"""Bad names and settings get a clear error, and change nothing."""

import logging
import pickle
import sys

import pytest

from tffs import Code
from tffs.errors import InvalidArgumentError
from tffs_fakes import Fault
from tffs_gcs import GcsFileSystem
from tffs_gcs._settings import _NUMBERS


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("gs://", "bucket is missing"),
        ("gs:///k", "bucket is missing"),
        ("gs://b?x=1/k", "not a bucket name"),
        ("gs://../k", "not a bucket name"),
        ("gs://b/..", "illegal object name"),
        ("gs://b/a\nb", "line break"),
        ("gs://b/" + "é" * 513, "1026 bytes"),
        ("gs://b/\udcff", "Unicode"),
        ("gs://b/.well-known/acme-challenge/x", "reserves"),
        ("gs:/b/k", "two slashes"),
        (" gs://b/k", "not a valid scheme"),
    ],
)
def test_a_bad_path_is_refused_without_a_request(env, server, path, cause):
    statuses = [
        env.write_file(path, b"x"),
        env.read_file(path).status,
        env.path_exists(path),
        env.recursively_create_dir(path),
        env.delete_recursively(path).status,
        env.rename_file("gs://b/k", path),
    ]
    assert {(s.code, cause in s.message) for s in statuses} == {(Code.INVALID_ARGUMENT, True)}
    assert server.requests == []


def test_a_missing_bucket_is_named(env, server):
    server.put("b", "k", b"data")
    path = "gs://nope/k"
    for status in (
        env.write_file(path, b"x"),
        env.write_file(path, bytes(9 << 20)),
        env.read_file(path).status,
        env.stat(path).status,
        env.get_children(path).status,
        env.create_dir(path),
        env.recursively_create_dir(path),
        env.delete_file(path),
        env.delete_recursively(path).status,
        env.copy_file("gs://b/k", path),
        env.rename_file("gs://b/k", path),
    ):
        assert status.code == Code.NOT_FOUND and "bucket 'nope' does not exist" in status.message
    assert server.get("b", "k") == b"data"


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("GCS_READ_CACHE_MAX_SIZE_MB", "1GB"),
        ("GCS_READ_CACHE_BLOCK_SIZE_MB", "-1"),
        ("GCS_STAT_CACHE_MAX_AGE", "nan"),
        ("GCS_RETRY_CONFIG_MAX_RETRIES", "1.5"),
        ("TFFS_GCS_REVALIDATE_AFTER", "soon"),
        ("STORAGE_EMULATOR_HOST", "ftp://127.0.0.1"),
        ("STORAGE_EMULATOR_HOST", "127.0.0.1:port"),
    ],
)
def test_an_unparsable_variable_is_named(env, monkeypatch, tmp_path, variable, value):
    monkeypatch.setenv(variable, value)
    status = env.path_exists("gs://b/k")
    assert status.code == Code.INVALID_ARGUMENT and variable in status.message
    assert env.path_exists(tmp_path).ok


def test_an_argument_outranks_its_variable(server, monkeypatch):
    monkeypatch.setenv("GCS_READ_CACHE_MAX_SIZE_MB", "junk")
    assert GcsFileSystem(max_bytes=5)._client.settings.max_bytes == 5
    with pytest.raises(InvalidArgumentError, match="max_bytes"):
        GcsFileSystem(max_bytes=-5)


@pytest.mark.parametrize("form", ["{host}", " http://{host}/ ", "http://{host}/storage/v1/"])
def test_an_emulator_host_works_as_people_type_it(env, server, monkeypatch, form):
    monkeypatch.setenv(
        "STORAGE_EMULATOR_HOST", form.format(host=server.url.removeprefix("http://"))
    )
    assert env.is_directory("GS://b").ok


def test_a_server_that_is_not_gcs_does_not_mean_absent(gcs, env, server):
    gcs(endpoint=server.url + "/wrong/root")
    server.inject(Fault.html(404), times=None)
    for status in (env.path_exists("gs://b/k"), env.read_file("gs://b/k").status):
        assert status.code == Code.UNIMPLEMENTED


def test_a_pickled_filesystem_keeps_its_settings(gcs, server, monkeypatch):
    server.put("b", "k", b"data")
    pickled = pickle.dumps(gcs(max_bytes=1234))
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", "127.0.0.1:9")
    copy = pickle.loads(pickled)
    assert copy.read_file("gs://b/k") == b"data" and copy._client.settings.max_bytes == 1234
    copy.close()


def test_requests_and_retries_are_logged_below_warning(env, server, caplog):
    server.put("b", "k", b"")
    server.inject(Fault.status(503))
    with caplog.at_level(logging.DEBUG, "tffs"):
        assert env.path_exists("gs://b/k").ok
    assert [record.levelname for record in caplog.records] == ["DEBUG", "INFO", "DEBUG"]
    assert "503" in caplog.messages[1] and "gs://b/k" in caplog.messages[1]


@pytest.mark.parametrize("name", sorted(_NUMBERS))
def test_an_absurdly_large_setting_works(server, clock, name):
    fs = GcsFileSystem(clock=clock, **{name: sys.maxsize})
    server.inject(Fault.status(503), kind="insert")
    fs.write_whole("gs://b/k", [b"data"])
    assert (fs.read_file("gs://b/k"), fs.read_file("gs://b/k", 1, 2)) == (b"data", b"a")
    fs.delete_recursively("gs://b/k")
    fs.close()
