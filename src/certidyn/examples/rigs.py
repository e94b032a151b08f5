"""Simulated rigs for the manual's jobs. Each gives the columns of its log, by heading."""

import numpy as np
import scipy

from certidyn.data.arrays import Array
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.simulation import simulate

Columns = dict[str, Array]


def step_test() -> Columns:
    rng, valve = np.random.default_rng(0), np.repeat([40.0, 50, 40, 30, 45, 40], [30, 150, 140, 160, 150, 120])
    load = 0.01 * rng.standard_normal(len(valve)).cumsum()
    temperature = 65 + _response(_exchanger(), valve - 40) + load + 0.15 * rng.standard_normal(len(valve))
    return {"time (s)": 2.0 * np.arange(len(valve)), "valve": valve, "temperature": temperature}


def closed_loop() -> Columns:
    rng, setpoint = np.random.default_rng(0), np.repeat([65.0, 69, 65, 61, 67, 65], [50, 250, 200, 250, 250, 200])
    disturbance = 65 + 0.02 * rng.standard_normal(len(setpoint)).cumsum() + 0.15 * rng.standard_normal(len(setpoint))
    plant = _exchanger()
    state, integral, rows = np.zeros(plant.state_size), 0.0, []
    for wanted, added in zip(setpoint, disturbance, strict=True):
        temperature = (plant.C @ state).item() + added
        integral += (wanted - temperature) * plant.dt / 150
        move = 0.6 * (wanted - temperature + integral)
        state = plant.A @ state + plant.B[:, 0] * move
        rows.append((40 + move, temperature))
    valve, measured = np.transpose(rows)
    return {"time (s)": 2.0 * np.arange(len(valve)), "setpoint": setpoint, "valve": valve, "temperature": measured}


def servo_axis() -> Columns:
    rng, substeps = np.random.default_rng(0), 20
    force, speeds = (rng.uniform(15, 60, 16) * np.resize([1, -1], 16)).repeat(50), [0.0]
    for applied in force.repeat(substeps):
        friction = 40 * speeds[-1] + 8 * np.tanh(speeds[-1] / 0.002)
        speeds.append(speeds[-1] + 0.01 / substeps * (applied - friction) / 5)
    position = np.cumsum(speeds)[:-1:substeps] * 0.01 / substeps + 2e-5 * rng.standard_normal(len(force))
    return {"time (s)": 0.01 * np.arange(len(force)), "force": force, "position": position}


def resonances() -> Columns:
    rng, time = np.random.default_rng(0), np.arange(3000) / 100
    force, motions = np.asarray(scipy.signal.chirp(time, 2, time[-1], 15, phi=-90)), []
    for frequency, damping in ((4, 0.02), (7.5, 0.03), (12, 0.015)):
        rate = 2 * np.pi * frequency
        A = np.array([[0, 1], [-(rate**2), -2 * damping * rate]])
        mode = LinearSystem.from_continuous(A, [0, rate**2], [1, 0], dt=0.01)
        motions.append(_response(mode, force))
    tip, middle = np.array([[1, 0.6, 0.3], [0.5, -0.5, -0.4]]) @ motions + 0.2 * rng.standard_normal((2, len(time)))
    return {"time (s)": time, "force": force, "tip": tip, "middle": middle}


def building() -> Columns:
    rng, hours = np.random.default_rng(0), np.arange(480) / 2
    power = rng.choice([0.0, 2, 4], 40).repeat(12)
    outside = 5 + 4 * np.sin(2 * np.pi * hours / 24) + 0.2 * rng.standard_normal(len(hours)).cumsum()
    inner, outer, air, wall = 0.6, 0.2, 1.0, 8.0  # conductances in kW/K, and capacities in kWh/K
    A = [[-inner / air, inner / air], [inner / wall, -(inner + outer) / wall]]
    house = LinearSystem.from_continuous(A, [[1 / air, 0], [0, outer / wall]], [1, 0], dt=0.5, sensor_cov=0.05**2)
    inside = simulate(house, len(hours), np.column_stack([power, outside]), initial=[19, 16], rng=rng).measured[:, 0]
    return {"time (h)": hours, "power": power, "outside": outside, "inside": inside}


def valve() -> Columns:
    rng = np.random.default_rng(0)
    opening = rng.uniform(10, 90, 50).repeat(15)
    lag = LinearSystem.from_continuous(-1 / 5, 1 / 5, 1, dt=1)
    flow = 5 + _response(lag, 30 ** (opening / 100) - 5) + 0.1 * rng.standard_normal(len(opening))
    return {"time (s)": np.arange(len(flow), dtype=float), "opening": opening, "flow": flow}


def column() -> Columns:
    """Wood and Berry's (1973) column, which parts methanol from water."""
    rng = np.random.default_rng(0)
    gains, lags = np.array([12.8, -18.9, 3.8, 6.6, -19.4, 4.9]), np.array([16.7, 21, 14.9, 10.9, 14.4, 13.2])
    B, C = np.tile(np.eye(3), (2, 1)) * (gains / lags)[:, None], np.eye(2).repeat(3, axis=1)
    plant = LinearSystem.from_continuous(np.diag(-1 / lags), B, C, dt=1, delay=[[1, 3, 8.1], [7, 3, 3.4]])
    moves = (rng.uniform(-1, 1, (30, 3)) * [0.03, 0.015, 0.05]).repeat(30, axis=0)
    reflux, steam, feed = (np.array([1.95, 1.71, 2.45]) + moves).T
    noise = 0.01 * rng.standard_normal((len(moves), 2))
    top, bottom = (np.array([96, 0.8]) + simulate(plant, len(moves), moves).measured + noise).T
    time = np.arange(len(moves), dtype=float)
    return {"time (min)": time, "reflux": reflux, "steam": steam, "feed": feed, "top": top, "bottom": bottom}


def dryer() -> Columns:
    rng, minutes = np.random.default_rng(0), np.arange(5760.0)
    steam = rng.uniform(40, 60, 45).repeat(128)
    feed = rng.uniform(8, 12, 60).repeat(96)
    drying = LinearSystem.from_continuous(-1 / 25, 1 / 25, 1, dt=1, delay=12)
    gain = np.where(minutes < 3600, -0.2, -0.14)
    moisture = 9 + _response(drying, gain * (steam - 50) + 0.5 * (feed - 10))
    moisture += 0.005 * rng.standard_normal(len(minutes)).cumsum()
    sampled = np.where(minutes % 30 == 0, moisture + 0.08 * rng.standard_normal(len(minutes)), np.nan)
    return {"time (min)": minutes, "steam": steam, "feed": feed, "moisture": sampled, "true moisture": moisture}


def _exchanger() -> LinearSystem:
    return LinearSystem.from_continuous([[-1 / 60, 0], [1 / 15, -1 / 15]], [0.8 / 60, 0], [0, 1], dt=2, delay=17)


def _response(plant: LinearSystem, inputs: Array) -> Array:
    return simulate(plant, len(inputs), inputs).measured[:, 0]
