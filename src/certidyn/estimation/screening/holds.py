"""The rows in which no controller moves a loop's input, as the input itself shows them."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.gaps import LONGEST_BRIDGE

SHORTEST_HOLD = 30  # rows
LONGER = 20  # times; by this a hold exceeds the pauses of an input that is logged coarsely
SHUT = 0.25  # of its other levels, below which an operator has shut a valve and not stepped it
MOST_STEPS = 100  # an input with no more moves than this has no habit of pausing


class Holds(NamedTuple):
    """Where an input is `held` for long or moved by hand, and where it repeats its lowest or highest value.

    It is `parked` where a loop that mostly runs is shut or out of range. The ends of a test by hand are neither.
    It is `stepped` in the rows into which an operator moves it between two other holds.
    """

    held: Array
    at_extreme: Array
    parked: Array
    stepped: Array

    @classmethod
    def of(cls, signal: Array) -> "Holds":
        lengths = np.diff(np.flatnonzero(np.diff(signal, prepend=np.nan) != 0), append=len(signal))
        usual = np.quantile(lengths, 0.9) if len(lengths) > MOST_STEPS or _is_logged_on_change(signal) else 1
        held = np.repeat(lengths >= max(SHORTEST_HOLD, LONGER * usual), lengths)
        for (_, end), (first, _) in pairwise(spans(held)):
            held[end:first] = first - end <= LONGEST_BRIDGE  # an operator takes a few rows for one move
        is_extreme = (signal == np.fmin.reduce(signal)) | (signal == np.fmax.reduce(signal))
        at_extreme = is_extreme & np.repeat(lengths > 1, lengths)
        parked = held & at_extreme & (held.mean() < 0.5)
        for first, end in spans(held):
            if np.ptp(levels := signal[first:end]) > 0:
                parked[first:end] &= np.abs(levels) < SHUT * np.abs(levels).max()
        by_hand = held & ~parked
        stepped = np.append(False, by_hand[:-1] & by_hand[1:] & (np.abs(np.diff(signal)) > 0))
        return cls(held, at_extreme, parked, stepped)


def _is_logged_on_change(signal: Array) -> bool:
    """Whether it wanders over many levels by moves that are nearly all as small as a historian lets through."""
    values = signal[np.isfinite(signal)]
    moves = np.abs(np.diff(values))[np.diff(values) != 0]
    return len(np.unique(values)) > MOST_STEPS / 10 and bool(np.median(moves) < 1.5 * moves.min())


def spans(marked: Array) -> list[list[int]]:
    """The first row and the end of each stretch of marked rows."""
    return list(np.flatnonzero(np.diff(marked, prepend=False, append=False)).reshape(-1, 2).tolist())
