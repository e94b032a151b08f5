"""How far the signal behind a sensor may be from its readings, given the sensor's step and its range."""

import numpy as np

from certidyn.data.arrays import Array
from certidyn.estimation.screening.readings import FEWEST_READINGS, Readings
from certidyn.estimation.screening.spikes import spikes


def reading_errors(measured: Array, sensor_range: Array | None) -> tuple[Array, Array]:
    """How far below and how far above each reading the signal may be: half a step, or any distance beyond a rail.

    Without a `sensor_range`, the highest reading counts as a rail if it occurs more than once, and so does the lowest.
    """
    below, above = np.zeros((2, *measured.shape))
    ranges = None if sensor_range is None else np.broadcast_to(sensor_range, (measured.shape[1], 2))
    for output, column in enumerate(measured.T):
        readings = Readings.of(column, measured[:, :0])
        if not len(readings):
            continue
        margin = readings.quantum / 2  # a difference of two readings, and so at least the sensor's step
        if ranges is None:
            are_low, are_high = _at_repeated_ends(column, readings)
        else:
            are_low, are_high = column <= ranges[output, 0] + 2 * margin, column >= ranges[output, 1] - 2 * margin
        below[:, output], above[:, output] = np.where(are_low, np.inf, margin), np.where(are_high, np.inf, margin)
    return below, above


def _at_repeated_ends(column: Array, readings: Readings) -> tuple[Array, Array]:
    """Which rows repeat the lowest and the highest reading, with the spikes or without, since one can hide a rail."""
    can_tell = len(readings) >= FEWEST_READINGS and readings.sizes.any()
    calm = readings.without(spikes(readings, at_ends=True)) if can_tell else readings
    low, high = (
        _if_repeated(column == end(readings.values)) | _if_repeated(column == end(calm.values))
        for end in (np.min, np.max)
    )
    return low, high


def _if_repeated(marked: Array) -> Array:
    return np.asarray(marked & (np.count_nonzero(marked) > 1))
