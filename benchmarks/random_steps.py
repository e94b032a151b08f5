"""Coverage and width of the band from random steps, on random plants.

python benchmarks/random_steps.py [runs] [first seed]
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from tables import print_table

import certidyn as cd

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from ordinary_plants import Plant, random_plant

BLOCKS, HOLD = 40, 60
ROWS = BLOCKS * HOLD
# Each as a share of the response to a step from the low level to the high one.
DISTURBANCES = {
    "white noise of 5%": lambda rng: 0.05 * rng.standard_normal(ROWS),
    "the same, and outliers": lambda rng: 0.05 * rng.standard_normal(ROWS) + 5 * (rng.random(ROWS) < 0.005),
    "the same, on an integrator": lambda rng: 0.05 * rng.standard_normal(ROWS),
    "a random walk of 50%": lambda rng: 0.5 * rng.standard_normal(ROWS).cumsum() / ROWS**0.5,
    "Cauchy noise, a ramp and a random walk": lambda rng: (
        0.01 * rng.standard_cauchy(ROWS)
        + np.linspace(0, 3, ROWS)
        + 0.5 * rng.standard_normal(ROWS).cumsum() / ROWS**0.5
    ),
}
# Faults of the rig, under a white noise of 0.5%.
FAULTS = ("a sensor's step of 10%", "a sensor that clips 3% of readings", "levels played 1.4% off", "3 blocks unlogged")
DISTURBANCES |= dict.fromkeys(FAULTS, lambda rng: 0.005 * rng.standard_normal(ROWS))


def outcome(name, seed):
    """Whether the whole band holds at the end, whether it does at every look, and its last half-width."""
    rng = np.random.default_rng(seed)
    plant = Plant(0.1, 3.3, (5,), integrates=True) if "integrator" in name else random_plant(rng, rng.uniform(3, 10))
    test, step = cd.signals.random_steps(BLOCKS, hold=HOLD, limits=(20, 60), rng=rng), plant.step_response(HOLD)
    moves, size = (test.signal()[:, 0] - 40) * (1.014 if "levels" in name else 1), 40 * step[-1]
    is_lost = np.isin(np.arange(ROWS) // HOLD, rng.choice(BLOCKS, 3, replace=False) if "unlogged" in name else [])
    outputs = 100 + plant.simulate(np.where(is_lost, 0, moves)) + size * DISTURBANCES[name](rng)
    if "step" in name:
        outputs, test = 0.1 * size * np.round(outputs / (0.1 * size)), replace(test, sensor_range=(-np.inf, np.inf))
    if "clips" in name:
        outputs = np.minimum(outputs, np.quantile(outputs, 0.97))
    run = cd.Trajectory(outputs=outputs, inputs=np.where(is_lost, np.nan, 40 + moves))
    bands = [test.step_response(run[: blocks * HOLD]) for blocks in range(8, BLOCKS + 1, 4)]
    truth = np.array([step[first : last + 1].mean() for first, last in bands[-1].windows])[:, None, None]
    holds = [np.all((band.low <= truth) & (truth <= band.high)) for band in bands]
    return holds[-1], all(holds), bands[-1].precision


def rows(runs=200, first=1000):
    for name in DISTURBANCES:
        fixed, always, widths = np.array([outcome(name, seed) for seed in range(first, first + runs)]).T
        yield (
            name,
            f"{fixed.mean():.1%}",
            f"{always.mean():.1%}",
            f"{np.isinf(widths).mean():.0%}",
            f"{np.median(widths):.1%}",
        )


if __name__ == "__main__":
    header = ["Disturbance", "Holds at the end", "Holds at all of nine looks", "Refused", "Half-width at the end"]
    print_table(f"{BLOCKS} blocks of {HOLD} samples", header, rows(*map(int, sys.argv[1:])))
