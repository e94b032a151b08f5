"""Compiled loops over time for actuators. Import this module where it is used: Numba is slow to import."""

import math

import numba
import numpy as np

from certidyn.data.arrays import Array

kernel = numba.njit(cache=True, nogil=True)


@kernel
def stick(commands: Array, band: float, jump: float) -> Array:
    """A valve that stays until the command is more than `band` away, and then closes the gap by `jump`."""
    positions, position = np.empty(len(commands)), math.nan
    for t, command in enumerate(commands):
        gap = command - position
        if math.isnan(position):
            position = command
        elif abs(gap) > band:
            position = command - math.copysign(band - jump, gap)
        positions[t] = command if math.isnan(command) else position
    return positions


@kernel
def slew(commands: Array, most: float) -> Array:
    """A valve that moves by at most `most` in each row."""
    positions, position = np.empty(len(commands)), math.nan
    for t, command in enumerate(commands):
        gap = command - position
        if abs(gap) > most:
            position += math.copysign(most, gap)
        elif not math.isnan(command):
            position = command
        positions[t] = command if math.isnan(command) else position
    return positions


@kernel
def clamped_sum(moves: Array, first: float, low: float, high: float) -> Array:
    """An integrator that stops at its rails."""
    sums, total = np.empty(len(moves)), first
    for t, move in enumerate(moves):
        total = sums[t] = min(max(total + move, low), high)
    return sums


@kernel
def lag(signals: Array, rows: float) -> Array:
    """Each of (signals, rows) through a first-order lag of so many rows, with unit gain, from rest at zero."""
    share, lagged = -math.expm1(-1 / rows), np.empty(signals.shape)
    for index in range(len(signals)):
        state = 0.0
        for t in range(signals.shape[1]):
            state += share * (signals[index, t] - state)
            lagged[index, t] = state
    return lagged
