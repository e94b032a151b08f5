"""Compiled free runs and their derivatives. Import this module where it is used: Numba is slow to import.

With z = [x; u; 1] and h = tanh(W z), the model is [x'; y] = M [z; h]. A `table` has the row [z; h] for each sample,
and theta is M and then W, row by row.
"""

import math

import numba
import numpy as np

from certidyn.data.arrays import Array

ESCAPE = 1e100  # a free run beyond this has diverged

_compiled = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})


@_compiled
def run_freely(M: Array, W: Array, starts: Array, edges: Array, inputs: Array, table: Array, outputs: Array) -> None:
    """Run each piece between two `edges` from its start. After it diverges, its states and outputs are infinite."""
    n, q, width = starts.shape[1], W.shape[1], M.shape[1]
    state = np.empty(n)
    for piece in range(len(edges)):
        for i in range(n):
            state[i] = starts[piece, i]
        for t in range(edges[piece, 0], edges[piece, 1]):
            size = 0.0
            for i in range(n):
                table[t, i] = state[i]
                size += abs(state[i])
            if size > ESCAPE:
                for later in range(t, edges[piece, 1]):
                    for j in range(width):
                        table[later, j] = np.inf
                    for i in range(outputs.shape[1]):
                        outputs[later, i] = np.inf
                break
            for j in range(inputs.shape[1]):
                table[t, n + j] = inputs[t, j]
            table[t, q - 1] = 1.0
            for k in range(len(W)):
                value = 0.0
                for j in range(q):
                    value += W[k, j] * table[t, j]
                table[t, q + k] = value
            for k in range(q, width):
                table[t, k] = 1 - 2 / (math.exp(2 * table[t, k]) + 1)  # three times as fast as tanh
            for i in range(len(M)):
                value = 0.0
                for j in range(width):
                    value += M[i, j] * table[t, j]
                if i < n:
                    state[i] = value
                else:
                    outputs[t, i - n] = value


@_compiled
def fill_slopes(M: Array, W: Array, table: Array, weights: Array, carried: Array, slopes: Array) -> None:
    """The derivatives of the weighted outputs in theta and in the first state, as `slopes`, (rows, outputs, any).

    `carried` holds those of the state at the table's first row, and is moved on to the row after its last.
    """
    (n, size), q, width = carried.shape, W.shape[1], M.shape[1]
    following, gains = np.empty((len(M), size)), np.empty(n)
    for t in range(len(table)):
        for i in range(len(M)):
            for j in range(n):
                gains[j] = M[i, j]
            for k in range(len(W)):
                gain = M[i, q + k] * (1 - table[t, q + k] ** 2)
                for j in range(n):
                    gains[j] += gain * W[k, j]
            target = following[i]
            for c in range(size):
                target[c] = gains[0] * carried[0, c]
            for j in range(1, n):
                gain, source = gains[j], carried[j]
                for c in range(size):
                    target[c] += gain * source[c]
            for j in range(width):
                target[i * width + j] += table[t, j]
            for k in range(len(W)):
                gain = M[i, q + k] * (1 - table[t, q + k] ** 2)
                for j in range(q):
                    target[M.size + k * q + j] += gain * table[t, j]
        for i in range(n):
            for c in range(size):
                carried[i, c] = following[i, c]
        for i in range(len(M) - n):
            for c in range(size):
                slopes[t, i, c] = weights[t, i] * following[n + i, c]


@_compiled
def pull_back(M: Array, W: Array, table: Array, edges: Array, pulls: Array, on_units: Array, on_starts: Array) -> None:
    """Carry the derivatives of a sum in the outputs, which are the last columns of `pulls`, back through time.

    This fills in its derivatives in the next states (the first columns), in each W z, and in each piece's start.
    """
    n, q = on_starts.shape[1], W.shape[1]
    for piece in range(len(edges)):
        state = on_starts[piece]
        for t in range(edges[piece, 1] - 1, edges[piece, 0] - 1, -1):
            for i in range(n):
                pulls[t, i] = state[i]
            for k in range(len(W)):
                value = 0.0
                for i in range(len(M)):
                    value += M[i, q + k] * pulls[t, i]
                on_units[t, k] = value * (1 - table[t, q + k] ** 2)
            for j in range(n):
                value = 0.0
                for i in range(len(M)):
                    value += M[i, j] * pulls[t, i]
                for k in range(len(W)):
                    value += W[k, j] * on_units[t, k]
                state[j] = value
