"""The default fit of ordinary experiments whose logs have blemishes, each written as a file and read with no options.

Run as `python benchmarks/blemishes.py [RUNS] [FIRST_SEED] [BLEMISH...]`, for so many runs of each situation.
"""

import itertools
import sys
import tempfile
from pathlib import Path

import numpy as np
from tables import print_table

import certidyn as cd

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from blemished_logs import BLEMISHES, blemished, coarse_steps, standing
from ordinary_plants import SITUATIONS, experiment


def trial(blemish, situation, seed):
    """Whether the fit is usable and right, usable and wrong, or refused; and the width of its first gain's interval."""
    test = experiment(situation, seed)
    try:
        with tempfile.TemporaryDirectory() as folder:
            result = cd.fit(blemished(test.run, blemish, folder, [seed, SITUATIONS.index(situation)]))
    except cd.InputError:
        return False, False, True, np.inf
    found = result.slope if test.plants[0][0].integrates else result.gain
    with np.errstate(invalid="ignore"):
        return *standing(test, result), False, (found.high - found.low)[0, 0] / (2 * 1.96 * test.limit()[0, 0])


def rows(seeds, names):
    for name in names:
        outcomes = np.array([trial(name, situation, seed) for situation in SITUATIONS for seed in seeds], float)
        shares = (f"{100 * share:.1f}" for share in outcomes[:, :3].mean(axis=0))
        yield [name, len(outcomes), *shares, f"{np.nanmedian(outcomes[:, 3]):.2f}"]


def coarse_rows(seeds):
    for levels, noise in itertools.product((4, 10, 30), (0, 0.15, 0.4)):
        gains = [cd.fit(coarse_steps(levels, noise, seed)).gain for seed in seeds]
        value, low, high = np.array([[one.value.item(), one.low.item(), one.high.item()] for one in gains]).T
        figures = np.mean((low <= 1) & (high >= 1)), np.median(np.abs(value - 1)), np.median(high - low) / 2
        yield [levels, noise, len(gains), *(f"{100 * one:.1f}" for one in figures)]


if __name__ == "__main__":
    runs, first = map(int, (*sys.argv[1:3], *[3, 1000][len(sys.argv[1:3]) :]))
    header = ["blemish", "logs", "usable and right, %", "usable and wrong, %", "refused, %", "width"]
    print_table(
        "The default fit of blemished logs", header, rows(range(first, first + runs), sys.argv[3:] or BLEMISHES)
    )
    header = ["levels", "noise", "logs", "covered, %", "median error, %", "median half-width, %"]
    print_table("The gain behind a coarse sensor", header, coarse_rows(range(first, first + 10 * runs)))
