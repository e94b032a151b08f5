"""PID loops that are tuned together, and a schedule, each from one noisy test and judged on the true plant.

python benchmarks/loops_together.py [together] [schedule]
"""

import sys
import time
from dataclasses import astuple
from pathlib import Path

import numpy as np
from tables import print_table, run_studies

import certidyn as cd
from certidyn.examples.rigs import valve

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from interacting_plants import COLUMN, TrueLoops, noisy_test, random_square, valve_at, valve_log
from ordinary_plants import log_uniform
from pid_reference import settings

PEAK, ALLOWED = 1.6, 1.7
TESTS, VALVE_TESTS, FIRST_SEED = 20, 5, 1000
OPENINGS = np.linspace(10, 90, 33)


def trial(size, seed):
    """The true peaks together, one by one and by BLT; the load errors against two rules; and the seconds."""
    rng = np.random.default_rng([seed, size])
    plants = random_square(rng, size) if size else COLUMN
    run = noisy_test(plants, rng, noise=log_uniform(rng, 0.03, 0.3))
    result, units, start = cd.fit(run), np.ptp(run.outputs, axis=0), time.process_time()
    try:
        tuned = cd.pid(result, PEAK)
    except cd.InputError:
        return None
    seconds = time.process_time() - start
    inputs = [run.input_names.index(input) for _, input in tuned.pairs]
    truth, together = TrueLoops(plants, inputs), [settings(loop) for loop in tuned.loops]
    one_by_one = [settings(cd.pid(result, PEAK, output=output, input=input)) for output, input in tuned.pairs]
    blt, alike = truth.detuned(truth.is_within_blt), truth.detuned(lambda own: truth.peak(own, units) <= PEAK)
    peaks = [truth.peak(own, units) if own else np.nan for own in (together, one_by_one, blt)]
    errors = np.log(truth.load_errors(together))
    ratios = [np.exp(np.mean(errors - np.log(truth.load_errors(own)))) if own else np.nan for own in (blt, alike)]
    return *peaks, *ratios, seconds


def row(name, found):
    tuned = np.array([one for one in found if one])
    peaks = [f"{np.sum(tuned[:, 0] <= ALLOWED)} of {len(tuned)}", f"{tuned[:, 0].max():.2f}"]
    return [
        name,
        f"{len(tuned)} of {len(found)}",
        *peaks,
        *(f"{one:.2f}" for one in np.nanmedian(tuned[:, 1:], axis=0)),
    ]


def together():
    def rows():
        every = []
        for name, size in {"Wood and Berry": 0, "2 by 2": 2, "3 by 3": 3, "4 by 4": 4}.items():
            every += (found := [trial(size, FIRST_SEED + seed) for seed in range(TESTS)])
            yield row(name, found)
        yield row("all", every)

    header = ["Plant", "Tuned", "Peak within 1.7", "Highest peak", "Peak, one by one", "Peak, BLT"]
    header += ["Load error / BLT", "Load error / equal peak", "Seconds"]
    print_table("PI loops tuned together", header, rows())


def schedule():
    example = valve()
    logs = [cd.Trajectory(outputs=example["flow"], inputs=example["opening"])]
    logs += [valve_log(np.random.default_rng(FIRST_SEED + k)) for k in range(VALVE_TESTS - 1)]
    valves = [valve_at(opening) for opening in OPENINGS]

    is_logged = [(log.inputs.min() <= OPENINGS) & (log.inputs.max() >= OPENINGS) for log in logs]

    def judged(at_level):
        own = [(loop.peak(*one), loop.load_error(*one)) for loop, one in zip(valves, at_level, strict=True)]
        return np.transpose(own)

    def rows():
        for structure in (cd.NonlinearStateSpace(), cd.NARX()):
            results = [cd.fit(log, structure) for log in logs]
            middle = np.array([judged([settings(cd.pid(one))] * len(valves)) for one in results])
            top = np.array([judged([settings(cd.pid(one.linearise(inputs=89)))] * len(valves)) for one in results])
            for at in ([20, 50, 80], [10, 30, 50, 70, 90]):
                schedules = [cd.pid(one, PEAK, at=at) for one in results]
                found = np.array([judged([astuple(one.settings_at(u)) for u in OPENINGS]) for one in schedules])
                peaks, ratio = found[:, 0].max(axis=1), np.exp(np.mean(np.log(found[:, 1] / top[:, 1])))
                inside = np.where(is_logged, found[:, 0], 0).max()
                cells = [f"{np.sum(peaks <= ALLOWED)} of {len(peaks)}"]
                cells += [f"{one:.2f}" for one in (peaks[0], peaks.max(), inside)]
                unscheduled = np.median(middle[:, 0].max(axis=1))
                yield [
                    type(structure).__name__,
                    ", ".join(map(str, at)),
                    *cells,
                    "unstable" if np.isinf(unscheduled) else f"{unscheduled:.2f}",
                    f"{ratio:.2f}",
                ]

    header = ["Model", "Levels", "Peak within 1.7", "Peak, the example", "Highest peak", "Within the logged range"]
    print_table("A schedule on the valve", [*header, "Peak, no schedule", "Load error / one safe setting"], rows())


if __name__ == "__main__":
    run_studies(together, schedule)
