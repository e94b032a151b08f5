"""How long a designed input takes to meet a tolerance, beside the best standard signal for the true plant.

Run as `python benchmarks/targeted_design.py [first seed] [pilots] [case ...]`. Every design starts from the default
fit of a short pilot. Times are those of the Cramer-Rao limit of the true plant, from rest.
"""

import itertools
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from tables import print_table

import certidyn as cd

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from ordinary_plants import Plant, experiment, log_uniform, random_input
from true_information import best_prbs, best_square_wave, rows_needed

CASES = ("few steps", "random binary", "drift", "several channels", "several channels, drift", "light resonance")
SIZE = 0.5  # of the moves, as in the pilots


def designed(truth, tolerance):
    """The design's moves, and the seconds that it took."""
    pilot, middle = cd.fit(truth.run), np.ptp(truth.run.drive, axis=0) / 2 + truth.run.drive.min(axis=0)
    start = time.process_time()
    design = cd.design_input(pilot, limits=np.column_stack([middle - SIZE, middle + SIZE]), tolerance=tolerance)
    return design, time.process_time() - start


def for_the_gain(truth, rng):
    """The tolerance is 1.5 to 4 times as tight as what the pilot can give."""
    floors = np.maximum(np.abs(truth.gain), 0.2 * np.abs(truth.gain).max(axis=1, keepdims=True))
    share = min(np.max(1.96 * truth.limit() / floors) / log_uniform(rng, 1.5, 4), 0.2)
    design, seconds = designed(truth, cd.Tolerance(gain=share))
    rows = min(20 * len(truth.run), 12_000)
    own = rows_needed(truth, design.signal(rows) - design.level, share)
    return own / best_square_wave(truth, SIZE, share, int(min(rows, 3 * own + 50))), design.samples / own, seconds


def for_a_resonance(seed):
    """Damping of 1 to 5%, a period of 10 to 40 samples, and a pilot of ten decay times."""
    rng = np.random.default_rng(seed)
    swing = log_uniform(rng, 10, 40) / (2 * np.pi), log_uniform(rng, 0.01, 0.05)
    plant, rows = Plant(1.0, rng.uniform(0.5, 4), swing=swing), int(10 * swing[0] / swing[1])
    moves, noise = random_input(rng, "binary", rows, 3 * swing[0]), log_uniform(rng, 0.05, 0.3)
    run = cd.Trajectory(outputs=50 + plant.simulate(moves) + noise * rng.standard_normal(rows), inputs=20 + moves)
    truth = replace(experiment("resonance", 0), run=run, plants=[[plant]], noise=noise, moves=moves[:, None])
    share, wanted = log_uniform(rng, 0.003, 0.015), lambda plant: [2, 3]
    design, seconds = designed(truth, cd.Tolerance(frequency=share, damping=share))
    own = rows_needed(truth, design.signal(20_000) - design.level, share, wanted)
    return own / best_prbs(truth, SIZE, share, 20_000, wanted), design.samples / own, seconds


def trials(case, first):
    for seed in itertools.count(first):
        if case == "light resonance":
            yield for_a_resonance(seed)
        elif len((truth := experiment(case, seed)).plants) <= 2:
            yield for_the_gain(truth, np.random.default_rng(seed))


def table(first, count, cases):
    for case in cases:
        ratios, promised, seconds = np.transpose(list(itertools.islice(trials(case, first), count)))
        figures = [*np.quantile(ratios, [0.5, 0.9, 1]), np.median(promised), np.median(seconds)]
        yield [case, *(f"{figure:.2f}" for figure in figures)]


if __name__ == "__main__":
    first, count = (int(word) for word in [*sys.argv[1:3], *["1000", "20"][len(sys.argv[1:3]) :]])
    print_table(
        "Time of the design over that of the best square wave, or for the resonance the best PRBS",
        ["pilot", "median", "9 in 10", "worst", "stated time over the limit", "seconds"],
        table(first, count, sys.argv[3:] or CASES),
    )
