"""Stopping times, plans and the speed of the monitor.

python benchmarks/stopping.py [stops] [plans] [heater] [speed]
"""

import itertools
import time

import numpy as np
from plants import geometric_mean, random_plant
from tables import print_table, run_studies

import certidyn as cd

TOLERANCE, NO_OFFSET = 0.05, cd.Linear(offset=False)
TURN = np.array([[np.cos(0.3), np.sin(0.3)], [-np.sin(0.3), np.cos(0.3)]])
MATRICES = {
    "scalar 0.9": 0.9,
    "rotation by 0.3, radius 0.95": 0.95 * TURN,
    "random, n = 10, radius 0.9": random_plant(np.random.default_rng(0), 10, 0, 0.9).A,
    "diag(.99, .95, .9, .7, .3, 0)": np.diag([0.99, 0.95, 0.9, 0.7, 0.3, 0]),
    "0.8 I + 0.5 shift, n = 4": 0.8 * np.eye(4) + 0.5 * np.eye(4, k=1),
    "scalar 0.2": 0.2,
    "random, n = 3, radius 0.7": random_plant(np.random.default_rng(1), 3, 0, 0.7).A,
    "diag(1, 0.5)": np.diag([1, 0.5]),
}


def best_baseline(plant):
    """The alpha and mu with which the baseline rule stops first on the mean information, and that stop."""

    def stop(alpha, mu):
        low, high = 2, 10**6
        while high - low > 1:
            steps = (low + high) // 2
            values = np.linalg.eigvalsh(cd.theory.gramian_sum(plant.A, steps))
            level = len(values) * np.log(5) + np.log(20) + np.log1p(values * (1 - alpha) / (alpha * mu)).sum() / 2
            low, high = (low, steps) if values[0] > max(4 * level / (1 - alpha) / TOLERANCE**2, mu) else (steps, high)
        return high

    grid = itertools.product([0.03, 0.05, 0.08, 0.12, 0.16, 0.2, 0.25], np.geomspace(5e3, 1e5, 40))
    steps, alpha, mu = min((stop(*pair), *pair) for pair in grid)
    return {"alpha": alpha, "mu": mu}, steps


def stops():
    ratios = []

    def rows():
        for name, A in MATRICES.items():
            study = cd.Study(cd.LinearSystem(A, noise_cov=1), NO_OFFSET)
            settings, steps = best_baseline(study.system)
            most = int(1.5 * steps)
            baseline = study.stopping_times(
                TOLERANCE, 60, most=most, rng=0, noise_cov=1, rule="jedra-proutiere", **settings
            )
            known, unknown = (
                study.stopping_times(TOLERANCE, 200, most=most, rng=0, noise_cov=cov) for cov in (1, None)
            )
            medians = [np.median(outcome.times) for outcome in (baseline, known, unknown)]
            ratios.append(medians[0] / medians[1])
            both = np.append(known.errors, unknown.errors)
            counts = (f"{median:,.0f}" for median in medians)
            proven = np.mean([known.proven, unknown.proven])
            yield (
                name,
                *counts,
                f"{ratios[-1]:.2f}",
                f"{medians[2] / medians[1] - 1:+.0%}",
                f"{proven:.1%}",
                f"{np.mean(both > TOLERANCE):.1%}",
            )
        yield "geometric mean", "", "", "", f"{geometric_mean(ratios):.2f}", "", "", ""

    header = ["A", "Baseline", "Known noise", "Unknown noise", "Times fewer", "Cost of unknown", "Proven", "Wrong"]
    print_table("Median stop at tolerance 0.05", header, rows())


def plans():
    plants = {name: cd.LinearSystem(A, noise_cov=1) for name, A in MATRICES.items()} | {
        "scalar 0.99": cd.LinearSystem(0.99, noise_cov=1),
        "scalar 0.999": cd.LinearSystem(0.999, noise_cov=1),
        "random, n = 4, p = 2, with an offset": random_plant(np.random.default_rng(2), 4, 2),
        "random, n = 20, p = 3, with an offset": random_plant(np.random.default_rng(3), 20, 3),
    }

    def rows():
        for name, plant in plants.items():
            study = cd.Study(plant, cd.Linear() if plant.input_size else NO_OFFSET)
            start = time.perf_counter()
            budget = cd.plan(plant, TOLERANCE, structure=study.structure)
            seconds = time.perf_counter() - start
            counts = np.unique((budget.expected * np.geomspace(0.6, 1.6, 9)).astype(int))
            quantiles = study.error_quantile(
                counts, 4000 if budget.expected < 3000 else 1000 if budget.expected < 10_000 else 200, rng=1
            )
            expected = np.interp(-TOLERANCE, -quantiles, counts)
            times = study.stopping_times(
                TOLERANCE, 400 if budget.certified < 2000 else 30, most=3 * budget.certified, rng=1
            ).times
            pairs = (budget.expected, expected), (budget.certified, np.median(times))
            yield (
                name,
                f"{budget.necessary:,}",
                *(f"{own:,} ({own / true - 1:+.0%})" for own, true in pairs),
                f"{seconds:.2f}",
            )

    cd.plan(plants["scalar 0.9"], 0.5)  # load the compiled code
    print_table(
        "Plans, and their distance from simulation", ["Plant", "Necessary", "Expected", "Certified", "Seconds"], rows()
    )


def heater():
    """A heater with a time constant of 120 s and a gain of 0.6, behind a sensor that lags by 20 s and adds noise."""
    plant = cd.LinearSystem.from_continuous(
        [[-1 / 120, 0], [1 / 20, -1 / 20]],
        [0.6 / 120, 0],
        [0, 1],
        offset=[21 / 120, 0],
        dt=4,
        noise_cov=[0.03**2, 0],
        sensor_cov=0.1**2,
    )

    def trial(rng, structure):
        run = cd.simulate(plant, 6000, np.repeat(rng.uniform(0, 100, 300), 20), initial=21, rng=rng)
        monitor = cd.Monitor(structure, cd.Tolerance(gain=0.1))
        if not monitor.update(run.outputs, run.inputs):
            return np.inf, False, False
        return monitor.stopped_at, abs(monitor.result().system.gain.item() / 0.6 - 1) <= 0.1, monitor.grade == "proven"

    def rows():
        for name, structure in {"default": None, "ARX(4, 4, 1)": cd.ARX(4, 4, 1), "Linear()": cd.Linear()}.items():
            times, right, proven = np.array(cd.monte_carlo(lambda rng, own=structure: trial(rng, own), 60, rng=0)).T
            stopped = np.isfinite(times)
            share = f"{right[stopped].mean():.0%}" if stopped.any() else ""
            yield name, f"{stopped.mean():.0%}", f"{np.median(times):,.0f}", f"{proven.mean():.0%}", share

    print_table(
        "Stopping on the gain within 10%",
        ["Structure", "Stops", "Median stop", "Proven", "Stops that are right"],
        rows(),
    )


def speed():
    run = cd.Study(random_plant(np.random.default_rng(0), 4, 2)).run(4_000_000, 0)

    def rate(rows, chunk):
        monitor, start = cd.Monitor(cd.Linear(), 1e-3), time.perf_counter()
        for first in range(0, rows, chunk):
            monitor.update(run.states[first : first + chunk], run.inputs[first : first + chunk])
        return rows / (time.perf_counter() - start)

    cases = [(100_000, 1), (4_000_000, 1000), (4_000_000, 100_000)]
    rows = ((f"{rows:,}", f"{chunk:,}", f"{max(rate(rows, chunk) for _ in range(3)):,.0f}") for rows, chunk in cases)
    print_table("Monitor speed at n = 4, p = 2", ["Rows", "Chunk", "Rows a second"], rows)


if __name__ == "__main__":
    run_studies(stops, plans, heater, speed)
