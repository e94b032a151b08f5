"""How the verdict on the first two thirds of a real rig's log agrees with the free run on the last third.

python benchmarks/verdicts.py
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
from tables import print_table

import certidyn as cd

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from measured_logs import rig_logs

DATA = Path(__file__).parents[2] / "shared" / "data"


def trial(log):
    """The level, the error on the last third, the verdict's seconds, and the lines that are printed."""
    result = cd.fit(log.training)
    start = time.process_time()
    level, seconds = result.verdict.level, time.process_time() - start
    return level, log.error(result.simulate(log.run)), seconds, len(str(result).splitlines())


def rows():
    levels, *figures = map(np.array, zip(*map(trial, rig_logs(DATA)), strict=True))
    for level in ("good", "fair", "limited", "poor", "undetermined"):
        errors, seconds, lines = (one[levels == level] for one in figures)
        if len(errors):
            counts = np.sum(errors < 0.35), np.sum(errors > 1)
            yield level, len(errors), f"{np.median(errors):.2f}", *counts, f"{np.median(seconds):.3f}", lines.max()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    header = ["level", "logs", "median error", "under 0.35", "above 1", "median seconds", "most lines"]
    print_table("Verdicts on real rigs", header, rows())
