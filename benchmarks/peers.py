"""The core jobs beside their fastest peers. Times are the best of several, taken in turn in one run.

python benchmarks/peers.py [fitting] [estimating] [simulating] [starting]
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from plants import best, peak_megabytes, random_plant, white_run
from tables import print_table, run_studies

import certidyn as cd
from certidyn.estimation.regress import estimate_system

SIZES = [(1000, 4, 2), (1_000_000, 5, 2), (1_000_000, 16, 4), (100_000, 200, 20)]


def against(own, *peers):
    return f"{1e3 * own:.4g}", *(f"{1e3 * peer:.4g} ({peer / own:.2f}x)" for peer in peers)


def run_of(rows, states, inputs):
    rng = np.random.default_rng(rows + states)
    return white_run(random_plant(rng, states, inputs), rows, rng)


def fitting():
    from statsmodels.tsa.api import VAR

    def row(size):
        run = run_of(*size)
        terms = np.column_stack([np.ones(size[0]), run.states[:-1], run.inputs])
        states, inputs, lstsq = (
            np.array(run.states),
            np.array(run.inputs),
            partial(np.linalg.lstsq, terms, run.states[1:]),
        )

        def own():
            return cd.fit(cd.Trajectory(states, inputs), cd.Linear())

        drive = np.vstack([run.inputs[:1], run.inputs])
        times = best([own, lstsq, lambda: VAR(run.states, exog=drive).fit(1)], 200 if size[0] < 10**4 else 4)
        gap = np.abs(own().certificate.estimate - lstsq()[0].T).max()
        return size, *against(*times), peak_megabytes(own), f"{gap:.0e}"

    header = ["Rows, n, p", "fit", "numpy.linalg.lstsq", "statsmodels VAR", "Peak MB", "Distance from lstsq"]
    print_table("A fit with checks and certificate, in ms", header, map(row, SIZES))


def estimating():
    import pykoop

    def row(size):
        run = run_of(*size)
        terms = np.hstack([run.states[:-1], run.inputs])
        peer = partial(pykoop.Edmd().fit, terms, run.states[1:], n_inputs=size[2])
        fresh = iter([cd.Trajectory(run.states, run.inputs) for _ in range(5)])  # so that nothing is cached
        return size, *against(*best([lambda: estimate_system(cd.Linear(offset=False), [next(fresh)]), peer], 5))

    print_table("The estimate alone, in ms", ["Rows, n, p", "certidyn", "pykoop Edmd"], map(row, SIZES[1:]))


def simulating():
    from scipy.signal import dlsim

    def row(size):
        rng = np.random.default_rng(0)
        plant, inputs = random_plant(rng, *size[1:], noise_cov=0), rng.standard_normal((size[0], size[2]))
        own = best([partial(cd.simulate, plant, size[0], inputs)], 5)[0]
        return size, *against(own, best([partial(dlsim, plant.to_scipy(), inputs)], 1)[0])

    print_table("Simulation, in ms", ["Steps, n, p", "certidyn", "scipy.signal.dlsim"], map(row, SIZES[1:3]))


def starting():
    with tempfile.TemporaryDirectory() as folder:
        run, log = run_of(*SIZES[0]), Path(folder) / "log.csv"
        np.savetxt(log, np.hstack([run.states[:-1], run.inputs]), delimiter=",")
        fit = ["-m", "certidyn", "fit", log, "--states", "0,1,2,3", "--inputs", "4,5", "--model", "linear"]
        cases = [
            ("import certidyn", ["-c", "import certidyn"], {}, 5),
            ("certidyn fit, 1,000 rows", fit, {}, 5),
            ("the same, before anything is compiled", fit, {"NUMBA_CACHE_DIR": folder}, 1),
        ]

        def row(name, words, settings, repeats):
            call = partial(
                subprocess.run, [sys.executable, *words], env=os.environ | settings, check=True, capture_output=True
            )
            return name, f"{best([call], repeats)[0]:.2f}"

        print_table("A new process", ["Job", "Seconds"], (row(*case) for case in cases))


if __name__ == "__main__":
    run_studies(fitting, estimating, simulating, starting)
