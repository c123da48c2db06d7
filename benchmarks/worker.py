"""One measurement, in a process of its own: `WORKLOAD CONTENDER SCALE`, started by the runner."""

import json
import os
import resource
import sys
import threading
import time
from pathlib import Path

from .clients import client_class, settings_for
from .jobs import PING_OBJECT
from .workloads import WORKLOADS


def peak_memory() -> int:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # Linux's ru_maxrss starts at the peak of the parent.
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) << 10


def start_busy_thread() -> None:
    def compute() -> None:
        while True:
            sum(number * number for number in range(1000))

    threading.Thread(target=compute, daemon=True).start()


def main(workload: str, contender: str, scale: str) -> None:
    job = WORKLOADS[workload].scaled_job(float(scale))
    url = os.environ["STORAGE_EMULATOR_HOST"]
    client = client_class(contender)(url, settings_for(contender, job.kind))
    client.ping(PING_OBJECT)
    job.prepare(client)
    print("ready", flush=True)
    input()  # Meanwhile the runner clears the request log.
    job.lead_in(client)
    if WORKLOADS[workload].busy:
        start_busy_thread()

    idle_memory = peak_memory()
    cpu, start = time.process_time(), time.perf_counter()
    result = job.run(client)
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
    figures = {"seconds": seconds, "cpu": cpu, "memory": peak_memory(), "idle_memory": idle_memory}
    print(json.dumps({**figures, "answer": job.answer(result)}), flush=True)
    os._exit(0)  # How long a library takes to shut down is not under test.


if __name__ == "__main__":
    main(*sys.argv[1:])
