"""The mount's sums of blocks."""

import random
import tracemalloc

from google_crc32c import value

from tffs._mount.sums import Sums
from tffs._read.checksums import BLOCK

ZEROS = memoryview(bytes(BLOCK))


def test_blocks_in_any_order_add_up_to_the_files_sum(monkeypatch):
    monkeypatch.setattr("tffs._mount.sums._TABLE", 4)
    data, sums = random.Random(0).randbytes(10 * BLOCK + 7), Sums()
    for count, block in enumerate(random.Random(0).sample(range(11), 11), 1):
        for _ in range(2):
            found = sums.add(1, len(data), block * BLOCK, memoryview(data)[block * BLOCK :][:BLOCK])
            assert found.missing == 11 - count
    assert found.total() == value(data)
    assert sums.add(1, len(data), 0, ZEROS) is None


def test_they_keep_to_their_memory(monkeypatch):
    monkeypatch.setattr("tffs._mount.sums.SUM_BYTES", budget := 1 << 20)
    tracemalloc.start()
    try:
        sums = Sums()
        for inode in range(5000):
            sums.add(inode, 2 * BLOCK, 0, ZEROS)
        small_files = tracemalloc.take_snapshot()
        for offset in range(0, 1 << 40, 1 << 30):
            sums.add(-1, 1 << 40, offset, ZEROS)
        huge_file = tracemalloc.take_snapshot()
    finally:
        tracemalloc.stop()
    own = [tracemalloc.Filter(True, name) for name in ("*/_mount/sums.py", "*/cachetools/*")]
    for snapshot in (small_files, huge_file):
        assert sum(trace.size for trace in snapshot.filter_traces(own).traces) <= 1.25 * budget
