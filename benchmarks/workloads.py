"""The table of workloads."""

from dataclasses import dataclass, replace

from . import jobs
from .clients import PEERS, TUNED_PEERS

EVERYONE = ("tffs", *PEERS, *TUNED_PEERS)
DEFAULTS = ("tffs", *PEERS)
ALONE = ("tffs",)
WITH_GCSFS = ("tffs", "gcsfs")
WITH_LOCAL = ("tffs", "BufferedReader")


@dataclass(frozen=True)
class Workload:
    title: str
    job: jobs.Job
    # The most that tffs's time may be, over that of the best peer at its defaults.
    target: float | None
    contenders: tuple[str, ...] = EVERYONE
    baseline: str | None = None  # The workload that tffs's figures here are compared with.
    tls: bool = False
    stragglers: bool = False

    def scaled_job(self, scale: float) -> jobs.Job:
        return replace(self.job, size=max(1, round(self.job.size * scale)))


MAIN = {
    "stream": Workload("512 MiB in 1 MiB reads", jobs.Stream(512), 0.45),
    "whole": Workload("512 MiB in one call", jobs.Whole(512), 0.25),
    "epochs": Workload("eight 16 MiB files, five times, in 256 KiB reads", jobs.Epochs(16), 0.30),
    "scatter": Workload("100 random 64 KiB reads, one handle", jobs.Scatter(100), 1.05),
    "small-loop": Workload("open and read 50 files of 16 KiB in turn", jobs.SmallLoop(50), 0.55),
    "small-bulk": Workload("2,000 such files in one call", jobs.SmallBulk(2000), 1.00),
    "write": Workload("512 MiB in 1 MiB writes", jobs.Write(512), 1.15),
    "find": Workload("50,000 objects in 500 directories", jobs.Find(50_000), 0.30),
    "glob": Workload("`tree/*/part-007.rec` in that tree", jobs.Glob(50_000), 1.15),
    "rmtree": Workload("2,000 objects", jobs.Rmtree(2000), 0.45),
}
FURTHER = {
    "first-bytes": Workload("the first 4 KiB of 512 MiB", jobs.FirstBytes(512), None, ALONE),
    "one-page": Workload("find 1,000 objects", jobs.Find(1000), None, ALONE),
    "cached-forward": Workload(
        "163,840 cached 4 KiB reads in turn", jobs.CachedForward(20), 3, WITH_LOCAL
    ),
    "cached-random": Workload(
        "100,000 cached 4 KiB reads, each after a seek", jobs.CachedRandom(100_000), 3, WITH_LOCAL
    ),
    "stream-10x": Workload(
        "5 GiB in 1 MiB reads", jobs.Stream(5120), None, ALONE, baseline="stream"
    ),
    "find-10x": Workload(
        "500,000 objects in 5,000 directories", jobs.Find(500_000), None, ALONE, baseline="find"
    ),
    "find-random": Workload(
        "50,000 random names under one prefix", jobs.Find(50_000, jobs.random_names), 0.5, DEFAULTS
    ),
    "find-skewed": Workload(
        "50,000 skewed names under one prefix", jobs.Find(50_000, jobs.skewed_names), 0.5, DEFAULTS
    ),
    "tls": Workload("1 GiB in 1 MiB reads over TLS", jobs.Stream(1024), None, WITH_GCSFS, tls=True),
    "stragglers": Workload(
        "stream, with 1 range in 50 stalled for 2 s",
        jobs.Stream(512),
        None,
        ALONE,
        baseline="stream",
        stragglers=True,
    ),
    "parquet": Workload(
        "3 of 50 columns from 20 files, through pyarrow", jobs.Parquet(40_000), 1, WITH_GCSFS
    ),
}
WORKLOADS = MAIN | FURTHER
