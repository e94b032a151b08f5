"""Controllers from logs of the awkward plants, judged on the true plant behind any faulty valve.

python benchmarks/awkward_control.py [seeds for each kind, drive and noise] [first seed] [kind ...]
"""

import itertools
import sys
from pathlib import Path

import numpy as np
from tables import print_table

import certidyn as cd

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from awkward_plants import DRIVES, KINDS, NOISES, awkward
from pid_reference import true_peak

PEAK = 1.7
EFFORT = 0.1  # the weight of the input in lqr, where that of the output is 1 and the gain is 1


def peaks(test):
    """The true peak sensitivity under PI, under PI without its guard, and under lqr; NaN without a controller."""
    result = cd.fit(test.run)
    if not result.verdict.usable:
        return [np.nan] * 3
    level, found = test.run.outputs.mean(), []
    for design in (
        lambda: cd.pid(result),
        lambda: cd.pid(result, guard=False),
        lambda: cd.lqr(result, 1, EFFORT * test.gain**2, setpoint=level),
    ):
        try:
            found.append(true_peak(test, design()))
        except cd.InputError:
            found.append(np.nan)
    return found


def row(name, found):
    guarded, unguarded, optimal = np.array(found).T
    tuned = guarded[~np.isnan(guarded)]
    unstable = (str(np.isinf(one).sum()) for one in (guarded, unguarded, optimal))
    return [name, f"{len(tuned)} of {len(found)}", f"{np.mean(tuned <= PEAK):.0%}" if len(tuned) else "", *unstable]


def rows(seeds, kinds):
    every = []
    for kind in kinds:
        every += (found := [peaks(awkward(kind, *case)) for case in itertools.product(DRIVES, NOISES, seeds)])
        yield row(kind, found)
    yield row("all", every)


if __name__ == "__main__":
    count, first = (int(word) for word in [*sys.argv[1:3], *["2", "1000"][len(sys.argv[1:3]) :]])
    header = ["Plant", "Tuned", f"Peak within {PEAK}", "Unstable: PI", "PI with guard=False", "lqr"]
    print_table("Controllers on awkward plants", header, rows(range(first, first + count), sys.argv[3:] or KINDS))
