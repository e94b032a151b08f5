"""Gaussian widths, the rates of projected gradient descent, and single-index models (Sattar's thesis, chapter 5)."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, Seed, as_count, as_floats, as_positive
from certidyn.data.errors import InputError
from certidyn.regression.constraints import Constraint, L1Ball, LowRank, Sparse, Subspace
from certidyn.theory.gradient_descent import DescentRate


def gaussian_width(constraint: Constraint | None, features: int, *, nonzeros: int | None = None) -> float:
    """The width of the tangent ball up to a constant factor: the square root of the entry of Table 5.1.

    For an l1 ball it depends on the number of `nonzeros` in the true coefficients.
    """
    features = as_count(features, "features", 1)
    if constraint is None:
        return math.sqrt(features)
    if isinstance(constraint, Sparse | L1Ball):
        count = constraint.terms if isinstance(constraint, Sparse) else nonzeros
        count = min(as_count(count, "The number of nonzeros", 1), features)
        return math.sqrt(count * math.log(6 * features / count))
    if isinstance(constraint, Subspace):
        return math.sqrt(constraint.orthonormal(features).shape[1])
    if isinstance(constraint, LowRank):
        side = sum(constraint.shape) / 2 if constraint.shape else math.sqrt(features)
        return math.sqrt(as_count(constraint.rank, "rank", 1) * side)
    raise InputError(f"No width is known for {constraint!r}. Give None, Sparse, L1Ball, Subspace or LowRank.")


def projected_descent_rate(
    width: float, samples: int, features: int, *, noise: float, heavy_tails: bool = False, margin: float = 0.0
) -> DescentRate:
    """Theorem 42 for sub-Gaussian features or, with `heavy_tails`, Theorem 43 for subexponential ones and a convex set.

    `noise` is the size of the best linear model's residual, and `margin` is the theorems' t. Their universal
    constants are set to 1, so this shows scaling and guarantees nothing.
    """
    samples, reach = as_count(samples, "samples", 2), as_positive(width, "width") + margin
    floor, total = as_positive(noise, "noise") * reach / math.sqrt(samples), samples + as_count(features, "features", 1)
    if not heavy_tails:
        return DescentRate(1 / samples, reach / math.sqrt(samples), floor * math.log(samples) ** 0.5, samples, reach**2)
    rate = 1 / (total * math.log(total) ** 3)
    return DescentRate(rate, 1 - samples * rate, floor * math.log(samples), samples, reach**2)


def single_index_scale(link: Callable[[Array], ArrayLike], norm: float = 1.0) -> float:
    """The c for which the best linear model of y = link(a'x) is c a, for Gaussian white x and |a| = `norm` (5.3.9)."""
    grid = np.linspace(-10, 10, 400_001)
    weights = np.exp(-(grid**2) / 2)
    values = as_floats(link(as_positive(norm, "norm") * grid), "The link's result")
    return float((weights * grid) @ values / weights.sum() / norm)


def dither(values: ArrayLike, step: float, *, rng: Seed = None) -> Array:
    """Round to multiples of `step` after adding uniform noise of that width, which leaves no bias (5.3.10)."""
    scaled = as_floats(values, "values") / as_positive(step, "step")
    return step * np.round(scaled + np.random.default_rng(rng).uniform(-0.5, 0.5, scaled.shape))
