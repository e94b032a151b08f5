"""The gains by which readings can hold a model on its course, against instability or an unlogged input."""

import math
from contextlib import suppress

import numpy as np
import scipy

from certidyn.data.arrays import Array
from certidyn.systems.linear_system import LinearSystem

MOST_GROWTH = 100.0  # of an error along a stretch, that a free run can bear
INPUT_NOISES = 10.0 ** np.arange(-4, 13)  # over the sensors' noise, as variances of signals in their own spreads


def outgrows(local: LinearSystem, rows: int) -> bool:
    return bool(local.spectral_radius > math.exp(math.log(MOST_GROWTH) / rows))


def kalman_gains(local: LinearSystem, inputs: Array, measured: Array) -> list[Array]:
    """Those that correct a row's state by its own readings, from the weakest that is stable to a very firm one."""
    driven, sensors, gains = local.B * np.nanstd(inputs, axis=0), np.diag(np.nanvar(measured, axis=0)), []
    for share in INPUT_NOISES:
        with suppress(ValueError):  # the readings do not show a growing mode
            doubt = scipy.linalg.solve_discrete_are(local.A.T, local.C.T, share * driven @ driven.T, sensors)
            gains.append(np.linalg.solve(local.C @ doubt @ local.C.T + sensors, local.C @ doubt).T)
    return gains
