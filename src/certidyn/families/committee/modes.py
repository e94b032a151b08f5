"""A sum of modes with given poles, in which all else is linear."""

import numpy as np

from certidyn.data.arrays import Array


def settled(poles: Array, rows: int) -> Array:
    """One pole of each pair, mirrored into the unit circle and made to decay within so many rows."""
    poles = np.asarray(poles, complex)
    poles = poles[poles.imag >= 0]
    sizes = np.maximum(np.abs(poles), 1e-9)
    return np.asarray(poles / sizes * np.minimum(np.minimum(sizes, 1 / sizes), 1 - 1 / rows))


def state_count(poles: Array) -> int:
    return len(poles) + int(np.count_nonzero(poles.imag))


def mode_table(poles: Array, inputs: Array, outputs: Array, edges: Array, is_direct: Array) -> Array:
    """As rows: each state's decay, each input through each state, the direct inputs, a constant and the outputs."""
    from certidyn.families.committee.kernels import mode_responses

    states, (rows, width) = state_count(poles), inputs.shape
    first = states * (1 + width)
    table = np.empty((first + width + 1 + outputs.shape[1], rows))
    mode_responses(poles, inputs, edges, table[states:first].reshape(states, width, rows), table[:states])
    table[first : first + width] = inputs.T * is_direct[:, None]
    table[first + width], table[first + width + 1 :] = 1, outputs.T
    return table


def matrices(poles: Array, coefficients: Array) -> tuple[Array, Array, Array, Array]:
    """A, B, C and D for one output, from the coefficients of a table's driven and direct rows, (states + 1, inputs)."""
    states = len(coefficients) - 1
    A, B, C, state = np.zeros((states, states)), coefficients[:-1].copy(), np.zeros((1, states)), 0
    for pole in poles.tolist():
        own = slice(state, state + (2 if pole.imag else 1))
        A[own, own] = [[pole.real, -pole.imag], [pole.imag, pole.real]] if pole.imag else pole.real
        B[own] *= 1 - abs(pole)
        C[0, state], state = 1, own.stop
    return A, B, C, coefficients[-1:]
