"""Rows that a historian filled in, by holding or interpolating. They hold no noise of their own."""

import numpy as np

from certidyn.data.arrays import Array
from certidyn.estimation.screening.readings import FEWEST_READINGS, NEIGHBOURS, STRAIGHT, Readings


def filled_in(readings: Readings) -> Array:
    """Which readings repeat or interpolate their neighbours, all through a compressed log or across an outage."""
    found, rows = np.zeros(len(readings), bool), readings.rows
    bends = np.abs(np.diff(readings.changes / np.diff(rows)))
    if len(bends) < 2 * FEWEST_READINGS:
        return found
    sharp = np.partition(bends, -FEWEST_READINGS // 2)[-FEWEST_READINGS // 2]
    is_straight = bends < STRAIGHT * sharp
    if np.count_nonzero(is_straight) < NEIGHBOURS:
        return found
    if _is_compressed(readings, bends, sharp):
        found[1:-1] = is_straight | (readings.changes[:-1] == 0)
    else:
        found[1:-1] = _outages(readings, bends)
    if not found.any() or len(found) - found.sum() < FEWEST_READINGS:
        return np.zeros(len(found), bool)
    # Without noise, an integrator also runs straight, and bends only where an input has moved.
    corners = np.pad(~is_straight, 1)
    return np.asarray(found & (readings.answers_inputs(corners).sum() < 0.9 * corners.sum() or _always_moves(readings)))


def _always_moves(readings: Readings) -> bool:
    return bool(readings.moves.any(axis=1).mean() > 0.9)


def _is_compressed(readings: Readings, bends: Array, sharp: float) -> bool:
    """Stored points bend the line sharply, where a smooth signal has bends of every size.

    A sensor that rounds also runs straight and repeats itself, and those rows are readings. It is known by bending by
    one quantum, by steps that are all multiples of one, or by pausing at the same values again.
    """
    is_straight, is_repeat = bends < STRAIGHT * sharp, readings.changes == 0
    moves, corners = readings.sizes[readings.sizes > STRAIGHT * sharp], bends[~is_straight]
    if not len(moves) or is_straight.mean() < 0.25:
        return False
    if is_repeat.mean() <= is_straight.mean() / 2:
        is_smooth = np.mean(corners < 0.02 * sharp) > 0.1
        return not is_smooth and bool(np.mean(np.abs(corners / np.median(corners) - 1) < 0.05) < 1 / 3)
    multiples = moves / np.median(moves[moves < 1.5 * moves.min()])
    pauses = readings.values[1:-1][is_repeat[1:] & ~is_repeat[:-1]]
    is_rounded = np.mean(np.abs(multiples - multiples.round()) < 0.1) > 0.9 or len(np.unique(pauses)) < 0.8 * len(
        pauses
    )
    # A signal without noise also pauses, but only after it has run on for a while.
    return not is_rounded and len(pauses) > len(moves) / 4


def _outages(readings: Readings, bends: Array) -> Array:
    """Long sloping lines in a signal that is noisy on both sides of them."""
    is_straight = (bends < STRAIGHT * readings.noise) & (readings.changes[:-1] != 0)
    edges = np.flatnonzero(np.diff(is_straight, prepend=False, append=False)).reshape(-1, 2)
    found = np.zeros(len(bends), bool)
    for first, end in edges[edges[:, 1] - edges[:, 0] >= NEIGHBOURS]:
        found[first:end] = readings.is_noisy_before(np.array([first, min(end + NEIGHBOURS, len(bends))])).all()
    return found
