"""Compiled loops of the checks. Import this module where it is used: Numba is slow to import."""

import math

import numba

from certidyn.data.arrays import Array
from certidyn.regression.kernels import SUMMING


@numba.njit(cache=True, nogil=True, fastmath=SUMMING)
def standardise(source: Array, mean: float, scale: float, target: Array) -> None:
    for t in range(len(source)):
        target[t] = (source[t] - mean) * scale


@numba.njit(cache=True, nogil=True, fastmath=SUMMING)
def fill_probes(
    whitened: Array, columns: Array, chosen: Array, moments: Array, recipes: Array, past: Array, values: Array
) -> None:
    """Fill `values`, row by row: the `whitened` series, the probes of `recipes`, and a constant.

    The rows after those are scratch, and get the `chosen` columns in units of their `moments` (mean, 1 / spread).
    A recipe (a, b, lag) is row a times row b, or with a lag, row a delayed; `past[b]` then holds its last values.
    """
    width, count = whitened.shape
    constant = width + len(recipes)
    for row in range(width):
        standardise(whitened[row], 0.0, 1.0, values[row])
    for row in range(len(chosen)):
        standardise(columns[chosen[row]], moments[0, row], moments[1, row], values[constant + 1 + row])
    for row in range(len(recipes)):
        first, second, lag = recipes[row, 0], recipes[row, 1], recipes[row, 2]
        source, target = values[first], values[width + row]
        if lag:
            later = target[lag:]
            for t in range(count - lag):
                later[t] = source[t]
            for t in range(min(lag, count)):
                target[t] = past[second, past.shape[1] - lag + t]
        else:
            other = values[second]
            for t in range(count):
                target[t] = source[t] * other[t]
    for t in range(count):
        values[constant, t] = 1


@numba.njit(cache=True, nogil=True, fastmath=SUMMING)
def add_tails(residuals: Array, predictions: Array, ranges: Array, fourth: Array, overshoots: Array) -> None:
    """Add the residuals' fourth powers, and each reading's chance of leaving its range (low, high, deviation)."""
    for row in range(len(residuals)):
        series, total = residuals[row], 0.0
        for t in range(len(series)):
            total += series[t] ** 4
        fourth[row] += total
    for row in range(len(predictions)):
        series, low, high, deviation = predictions[row], ranges[0, row], ranges[1, row], ranges[2, row]
        near = 0
        for t in range(len(series)):
            near += (series[t] > high - 3 * deviation) | (series[t] < low + 3 * deviation)
        for t in range(len(series) if near and deviation else 0):
            if series[t] > high - 3 * deviation or series[t] < low + 3 * deviation:
                unit = deviation * math.sqrt(2)
                overshoots[row] += (math.erfc((high - series[t]) / unit) + math.erfc((series[t] - low) / unit)) / 2
