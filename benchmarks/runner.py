"""Races the contenders on one workload."""

import json
import math
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

from tffs_fakes import NetworkModel

from .clients import CHECKOUT, TUNED, client_class, settings_for
from .clients.base import BUCKET, MIB
from .jobs import PING_OBJECT, Job
from .stage import Stage, open_stage
from .workloads import WORKLOADS, Limit

Json = dict[str, Any]
_TIMEOUT = 300


class RunFailed(Exception):
    """A client crashed, hung or gave a wrong result."""


@dataclass
class Track:
    """A workload with its data in place."""

    name: str
    scale: float
    job: Job
    stage: Stage

    def measure(self, contender: str, network: NetworkModel | None) -> Json:
        server = self.stage.server
        server.set_network(None)
        self.job.reset(server)
        figures = self._in_fresh_process(contender, network)
        requests = server.take_requests()
        if not self.job.is_right(server, figures.pop("answer")):
            raise RunFailed("wrong result")
        reads = [request.bytes_out for request in requests if request.kind == "read"]
        return figures | {
            "requests": len(requests),
            "bytes": sum(request.bytes_in + request.bytes_out for request in requests),
            "bytes_read": sum(reads),
            "stalls": len(reads) // network.stall_every if network and network.stall_every else 0,
        }

    def _in_fresh_process(self, contender: str, network: NetworkModel | None) -> Json:
        command = ("benchmarks.worker", self.name, contender, str(self.scale))
        with (
            tempfile.TemporaryFile("w+") as errors,
            self.stage.start(*command, stderr=errors) as child,
        ):
            assert child.stdout
            watchdog = threading.Timer(_TIMEOUT * max(1, self.scale), child.kill)
            watchdog.start()
            try:
                if child.stdout.readline():
                    self.stage.server.set_network(network)
                    self.stage.server.take_requests()
                output, _ = child.communicate("go\n")
            finally:
                watchdog.cancel()
                child.kill()
            if child.returncode:
                errors.seek(0)
                lines = errors.read().splitlines() or [f"ended with status {child.returncode}"]
                print(*lines, sep="\n", file=sys.stderr)
                raise RunFailed(lines[-1][:200])
        return dict(json.loads(output))


@contextmanager
def open_track(name: str, scale: float) -> Iterator[Track]:
    workload = WORKLOADS[name]
    job = workload.scaled_job(scale)
    with open_stage(tls=workload.tls) as stage:
        stage.server.put(BUCKET, PING_OBJECT, b"x")
        job.seed(stage.server)
        yield Track(name, scale, job, stage)


def race(
    name: str, contenders: Sequence[str], scale: float, repeats: int, once_if_slower: float | None
) -> Json:
    """Return the job's size and, by contender, its settings and runs or why it has none."""
    network = replace(NetworkModel.in_region(), **WORKLOADS[name].network)
    with open_track(name, scale) as track:
        entries = {each: entry for each in contenders if (entry := _entry(each, track.job.kind))}
        racing = [each for each, entry in entries.items() if "runs" in entry]
        if track.job.kind in ("stream", "whole", "write"):
            _touch_memory(min(2 * track.job.size, 1024) * MIB)
        for turn in range(1 if WORKLOADS[name].once else repeats):
            # Each round starts with another contender.
            for contender in racing[turn:] + racing[:turn]:
                try:
                    if turn == 0 and track.job.lists:
                        track.measure(contender, None)  # The server renders this client's fields.
                    run = track.measure(contender, network)
                except RunFailed as failure:
                    entries[contender] = {"failed": str(failure)}
                    racing.remove(contender)
                    print(f"{name}: {contender} FAILED: {failure}", file=sys.stderr)
                else:
                    entries[contender]["runs"].append(run)
                    print(f"{name}: {contender} {run['seconds']:.3f} s", file=sys.stderr)
            if turn == 0 and once_if_slower:
                first = {each: entries[each]["runs"][0]["seconds"] for each in racing}
                racing = close_contenders(first, once_if_slower, WORKLOADS[name].limits)
        return {"size": track.job.size, "contenders": entries}


def _touch_memory(size: int) -> None:
    """A virtual machine pays extra when a page is first used, which would fall on one client."""
    _ = b"x" * size


def _entry(contender: str, kind: str) -> Json | None:
    client, settings = client_class(contender), settings_for(contender, kind)
    if contender.endswith(TUNED) and not settings:
        return None
    if kind in client.cannot:
        return {"absent": client.cannot[kind]}
    if find_spec(client.module) is None:
        return {"absent": "is not installed"}
    return {"settings": settings, "runs": []}


def close_contenders(
    seconds: dict[str, float], factor: float, limits: Sequence[Limit] = ()
) -> list[str]:
    """tffs, those that a limit names, and those within `factor` of their best rival.

    A default's rivals are the default peers, and another checkout's is tffs.
    """

    def is_close(name: str) -> bool:
        if name == CHECKOUT:
            # Twice the margin, since a slow first run must not hide that tffs lost ground.
            return seconds[name] <= 2 * factor * seconds.get("tffs", math.inf)
        rivals = [
            time
            for other, time in seconds.items()
            if other not in ("tffs", CHECKOUT)
            and (name.endswith(TUNED) or not other.endswith(TUNED))
        ]
        return seconds[name] <= factor * min(rivals)

    named = {"tffs", *(limit.over for limit in limits)}
    return [name for name in seconds if name in named or is_close(name)]
