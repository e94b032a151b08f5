"""Speed of transfer-function fits beside SIPPY's Box-Jenkins fit, their cost by dead time and by rows, and real logs.

Run as `python benchmarks/transfer_functions.py [speed|scaling|measured]...`. "speed" needs SIPPY (sippy_unipi).
"""

import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from tables import print_table

import certidyn as cd

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from ordinary_plants import Plant, coloured, random_input

DATA = Path(__file__).parents[2] / "shared" / "data"
PLANT = Plant(2.0, 4.4, (20.0, 6.0))
STATED = cd.TransferFunction(2, 0, integrator=False, noise="arma")


def run_of(rows, plant=PLANT, seed=0):
    rng = np.random.default_rng(seed)
    inputs = random_input(rng, "binary", rows, 20)
    noise = coloured(rng, rows, 0.8, 0.03) + 0.03 * rng.standard_normal(rows)
    return cd.Trajectory(outputs=plant.simulate(inputs) + noise, inputs=inputs)


def seconds(job, cases):
    """The median over the cases, after a first call."""
    job(cases[0])
    times = []
    for case in cases:
        start = time.perf_counter()
        job(case)
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def speed():
    from sippy_unipi import system_identification

    def peer(run):
        system_identification(run.outputs[:, 0].copy(), run.inputs[:, 0].copy(), "BJ", BJ_orders=[3, 1, 1, 2, 4])

    rows = []
    for count in (300, 1000, 2000):
        runs = [run_of(count, seed=seed) for seed in range(5)]
        jobs = peer, lambda run: cd.fit(run, STATED), cd.fit, lambda run: str(cd.fit(run))
        theirs, *own = (seconds(job, runs) for job in jobs)
        rows.append([count, f"{theirs:.2f}", *(f"{one:.3f} ({theirs / one:.1f}x)" for one in own)])
    print_table(
        "Seconds for one input and output", ["rows", "SIPPY", "orders stated", "default", "default, printed"], rows
    )


def scaling():
    rows = []
    for delay in (4.4, 400.4):
        runs = [run_of(3000, replace(PLANT, dead_time=delay), seed) for seed in range(5)]
        rows.append(
            [3000, delay, f"{seconds(lambda run: cd.fit(run, STATED), runs):.3f}", f"{seconds(cd.fit, runs):.3f}"]
        )
    for count in (1000, 10_000, 100_000, 1_000_000):
        runs = [run_of(count, seed=seed) for seed in range(1 if count > 10_000 else 3)]
        rows.append(
            [count, 4.4, f"{seconds(lambda run: cd.fit(run, STATED), runs):.3f}", f"{seconds(cd.fit, runs):.3f}"]
        )
    print_table("Seconds by dead time and rows", ["rows", "dead time", "orders stated", "default"], rows)


def measured():
    logs = {
        "prc.csv (2.0)": cd.read(DATA / "step_tests/prc.csv", inputs="CV", outputs="PV"),
        "dataIDFOM2.txt (4.7)": cd.read(DATA / "step_tests/dataIDFOM2.txt", inputs=1, outputs=2),
    }
    rows = []
    for name, runs in logs.items():
        gains = (cd.fit(runs, structure).gain for structure in (None, cd.GreyBox.first_order()))
        rows.append(
            [name, *(f"{one.value.item():.2f} ({one.low.item():.2f} to {one.high.item():.2f})" for one in gains)]
        )
    print_table("The gain of two public step tests", ["log", "default", "first_order()"], rows)
    axis = cd.fit(cd.read(DATA / "emps/DATA_EMPS.mat", inputs="vir", outputs="qm", dt=1e-3))
    ends = (one.item() for one in (axis.slope.value, axis.slope.low, axis.slope.high))
    row = axis.structure.describe(), "{:.3g} ({:.3g} to {:.3g})".format(*ends)
    print_table("The default fit of the EMPS axis", ["model", "slope"], [row])


if __name__ == "__main__":
    for part in sys.argv[1:] or ("speed", "scaling", "measured"):
        globals()[part]()
