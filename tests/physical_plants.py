"""Plants with known physical parameters, under the disturbances that real logs have."""

from types import SimpleNamespace

import numpy as np
from hidden_plants import levels
from scipy.signal import lfilter

import certidyn as cd

TANK = {"pump": 0.5, "drain": 0.3}
AXIS = {"inertia": 2.0, "viscous": 3.0, "coulomb": 0.8, "offset": 0.3}
PENDULUM = {"gravity": 10.0, "damping": 0.5, "motor": 2.0}
HOUSE = {"loss": 50.0, "capacity": 2000.0, "wall_capacity": 12000.0, "inner_share": 0.3}


def tank(x, u, p):
    return [p.pump * u[0] - p.drain * np.sqrt(max(x[0], 0.0))]


def tank_log(seed, rows=1000, *, drift=0.0, closed_loop=False):
    """A tank with an unlogged inflow that drifts by `drift` a sample. In closed loop, PI holds the level."""
    rng = np.random.default_rng(seed)
    goals, inflow = 4 + 1.5 * levels(rng, rows, 60)[:, 0], np.cumsum(drift * rng.standard_normal(rows))
    level, integral, log = 4.0, 1.2, np.empty((rows, 2))
    for t in range(rows):
        reading = level + 0.02 * rng.standard_normal()
        integral += 0.03 * (goals[t] - reading)
        pump = integral + 0.4 * (goals[t] - reading) if closed_loop else 0.3 * goals[t]
        log[t] = pump, reading
        for _ in range(10):  # Euler's rule would shift the parameters by more than their standard errors
            filling = TANK["pump"] * pump + inflow[t]
            middle = level + (filling - TANK["drain"] * max(level, 0) ** 0.5) / 20
            level += (filling - TANK["drain"] * max(middle, 0) ** 0.5) / 10
    return cd.Trajectory(outputs=log[:, 1], inputs=log[:, 0])


def axis_log(seed, measures, rows=2000, *, shaking=0.0):
    """An axis that sticks when it is at rest, sampled every 10 ms. `shaking` is an unlogged white force."""
    rng = np.random.default_rng(seed)
    forces, position, speed, log = 4 * levels(rng, rows, 40)[:, 0], 0.0, 0.0, np.empty((rows, 2))
    for t, force in enumerate(forces + shaking * rng.standard_normal(rows) - AXIS["offset"]):
        log[t] = position, speed
        for _ in range(10):
            position += speed / 1000
            speed += (force - AXIS["viscous"] * speed) / AXIS["inertia"] / 1000
            speed -= np.clip(speed, -(most := AXIS["coulomb"] / AXIS["inertia"] / 1000), most)
    noise = (1e-4, 5e-3)[measures == "speed"] * rng.standard_normal(rows)
    return cd.Trajectory(outputs=log[:, int(measures == "speed")] + noise, inputs=forces, dt=0.01)


def house_log(seed, rows=600, *, has_wall=True, logs_weather=True):
    """A room behind a wall, sampled every 10 minutes, with time in minutes."""
    rng = np.random.default_rng(seed)
    power = 600 + 600 * levels(rng, rows, 20)[:, 0]
    weather = 5 + 4 * np.sin(np.arange(rows) * 2 * np.pi / 144) * logs_weather
    inner, outer = HOUSE["loss"] / HOUSE["inner_share"], HOUSE["loss"] / (1 - HOUSE["inner_share"])
    capacities = np.array([[HOUSE["capacity"]], [HOUSE["wall_capacity"]]])
    flows = np.array([[-inner, inner, 1, 0], [inner, -inner - outer, 0, outer]]) / capacities
    if not has_wall:
        flows = np.array([[-HOUSE["loss"], 1, HOUSE["loss"]]]) / HOUSE["capacity"]
    A, B = np.hsplit(flows, [len(flows)])
    plant = cd.LinearSystem.from_continuous(A, B, np.eye(1, len(A)), dt=10, sensor_cov=0.05**2)
    run = cd.simulate(plant, rows, np.column_stack([power, weather]), initial=[16, 13][: len(A)], rng=rng)
    return cd.Trajectory(outputs=run.outputs, inputs=run.inputs[:, : 1 + logs_weather], dt=10)


def slow_tank_log(seed, rows=1000, *, lag=0.0, delay=0, load=0.0):
    """The tank behind a sensor with a `lag` and a `delay`. A slow `load` of that size acts on it from the first row."""
    rng = np.random.default_rng(seed)
    pump = 1.2 + 0.45 * levels(rng, rows, 60)[:, 0]
    plant = cd.GreyBox(tank, TANK).sampled(0.1, 1, 1)
    level = plant.rollout(np.array([4.0]), pump.repeat(10)[:, None])[:-1, 0]
    if lag:
        pole = (lag - 0.05) / (lag + 0.05)
        level = 4 + lfilter([(1 - pole) / 2] * 2, [1, -pole], level - 4)
    level = np.append(np.full(delay, 4.0), level[::10])[:rows]
    level += lfilter([0.1 * load], [1, -0.995], rng.standard_normal(rows + 1000))[1000:]
    return cd.Trajectory(outputs=level + 0.02 * rng.standard_normal(rows), inputs=pump)


def pendulum(x, u, p):
    return [x[1], p.gravity * np.sin(x[0]) - p.damping * x[1] + p.motor * u[0]]


def pendulum_log(seed, rows=1500, *, gravity=PENDULUM["gravity"]):
    """A pendulum that PD control holds near upright, sampled every 20 ms. With negative `gravity` it hangs."""
    rng, dt = np.random.default_rng(seed), 0.02
    values = SimpleNamespace(**PENDULUM | {"gravity": gravity})
    goals, state, last, log = 0.2 * levels(rng, rows, 80)[:, 0], np.zeros(2), 0.0, np.empty((rows, 2))
    for t in range(rows):
        reading = state[0] + 0.002 * rng.standard_normal()
        torque, last = 20 * (goals[t] - reading) - 3 * (reading - last) / dt, reading
        log[t] = torque, reading
        for _ in range(4):
            middle = state + dt / 8 * np.array(pendulum(state, [torque], values))
            state = state + dt / 4 * np.array(pendulum(middle, [torque], values))
    return cd.Trajectory(outputs=log[:, 1], inputs=log[:, 0], dt=dt)
