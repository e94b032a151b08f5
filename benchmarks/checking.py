"""False alarms and catches of `check`, with default fits of the ordinary experiments.

Each plant is run again with other inputs, levels and noise: unchanged, and with its gain 25% higher or lower.

python benchmarks/checking.py [plants in each situation] [first seed]
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.special import ndtr
from tables import print_table

import certidyn as cd

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from ordinary_plants import SITUATIONS, experiment


def best_chance(before, after):
    """The chance that a test of the gain at the 5% level sees the change, if it knows the form and the noise."""
    errors = [one.limit()[0, 0] if one.has_limit else 0 for one in (before, after)]
    change = abs(after.gain[0, 0] - before.gain[0, 0]) / (np.hypot(*errors) + 1e-300)
    return ndtr(change - 1.96) + ndtr(-change - 1.96)


def outcome(name, seed):
    """Whether there is a false alarm, the change is caught, it is called a gain's, a miss is silent; and the limit."""
    before, factor = experiment(name, seed), 0.75 if seed % 2 else 1.25
    after = experiment(name, seed, lambda plant: replace(plant, gain=factor * plant.gain))
    result = cd.fit(before.run)
    same, changed = (cd.check(result, one.run) for one in (experiment(name, seed, lambda plant: plant), after))
    codes = {finding.code for finding in changed.findings}
    is_silent = changed.holds and "weak input" not in codes
    return not same.holds, not changed.holds, "gain" in codes, is_silent, best_chance(before, after)


def rows(count=20, first=1000):
    table = []
    for name in SITUATIONS:
        table.append([outcome(name, seed) for seed in range(first, first + count)])
        yield name, *(f"{share:.0%}" for share in np.mean(table[-1], axis=0))
    yield "all", *(f"{share:.1%}" for share in np.mean(table, axis=(0, 1)))


if __name__ == "__main__":
    header = [
        "Situation",
        "False alarms",
        "Caught",
        "Named as the gain",
        "Missed with no warning",
        "Limit for the gain",
    ]
    print_table("A check of a default fit on a second log", header, rows(*map(int, sys.argv[1:])))
