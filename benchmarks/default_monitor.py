"""The monitor and `explore` with no structure, on random plants with one noisy sensor and a dead time.

Run as `python benchmarks/default_monitor.py stops|pilot|changes|explore [first seed] [runs] [situation ...]`, or
with `hour`.
The limit is the Cramer-Rao count of the true plant and disturbance, for a 95% interval on the gain.
"""

import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from tables import print_table

import certidyn as cd

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from ordinary_plants import Plant, coloured, experiment, log_uniform, random_input
from true_information import best_square_wave, rows_needed, square_waves

SITUATIONS = ("random binary", "drift", "slow noise", "weak slow mode", "integrator")
LONGEST = 8  # times the limit, after which a run counts as never stopping


def drawn(situation, seed):
    """A plant, its time scale, and the rows that the limit is to take: 15 to 60 of those scales, and at least 200."""
    truth, rng = experiment(situation, seed), np.random.default_rng(seed)
    plant = truth.plants[0][0]
    scale = min(plant.lags) * 3 if situation == "weak slow mode" else plant.dominant_lag + plant.dead_time
    return truth, scale, int(max(scale * log_uniform(rng, 15, 60), 200)), rng


def disturbance(truth, rows, rng):
    return 50 + truth.noise * rng.standard_normal(rows) + sum(coloured(rng, rows, *one) for one in truth.colours)


def logged(truth, moves, rng):
    outputs = truth.plants[0][0].simulate(moves) + disturbance(truth, len(moves), rng)
    return cd.Trajectory(outputs=outputs, inputs=30 + moves)


def is_right(result, truth, share):
    found = result.slope if truth.plants[0][0].integrates else result.gain
    return bool(abs(found.value.item() / truth.gain.item() - 1) <= share)


def stop(run, share):
    monitor = cd.Monitor(tolerance=cd.Tolerance(gain=share))
    monitor.update(outputs=run.outputs, inputs=run.inputs)
    return monitor


def binary(situation, seed):
    """The truth, its log under a random binary input, the share that the limit gives, and the limit's count."""
    truth, scale, rows, rng = drawn(situation, seed)
    moves = random_input(rng, "binary", LONGEST * rows, 2 * scale)
    run = logged(truth, moves, rng)
    limit = replace(truth, run=run[:rows], moves=moves[:rows, None]).limit().item()
    share = min(1.96 * limit / abs(truth.gain.item()), 0.2)
    return truth, run, share, rows_needed(truth, moves[:, None], share)


def piloted(situation, seed):
    """Two steps of four time scales, then the best square wave for the plant without its weak slow mode.

    The share is what the limit of the whole true plant gives under that wave in the drawn rows.
    """
    truth, scale, rows, rng = drawn(situation, seed)
    plant, pilot = truth.plants[0][0], np.repeat([0, 0.5, -0.5], [20, *[int(4 * scale)] * 2])
    seen = replace(truth, plants=[[replace(plant, lags=plant.lags[1:], leads=())]]) if plant.leads else truth
    periods = np.unique(2 * np.geomspace(2, rows / 2, 12).round())
    tests = [np.append(pilot, 0.5 * next(square_waves(period, 1, LONGEST * rows))) for period in periods]
    counts = [rows_needed(seen, moves[:rows, None], 1e-4) for moves in tests]
    moves = tests[np.argmin(counts)]
    share = min(1e-4 * np.sqrt(rows_needed(truth, moves[:rows, None], 1e-4) / rows), 0.2)
    return truth, logged(truth, moves, rng), share, max(rows_needed(truth, moves[:, None], share), len(pilot))


def one_stop(test, situation, seed):
    truth, run, share, needed = test(situation, seed)
    monitor = stop(run, share)
    if not monitor.done:
        return np.inf, False, monitor.change is not None
    return monitor.samples / needed, is_right(monitor.result(), truth, share), monitor.change is not None


def one_change(situation, seed):
    """The gain moves by three times the tolerance, and at least 20%, once the limit's count is reached."""
    truth, run, share, needed = binary(situation, seed)
    plant, moves, factor = truth.plants[0][0], run.inputs[:, 0] - 30, 1 + max(3 * share, 0.2)
    added = (factor - 1) * plant.simulate(moves * (np.arange(len(moves)) >= needed))
    monitor = stop(replace(run, outputs=run.outputs + added[:, None]), share)
    if not monitor.done:
        return np.inf, False, monitor.change is not None
    now = replace(truth, plants=[[replace(plant, gain=factor * plant.gain)]]) if monitor.samples > needed else truth
    return monitor.samples / needed, is_right(monitor.result(), now, share), monitor.change is not None


def one_exploration(situation, seed):
    """Beside the limit of the best square wave, and beside a monitor under that wave."""
    truth, _, rows, rng = drawn(situation, seed)
    share = min(0.01 * np.sqrt(best_square_wave(truth, 0.5, 0.01, rows) / rows), 0.2)
    periods = np.unique(2 * np.geomspace(2, rows / 2, 25).round())
    waves = [0.5 * next(square_waves(period, 1, LONGEST * rows)) for period in periods]
    counts = [rows_needed(truth, wave[: 2 * rows], share) for wave in waves]
    oracle = stop(logged(truth, np.append(np.zeros(20), waves[np.argmin(counts)]), rng), share)
    step = truth.plants[0][0].stepper(disturbance(truth, LONGEST * rows, rng), level=30)
    ending = cd.explore(step, limits=(29.5, 30.5), tolerance=oracle.tolerance, budget=LONGEST * rows - 1, rng=rng)
    if not ending.done:
        return np.inf, False, np.nan
    return len(ending.run) / min(counts), is_right(ending.result, truth, share), len(ending.run) / oracle.samples


def table(trial, first, count, situations, summary=np.mean):
    for situation in situations:
        start = time.process_time()
        ratios, right, others = np.transpose([trial(situation, seed) for seed in range(first, first + count)])
        stops, seconds = np.isfinite(ratios).sum(), (time.process_time() - start) / count
        figures = np.median(ratios), summary(others), seconds
        yield situation, f"{stops} of {count}", f"{right.sum():.0f} of {stops}", *(f"{one:.2f}" for one in figures)


def hour(lag):
    """3,600,000 rows in chunks of 100, with a tolerance that is never met."""
    rng, plant, rows = np.random.default_rng(0), Plant(2.0, 0.3 * lag, (lag, 0.2 * lag)), 3_600_000
    inputs = random_input(rng, "binary", rows, 3 * lag)[:, None]
    outputs = plant.simulate(inputs[:, 0])[:, None] + 0.1 * rng.standard_normal((rows, 1))
    monitor, pauses = cd.Monitor(tolerance=cd.Tolerance(gain=1e-6)), []
    for first in range(0, rows, 100):
        start = time.process_time()
        monitor.update(outputs=outputs[first : first + 100], inputs=inputs[first : first + 100])
        pauses.append(time.process_time() - start)
    result = monitor.result()
    return lag, f"{sum(pauses):.0f}", f"{max(pauses):.1f}", result.decimation, f"{result.gain.value.item():.4f}"


if __name__ == "__main__":
    study, *words = sys.argv[1:] or [""]
    first, count = (int(word) for word in [*words[:2], *["1000", "30"][len(words[:2]) :]])
    header = ["Situation", "Stop", "Right", "Samples over the limit"]
    studies = {
        "stops": ("A random binary input", partial(one_stop, binary), SITUATIONS),
        "pilot": ("Two steps, then the best square wave", partial(one_stop, piloted), SITUATIONS[:-1]),
        "changes": ("The gain changes on the way", one_change, SITUATIONS[:2]),
    }
    for name, (title, trial, situations) in studies.items():
        if study in ("", name):
            rows = table(trial, first, count, words[2:] or situations)
            print_table(title, [*header, "Share that started again", "Seconds"], rows)
    if study in ("", "explore"):
        rows = table(one_exploration, first, count, words[2:] or SITUATIONS[:2], np.nanmedian)
        print_table("explore (medians)", [*header, "Over a monitor under the best wave", "Seconds"], rows)
    if study in ("", "hour"):
        header = ["Lag in samples", "Seconds", "Longest pause", "Samples averaged", "Gain (true: 2)"]
        print_table("An hour at 1,000 samples a second", header, map(hour, (2000, 10)))
