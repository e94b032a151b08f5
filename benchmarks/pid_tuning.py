"""PID settings from logs of the ordinary experiments, judged on the true plant; and lqr behind an unmodelled delay.

python benchmarks/pid_tuning.py [plants in each situation] [first seed] [situation ...]
"""

import sys
import time
from pathlib import Path

import numpy as np
from tables import print_table

import certidyn as cd

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from ordinary_plants import SITUATIONS, experiment
from pid_reference import TrueLoop, settings

PEAK = 1.6


def trials(name, seed):
    """For PI and PID: the true peak, the load error against its yardstick and the seconds; or None if refused."""
    known = experiment(name, seed)
    plant, result = known.plants[0][0], cd.fit(known.run)
    if not result.verdict.usable:
        return None
    truth, found = TrueLoop(plant), []
    has_lags = len(plant.lags) > 1 and not plant.leads
    for derivative, yardstick in ((False, truth.best_pi(PEAK)), (True, truth.simc_error(PEAK) if has_lags else np.nan)):
        start = time.process_time()
        try:
            tuned = cd.pid(result, PEAK, derivative=derivative, output=0, input=0)
        except cd.InputError:
            return None
        seconds, own = time.process_time() - start, settings(tuned)
        ratio = truth.load_error(*own) / yardstick if np.isfinite(yardstick) else np.nan
        found.append((truth.peak(*own), ratio, seconds))
    return found


def row(name, found):
    tuned = np.array([one for one in found if one]).reshape(-1, 2, 3)
    cells = [name, f"{len(tuned)} of {len(found)}", str(np.isinf(tuned[..., 0]).sum())]
    for peaks, ratios, _ in tuned.transpose(1, 2, 0):
        known = ratios[~np.isnan(ratios)]
        cells += [
            f"{np.mean(peaks <= PEAK + 0.05):.1%}" if len(peaks) else "",
            f"{np.median(known):.2f}" if len(known) else "",
        ]
    return [*cells, f"{np.median(tuned[..., 2]):.2f}" if len(tuned) else ""]


def ordinary(seeds, names):
    def rows():
        every = []
        for name in names:
            every += (found := [trials(name, seed) for seed in seeds])
            yield row(name, found)
        yield row("all", every)

    header = ["Situation", "Tuned", "Unstable", "PI: peak holds", "Load error / best PI", "PID: peak holds"]
    print_table("PI and PID settings on the true plant", [*header, "Load error / SIMC", "Seconds"], rows())


def unmodelled_delay(seeds):
    """x' = 0.95 x + 0.1 u[t-2] + w, with four steps, logged as a state."""
    grades = []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        noise, hold = np.exp(rng.uniform(np.log(0.005), np.log(0.2))), rng.integers(40, 200)
        plant = cd.LinearSystem(
            [[0.95, 0, 0.1], [0, 0, 0], [0, 1, 0]], [0, 1, 0], [1, 0, 0], noise_cov=[noise**2, 0, 0]
        )
        inputs = np.repeat([0, 1, 0, -1, 0.0], hold)
        result = cd.fit(cd.Trajectory(states=cd.simulate(plant, len(inputs), inputs, rng=rng).outputs, inputs=inputs))
        controller = cd.lqr(result, 1, 0.01)
        own = controller.as_system()
        closed = np.block([[plant.A + plant.B @ own.D @ plant.C, plant.B @ own.C], [own.B @ plant.C, own.A]])
        grades.append((controller.grade, np.abs(np.linalg.eigvals(closed)).max() >= 1))
    unstable = {grade: [one for own, one in grades if own == grade] for grade in ("proven", "approximate", "none")}
    rows = ((grade, len(own), sum(own)) for grade, own in unstable.items())
    print_table("lqr on a state that hides a delay", ["Grade", "Runs", "Unstable"], rows)


if __name__ == "__main__":
    count, first = (int(word) for word in [*sys.argv[1:3], *["10", "1000"][len(sys.argv[1:3]) :]])
    ordinary(range(first, first + count), sys.argv[3:] or SITUATIONS)
    unmodelled_delay(range(first, first + 6 * count))
