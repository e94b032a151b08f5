"""The compiled filter of a disturbance model. Import this module where it is used: Numba is slow to import."""

import numba
import numpy as np

from certidyn.data.arrays import Array


@numba.njit(cache=True, nogil=True)
def filtered(above: Array, below: Array, signal: Array, edges: Array) -> Array:
    """(rows, channels, any) through above(q) / below(q), monic polynomials for each channel, from rest at each edge."""
    result = np.empty(signal.shape)
    for piece in range(len(edges) - 1):
        for t in range(edges[piece], edges[piece + 1]):
            for i in range(signal.shape[1]):
                for c in range(signal.shape[2]):
                    value = signal[t, i, c]
                    for lag in range(1, min(above.shape[1], t - edges[piece] + 1)):
                        value += above[i, lag] * signal[t - lag, i, c] - below[i, lag] * result[t - lag, i, c]
                    result[t, i, c] = value
    return result
