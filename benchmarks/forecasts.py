"""How many readings the 95% bands of forecasts hold, with default fits of the ordinary experiments in open loop.

The model is fitted to the first three quarters of a log, and forecasts the rest.

python benchmarks/forecasts.py [plants in each situation] [first seed]
"""

import sys
from pathlib import Path

import numpy as np
from tables import print_table

import certidyn as cd

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from ordinary_plants import experiment

SITUATIONS = ("random binary", "few steps", "drift", "slow noise", "load steps", "long dead time", "integrator")


def share_held(name, seed):
    run = experiment(name, seed).run
    past, later = run[: 3 * len(run) // 4], run[3 * len(run) // 4 :]
    made = cd.fit(past).forecast(past, later.inputs)
    return np.mean((made.low <= later.measured) & (later.measured <= made.high))


def rows(count=100, first=1000):
    for name in SITUATIONS:
        yield name, f"{np.mean([share_held(name, seed) for seed in range(first, first + count)]):.1%}"


if __name__ == "__main__":
    print_table("Readings inside the 95% band", ["Situation", "Held"], rows(*map(int, sys.argv[1:])))
