"""Process plants of several channels, a noisy test of each, and a closed loop for any controller."""

import numpy as np

import certidyn as cd


def lags_and_delays(gains, lags, delays, noise):
    """A lag behind a dead time in each path, sampled every unit of time, with this deviation of the sensors' noise."""
    gains, lags = np.array(gains, float), np.array(lags, float)
    outputs, inputs = gains.shape
    B, C = np.tile(np.eye(inputs), (outputs, 1)) * (gains / lags).reshape(-1, 1), np.eye(outputs).repeat(inputs, axis=1)
    return cd.LinearSystem.from_continuous(np.diag(-1 / lags.ravel()), B, C, dt=1, delay=delays, sensor_cov=noise**2)


def wood_berry():
    return lags_and_delays([[12.8, -18.9], [6.6, -19.4]], [[16.7, 21], [10.9, 14.4]], [[1, 3], [7, 3]], 0.05)


def random_plant(outputs, inputs, rng):
    """Gains of either sign, whose matrix has a condition number of at most 10."""
    gains = np.zeros((outputs, inputs))
    while not gains.any() or np.linalg.cond(gains) > 10:
        gains = rng.uniform(3, 15, gains.shape) * rng.choice([-1, 1], gains.shape)
    return lags_and_delays(gains, rng.uniform(5, 30, gains.shape), rng.uniform(0, 8, gains.shape), 0.05)


def noisy_test(plant, rng, rows=900):
    """Each input is 0.1 up or down, at random, for 15 samples at a time."""
    inputs = rng.choice([-0.1, 0.1], (rows // 15, plant.input_size)).repeat(15, axis=0)
    return cd.simulate(plant, rows, inputs, rng=rng)


def closed_run(controller, plant, loads, noise=0.0):
    """The true outputs and the commands, from rest at zero. `loads` add to the inputs, and `noise` to the readings."""
    controller.reset(np.zeros(loads.shape[1]))
    state, outputs, commands = np.zeros(plant.state_size), [], []
    for load, added in zip(loads, np.broadcast_to(noise, (len(loads), plant.output_size)), strict=True):
        outputs.append(plant.C @ state)
        commands.append(controller.step(outputs[-1] + added))
        state = plant.A @ state + plant.B @ (commands[-1] + load)
    return np.array(outputs), np.array(commands)
