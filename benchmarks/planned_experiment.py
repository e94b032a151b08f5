"""A pilot of two steps, a design from it, its plan, and a monitor under the designed input.

Run as `python benchmarks/planned_experiment.py [first seed] [runs] [disturbance ...]`. Each run has its own random
plant. The tolerance on the gain is one that the best square wave meets in 15 to 60 of the plant's time scales.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from tables import print_table

import certidyn as cd

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from ordinary_plants import coloured, experiment, log_uniform
from true_information import REST, best_square_wave, rows_needed

DISTURBANCES = {"white noise": "few steps", "slow noise": "slow noise", "drift": "drift"}
DISTURBANCES["weak slow mode"] = "weak slow mode"  # under white noise, and the pilot is timed by the quick lag alone
SIZE = 0.5  # of the moves
LONGEST, MOST_ROWS = 8, 30_000  # times the design's count, and rows, after which a run counts as never stopping


def logged(truth, moves, rng):
    """After some rows at rest."""
    moves = np.append(np.zeros(REST), moves)
    noise = truth.noise * rng.standard_normal(len(moves)) + sum(coloured(rng, len(moves), *c) for c in truth.colours)
    return cd.Trajectory(outputs=50 + truth.plants[0][0].simulate(moves) + noise, inputs=30 + moves)


def piloted(disturbance, seed):
    """The truth, the fit of a step up and a step down that each last five time scales, and the tolerance."""
    truth, rng = experiment(DISTURBANCES[disturbance], seed), np.random.default_rng(seed)
    plant = truth.plants[0][0]
    scale = (min(plant.lags) if plant.leads else sum(plant.lags)) + plant.dead_time
    rows = int(max(scale * log_uniform(rng, 15, 60), 200))
    share = min(0.01 * np.sqrt(best_square_wave(truth, SIZE, 0.01, rows) / rows), 0.2)
    run = logged(truth, np.repeat([SIZE, -SIZE], max(int(5 * scale), 40)), rng)
    return replace(truth, run=run), cd.fit(run), cd.Tolerance(gain=share)


def one_run(disturbance, seed):
    """The design's count, the plan's, the stop, the limits of the design and the best wave, and a right stop."""
    truth, pilot, tolerance = piloted(disturbance, seed)
    design = cd.design_input(pilot, limits=(30 - SIZE, 30 + SIZE), tolerance=tolerance)
    limit = rows_needed(truth, design.signal(12_000) - 30, tolerance.gain)
    best = best_square_wave(truth, SIZE, tolerance.gain, int(min(3 * limit + 50, 12_000)))
    run = logged(
        truth,
        design.signal(min(LONGEST * (design.samples or int(limit)), MOST_ROWS)) - 30,
        np.random.default_rng([seed, 1]),
    )
    monitor = cd.Monitor(tolerance=tolerance)
    monitor.update(outputs=run.outputs, inputs=run.inputs)
    stop = monitor.samples - REST if monitor.done else np.inf
    is_right = monitor.done and abs(monitor.result().gain.value.item() / truth.gain.item() - 1) <= tolerance.gain
    return design.samples or np.nan, cd.plan(pilot, tolerance, inputs=design).certified, stop, limit, best, is_right


def table(first, count, disturbances):
    for name in disturbances:
        stated, planned, stops, limits, best, right = np.transpose([one_run(name, first + k) for k in range(count)])
        late = np.nanquantile(stops / stated, [0.5, 0.25, 0.75], method="nearest")
        medians = (np.nanmedian(ratio) for ratio in (planned / stated, stops / limits, limits / best))
        counts = f"{np.isfinite(stops).sum()} of {count}", f"{right.sum():.0f}"
        yield name, *counts, "{:.2f} ({:.2f} to {:.2f})".format(*late), *(f"{one:.2f}" for one in medians)


if __name__ == "__main__":
    first, count = (int(word) for word in [*sys.argv[1:3], *["1000", "20"][len(sys.argv[1:3]) :]])
    header = [
        "Situation",
        "Stop",
        "Right",
        "Stop over the design's count",
        "Plan over that count",
        "Stop over the limit",
    ]
    print_table(
        "After a pilot of two steps (medians, and quartiles)",
        [*header, "Limit over the best square wave's"],
        table(first, count, sys.argv[3:] or DISTURBANCES),
    )
