"""Nonlinear plants that several test files use."""

import numpy as np
from support import random_plant, white_run

from certidyn.data.trajectory import Trajectory
from certidyn.families.grey_box.structure import GreyBox
from certidyn.families.nonlinear_system import NonlinearSystem
from certidyn.systems.simulation import simulate


def activated(activation, states=3, inputs=2, seed=0, noise_cov=0.01, **options):
    linear = random_plant(np.random.default_rng(seed), states, inputs, 0.7)
    return NonlinearSystem(linear.A, linear.B, activation=activation, noise_cov=noise_cov, **options)


def pendulum(x, u, p):
    return [x[0] + 0.1 * x[1], x[1] - 0.1 * (p.gravity * np.sin(x[0]) + p.friction * x[1] - u[0])]


def pendulum_run(seed, rows=600, noise=0.01):
    rng, x = np.random.default_rng(seed), np.zeros((rows, 2))
    u = 2 * rng.standard_normal(rows)
    for t in range(rows - 1):
        x[t + 1] = x[t, 0] + 0.1 * x[t, 1], x[t, 1] - 0.1 * (3 * np.sin(x[t, 0]) + 0.9 * x[t, 1] - u[t])
        x[t + 1] += noise * rng.standard_normal(2)
    return Trajectory(x, u)


def tanks(x, u, p):
    flow = p.drain * np.sqrt(np.maximum(x[0], 0))
    return [p.pump * u[0] - flow, flow - p.outlet * x[1]]


def lower_level(x, u, p):
    return [x[1]]


def tank_model(pump=0.5, drain=0.3, outlet=0.2, upper=2.0, **options):
    parameters = {"pump": (pump, 0, 5), "drain": (drain, 0, 5), "outlet": (outlet, 0, 5)}
    return GreyBox(tanks, parameters, initial={"upper": (upper, 0, 50), "lower": 1.0}, output=lower_level, **options)


def steps(seed, rows, hold=15, inputs=1):
    return np.random.default_rng(seed).uniform(0.2, 2, (rows // hold + 1, inputs)).repeat(hold, axis=0)[:rows]


def tank_run(seed, rows=200, noise_cov=1e-4):
    plant = tank_model(substeps=4).sampled(1.0, 1, 1, noise_cov=noise_cov)
    return simulate(plant, rows, steps(seed, rows), initial=plant.initial, rng=seed)


def process_run(seed, denominator=(8, 1), dead_time=3.4, rows=400, noise=0.02):
    """Gain 2 and offset 20, sampled every 0.5 from rest, by SciPy on a five times finer grid."""
    from scipy.signal import lsim

    u = steps(seed, rows, 40)[:, 0]
    fine = np.append(np.zeros(round(dead_time * 10)), (u - u[0]).repeat(5))[: 5 * rows]
    y = lsim(([2], denominator), fine, np.arange(5 * rows) / 10, interp=False)[1][::5] + 20 + 2 * u[0]
    return Trajectory(outputs=y + noise * np.random.default_rng(seed).standard_normal(rows), inputs=u, dt=0.5)


def activated_run(activation, seed, rows=800, **options):
    return white_run(activated(activation, **options), rows, seed)
