"""What models share that are fitted to their simulation, with all the noise on the measurements."""

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.gaps import latest

LONGEST_WARMUP = 50


def usual_warmup(rows: int, states: int) -> int:
    """Enough rows to average the noise in an initial state, and few enough to leave most of a run to score."""
    return max(states, min(rows // 20, LONGEST_WARMUP))


def first_readings(measured: Array, otherwise: Array) -> Array:
    """The first reading of each channel, or the value `otherwise` for one that has none."""
    first = latest(measured[::-1])[-1]
    return np.where(np.isnan(first), otherwise, first)


def held_to_end(inputs: Array) -> Array:
    """The inputs of a stretch, with a last row that was not logged taken from the one before."""
    if len(inputs) < 2 or not np.isnan(inputs[-1]).any():
        return inputs
    return np.vstack([inputs[:-1], inputs[-2]])
