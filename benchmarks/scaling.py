"""The time and memory of a fit at ten times the rows, for every family on a log of its own kind.

python benchmarks/scaling.py [family ...]
"""

import sys
from functools import partial

import numpy as np
from plants import best, peak_megabytes, random_plant, white_run
from tables import print_table

import certidyn as cd
from certidyn.families.nonlinear_system import NonlinearSystem

RNG = np.random.default_rng(0)
LINEAR = random_plant(RNG, 2, 1)
OUTPUT = cd.LinearSystem([[1.5, 1], [-0.7, 0]], [1, 0.5], [1, 0], K=[1.5, -0.7], noise_cov=0.05)
BILINEAR = cd.BilinearSystem([0.6 * LINEAR.A, 0.2 * np.eye(2)], LINEAR.B, noise_cov=1)
JUMP = cd.JumpSystem([LINEAR.A, -0.5 * LINEAR.A], [LINEAR.B] * 2, [[0.95, 0.05], [0.1, 0.9]], noise_cov=1)
LEAKY = NonlinearSystem(0.9 * LINEAR.A, LINEAR.B, activation=cd.leaky_relu(0.5), noise_cov=1)
LAG = cd.LinearSystem(0.9, 0.2, 1, sensor_cov=0.01)


def damped(x, u, p):
    return [p.decay * np.tanh(x[0]) + p.drive * u[0]]


def tank(x, u, p):
    return [p.pump * u[0] - p.drain * x[0]]


def level(x, u, p):
    return [x[0]]


FAMILIES = {
    "Linear": (cd.Linear(), LINEAR, 100_000),
    "Linear, sparse": (cd.Linear(constraint=cd.Sparse(2)), LINEAR, 100_000),
    "ARX": (cd.ARX(4, 4, 1), OUTPUT, 100_000),
    "ARX, lags chosen": (cd.ARX(), OUTPUT, 100_000),
    "Bilinear": (cd.Bilinear(), BILINEAR, 100_000),
    "Jump": (cd.Jump(), JUMP, 100_000),
    "Jump, hidden": (cd.Jump(hidden=2), JUMP, 100_000),
    "Features": (cd.Features(degree=2), BILINEAR, 100_000),
    "NARX": (cd.NARX(2, 2, 1, degree=2), OUTPUT, 100_000),
    "Nonlinear, activation": (cd.Nonlinear(cd.leaky_relu(0.5)), LEAKY, 100_000),
    "Nonlinear, function": (
        cd.Nonlinear(function=damped, parameters={"decay": 0.3, "drive": 1.0}),
        cd.LinearSystem(0.5, 0.1, noise_cov=0.01),
        100_000,
    ),
    "StateSpace": (cd.StateSpace(order=2, delay=1, focus="prediction"), OUTPUT, 100_000),
    "StateSpace, order chosen": (cd.StateSpace(), OUTPUT, 100_000),
    "GreyBox": (cd.GreyBox(tank, {"pump": 0.3, "drain": 0.2}, initial={"x": 0.0}, output=level), LAG, 10_000),
    "GreyBox.first_order": (cd.GreyBox.first_order(), LAG, 100_000),
}


def row(name):
    structure, plant, rows = FAMILIES[name]
    run = white_run(plant, 10 * rows, np.random.default_rng(1))
    fits = [partial(cd.fit, part, structure) for part in (run[:rows], run)]
    (short, long), memory = best(fits, 3), [peak_megabytes(fit) for fit in fits]
    return name, f"{rows:,}", f"{1e3 * short:.0f}", f"{1e3 * long:.0f}", f"{long / short:.1f}", ", ".join(memory)


if __name__ == "__main__":
    header = ["Structure", "Rows", "ms", "Ten times the rows, ms", "Ratio", "Peak MB"]
    print_table("Ten times the rows", header, map(row, sys.argv[1:] or FAMILIES))
