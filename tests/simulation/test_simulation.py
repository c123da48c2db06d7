"""Seeded random programs against a model: see support/simulation.py and its neighbours.

TFFS_SIMULATION_SEEDS chooses the programs, each of about 50 operations. To replay seed 1234, and to
run 100,000 operations:

    TFFS_SIMULATION_SEEDS=1234 pytest tests/simulation/test_simulation.py
    TFFS_SIMULATION_SEEDS=0-2099 pytest tests/simulation/test_simulation.py

A seed fixes the steps, faults, rivals and backoff. The order of parallel requests, such as
read-ahead, is left to the threads, so a failure that depends on it may need several runs.
"""

import os

import pytest
from support.simulation import simulate

_first, _, _last = os.environ.get("TFFS_SIMULATION_SEEDS", "0-79").partition("-")


@pytest.mark.parametrize("seed", range(int(_first), int(_last or _first) + 1))
def test_program(seed):
    simulate(seed)
