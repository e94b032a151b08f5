"""The compiled loop over time for bilinear systems. Import this module where it is used."""

import numba

from certidyn.data.arrays import Array


@numba.njit(cache=True, nogil=True, fastmath={"contract"})
def bilinear_loop(transposes: Array, inputs: Array, states: Array) -> None:
    """Add (A_0 + sum_k u_k A_k) x[t] to states[t + 1], which holds the other terms. `transposes` stacks each A_k'."""
    size = states.shape[1]
    for t in range(len(inputs)):
        for k in range(len(transposes)):
            weight = inputs[t, k - 1] if k else 1.0
            for j in range(size):
                value = weight * states[t, j]
                for i in range(size):
                    states[t + 1, i] += transposes[k, j, i] * value
