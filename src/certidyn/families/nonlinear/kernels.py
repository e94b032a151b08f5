"""The compiled loop over time for built-in activations. Import this module where it is used."""

import math

import numba

from certidyn.data.arrays import Array


@numba.njit(cache=True, nogil=True, fastmath={"contract", "reassoc"})
def advance(A: Array, inner: Array, outer: Array, kind: int, leakage: float, states: Array) -> None:
    """Fill in states[t+1] = phi(A states[t] + inner[t]) + outer[t]. `kind` is a position in activations.BUILT_IN."""
    for t in range(len(inner)):
        for i in range(len(A)):
            value = inner[t, i]
            for j in range(len(A)):
                value += A[i, j] * states[t, j]
            if kind == 0:
                value = max(value, leakage * value)
            elif kind == 1:
                value = max(value, 0.0) + math.log1p(math.exp(-abs(value)))
            else:
                value = math.tanh(value)
            states[t + 1, i] = value + outer[t, i]
