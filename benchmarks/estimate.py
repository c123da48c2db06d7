"""How long a run will take. These rough figures serve nothing else."""

import itertools

from .clients import CHECKOUT
from .runner import close_contenders
from .workloads import WORKLOADS

_START = 0.8  # Seconds to start a client's process.
_WARM_UP = 0.4  # An untimed listing, as a share of a timed one.
# Seconds on two cores, in the order of each workload's contenders. 0: takes no part.
_TYPICAL = {
    "stream": (0.7, 2.4, 17, 7.4, 5.4, 0, 2, 6, 1.5),
    "whole": (1, 7.3, 5.6, 5.5, 5.5, 7.3, 2, 1.5, 2),
    "epochs": (1.2, 14, 22, 8.8, 8.4, 0, 2, 8.5, 4),
    "scatter": (2.2, 2.3, 3.3, 48, 3.5, 0, 2.3, 2.2, 2.4),
    "small-loop": (1.1, 2.5, 2.2, 1.2, 1.1, 0, 1.2, 1.1, 1.2),
    "small-bulk": (0.7, 0.9, 1.3, 3.2, 2, 1.6, 0, 0.8, 3.2, 0, 0.7),
    "write": (1, 11, 0.9, 9.4, 18, 0, 7, 0.9, 2, 6.5),
    "find": (1, 5.2, 4, 5, 5.7, 5.2, 5, 4, 4.5),
    "glob": (0.2, 5, 0, 0.2, 0, 0, 0, 0, 0.2),
    "rmtree": (0.6, 9, 4.5, 3, 5, 1.5, 0, 1, 1.2, 0, 0.7),
    "first-bytes": (0.1,),
    "one-page": (0.1,),
    "cached-forward": (1, 0.5),
    "cached-random": (2, 1),
    "stream-10x": (6,),
    "find-10x": (9,),
    "find-random": (1, 5.2, 4, 5, 5.7, 5.2),
    "find-skewed": (1.5, 5.2, 4, 5, 5.7, 5.2),
    "tls": (2, 6),
    "stragglers": (1,),
    "parquet": (1, 1.5),
    "http": (1,),
    "many-handles": (180,),
    "glob-deep": (0.2,),
    "skipping": (2, 4),
    "slow-link": (4.5, 4.5),
    "busy-stream": (0.5, 2.6, 2.8, 2.7, 0.7),
    "busy-write": (0.5, 1.7, 0.3, 1.2, 2.8),
    "busy-small": (1.2, 2, 1, 3, 1.7),
    "disk-epochs": (3.5, 3, 2.5, 5),
    "disk-trusted": (1.5,),
    "disk-ranks": (1, 3),
    "disk-off": (0.7,),
    "disk-cold": (0.9,),
    "disk-stream": (0.5, 1, 1, 2, 0.6),
    "disk-small": (0.5, 2, 1, 3, 0.5),
    "prefetch-off": (22,),
    "prefetch": (1,),
    "prefetch-disk": (1.2,),
    "parse": (3, 12, 4, 12, 3),
}


def minutes(
    plan: dict[str, list[str]], scale: float, repeats: int, once_if_slower: float | None
) -> float:
    total = 0.0
    for name, contenders in plan.items():
        workload = WORKLOADS[name]
        typical = zip(workload.contenders, _TYPICAL.get(name, itertools.repeat(2)), strict=False)
        times = {each: time * scale for each, time in typical if time and each in contenders}
        if CHECKOUT in contenders:
            times[CHECKOUT] = times.get("tffs", scale)
        repeated = list(times)
        if once_if_slower:
            repeated = close_contenders(times, once_if_slower, workload.limits)
        for each, time in times.items():
            total += (_START + time) * (repeats if each in repeated and not workload.once else 1)
            total += _START + _WARM_UP * time if workload.job.lists else 0
    return total / 60
