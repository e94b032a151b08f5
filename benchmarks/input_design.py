"""Input design against CVXPY, white noise and an oracle.

python benchmarks/input_design.py solver|rig|explore|coverage [runs] [first plant] [last plant]
"""

import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from plants import error, random_plant
from tables import print_table

import certidyn as cd
from certidyn.examples.heater import HEATER
from certidyn.experiment.design.design import design_input
from certidyn.experiment.explore.explore import explore

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from design_reference import convex_optimum, played_information, stepper


def timed(call, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        value = call()
        times.append(time.perf_counter() - start)
    return value, min(times)


def solver_rows():
    for n, p, period in ((12, 3, 256), (20, 4, 512), (50, 5, 1024)):
        for known_b, noise in ((True, 1e-2), (True, 1e-4), (False, 1e-2)):
            plant = random_plant(np.random.default_rng(n), n, p, 0.9, noise)
            structure = cd.Linear(B=plant.B if known_b else None, offset=False)
            design, own = timed(partial(design_input, plant, power=1.0, structure=structure, period=period), 3)
            peer = ["", "", ""]
            if n < 50:
                best, seconds = timed(partial(convex_optimum, plant, period, known_b=known_b), 2 if n < 20 else 1)
                peer = [f"{design.information / best:.4f}", f"{seconds:.1f}", f"{seconds / own:.0f}"]
            played = played_information(plant, design, known_b=known_b) / design.information
            unknown = "A" if known_b else "A, B"
            yield f"{n}, {p}, {period}", unknown, noise, f"{design.gap:.1%}", f"{played:.1%}", f"{own:.3f}", *peer


def rig_rows():
    slow = cd.LinearSystem(0.9 * np.eye(10), np.eye(10), noise_cov=1e-4)
    cases = {
        "A = 0.9 I, B = I known, d = 10": (slow, {"power": 1.0, "structure": cd.Linear(B=slow.B, offset=False)}),
        "Heater, 0 to 100%": (HEATER, {"limits": (0, 100)}),
        "Heater, held 20 s": (HEATER, {"limits": (0, 100), "hold": 20}),
        "Heater, below 0.02 Hz": (HEATER, {"limits": (0, 100), "band": (0, 0.02)}),
        "Heater, 30 to 70 degrees": (HEATER, {"limits": (0, 100), "output_limits": (30, 70)}),
    }
    for name, (plant, options) in cases.items():
        design = design_input(plant, **options)
        ratios = (f"{ratio:.1f}" for ratio in design.speedup.values())
        yield name, *ratios, f"{design.crest_factor.max():.2f}", f"{design.gap:.0%}"


def adaptive_plants():
    """Name, plant, whether B is known, and a tolerance that takes the oracle over 20,000 samples."""
    rng = np.random.default_rng(0)
    turn = 0.97 * np.array([[np.cos(0.5), -np.sin(0.5)], [np.sin(0.5), np.cos(0.5)]])
    chain = 0.8 * np.eye(4) + 0.3 * np.eye(4, k=1)
    return [
        ("Resonance at radius 0.97", cd.LinearSystem(turn, [1, 0], noise_cov=0.01), True, 1.6e-4),
        ("Chain of 4 lags", cd.LinearSystem(chain, [0, 0, 0, 1], noise_cov=0.01), True, 5.5e-3),
        ("A = 0.83 I, B = I, d = 6", cd.LinearSystem(5 / 6 * np.eye(6), np.eye(6), noise_cov=0.01), True, 1.3e-3),
        ("A = 0.9 I, B = I, d = 10", cd.LinearSystem(0.9 * np.eye(10), np.eye(10), noise_cov=0.01), True, 2.5e-3),
        ("Random, n = 6, p = 2", random_plant(rng, 6, 2, 0.9, 0.01), True, 3e-3),
        ("Random, n = 4, p = 2, B unknown", random_plant(rng, 4, 2, 0.9, 0.01), False, 5e-3),
    ]


def adaptive_trial(plant, structure, tolerance, design, rng):
    """The three stops; then the default's share of the best information, and whether it was proven and right."""
    monitor, run = cd.Monitor(structure, tolerance), cd.simulate(plant, 150_000, design.signal(150_000), rng=rng)
    monitor.update(run.states, run.inputs)
    default, baseline = (
        explore(stepper(plant, rng), structure, power=1, tolerance=tolerance, inputs=plant.input_size, **options)
        for options in ({"rng": rng}, {"rng": rng, "schedule": "wagenmaker-jamieson"})
    )
    is_proven = default.result.certificate.grade == "proven"
    is_right = error(default.result.system, plant) <= tolerance
    rows = default.run.states[:-1] if structure.B is not None else np.c_[default.run.states[:-1], default.run.inputs]
    share = np.linalg.eigvalsh(rows.T @ rows / len(rows))[0] / design.information
    return monitor.stopped_at, default.stopped_at, baseline.stopped_at, share, is_proven, is_right


def explore_rows(runs=10, first=0, last=None):
    for name, plant, known_b, tolerance in adaptive_plants()[first:last]:
        structure = cd.Linear(B=plant.B if known_b else None, offset=False)
        trial = partial(adaptive_trial, plant, structure, tolerance, design_input(plant, power=1, structure=structure))
        outcomes = np.array(cd.monte_carlo(trial, runs, rng=0, workers=1), float)
        oracle, *others, share = np.median(outcomes[:, :4], axis=0)
        counts = (f"{column.sum():.0f} of {runs}" for column in outcomes[:, 4:].T)
        yield name, f"{oracle:,.0f}", *(f"{stop / oracle:.2f}" for stop in others), f"{share:.0%}", *counts


def coverage_rows(runs=200):
    plant = cd.LinearSystem([[0.9, 0.2], [0, 0.7]], [0, 1], noise_cov=0.1)

    def trial(rng):
        result = explore(stepper(plant, rng), cd.Linear(offset=False), power=1, tolerance=0.05, rng=rng).result
        return result.rows, result.certificate.grade == "proven", error(result.system, plant) <= 0.05

    rows, proven, right = np.transpose(cd.monte_carlo(trial, runs, rng=0, workers=1))
    yield runs, f"{np.median(rows):.0f}", proven.sum(), right.sum()


STUDIES = {
    "solver": (
        "The optimum and its time, against CVXPY with Clarabel",
        ["n, p, period", "Unknown", "Noise", "Gap", "Played", "Seconds", "Of CVXPY's", "CVXPY seconds", "Speed-up"],
        solver_rows,
    ),
    "rig": ("Times shorter under the same limits", ["Case", "White noise", "PRBS", "Crest factor", "Gap"], rig_rows),
    "explore": (
        "Median stops, as multiples of the oracle's",
        ["Plant", "Oracle", "Default", "Wagenmaker-Jamieson", "Information", "Proven", "Within tolerance"],
        explore_rows,
    ),
    "coverage": ("The default's stops", ["Runs", "Median stop", "Proven", "Within tolerance"], coverage_rows),
}

if __name__ == "__main__":
    for study in sys.argv[1:2] or STUDIES:
        title, header, rows = STUDIES[study]
        print_table(title, header, rows(*map(int, sys.argv[2:])))
