"""Carry a run through its gaps: a plant moves on while a reading is missing, and a short gap in an input is bridged."""

import numpy as np

from certidyn.data.arrays import Array, has_missing
from certidyn.data.trajectory import Trajectory, unchecked

LONGEST_BRIDGE = 10  # rows; what an input did for longer is not guessed, and the plant's state is then found afresh


def stretches(run: Trajectory) -> list[Trajectory]:
    """The parts of a run in which the inputs are known or bridged. Their readings may be missing.

    As in `run.segments()`, the input on the last row of a part may be missing.
    """
    if not run.missing_rows:
        return [run]
    if run.inputs is None or not np.isnan(run.drive[:-1]).any():
        return [run] if len(run) > 1 else []
    run = unchecked(run, inputs=interpolated(run.inputs, LONGEST_BRIDGE))
    edges = np.flatnonzero(np.diff(~has_missing(run.drive[:-1]), prepend=False, append=False))
    return [run[first : last + 1] for first, last in edges.reshape(-1, 2)]


def filled(run: Trajectory) -> list[Trajectory]:
    """The stretches with every missing reading interpolated. They serve for first guesses, and never for a bound."""
    if not run.missing_rows:
        return [run]
    role = "outputs" if run.states is None else "states"
    parts = [unchecked(part, **{role: interpolated(part.measured, len(part))}) for part in stretches(run)]
    return [part for part in parts if not np.isnan(part.measured).any()]


def interpolated(signal: Array, longest: int) -> Array:
    """A signal with each gap of at most `longest` rows filled by a straight line, or at an end by the nearest value."""
    result = signal.copy()
    for column in result.T:
        is_missing = np.isnan(column)
        known, lost = np.flatnonzero(~is_missing), np.flatnonzero(is_missing)
        if len(known) and len(lost):
            lengths = np.diff(known, prepend=-1, append=len(column)) - 1
            lost = lost[lengths[np.searchsorted(known, lost)] <= longest]
            column[lost] = np.interp(lost, known, column[known])
    result.setflags(write=False)
    return result


def latest(signal: Array) -> Array:
    """A signal with each missing value replaced by the last that is known, if there is one."""
    if not (is_missing := np.isnan(signal)).any():
        return signal
    rows = np.maximum.accumulate(np.where(is_missing, 0, np.arange(len(signal))[:, None]), axis=0)
    return np.take_along_axis(signal, rows, axis=0)
