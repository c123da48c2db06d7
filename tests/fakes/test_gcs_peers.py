"""Clients that other people wrote work against the fake."""

import gzip
import random
from datetime import timedelta

import pytest

from tffs_fakes import FakeGcsProcess, FakeGcsServer, Fault, Quirks

MIB = 1 << 20
DATA = random.Random(0).randbytes(11 * MIB + 17)
ODD_NAME = "dir/a b+c%2F&é#?.txt"


@pytest.fixture
def server(monkeypatch):
    with FakeGcsServer(quirks=Quirks(page_size=3)) as server:
        server.create_bucket("bkt")
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
        yield server
        assert [record for record in server.requests if record.kind == "unknown"] == []
        assert server.open_uploads == []


def kinds(server):
    return {record.kind for record in server.requests}


def put_tree(server):
    names = [f"t/{folder}/{index}" for folder in "abcd" for index in range(2)]
    for name in names:
        server.put("bkt", name, name.encode())
    return names


class TestGoogleCloudStorage:
    @pytest.fixture
    def bucket(self, server):
        from google.auth.credentials import AnonymousCredentials
        from google.cloud import storage

        options = {"api_endpoint": server.url}
        client = storage.Client("p", AnonymousCredentials(), client_options=options)
        yield client.bucket("bkt")
        client.close()

    @pytest.mark.parametrize("checksum", ["crc32c", "md5"])
    @pytest.mark.parametrize("size", [0, 100, len(DATA)])
    def test_round_trip(self, server, bucket, size, checksum):
        blob = bucket.blob(ODD_NAME)
        blob.metadata = {"k": "v"}
        blob.upload_from_string(DATA[:size], "text/x-test", checksum=checksum)
        assert server.get("bkt", ODD_NAME) == DATA[:size]
        found = bucket.get_blob(ODD_NAME)
        assert (found.size, found.content_type, found.metadata) == (size, "text/x-test", {"k": "v"})
        assert found.updated.year > 2000
        assert found.download_as_bytes(checksum=checksum) == DATA[:size]

    def test_file_objects(self, server, bucket):
        with bucket.blob("f").open("wb", chunk_size=MIB) as file:
            file.write(DATA)
        with bucket.blob("f").open("rb", chunk_size=MIB) as file:
            file.seek(5 * MIB)
            assert file.read() == DATA[5 * MIB :]

    def test_client_notices_a_flipped_bit(self, server, bucket):
        from google.cloud.storage.exceptions import DataCorruption

        server.put("bkt", "k", b"abc")
        server.inject(Fault.flip_reply_bit())
        with pytest.raises(DataCorruption):
            bucket.blob("k").download_as_bytes()

    def test_errors(self, server, bucket):
        from google.api_core.exceptions import NotFound, PreconditionFailed

        with pytest.raises(NotFound):
            bucket.blob("k").download_as_bytes()
        server.put("bkt", "k", b"old")
        with pytest.raises(PreconditionFailed):
            bucket.blob("k").upload_from_string(b"new", if_generation_match=0)

    def test_gzip(self, server, bucket):
        stored = gzip.compress(b"text" * 100)
        server.put("bkt", "z", stored, content_encoding="gzip")
        assert bucket.blob("z").download_as_bytes() == b"text" * 100
        assert bucket.blob("z").download_as_bytes(raw_download=True) == stored

    def test_listing(self, server, bucket):
        names = put_tree(server)
        assert [blob.name for blob in bucket.list_blobs()] == names
        assert [blob.name for blob in bucket.list_blobs(match_glob="t/*/1")] == names[1::2]
        level = bucket.list_blobs(prefix="t/", delimiter="/")
        assert list(level) == []
        assert level.prefixes == {"t/a/", "t/b/", "t/c/", "t/d/"}

    def test_compose_copy_move_patch(self, server, bucket):
        server.quirks = Quirks(rewrite_calls=2)
        server.put("bkt", "a", b"12")
        bucket.blob("aa").compose([bucket.blob("a"), bucket.blob("a")])
        token, _, _ = bucket.blob("b").rewrite(bucket.blob("aa"))
        assert bucket.blob("b").rewrite(bucket.blob("aa"), token=token) == (None, 4, 4)
        moved = bucket.move_blob(bucket.copy_blob(bucket.blob("b"), bucket, "c"), "d")
        moved.metadata = {"k": "v"}
        moved.patch()
        assert server.names("bkt") == ["a", "aa", "b", "d"]
        assert server.get("bkt", "d") == b"1212"
        assert server.resource("bkt", "d")["metadata"] == {"k": "v"}

    def test_batch(self, server, bucket):
        names = put_tree(server)
        with bucket.client.batch():
            for name in names[1:]:
                bucket.delete_blob(name)
        assert server.names("bkt") == names[:1]
        assert "delete" not in kinds(server)

    def test_buckets(self, bucket):
        other = bucket.client.create_bucket("other")
        assert [each.name for each in bucket.client.list_buckets()] == ["bkt", "other"]
        other.delete()
        assert not other.exists()

    def test_transfer_manager(self, server, bucket, tmp_path):
        from google.cloud.storage import transfer_manager

        options = {"chunk_size": 5 * MIB, "worker_type": transfer_manager.THREAD}
        (tmp_path / "up").write_bytes(DATA)
        blob = bucket.blob("dir/big")
        blob.metadata = {"k": "v"}
        transfer_manager.upload_chunks_concurrently(str(tmp_path / "up"), blob, **options)
        assert server.resource("bkt", "dir/big")["metadata"] == {"k": "v"}
        transfer_manager.download_chunks_concurrently(blob, str(tmp_path / "down"), **options)
        assert (tmp_path / "down").read_bytes() == DATA
        assert "parts_finish" in kinds(server)


class TestGcsfs:
    @pytest.fixture
    def fs(self, server):
        gcsfs = pytest.importorskip("gcsfs")
        return gcsfs.GCSFileSystem(
            token="anon", endpoint_url=server.url, skip_instance_cache=True, consistency="size"
        )

    @pytest.mark.parametrize("size", [0, 100, len(DATA)])
    def test_round_trip(self, server, fs, size):
        with fs.open("bkt/dir/a b+é", "wb", block_size=5 * MIB) as file:
            for start in range(0, size, 3 * MIB + 1):
                file.write(DATA[:size][start : start + 3 * MIB + 1])
        fs.pipe_file("bkt/piped", DATA[:size])
        assert server.get("bkt", "dir/a b+é") == server.get("bkt", "piped") == DATA[:size]
        assert fs.info("bkt/piped")["size"] == size
        assert fs.cat_file("bkt/piped") == DATA[:size]
        with fs.open("bkt/piped") as file:
            file.seek(size // 2)
            assert file.read() == DATA[size // 2 : size]

    def test_tree(self, server, fs):
        names = put_tree(server)
        assert fs.find("bkt/t") == [f"bkt/{name}" for name in names]
        assert fs.ls("bkt/t") == ["bkt/t/a", "bkt/t/b", "bkt/t/c", "bkt/t/d"]
        assert fs.glob("bkt/t/*/1") == [f"bkt/{name}" for name in names[1::2]]
        fs.copy("bkt/t/a/0", "bkt/copy")
        fs.mv("bkt/t/a/1", "bkt/moved")
        fs.merge("bkt/both", ["bkt/copy", "bkt/moved"])
        fs.rm("bkt/t", recursive=True)
        assert server.names("bkt") == ["both", "copy", "moved"]
        assert server.get("bkt", "both") == b"t/a/0t/a/1"
        assert not fs.exists("bkt/t")


def test_obstore(server):
    obstore = pytest.importorskip("obstore")
    store = obstore.store.GCSStore(
        "bkt",
        config={"base_url": server.url},
        client_options={"allow_http": True},
        credential_provider=lambda: {"token": "t", "expires_at": None},
    )
    names = put_tree(server)
    assert [item["path"] for item in store.list("t").collect()] == names
    assert store.list_with_delimiter("t")["common_prefixes"] == ["t/a", "t/b", "t/c", "t/d"]
    store.put("big", DATA)
    store.put("a b", b"abc", mode="create")
    with pytest.raises(obstore.exceptions.AlreadyExistsError):
        store.put("a b", b"def", mode="create")
    store.copy("a b", "copy")
    assert store.head("big")["size"] == len(DATA)
    assert store.get("big").bytes() == DATA
    assert store.get_range("copy", start=1, end=3) == b"bc"
    store.delete(names)
    assert server.names("bkt") == ["a b", "big", "copy"]
    assert "parts_finish" in kinds(server)


@pytest.fixture
def process(monkeypatch):
    with FakeGcsProcess() as process:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", process.url)
        yield process


def test_pyarrow(process):
    # pyarrow can wait for a reply while it holds the GIL, which a server in threads would need.
    arrow = pytest.importorskip("pyarrow.fs")
    fs = arrow.GcsFileSystem(
        anonymous=True,
        scheme="http",
        endpoint_override=process.url.removeprefix("http://"),
        retry_time_limit=timedelta(seconds=5),
    )
    names = put_tree(process)
    found = fs.get_file_info(arrow.FileSelector("bkt/t", recursive=True))
    assert [info.path for info in found if info.is_file] == [f"bkt/{name}" for name in names]
    with fs.open_output_stream("bkt/big") as file:
        file.write(DATA)
    with fs.open_input_file("bkt/big") as file:
        assert file.read_at(10, MIB) == DATA[MIB : MIB + 10]
    with fs.open_input_stream("bkt/big") as file:
        assert file.read() == DATA
    fs.create_dir("bkt/t")
    fs.delete_dir("bkt/t")
    assert process.names("bkt") == ["big"]
