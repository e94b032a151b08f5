"""Coordinates in which a fit's terms and residuals are white."""

import math
from dataclasses import dataclass

import numpy as np

from certidyn.data.arrays import Array, Frozen
from certidyn.regression.least_squares import Solution
from certidyn.regression.statistics import Statistics, column_norms


@dataclass(frozen=True, eq=False)
class Frame(Frozen):
    """Coordinates in which the terms (the first `rank`) and the residuals are uncorrelated, with unit variance.

    whitened = table @ forward, and table = whitened @ back. `whitener` takes residuals to their coordinates. It
    leaves out directions in which the fit is exact. `coefficients` is the fit with no entry held known.
    """

    forward: Array
    back: Array
    whitener: Array
    coefficients: Array
    rank: int

    @classmethod
    def of(cls, statistics: Statistics, solution: Solution) -> "Frame":
        whitener = _whitener(solution)
        terms, rank = solution.inverse_root.shape
        forward = np.zeros((len(statistics.root), rank + whitener.shape[1]))
        forward[:terms, :rank] = solution.inverse_root * math.sqrt(statistics.count)
        forward[:terms, rank:] = -solution.coefficients.T @ whitener
        forward[terms:, rank:] = whitener
        back = (statistics.root @ forward).T @ statistics.root / statistics.count
        return cls(forward, back, whitener, solution.coefficients, rank)


def _whitener(solution: Solution) -> Array:
    """The whitening that mixes the channels least, so that a check can still name them."""
    root = solution.residual_root / math.sqrt(max(solution.count, 1))
    scale, floor = column_norms(root), 30 * solution.rounding
    noisy = scale > (floor if solution.freedom > 0 else np.inf)
    scale = scale[noisy]
    _, values, directions = np.linalg.svd(root.compress(noisy, 1) / scale)
    kept = values > (floor[noisy] / scale).max(initial=1e-7)
    rank = np.count_nonzero(kept)
    inverse = directions[:rank].T / values[:rank]
    whitener = np.zeros((len(noisy), rank))
    whitener[noisy] = (inverse @ directions if rank == len(scale) else inverse) / scale[:, None]
    return whitener
