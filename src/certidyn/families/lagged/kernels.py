"""Compiled terms, free runs and derivatives. Import this module where it is used: Numba is slow to import."""

import math

import numba
import numpy as np

from certidyn.data.arrays import Array
from certidyn.families.lagged.program import Program

ESCAPE = 1e100  # a free run beyond this has diverged

_compiled = numba.njit(cache=True, nogil=True)


@_compiled
def _apply(function: int, value: float, sloped: bool) -> tuple[float, float]:
    """One of `FUNCTIONS`, and its derivative if that is wanted."""
    sign = 1.0 if value > 0 else -1.0 if value < 0 else value
    if function == 0:
        return abs(value), sign
    if function == 1:
        return sign, 0.0
    if function == 2:
        return sign * math.sqrt(abs(value)), 0.5 / math.sqrt(abs(value)) if value else 0.0
    if function == 3:
        return value * abs(value), 2 * abs(value)
    if function == 4:
        return math.tanh(value), 1 - math.tanh(value) ** 2
    if function == 5:
        return math.sin(value), math.cos(value) if sloped else 0.0
    return math.cos(value), -math.sin(value) if sloped else 0.0


@numba.njit(cache=True, nogil=True, inline="always")
def _terms(program: Program, window: Array, factors: Array, terms: Array, sloped: bool) -> None:
    """Fill `terms`, and `factors` with the value of each factor and the derivative of each reading."""
    sources, centres, functions, rates, arguments, bumps, widths, members = program
    for i in range(len(sources)):
        factors[i, 0], factors[i, 1] = window[sources[i]] - centres[i], 1.0
        if functions[i] >= 0:
            value, slope = _apply(functions[i], rates[i] * factors[i, 0], sloped)
            factors[i, 0], factors[i, 1] = value, rates[i] * slope
    for bump in range(len(bumps)):
        distance = 0.0
        for i in range(len(arguments)):
            distance += ((window[arguments[i]] - bumps[bump, i]) / widths[i]) ** 2
        factors[len(sources) + bump, 0] = math.exp(-distance / 2)
    for k in range(len(members)):
        value = 1.0
        for j in range(members.shape[1]):
            if members[k, j] >= 0:
                value *= factors[members[k, j], 0]
        terms[k] = value


@_compiled
def evaluate(program: Program, windows: Array) -> Array:
    """The terms for each row of `windows`."""
    terms = np.empty((len(windows), len(program.members)))
    factors = np.empty((len(program.sources) + len(program.bumps), 2))
    for t in range(len(windows)):
        _terms(program, windows[t], factors, terms[t], False)
    return terms


@_compiled
def free_run(
    program: Program,
    history: int,
    coefficients: Array,
    limits: Array,
    initial: Array,
    inputs: Array,
    noise: Array,
    slopes: Array,
) -> Array:
    """The outputs from the state `initial` on, which holds `history` of them. They are infinite once diverged.

    `noise` and `slopes` may have no rows. Otherwise `slopes`, (rows, outputs, coefficients) and zero on entry, is
    filled with the derivatives of the outputs. That needs a program without bumps.
    """
    (p, size), m = coefficients.shape, inputs.shape[1]
    sources, members = program.sources, program.members
    outputs, window = np.full((len(inputs), p), np.inf), np.zeros(len(initial) + m)
    terms, factors, gains = np.empty(size), np.empty((len(sources) + len(program.bumps), 2)), np.empty(history * p)
    window[: len(initial)] = initial
    for t in range(len(inputs)):
        for i in range(m):
            window[len(initial) + i] = inputs[t, i]
        _terms(program, window, factors, terms, len(slopes) > 0)
        for i in range(p):
            value = noise[t, i] if len(noise) else 0.0
            for k in range(size):
                value += coefficients[i, k] * terms[k]
            if not abs(value) < ESCAPE:
                return outputs
            outputs[t, i] = min(max(value, limits[0, i]), limits[1, i])
            if not len(slopes) or outputs[t, i] != value:
                continue
            gains[:] = 0.0
            for k in range(size):
                slopes[t, i, i * size + k] = terms[k]
                for j in range(members.shape[1] if coefficients[i, k] else 0):
                    if members[k, j] >= 0 and sources[members[k, j]] < history * p:
                        gain = coefficients[i, k] * factors[members[k, j], 1]
                        for other in range(members.shape[1]):
                            if other != j and members[k, other] >= 0:
                                gain *= factors[members[k, other], 0]
                        gains[sources[members[k, j]]] += gain
            for source in range(min(history, t) * p):
                if gains[source]:
                    earlier, now, gain = slopes[t - 1 - source // p, source % p], slopes[t, i], gains[source]
                    for c in range(p * size):
                        now[c] += gain * earlier[c]
        for i in range(len(initial) - 1, history * p - 1, -1):
            window[i] = window[i - m] if i >= history * p + m else inputs[t, i - history * p]
        for i in range(history * p - 1, -1, -1):
            window[i] = window[i - p] if i >= p else outputs[t, i]
    return outputs
