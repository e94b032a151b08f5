"""The compiled loops of an observer. Import this module where it is used: Numba is slow to import.

The filters interact as in Blom and Bar-Shalom, "The interacting multiple model algorithm for systems with Markovian
switching coefficients". They keep covariances, and not the roots of `systems/kalman.py`, since they are mixed in each
row and never start from an infinite doubt. `filters.py` explains the tables.
"""

import math
from typing import Any

import numba
import numpy as np

from certidyn.control.observer.filters import MOST_SURPRISE, NOISE_MEMORY, Bank, Terms
from certidyn.data.arrays import Array
from certidyn.data.trajectory import LARGEST_VALUE
from certidyn.systems.kalman_kernels import TINY

kernel = numba.njit(cache=True, nogil=True, fastmath={"contract", "reassoc"}, error_model="numpy")


@kernel
def _apply(functions: Array, row: int, filters: Array, index: int, product: Array, place: int) -> None:
    """Fill a row of `product` with one function's mean, its slopes by t, and its covariance with z's error."""
    size, width = filters.shape[1:]
    first = width - size
    for column in range(width):
        product[place, column] = functions[row, column] if column < first else 0.0
    for j in range(size):
        slope = functions[row, first + j]
        if slope != 0:
            for column in range(width):
                product[place, column] += slope * filters[index, j, column]


@kernel
def _variances(functions: Array, row: int, product: Array, first: int) -> tuple[float, float]:
    """Those of a function that has been applied: from the errors of the fit, and from that of z."""
    of_fit = of_state = 0.0
    for column in range(1, first):
        of_fit += product[0, column] ** 2
    for column in range(first, product.shape[1]):
        of_state += product[0, column] * functions[row, column]
    return of_fit, max(of_state, 0.0)


@kernel
def _report(
    functions: Array, row: int, filters: Array, product: Array, excess: float, floor: float
) -> tuple[float, float]:
    """The mean and the deviation of a function under the pooled filter."""
    _apply(functions, row, filters, len(filters) - 1, product, 0)
    of_fit, of_state = _variances(functions, row, product, filters.shape[2] - filters.shape[1])
    return product[0, 0], math.sqrt(of_fit + excess * of_state + floor + TINY)


@kernel
def _take(
    observed: Array, output: int, reading: float, filters: Array, index: int, product: Array, excess: float
) -> float:
    """Correct one filter by one reading, and return the logarithm of the reading's likelihood."""
    size, width = filters.shape[1:]
    first = width - size
    _apply(observed, output, filters, index, product, 0)
    of_fit, of_state = _variances(observed, output, product, first)
    variance, error = of_fit + excess * of_state + TINY, reading - product[0, 0]
    for i in range(size):
        gain = product[0, first + i] / (of_state + TINY)
        filters[index, i, 0] += gain * error
        for column in range(1, width):
            filters[index, i, column] -= gain * product[0, column]
    return -(error * error / variance + math.log(variance)) / 2


@kernel
def _blend(filters: Array, index: int, other: int, share: float, product: Array) -> None:
    """Replace a filter by the moments of its mixture with another, which has this `share` in it."""
    size, width = filters.shape[1:]
    for i in range(size):
        product[0, i] = filters[other, i, 0] - filters[index, i, 0]
    for i in range(size):
        for column in range(width):
            filters[index, i, column] = (1 - share) * filters[index, i, column] + share * filters[other, i, column]
        apart = share * (1 - share) * product[0, i]
        for j in range(size):
            filters[index, i, width - size + j] += apart * product[0, j]


@kernel
def _correct(bank: Bank, observed: Array, readings: Array, found: Array, product: Array, scores: Array) -> None:
    filters, weights, shown = bank.filters, bank.weights, bank.shown
    outputs, count, excess = len(readings), len(weights), bank.excess[0]
    for output in range(outputs):
        found[0, output], found[1, output] = _report(observed, output, filters, product, excess, 0.0)
    for output in range(outputs):
        if math.isnan(readings[output]):
            continue
        surprise = min(((readings[output] - found[0, output]) / found[1, output]) ** 2, MOST_SURPRISE)
        bank.excess[0] = max(bank.excess[0] * (1 + (surprise - 1) / NOISE_MEMORY), 1.0)
        best = -math.inf
        for index in range(count):
            scores[index] = _take(observed, output, readings[output], filters, index, product, excess)
            best = max(best, scores[index])
        total = 0.0
        for index in range(count):
            weights[index] = weights[index] * math.exp(scores[index] - best) + TINY
            total += weights[index]
        for index in range(count):
            weights[index] /= total
    total = 0.0
    for index in range(count):
        total += weights[index]
        _blend(filters, count, index, weights[index] / total, product)
    for row in range(len(shown)):
        for column in range(shown.shape[1]):
            product[1, column] = shown[row, column] + (observed[row, column] if row < outputs else 0.0)
        floor = bank.floors[row] * (excess if row < outputs else 1.0)
        found[0, outputs + row], found[1, outputs + row] = _report(product, 1, filters, product, excess, floor)
    for place in range(found.shape[1]):
        reach = bank.quantile * found[1, place]
        found[1, place], found[2, place] = found[0, place] - reach, found[0, place] + reach


@kernel
def _predict(bank: Bank, moved: Array, skipped: int, product: Array) -> None:
    filters, weights, drifts, noise = bank.filters, bank.weights, bank.drifts, bank.noise
    count, size, width = len(weights), filters.shape[1], filters.shape[2]
    first = width - size
    for index in range(count):
        weights[index] += bank.switch * (bank.priors[index] - weights[index])
        _blend(filters, index, count, bank.switch * bank.priors[index] / weights[index], product)
    for index in range(count + 1):
        for i in range(size):
            _apply(moved, skipped + i, filters, index, product, i)
        for i in range(size):
            for column in range(first):
                filters[index, i, column] = product[i, column] + TINY
            for k in range(i + 1):
                covariance = noise[i, k] + TINY
                for j in range(first, width):
                    covariance += product[i, j] * moved[skipped + k, j]
                filters[index, i, first + k] = filters[index, k, first + i] = covariance
    for index in range(count):
        for i in range(size):
            filters[index, i, first + i] += drifts[index, i]
            filters[count, i, first + i] += drifts[index, i] * weights[index]


@kernel
def correct(bank: Bank, observed: Array, readings: Array) -> Array:
    """Take one row's readings, for which `observed` holds the functions.

    Returns rows of values, lower and upper bounds: of the readings before they were taken, and then of what is shown.
    """
    found = np.empty((3, len(readings) + len(bank.shown)))
    _correct(bank, observed, readings, found, np.empty(bank.filters.shape[1:]), np.empty(len(bank.weights)))
    return found


@kernel
def predict(bank: Bank, moved: Array) -> None:
    """Go on to the next row, whose z the functions `moved` give."""
    _predict(bank, moved, 0, np.empty(bank.filters.shape[1:]))


@kernel
def _add_terms(terms: Terms, first: int, last: int, filters: Array, signals: Array, functions: Array) -> None:
    size, taps, places = filters.shape[1], terms.taps, terms.places
    for i in range(size):
        signals[i] = filters[-1, i, 0]
    for tap in range(len(taps)):
        signals[size + tap] = signals[size + len(taps) + tap] = terms.history[taps[tap, 1], taps[tap, 0]]
        if taps[tap, 2] >= 0:
            signals[size + len(taps) + tap] *= 1 + signals[taps[tap, 2]]
    for term in range(first, last):
        functions[places[term, 0], places[term, 1]] += terms.factors[term] * signals[places[term, 2]]


@kernel
def follow(of_bank: tuple[Any, ...], of_terms: tuple[Any, ...], rows: Array) -> Array:
    """What `correct` gives for each of some `rows` of a linear model's readings and inputs.

    A missing input keeps its last value. If any value is too large, nothing is done, and no row is returned.
    The bank and the terms come as plain tuples, since Numba takes as long to check named ones as to filter a row.
    """
    bank, terms = Bank(*of_bank), Terms(*of_terms)
    filters, history = bank.filters, terms.history
    (_, size, width), outputs = filters.shape, rows.shape[1] - len(terms.levels)
    for value in rows.flat:
        if abs(value) > LARGEST_VALUE:
            return np.empty((0, 0, 0))
    found = np.empty((len(rows), 3, outputs + len(bank.shown)))
    functions, product = np.empty((outputs + size, width)), np.empty((size, width))
    signals, scores = np.ones(size + 2 * len(terms.taps) + 1), np.empty(len(bank.weights))
    for t in range(len(rows)):
        for source in range(len(terms.levels)):
            for lag in range(len(history) - 1, 0, -1):
                history[lag, source] = history[lag - 1, source]
            if not math.isnan(rows[t, outputs + source]):
                history[0, source] = rows[t, outputs + source] - terms.levels[source]
        functions.fill(0.0)
        _add_terms(terms, 0, terms.readings, filters, signals, functions)
        _correct(bank, functions, rows[t, :outputs], found[t], product, scores)
        _add_terms(terms, terms.readings, len(terms.factors), filters, signals, functions)
        _predict(bank, functions, outputs, product)
    return found
