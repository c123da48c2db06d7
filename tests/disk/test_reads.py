"""What the tier serves, through each door and plugin, and how fresh that is."""

import gzip
import importlib
import random
from functools import partial
from pathlib import Path

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from support.disk_cache import KIB, MIB, data_files, files_in

import tffs
import tffs.fsspec
from tffs import Code, gfile
from tffs._cli._process import run
from tffs._disk import head, settings
from tffs_fakes import Fault

PATH = "gs://b/k"


def stream(env, path=PATH, step=100_000):
    with env.new_random_access_file(path).value as file:
        pieces = []
        while not pieces or len(pieces[-1]) == step:
            result = file.read(step * len(pieces), step)
            if result.status.code != Code.OUT_OF_RANGE:
                result.status.raise_if_error()
            pieces.append(result.data)
    return b"".join(pieces)


def through_fsspec(env, tmp_path):
    with fsspec.open("tfgs://b/k", "rb") as file:
        return file.read()


def through_the_command(env, tmp_path):
    assert run(["cp", PATH, str(tmp_path / "copy")]) == 0
    return (tmp_path / "copy").read_bytes()


DOORS = {
    "read_file": lambda env, _: env.read_file(PATH).value,
    "large reads": lambda env, _: stream(env),
    "region": lambda env, _: bytes(env.new_read_only_memory_region(PATH).value),
    "gfile": lambda env, _: b"".join(iter(partial(gfile.GFile(PATH, "rb").read, 3000), b"")),
    "fsspec": through_fsspec,
    "fsspec in bulk": lambda env, _: fsspec.filesystem("tfgs").cat_ranges([PATH], 0, None)[0],
    "prefetch": lambda env, _: b"".join(env.read_file(p).value for p in tffs.prefetch([PATH])),
    "local_path": lambda env, _: Path(tffs.local_path(PATH)).read_bytes(),
    "command": through_the_command,
}


@pytest.mark.parametrize("size", [100 * KIB, 2 * MIB + 77])
@pytest.mark.parametrize("door", DOORS)
def test_each_door_fills_and_reads_it(server, anew, traffic, noise, tmp_path, door, size):
    server.put("b", "k", data := noise(size))
    for downloaded in (size, 0):
        env = anew()
        assert DOORS[door](env, tmp_path) == data
        assert traffic()[1] == downloaded
        counters = env.get_counters()
        assert counters["disk_bytes_written"] == counters["cache_bytes_fetched"] == downloaded
        assert counters["disk_misses"] == -(-downloaded // (64 * KIB))
    assert counters["disk_bytes_read"] >= size
    assert counters["disk_hits"] >= size // (64 * KIB)


def test_unset_nothing_is_written(server, anew, monkeypatch, tmp_path, traffic):
    monkeypatch.delenv("TFFS_CACHE_DIR")
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda name: str(tmp_path))
    server.put("b", "k", b"data")
    for _ in range(2):
        assert anew().new_read_only_memory_region(PATH).value == b"data"
        assert (traffic(), files_in(tmp_path)) == ((1, 4), [])


@pytest.mark.parametrize("block_size", [0, 1000, 100_000, MIB])
def test_any_reads_at_any_block_size(server, anew, noise, traffic, block_size):
    server.put("b", "k", data := noise(2 * MIB + 5))
    choose = random.Random(block_size)
    for _ in range(3):
        with anew(block_size=block_size).new_random_access_file(PATH).value as file:
            for _ in range(6):
                offset, n = choose.randrange(len(data)), choose.choice([1, 5000, 70_000, 400_000])
                assert file.read(offset, n).data == data[offset : offset + n]
    assert stream(anew(block_size=block_size)) == data
    traffic()
    assert stream(anew(block_size=block_size)) == data
    assert traffic() == (1, 0)


def test_only_what_is_missing_is_fetched(server, anew, noise, traffic):
    server.put("b", "k", data := noise(4 * MIB))
    with anew().new_random_access_file(PATH).value as file:
        for offset in (MIB + 10, 3 * MIB):
            file.read(offset, 10).status.raise_if_error()
    assert anew().read_file(PATH).value == data
    assert traffic()[1] == len(data)


@pytest.mark.parametrize("new_size", [600 * KIB, 10, 0, MIB])
def test_an_overwrite_gives_the_new_version_whole(server, anew, noise, cache_dir, new_size):
    server.put("b", "k", noise(600 * KIB))
    stream(anew())
    server.put("b", "k", new := noise(new_size, 1))
    assert [stream(anew()), stream(anew())] == [new, new]
    assert [path.read_bytes() for path in data_files(cache_dir)] == [new]


def test_an_old_handle_neither_mixes_versions_nor_ousts_the_new(
    server, anew, noise, traffic, clock
):
    server.create_bucket("b", versioning=True)
    server.put("b", "k", old := noise(MIB))
    with tffs.Env(clock=clock) as other, other.new_random_access_file(PATH).value as file:
        server.put("b", "k", new := noise(MIB, 1))
        assert stream(anew()) == new
        assert file.read(0, MIB).data == old
    traffic()
    assert (stream(anew()), traffic()) == (new, (1, 0))


@pytest.mark.parametrize("in_one_process", [False, True])
def test_a_change_of_encoding_is_noticed(server, anew, traffic, in_one_process):
    server.put("b", "k", stored := gzip.compress(b"text"))
    env = anew()
    bucket = pytest.importorskip("google.cloud.storage").Client("p").bucket("b")
    for encoding, expected in [(None, stored), ("gzip", b"text"), ("identity", stored)]:
        (blob := bucket.blob("k")).content_encoding = encoding
        blob.patch()
        for _ in range(2):
            traffic()
            assert (env if in_one_process else anew()).read_file(PATH).value == expected
        assert traffic() == (1, 0)


@pytest.mark.parametrize(("status", "code"), [(403, "PERMISSION_DENIED"), (503, "UNAVAILABLE")])
@pytest.mark.parametrize("data", [b"data", gzip.compress(b"data")], ids=["plain", "gzip"])
def test_a_failed_check_is_that_error_and_the_entry_stays(
    server, anew, traffic, status, code, data
):
    server.put("b", "k", data)
    anew().read_file(PATH).status.raise_if_error()
    fault = server.inject(Fault.status(status), times=None)
    assert anew().read_file(PATH).status.code == Code[code]
    with pytest.raises(tffs.errors.OpError) as raised:
        tffs.local_path(PATH)
    assert raised.value.error_code == Code[code]
    fault.remove()
    traffic()
    assert (anew().read_file(PATH).value, traffic()) == (data, (1, 0))


def test_a_deleted_object_is_not_found(server, anew):
    server.put("b", "k", b"data")
    anew().read_file(PATH).status.raise_if_error()
    server.delete("b", "k")
    assert anew().read_file(PATH).status.code == Code.NOT_FOUND
    assert anew(revalidate_after=60).read_file(PATH).status.code == Code.NOT_FOUND


class TestRevalidateAfter:
    @pytest.fixture
    def read(self, server, anew, traffic):
        """Reads as a new process, and gives the contents or the code, and the requests made."""
        server.put("b", "k", b"old")

        def read(env=None, **settings):
            traffic()
            result = (env or anew(**{"revalidate_after": 60, **settings})).read_file(PATH)
            return result.value_or(result.status.code), traffic()[0]

        return read

    def test_any_process_confirms_and_the_age_counts_from_then(self, read, server, clock, anew):
        assert read(revalidate_after=0) == (b"old", 1)
        server.put("b", "k", b"new")
        clock.advance(60)
        assert read(env := anew(revalidate_after=60)) == (b"old", 0)
        clock.advance(1)
        assert [read(env), read()] == [(b"new", 1), (b"new", 0)]

    def test_a_clock_that_was_set_back_confirms_nothing(self, read, clock):
        clock.advance(100)
        read()
        clock.set_now_seconds(90)
        assert read() == (b"old", 1)

    def test_a_write_by_any_process_is_seen_at_once(self, read, anew):
        read()
        anew().write_file(PATH, b"new").raise_if_error()
        assert read() == (b"new", 1)

    def test_a_slow_reader_cannot_hide_a_writers_own_write(self, read, server, anew, clock):
        writer = anew(revalidate_after=60)
        write = Fault.call(lambda: writer.write_file(PATH, b"new").raise_if_error(), after=True)
        server.inject(write, kind="read")
        with tffs.Env(clock=clock) as slow:
            assert slow.read_file(PATH).value == b"old"
        assert read(writer) == (b"new", 1)

    def test_flush_caches_asks_again_and_keeps_the_bytes(self, read, anew, server):
        read()
        (env := anew(revalidate_after=60)).flush_caches()
        server.requests.clear()
        assert env.read_file(PATH).value == b"old"
        assert [r.status for r in server.requests] == [304]

    @pytest.mark.parametrize("tier", [True, False], ids=["on disk", "in memory"])
    def test_a_listing_confirms_only_what_is_current(
        self, read, server, anew, clock, monkeypatch, tier
    ):
        if not tier:
            monkeypatch.delenv("TFFS_CACHE_DIR")
        env = anew(revalidate_after=60)
        read(env)
        for wait, change, expected in [(61, None, (b"old", 0)), (1, b"new", (b"new", 1))]:
            clock.advance(wait)
            if change:
                server.put("b", "k", change)
            assert (anew(revalidate_after=60) if tier else env).get_children("gs://b").ok
            assert read(None if tier else env) == expected

    def test_only_for_the_identity_that_read_it(self, read, server, anew, clock, cache_dir):
        server.grant("alice-token")
        server.grant("bob-token", "creator")
        assert [read(credentials="alice-token") for _ in range(2)] == [(b"old", 1), (b"old", 0)]
        server.grant("bob-token", "viewer")
        assert anew(revalidate_after=60, credentials="bob-token").get_children("gs://b").ok
        server.inject(Fault.status(403), kind="read", times=2)
        assert read(credentials="bob-token")[0] == Code.PERMISSION_DENIED
        with pytest.raises(PermissionError):
            tffs.local_path("gs://b")
        assert not any(b"-token" in path.read_bytes() for path in files_in(cache_dir))

    def test_no_listing_restores_a_right_that_was_refused(self, read, server, anew):
        read()
        server.inject(Fault.status(403), kind="read", times=None)
        assert read(revalidate_after=0)[0] == Code.PERMISSION_DENIED
        assert anew(revalidate_after=60).get_children("gs://b").ok
        assert read()[0] == Code.PERMISSION_DENIED

    def test_learning_the_checksum_confirms_nothing(self, read, server, anew, clock, noise):
        server.put("b", "k", noise(MIB))
        anew().new_random_access_file(PATH).value.close()
        clock.advance(60)
        stream(anew(revalidate_after=60))
        assert read()[1] == 0
        clock.advance(1)
        assert read()[1] == 1


class Tagged(MemoryFileSystem):
    """A remote store with ETags."""

    protocol = "tagged"
    cachable = False
    has_versions = True

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("tagged://"))

    def info(self, path, **options):
        info = super().info(path, **options)
        is_tagged = self.has_versions and info["type"] == "file"
        return {**info, "ETag": str(hash(self.store[info["name"]].getvalue()) if is_tagged else "")}


@pytest.mark.parametrize("has_versions", [True, False])
def test_an_fsspec_store_is_cached_only_under_a_version(anew, noise, monkeypatch, has_versions):
    monkeypatch.setattr(Tagged, "store", {})
    monkeypatch.setattr(Tagged, "has_versions", has_versions)
    for data in (noise(MIB), noise(MIB, 1)):
        Tagged().pipe("/k", data)
        for from_disk in (0, MIB * has_versions):
            (env := anew()).register_file_system("tagged", Tagged()).raise_if_error()
            assert env.read_file("tagged:///k").value == data
            assert env.get_counters()["disk_bytes_read"] == from_disk
        assert Path(tffs.local_path("tagged:///k")).read_bytes() == data


def test_a_second_copy_from_an_fsspec_store_asks_for_no_file(anew, noise, monkeypatch):
    monkeypatch.setattr(Tagged, "store", {})
    Tagged().pipe(files := {"/d/a": noise(MIB), "/d/b": b"old"})
    info, asked, denied = Tagged.info, [], []

    def noted_info(self, path, **options):
        asked.append(path)
        if path in denied:
            raise PermissionError(path)
        return info(self, path)

    def ls(self, path, detail):
        return [info(self, name) for name in self.store]

    def copy():
        asked.clear()
        anew().register_file_system("tagged", Tagged()).raise_if_error()
        top = Path(tffs.local_path("tagged:///d"))
        assert {name: (top / name[-1]).read_bytes() for name in files} == files
        return {*asked} & {*files}

    monkeypatch.setattr(Tagged, "info", noted_info)
    monkeypatch.setattr(Tagged, "ls", ls)
    assert [copy(), copy()] == [{*files}, set()]
    Tagged().pipe(files := {**files, "/d/b": b"new"})
    assert copy() == {"/d/b"}
    denied.append("/d/a")
    assert tffs.Env.default().read_file("tagged:///d/a").status.code == Code.PERMISSION_DENIED
    with pytest.raises(PermissionError):
        copy()


def test_a_plugin_gets_the_tier_by_using_the_engine(tmp_path, monkeypatch, noise, cache_dir):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples/tffs-sqlite")
    module, database = importlib.import_module("tffs_sqlite"), str(tmp_path / "db")
    module.SqliteFileSystem(database).write_whole("sqlite://k", [data := noise(MIB)])
    assert module.SqliteFileSystem(database).read_file("sqlite://k") == data
    monkeypatch.setattr(module._Row, "read", lambda *arguments: pytest.fail("it was fetched"))
    assert module.SqliteFileSystem(database).read_file("sqlite://k") == data


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("200G", 200 << 30),
        (" 200 GB ", 200 * 10**9),
        ("1.5TiB", 3 << 39),
        ("64mi", 64 << 20),
        (".5k", 512),
        ("1_000", 1000),
        ("10 bytes", 10),
        ("0", 0),
    ],
)
def test_sizes_as_people_type_them(monkeypatch, text, size):
    monkeypatch.setenv("TFFS_CACHE_SIZE", text)
    assert settings.configured_size() == size


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *[("TFFS_CACHE_SIZE", text) for text in ("lots", "-1G", "1,5G", "5 gorillas", "G", "nan")],
        ("TFFS_CACHE_DIR", "gs://b/cache"),
    ],
)
def test_a_bad_setting_is_named_and_spares_local_files(server, monkeypatch, tmp_path, name, text):
    monkeypatch.setenv(name, text)
    with tffs.Env() as env:
        status = env.read_file(PATH).status
        assert (status.code, f"{name}={text!r}" in status.message) == (Code.INVALID_ARGUMENT, True)
        assert env.write_file(tmp_path / "local", b"x").ok


@pytest.mark.parametrize("text", ["~/a/b/", "a/b", " a/b ", "file://{}/a/b"])
def test_directories_as_people_type_them(server, anew, monkeypatch, tmp_path, text):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TFFS_CACHE_DIR", text.format(tmp_path))
    server.put("b", "k", b"data")
    env = anew()
    monkeypatch.chdir("/")
    env.read_file(PATH).status.raise_if_error()
    assert len(data_files(tmp_path / "a/b")) == 1


def test_no_password_or_signature_is_kept():
    assert head.shown("https://me:secret@host/a@b?X-Signature=secret") == b"https://host/a@b"
