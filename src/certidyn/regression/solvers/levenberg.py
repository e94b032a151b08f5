"""Levenberg and Marquardt's method within bounds: the solver of every iterative least-squares fit."""

import math
from typing import Generic, NamedTuple

import numpy as np

from certidyn.data.arrays import Array
from certidyn.regression.solvers.predictor import Predictor, Trial

MOST_TRIALS = 14  # of ever shorter steps from one point
# Geodesic acceleration (Transtrum and Sethna, "Improvements to the Levenberg-Marquardt algorithm for nonlinear
# least-squares minimization"), repeated: how often a step is corrected, and by what share of its length at most.
MOST_BENDS, SHARPEST_BEND = 3, 0.75
NEAR, APPROACH = 0.01, 0.8  # until it is so many units from a bound, a step covers only this share of the way there
PROSPECT = 3.0  # what further steps may yet gain, over what the last two did
SHORTER, LONGER = 0.6, 3.0  # the longest next step, as a share of one that failed and of one that gained


class Minimum(NamedTuple, Generic[Trial]):
    """The best `point`, after so many `iterations`.

    `converged` says that a whole Gauss-Newton step from the last linearisation promised less than the tolerance.
    """

    point: Trial
    iterations: int
    converged: bool


def minimise(
    predictor: Predictor[Trial],
    start: Trial,
    *,
    iterations: int,
    tolerance: float,
    bounds: tuple[Array, Array] | None = None,
    units: Array | None = None,
    reach: float = math.inf,
    damping: float = 1e-7,
    hope: float = math.inf,
) -> Minimum[Trial]:
    """Go downhill from a `start` until a step could gain, or two in a row gain, under `tolerance` in cost.

    `bounds` hold the lowest and highest value of each entry of a flat theta, and may be infinite. The length of a step
    is measured in the `units` of each entry, or else by each entry's effect on the errors. The first step is no longer
    than `reach`. Where the linearisation has directions of its own, all are damped alike, by a share of about the
    largest curvature, and a step has no other limit. The descent is given up where the cost shows no sign of coming
    down to `hope`.
    """
    from certidyn.regression.solvers.levenberg_kernels import bounded_step

    point, steps, stalls, sizes = start, 0, 0, None
    earlier = start.cost  # of the point before this one
    for _ in range(iterations if math.isfinite(start.cost) else 0):
        sums = predictor.linearise(point)
        count = len(sums.total) - 1
        if sizes is None:
            adapts = units is None and sums.directions is None
            sizes = np.zeros(count) if units is None else 1 / units
            below, above = np.full(count, -np.inf), np.full(count, np.inf)
        if sums.directions is not None:
            sizes[:] = math.sqrt(max(float(np.linalg.norm(sums.information)), 1e-300))
        if bounds is not None:
            below, above = bounds[0] - point.theta, bounds[1] - point.theta
            if units is not None:  # at a bound, as where a gain is zero, the other entries may lose their effect
                below, above = (gap * np.where(np.abs(gap) > NEAR * units, APPROACH, 1) for gap in (below, above))
        for _ in range(MOST_TRIALS):
            step, length, damping, promise = bounded_step(sums.total, below, above, sizes, adapts, damping, reach)
            if not promise >= tolerance:
                return Minimum(point, steps, promise < tolerance)
            theta = point.theta + (step if sums.directions is None else np.tensordot(step, sums.directions, 1))
            if bounds is not None:  # against rounding
                theta = np.minimum(np.maximum(theta, bounds[0]), bounds[1])
            trial = predictor.evaluate(theta, point)
            for _ in range(MOST_BENDS):
                if not math.isfinite(trial.cost) or (score := predictor.score_of(trial, point)) is None:
                    break
                # Solve again, with the errors that the straight step left in place of those that it promised.
                recentred = sums.total.copy()
                recentred[:-1, -1] = score + sums.information @ step
                bent = bounded_step(recentred, below, above, sizes, False, damping, math.inf)[0]
                if not np.linalg.norm((bent - step) * sizes) < SHARPEST_BEND * length:
                    break
                if not (other := predictor.evaluate(point.theta + bent, trial)).cost < trial.cost:
                    break
                trial, step = other, bent
            if trial.cost < point.cost:
                break
            damping, reach = 6 * damping, SHORTER * length if sums.directions is None else reach
        else:
            break
        stalls = stalls + 1 if point.cost - trial.cost < tolerance else 0
        is_hopeless = trial.cost - PROSPECT * (earlier - trial.cost) > hope
        earlier, point, damping, reach = point.cost, trial, damping / 10, max(reach, LONGER * length)
        steps += 1
        if stalls == 2 or (is_hopeless and steps > 1):
            break
    return Minimum(point, steps, False)
