"""Coverage, width and verdicts on ordinary experiments, against the truth and the Cramer-Rao limit.

Run as `python benchmarks/ordinary.py [default|states|stated] [RUNS] [FIRST_SEED] [SITUATION...]`. Seeds below 1000 are
for development, and the manual's table comes from those from 1000 on.
"""

import itertools
import sys
import time
from pathlib import Path

import numpy as np
from tables import print_table

import certidyn as cd

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from ordinary_plants import SITUATIONS, experiment, outcome, steps_in_turn

SLOW = ("several channels", "several channels, drift", "coupled heaters")  # each run has four or nine gains
RUNS = {"default": 20, "states": 6, "stated": 8}
TITLES = {
    "default": "The default fit",
    "states": "The default fit, with the channels given as states",
    "stated": "TransferFunction with the true orders stated",
}


def stated(test):
    plants = test.plants
    poles = [[len(one.lags) + len(one.swing) for one in row] for row in plants]
    return cd.TransferFunction(poles, len(plants[0][0].leads), integrator=plants[0][0].integrates)


def trial(way, name, seed):
    test = experiment(name, seed)
    start = time.process_time()
    result = cd.fit(test.as_states.run if way == "states" else test.run, stated(test) if way == "stated" else None)
    return outcome(test, result) | {"seconds": [time.process_time() - start]}


def row(name, outcomes):
    def pooled(key):
        values = np.concatenate([one[key] for one in outcomes]).astype(float)
        return values[~np.isnan(values)]

    shares = [pooled(key) for key in ("gain", "step", "lag", "dead time", "usable", "misled", "proven wrong")]
    medians = [pooled(key) for key in ("width", "error", "seconds")]
    return [
        name,
        len(outcomes),
        *(f"{100 * one.mean():.{1 if name == 'all' else 0}f}" if len(one) else "" for one in shares),
        *(f"{np.median(one):.2f}" if len(one) else "" for one in medians),
    ]


def table(way, seeds, names):
    everything = []
    for name in names:
        if way == "stated" and name in ("ten equal lags", "heat conduction", "coupled heaters"):
            continue
        outcomes = [trial(way, name, seed) for seed in seeds[: len(seeds) // (1 + (name in SLOW))]]
        everything += outcomes
        yield row(name, outcomes)
    yield row("all", everything)


def in_turn(seeds):
    for back, gap in itertools.product((False, True), (1, 3)):
        covered, widths, misled = [], [], []
        for run, gains in (steps_in_turn(gap, back, seed) for seed in seeds):
            result = cd.fit(run)
            value, low, high = (one[0] for one in (result.gain.value, result.gain.low, result.gain.high))
            inside, near = (low <= gains) & (gains <= high), np.abs(value - gains) < 0.1 * np.abs(gains).max()
            covered += inside.tolist()
            widths += ((high - low) / 2).tolist()
            misled.append(result.verdict.usable and not (inside | near).all())
        shares = (f"{100 * np.mean(one):.0f}" for one in (covered, misled))
        yield [gap, "yes" if back else "no", len(seeds), *shares, f"{np.nanmedian(widths):.2f}"]


if __name__ == "__main__":
    header = [
        "situation",
        "runs",
        "gain",
        "step",
        "lag",
        "dead time",
        "usable",
        "misled",
        "proven and wrong",
        "width",
        "error",
        "s",
    ]
    for way in sys.argv[1:2] or TITLES:
        runs, first = map(int, (*sys.argv[2:4], *[RUNS[way], 1000][len(sys.argv[2:4]) :]))
        print_table(TITLES[way], header, table(way, range(first, first + runs), sys.argv[4:] or SITUATIONS))
    if len(sys.argv) == 1:
        header = ["lags apart", "and back", "runs", "gain", "misled", "median half-width"]
        print_table("Steps in turn", header, in_turn(range(1000, 1050)))
