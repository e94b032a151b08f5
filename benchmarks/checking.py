"""False alarms and catches of `check`, with default fits of the ordinary experiments.

python benchmarks/checking.py [plants in each situation] [first seed]
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

import certidyn as cd

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from ordinary_plants import experiment


def changes(seed):
    """What may happen to a plant. Gains rise for even seeds, and fall for odd ones."""
    return {
        "nothing": lambda plant: plant,
        "gain": lambda plant: replace(plant, gain=plant.gain * (0.75 if seed % 2 else 1.25)),
        "lag": lambda plant: replace(plant, lags=tuple(np.multiply(plant.lags, [1.5] + [1] * 9)[: len(plant.lags)])),
        "dead time": lambda plant: replace(plant, dead_time=plant.dead_time + abs(plant.dominant_lag) / 3),
    }


def outcomes(name, seed):
    """For each change, whether the check objects and whether it names that change."""
    result = cd.fit(experiment(name, seed).run)
    checks = {kind: cd.check(result, experiment(name, seed, later).run) for kind, later in changes(seed).items()}
    return [(not found.holds, kind in {one.kind for one in found.changes}) for kind, found in checks.items()]
