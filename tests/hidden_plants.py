"""Nonlinear plants whose state is hidden. `experiment` gives a noisy training run and a noise-free test run."""

import numpy as np
from scipy.signal import lfilter

import certidyn as cd


def levels(rng, rows, hold, channels=1):
    """Random levels in (-1, 1), each held for up to twice `hold` rows."""
    return np.column_stack(
        [rng.uniform(-1, 1, rows).repeat(rng.integers(hold // 2 + 1, 2 * hold, rows))[:rows] for _ in range(channels)]
    )


def smooth(rng, rows, pole):
    values = lfilter([1], np.poly([pole, pole]), rng.standard_normal(rows + 200))[200:]
    return values / values.std()


def integrated(rate, state, inputs, step, limit=lambda state: state):
    states = []
    for held in inputs:
        states.append(state)
        for _ in range(2):
            state = limit(state + step / 2 * rate(state + step / 4 * rate(state, held), held))
    return np.array(states)


def tanks(rng, rows):
    """Two tanks in series, which overflow."""
    pump = np.clip(3 + 1.1 * smooth(rng, rows + 100, 0.93), 0, None)

    def rate(x, u):
        flows = np.sqrt(np.maximum(x, 0))
        return np.array([0.17 * u - 0.2 * flows[0], 0.24 * flows[0] - 0.26 * flows[1]])

    return pump[100:], integrated(rate, np.array([6.0, 5.0]), pump, 1, lambda x: np.clip(x, 0, 10))[100:, 1]


def drive(rng, rows):
    """A motor with a belt, whose sensor reads the size of the speed."""
    voltage = 0.6 + 1.6 * levels(rng, rows, 4)[:, 0]
    poles = np.poly([0.85, 0.86 + 0.42j, 0.86 - 0.42j]).real
    return voltage, np.abs(lfilter([0, 0, poles.sum()], poles, voltage))


def valve(rng, rows):
    """An equal-percentage valve before two lags and a dead time."""
    opening = 50 + 45 * levels(rng, rows, 15)[:, 0]
    return opening, 20 + lfilter([0] * 12 + [0.045], np.poly([0.9, 0.55]), 30 ** (opening / 100) - 5)


def spring(rng, rows):
    """A mass on a hardening spring."""
    force = smooth(rng, rows, 0.5)
    return force, integrated(lambda x, u: np.array([x[1], u - 0.4 * x[1] - x[0] - x[0] ** 3]), np.zeros(2), force, 0.3)[
        :, 0
    ]


def reactor(rng, rows):
    """Van de Vusse's reactor with two inputs, the flow and the feed, and two outputs."""
    inputs = [1.0, 2.0] + levels(rng, rows, 10, 2) * [0.8, 1.0]

    def rate(x, u):
        return np.array([u[0] * (u[1] - x[0]) - 0.8 * x[0] - 0.3 * x[0] ** 2, 0.8 * x[0] - (1.2 + u[0]) * x[1]])

    return inputs, integrated(rate, np.array([1.0, 0.35]), inputs, 0.15)


def linear(rng, rows):
    inputs = levels(rng, rows, 8)[:, 0]
    return inputs, lfilter([0, 0.05, 0.04], [1, -1.6, 0.69], inputs)


PLANTS = {plant.__name__: plant for plant in (tanks, drive, valve, spring, reactor, linear)}


def experiment(name, seed, rows=1000, noise=0.03, drift=0.0):
    """The sensor noise and the slow disturbance, `drift`, are shares of each output's spread."""
    rng = np.random.default_rng(seed)
    (inputs, outputs), test = PLANTS[name](rng, rows), PLANTS[name](rng, 2000)
    outputs = outputs.reshape(rows, -1)
    slow = np.column_stack([smooth(rng, rows, 0.85) for _ in outputs.T])
    outputs = outputs + outputs.std(axis=0) * (noise * rng.standard_normal(outputs.shape) + drift * slow)
    return cd.Trajectory(outputs=outputs, inputs=inputs), cd.Trajectory(outputs=test[1], inputs=test[0])
