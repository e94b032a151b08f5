"""The stretches of a loop's log that can identify its plant.

In routine operation the input only answers the readings, so those rows show the controller and the load. The plant
shows after a move from outside the loop: of the set point, or of the input by hand. Where no set point is logged, a
lasting shift of the readings stands for its move. See Bittencourt, Isaksson, Peretzki and Forsman (2015).
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from certidyn.data.arrays import Array
from certidyn.data.gaps import LONGEST_BRIDGE, interpolated, latest
from certidyn.data.notes import Note
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.feedback import is_closed_loop
from certidyn.estimation.screening.holds import Holds, spans
from certidyn.estimation.screening.screen import MOST_NAMED, listed, span_text

LONG_LOG = 24_000  # rows, from which a fit takes only the stretches
BLOCKS, FEWEST_BLOCK_ROWS, MOST_BLOCK_ROWS = 64, 5, 250
BEFORE, AFTER = 2, 6  # blocks of a stretch before a move, and after the readings have settled
LEVEL = 5  # blocks whose median is a level, which a passing upset does not move
STANDS_OUT = 8  # times the median shift of the level; Gaussian shifts do that once in ten million
CLEAR = 2  # times the usual move of the readings; a move that is only inferred needs twice that
LEAST_SHARE = 0.01  # of the best stretch's information


class Stretch(NamedTuple):
    """The rows from `first` to before `end` in a `run`. Its `information` is the readings' sum of squares."""

    run: int
    first: int
    end: int
    information: float

    def of(self, runs: Sequence[Trajectory]) -> Trajectory:
        return runs[self.run][self.first : self.end]

    def times(self, runs: Sequence[Trajectory]) -> tuple[float, float]:
        """Those of its first and its last row."""
        run = runs[self.run]
        return run.start + self.first * run.dt, run.start + (self.end - 1) * run.dt


def is_single_loop(runs: Sequence[Trajectory]) -> bool:
    channels = runs[0].channels
    return len(channels.measured) == len(channels.inputs) == len(channels.manipulated) == 1 and runs[0].modes is None


def setpoints_of(run: Trajectory) -> Array:
    """A single loop's set point in each row, which is NaN where it was not logged."""
    logged = np.empty(0) if run.setpoints is None else run.setpoints[:, 0]
    return np.pad(logged, (0, len(run) - len(logged)), constant_values=np.nan)


def informative_stretches(runs: Sequence[Trajectory]) -> list[Stretch]:
    """Those of a single loop's screened runs, with the most informative first."""
    block = int(np.clip(sum(map(len, runs)) // BLOCKS, FEWEST_BLOCK_ROWS, MOST_BLOCK_ROWS))
    found = []
    for index, run in enumerate(runs):
        for first, end in _around_moves(run, block):
            readings = run.measured[first:end][np.isfinite(run.measured[first:end])]
            if len(readings) > BEFORE:
                found.append(Stretch(index, first, end, float(len(readings) * readings.var())))
    found.sort(key=lambda one: -one.information)
    return [one for one in found if one.information > LEAST_SHARE * found[0].information]


def stretches_to_fit(runs: Sequence[Trajectory]) -> list[Stretch]:
    """Those of a long log under feedback, if they are its smaller part. With none, all rows count."""
    rows = sum(map(len, runs))
    if rows < LONG_LOG or not is_single_loop(runs) or not is_closed_loop(runs):
        return []
    found = informative_stretches(runs)
    return found if sum(one.end - one.first for one in found) < rows / 2 else []


def cut_out(runs: Sequence[Trajectory], stretches: Sequence[Stretch]) -> list[Trajectory]:
    """The stretches as runs, in the log's order."""
    return [one.of(runs) for one in sorted(stretches)]


def stretches_note(runs: Sequence[Trajectory], stretches: Sequence[Stretch]) -> Note:
    total, rows = sum(one.information for one in stretches), sum(one.end - one.first for one in stretches)
    texts = [
        f"{span_text(runs, one.run, one.first, one.end - 1)} ({one.information / total:.0%})"
        for one in stretches[: MOST_NAMED // 2]
    ]
    return Note(
        "stretches",
        f"Only the {rows:,} of {sum(map(len, runs)):,} rows around moves of the set point or by hand were fitted: "
        f"{listed(texts, len(stretches))}. The shares are of the information. The other rows show the controller, and "
        "not the plant.",
    )


def _around_moves(run: Trajectory, block: int) -> Iterator[tuple[int, int]]:
    """From a little before each move until the readings have long settled. A parked or unknown input ends that."""
    if len(run) < 2 * block:
        return
    inputs, readings = run.drive[:, 0], run.measured[:, 0]
    holds = Holds.of(inputs)
    is_running = ~holds.parked & _is_bridged(inputs)
    is_moved = holds.stepped.copy()
    controlled = np.ma.masked_invalid(_blocks(np.where(is_running & ~holds.held, readings, np.nan), block, np.nan))
    shifts = _shifts(controlled.mean(axis=1).filled(np.nan))
    shifting = shifts > STANDS_OUT * _usual(shifts)
    if run.setpoints is None:
        scatter = _usual(np.abs(readings[LEVEL * block :] - readings[: -LEVEL * block]))
        is_moved |= np.repeat(shifting & (shifts > 2 * CLEAR * scatter), block)[: len(run)]
    else:
        changes = _changes(latest(setpoints_of(run)[:, None])[:, 0], is_running, is_running & ~holds.held)
        noise = _usual(np.abs(np.diff(readings[np.isfinite(readings)])))
        is_clear = np.abs(_blocks(changes, block, 0)).sum(axis=1) > CLEAR * noise
        is_moved |= (changes != 0) & np.repeat(is_clear, block)[: len(run)]
    is_lively = _blocks(is_moved, block, False).any(axis=1) | shifting
    is_near = np.convolve(is_lively, np.ones(BEFORE + 1 + AFTER))[BEFORE : BEFORE + len(is_lively)] > 0
    for first, end in spans(np.repeat(is_near, block)[: len(run)] & is_running):
        if end - first > block and is_moved[first + 1 : end].any():
            yield first, end


def _is_bridged(inputs: Array) -> Array:
    """Where an input is known, or missing only briefly."""
    return np.isfinite(interpolated(inputs[:, None], LONGEST_BRIDGE)[:, 0])


def _changes(signal: Array, before: Array, after: Array) -> Array:
    """The move into each row, where the row before and the row itself are marked."""
    return np.append(0, np.nan_to_num(np.diff(signal)) * (before[:-1] & after[1:]))


def _shifts(means: Array) -> Array:
    """How far the level after each block is from that before it."""
    levels = np.median(sliding_window_view(np.pad(means, LEVEL, mode="edge"), LEVEL), axis=1)
    return np.asarray(np.abs(levels[LEVEL + 1 :] - levels[: -LEVEL - 1]))


def _usual(sizes: Array) -> float:
    """Their median if they are Gaussian, from the lower quartile, which even many moves leave as it is."""
    known = sizes[np.isfinite(sizes)]
    return 2.1 * float(np.quantile(known, 0.25)) if len(known) else np.inf


def _blocks(signal: Array, block: int, filling: float) -> Array:
    return np.pad(signal, (0, -len(signal) % block), constant_values=filling).reshape(-1, block)
