"""Find the outputs that saturate."""

from collections.abc import Sequence

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.notes import Note
from certidyn.data.trajectory import Trajectory

SATURATES = Note("saturation", "An output stays at an extreme while the inputs move, so the model saturates there.")


def saturation(runs: Sequence[Trajectory]) -> Array | None:
    """The limits of outputs that repeat an extreme value far more often than the next, while an input moves."""
    measured, inputs = np.vstack([run.measured for run in runs]), np.vstack([run.drive for run in runs])
    limits = np.array([[-np.inf], [np.inf]]) * np.ones(measured.shape[1])
    for channel, values in enumerate(measured.T):
        levels, counts = np.unique(values[np.isfinite(values)], return_counts=True)
        for end, neighbour in ((0, 1), (-1, -2)) if len(levels) > 10 else ():
            if counts[end] >= max(0.01 * len(values), 5 * counts[neighbour]):
                driven = inputs[values == levels[end]]
                if len(np.unique(driven[np.isfinite(driven).all(axis=1)], axis=0)) > 2:
                    limits[end, channel] = levels[end]
    return limits if np.isfinite(limits).any() else None
