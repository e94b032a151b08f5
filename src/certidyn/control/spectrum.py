"""Loops in the frequency domain, where a dead time costs nothing. Frequencies are in radians per sample."""

import math
from collections.abc import Sequence

import numpy as np

from certidyn.data.arrays import Array
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.resolvent import resolvent

LOWEST = 1e-7
PER_DECADE, PER_SLOW_DECADE = 60, 15
SLOW = 0.003  # of the plant's slowest rate; below it, the grid is coarser
SHARP = 0.1  # a damping ratio below which a resonance gets frequencies of its own


def frequency_grid(model: LinearSystem, others: Sequence[LinearSystem] = ()) -> Array:
    """Frequencies that follow the model and the resonances of the others, though not the ripple of a long delay."""
    core, lags = model.core, model.taps.lags
    rates = np.abs(1 - core.poles[core.poles != 1])
    knee = max(SLOW * min(rates.min(initial=1), 1 / (1 + lags.max(initial=0))), 10 * LOWEST)
    parts = [
        np.geomspace(LOWEST, knee, math.ceil(PER_SLOW_DECADE * math.log10(knee / LOWEST))),
        np.geomspace(knee, np.pi, math.ceil(PER_DECADE * math.log10(np.pi / knee))),
    ]
    parts += around_resonances(core.plant.poles)
    # On a lattice of a thousandth, since many of these nearly coincide.
    parts += [np.exp(np.round(np.log(_sharp(other.core.plant.poles, SHARP / 5).imag), 3)) for other in others]
    return np.unique(np.concatenate(parts).clip(LOWEST, np.pi))


def around_resonances(poles: Array) -> list[Array]:
    """Frequencies across each lightly damped pair of poles."""
    offsets = np.sinh(np.linspace(-3, 3, 32))
    return [(rate.imag + max(abs(rate.real), LOWEST) * offsets).clip(LOWEST, np.pi) for rate in _sharp(poles)]


def plant_response(system: LinearSystem, frequencies: Array, *, reads_first: bool = True) -> tuple[Array, Array]:
    """The response, (frequencies, outputs, inputs), and the factor that clears it of its sharp poles.

    A controller that `reads_first` and then acts sees a direct term only at its next reading.
    """
    plant, lags = system.core.plant, system.taps.lags
    response, clearing = resolvent(plant.A, plant.B, plant.C, frequencies)
    if plant.D.any():
        late = np.exp(-1j * np.outer(frequencies, (lags == 0) & reads_first))
        response = response + plant.D * late[:, None]
    return system.taps.response(response, frequencies), clearing


def noise_spectrum(system: LinearSystem, frequencies: Array, horizon: float = math.inf) -> Array:
    """The spectrum of the measurements with the inputs held, (frequencies, outputs, outputs).

    A disturbance that never dies out has no finite variance, so it may be made to within `horizon` samples.
    """
    core, frequencies = system.core, np.maximum(frequencies, 1 / horizon)
    A, own = core.A.copy(), slice(core.state_size - core.disturbance_size, None)
    if core.disturbance_size and _sharp(np.linalg.eigvals(A[own, own]), SHARP / 100).size:
        A[own, own] *= 1 - 1 / horizon
    if core.K is None:
        shaping = resolvent(A.T, core.C.T, np.eye(len(core.A)), frequencies)[0].transpose(0, 2, 1)
    else:
        shaping = resolvent(A, core.K, core.C, frequencies)[0] + np.eye(len(core.C))
    spectrum = shaping @ core.noise_cov @ shaping.conj().transpose(0, 2, 1)
    return np.asarray(spectrum if core.sensor_cov is None else spectrum + core.sensor_cov)


def mean_over(frequencies: Array, values: Array) -> Array:
    """The mean over all frequencies, along the last axis."""
    return np.asarray(np.trapezoid(values, frequencies) / np.pi)


def difference(frequencies: Array) -> Array:
    """1 - 1 / z, which clears an integrator."""
    return np.asarray(-np.expm1(-1j * frequencies))


def spare_integrators(system: LinearSystem, moved: int) -> int:
    """How many integrators lie between no movable input and output, or only repeat another."""
    if not (count := int(np.sum(system.poles == 1))):
        return 0
    # Each integrator that shows makes the response ten times larger at a tenth of the frequency.
    response = plant_response(system, LOWEST * np.array([1, 10]))[0][..., :moved]
    lower, higher = np.linalg.svd(response, compute_uv=False)
    shows = higher > 1e-11 * higher[0]
    return count - int(np.log10(lower[shows] / higher[shows]).clip(0).round().sum())


def _sharp(poles: Array, damping: float = SHARP) -> Array:
    """The logarithms of the lightly damped poles."""
    rates = np.log(poles[poles.imag > 0].astype(complex))
    return np.asarray(rates[np.abs(rates.real) < damping * np.abs(rates)])
