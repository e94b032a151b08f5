"""The frequency response that the data shows with no model, and its use as a check on one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from certidyn.data.arrays import Array, as_confidence, as_count
from certidyn.data.errors import InputError
from certidyn.data.frequency_data import FrequencyData
from certidyn.data.gaps import stretches
from certidyn.data.notes import Note
from certidyn.data.trajectory import Channels, Trajectory, as_runs
from certidyn.estimation.results.dynamics import FrequencyResponse
from certidyn.estimation.symptoms import first_rows
from certidyn.systems.linear_system import LinearSystem

MOST_ROWS = 200_000
SHORTEST_WINDOW, LONGEST_WINDOW = 16, 1024
WINDOWS_PER_INPUT = 6
GROUPS = 24
BANDS, SPECTRUM_ROWS = 24, 2**17  # of an input's spectrum
RESOLVED = 0.5  # a band wider than this share of the response says nothing of a model
CLOSE = 0.1  # a difference below this share of the response is no disagreement
BLURRED = Note(
    "window", "The window of this response blurs sharp peaks, which adds damping. A fit to the log has no blur."
)


@dataclass(frozen=True)
class CrossCheck:
    """Of the `compared` points at which the data resolves the frequency response, a model misses `missed`."""

    compared: int
    missed: int
    by_setpoints: bool

    @property
    def passed(self) -> bool:
        return self.missed <= max(0.2 * self.compared, 2)

    def describe(self) -> str:
        basis = "the set-points" if self.by_setpoints else "the inputs"
        return (
            f"The model agrees with a nonparametric estimate, based on {basis}, at {self.compared - self.missed} of "
            f"the {self.compared} points that the data resolves."
        )


@dataclass(frozen=True, eq=False)
class MeasuredResponse(FrequencyResponse):
    """`coherence`, (frequencies, outputs), is the share of each output's power that the references explain.

    `variance` is that of each value, and `channels` are those of the log.
    """

    coherence: Array
    variance: Array
    channels: Channels

    def as_data(self) -> FrequencyData:
        """The lines that the log resolves, for a fit. Every other one is enough, since the window blends neighbours."""
        own, kept = self.channels, np.flatnonzero(np.isfinite(self.radius).all(axis=(1, 2)))[::2]
        return FrequencyData(
            self.frequencies[kept] / (2 * np.pi),
            self.value[kept],
            self.variance[kept],
            dt=own.dt,
            names=own.measured,
            input_names=own.inputs,
            time_unit=own.time_unit,
            notes=[BLURRED],
        )


def measured_response(
    data: Trajectory | Iterable[Trajectory], *, confidence: float = 0.95, window: int = LONGEST_WINDOW
) -> MeasuredResponse:
    """The frequency response by Welch's method, with an approximate band from a jackknife over the windows.

    It is S_yr S_ur^+ for the cross-spectra S with a reference r: the set-points where the runs have them, which
    removes the bias that feedback causes, and otherwise the inputs. The band leaves out the blur of the window,
    which has up to `window` rows, and fewer in a short log.
    """
    runs, confidence = first_rows(as_runs(data), MOST_ROWS), as_confidence(confidence)
    inputs, outputs = len(runs[0].input_names), len(runs[0].names)
    if not inputs or 0 < len(runs[0].setpoint_names) < inputs:
        raise InputError(
            f"A frequency response needs inputs, and as many set-points as inputs if any are named. This log has "
            f"{inputs} inputs and {len(runs[0].setpoint_names)} set-points."
        )
    tables = []
    for part in (part for run in runs for part in run.segments()):
        reference = part.drive if part.setpoints is None else part.setpoints
        tables.append(np.hstack([part.measured[:-1], part.drive[:-1], reference[: len(part) - 1]]))
    length, needed = (
        2 ** (as_count(window, "window", SHORTEST_WINDOW).bit_length() - 1),
        WINDOWS_PER_INPUT * (inputs + 1),
    )
    while len(windows := _windows(tables, length)) < needed:
        if (length := length // 2) < SHORTEST_WINDOW:
            raise InputError(
                f"A frequency response needs at least {(needed + 1) * SHORTEST_WINDOW // 2 + 2} rows in succession, "
                f"and this log has {sum(map(len, tables))} usable rows. Record more."
            )
    stacked = np.array(windows)
    stacked -= stacked.mean(axis=1, keepdims=True)
    scale = np.sqrt(np.square(stacked).mean(axis=(0, 1)))
    scale[scale == 0] = 1
    spectra = np.fft.rfft(stacked / scale * np.hanning(length + 1)[:-1, None], axis=1)[:, 2:-1]
    groups = np.array_split(spectra, min(len(spectra) // 2, GROUPS))
    split = outputs + inputs
    cross = np.array([np.einsum("wfi,wfj->fij", group[..., :split], group[..., split:].conj()) for group in groups])
    sums = cross.sum(axis=0) - np.concatenate([0 * cross[:1], cross])
    estimates = sums[..., :outputs, :] @ np.linalg.pinv(sums[..., outputs:, :])
    estimates *= scale[:outputs, None] / scale[outputs:split]
    freedom = len(groups) - 1
    variance = freedom * estimates[1:].var(axis=0)
    radius = np.sqrt(variance * scipy.special.fdtri(2, 2 * freedom, confidence))
    driven = np.linalg.svd(sums[0, :, outputs:], compute_uv=False)
    radius[driven[:, -1] <= 1e-6 * driven.max()] = np.inf
    frequencies = 2 * np.pi * np.arange(2, length // 2) / (length * runs[0].dt)
    references = np.einsum("wfi,wfj->fij", spectra[..., split:], spectra[..., split:].conj())
    shared, powers = sums[0, :, :outputs], np.square(np.abs(spectra[..., :outputs])).sum(axis=0)
    explained = np.sum(shared @ np.linalg.pinv(references, hermitian=True) * shared.conj(), axis=2).real
    coherence = np.clip(explained / (powers + 1e-300), 0, 1)
    return MeasuredResponse(frequencies, estimates[0], radius, coherence, variance, runs[0].channels)


def cross_check(system: LinearSystem, runs: Sequence[Trajectory]) -> CrossCheck | None:
    """Compare a system with the measured response, if the data resolves that anywhere."""
    try:
        measured = measured_response(runs)
    except InputError:  # no inputs, or too few rows
        return None
    kept = np.unique(np.geomspace(1, len(measured.frequencies), 48).astype(int)) - 1
    frequencies, value, radius = measured.frequencies[kept], measured.value[kept], measured.radius[kept]
    own, width = system.frequency_response(frequencies), measured.frequencies[1] - measured.frequencies[0]
    blur = np.max([np.abs(system.frequency_response(frequencies + side) - own) for side in (-width, width)], axis=0)
    resolved = radius < RESOLVED * np.abs(value)
    missed = resolved & (np.abs(own - value) > radius + blur + CLOSE * np.abs(value))
    if not resolved.any():
        return None
    return CrossCheck(int(resolved.sum()), int(missed.sum()), runs[0].setpoints is not None)


def input_spectrum(runs: Sequence[Trajectory]) -> Array:
    """For bands that are even in the logarithm: a frequency in radians per unit of time, and each input's power."""
    parts = [part.drive[:-1] for run in first_rows(runs, SPECTRUM_ROWS) for part in stretches(run) if len(part) > 2]
    longest, inputs = max(map(len, parts), default=2), len(runs[0].input_names)
    table = np.zeros((BANDS, 1 + inputs))
    weights, level = np.zeros(BANDS), np.vstack([*parts, np.zeros((0 if parts else 1, inputs))]).mean(axis=0)
    for part in parts if inputs else []:
        power = np.abs(np.fft.rfft(part - level, axis=0)) ** 2 / len(part)
        cycles = np.fft.rfftfreq(len(part)).clip(1 / longest)
        bands = np.minimum(BANDS * np.log(cycles * longest) / np.log(max(longest / 2, 2)), BANDS - 1).astype(int)
        shares = (power / np.maximum(power.sum(axis=0), 1e-300)).sum(axis=1) + 1e-300
        table += np.column_stack([np.bincount(bands, one, BANDS) for one in (shares * cycles, *power.T)])
        weights += np.bincount(bands, shares, BANDS)
    table = table[weights > 0]
    table[:, 0] *= 2 * np.pi / runs[0].dt / weights[weights > 0]
    return table


def _windows(tables: list[Array], length: int) -> list[Array]:
    """The stretches of this length, half overlapping, that have no missing value."""
    cut = (
        table[first : first + length] for table in tables for first in range(0, len(table) - length + 1, length // 2)
    )
    return [window for window in cut if np.isfinite(window.sum())]
