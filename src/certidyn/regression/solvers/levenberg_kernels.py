"""One step of Levenberg and Marquardt's method. With few parameters, NumPy's calls would outlast the fit itself."""

import math

import numpy as np
from numba import njit

from certidyn.data.arrays import Array

LEAST_DAMPING = 1e-14
ROUNDING = 1e-15  # added to the curvature of each entry, as a share of it


@njit(cache=True, nogil=True, error_model="numpy")
def bounded_step(
    gram: Array, below: Array, above: Array, sizes: Array, adapts: bool, damping: float, reach: float
) -> tuple[Array, float, float, float]:
    """For the Gram matrix of [J e]: a step between `below` and `above`, its length, its damping, and the promise.

    The damping is raised until the length of `sizes` times the step is within `reach`. The promise is the fall in e'e
    that an undamped step would give, in the entries that are not held at a bound. If `adapts`, each size grows in
    place to the norm of its column of J (More, "The Levenberg-Marquardt algorithm: implementation and theory").
    """
    count, promise, length = len(sizes), 0.0, 0.0
    step, root, held = np.zeros(count), np.zeros((count, count)), np.zeros(count, np.bool_)
    for i in range(count * adapts):
        sizes[i] = max(sizes[i], math.sqrt(gram[i, i]), 1e-150)
    damping = max(damping, LEAST_DAMPING)
    for attempt in range(200):
        for i in range(count):
            held[i], step[i] = (above[i] if gram[i, count] > 0 else -below[i]) <= 0, 0.0
        if attempt == 0:
            promise = _solve(gram, sizes, LEAST_DAMPING, held, root, step)
            continue
        while True:  # the entry that would cross its bound first stays there, and the others are solved again
            _solve(gram, sizes, damping, held, root, step)
            first, share = -1, 1.0
            for i in range(count):
                end = above[i] if step[i] > 0 else below[i]
                if not held[i] and abs(end) < share * abs(step[i]):
                    first, share = i, abs(end / step[i])
            if first < 0:
                break
            held[first], step[first] = True, above[first] if step[first] > 0 else below[first]
        length = 0.0
        for i in range(count):
            length += (sizes[i] * step[i]) ** 2
        length = math.sqrt(length)
        if length <= reach:
            break
        damping *= 4
    return step, length, damping, promise


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
def _solve(gram: Array, sizes: Array, ridge: float, held: Array, root: Array, step: Array) -> float:
    """Fill in the entries of `step` that are not `held` by Cholesky's method, and return what they promise."""
    count, promise = len(sizes), 0.0
    for i in range(count):
        if held[i]:
            for j in range(count):
                root[i, j] = root[j, i] = 0.0
            continue
        right = gram[i, count]
        for j in range(count):
            if held[j]:
                right -= gram[i, j] * step[j]
            elif j <= i:
                value = gram[i, j]
                for k in range(j):
                    value -= root[i, k] * root[j, k]
                if j < i:
                    root[i, j] = value / root[j, j]
                    right -= root[i, j] * step[j]
                else:
                    root[i, i] = math.sqrt(abs(value) + ROUNDING * gram[i, i] + ridge * sizes[i] ** 2 + 1e-300)
        step[i] = right / root[i, i]
        promise += step[i] ** 2
    for i in range(count - 1, -1, -1):
        if not held[i]:
            step[i] /= root[i, i]
            for j in range(i):
                step[j] -= root[i, j] * step[i]
    return promise
