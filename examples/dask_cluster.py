"""Write and read a Parquet dataset on GCS from a cluster of Dask worker processes.

    python examples/dask_cluster.py                       # on a fake GCS that it starts
    python examples/dask_cluster.py gs://my-bucket/demo   # writes eight small files there

It needs `pip install "dask[dataframe,distributed]"`.
"""

import argparse
import os

# Workers inherit the environment, but not a call to tffs.fsspec.register().
os.environ["TFFS_GS"] = "1"

import dask.dataframe as dd
import fsspec
import pandas as pd
from distributed import Client, LocalCluster

PARTITIONS = 8
ROWS = 10_000


def make_partition(index: int) -> pd.DataFrame:
    numbers = pd.Series(range(index * ROWS, (index + 1) * ROWS))
    return pd.DataFrame({"n": numbers, "square": numbers**2})


def package_serving_gs() -> str:
    return fsspec.get_filesystem_class("gs").__module__.partition(".")[0]


def run(url: str) -> None:
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )
    with cluster, Client(cluster) as client:
        packages = list(client.run(package_serving_gs).values())
        print(f"{packages.count('tffs')} worker processes serve gs:// with tffs")

        dd.from_map(make_partition, range(PARTITIONS)).to_parquet(url)
        total = dd.read_parquet(url, columns=["square"])["square"].sum().compute()
        print(f"sum of squares: {total}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Run Dask workers on GCS through tffs.")
    parser.add_argument("url", nargs="?", help="a gs:// directory; by default, on a fake GCS")
    if url := parser.parse_args().url:
        run(url)
        return

    from tffs_fakes import FakeGcsServer

    with FakeGcsServer() as server:
        server.create_bucket("my-bucket")
        os.environ["STORAGE_EMULATOR_HOST"] = server.url
        run("gs://my-bucket/demo")


if __name__ == "__main__":
    main()
