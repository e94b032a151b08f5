"""Regularisers L for the martingale. None may depend on the noise that it covers.

Each is given by a factor F with L = F'F. A small L costs log det(I + L^-1 V), and a large one widens the set.
"""

import math

import numpy as np

from certidyn.data.arrays import Array
from certidyn.guarantees.ellipsoid import spectral_norm
from certidyn.regression.least_squares import Solution
from certidyn.regression.statistics import column_norms

TIGHT_RATIO = 0.12  # L / V along the directions that matter most
GRID_STEP = 2.5  # between the logarithms of neighbouring diagonal entries
GRID_CENTRE = -3.0
GRID_WIDTH = 1.2
GRID_SEARCH_LIMIT = 12  # terms; past this, refining the grid point gains too little


def head_size(rows: int, terms: int) -> int:
    """How many first rows to spend on learning the shape of V."""
    return int(4 * terms + 0.45 * math.sqrt(rows * (terms + 8)))


def head_prior(head: Solution, growth: float, focus: Array, *, span_only: bool = False) -> Array:
    """A regulariser for the rows after the head, which are expected to be `growth` times as many.

    The set is to be narrow in the norm of (error @ focus). Directions that are well excited or outside the focus
    do not decide that norm, so they get a large L, which costs almost nothing in log det. The shorter the head,
    the less its directions are trusted. With `span_only`, all directions within the focus count alike.
    """
    size = len(head.root)
    _, values, directions = np.linalg.svd(focus.T @ head.inverse_root)
    largest, loosest = values.item(0), max(0.4 * math.sqrt(head.count / size), TIGHT_RATIO)
    slacks = [1 if span_only else largest / max(value, 1e-12 * largest) for value in values.tolist()]
    ratios = [min((1 + TIGHT_RATIO) * slack**0.7 - 1, loosest) for slack in slacks] + [loosest] * (size - len(slacks))
    return np.array([[math.sqrt(ratio * growth)] for ratio in ratios]) * directions @ head.root


def grid_prior(
    solution: Solution, origin: Array, first_move: Array, horizon: float, focus: Array, *, refine: bool, lower: int = 0
) -> tuple[Array, float]:
    """A regulariser for all rows, and its share of delta: the point of a fixed grid that suits the data best.

    It is diagonal in the terms (z - origin) / first_move. Those are known before the noise of their row, since a term
    is zero until it first moves. So the grid needs no head and does not depend on units or levels. Every point is
    valid on the same event; `lower` takes one that is so many steps smaller.
    """
    size = len(origin)
    basis = np.eye(size)
    basis[0] += origin
    basis *= (math.sqrt(horizon) * np.where(first_move > 0, first_move, 1))[:, None]
    # With a constant, z - origin * z[0] has the coefficients basis @ theta, up to the scaling of each.
    whitened = basis @ solution.inverse_root
    ideal = math.log(1.5 * TIGHT_RATIO) - 2 * np.log(column_norms(whitened.T))
    point = np.rint((ideal - GRID_CENTRE) / GRID_STEP) - lower
    if refine and size <= GRID_SEARCH_LIMIT:
        point = _descend(point, whitened, solution.inverse_root.T @ focus, len(solution.rounding))
    return _grid_roots(point)[:, None] * basis, float(_log_weight(point))


def _grid_roots(points: Array) -> Array:
    return np.exp((GRID_CENTRE + GRID_STEP * points) / 2)


def _log_weight(points: Array) -> Array:
    """The log of a grid point's weight. Each coordinate's weights, 1 / (1 + (k / a)^2), sum to pi a coth(pi a)."""
    total = math.pi * GRID_WIDTH / math.tanh(math.pi * GRID_WIDTH)
    return -np.log(total * (1 + (points / GRID_WIDTH) ** 2)).sum(axis=-1)


def _descend(point: Array, whitened: Array, focus: Array, targets: int) -> Array:
    """Move to neighbouring grid points while a cheap proxy of the radius falls. Every point is valid."""
    size = len(point)
    moves = np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])
    for _ in range(4 * size):
        points = point + moves
        priors = _grid_roots(points)[:, :, None] * whitened
        log_det = np.linalg.slogdet(np.eye(size) + priors.swapaxes(1, 2) @ priors)[1]
        beta = log_det - GRID_STEP * points.sum(axis=1) - 2 * _log_weight(points) + 6 + 3 * targets
        beta -= GRID_CENTRE * size + 2 * np.linalg.slogdet(whitened)[1]
        stacked = np.concatenate([np.broadcast_to(focus, (len(points), *focus.shape)), priors @ focus], axis=1)
        best = int(np.argmin(beta * spectral_norm(stacked) ** 2))
        if not best:
            break
        point = points[best]
    return point
