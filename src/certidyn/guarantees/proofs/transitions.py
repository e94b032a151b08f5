"""Finite-sample intervals for the probabilities of switching modes. docs/switching-models.md has the proof."""

import math

import numpy as np

from certidyn.data.arrays import Array
from certidyn.guarantees.interval import Interval

TILTS = 10 / 1.6 ** np.arange(24)  # the best is about 4 / sqrt(switches), so these serve up to 1e8 of them


def transition_estimate(switches: Array) -> Array:
    """The share of each row of counts. A mode that was never left gets equal probabilities."""
    visits = switches.sum(axis=1, keepdims=True)
    return np.where(visits > 0, switches / np.where(visits > 0, visits, 1), 1 / len(switches))


def transition_bounds(switches: Array, delta: float) -> Interval:
    """Bounds on all transition probabilities, which hold at all times at once except with probability delta.

    `switches[i, j]` counts the steps from mode i to mode j. With k of those in n visits and a tilt l of either sign,
    exp(l k) / (1 + p (e^l - 1))^n is a martingale at the true p, and Ville's inequality bounds it.
    """
    size, visits = len(switches), switches.sum(axis=1, keepdims=True)
    claims = 2 * len(TILTS) * (size**2 if size > 2 else size)  # with two modes, a row's entries make the same claims
    level = math.log(claims / delta)
    low, high = (
        np.expm1((tilts * switches - level) / np.maximum(visits, 1)) / np.expm1(tilts)
        for tilts in (TILTS[:, None, None], -TILTS[:, None, None])
    )
    low, high = low.max(axis=0).clip(0, 1), high.min(axis=0).clip(0, 1)
    low, high = np.where(visits > 0, low, 0), np.where(visits > 0, high, 1)
    others_low, others_high = (ends.sum(axis=1, keepdims=True) - ends for ends in (low, high))
    value = transition_estimate(switches)
    return Interval(
        value, np.maximum(low, 1 - others_high).clip(0, value), np.minimum(high, 1 - others_low).clip(value)
    )
