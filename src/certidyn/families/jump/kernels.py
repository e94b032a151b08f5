"""Compiled loops over time for jump systems. Import this module where it is used."""

import numba
import numpy as np

from certidyn.data.arrays import Array


@numba.njit(cache=True, nogil=True, fastmath={"contract"})
def jump_loop(transposes: Array, indices: Array, states: Array) -> None:
    """Add A_mode x[t] to states[t + 1], which holds the other terms. `transposes` stacks each mode's A'."""
    size = states.shape[1]
    for t in range(len(indices)):
        matrix = transposes[indices[t]]
        for j in range(size):
            value = states[t, j]
            for i in range(size):
                states[t + 1, i] += matrix[j, i] * value


@numba.njit(cache=True, nogil=True)
def chain_loop(cumulative: Array, uniforms: Array) -> Array:
    """A path of a Markov chain. The rows of `cumulative` sum each mode's probabilities, and last the first mode's."""
    path, mode = np.empty(len(uniforms), np.int64), len(cumulative) - 1
    for t in range(len(uniforms)):
        mode = np.searchsorted(cumulative[mode], uniforms[t] * cumulative[mode, -1], side="right")
        path[t] = mode
    return path
