"""Rows that a historian filled in, by holding or interpolating. They hold no noise of their own."""

import numpy as np

from certidyn.data.arrays import Array
from certidyn.estimation.screening.readings import FEWEST_READINGS, NEIGHBOURS, STRAIGHT, Readings


def filled_in(readings: Readings) -> Array:
    """Which readings repeat or interpolate their neighbours, all through a compressed log or across an outage."""
    found = np.zeros(len(readings), bool)
    if len(readings) < 2 * FEWEST_READINGS:
        return found
    bends = np.abs(np.diff(readings.changes / np.diff(readings.rows)))
    sharp = np.partition(bends, -NEIGHBOURS)[-NEIGHBOURS]
    is_straight, is_repeat = bends < STRAIGHT * sharp, readings.changes == 0
    if np.count_nonzero(is_straight) + np.count_nonzero(is_repeat) < NEIGHBOURS:
        return found
    # Stored points bend the line sharply, where a smooth signal has bends of every size.
    corners = bends[~is_straight]
    is_compressed = (
        is_straight.mean() > 0.25 and len(corners) >= FEWEST_READINGS and np.mean(corners < 0.02 * sharp) < 0.1
    )
    if is_repeat.mean() > is_straight.mean() / 2:
        if _is_polled(readings) or (is_compressed and _has_dead_band(readings)):
            found[1:] = is_repeat
    elif is_compressed and not _are_quanta(corners):
        found[1:-1] = is_straight | is_repeat[:-1]
    if not found.any():
        found[1:-1] = _outages(readings, bends)
    if not found.any() or len(found) - found.sum() < FEWEST_READINGS or _is_exact(readings, np.pad(~is_straight, 1)):
        return np.zeros(len(found), bool)
    return found


def _is_exact(readings: Readings, corners: Array) -> bool:
    """Whether the line bends only where an input has moved, as that of an integrator without noise does."""
    is_held = readings.moves.any(axis=1).mean() < 0.9
    return bool(is_held and readings.answers_inputs(corners).sum() >= 0.9 * corners.sum())


def _is_polled(readings: Readings) -> bool:
    """Whether a slow sensor was logged at a higher rate, so that nearly every value lasts equally long."""
    is_move = readings.changes != 0
    if is_move.sum() < FEWEST_READINGS:
        return False
    waits, moves = np.diff(readings.rows[1:][is_move]), readings.sizes[is_move]
    is_regular = np.median(waits) > np.median(np.diff(readings.rows)) and np.mean(waits == np.median(waits)) > 0.9
    return bool(is_regular and np.median(moves) > 1.5 * moves.min())  # a steady climb by single quanta is regular too


def _has_dead_band(readings: Readings) -> bool:
    """Whether values are held until they have changed enough.

    A sensor that rounds also repeats itself, and its repeats are readings. It is known by steps that are all multiples
    of one, or by pausing at the same values again. A signal without noise pauses only after it has run on for a while.
    """
    is_repeat = readings.changes == 0
    moves, pauses = readings.sizes[~is_repeat], readings.values[1:-1][is_repeat[1:] & ~is_repeat[:-1]]
    return not _are_quanta(moves) and len(np.unique(pauses)) >= 0.8 * len(pauses) > len(moves) / 5


def _are_quanta(sizes: Array) -> bool:
    """Whether nearly all are whole multiples of the small ones."""
    small = np.quantile(sizes, 0.05, method="lower")
    multiples = sizes / np.median(sizes[sizes < 1.5 * small])
    return bool(np.mean(np.abs(multiples - multiples.round()) < 0.1) > 0.9)


def _outages(readings: Readings, bends: Array) -> Array:
    """Long sloping lines in a signal that is noisy on both sides of them."""
    is_straight = (bends < STRAIGHT * readings.noise) & (readings.changes[:-1] != 0)
    edges = np.flatnonzero(np.diff(is_straight, prepend=False, append=False)).reshape(-1, 2)
    found = np.zeros(len(bends), bool)
    for first, end in edges[edges[:, 1] - edges[:, 0] >= NEIGHBOURS]:
        found[first:end] = readings.is_noisy_before(np.array([first, min(end + NEIGHBOURS, len(bends))])).all()
    return found
