"""A handle may meet two copies of a byte, one of them damaged. It checks the one that it serves."""

import google_crc32c
import pytest
from support.disk_cache import KIB

import tffs
from tffs.errors import DataLossError
from tffs.plugin import RangeSource

SIZE = 600 * KIB + 3


class Source(RangeSource):
    def __init__(self, data):
        crc = google_crc32c.value(data)
        super().__init__("x://k", key="k", version="1", size=len(data), crc32c=crc)
        self.data = data

    def read(self, offset, n):
        return self.data[offset : offset + n]


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def rest_or_loss(reader, start, step):
    try:
        return b"".join(reader.read(at, step) for at in range(start, reader.size(), step))
    except DataLossError:
        return None


@pytest.mark.parametrize(("done", "step"), [(0, SIZE), (200_000, 100_000), (300_000, 300_000)])
def test_another_process_has_stored_a_damaged_copy(noise, done, step):
    data = noise(SIZE)
    reader = tffs.RamFileBlockCache(max_bytes=0).open(Source(data), (0, data[: 256 * KIB]))
    reader.entry.write(0, data)
    assert reader.read(0, done) == data[:done]
    reader.entry.discard()
    reader.entry.write(0, flipped(data, done + 1))
    assert rest_or_loss(reader, done, step) in (data[done:], None)


def test_another_handle_has_cached_a_damaged_copy(noise, monkeypatch):
    monkeypatch.delenv("TFFS_CACHE_DIR")
    data, cache = noise(200 * KIB), tffs.RamFileBlockCache()
    reader = cache.open(Source(data), (0, data[: 64 * KIB]))
    cache.flush()
    cache.open(Source(data), (0, flipped(data, 1)))
    assert reader.read(0, len(data)) == data
    assert rest_or_loss(reader, 0, len(data)) in (data, None)


def test_a_second_pass_is_checked_again(noise, monkeypatch):
    monkeypatch.delenv("TFFS_CACHE_DIR")
    source = Source(data := noise(SIZE))
    reader = tffs.RamFileBlockCache(max_bytes=0).open(source)
    assert (rest_or_loss(reader, 0, 9000), reader.read(100, 10)) == (data, data[100:110])
    source.data = flipped(data, SIZE // 2)
    assert rest_or_loss(reader, 0, 9000) is None
