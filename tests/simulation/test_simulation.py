"""Seeded random programs against a model: see support/simulation. `run.py` is for long runs.

TFFS_SIMULATION_SEEDS chooses the programs, each of 50 steps. To replay seed 1234, or a range:

    TFFS_SIMULATION_SEEDS=1234 pytest tests/simulation/test_simulation.py
    TFFS_SIMULATION_SEEDS=0-2099 pytest tests/simulation/test_simulation.py

A seed fixes the steps, faults, rivals and backoff. The order of parallel requests, such as
read-ahead, is left to the threads, so a failure that depends on it may need several runs.
"""

import os

import pytest
from support.simulation.program import simulate, theme_of

_chosen = os.environ.get("TFFS_SIMULATION_SEEDS")
_first, _, _last = (_chosen or "0-119").partition("-")
_PASSING = ("everything", "freshness", "readers", "writers", "names", "threads", "machine", "ahead")
_SEEDS = range(int(_first), int(_last or _first) + 1)


@pytest.mark.parametrize("seed", [s for s in _SEEDS if _chosen or theme_of(s) in _PASSING])
def test_program(seed):
    simulate(seed)
