"""Contract cases for the models of noisy and partial measurements."""

from dataclasses import replace

import numpy as np
from scipy.signal import lfilter
from support import SECOND_ORDER, white_run

import certidyn as cd
from certidyn import NARX, NoisyStates, StateSpace

HIDDEN = cd.LinearSystem([[1.2, 1], [-0.4, 0]], [1, 0.5], [1, 0], noise_cov=0.002, sensor_cov=0.02)


def bent_run(seed):
    inputs, noise = np.random.default_rng(seed).uniform(-1, 1, (2, 400))
    outputs = np.zeros(400)
    for t in range(1, 400):
        outputs[t] = 0.6 * outputs[t - 1] + inputs[t - 1] - 0.3 * outputs[t - 1] * inputs[t - 1] + 0.05 * noise[t]
    return cd.Trajectory(outputs=outputs, inputs=inputs)


def saturating_run(seed):
    inputs, noise = np.random.default_rng(seed).uniform(-1, 1, (2, 400))
    return cd.Trajectory(outputs=lfilter([0, 1], [1, -0.6], np.tanh(1.5 * inputs + 0.3)) + 0.1 * noise, inputs=inputs)


CASES = {
    "state space": (StateSpace(), lambda seed: white_run(HIDDEN, 800, seed)),
    "state space, simulation": (StateSpace(2, focus="simulation"), lambda seed: white_run(HIDDEN, 800, seed)),
    "noisy states": (NoisyStates(), lambda seed: white_run(replace(SECOND_ORDER, sensor_cov=0.01), 800, seed)),
    "nonlinear state space": (cd.NonlinearStateSpace(1, 3, delay=0, seconds=0.15), saturating_run),
    "narx": (NARX(2, 2, 1, degree=2, functions="tanh"), bent_run),
    "narx, chosen terms": (NARX(1, 1, 1, limits=(-9, 9)), bent_run),
}
