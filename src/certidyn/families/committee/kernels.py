"""Compiled responses of modes. Import this module where it is used: Numba is slow to import.

A mode is z[t+1] = pole z[t] + (1 - |pole|) b u[t], and adds the real part of z to an output. A real pole has one row in
a table, and a complex one has two: those that multiply the real and the imaginary part of b.
"""

import numpy as np

from certidyn.data.arrays import Array
from certidyn.systems.kalman_kernels import TINY, kernel


@kernel
def mode_responses(poles: Array, inputs: Array, edges: Array, driven: Array, free: Array) -> None:
    """Fill `driven`, (states, inputs, rows), from rest on each stretch's first input, and `free` with the decays."""
    state = 0
    for pole in poles:
        gain = 1 - abs(pole)
        for stretch in range(len(edges)):
            first, last = edges[stretch]
            for channel in range(inputs.shape[1]):
                value = gain * inputs[first, channel] / (1 - pole)
                for t in range(first, last):
                    driven[state, channel, t] = value.real
                    if pole.imag:
                        driven[state + 1, channel, t] = -value.imag
                    value = pole * value + (gain * inputs[t, channel] + TINY)
            value = 1 + 0j
            for t in range(first, last):
                free[state, t] = value.real
                if pole.imag:
                    free[state + 1, t] = -value.imag
                value = pole * value + TINY
        state += 2 if pole.imag else 1


@kernel
def pole_slopes(poles: Array, inputs: Array, weights: Array, starts: Array, slopes: Array) -> None:
    """Fill `slopes`, (states, outputs, rows), with the derivatives by the real and the imaginary part of each pole.

    `weights` holds b as (states, inputs, outputs), and `starts` the first state less that at rest, (states, outputs).
    """
    state = 0
    for pole in poles:
        gain, turn, second = 1 - abs(pole), 1j if pole.imag else 0j, state + (1 if pole.imag else 0)
        for output in range(weights.shape[2]):
            b = gain * (weights[state, :, output] + turn * weights[second, :, output])
            value = np.sum(b * inputs[0]) / (1 - pole) + starts[state, output] + turn * starts[second, output]
            slope = 0j
            for t in range(len(inputs)):
                slopes[second, output, t] = -slope.imag
                slopes[state, output, t] = slope.real
                slope = pole * slope + value
                value = pole * value + TINY
                for channel in range(len(b)):
                    value += b[channel] * inputs[t, channel]
        state = second + 1
