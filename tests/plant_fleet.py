"""Loops of a plant as a historian logs them, with the truth of each. None of it uses certidyn's own simulation."""

from dataclasses import dataclass

import numba
import numpy as np
from ordinary_plants import log_uniform
from scipy import signal

import certidyn as cd

KINDS = ("healthy", "sticky", "cycling load", "sluggish", "aggressive", "downstream")
DT, MONTH = 10.0, 259_200  # seconds, and rows
AUTO, MANUAL, SHUT, FROZEN = range(4)


@dataclass(frozen=True)
class Logged:
    """`moves` are the times at which the set point steps, and `manual` is the share of the rows in manual."""

    run: cd.Trajectory
    kind: str
    gain: float
    kp: float
    ti: float
    moves: np.ndarray
    manual: float


@numba.njit
def closed_loop(setpoints, states, load, noise, gain, lag, quick, delay, kp, ti, band, jump, curve):
    """The commands and readings of a PI loop around two lags, a dead time and a valve that may stick, in steps."""
    rows = len(load)
    commands, readings, valve = np.zeros(rows), np.zeros(rows), np.zeros(rows)
    first = second = command = position = error = 0.0
    for row in range(rows):
        readings[row] = readings[row - 1] if states[row] == FROZEN else second + noise[row]
        before, error = error, setpoints[row] - readings[row]
        if states[row] == AUTO or states[row] == FROZEN:
            command = min(max(command + kp * (error - before + error / ti), -45.0), 45.0)
        if abs(command - position) > band:
            position = command - np.sign(command - position) * (band - jump)
        commands[row], valve[row] = command, position + curve * position**2
        first += (gain * (valve[max(row - delay, 0)] + load[row]) - first) * -np.expm1(-1 / quick)
        second += (first - second) * -np.expm1(-1 / lag)
    return commands, readings


def logged_loop(kind, seed, rows=6000, *, moves=0, test=None, blemished=False, has_setpoint=True):
    """A loop whose valve is logged in percent. If `blemished`, it has a shutdown, a frozen sensor and hours in manual.

    `test` is played on the set point.

    A third of the loads move in steps, half of the valves are curved, and a third of the controllers run four times
    as often as they are logged.
    """
    rng = np.random.default_rng([KINDS.index(kind), seed, rows])
    rate = rng.choice([1, 1, 4])
    steps, gain = rate * rows, rng.choice([-1, 1]) * log_uniform(rng, 0.4, 2.5)
    lag = rate * log_uniform(rng, 4, 60)
    quick, delay = lag * rng.uniform(0.02, 0.3), round(lag * rng.uniform(0.1, 0.6))
    closed = (wait := delay + quick + 0.5) + max(wait, lag / 2)
    kp, ti = lag / (gain * closed), min(lag, 4 * closed)
    if kind == "sluggish":
        kp, ti = kp * rng.uniform(0.12, 0.25), ti * rng.uniform(1, 2)
    elif kind == "aggressive":
        kp *= rng.uniform(1.6, 2.1)
    pole, shocks = np.exp(-1 / (lag * log_uniform(rng, 3, 100))), rng.standard_normal(steps)
    if rng.random() < 1 / 3:
        shocks *= np.sqrt(5 * lag) * (rng.random(steps) < 1 / (5 * lag))
    load = signal.lfilter([rng.uniform(0.5, 2) * np.sqrt(1 - pole**2)], [1, -pole], shocks)
    if kind == "cycling load":
        load += rng.uniform(1, 3) * np.sin(2 * np.pi * np.arange(steps) / ((lag + delay) * rng.uniform(3, 10)))
    if kind == "downstream":  # of a sticking valve, whose loop is quicker
        quiet, own = np.zeros(steps), max(lag / rng.uniform(1, 4), 2.0)
        upstream = 1.0, own, 0.1, round(own / 3), 1.0, own, rng.uniform(1, 3)
        load += closed_loop(quiet, quiet.astype(int), load / 3 + 4, quiet, *upstream, 0.8 * upstream[-1], 0.0)[1]
    band = rng.uniform(0.5, 3) * (kind == "sticky")
    valve = band, band * rng.uniform(0.4, 1), 0.005 * rng.integers(2) * (not moves)

    setpoints, states = np.zeros(steps), np.full(steps, AUTO)
    starts = rate * ((rng.permutation(8) + rng.uniform(0.2, 0.5, 8)) * rows / 8).astype(int)
    for start in starts[:moves]:
        setpoints[start:] += gain * rng.uniform(4, 8) * rng.choice([-1, 1])
    if test is not None:  # it begins after one hold at rest
        played = test.size * np.repeat([0, 1, 0, -1, 0], round(rate * test.hold / DT))[:steps]
        setpoints[: len(played)] = played
    for state, start, share in zip((SHUT, FROZEN, MANUAL), starts[5:], (0.04, 0.003, 0.015), strict=True):
        if blemished:
            states[start : start + int(steps * share * rng.uniform(0.5, 1.5))] = state
    noise = abs(gain) * log_uniform(rng, 0.02, 0.2) * rng.standard_normal(steps)
    inputs, outputs = closed_loop(setpoints, states, load, noise, gain, lag, quick, delay, kp, ti, *valve)
    level = rng.uniform(60, 200)
    table = np.round([outputs[::rate] + level, inputs[::rate] + 50, setpoints[::rate] + level], 3)
    table *= states[::rate] != SHUT
    run = cd.Trajectory(
        outputs=table[0], inputs=table[1], setpoints=table[2] if has_setpoint else None, dt=DT, time_unit="s"
    )
    return Logged(run, kind, gain, kp, ti * DT / rate, DT * np.sort(starts[:moves]) / rate, np.mean(states == MANUAL))
