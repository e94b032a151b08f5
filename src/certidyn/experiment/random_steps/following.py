"""Where a test begins in a log, whether the log follows it, and at which levels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.gaps import LONGEST_BRIDGE
from certidyn.data.notes import Note
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.feedback import fed_back_inputs

LEVEL_ERROR = 0.03  # of the swing, by which a logged level may differ from the command, beyond its noise
CLOSED_LOOP = Note(
    "closed loop",
    "The log comes from a closed loop, where the input depends on the disturbances. Put the controller in manual, or "
    "play the test on the set point and name that as the input, which bounds the loop's response.",
)
UNTIMED = Note("gaps", "The log does not show in which row the steps fall. Log the input in every row of the test.")


def joined(runs: Sequence[Trajectory]) -> Trajectory:
    """The runs of one log on its clock, with NaN in the gaps between them."""
    first = runs[0]
    if len(runs) == 1 or first.setpoints is not None:
        return first
    starts, sizes = np.array([first.row_of(run) for run in runs]), np.array(list(map(len, runs)))
    if (starts[1:] < (starts + sizes)[:-1]).any() or starts[-1] > 10 * sizes.sum():
        raise InputError(f"Got {len(runs)} runs that do not follow each other in time. Give the one log of the test.")
    table = np.full((starts[-1] + sizes[-1], len(first.names) + len(first.input_names)), np.nan)
    for start, run in zip(starts, runs, strict=True):
        table[start : start + len(run)] = np.hstack([run.measured, run.drive])
    return replace(first.channels.run(*np.hsplit(table, [len(first.names)])), start=first.start)


def located(log: Trajectory, signs: Array, hold: int, limits: Array) -> tuple[int, int, Note | None]:
    """The row at which the test begins, the whole blocks that follow, and why they allow no proof, if so."""
    if log.setpoints is not None:
        return 0, 0, CLOSED_LOOP
    logged = (log.drive[:, : signs.shape[1]] - limits.mean(axis=1)) / (np.ptp(limits, axis=1) / 2)
    commands, moves = np.repeat(signs, hold, axis=0), np.nan_to_num(np.clip(logged, -1, 1))
    # A level that was held before the test says nothing of where the test begins.
    resting = int(np.argmax(np.abs(moves - moves[0]).max(axis=1) > 0.5))
    moves[:resting] *= 0.01
    size = scipy.fft.next_fast_len(len(moves) + len(commands))
    spectra = scipy.fft.rfft(moves, size, axis=0) * scipy.fft.rfft(commands, size, axis=0).conj()
    agreement = scipy.fft.irfft(spectra.sum(axis=1), size)[: len(moves)]
    start = int(np.argmax(agreement > agreement.max() - 1e-6))
    blocks = min((len(log) - start) // hold, len(signs))
    if not blocks:
        return start, 0, None
    rows = slice(start, start + blocks * hold)
    errors = logged[rows] - commands[: blocks * hold]
    wrong = _wrong_blocks(errors.reshape(blocks, hold, -1))
    deviations = Trajectory(outputs=log.measured[rows], inputs=errors)
    is_wobbling = np.mean(np.abs(np.diff(errors, axis=0)) > 1e-6) > 0.5 if len(errors) > 1 else False
    if is_wobbling and (fed_back_inputs([deviations]) or _opposes(errors, log.measured[rows])):
        return start, blocks, CLOSED_LOOP
    if not wrong.size:
        return start, blocks, None if _is_timed(errors, commands[: blocks * hold]) else UNTIMED
    sentence = (
        f"The logged input does not follow the test: it is off its level in {len(wrong)} of {blocks} blocks, first in "
        f"block {wrong[0] + 1}. Give the test that was played, and log the commanded input at {hold} rows a block."
    )
    return start, blocks, Note("other signs", sentence)


def logged_blocks(inputs: Array) -> Array:
    """Which blocks of `inputs`, (blocks, hold, inputs), have no gap in an input that is too long to bridge."""
    span = min(LONGEST_BRIDGE + 1, inputs.shape[1])
    stretches = np.lib.stride_tricks.sliding_window_view(np.isnan(inputs), span, axis=1)
    return np.asarray(~np.any(stretches.all(axis=-1), axis=(1, 2)))


def played_swings(inputs: Array, signs: Array) -> Array:
    """The least and the greatest half-distance between the two levels that logged blocks show, (2, inputs).

    They are NaN for an input that has not been at both levels.
    """
    levels = np.nanmedian(inputs, axis=1)
    highs, lows = np.ma.array(levels, mask=signs < 0), np.ma.array(levels, mask=signs > 0)
    distances = np.ma.array([highs.min(axis=0) - lows.max(axis=0), highs.max(axis=0) - lows.min(axis=0)])
    return np.asarray(distances.filled(np.nan) / 2)


def _is_timed(errors: Array, commands: Array) -> bool:
    """Whether the log rules out an earlier and a later start, by a row just before a step and a row just after one."""
    steps, is_logged = np.diff(commands, axis=0) != 0, ~np.isnan(errors)
    return not steps.any() or bool((steps & is_logged[:-1]).any() and (steps & is_logged[1:]).any())


def _wrong_blocks(errors: Array) -> Array:
    """The blocks in which an input is off its level. `errors` is (blocks, hold, inputs), in swings."""
    errors, hold = np.ma.masked_invalid(errors), errors.shape[1]
    noise = np.ma.median(np.abs(np.diff(errors, axis=1)), axis=(0, 1)).filled(0) if hold > 1 else 0
    allowed = np.minimum(LEVEL_ERROR + 6 * noise / np.sqrt(hold), 0.9)
    # A block of the other sign is off in every row, and one that switches early or late in some.
    is_off = (np.abs(np.ma.median(errors, axis=1)) > allowed) | ((np.abs(errors) > 1.5 + 3 * noise).mean(axis=1) > 0)
    return np.flatnonzero(is_off.filled(False).any(axis=1))


def _opposes(errors: Array, measured: Array) -> bool:
    """Whether an input's departures from the test move with a measurement, row by row, as under a controller."""
    turns = [np.nan_to_num(np.sign(np.diff(values, axis=0))) for values in (errors, measured)]
    return bool(np.abs(turns[0].T @ turns[1]).max() > 6 * np.sqrt(len(errors)))
