"""Readings that jump away from their neighbours and straight back."""

import numpy as np
import scipy

from certidyn.data.arrays import Array
from certidyn.estimation.screening.readings import REACH, SAMPLE, Readings

FALSE_ALARMS = 1e-3  # the chance that Gaussian noise alone gives a channel a spike
ROUGHNESS = 3.0  # times the usual bend on its rougher side, by which a spike stands out
SHARP = 0.75  # the share of its height that a spike rises and falls by in one reading


def spikes(readings: Readings, *, at_ends: bool) -> Array:
    """Which readings are spikes. The first and last lack one side, and count only if `at_ends`."""
    count, found = len(readings), np.zeros(len(readings), bool)
    # The neighbours' median adds a tenth to the scatter. The noise is known as well as from a third of the rows.
    limit = -1.1 * scipy.special.stdtrit(min(count, SAMPLE) / 3, FALSE_ALARMS / count) * readings.noise
    edges = np.flatnonzero(readings.sizes > SHARP * limit)
    near = np.unique((edges[:, None] + np.arange(1 - REACH, REACH + 1)).clip(0, count - 1))
    for first in range(0, len(near), SAMPLE):
        places = near[first : first + SAMPLE]
        found[places] = _stand_out(readings, places, limit)
    for end in (slice(REACH), slice(-REACH, None)):
        if found[end].any():  # with one edge only, it may be a response, unless no response is as sharp
            others = readings.sizes[~(found[:-1] | found[1:])]
            found[end] &= at_ends and readings.sizes[end].max() > 2 * others.max(initial=0)
    if found.any():
        found &= ~readings.answers_inputs(found)
        found[found] = ~_follow_pulses(readings, found)
    return found


def _follow_pulses(readings: Readings, found: Array) -> Array:
    """Whether each peak comes with a large pulse of an input, and is no larger than the plant's other moves."""
    rows = (readings.rows[found, None] + np.arange(-REACH, REACH + 1)).clip(0, len(readings.inputs) - 1)
    moves = np.nan_to_num(np.diff(readings.inputs[rows], axis=1))
    there_and_back = np.minimum(moves.max(axis=1), -moves.min(axis=1))
    heights = readings.values[found] - np.interp(readings.rows[found], readings.rows[~found], readings.values[~found])
    is_modest = np.abs(heights) < np.ptp(readings.values[~found]) / 2
    return np.asarray(is_modest & (there_and_back > readings.moves.max(axis=0) / 4).any(axis=1))


def _stand_out(readings: Readings, places: Array, limit: float) -> Array:
    """Whether each reading is far from the line through its neighbours, with a sharp edge on either side."""
    side, last = 3 * REACH, len(readings) - 1
    around = np.abs(places[:, None] + np.arange(-side, side + 1))  # mirrored at the ends
    values = readings.values[last - np.abs(last - around)] - readings.values[places, None]
    changes = np.diff(values)
    slope = np.median(changes[:, side - REACH - 1 : side + REACH + 1], axis=1, keepdims=True)
    height = -np.median(values[:, side - REACH : side + REACH + 1] - slope * np.arange(-REACH, REACH + 1), axis=1)
    # Each edge is measured from the trend of its own side, since a corner is no spike.
    sides = np.stack([changes[:, side - 1 :: -1], -changes[:, side:]]) * np.sign(height)[:, None]
    edge = (sides[..., :REACH].max(axis=2) - np.median(sides[..., : 2 * REACH - 1], axis=2)).min(axis=0)
    usual = np.median(np.abs(np.diff(sides)), axis=2).max(axis=0)
    return np.asarray((np.abs(height) > np.maximum(limit, ROUGHNESS * usual)) & (edge > SHARP * np.abs(height)))
