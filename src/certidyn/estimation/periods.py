"""Tests whose input repeats: the period, the mean over the periods that have settled, and the noise about it."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import scipy

from certidyn.data.arrays import Array, as_count
from certidyn.data.errors import InputError
from certidyn.data.gaps import interpolated, stretches
from certidyn.data.notes import Note
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.band import FAINT, MOST_VALUES, Band
from certidyn.estimation.lines import Lines

SHORTEST_PERIOD, MOST_SEARCHED_ROWS = 16, 2**18
REPEATS = 0.05  # the mean square of an input's change over one period, as a share of that between unrelated rows
CLEAR = 5.0  # a ratio of powers
UNSETTLED = 2.0  # times the change between the last two periods, from which that between earlier ones is a transient


@dataclass(frozen=True, eq=False)
class Periods:
    """Each of the `realisations` of the input holds its (periods, rows, inputs and then outputs) that have settled.

    Before those, so many periods were `dropped`.
    """

    realisations: tuple[Array, ...]
    inputs: int
    dropped: int

    @classmethod
    def of(cls, runs: Sequence[Trajectory], stated: int | None) -> "Periods | None":
        """None if no period was stated and not every run shows one. A run may hold several realisations in turn."""
        inputs, parts = len(runs[0].input_names), [part for run in runs for part in stretches(run)]
        period = _period_of(parts) if stated is None else as_count(stated, "period", SHORTEST_PERIOD)
        if period is None:
            return None
        tables = [np.hstack([part.drive, part.measured])[: len(part) // period * period] for part in parts]
        if not inputs or not any(map(len, tables)):
            raise InputError(
                f"period is {period}, and needs an input that repeats after so many rows. This log has {inputs} "
                f"input(s), and at most {max(map(len, parts), default=0)} rows in succession."
            )
        groups = [own for table in tables for own in _alike(table.reshape(-1, period, table.shape[1]), inputs)]
        repeated = [group for group in groups if len(group) > 1]
        if not repeated and max(map(len, tables)) > period:
            if stated is None:
                return None
            raise InputError(f"The inputs do not repeat every {period} rows. Check the period, or leave it out.")
        kept = [_settled(group, inputs) for group in repeated or groups]
        return cls(tuple(kept), inputs, sum(map(len, groups)) - sum(map(len, kept)))

    @property
    def period(self) -> int:
        return int(self.realisations[0].shape[1])

    @cached_property
    def means(self) -> Array:
        """(realisations, rows, channels)."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # a row that is missing in every period is interpolated
            return np.array([interpolated(np.nanmean(own, axis=0), self.period) for own in self.realisations])

    @property
    def note(self) -> Note:
        count, tests = sum(map(len, self.realisations)), len(self.realisations)
        text = f"The fit is to the mean of {count} period{'s' * (count > 1)} of {self.period} rows"
        text += f" in {tests} realisations" * (tests > 1)
        return Note("periods", text + f", without {self.dropped} that had not settled" * bool(self.dropped) + ".")

    def as_runs(self, like: Trajectory) -> list[Trajectory]:
        """One mean period of each realisation."""
        return [like.channels.run(mean[:, self.inputs :], mean[:, : self.inputs]) for mean in self.means]

    def excited(self, band: Band, dt: float) -> Array:
        """The indices of those lines of a period in the band that some input excites.

        An input's excited lines stand clear of its others. Where none do, all count that are not faint.
        """
        indices = band.lines(self.period, dt)
        powers = np.sum(np.abs(scipy.fft.rfft(self.means[..., : self.inputs], axis=1)[:, indices]) ** 2, axis=0)
        is_excited = np.zeros(len(indices), bool)
        for power in powers.T:
            ranked, usual = np.sort(power)[::-1], power @ power / (power.sum() + 1e-300)
            is_gap = (
                (ranked[:-1] > CLEAR * ranked[1:]) & (ranked[1:] < usual / CLEAR) & (ranked[:-1] > FAINT**2 * usual)
            )
            is_excited |= power > (ranked[1:][is_gap][0] if is_gap.any() else FAINT * usual)
        return np.asarray(indices[is_excited])

    def narrowed(self, band: Band, dt: float) -> Band:
        """The band, which ends with the excited lines unless it was stated."""
        indices = self.excited(band, dt)
        if band.is_stated or not len(indices) or indices[-1] >= (self.period - 1) // 2:
            return band
        return Band(band.low, float(indices[-1] + 0.5) / (self.period * dt), True)

    def lines(self, band: Band, dt: float, scales: Array) -> Lines:
        """The excited lines. Where many realisations have settled, as many sums of them as inputs tell all."""
        indices, means = self.excited(band, dt), self.means / scales
        if len(means) == 1 or not all(len(own) > 1 and _is_steady(own, self.inputs) for own in self.realisations):
            return Lines.of_rows(list(means), self.inputs, band, dt, indices)
        spectra = scipy.fft.rfft(means, axis=1, norm="ortho")[:, indices].swapaxes(0, 1)
        sums = np.asarray(np.linalg.qr(spectra, mode="r"))[:, : self.inputs]
        return Lines.of_experiments(
            2 * np.pi * indices / self.period, sums[..., self.inputs :], sums[..., : self.inputs]
        )

    @cached_property
    def noise(self) -> Array | None:
        """The variance of each line of one period, (lines, outputs). A taper keeps transients and drifts out of it."""
        changes = np.concatenate([np.diff(own[..., self.inputs :], axis=0) for own in self.realisations])
        if not len(changes):
            return None
        taper = np.hanning(self.period)[:, None]
        spectra = scipy.fft.rfft(np.nan_to_num(changes) * taper, axis=1)
        return np.asarray(np.mean(np.abs(spectra) ** 2, axis=0) / (2 * np.sum(taper**2)))


def _period_of(parts: Sequence[Trajectory]) -> int | None:
    """The fewest rows after which the inputs come round again, at least once in each stretch."""
    if not parts or not 0 < sum(part.drive.size for part in parts) <= MOST_VALUES:
        return None
    parts = [part[:MOST_SEARCHED_ROWS] for part in parts]
    lags, changes = np.arange(min(map(len, parts)) // 2 + 1), []
    if len(lags) <= SHORTEST_PERIOD:
        return None
    for part in parts:
        signals = part.drive[:-1] - part.drive[:-1].mean(axis=0)
        rows, squares = len(signals), np.cumsum(np.vstack([0 * signals[:1], signals**2]), axis=0)
        size = scipy.fft.next_fast_len(2 * rows, real=True)
        products = scipy.fft.irfft(np.abs(scipy.fft.rfft(signals, size, axis=0)) ** 2, size, axis=0)[lags]
        changes.append([2 * products, squares[rows - lags] + squares[-1] - squares[lags]])
    products, squares = np.sum(changes, axis=0)
    change = (1 - products / (squares + 1e-300)).max(axis=1)
    change[: max(int(np.argmax(change > 0.5)), SHORTEST_PERIOD)] = np.inf  # a slow input is like itself a while later
    if change.min() > REPEATS or not (np.isfinite(change) & (change > 0.5)).any():
        return None
    first = int(np.argmax(change <= 2 * max(change.min(), 0) + 1e-9))
    return first + int(change[first : first + first // 2].argmin())


def _alike(periods: Array, inputs: int) -> list[Array]:
    """The groups of successive periods that have the same input."""
    if not len(periods):
        return []
    driving = periods[..., :inputs]
    changes = np.nanmean(np.diff(driving, axis=0) ** 2, axis=1) / (2 * np.nanvar(driving, axis=(0, 1)) + 1e-300)
    ends = [0, *(1 + np.flatnonzero(changes.max(axis=1) > REPEATS)), len(periods)]
    return [periods[first:last] for first, last in pairwise(ends)]


def _is_steady(periods: Array, inputs: int) -> bool:
    """Whether the first two periods differ at their start hardly more than the last two do at their end."""
    outputs, half = periods[..., inputs:], periods.shape[1] // 2
    first, last = (
        np.nan_to_num(change).var(axis=0)
        for change in ((outputs[1] - outputs[0])[:half], (outputs[-1] - outputs[-2])[-half:])
    )
    return bool(np.all(first <= UNSETTLED * last + 1e-16 * np.nanvar(outputs, axis=(0, 1))))


def _settled(periods: Array, inputs: int) -> Array:
    """Without the first periods, while they hold a transient. Two stay, to show the noise."""
    while len(periods) > 2 and not _is_steady(periods, inputs):
        periods = periods[1:]
    return periods
