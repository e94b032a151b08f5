"""Compiled passes over a hidden Markov chain. Import this module where it is used.

Arrays of probabilities are (modes, rows). `starts` marks the rows at which the chain begins anew from `initial`.
"""

import numba
import numpy as np

from certidyn.data.arrays import Array

TINY = 1e-300


@numba.njit(cache=True, nogil=True, error_model="numpy")
def forward(weights: Array, starts: Array, transition: Array, initial: Array) -> float:
    """Turn each row's densities into the chances of its mode given the rows so far. Returns the log-likelihood."""
    size = len(initial)
    now, log_likelihood, product = np.empty(size), 0.0, 1.0
    for t in range(len(starts)):
        total = 0.0
        for j in range(size):
            prior = initial[j]
            if not starts[t]:
                prior = 0.0
                for i in range(size):
                    prior += weights[i, t - 1] * transition[i, j]
            now[j] = prior * weights[j, t]
            total += now[j]
        for j in range(size):
            weights[j, t] = now[j] / total
        if product < 1e-100 or total < 1e-100:
            log_likelihood, product = log_likelihood + np.log(product), 1.0
        product *= total
    return log_likelihood + np.log(product)


@numba.njit(cache=True, nogil=True, error_model="numpy")
def backward(weights: Array, starts: Array, transition: Array, edges: Array) -> Array:
    """Turn `forward`'s chances into those given all rows. Returns the expected switches between each two `edges`."""
    size = len(transition)
    switches, ratios = np.zeros((len(edges) - 1, size, size)), np.empty(size)
    for batch in range(len(edges) - 2, -1, -1):
        for t in range(min(edges[batch + 1], len(starts) - 1) - 1, edges[batch] - 1, -1):
            if starts[t + 1]:
                continue
            for j in range(size):
                prior = TINY
                for i in range(size):
                    prior += weights[i, t] * transition[i, j]
                ratios[j] = weights[j, t + 1] / prior
            for i in range(size):
                total = 0.0
                for j in range(size):
                    pair = weights[i, t] * transition[i, j] * ratios[j]
                    switches[batch, i, j] += pair
                    total += pair
                weights[i, t] = total
    return switches


@numba.njit(cache=True, nogil=True)
def draw_path(filtered: Array, starts: Array, transition: Array, uniforms: Array) -> Array:
    """A path of modes, drawn from its law given all rows. `filtered` comes from `forward`."""
    path = np.empty(len(starts), np.int64)
    for t in range(len(starts) - 1, -1, -1):
        is_last = t + 1 == len(starts) or starts[t + 1]
        totals = np.cumsum(filtered[:, t].copy() if is_last else filtered[:, t] * transition[:, path[t + 1]])
        path[t] = min(np.searchsorted(totals, uniforms[t] * totals[-1], side="right"), len(totals) - 1)
    return path


@numba.njit(cache=True, nogil=True)
def best_path(log_densities: Array, log_transition: Array, log_initial: Array) -> Array:
    """The most likely path of modes through one unbroken stretch (Viterbi's algorithm)."""
    size, count = log_densities.shape
    came_from = np.zeros((count, size), np.int64)
    best, following = log_initial + log_densities[:, 0], np.empty(size)
    for t in range(1, count):
        for j in range(size):
            top = -np.inf
            for i in range(size):
                if best[i] + log_transition[i, j] > top:
                    top, came_from[t, j] = best[i] + log_transition[i, j], i
            following[j] = top + log_densities[j, t]
        best, following = following, best
    path = np.empty(count, np.int64)
    path[-1] = np.argmax(best)
    for t in range(count - 1, 0, -1):
        path[t - 1] = came_from[t, path[t]]
    return path
