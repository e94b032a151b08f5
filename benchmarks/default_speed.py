"""The time of the default fit with several outputs beside SIPPY's N4SID, on large logs, and through the command line.

python benchmarks/default_speed.py [outputs] [large] [command]
"""

import contextlib
import io
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from output_models import DAISY, DATA, hidden_plant
from plants import best, peak_megabytes, white_run
from scipy.linalg import block_diag
from tables import print_table, run_studies
from transfer_functions import run_of

import certidyn as cd

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from ordinary_plants import experiment


def random_run(states, inputs, outputs, rows):
    rng = np.random.default_rng([states, outputs, 1000])
    return white_run(hidden_plant(rng, states, inputs, outputs), rows, rng)


def daisy_run(name):
    (run,) = cd.read(DATA / f"daisy/{name}.dat", inputs=DAISY[name][0], outputs=DAISY[name][1])
    return run[: 2 * len(run) // 3]


def resonant_run(rows):
    """Fourteen light modes between three inputs and three outputs."""
    rng, turns = np.random.default_rng(0), np.geomspace(0.05, 1.8, 14)
    poles = np.exp((1j - rng.uniform(0.01, 0.05, 14)) * turns)
    A = block_diag(*([[pole.real, pole.imag], [-pole.imag, pole.real]] for pole in poles))
    B = rng.standard_normal((28, 3)) * np.sqrt(1 - np.abs(poles) ** 2).repeat(2)[:, None]
    return white_run(cd.LinearSystem(A, B, rng.standard_normal((3, 28)), noise_cov=1e-5, sensor_cov=0.05), rows, rng)


def timed(run, structure=None):
    """The seconds of a fit, and of printing it."""
    start = time.perf_counter()
    result = cd.fit(run, structure)
    middle = time.perf_counter()
    str(result)
    return middle - start, time.perf_counter() - middle


def warm_up():
    for run in (run_of(20_000), random_run(3, 1, 2, 300)):
        timed(run), timed(run, cd.StateSpace(2))


def outputs():
    from sippy_unipi import system_identification

    def row(name, run):
        scaled = [((one - one.mean(axis=0)) / one.std(axis=0)).T.copy() for one in (run.measured, run.drive)]
        with contextlib.redirect_stdout(io.StringIO()):
            peer = best([partial(system_identification, *scaled, "N4SID", IC="AIC", SS_orders=[1, 12])], 1)[0]
        own = sum(timed(run))
        return name, len(run.names), f"{len(run):,}", f"{own:.2f}", f"{peer:.2f}", f"{own / peer:.1f}"

    warm_up()
    cases = {f"Random, {states} states": random_run(states, 2, size, 3000) for states, size in ((4, 2), (6, 4), (8, 6))}
    cases["Random, 10 states"] = random_run(10, 3, 10, 3000)
    cases["Lags with dead times"] = experiment("several channels", 1000).run
    cases |= {f"DaISy, {name}": daisy_run(name) for name in ("CD_player_arm", "glassfurnace")}
    header = ["Log", "Outputs", "Rows", "Default fit, printed", "SIPPY N4SID", "Ours over SIPPY's"]
    print_table("Seconds for several outputs", header, (row(*case) for case in cases.items()))


def large():
    def row(name, run, structure, shows_memory):
        fitting, printing = timed(run, structure)
        memory = peak_megabytes(partial(cd.fit, run, structure)) if shows_memory else ""
        return name, f"{len(run):,}", f"{fitting:.1f}", f"{printing:.1f}", memory

    warm_up()
    cases = [
        ("Default, one output", run_of(1_000_000), None, True),
        ("Default, 30 outputs", random_run(10, 3, 30, 3000), None, False),
        ("`StateSpace(28)`, three inputs and outputs", resonant_run(100_000), cd.StateSpace(28), False),
        ("`ARX(150, 150, 1)`", random_run(3, 1, 1, 20_000), cd.ARX(150, 150, 1), False),
    ]
    header = ["Fit", "Rows", "Seconds to fit", "Seconds to print", "Peak MB"]
    print_table("Large fits", header, (row(*case) for case in cases))


def command():
    with tempfile.TemporaryDirectory() as folder:
        run, log = run_of(1000), Path(folder) / "log.csv"
        np.savetxt(log, np.hstack([run.inputs, run.outputs]), delimiter=",")
        words = [sys.executable, "-m", "certidyn", "fit", log, "--inputs", "0", "--outputs", "1"]
        environment = os.environ | {"NUMBA_CACHE_DIR": folder}
        call = partial(subprocess.run, words, env=environment, check=True, capture_output=True)
        row = [f"{best([call], repeats)[0]:.1f}" for repeats in (1, 5)]
    print_table("Seconds for `certidyn fit` of 1,000 rows", ["The first run, which compiles", "Later runs"], [row])


if __name__ == "__main__":
    run_studies(outputs, large, command)
