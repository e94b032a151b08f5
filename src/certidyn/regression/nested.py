"""Small regressions on columns, and the test of one against a larger one."""

import numpy as np
import scipy

from certidyn.data.arrays import Array
from certidyn.regression.least_squares import Solution, solve_free
from certidyn.regression.statistics import Statistics


def regress(targets: Array, *regressors: Array) -> Solution:
    """Least squares, where the first regressor starts with the constant."""
    return solve_free(Statistics.of_columns([*regressors, targets], True), sum(part.shape[1] for part in regressors))


def improves(smaller: Solution, larger: Solution, level: float, share: float = 0.002) -> Array:
    """For each target, whether the larger fit is better beyond chance (the F test), and by this `share` at least."""
    floor = larger.count * (1e3 * larger.rounding) ** 2 + 1e-300
    before, after = (solution.residual_squares.diagonal() + floor for solution in (smaller, larger))
    ratio, added = np.maximum(before / after - 1, 0), max(larger.rank - smaller.rank, 1)
    return (ratio > share) & (
        scipy.special.fdtrc(added, larger.freedom, ratio * larger.freedom / added) < level / len(ratio)
    )
