"""Time tffs.gfile against tf.io.gfile, and its cached reads against Python's own file.

    python benchmarks/gfile_vs_tensorflow.py PYTHON_WITH_TENSORFLOW

TensorFlow gets only local paths, and GCS is a fake on loopback. Each figure is the best of
several runs, with the two sides taking turns. The exit status is 1 if a target is missed.
"""

import argparse
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tffs import Env, gfile
from tffs_fakes import FakeGcsServer

LINES = 500_000
READ_BYTES = 4 << 10
FILE_BYTES = 32 << 20

IMPORT_TFFS = "from tffs import gfile"
IMPORT_TENSORFLOW = "import tensorflow as tf; gfile = tf.io.gfile"

# Each script prints the seconds that it measured.
START = """
import sys, time
start = time.perf_counter()
{import_gfile}
assert gfile.exists(sys.argv[1])
print(time.perf_counter() - start)
"""
READ_LINES = """
import sys, time
{import_gfile}
def run():
    start = time.perf_counter()
    with gfile.GFile(sys.argv[1], sys.argv[2]) as file:
        count = sum(1 for _ in file)
    assert count == int(sys.argv[3])
    return time.perf_counter() - start
print(min(run() for _ in range(3)))
"""

Timer = Callable[[], float]


def script_timer(python: str, script: str, scratch: Path, *arguments: object) -> Timer:
    # Both sides get cached bytecode, even where the installer or the shell turned it off.
    env = {**os.environ, "PYTHONPYCACHEPREFIX": str(scratch / "bytecode")}
    env.pop("PYTHONDONTWRITEBYTECODE", None)

    def run() -> float:
        command = [python, "-c", script, *map(str, arguments)]
        done = subprocess.run(command, env=env, cwd=scratch, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{python} failed:\n{done.stderr}")
        return float(done.stdout)

    return run


def read_timer(open_file: Callable[[], Any]) -> Timer:
    """Seconds for each read of a pass through the file. The open is not counted."""

    def run() -> float:
        with open_file() as file:
            file.tell()  # A GFile opens on first use.
            start = time.perf_counter()
            while file.read(READ_BYTES):
                pass
            seconds = time.perf_counter() - start
            assert file.tell() == FILE_BYTES
        return seconds / (FILE_BYTES // READ_BYTES)

    return run


def compare(label: str, ours: Timer, theirs: Timer, runs: int, target: float) -> bool:
    """Print one row, and say whether our time over theirs is within `target`."""
    times = [(ours(), theirs()) for _ in range(runs)]
    our_best, their_best = map(min, zip(*times, strict=True))
    ratio = our_best / their_best
    scale, unit = (1e3, "ms") if their_best > 1e-3 else (1e6, "us")
    print(
        f"{label:44}{our_best * scale:9.2f} {unit}{their_best * scale:9.2f} {unit}"
        f"{ratio:8.3f}{target:8.2f}  {'met' if ratio <= target else 'MISSED'}",
        flush=True,
    )
    return ratio <= target


def against_tensorflow(tensorflow: str, scratch: Path, runs: int) -> list[bool]:
    path = scratch / "lines.txt"
    path.write_text("".join(f"{i},{'x' * (i % 120)}\n" for i in range(LINES)))

    def timers(script: str, *arguments: object) -> tuple[Timer, Timer]:
        ours, theirs = (script.format(import_gfile=i) for i in (IMPORT_TFFS, IMPORT_TENSORFLOW))
        return (
            script_timer(sys.executable, ours, scratch, path, *arguments),
            script_timer(tensorflow, theirs, scratch, path, *arguments),
        )

    for write_bytecode in timers(START):
        write_bytecode()
    return [
        compare("import and one call / TensorFlow", *timers(START), runs, 1 / 50),
        compare("text lines / TensorFlow", *timers(READ_LINES, "r", LINES), 1, 1),
        compare("binary lines / TensorFlow", *timers(READ_LINES, "rb", LINES), 1, 1),
    ]


def against_python(scratch: Path, runs: int) -> list[bool]:
    path = scratch / "data.bin"
    path.write_bytes(os.urandom(FILE_BYTES))
    buffered = read_timer(lambda: path.open("rb"))
    with FakeGcsServer() as server, Env.default():
        os.environ.update(STORAGE_EMULATOR_HOST=server.url, no_proxy="127.0.0.1")
        server.put("b", "data.bin", path.read_bytes())
        local = read_timer(lambda: gfile.GFile(path, "rb"))
        cached = read_timer(lambda: gfile.GFile("gs://b/data.bin", "rb"))
        cached()
        server.requests.clear()
        met = [
            compare("4 KiB read, local / BufferedReader", local, buffered, runs, 3),
            compare("4 KiB read, cached gs:// / BufferedReader", cached, buffered, runs, 3),
        ]
        if (sent := sum(request.bytes_out for request in server.requests)) >= FILE_BYTES:
            sys.exit(f"the object was not cached: the server sent {sent} bytes")
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tensorflow", help="a Python that can import tensorflow")
    parser.add_argument("--runs", type=int, default=5, help="runs of the import (default 5)")
    options = parser.parse_args()
    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores")
    print(f"{'':44}{'tffs':>12}{'other':>12}{'ratio':>8}{'target':>8}")
    python = os.path.abspath(shutil.which(options.tensorflow) or options.tensorflow)
    with tempfile.TemporaryDirectory() as scratch:
        met = against_tensorflow(python, Path(scratch), options.runs)
        met += against_python(Path(scratch), 5 * options.runs)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
