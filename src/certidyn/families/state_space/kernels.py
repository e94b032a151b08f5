"""Compiled Kalman predictors and their derivatives. Import this module where it is used: Numba is slow to import.

`theta` is [[offset, A, B, K], [output_offset, C, D, I]], which acts on the row z = [1, x, u, e].
"""

import numba
import numpy as np

from certidyn.data.arrays import Array

_compiled = numba.njit(cache=True, nogil=True, fastmath={"contract", "reassoc"})


@_compiled
def run_filter(theta: Array, inputs: Array, outputs: Array, edges: Array, initial: Array, rows: Array) -> None:
    """Fill `rows` with z over each (first, last) in `edges`, from that stretch's `initial` state."""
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
                rows[t, 1 + n + m + i] = total


@_compiled
def transient_sums(loop: Array, seen: Array, errors: Array, edges: Array, grams: Array, scores: Array) -> None:
    """Add, for each stretch, O'O to `grams` and O' errors to `scores`, where O stacks seen @ loop^t."""
    p, n = seen.shape
    for stretch in range(len(edges)):
        now, later = seen.copy(), seen.copy()
        for t in range(edges[stretch, 0], edges[stretch, 1]):
            size = 0.0
            for k in range(p):
                for i in range(n):
                    scores[stretch, i] += now[k, i] * errors[t, k]
                    total = 0.0
                    for j in range(n):
                        grams[stretch, i, j] += now[k, i] * now[k, j]
                        total += now[k, j] * loop[j, i]
                    later[k, i] = total
                    size += total * total
            now, later = later, now
            if size < 1e-24:
                break


@_compiled
def sensitivities(theta: Array, directions: Array, rows: Array, whitener: Array, carry: Array, out: Array) -> None:
    """Fill `out`, (rows, outputs, columns), with the derivatives of the whitened predictions.

    The first columns are along `directions`, (*theta.shape, count), and the last n along the initial state.
    `carry` holds the derivatives of the state, (n, columns), and is advanced past `rows`.
    """
    n, columns = carry.shape
    p, count, width = len(whitener), directions.shape[2], theta.shape[1]
    change = np.empty((n + p, columns))
    for t in range(len(rows)):
        for i in range(n + p):
            for c in range(columns):
                change[i, c] = 0.0
            for j in range(width):
                value = rows[t, j]
                for c in range(count):
                    change[i, c] += value * directions[i, j, c]
            for j in range(n):
                value = theta[i, 1 + j]
                for c in range(columns):
                    change[i, c] += value * carry[j, c]
        for i in range(n):
            for c in range(columns):
                carry[i, c] = change[i, c]
            for k in range(p):
                value = theta[i, width - p + k]
                for c in range(columns):
                    carry[i, c] -= value * change[n + k, c]
            for c in range(count, columns):  # a decayed transient would go on in slow subnormal numbers
                if abs(carry[i, c]) < 1e-60:
                    carry[i, c] = 0.0
        for i in range(p):
            for c in range(columns):
                out[t, i, c] = 0.0
            for k in range(p):
                value = whitener[i, k]
                for c in range(columns):
                    out[t, i, c] += value * change[n + k, c]
