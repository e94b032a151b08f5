"""Standard test signals. Each is an array of shape (steps, inputs).

A signal spans its `limits`, one (low, high) pair for all inputs or a pair each, or has a `power`, the mean of |u[t]|^2.
With both it obeys both, and with neither it spans -1 to 1. `hold` is in the unit of `dt`, and `band` in cycles per
that unit.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, Seed, as_count, as_positive
from certidyn.data.errors import InputError
from certidyn.estimation.results.result import Result
from certidyn.experiment.design.limits import Limits, as_band, lines_within
from certidyn.experiment.design.spectrum import best_spectrum
from certidyn.experiment.design.subject import designed_channels, pose
from certidyn.experiment.design.waveform import flattest
from certidyn.experiment.random_steps.test import random_steps
from certidyn.guarantees.noise import covariance_root
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.structure import Structure

__all__ = ["best_covariance", "best_noise", "chirp", "multisine", "prbs", "random_steps", "steps", "white_noise"]

MOST_VALUES = 2 * 10**8


def prbs(
    steps: int,
    inputs: int = 1,
    *,
    limits: ArrayLike | None = None,
    power: float | None = None,
    hold: float | None = None,
    dt: float = 1.0,
    order: int | None = None,
) -> Array:
    """A maximum-length binary sequence of 2^order - 1 values; by default the shortest that does not repeat.

    The inputs play it evenly shifted, so they are uncorrelated over a period at all lags shorter than the shift.
    """
    from scipy.signal import max_len_seq

    steps, allowed = _checked(steps, inputs, limits, power, dt, hold=hold)
    count, inputs = math.ceil(steps / allowed.hold), len(allowed.inputs)
    order = max(count, 4 * inputs).bit_length() if order is None else as_count(order, "order", 2)
    if order > 28 or 2**order <= inputs:
        raise InputError(f"order is {order}; it must be at most 28, and 2^order must exceed the {inputs} inputs.")
    sequence = 2 * max_len_seq(order)[0] - 1
    positions = np.arange(count)[:, None] + len(sequence) // inputs * np.arange(inputs)
    return _held(sequence[positions % len(sequence)] * allowed.amplitude, steps, allowed)


def multisine(
    steps: int,
    inputs: int = 1,
    *,
    limits: ArrayLike | None = None,
    power: float | None = None,
    band: ArrayLike | None = None,
    dt: float = 1.0,
    period: int | None = None,
    rng: Seed = 0,
) -> Array:
    """Equal sinusoids on the harmonics of `period` samples within the band, with phases for a low crest factor.

    The inputs take turns at the harmonics, so they are uncorrelated over a period. By default there is one period.
    """
    steps, allowed = _checked(steps, inputs, limits, power, dt, band=band)
    period, inputs = steps if period is None else as_count(period, "period", 3), len(allowed.inputs)
    _check_size(period, inputs)
    lines, generator = lines_within(allowed.band, period), np.random.default_rng(rng)
    lines = lines[2 * lines % period > 0]
    if len(lines) < inputs:
        raise InputError(
            f"A period of {period} samples has {len(lines)} harmonics in the band, and {inputs} are needed. "
            "Lengthen it or widen the band."
        )
    parts = (lines[first::inputs] for first in range(inputs))
    values = np.hstack([flattest(period, own, np.ones((len(own), 1), complex), generator, 40) for own in parts])
    return _held(np.resize(_scaled(values, allowed), (steps, inputs)), steps, allowed)


def chirp(
    steps: int,
    inputs: int = 1,
    *,
    limits: ArrayLike | None = None,
    power: float | None = None,
    band: ArrayLike | None = None,
    dt: float = 1.0,
    logarithmic: bool = False,
) -> Array:
    """A sine whose frequency rises across the band. Each further input starts further along, and wraps round."""
    steps, allowed = _checked(steps, inputs, limits, power, dt)
    low, high = (0.0, 0.5) if band is None else as_band(band, dt)
    if steps < 4 or high * steps < 1:
        raise InputError(f"{steps} steps do not hold one cycle of the band's highest frequency. Give more steps.")
    rates = np.geomspace(low or 1 / steps, high, steps) if logarithmic else np.linspace(low, high, steps)
    shifts = np.arange(len(allowed.inputs)) * steps // len(allowed.inputs)
    rates = np.column_stack([np.roll(rates, -shift) for shift in shifts])
    return _held(_scaled(np.sin(2 * np.pi * (np.cumsum(rates, axis=0) - rates)), allowed), steps, allowed)


def steps(
    steps: int,
    inputs: int = 1,
    *,
    limits: ArrayLike | None = None,
    power: float | None = None,
    hold: float | None = None,
    dt: float = 1.0,
) -> Array:
    """A step test: each input in turn rests, goes high, rests and goes low, for `hold` each; by default once in all."""
    steps, allowed = _checked(steps, inputs, limits, power, dt, hold=hold)
    pattern = np.kron(np.eye(len(allowed.inputs)), [[0], [1], [0], [-1]])
    allowed = replace(allowed, hold=max(steps // len(pattern), 1)) if hold is None else allowed
    if steps < allowed.hold * len(pattern):
        raise InputError(f"A step test of these inputs takes {allowed.hold * len(pattern)} steps; got {steps}.")
    values = np.resize(_scaled(pattern, allowed), (math.ceil(steps / allowed.hold), pattern.shape[1]))
    return _held(values, steps, allowed)


def white_noise(
    steps: int,
    inputs: int = 1,
    *,
    limits: ArrayLike | None = None,
    power: float | None = None,
    hold: float | None = None,
    dt: float = 1.0,
    rng: Seed = None,
) -> Array:
    """Independent draws: Gaussian under a power alone, which holds on average, and otherwise uniform."""
    steps, allowed = _checked(steps, inputs, limits, power, dt, hold=hold)
    generator, shape = np.random.default_rng(rng), (math.ceil(steps / allowed.hold), len(allowed.inputs))
    if not allowed.bound_samples:
        return _held(generator.standard_normal(shape) * allowed.amplitude, steps, allowed)
    reach = np.minimum(allowed.swing, math.sqrt(3 * allowed.power / shape[1]))
    return _held(generator.uniform(-1, 1, shape) * reach, steps, allowed)


def best_covariance(
    source: LinearSystem | Result,
    *,
    power: float,
    structure: Structure | None = None,
    criterion: str = "E",
    feedback: ArrayLike | None = None,
) -> Array:
    """The covariance, of trace `power`, of the most informative input that is independent over time.

    This is the "coloured noise" of the remark after Jedra and Proutiere's Theorem 9. The options are `design_input`'s.
    """
    channels = designed_channels(source)
    allowed = Limits.of(len(channels.inputs), len(channels.measured), 1, power=power)
    problem = pose(source, structure, feedback, allowed, criterion)
    grid = problem.grid(problem.natural_count)
    # White noise acts like a single line whose images are all the frequencies.
    lines = np.arange(len(grid.gains))
    gains = grid.gains[:, 0] * np.sqrt(np.where(grid.is_real(lines), 1, 2) / grid.count)[:, None, None]
    gains = np.concatenate([gains.real, gains.imag]).astype(complex)
    amplitudes = best_spectrum(problem, replace(grid, lines=lines[:1], gains=gains[None])).amplitudes
    return np.asarray((amplitudes.T @ amplitudes.conj()).real)


def best_noise(source: LinearSystem | Result, steps: int, *, power: float, rng: Seed = None, **options: Any) -> Array:
    """Gaussian noise with the `best_covariance`, which takes the other options."""
    steps, root = as_count(steps, "steps", 1), covariance_root(best_covariance(source, power=power, **options))
    _check_size(steps, len(root))
    return np.random.default_rng(rng).standard_normal((steps, len(root))) @ root.T


def _checked(
    steps: int, inputs: int, limits: ArrayLike | None, power: float | None, dt: float, **others: Any
) -> tuple[int, Limits]:
    steps, inputs = as_count(steps, "steps", 1), as_count(inputs, "inputs", 1)
    inputs = len(limits) if inputs == 1 and np.ndim(limits) == 2 else inputs  # type: ignore[arg-type]
    _check_size(steps, inputs)
    limits = (-1, 1) if limits is None and power is None else limits
    return steps, Limits.of(inputs, 0, as_positive(dt, "dt"), limits=limits, power=power, **others)


def _check_size(steps: int, inputs: int) -> None:
    if steps * inputs > MOST_VALUES:
        raise InputError(f"{steps} steps of {inputs} inputs exceed {MOST_VALUES:.0e} values. Repeat a shorter signal.")


def _scaled(values: Array, limits: Limits) -> Array:
    """Each input as large as its limits and its share of the power allow."""
    share = math.sqrt(limits.power / values.shape[1])
    return values * np.minimum(limits.swing / np.abs(values).max(axis=0), share / np.sqrt(np.mean(values**2, axis=0)))


def _held(values: Array, steps: int, limits: Limits) -> Array:
    level = 0 if limits.operating_point is None else limits.operating_point
    return np.clip(level + values, *limits.inputs.T)[np.arange(steps) // limits.hold]
