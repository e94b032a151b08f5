"""Compiled loops over time for linear systems. Import this module where it is used: Numba is slow to import."""

import numba
import numpy as np

from certidyn.data.arrays import Array


@numba.njit(cache=True, nogil=True, fastmath={"contract"})
def _propagate(weights: Array, offset: Array, inputs: Array, noise: Array, states: Array) -> None:
    size = states.shape[1]
    state = np.empty(size)
    for t in range(states.shape[0] - 1):
        for i in range(size):
            state[i] = offset[i]
        if noise.shape[0]:
            for i in range(size):
                state[i] += noise[t, i]
        for j in range(inputs.shape[1]):
            value = inputs[t, j]
            for i in range(size):
                state[i] += weights[size + j, i] * value
        for j in range(size):
            value = states[t, j]
            for i in range(size):
                state[i] += weights[j, i] * value
        for i in range(size):
            states[t + 1, i] = state[i]


def frozen(array: Array) -> Array:
    """A read-only float64 view in C order, so that one compiled version of a kernel serves every caller."""
    view = np.ascontiguousarray(array, dtype=np.float64).view()
    view.flags.writeable = False
    return view


def propagate(A: Array, B: Array, offset: Array, initial: Array, inputs: Array, noise: Array | None = None) -> Array:
    """The states of x[t+1] = A x[t] + B inputs[t] + offset + noise[t]: one row more than `inputs`."""
    states = np.empty((len(inputs) + 1, len(A)))
    states[0] = initial
    noise = np.empty((0, 0)) if noise is None else noise
    _propagate(frozen(np.vstack([A.T, B.T])), frozen(offset), frozen(inputs), frozen(noise), states)
    return states
