"""Measures latency, and the throughput of tffs's own writes and reads."""

from __future__ import annotations

import os
import statistics
import time
from collections.abc import Callable

from tffs_gcs._api.metadata import get_call
from tffs_gcs._doctor import calls
from tffs_gcs._doctor.probe import Probe, check
from tffs_gcs._doctor.survey import Sample
from tffs_gcs._settings import KIB, MIB

FIRST_BYTES = 128 * KIB
MAX_BYTES = 64 * MIB
# Without multipart uploads, more than this goes to the host that an upload URL names.
_ONE_REQUEST_BYTES = 8 * MIB
_ROUND_SECONDS = 2.0
_STATS = 7


@check("latency", "a stat is answered", "nothing works")
def latency(probe: Probe) -> str:
    sample = probe.survey.sample
    call = get_call(sample.name if sample else probe.survey.scratch.absent)
    times: list[float] = []
    while len(times) < _STATS and sum(times) < _ROUND_SECONDS:
        times.append(_timed(lambda: probe.client.call(call)))
    median = probe.values["seconds"] = statistics.median(times)
    return f"{median * 1000:.1f} ms for a stat, the median of {len(times)}"


@check("upload-speed", "a large write is stored as it was sent", "large writes can be damaged")
def upload_speed(probe: Probe) -> str:
    def write(size: int) -> float:
        name, data = probe.new_name("large"), os.urandom(size)
        seconds = _timed(lambda: probe.fs.write_whole(name.path, [data], size=size))
        stored = probe.stat(name) or {}
        is_same = int(stored["size"]) == size and stored.get("crc32c") in (calls.crc_of(data), None)
        probe.require(is_same, "its size or checksum differs")
        probe.survey.large_sample = Sample(name, stored, data)
        return seconds

    is_one_host = probe.survey.scratch.other_upload_host is None
    return _rate(probe, write, MAX_BYTES if is_one_host else min(MAX_BYTES, _ONE_REQUEST_BYTES))


@check("download-speed", "a large read brings what is stored", "large reads can be wrong or fail")
def download_speed(probe: Probe) -> str:
    sample = probe.sample(large=True)

    def read(size: int) -> float:
        probe.fs.flush_caches()
        started = time.perf_counter()
        data = probe.fs.read_file(sample.name.path, 0, size)
        seconds = time.perf_counter() - started
        is_right = len(data) == size and (sample.data is None or sample.data.startswith(data))
        probe.require(is_right, "it brought other bytes")
        return seconds

    return _rate(probe, read, min(MAX_BYTES, sample.size))


def _rate(probe: Probe, transfer: Callable[[int], float], most: int) -> str:
    """Grow the transfer until it takes long enough, so that a slow link gets a small one."""
    size = min(FIRST_BYTES, most)
    while (seconds := transfer(size)) < _ROUND_SECONDS / 2 and size < most:
        size = min(int(size * _ROUND_SECONDS / seconds), most)
    probe.values |= {"bytes": size, "seconds": seconds, "bytes_per_second": size / seconds}
    rate = f"{size / seconds / 1e6:,.2f} MB/s for {size:,} bytes of one object"
    is_mostly_latency = size < MIB and seconds < _ROUND_SECONDS / 2
    return f"{rate}, which is too small to say much" if is_mostly_latency else rate


def _timed(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started
