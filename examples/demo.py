"""Uploads real files to GCS, reads them back in four ways, and checks every byte.

python examples/demo.py                      # a fake GCS with a modelled in-region network
python examples/demo.py gs://bucket/prefix   # yours, or STORAGE_EMULATOR_HOST's
"""

import argparse
import io
import itertools
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import time
import uuid
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import fsspec

import tffs
import tffs.fsspec
from tffs_fakes import FakeGcsProcess, NetworkModel

MIB = 1 << 20
env = tffs.Env.default()


def python_library(count=300):
    """Some of Python's own source files, by name."""
    root = Path(sysconfig.get_path("stdlib"))
    paths = sorted([*root.glob("*.py"), *root.glob("[a-r]*/*.py")])[:count]
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}


def tar_of(files, size=128 * MIB):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for index, (name, data) in enumerate(itertools.cycle(files.items())):
            if buffer.tell() >= size:
                break
            member = tarfile.TarInfo(f"{index}/{name}")
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


@contextmanager
def step(title):
    """Prints what the block cost, and leaves the figures in the dict that it gives."""
    cost, before, started = {}, env.get_counters(), time.perf_counter()
    yield cost
    used = env.get_counters() - before
    cost.update(seconds=time.perf_counter() - started, downloaded=used["cache_bytes_fetched"])
    show(title, cost["seconds"], used["requests"], used["cache_hits"], cost["downloaded"])


def show(title, seconds, requests, hits, downloaded):
    print(f"{title:36}{seconds:8.2f}{requests:10}{hits:12}{downloaded / MIB:16.1f}")


def check(condition, failure):
    if not condition:
        sys.exit(f"FAILED: {failure}")


def in_parallel(function, items):
    with ThreadPoolExecutor(32) as pool:
        return list(pool.map(function, items))


# Reads the paths on its standard input, and prints their checksum and its own counters.
ANOTHER_PROCESS = """
import json, sys, zlib
import tffs
env, checksum = tffs.Env.default(), 0
for path in tffs.prefetch(json.load(sys.stdin)):
    checksum = zlib.crc32(env.read_file(path).value, checksum)
print(json.dumps([checksum, env.get_counters()]))
"""


def read_in_another_process(title, files, cache_directory):
    """Returns the bytes that it downloaded."""
    started = time.perf_counter()
    child = subprocess.run(
        [sys.executable, "-c", ANOTHER_PROCESS],
        input=json.dumps(list(files)),
        env={**os.environ, "TFFS_CACHE_DIR": cache_directory, "TFFS_CACHE_SIZE": "1G"},
        stdout=subprocess.PIPE,
        text=True,
    )
    check(child.returncode == 0, "another process could not read")
    checksum, used = json.loads(child.stdout)
    check(checksum == zlib.crc32(b"".join(files.values())), "another process read wrong bytes")
    seconds, downloaded = time.perf_counter() - started, used["bytes_received"]
    show(title, seconds, used["requests"], used["disk_hits"], downloaded)
    return downloaded


def exercise(root):
    """Returns the speed of the cold read of the big file, in bytes a second."""
    library = python_library()
    small = {f"{root}/data/lib/{name}": data for name, data in library.items()}
    big_path, big = f"{root}/data/lib.tar", tar_of(library)
    everything = {**small, big_path: big}
    print(f"{'':36}{'seconds':>8}{'requests':>10}{'cache hits':>12}{'MiB downloaded':>16}")

    with step(f"upload {len(small)} files and a {len(big) // MIB} MiB tar"):
        in_parallel(lambda item: env.write_file(*item).raise_if_error(), everything.items())

    def read(title, paths):
        with step(title) as cost:
            contents = in_parallel(lambda path: env.read_file(path).value, paths)
        check(contents == [everything[path] for path in paths], "Env read wrong bytes")
        return cost

    with (
        step("Env, cold: stream the tar") as cold,
        env.new_random_access_file(big_path).value as file,
    ):
        for offset in range(0, len(big), 4 * MIB):
            piece = file.read(offset, min(4 * MIB, len(big) - offset))
            piece.status.raise_if_error()
            check(big.startswith(piece.data, offset), "Env read wrong bytes")
    read("Env, cold: the files", list(small))
    warm = read("Env, again: everything", list(everything))
    check(warm["downloaded"] == 0, "the second pass downloaded contents")

    with tempfile.TemporaryDirectory() as cache:
        read_in_another_process("a new process fills the disk cache", everything, cache)
        downloaded = read_in_another_process("a second process: everything", everything, cache)
    # A disk that is nearly full is left alone, with a warning.
    disk = shutil.disk_usage(tempfile.gettempdir())
    if disk.free > disk.total // 20 + 2 * len(big):
        check(downloaded == 0, "the second process downloaded contents")

    tffs.fsspec.register("gs")
    fs = fsspec.filesystem("gs")
    with step("fsspec: everything"):
        found = fs.cat(fs.find(f"{root}/data"))
    check({f"gs://{path}": data for path, data in found.items()} == everything, "fsspec differs")

    with step("rename the tar and the directory"):
        env.rename_file(big_path, f"{root}/final.tar").raise_if_error()
        fs.mv(f"{root}/data/lib", f"{root}/final", recursive=True)
    check(env.read_file(f"{root}/final.tar").value == big, "the renamed tar differs")
    check(len(fs.find(f"{root}/final")) == len(small), "the rename lost files")

    with step("delete everything"):
        env.delete_recursively(root).status.raise_if_error()
    check(env.path_exists(root).code == tffs.Code.NOT_FOUND, "something is left")
    print("\nEvery byte matched.")
    return len(big) / cold["seconds"]


def main():
    os.environ.pop("TFFS_CACHE_DIR", None)  # The demo has a cache of its own.
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("where", nargs="?", help="a gs:// path to work under, in a new directory")
    where = parser.parse_args().where
    if where:
        if not where.startswith("gs://"):
            parser.error(f"{where} is not a gs:// path")
        exercise(f"{where.rstrip('/')}/tffs-demo-{uuid.uuid4().hex[:8]}")
        return
    network = NetworkModel.in_region()
    print(
        "A fake GCS on loopback, with a modelled network: 20 ms a reply, 100 MB/s a connection.\n"
    )
    with FakeGcsProcess(network=network) as server:
        server.create_bucket("demo")
        os.environ["STORAGE_EMULATOR_HOST"] = server.url
        os.environ["no_proxy"] = "127.0.0.1"
        speed = exercise("gs://demo/run")
    factor = speed / network.connection_rate
    print(
        f"The cold read ran at {speed / 1e6:.0f} MB/s, {factor:.1f} times one connection's limit."
    )


if __name__ == "__main__":
    try:
        main()
    except tffs.errors.OpError as error:
        sys.exit(f"FAILED: {error}")
