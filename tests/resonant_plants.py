"""Structures with lightly damped modes, excited from 2 to 15 Hz and sampled at 400 Hz."""

from typing import NamedTuple

import numpy as np
from scipy import signal

import certidyn as cd

RATE, BAND = 400, (2, 15)
EXCITATIONS = ("sweep", "noise", "multisine")


class Shaken(NamedTuple):
    """`frequency`, `damping` and `shape` are those of the six modes within the band."""

    run: cd.Trajectory
    frequency: np.ndarray
    damping: np.ndarray
    shape: np.ndarray


def excitation(kind, rows, rng):
    time = np.arange(rows) / RATE
    if kind == "sweep":
        return signal.chirp(time, BAND[0], time[-1], BAND[1], phi=-90)
    if kind == "noise":
        shaped = signal.sosfilt(signal.butter(6, BAND, "bandpass", fs=RATE, output="sos"), rng.standard_normal(rows))
        return shaped / shaped.std()
    lines = np.arange(BAND[0], BAND[1] + 0.01, 0.1)
    return np.cos(2 * np.pi * (time[:, None] * lines + rng.random(len(lines)))).sum(axis=1) / np.sqrt(len(lines) / 2)


def shaken(seed, kind="sweep", *, outputs=1, seconds=40, noise=0.05, outside=True, gusts=0.0, delay=0):
    """Accelerations under one force. There may be two more modes above the band, and a force that is not logged."""
    rng, rows = np.random.default_rng(seed), RATE * seconds
    frequency = np.array([3.1, 4.7, 6.9, 8.4, 11.2, 13.6]) * rng.uniform(0.94, 1.06, 6)
    every = np.append(frequency, [27.0, 44.0] * outside)
    damping = rng.uniform(0.008, 0.03, len(every))
    shape = rng.uniform(0.4, 1, (len(every), outputs)) * rng.choice([-1, 1], (len(every), outputs))
    force = excitation(kind, rows, rng)
    felt, measured = np.append(np.zeros(delay), force)[:rows] + gusts * rng.standard_normal(rows), 0
    for rate, ratio, swing in zip(2 * np.pi * every, damping, shape, strict=True):
        above, below, _ = signal.cont2discrete(([1, 0, 0], [1, 2 * ratio * rate, rate**2]), 1 / RATE)
        measured = measured + np.outer(signal.lfilter(above[0], below, felt), swing)
    measured = measured + noise * measured.std(axis=0) * rng.standard_normal(measured.shape) + 9.81
    run = cd.Trajectory(outputs=measured, inputs=force, dt=1 / RATE, time_unit="s")
    return Shaken(run, frequency, damping[:6], shape[:6])
