"""Signs in the data itself, whatever the model: feedback and oversampling."""

from collections.abc import Sequence

import numpy as np
from scipy.special import fdtrc

from certidyn.data.trajectory import Trajectory
from certidyn.estimation.rows import tables
from certidyn.families.arx import ARX
from certidyn.regression.least_squares import solve_free
from certidyn.regression.statistics import Statistics

OVERSAMPLED = 32  # samples for the fastest channel to make a sizeable part of its swing
FEEDBACK_ROWS = 50_000


def first_rows(runs: Sequence[Trajectory], count: int) -> list[Trajectory]:
    """The runs, cut off after `count` rows in all."""
    kept = []
    for run in runs:
        if count <= 0:
            break
        kept.append(run if len(run) <= count else run[:count])
        count -= len(run)
    return kept


def fed_back_inputs(runs: Sequence[Trajectory]) -> tuple[str, ...]:
    """The inputs that react to earlier disturbances of the measurements, as only feedback makes them do.

    The disturbances are the residuals of a long ARX model. They are tested as predictors of each input, beside its past.
    """
    runs, channels = first_rows(runs, FEEDBACK_ROWS), runs[0].channels
    size, inputs = len(channels.measured), len(channels.inputs)
    rows = sum(len(run) for run in runs)
    lags = min(8, rows // (10 * (size + inputs)), max(96 // (size + inputs), 1), max(map(len, runs)) // 4)
    if not inputs or not lags:
        return ()
    structure = ARX(lags, lags + 1, 0)
    layout = structure.layout(channels)
    terms, parts = len(layout.terms), list(tables(structure, layout, runs))
    if sum(map(len, parts)) < 2 * terms + 20:
        return ()
    table = np.vstack(parts)
    now = [columns[0] for columns in layout.by_channel("input")]
    past = [0, *(column for column in layout.positions("input") if column not in now)]
    used = [column for column in range(terms) if column not in now or not channels.are_states]
    model = solve_free(Statistics.of(np.hstack([table[:, used], table[:, terms:]]), True), len(used))
    residuals = table[:, terms:] - table[:, used] @ model.coefficients.T
    residuals = residuals[:, residuals.std(axis=0) > 1e3 * model.rounding]
    # An input may answer a state of its own row; an output of its own row may answer the input instead.
    earlier = [residuals[2 - lag : len(table) - lag] for lag in ((0, 1) if channels.are_states else (1, 2))]
    without, full = (
        solve_free(
            Statistics.of(np.hstack([*columns, table[2:, now]]), True), sum(part.shape[1] for part in columns)
        )
        for columns in ([table[2:, past]], [table[2:, past], *earlier])
    )
    added = full.rank - without.rank
    before, after = without.residual_squares.diagonal(), full.residual_squares.diagonal()
    moving = (
        before > 1e-6 * len(table) * table[:, now].var(axis=0) + len(table) * (30 * without.rounding) ** 2
    )
    if added <= 0 or not moving.any():
        return ()
    ratio = np.maximum(before - after, 0) / np.maximum(after, 1e-12 * before + 1e-300)
    reacts = (
        moving & (ratio > 0.002) & (fdtrc(added, full.freedom, ratio * full.freedom / added) < 1e-4 / inputs)
    )
    return tuple(name for name, flag in zip(channels.inputs, reacts, strict=True) if flag)


def swing_samples(runs: Sequence[Trajectory]) -> int:
    """About how many samples the fastest measured channel takes to move a sizeable part of its range.

    It is the first power of two at which a channel's variogram, less its value at one sample (the sensor noise), reaches
    30% of the variance. For a first-order lag driven by noise, that is about half the time constant.
    """
    values = max(runs, key=len).measured[:2_000_000]
    values = values[:, np.fmax.reduce(values, axis=0) > np.fmin.reduce(values, axis=0)]
    if len(values) < 64 or not values.size:
        return 1
    stride = max(len(values) // 20_000, 1)

    def variogram(lag: int) -> np.ndarray:
        squares = np.square(values[lag::stride] - values[:-lag:stride])
        return np.nansum(squares, axis=0) / np.maximum(np.isfinite(squares).sum(axis=0), 1) / 2

    variance, floor, lag = np.nanvar(values, axis=0), variogram(1), 1
    if (floor > 0.5 * variance).any():
        return 1
    while 4 * lag < len(values) and (variogram(lag) - floor < 0.3 * (variance - floor)).all():
        lag *= 2
    return lag
