"""How many readings the 95% bands of forecasts hold, with default fits of the ordinary experiments in open loop.

The model is fitted to the first three quarters of a log, and forecasts the rest. The real rigs are fitted to their
first two thirds.

python benchmarks/forecasts.py [plants in each situation] [first seed]
"""

import sys
from pathlib import Path

import numpy as np
from tables import print_table

import certidyn as cd

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from measured_logs import rig_logs
from ordinary_plants import experiment

DATA = Path(__file__).parents[2] / "shared" / "data"
SITUATIONS = ("random binary", "few steps", "drift", "slow noise", "load steps", "long dead time", "integrator")


def trial(run, rows):
    """The level of a fit to the first `rows`, and the share of the later readings that its band holds."""
    past, later = run[:rows], run[rows:]
    result = cd.fit(past)
    made = result.forecast(past, later.inputs)
    return result.verdict.level, np.mean((made.low <= later.measured) & (later.measured <= made.high))


def rows(count=100, first=1000):
    for name in SITUATIONS:
        runs = [experiment(name, seed).run for seed in range(first, first + count)]
        yield name, len(runs), f"{np.mean([trial(run, 3 * len(run) // 4)[1] for run in runs]):.1%}"
    trials = [trial(log.run, len(log.training)) for log in rig_logs(DATA)]
    good = [share for level, share in trials if level == "good"]
    yield "real rigs", len(trials), f"{np.mean([share for _, share in trials]):.1%}"
    yield "real rigs, good fits", len(good), f"{np.mean(good):.1%}"


if __name__ == "__main__":
    print_table("Readings inside the 95% band", ["Situation", "Logs", "Held"], rows(*map(int, sys.argv[1:])))
