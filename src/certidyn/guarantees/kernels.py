"""Compiled loops of the checks and the threshold. Import this module where it is used: Numba is slow to import."""

import math

import numba
import numpy as np
from numba import uint64

from certidyn.data.arrays import Array
from certidyn.regression.kernels import SUMMING

GLANCE = 256  # samples that are searched together for one near the end of a range


@numba.njit(cache=True, nogil=True, fastmath=SUMMING)
def standardise(columns: Array, moments: Array, standard: Array) -> None:
    """Write each series in units of its `moments`: (mean, 1 / spread)."""
    for row in range(len(columns)):
        mean, scale = moments[0, row], moments[1, row]
        for t in range(columns.shape[1]):
            standard[row, t] = (columns[row, t] - mean) * scale


@numba.njit(cache=True, nogil=True, fastmath=SUMMING)
def take_predictions(targets: Array, predictions: Array, count: int, ranges: Array, overshoots: Array) -> None:
    """Turn `targets` into residuals, and add each reading's chance of leaving its range (low, high, deviation)."""
    for row in range(len(targets)):
        low, high, deviation = ranges[0, row], ranges[1, row], ranges[2, row]
        floor, ceiling = targets.dtype.type(low + 3 * deviation), targets.dtype.type(high - 3 * deviation)
        for start in range(0, count, GLANCE):
            times, near = range(uint64(start), uint64(min(start + GLANCE, count))), False
            for t in times:
                value = predictions[row, t]
                targets[row, t] -= value
                near |= (value > ceiling) | (value < floor)
            if near and deviation:
                for t in times:
                    value, unit = predictions[row, t], deviation * math.sqrt(2)
                    if value > ceiling or value < floor:
                        overshoots[row] += (math.erfc((high - value) / unit) + math.erfc((value - low) / unit)) / 2


@numba.njit(cache=True, nogil=True, fastmath=SUMMING)
def fill_probes(
    values: Array, count: int, rank: int, standard: Array, recipes: Array, past: Array, fourth: Array
) -> None:
    """Fill the rows of `values` after the `rank` terms and the residuals, and add up the residuals' `fourth` powers.

    A recipe (a, b, c) is the product of rows a, b and, unless it is -1, c of `standard`. A recipe (a, -lag, slot)
    delays a row of `past`, which holds the last values of: residual a, or else row a of `standard`. The last row is 1.
    """
    residuals, lags, times = len(fourth), past.shape[1], range(uint64(count))
    for row in range(residuals):
        total = 0.0
        for t in times:
            total += (values[rank + row, t] * values[rank + row, t]) ** 2
        fourth[row] += total
    for index in range(len(recipes)):
        row, first, second, third = rank + residuals + index, recipes[index, 0], recipes[index, 1], recipes[index, 2]
        if second < 0:
            lag = uint64(-second)
            for t in range(min(-second, count)):
                values[row, t] = past[third, lags + second + t]
            if third < residuals:
                for t in range(uint64(max(count + second, 0))):
                    values[row, t + lag] = values[rank + first, t]
            else:
                for t in range(uint64(max(count + second, 0))):
                    values[row, t + lag] = standard[first, t]
        elif third < 0:
            for t in times:
                values[row, t] = standard[first, t] * standard[second, t]
        else:
            for t in times:
                values[row, t] = standard[first, t] * standard[second, t] * standard[third, t]
    for t in times:
        values[len(values) - 1, t] = 1
    for index in range(len(recipes)):
        first, second, slot = recipes[index, 0], recipes[index, 1], recipes[index, 2]
        if second == -1:
            for step in range(lags):
                t = count - lags + step
                if t < 0:
                    past[slot, step] = past[slot, step + count]
                else:
                    past[slot, step] = values[rank + first, t] if slot < residuals else standard[first, t]


@numba.njit(cache=True, nogil=True, fastmath=SUMMING)
def add_slow_products(
    values: Array, count: int, standard: Array, inputs: Array, block: int, rates: Array, lagged: Array, sums: Array
) -> None:
    """Add the products of slowly filtered `inputs`, rows of `standard`, with the first rows of `values`.

    The filters `lagged`, (inputs, rates), move once a `block` and see earlier blocks only. `sums` has a row for each:
    its products, and last its own square.
    """
    totals = np.empty(sums.shape[1] - 1)
    for start in range(0, count, block):
        times = range(uint64(start), uint64(min(start + block, count)))
        rows = min(block, count - start)
        for row in range(len(totals)):
            total = np.float32(0)
            for t in times:
                total += values[row, t]
            totals[row] = total
        for index in range(len(inputs)):
            mean = 0.0
            for t in times:
                mean += standard[inputs[index], t]
            for scale in range(len(rates)):
                probe, value = index * len(rates) + scale, lagged[index, scale]
                for row in range(len(totals)):
                    sums[probe, row] += value * totals[row]
                sums[probe, len(totals)] += value * value * rows
                lagged[index, scale] += rates[scale] * (mean - rows * value) / block


@numba.njit(cache=True)
def log_mixture(beta: float, targets: float) -> tuple[float, float]:
    """The value and slope in beta of log 1F1(1/2; n/2; beta/2), for n `targets`.

    This is the log of the mean of exp(beta v1^2 / 2) over unit vectors v in n dimensions. The series is rescaled as it
    grows, so it does not overflow. Cutting it short can only raise a threshold.
    """
    half, term, total, moment, log_unit = beta / 2, 1.0, 1.0, 0.0, 0.0
    for order in range(1, int(half + 8 * math.sqrt(half)) + 21):
        term *= half * (order - 0.5) / (order * (order + targets / 2 - 1))
        total, moment = total + term, moment + order * term
        if total > 1e100:
            term, total, moment, log_unit = term / total, 1.0, moment / total, log_unit + math.log(total)
    return log_unit + math.log(total), moment / total / beta
