"""Fourier lines: the one form in which a fit by frequency takes rows, periods and measured responses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from certidyn.data.arrays import Array
from certidyn.data.frequency_data import FrequencyData
from certidyn.estimation.band import Band

EXACT, NIL = 1e-6, 1e-9  # errors below these shares of a line's own size, or of the signal's, count as none
GUARDED = 16  # lines in a band for each guard outside it
MOST_KNOTS, KNOT_LINES = 40, 24  # of the noise's floor


@dataclass(frozen=True, eq=False)
class Lines:
    """The transforms of `outputs` and `inputs`, of about unit size, at rising `angles` in radians per sample.

    A stretch of rows adds a column of `transients`, which passes through the plant's poles and stands for its initial
    less its final state. It also adds columns of `leakage` from outside the band, which do not. `variance` is the least
    that the errors have. The lines of a response take turns among so many `sources`, each with noise of its own.

    A few lines outside the band may be guards. Their variance is that of the output itself, so that they only keep a
    model from growing far beyond it there.
    """

    angles: Array
    outputs: Array
    inputs: Array
    transients: Array
    leakage: Array
    variance: Array
    is_sampled: bool = True
    sources: int = 1
    is_guard: Array | bool = False

    @classmethod
    def of_rows(
        cls, tables: Sequence[Array], inputs: int, band: Band, dt: float, indices: Array | None = None
    ) -> "Lines":
        """From stretches whose first columns are the `inputs`, on the band's lines or those `indices`."""
        angles, spectra, transients, leakage, variances = [], [], [], [], []
        for table in tables:
            spectrum = scipy.fft.rfft(table, axis=0, norm="ortho")
            inside = band.lines(len(table), dt) if indices is None else indices
            outside = np.setdiff1d(np.arange(1, (len(table) + 1) // 2), inside)
            count = min(len(outside), len(inside) // GUARDED) if inputs and indices is None else 0
            guards = np.array_split(outside, count) if count else []
            own = np.array([*inside, *(part[len(part) // 2] for part in guards)], int)
            powers = [
                np.max(np.abs(spectrum[max(part[0] - 3, 1) : part[-1] + 4, inputs:]) ** 2, axis=0) for part in guards
            ]
            variances.append(np.vstack([np.zeros((len(inside), table.shape[1] - inputs)), *powers]))
            angles.append(2 * np.pi * own / len(table))
            spectra.append(spectrum[own])
            transients.append(np.exp(1j * angles[-1])[:, None] / np.sqrt(len(table)))
            leakage.append(band.leakage(len(table), own))
        order = np.argsort(np.concatenate(angles), kind="stable")
        driving, outputs = np.hsplit(np.vstack(spectra)[order], [inputs])
        starts, leaks = (scipy.linalg.block_diag(*own)[order] for own in (transients, leakage))
        variance = np.vstack(variances)[order]
        is_guard = np.asarray(variance.any(axis=1))
        return cls(np.concatenate(angles)[order], outputs, driving, starts, leaks, variance, is_guard=is_guard)

    @classmethod
    def of_experiments(cls, angles: Array, outputs: Array, inputs: Array) -> "Lines":
        """From steady responses, where `outputs` and `inputs` are (frequencies, experiments, channels)."""
        count = outputs.shape[1]
        outputs, inputs = (one.reshape(len(one) * count, one.shape[2]) for one in (outputs, inputs))
        none = np.empty((len(outputs), 0))
        return cls(np.repeat(angles, count), outputs, inputs, none, none, np.zeros(outputs.shape))

    @classmethod
    def of_response(cls, data: FrequencyData, scales: Array) -> "Lines":
        """Each input on its own is an experiment. The response is divided by `scales`, (outputs, inputs)."""
        count, angles = len(data.input_names), 2 * np.pi * data.channels.dt * data.frequencies
        units = np.tile(np.eye(count, dtype=complex), (len(data), 1, 1))
        lines = cls.of_experiments(angles, (data.response / scales).swapaxes(1, 2), units)
        if data.variance is not None:
            lines = replace(lines, variance=(data.variance / scales**2).swapaxes(1, 2).reshape(len(lines), -1))
        return replace(lines, is_sampled=data.dt is not None, sources=count)

    def __len__(self) -> int:
        return len(self.angles)

    def delayed(self, samples: Sequence[int]) -> "Lines":
        """With each input later by so many samples, which is exact for a steady response."""
        return replace(self, inputs=self.inputs * np.exp(-1j * np.outer(self.angles, samples)))

    @cached_property
    def points(self) -> Array:
        """z for each line, or s in continuous time."""
        return self.poles(1j * self.angles)

    def poles(self, rates: Array) -> Array:
        """Where rates per sample lie in the plane of the `points`."""
        return np.asarray(np.exp(rates) if self.is_sampled else rates)

    @cached_property
    def inside(self) -> Array:
        """Which lines are no guards."""
        return ~np.broadcast_to(self.is_guard, len(self))

    @cached_property
    def span(self) -> tuple[float, float]:
        """The lowest and the highest angle within the band."""
        return float(self.angles[self.inside][0]), float(self.angles[self.inside][-1])

    @cached_property
    def drive(self) -> Array:
        """All that passes through the poles."""
        return np.hstack([self.inputs, self.transients])

    @cached_property
    def slowest(self) -> float:
        """The least rate per sample: these lines cannot tell a slower one from none."""
        steps = np.diff(np.unique(self.angles), prepend=0)
        return float(min(steps[0], np.median(steps))) / 500

    @cached_property
    def least_variance(self) -> Array:
        return np.asarray(self.variance + np.abs(EXACT * self.outputs) ** 2 + NIL**2)

    @cached_property
    def tents(self) -> Array:
        """A basis for whatever changes gently from line to line, (lines, any)."""
        knots = int(np.clip(len(self) // self.sources // KNOT_LINES, 1, MOST_KNOTS))
        tents = np.maximum(1 - np.abs(np.linspace(0, knots - 1, len(self))[:, None] - np.arange(knots)), 0)
        turns = np.arange(len(self))[:, None] % self.sources == np.arange(self.sources)
        return np.asarray((tents[:, :, None] * turns[:, None]).reshape(len(self), -1))
