"""Choose the level of a constraint by its error on rows that the fit did not see."""

from collections.abc import Callable, Sequence

import numpy as np

from certidyn.data.arrays import Array
from certidyn.regression.constraints import Constraint

PATIENCE = 6  # looser levels to try after the best so far
WORTHWHILE = 0.995  # a looser level must cut the error to this share
EXACT = 1e-14  # of the first error
SEARCH_TOLERANCE = 1e-5  # of the solvers, while levels are compared


def choose_level(candidates: Sequence[Constraint], error: Callable[[Constraint], float]) -> tuple[Constraint, Array]:
    """The best of some candidates, which run from tight to loose, and the error of each that was tried."""
    best, errors = 0, []
    for index, candidate in enumerate(candidates):
        errors.append(error(candidate))
        if errors[index] < WORTHWHILE * errors[best] - EXACT * errors[0]:
            best = index
        # The tightest levels may all fit next to nothing, so the search goes on for longer from there.
        if index - best >= (PATIENCE if best else 2 * PATIENCE):
            break
    return candidates[best], np.array(errors)
