"""Derivatives of a function that is known only by its values, whatever the units of its arguments."""

from collections.abc import Callable

import numpy as np

from certidyn.data.arrays import Array

STEPS = 1e-2 / 30.0 ** np.arange(8)  # relative to an argument's size, or to 1 if that is larger


def jacobian(function: Callable[[Array], Array], point: Array) -> Array:
    """The (values, arguments) derivative of a function that takes and returns rows, by central differences.

    No one step suits signals of every size, so each entry takes the step at which it has best settled.
    """
    size = len(point)
    steps = STEPS[:, None] * np.maximum(np.abs(point), 1)
    steps = (point + steps) - point
    nudges = (steps[:, :, None] * np.eye(size)).reshape(-1, size)
    with np.errstate(all="ignore"):
        above, below = function(point + np.vstack([nudges, -nudges])).reshape(2, len(STEPS), size, -1)
        slopes = (above - below) / (2 * steps[:, :, None])
        rounding = np.finfo(float).eps * np.abs(above) / steps[:, :, None]
        errors = np.abs(np.diff(slopes, axis=0)) + rounding[1:]
    best = np.where(np.isfinite(errors), errors, np.inf).argmin(axis=0)
    return np.asarray(np.take_along_axis(slopes[1:], best[None], axis=0)[0].T)
