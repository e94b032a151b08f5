"""Signs in the data itself, whatever the model: feedback and oversampling."""

from collections.abc import Sequence

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

from certidyn.data.arrays import Array, column_range, has_missing
from certidyn.data.trajectory import Trajectory
from certidyn.regression.least_squares import Solution, solve_free
from certidyn.regression.spans import spread_stretches
from certidyn.regression.statistics import Statistics
from certidyn.systems.modes import labels_in, mode_indices
from certidyn.systems.system import System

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
    """The inputs that appear to be under feedback.

    An input is flagged if it reacts to earlier disturbances (the residuals of a long ARX model); if the present
    measurements explain it and the past adds nothing, as under a plain gain; or if it is an exact function of the
    measurements, as under a controller with no excitation.
    """
    runs, channels = first_rows(runs, FEEDBACK_ROWS), runs[0].channels
    width = len(channels.measured) + len(channels.inputs)
    lags = min(8, sum(map(len, runs)) // (10 * width), max(96 // width, 1), max(map(len, runs)) // 4)
    if not channels.inputs or not lags:
        return ()
    size, count = len(channels.measured), len(channels.inputs)
    parts = [
        sliding_window_view(np.hstack([run.measured, run.drive]), (lags + 1, width))[:, 0, ::-1]
        for run in runs
        if len(run) > lags
    ]
    table = np.concatenate(parts)  # (rows, lags from 0, channels)
    table = table[~has_missing(table.reshape(len(table), -1))]
    if len(table) < 2 * (1 + count + lags * width) + 20:
        return ()
    constant, measured, inputs = np.ones((len(table), 1)), table[:, 0, :size], table[:, 0, size:]
    past = np.hstack([constant, table[:, 1:].reshape(len(table), -1)])
    own_past = np.hstack([constant, table[:, 1:, size:].reshape(len(table), -1)])
    regressors = past if channels.are_states else np.hstack([past, inputs])
    model = _regress(measured, regressors)
    residuals = measured - regressors @ model.coefficients.T
    residuals = residuals[:, residuals.std(axis=0) > 1e3 * model.rounding]
    # An input may answer a state of its own row; an output of its own row may answer the input instead.
    earlier = [residuals[2 - lag : len(table) - lag] for lag in ((0, 1) if channels.are_states else (1, 2))]
    alone = _regress(inputs[2:], own_past[2:])
    unpredictable = alone.residual_squares.diagonal() > 1e-6 * len(table) * inputs.var(axis=0)
    reacts = unpredictable & _improves(alone, _regress(inputs[2:], own_past[2:], *earlier), 1e-4)
    level, static, causal, whole = (
        _regress(inputs, *parts) for parts in ([constant], [constant, measured], [past], [past, measured])
    )
    follows = _improves(level, static, 1e-4) & ~_improves(static, whole, 1e-2)
    # Steps and sums of sines also follow from a noise-free output, but their news comes rarely or never.
    news = inputs - past @ causal.coefficients.T
    restless = unpredictable & (np.median(np.abs(news), axis=0) > 0.2 * news.std(axis=0))
    computed = restless & (whole.residual_squares.diagonal() < 1e-6 * causal.residual_squares.diagonal())
    flags = reacts | (_improves(level, causal, 1e-4) & (follows | computed))
    return tuple(
        name
        for name, flag, signal in zip(channels.inputs, flags, inputs.T, strict=True)
        if flag and not _is_foretold(signal)
    )


def _is_foretold(signal: Array, lags: int = 32) -> bool:
    """Whether a long past of its own fixes a signal, as it does a band-limited one. Then no disturbance moves it."""
    if len(signal) < 8 * lags:
        return False
    windows = sliding_window_view(signal[:5000], lags + 1)
    own = _regress(windows[:, -1:], np.ones((len(windows), 1)), windows[:, :-1])
    return bool(own.residual_squares.item() < 1e-6 * len(windows) * signal[:5000].var())


def has_mode_memory(runs: Sequence[Trajectory]) -> bool:
    """Whether the previous mode or the state helps to predict the next mode, which in a Markov chain they do not."""
    parts = [
        (run, run.modes) for run in first_rows(runs, FEEDBACK_ROWS) if run.modes is not None and len(run.modes) > 2
    ]
    if not parts:
        return False
    labels = labels_in(modes for _, modes in parts)
    triples = np.vstack([sliding_window_view(mode_indices(labels, modes), 3) for _, modes in parts])
    states = np.vstack([run.measured[1 : len(modes) - 1] for run, modes in parts])
    known, indicators = (triples >= 0).all(axis=1) & ~has_missing(states), np.eye(len(labels))
    for mode in range(len(labels)):
        rows = known & (triples[:, 1] == mode)
        following = indicators[triples[rows, 2]]
        following = following[:, np.minimum(following.sum(axis=0), (1 - following).sum(axis=0)) >= 30]
        if following.size:
            # Ranks keep one large state from looking like a pattern.
            ranks = states[rows].argsort(axis=0, kind="stable").argsort(axis=0) / rows.sum() - 0.5
            ranks, constant = ranks[:, np.ptp(states[rows], axis=0) > 0], np.ones((rows.sum(), 1))
            before = indicators[triples[rows, 0]]
            before = before[:, before.sum(axis=0) * following.mean(axis=0).min() >= 5]
            fits = _regress(following, constant), _regress(following, constant, before, ranks, ranks**2)
            if _improves(*fits, 1e-4 / len(labels)).any():
                return True
    return False


def follows_present_input(system: System, run: Trajectory) -> bool:
    """Whether a system's one-step errors follow the input of their own row: a direct term, or feedback."""
    table = np.hstack([run.drive, run.measured - system.predict(run, 1)])[system.warmup :]
    table = table[~has_missing(table)]
    constant, inputs, errors = np.ones((len(table), 1)), table[:, : system.input_size], table[:, system.input_size :]
    return bool(_improves(_regress(errors, constant), _regress(errors, constant, inputs), 1e-3).any())


def _regress(targets: Array, *regressors: Array) -> Solution:
    """Least squares, where the first regressor starts with the constant."""
    return solve_free(Statistics.of_columns([*regressors, targets], True), sum(part.shape[1] for part in regressors))


def _improves(smaller: Solution, larger: Solution, level: float) -> Array:
    """For each target, whether the larger fit is better beyond chance (the F test), and by enough to matter."""
    floor = larger.count * (1e3 * larger.rounding) ** 2 + 1e-300
    before, after = (solution.residual_squares.diagonal() + floor for solution in (smaller, larger))
    ratio, added = np.maximum(before / after - 1, 0), max(larger.rank - smaller.rank, 1)
    return (ratio > 0.002) & (
        scipy.special.fdtrc(added, larger.freedom, ratio * larger.freedom / added) < level / len(ratio)
    )


def swing_samples(runs: Sequence[Trajectory]) -> int:
    """About how many samples the fastest measured channel takes to move a sizeable part of its range.

    It is the first power of two at which a channel's variogram, less its value at one sample (the sensor noise),
    reaches 30% of the variance. For a first-order lag driven by noise, that is about half the time constant.
    """
    values = max(runs, key=len).measured[:2_000_000]
    varies = np.less(*column_range(values))
    if len(values) < 64 or not varies.any():
        return 1
    stride = max(len(values) // 20_000, 1)

    def variogram(lag: int) -> Array:
        squares = np.square(values[lag::stride] - values[:-lag:stride])[:, varies]
        return np.nansum(squares, axis=0) / np.maximum(np.isfinite(squares).sum(axis=0), 1) / 2

    sample = values[spread_stretches(len(values), 50_000).ravel()] if len(values) > 100_000 else values
    sample = sample[:, varies] if np.less(*column_range(sample))[varies].all() else values[:, varies]
    variance, floor, lag = np.nanvar(sample, axis=0), variogram(1), 1
    if (floor > 0.5 * variance).any():
        return 1
    while 4 * lag < len(values) and (variogram(lag) - floor < 0.3 * (variance - floor)).all():
        lag *= 2
    return lag
