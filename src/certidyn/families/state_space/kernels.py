"""Compiled Kalman predictors and their derivatives. Import this module where it is used: Numba is slow to import.

`theta` is [[offset, A, B, K], [output_offset, C, D, I]], which acts on the row z = [1, x, u, e].
"""

import math

import numba
import numpy as np

from certidyn.data.arrays import Array

TINY = 1e-100  # added to what decays, since arithmetic on subnormal numbers is a hundred times slower

_compiled = numba.njit(cache=True, nogil=True, fastmath={"contract", "reassoc"})


@_compiled
def run_filter(
    theta: Array, inputs: Array, outputs: Array, is_read: Array, edges: Array, initial: Array, rows: Array
) -> None:
    """Fill `rows` with z over each (first, last) in `edges`, from that stretch's `initial` state.

    This is the Kalman filter at its steady gain, which passes over a missing reading.
    """
    n, m, p = initial.shape[1], inputs.shape[1], outputs.shape[1]
    for stretch in range(len(edges)):
        first, last = edges[stretch]
        for t in range(first, last):
            rows[t, 0] = 1.0
            for i in range(n):
                total = initial[stretch, i]
                if t > first:
                    total = 0.0
                    for j in range(1 + n + m + p):
                        total += theta[i, j] * rows[t - 1, j]
                rows[t, 1 + i] = total
            for i in range(m):
                rows[t, 1 + n + i] = inputs[t, i]
            for i in range(p):
                total = outputs[t, i]
                for j in range(1 + n + m):
                    total -= theta[n + i, j] * rows[t, j]
                rows[t, 1 + n + m + i] = total if is_read[t, i] else 0.0


@_compiled
def transient_sums(
    loop: Array, seen: Array, errors: Array, is_read: Array, edges: Array, grams: Array, scores: Array
) -> None:
    """Add, for each stretch, O'O to `grams` and O' errors to `scores`, where O stacks seen @ loop^t."""
    p, n = seen.shape
    for stretch in range(len(edges)):
        now, later = seen.copy(), seen.copy()
        for t in range(edges[stretch, 0], edges[stretch, 1]):
            size = 0.0
            for k in range(p):
                for i in range(n):
                    scores[stretch, i] += now[k, i] * errors[t, k]
                    total, weight = 0.0, now[k, i] if is_read[t, k] else 0.0
                    for j in range(n):
                        grams[stretch, i, j] += weight * now[k, j]
                        total += now[k, j] * loop[j, i]
                    later[k, i] = total
                    size += total * total
            now, later = later, now
            if size < 1e-24:
                break


@_compiled
def all_pass_chain(poles: Array, rows: Array, state: Array, filtered: Array) -> None:
    """Pass each signal of `rows` through first-order all-pass filters in series, and note their states in `filtered`.

    `poles` holds the real and the imaginary part of each in turn. `state` has the real parts above the imaginary ones
    and a column for each signal, and is advanced past the rows. Its last column has no signal.
    """
    n, width = len(poles) // 2, rows.shape[1]
    real, imaginary = np.empty(width + 1), np.empty(width + 1)
    for t in range(len(rows)):
        for j in range(width):
            real[j], imaginary[j] = rows[t, j] + TINY, TINY
        real[width] = imaginary[width] = TINY
        for k in range(n):
            a, b = poles[2 * k], poles[2 * k + 1]
            c = math.sqrt(1 - a * a - b * b)
            for j in range(width + 1):
                x, y, u, v = state[k, j], state[n + k, j], real[j], imaginary[j]
                filtered[t, k, j], filtered[t, n + k, j] = x, y
                state[k, j], state[n + k, j] = a * x - b * y + c * u, a * y + b * x + c * v
                real[j], imaginary[j] = c * x - a * u - b * v, c * y - a * v + b * u
