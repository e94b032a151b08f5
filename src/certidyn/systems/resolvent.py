"""The response of a state-space model at many frequencies, from one Schur form."""

import numpy as np

from certidyn.data.arrays import Array

NEAR_CIRCLE = 0.5  # poles of a smaller modulus turn the phase too gently to matter


def resolvent(A: Array, B: Array, C: Array, frequencies: Array) -> tuple[Array, Array]:
    """C (z I - A)^-1 B at each frequency, and the product of 1 - pole / z that clears it of its sharp poles."""
    from scipy.linalg.lapack import dgebal, zgees

    points, size = np.exp(1j * frequencies), len(A)
    if not size:
        return np.zeros((len(points), len(C), B.shape[1]), complex), np.ones(len(points), complex)
    balanced, _, _, units, _ = dgebal(A, scale=1)
    triangle, _, poles, basis, _, _ = zgees(lambda _: None, balanced)
    entry, states = basis.conj().T @ (B / units[:, None]), np.empty((size, B.shape[1], len(points)), complex)
    flat, clearing = states.reshape(size, -1), np.ones(len(points), complex)
    for row in reversed(range(size)):
        gap = points - poles[row]
        later = (triangle[row, row + 1 :] @ flat[row + 1 :]).reshape(states.shape[1:])
        states[row] = (entry[row, :, None] + later) / gap
        if abs(poles[row]) > NEAR_CIRCLE:
            clearing *= gap * points.conj()
    seen = (C * units) @ basis @ flat
    return seen.reshape(len(C), *states.shape[1:]).transpose(2, 0, 1), clearing
