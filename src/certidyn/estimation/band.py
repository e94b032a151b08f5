"""Bands of frequencies: the one that a user asks for, the one that the inputs excite, and the rows within one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, as_floats
from certidyn.data.errors import InputError
from certidyn.data.gaps import stretches
from certidyn.data.trajectory import Trajectory

FAINT = 1e-2  # of the usual density of power: the edge of an excited band
ABSENT = 1e-5  # likewise: an input that falls to this within an octave of its edge was cut off there
SHORTEST_RECORD = 64
MOST_VALUES = 4_000_000
SETTLED = 0.2  # at this share of its slowest pole's frequency, a plant's response is within 4% of its gain
FEWEST_LINES = 10


@dataclass(frozen=True)
class Band:
    """The frequencies from `low` to `high`, in cycles per unit of time, that were stated or that the inputs excite.

    It `is_confined` unless it runs from 0 to the Nyquist frequency. `unlisted` holds the natural frequencies of
    those of a model's poles that the data does not support as its own. A band `is_continuous` if the response in it
    was measured in continuous time, so that no hold delays it.
    """

    low: float
    high: float
    is_confined: bool
    is_stated: bool = False
    unlisted: tuple[float, ...] = ()
    is_continuous: bool = False

    def holds(self, frequencies: Array) -> Array:
        """Whether each frequency, in cycles per unit of time, lies in the band. Without limits, any does."""
        return np.asarray((self.low <= frequencies) & (frequencies <= self.high) | (not self.is_confined))

    def lists(self, frequencies: Array) -> Array:
        """Whether the pair of poles with each of these natural frequencies is a mode."""
        return np.asarray(self.holds(frequencies) & ~self.omits(frequencies))

    def omits(self, frequencies: Array) -> Array:
        """Whether each of these natural frequencies is `unlisted`."""
        return np.asarray(np.isclose(frequencies[:, None], self.unlisted, rtol=1e-7, atol=0).any(axis=1))

    def shows_gain(self, slowest: float) -> bool:
        """Whether the band reaches the steady state of a plant whose slowest pole has this frequency."""
        return self.low <= (0 if self.is_stated else SETTLED * slowest)

    def lines(self, rows: int, dt: float) -> Array:
        """The indices of those Fourier lines of so many rows that lie in the band, without the level."""
        indices = np.arange(1, (rows + 1) // 2)
        return indices[self.holds(indices / (rows * dt))]

    def leakage(self, rows: int, indices: Array) -> Array:
        """What signals outside the band leave on some of its `lines`, as the columns of a basis with real coefficients.

        A record cuts them off at its ends, and holds only a part of a period of the slowest. The basis is that of
        pulses at the ends and, unless the band starts at 0, of slow polynomials. It is orthonormal.
        """
        columns = np.exp(-2j * np.pi * np.outer(indices, [-1, 0, 1, -2]) / rows)
        if self.low:
            slow = np.polynomial.legendre.legvander(np.linspace(-1, 1, rows), 3)[:, 1:]
            columns = np.hstack([columns, scipy.fft.rfft(slow, axis=0)[indices]])
        columns /= np.linalg.norm(columns, axis=0)
        basis, values, _ = np.linalg.svd(np.vstack([columns.real, columns.imag]), full_matrices=False)
        basis = basis[:, values > 1e-2][:, : len(indices) // 2]
        return np.asarray(basis[: len(indices)] + 1j * basis[len(indices) :])

    def rows(self, table: Array, dt: float) -> Array:
        """The part of a table of successive rows that lies in the band and is no `leakage`, as two rows for each line.

        Sums of squares and of products of its columns are those of the columns after an ideal band-pass filter, and
        white noise stays white. So a least-squares fit counts only the band if these rows stand in for its own.
        """
        indices = self.lines(len(table), dt)
        lines = scipy.fft.rfft(table, axis=0)[indices] * np.sqrt(2 / len(table))
        leakage = self.leakage(len(table), indices)
        lines -= leakage @ (leakage.conj().T @ lines).real
        return np.stack([lines.real, lines.imag], axis=1).reshape(-1, *table.shape[1:])


def as_ends(value: ArrayLike, highest: float, name: str) -> tuple[float, float]:
    """The ends of a band that the user stated, up to the `highest` frequency of the data, which has this `name`."""
    ends = as_floats(value, "band")
    if ends.shape != (2,) or not 0 <= ends[0] < ends[1] or ends[0] >= highest:
        raise InputError(
            f"band is {ends.tolist()}; it must be (low, high) in cycles per unit of time, with low from 0 to below "
            f"both high and {name} of {highest:g}."
        )
    return float(ends[0]), min(float(ends[1]), highest)


def as_band(value: ArrayLike, runs: Sequence[Trajectory]) -> Band:
    """A band that the user stated, checked against the log."""
    dt = runs[0].dt
    low, high = as_ends(value, 0.5 / dt, "this log's Nyquist frequency")
    band = Band(low, high, low > 0 or high < 0.5 / dt, True)
    if (
        count := max((len(band.lines(len(part), dt)) for run in runs for part in run.segments()), default=0)
    ) < FEWEST_LINES:
        raise InputError(
            f"The longest run resolves only {count} frequencies from {low:g} to {high:g}, and a fit needs "
            f"{FEWEST_LINES}. Widen the band, or record for longer."
        )
    for name, signals in zip(runs[0].input_names, zip(*(run.drive.T for run in runs), strict=True), strict=True):
        if not any(np.nanmax(signal) > np.nanmin(signal) for signal in signals):
            raise InputError(f"The input {name} never moves, so it has no response within a band. Leave it out.")
    return band


def excited_band(runs: Sequence[Trajectory]) -> Band:
    """The band that holds what any input excites.

    Steps, and inputs whose power only tails off, leave it open at either end: the intervals show how little they say
    far from their main frequencies. An edge is drawn only where an input has no power to speak of beyond it.
    """
    dt = runs[0].dt
    parts = [part.drive[:-1] for run in runs for part in stretches(run) if len(part) > SHORTEST_RECORD]
    edges = []
    if parts and sum(part.size for part in parts) <= MOST_VALUES:
        signals = ([part[:, index] for part in parts] for index in range(len(runs[0].input_names)))
        edges = [_edges(signal) for signal in signals if any(np.ptp(part) for part in signal)]
    low, high = min((edge[0] for edge in edges), default=0.0), max((edge[1] for edge in edges), default=0.5)
    return Band(low / dt, high / dt, low > 0 or high < 0.5)


def _edges(signal: list[Array]) -> tuple[float, float]:
    """The lowest and highest frequency that one input excites, in cycles per sample."""
    length = 2 * scipy.fft.prev_fast_len(max(map(len, signal)) // 4, real=True)
    density, hann = np.zeros(length // 2 + 1), np.hanning(length + 1)[:-1]
    for part in signal:
        # Short fades keep the ends of the record, such as the start of a sweep, and spread little of their power.
        fade = np.ones(len(part))
        fade[: len(part) // 16] = hann[np.linspace(0, length // 2, len(part) // 16).astype(int)]
        faded = (part - part.mean()) * fade * fade[::-1]
        power = np.abs(scipy.fft.rfft(faded, max(2 * length, len(faded)))) ** 2
        places = np.arange(len(power)) * (length // 2) // (len(power) - 1)
        density += np.bincount(places, power) / np.bincount(places)
    first, last = np.searchsorted(np.cumsum(density), np.array([0.005, 0.995]) * density.sum())
    usual = density.sum() / (last - first + 1)
    excited = np.flatnonzero(density >= FAINT * usual)
    low, high = excited[0] / length, (excited[-1] + 1) / length
    if excited[0] < 3 or _holds_levels(signal, np.searchsorted(np.cumsum(density), 0.05 * density.sum()) / length):
        low = 0
    # The power of a step falls with the square of the frequency, and that is no cut.
    changes = density * np.sin(np.pi * np.arange(len(density)) / length) ** 2
    beyond = changes[2 * excited[-1] + 4 :]
    if not beyond.size or (not low and beyond[: excited[-1] + 4].mean() > ABSENT * changes[excited].mean()):
        high = 0.5
    return float(low), float(high) if low or _is_swept(excited) else 0.5


def _is_swept(excited: Array) -> bool:
    """Whether the power is spread over many lines, and is not that of one slow move."""
    return len(excited) >= 3 * FEWEST_LINES


def _holds_levels(signal: list[Array], lowest: float) -> bool:
    """Whether an input dwells at levels as a square wave does, for longer than a sinusoid stays near its peak."""
    width, part = max(int(0.3 / max(lowest, 1 / max(map(len, signal)))), 4), max(signal, key=len)
    centred = part - part.mean()
    sums = np.cumsum([centred, centred**2], axis=1)
    means, squares = (sums[:, width:] - sums[:, :-width]) / width
    is_held = (squares - means**2 < (0.08 * means) ** 2) & (np.abs(means) > centred.std() / 2)
    return bool(is_held.mean() > 0.1)
