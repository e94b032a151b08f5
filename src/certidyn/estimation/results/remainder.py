"""What a model leaves of its log, by frequency: the noise, and the resonance that could hide in it.

A few steps say little of high frequencies, and yet every form that fits them is smooth there. So a light resonance is
fitted to the errors at each frequency in turn. That is a matched filter, and on a logarithmic axis one convolution.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from certidyn.data.arrays import Array, Frozen, column_range
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.results.predictor import is_predicted, residuals_of
from certidyn.estimation.symptoms import first_rows
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.resolvent import resolvent
from certidyn.systems.system import System

DAMPING = 0.01  # of the resonance that is looked for; that of a steel structure or a pipe
BINS_PER_WIDTH, BINS_PER_BAND = 2, 24  # the width is half that of the resonance, and a band spans about 12%
USUAL_PEAK = 2.0  # times the range of an output over that of an input: what is expected where the log says nothing
FEWEST_ROWS, MOST_ROWS = 32, 2**15
MOST_WORK = 2e8  # rows times outputs times states squared
PADDING = 2  # lines of a spectrum for each that is independent

Shaping = tuple[Array, Array, Array]


@dataclass(frozen=True, eq=False)
class Remainder(Frozen):
    """For bands of `frequencies`, in radians per unit of time: the spectrum of each output's `noise`, the peak of the
    resonance that was `found` between each output and input, and the standard `error` of that peak.
    """

    frequencies: Array
    noise: Array
    found: Array
    error: Array

    def part(self, outputs: list[int], inputs: list[int]) -> "Remainder":
        pairs = np.ix_(range(len(self.frequencies)), outputs, inputs)
        return Remainder(self.frequencies, self.noise[:, outputs], self.found[pairs], self.error[pairs])


def remainder_of(system: System, runs: Sequence[Trajectory]) -> Remainder | None:
    """None for a log without inputs or with hardly any rows, and for a model that switches or runs away."""
    if system.modes or not system.input_size or not runs:
        return None
    shaping = _shaping(system)
    work = len(runs[0].names) * (1 if shaping is None else len(shaping[0]) + 1) ** 2
    runs = first_rows(runs, int(np.clip(MOST_WORK / work, 16 * FEWEST_ROWS, MOST_ROWS)))
    with np.errstate(all="ignore"):
        errors = np.concatenate([(_free_errors if shaping is None else residuals_of)(system, run) for run in runs])
    rows, read = len(errors), np.isfinite(errors).mean(axis=0)
    if rows * read.min() < FEWEST_ROWS or np.nanmax(np.abs(errors)) > 1e100:
        return None
    axis = _Axis(rows)
    misfit, weights = _misfit(errors, shaping, axis)
    inputs = axis.of_changes(np.concatenate([np.diff(run.drive, axis=0, prepend=run.drive[:1]) for run in runs]))
    usual = USUAL_PEAK * np.outer(_ranges([run.measured for run in runs]), 1 / _ranges([run.drive for run in runs]))
    delays = system.dead_time / system.dt if isinstance(system, LinearSystem) else np.zeros(usual.shape)
    found, error = np.empty((2, axis.bands, *usual.shape))
    for output, input in np.ndindex(usual.shape):
        drive = usual[output, input] * inputs[:, input] * np.exp(-1j * axis.lines * delays[output, input])
        own, weight = misfit[:, output], weights[:, output]
        level = PADDING * np.repeat(axis.means(weight * np.abs(own) ** 2), BINS_PER_BAND)
        # The level is what a prior with the usual peak as its deviation adds to the information.
        information = read[output] * axis.matched(weight * np.abs(drive) ** 2, power=True).real + level + 1e-300
        found[:, output, input] = axis.highest(np.abs(axis.matched(weight * own * drive.conj())) / information)
        error[:, output, input] = axis.highest(np.sqrt(level / information))
    if isinstance(system, LinearSystem) and system.disturbance_size and system.plant.spectral_radius <= 1:
        # The whole model predicts a steady hum, which is noise to a controller all the same.
        misfit = _misfit(np.concatenate([_free_errors(system.plant, run) for run in runs]), None, axis)[0]
    noise = np.column_stack([axis.means(np.abs(own) ** 2) for own in misfit.T]) / (rows * read)
    return Remainder(axis.means(axis.lines) / system.dt, noise, usual * found, usual * error)


class _Axis:
    """The `lines` of a spectrum, and bins in which every resonance is equally wide. None outrings the log's `rows`."""

    def __init__(self, rows: int) -> None:
        from scipy.fft import next_fast_len

        self.length = PADDING * next_fast_len(rows, True)
        self.lines = 2 * np.pi * np.arange(1, self.length // 2 + 1) / self.length
        places = BINS_PER_WIDTH / DAMPING * np.log(self.lines + math.pi / (DAMPING * rows))
        bins = (places - places[0]).round().astype(int)
        self.bands = int(bins[-1]) // BINS_PER_BAND + 1
        self.size = self.bands * BINS_PER_BAND
        self.bins = bins + self.size - 1 - bins[-1]

    def transform(self, signals: Array) -> Array:
        return np.fft.rfft(np.nan_to_num(signals), self.length, axis=0)[1:]

    def of_changes(self, changes: Array) -> Array:
        """The transform of signals from their changes, so that their slow parts do not leak."""
        return np.asarray(self.transform(changes) / -np.expm1(-1j * self.lines)[:, None])

    def means(self, values: Array) -> Array:
        bands = self.bins // BINS_PER_BAND
        return np.asarray(np.bincount(bands, values) / np.bincount(bands))

    def highest(self, binned: Array) -> Array:
        return np.asarray(binned.reshape(self.bands, -1).max(axis=1))

    def matched(self, values: Array, *, power: bool = False) -> Array:
        """For each bin, the sum of the values times the conjugate response of a resonance there, or times its power."""
        binned = np.bincount(self.bins, values.real, self.size) + 1j * np.bincount(self.bins, values.imag, self.size)
        shape = 1 / (1 + 1j * np.arange(-BINS_PER_BAND, BINS_PER_BAND + 1) / BINS_PER_WIDTH)
        return np.convolve(binned, np.abs(shape) ** 2 if power else shape, "full")[BINS_PER_BAND:-BINS_PER_BAND]


def _misfit(errors: Array, shaping: Shaping | None, axis: _Axis) -> tuple[Array, Array]:
    """The transform of all that the model's response leaves of each output, and the weights that make it white."""
    if shaping is None:
        misfit = axis.of_changes(np.diff(_bridged(errors), axis=0, prepend=np.nan))
        return misfit, np.ones(misfit.shape)
    A, K, C = shaping
    colour = np.eye(len(C)) + resolvent(A * (1 - 1 / len(errors)), K, C, axis.lines)[0]
    variances = np.abs(colour) ** 2 @ (np.nanmean(errors**2, axis=0) + 1e-200)
    return np.einsum("fij,fj->fi", colour, axis.transform(errors)), variances.min(axis=0) / variances


def _bridged(errors: Array) -> Array:
    rows = np.arange(len(errors))
    return np.column_stack([np.interp(rows, rows[np.isfinite(own)], own[np.isfinite(own)]) for own in errors.T])


def _ranges(signals: list[Array]) -> Array:
    low, high = column_range(np.vstack(signals))
    return np.where(high > low, high - low, 1)


def _shaping(system: System) -> Shaping | None:
    """A, K and C of the filter that turns a linear model's one-step errors into its whole disturbance."""
    if not isinstance(system, LinearSystem) or system.is_output_error:
        return None
    core = system.core
    if core.are_states:
        return core.A, core.A, core.C
    return None if core.K is None else (core.A, core.K, core.C)


def _free_errors(system: System, run: Trajectory) -> Array:
    return np.where(is_predicted(system, run), run.measured - system.free_run(run), np.nan)
