"""How well observers of default fits follow their plants, and how fast they step.

python benchmarks/observers.py [accuracy] [tracking] [rigs] [speed]
"""

import functools
import sys
import time
from pathlib import Path

import numpy as np
from tables import print_table, run_studies

import certidyn as cd

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from measured_logs import rig_logs
from observed_plants import DISTURBANCES, READINGS, fitted_rig, followed, outcome
from ordinary_plants import experiment

DATA = Path(__file__).parents[2] / "shared" / "data"
SEEDS = range(100, 130)
fitted = functools.cache(fitted_rig)


def accuracy():
    def rows():
        for disturbance in DISTURBANCES:
            for pattern in READINGS:
                trials = [
                    outcome(*fitted(disturbance, seed)[:2], np.random.default_rng(seed), pattern) for seed in SEEDS
                ]
                held, ratios = np.transpose(trials)
                shown = [f"{np.mean(ratios):.3f}", f"{np.max(ratios):.2f}"] if disturbance != "none" else ["", ""]
                yield disturbance, pattern, f"{held.mean():.1%}", f"{held.min():.0%}", *shown

    header = ["Disturbance", "Readings", "Held", "Least held", "Error over the best", "Largest"]
    print_table("True outputs inside the 95% interval, and the error", header, rows())


def tracking():
    def rows():
        for disturbance in DISTURBANCES:
            for factor in (1.4, 0.6):
                trials = [
                    followed(*fitted(disturbance, seed)[:2], np.random.default_rng(seed), factor) for seed in SEEDS
                ]
                errors, held, best = np.transpose(trials)
                shown = [f"{np.mean(one <= 0.06):.0%}, {np.median(one):.1%}" for one in (errors, best)]
                yield disturbance, f"{factor - 1:+.0%}", *shown, f"{held.mean():.1%}"

    header = ["Disturbance", "Jump", "Within 6%, median error", "The same, knowing all else", "Rows held"]
    print_table("A tracked gain, 30 lags after it jumps", header, rows())


def rigs():
    def trial(log, result, every):
        """Over the rows after the fitted ones, with a reading in one of so many: the share held, and two errors."""
        run, first = (
            log.run if result.is_at_model_rate(log.run) else log.run.decimate(result.decimation),
            len(log.training),
        )
        readings = np.where((np.arange(len(run)) % every == 0)[:, None], run.measured, np.nan)
        found = cd.observer(result).run(run.channels.run(readings, run.drive)).readings
        later = np.arange(len(run)) >= first * len(run) // len(log.run)
        last = readings[(np.arange(len(run)) - 1) // every * every]
        held = ((found.low <= run.measured) & (run.measured <= found.high))[later][np.isfinite(run.measured[later])]
        own, plain = (
            np.sqrt(np.nanmean((values - run.measured)[later] ** 2, axis=0)) for values in (found.value, last)
        )
        return held.mean(), np.mean(own / plain)

    def rows():
        fits = [(log, cd.fit(log.training)) for log in rig_logs(DATA)]
        fits = [(log, result) for log, result in fits if result.uncertainty is not None]
        for every in (1, 10):
            held, ratios = np.transpose([trial(log, result, every) for log, result in fits])
            shares = (f"{value:.1%}" for value in (held.mean(), np.quantile(held, 0.1)))
            yield every, len(fits), *shares, f"{np.median(ratios):.2f}", f"{ratios.max():.2f}"

    header = ["Rows per reading", "Logs", "Held", "Worst tenth", "Median error over the last reading's", "Largest"]
    print_table("Later readings of real rigs inside the 95% interval", header, rows())


def speed():
    from filterpy.kalman import KalmanFilter

    def microseconds(steps, run, repeats=7):
        """The least time of each, taken in turns."""
        times, rows = np.empty((repeats, len(steps))), list(zip(run.measured, run.drive, strict=True))
        for repeat, index in np.ndindex(times.shape):
            step, start = steps[index], time.process_time()
            for readings, inputs in rows:
                step(readings, inputs)
            times[repeat, index] = (time.process_time() - start) / len(rows)
        return 1e6 * times.min(axis=0)

    def peer(system):
        """FilterPy on the fitted model, with a state for each row of dead time."""
        kalman = KalmanFilter(system.state_size, system.output_size, system.input_size)
        kalman.F, kalman.B, kalman.H, kalman.x = system.A, system.B, system.C, np.zeros(system.state_size)
        kalman.Q, kalman.R = system.process_cov + 1e-9 * np.eye(system.state_size), system.noise_cov

        def step(readings, inputs):
            kalman.update(readings)
            kalman.predict(inputs)

        return step

    def row(name, result, run):
        plain, tracked = cd.observer(result), cd.observer(result, track=["gain"])
        steps = [peer(result.system), plain.step, lambda *row: plain.step(*row).outputs, tracked.step]
        other, *own = microseconds(steps, run)
        return name, result.system.state_size, f"{other:.1f}", *(f"{one:.1f} ({other / one:.1f} times)" for one in own)

    def rows():
        for name, test in (
            ("One loop", experiment("drift", 1)),
            ("Several channels", experiment("several channels", 1)),
        ):
            yield row(name, cd.fit(test.run), test.run)
        lag = cd.LinearSystem(0.9, 0.2, 1, noise_cov=0.001, sensor_cov=0.01)
        run = cd.simulate(lag, 1000, np.random.default_rng(0).choice([-1.0, 1.0], 50).repeat(20), rng=0)[:1000]
        yield row("A lag without dead time", cd.fit(run), run)

    header = ["Plant", "States", "FilterPy", "`step`", "With `outputs` read", "With the gain tracked"]
    print_table("Microseconds for a step, and how many times as fast", header, rows())


if __name__ == "__main__":
    run_studies(accuracy, tracking, rigs, speed)
