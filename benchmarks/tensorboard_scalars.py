"""How long TensorBoard's scalars block a training loop, with and without gathered appends.

python benchmarks/tensorboard_scalars.py     # needs torch and tensorboard
"""

import os
import subprocess
import sys
import time

from tffs_fakes import FakeGcsServer, NetworkModel, Quirks

JOB = """
import sys, time
from torch.utils.tensorboard import SummaryWriter
writer = SummaryWriter("gs://b/logs")
started = time.perf_counter()
for step in range(int(sys.argv[1])):
    writer.add_scalar("loss", 1 / (step + 1), step)
writer.close()
print(time.perf_counter() - started, time.time())
"""


def measure(scalars, seconds):
    quirks = Quirks(write_rate_limit=True)
    with FakeGcsServer(network=NetworkModel.in_region(), quirks=quirks) as server:
        server.create_bucket("b")
        variables = {
            "STORAGE_EMULATOR_HOST": server.url,
            "no_proxy": "127.0.0.1",
            "TFFS_GS": "1",
            "TFFS_GCS_GATHER_APPENDS": str(seconds),
        }
        command = [sys.executable, "-c", JOB, str(scalars)]
        output = subprocess.check_output(command, env={**os.environ, **variables})
        blocked, closed = map(float, output.split())
        exiting = time.time() - closed
        stored = sum(server.get("b", name).count(b"\n\x04loss") for name in server.names("b"))
        print(
            f"gather_appends={seconds}: {scalars} scalars blocked {blocked:.2f} s, exit took "
            f"{exiting:.2f} s, {len(server.requests)} requests, {stored} stored"
        )


if __name__ == "__main__":
    measure(40, 0)
    for interval in (10, 1):
        measure(1000, interval)
