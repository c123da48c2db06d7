"""How large an object can be, and what happens past that."""

import errno

import pytest

from tffs_gcs._write.upload import MAX_PARTS, part_size

MIB, GIB, TIB = 1 << 20, 1 << 30, 1 << 40


def parts(expected_size):
    sizes = [part_size(index, expected_size) for index in range(MAX_PARTS)]
    assert MAX_PARTS == 10_000
    # GCS's limits on a part, and the resumable protocol's on a chunk.
    assert all(5 * MIB <= size <= 5 * GIB and size % (256 << 10) == 0 for size in sizes)
    return sizes


def test_a_stream_of_unknown_length_reaches_531_gib_in_small_parts():
    assert sum(parts(0)) // GIB == 531
    assert max(parts(0)) == 64 * MIB


@pytest.mark.parametrize("size", [531 * GIB + 1, 532 * GIB, 10_000 * 100 * MIB + 1, 5 * TIB])
def test_a_file_of_known_size_fits(size):
    assert size <= sum(parts(size)) < 1.2 * size


def test_a_file_past_5_tib_is_refused_before_a_byte_is_sent(door, server, tmp_path):
    with open(tmp_path / "sparse", "wb") as file:
        try:
            file.truncate(5 * TIB + 1)
        except OSError:
            pytest.skip("the local filesystem has no sparse files of that size")
    with pytest.raises(OSError, match="5 TiB") as refusal:
        door.upload(tmp_path / "sparse", "k")
    assert refusal.value.errno == errno.EFBIG
    assert not any(request.bytes_in for request in server.requests)


def test_a_stream_may_fill_its_last_part_and_no_more(door, server, monkeypatch):
    monkeypatch.setattr("tffs_gcs._write.upload.MAX_PARTS", 3)
    door.write("k", bytes(24 * MIB))
    with door.open("k", "wb") as file:
        file.write(b"x" * 24 * MIB)
        with pytest.raises(OSError, match="531 GiB"):
            file.write(b"x")
        with pytest.raises(OSError, match="an earlier write failed"):
            file.close()
    assert (server.get("b", "k"), server.open_uploads) == (bytes(24 * MIB), [])
