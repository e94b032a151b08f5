"""The default fit on plants outside the family of rivals, and on routine loops.

Run as `python benchmarks/awkward.py [RUNS] [FIRST_SEED] [KIND...]`. Each run of a kind is four fits: under steps and in
a loop, with a coarse and a fine sensor. Seeds below 1000 are for development.
"""

import itertools
import sys
from pathlib import Path

import numpy as np
from tables import print_table

import certidyn as cd

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from awkward_plants import DRIVES, KINDS, LOOPS, NOISES, awkward, outcome, routine_loop

SHARES = ("usable", "covers", "wrong", "named", "false cause")
HEADER = ["kind", "fits", "usable", "gain covered", "usable and wrong", "cause named", "false cause", "median error"]


def row(name, outcomes):
    shares = (f"{100 * np.mean([one[key] for one in outcomes]):.{1 if name == 'all' else 0}f}" for key in SHARES)
    errors = np.nan_to_num([one["error"] for one in outcomes], nan=np.inf)
    return [name, len(outcomes), *shares, f"{100 * np.median(errors):.1f}"]


def table(groups):
    everything = []
    for name, tests in groups:
        outcomes = [outcome(test, cd.fit(test.run)) for test in tests]
        everything += outcomes
        yield row(name, outcomes)
    yield row("all", everything)


def plants(kinds, seeds):
    for kind in kinds:
        yield kind, [awkward(kind, *case) for case in itertools.product(DRIVES, NOISES, seeds)]


def loops(first):
    for index, kind in enumerate(LOOPS):
        yield kind, [routine_loop(seed) for seed in range(first, first + 50) if seed % len(LOOPS) == index]


if __name__ == "__main__":
    runs = int(sys.argv[1]) if sys.argv[1:] else 15
    first = int(sys.argv[2]) if sys.argv[2:] else 1000
    print_table("Awkward plants, in percent", HEADER, table(plants(sys.argv[3:] or KINDS, range(first, first + runs))))
    if not sys.argv[3:]:
        print_table("Routine loops, in percent", HEADER, table(loops(first)))
