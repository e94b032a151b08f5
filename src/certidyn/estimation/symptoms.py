"""Signs in the data itself, whatever the model: oversampling, wrapped angles, and modes with a memory."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from certidyn.data.arrays import Array, column_range, has_missing
from certidyn.data.trajectory import Trajectory
from certidyn.regression.nested import improves, regress
from certidyn.regression.spans import spread_stretches
from certidyn.systems.modes import labels_in, mode_indices

OVERSAMPLED = 32  # samples for the fastest channel to make a sizeable part of its swing
MODE_ROWS = 50_000
TURNS = (2 * np.pi, 360.0, *2.0 ** np.arange(8, 33))  # in radians, degrees and the counts of an encoder


@dataclass(frozen=True)
class Symptom:
    """A cause that explains the log better than a linear plant does, or a fault of the log itself.

    `size` is that of an actuator's fault, whose kind is the `code`, or of "routine stiction", which the model
    lacks; the rows of a "late input"; the turn of a "wrapped"
    angle; the level of a "rail"; the force of "friction";
    or the share by which a "moving gain" changes over the log. The codes "transposed",
    "reversed" and "controller" have none.
    """

    code: str
    channel: str = ""
    size: float = 0.0


def first_rows(runs: Sequence[Trajectory], count: int) -> list[Trajectory]:
    """The runs, cut off after `count` rows in all."""
    kept = []
    for run in runs:
        if count <= 0:
            break
        kept.append(run if len(run) <= count else run[:count])
        count -= len(run)
    return kept


def has_mode_memory(runs: Sequence[Trajectory]) -> bool:
    """Whether the previous mode or the state helps to predict the next mode, which in a Markov chain they do not."""
    parts = [(run, run.modes) for run in first_rows(runs, MODE_ROWS) if run.modes is not None and len(run.modes) > 2]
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
            fits = regress(following, constant), regress(following, constant, before, ranks, ranks**2)
            if improves(*fits, 1e-4 / len(labels)).any():
                return True
    return False


def is_transposed(runs: Sequence[Trajectory]) -> bool:
    """Whether the arrays look as if time ran along axis 1."""
    return len(runs[0].names) > max(4 * sum(map(len, runs)), 16)


def wrapped(run: Trajectory) -> list[Symptom]:
    """The channels that sweep through a whole turn in small moves, and jump from one end of it to the other."""
    found = []
    for name, values in zip(run.names, run.measured.T, strict=True):
        values = values[np.isfinite(values)]
        reach = np.ptp(values) if len(values) > 20 else 0
        for turn in (turn for turn in TURNS if 0.8 * turn < reach < 1.05 * turn):
            moves = np.abs(np.diff(values)) / turn
            is_jump, is_between = moves > 0.75, (moves > 0.35) & (moves < 0.65)
            is_swept = np.histogram(values, 6)[0].all()
            if is_swept and is_jump.sum() > 4 * is_between.sum() and np.median(moves) < 0.2:
                found.append(Symptom("wrapped", name, float(turn)))
    return found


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
