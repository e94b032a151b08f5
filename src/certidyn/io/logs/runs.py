"""Cut a record into evenly sampled runs without missing values."""

from dataclasses import dataclass

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.trajectory import SAMPLE_TIME_TOLERANCE
from certidyn.io.formats.options import option
from certidyn.io.formats.table import check_size
from certidyn.io.logs.record import LogRecord
from certidyn.io.logs.sampling import find_sampling

MAX_RUNS = 100_000  # per log
UNEVEN_GAP = 5  # when uneven times are resampled, a step of more than this many median steps is a gap


@dataclass(frozen=True)
class Stretch:
    """The arrays of one run."""

    start: float
    channels: list[Array]
    modes: Array | None


def cut_runs(
    record: LogRecord, *, dt: float | None, resample: bool, max_gap: float | None, decimate: int
) -> tuple[list[Stretch], float, list[str]]:
    """The runs that have two rows or more after decimation, their sample time, and notes on what was done."""
    notes: list[str] = []
    if record.timeline is None:
        dt = dt or 1.0
        times, origin, breaks = record.rows * dt, 0.0, np.diff(record.rows) > 1
    else:
        times, origin = record.timeline.offsets, record.timeline.origin
        dt, breaks = _timing(record, times, dt, resample, max_gap, notes)
    linked = record.complete[:-1] & record.complete[1:] & ~breaks
    spans = np.flatnonzero(np.diff(linked, prepend=False, append=False)).reshape(-1, 2)
    lengths = spans[:, 1] - spans[:, 0] + 1
    if resample:
        sizes = np.floor((times[spans[:, 1]] - times[spans[:, 0]]) / dt + 1e-6) + 1
        check_size(f"{record.label}, resampled to {dt:g},", sizes.sum(), len(record.channels))
    else:
        sizes = lengths
    usable = sizes >= 2 * decimate
    if usable.sum() > MAX_RUNS:
        raise InputError(
            f"Gaps and missing values cut {record.label} into {usable.sum():,} runs; the limit is "
            f"{MAX_RUNS:,}. Leave out the columns with many holes, or take a part with {option('rows')}."
        )
    if short := record.complete.sum() - lengths[usable].sum():
        notes.append(f"{record.label}: dropped {short} row(s) in stretches too short to use.")
    if usable.sum() > 1:
        notes.append(f"{record.label}: split into {usable.sum()} runs; no fit spans a break between them.")
    stretches = []
    for (first, last), size in zip(spans[usable], sizes[usable], strict=True):
        rows = slice(first, last + 1)
        modes = None if record.modes is None else record.modes[rows]
        stretch = Stretch(origin + times[first], [channel[rows] for channel in record.channels], modes)
        if resample:
            stretch = _resample(stretch, times[rows] - times[first], dt * np.arange(size), len(record.names))
        stretches.append(stretch)
    return stretches, dt, notes


def _timing(
    record: LogRecord, times: Array, dt: float | None, resample: bool, max_gap: float | None, notes: list[str]
) -> tuple[float, Array]:
    """The sample time, and the steps that end a run."""
    label, unit = record.label, f" {record.timeline.unit}".rstrip() if record.timeline else ""
    timed = np.flatnonzero(~np.isnan(times))
    breaks = np.zeros(max(len(times) - 1, 0), bool)
    if len(timed) < 2:
        return dt or 1.0, breaks
    known = times if len(timed) == len(times) else times[timed]
    sampling = find_sampling(known)
    gaps, steps = sampling.breaks, np.diff(known)
    if resample:
        usual = float(np.median(steps))
        dt = dt or (float(f"{usual:.3g}") if sampling.fault else sampling.dt)
        gaps = steps > (max_gap or (UNEVEN_GAP * usual if sampling.fault else 1.5 * sampling.dt))
        skips = np.diff(record.rows[timed])
        gaps |= (skips > np.median(skips)) & (steps > 1.5 * usual)  # where a filter took rows out
        notes.append(
            f"{label}: resampled to a step of {dt:g}{unit}; measurements were interpolated, inputs and modes held."
        )
    elif sampling.fault:
        raise InputError(
            f"{label} is unevenly sampled: {sampling.fault}. A model needs even steps. Use "
            f"{option('resample')} to interpolate onto them, or take an even part with "
            f"{option('time_range')}."
        )
    elif dt is not None and abs(dt / sampling.dt - 1) > SAMPLE_TIME_TOLERANCE:
        raise InputError(
            f"dt is {dt:g}, but the times in {label} step by {sampling.dt:g}{unit}. Leave dt out to use the "
            f"times, leave time out to use dt, or change the rate with {option('resample')}."
        )
    else:
        dt = dt or sampling.dt
        if sampling.longest - sampling.shortest > 0.01 * dt:
            notes.append(
                f"{label}: steps of {sampling.shortest:.4g} to {sampling.longest:.4g}{unit} were taken as "
                f"an even {dt:.6g}{unit}."
            )
    if gaps.any():
        notes.append(
            f"{label}: found {gaps.sum()} gap(s) in time; the longest is {steps[gaps].max():.6g}{unit}, "
            f"after data row {record.rows[timed[np.where(gaps, steps, 0).argmax()]]}."
        )
    breaks[timed[:-1]] = gaps
    return dt, breaks


def _resample(stretch: Stretch, times: Array, grid: Array, measured: int) -> Stretch:
    """Interpolate the first `measured` channels linearly, and hold the others and the modes."""
    held = np.searchsorted(times, grid + 1e-4 * grid[1], side="right") - 1
    channels = [
        np.interp(grid, times, channel) if index < measured else channel[held]
        for index, channel in enumerate(stretch.channels)
    ]
    return Stretch(stretch.start, channels, None if stretch.modes is None else stretch.modes[held])
