"""Loops in the frequency domain, where a dead time costs nothing. Frequencies are in radians per sample."""

import math
from collections.abc import Sequence

import numpy as np

from certidyn.control.plants import tapped
from certidyn.data.arrays import Array
from certidyn.systems.linear_system import LinearSystem

LOWEST = 1e-7
PER_DECADE, PER_SLOW_DECADE = 60, 15
SLOW = 0.003  # of the plant's slowest rate; below it, the grid is coarser
SHARP = 0.1  # a damping ratio below which a resonance gets frequencies of its own
NEAR_CIRCLE = 0.5  # poles of a smaller modulus turn the phase too gently to matter


def frequency_grid(model: LinearSystem, others: Sequence[LinearSystem] = ()) -> Array:
    """Frequencies that follow the model and the resonances of the others, though not the ripple of a long delay."""
    core, _, lags = tapped(model)
    rates = np.abs(1 - core.poles[core.poles != 1])
    knee = max(SLOW * min(rates.min(initial=1), 1 / (1 + lags.max(initial=0))), 10 * LOWEST)
    parts = [
        np.geomspace(LOWEST, knee, math.ceil(PER_SLOW_DECADE * math.log10(knee / LOWEST))),
        np.geomspace(knee, np.pi, math.ceil(PER_DECADE * math.log10(np.pi / knee))),
    ]
    parts += [rate.imag + max(abs(rate.real), LOWEST) * np.sinh(np.linspace(-3, 3, 32)) for rate in _sharp(core)]
    # On a lattice of a thousandth, since many of these nearly coincide.
    parts += [np.exp(np.round(np.log(_sharp(other, SHARP / 5).imag), 3)) for other in others]
    return np.unique(np.concatenate(parts).clip(LOWEST, np.pi))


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


def through_taps(on_taps: Array, system: LinearSystem, frequencies: Array) -> Array:
    """A response to a system's delayed inputs, (frequencies, outputs, taps), as one to the inputs themselves."""
    _, sources, lags = tapped(system)
    response = np.zeros((*on_taps.shape[:2], system.input_size), complex)
    for tap, (source, lag) in enumerate(zip(sources, lags, strict=True)):
        response[..., source] += on_taps[..., tap] * np.exp(-1j * lag * frequencies)[:, None]
    return response


def plant_response(system: LinearSystem, frequencies: Array, *, reads_first: bool = True) -> tuple[Array, Array]:
    """The response, (frequencies, outputs, inputs), and the factor that clears it of its sharp poles.

    A controller that `reads_first` and then acts sees a direct term only at its next reading.
    """
    core, _, lags = tapped(system)
    plant = core.plant
    response, clearing = resolvent(plant.A, plant.B, plant.C, frequencies)
    if plant.D.any():
        late = np.exp(-1j * np.outer(frequencies, (lags == 0) & reads_first))
        response = response + plant.D * late[:, None]
    return through_taps(response, system, frequencies), clearing


def noise_spectrum(system: LinearSystem, frequencies: Array) -> Array:
    """The spectrum of the measurements with the inputs held, (frequencies, outputs, outputs)."""
    core = tapped(system)[0]
    if core.K is None:
        shaping = resolvent(core.A.T, core.C.T, np.eye(len(core.A)), frequencies)[0].transpose(0, 2, 1)
    else:
        shaping = resolvent(core.A, core.K, core.C, frequencies)[0] + np.eye(len(core.C))
    spectrum = shaping @ core.noise_cov @ shaping.conj().transpose(0, 2, 1)
    return np.asarray(spectrum if core.sensor_cov is None else spectrum + core.sensor_cov)


def mean_over(frequencies: Array, values: Array) -> Array:
    """The mean over all frequencies, along the last axis."""
    return np.asarray(np.trapezoid(values, frequencies) / np.pi)


def is_stable(characteristic: Array) -> Array:
    """Nyquist's test, along the last axis, of a loop's return difference that is cleared of its open-loop poles."""
    turn = np.angle(characteristic[..., 1:] * characteristic[..., :-1].conj()).sum(axis=-1)
    return np.asarray(np.abs(turn) < np.pi / 2)


def _sharp(system: LinearSystem, damping: float = SHARP) -> Array:
    """The logarithms of the lightly damped poles."""
    rates = np.log(system.poles[system.poles.imag > 0].astype(complex))
    return np.asarray(rates[np.abs(rates.real) < damping * np.abs(rates)])
