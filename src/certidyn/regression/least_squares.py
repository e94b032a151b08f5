"""Least squares from `Statistics`, with known entries and columns that may be dependent."""

import math
import operator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from certidyn.data.arrays import Array, Frozen
from certidyn.regression.dense import triangular_inverse, triangular_solve
from certidyn.regression.layout import Group, Layout
from certidyn.regression.statistics import Statistics, column_norms, column_squares, qr_root

RANK_TOLERANCE = 1e-11  # a combination of unit-norm columns that is smaller than this counts as zero
ROUNDING = 16 * np.finfo(float).eps


@dataclass(frozen=True, eq=False)
class Solution(Frozen):
    """The least-squares fit of one `Group`, with V the Gram matrix of its terms.

    `coefficients` is (targets, terms). `root` has root' root = V, and `inverse_root` is (terms, rank) with
    inverse_root inverse_root' the inverse of V on its range. `residual_root` is (targets, targets), and its
    Gram matrix is the residual sum of squares. `rounding` is the size of floating-point error in one residual.
    """

    count: int
    coefficients: Array
    root: Array
    inverse_root: Array
    residual_root: Array
    rounding: Array

    @property
    def rank(self) -> int:
        return self.inverse_root.shape[1]

    @property
    def is_determined(self) -> bool:
        return self.rank == len(self.root)

    @property
    def freedom(self) -> int:
        """The residual degrees of freedom."""
        return self.count - self.rank

    @cached_property
    def residual_squares(self) -> Array:
        return self.residual_root.T @ self.residual_root


def target_map(layout: Layout, targets: Array) -> Array:
    """The matrix that takes a table to `targets` less their known terms."""
    known = layout.known[targets]
    return np.vstack([-np.where(np.isnan(known), 0, known).T, np.eye(len(layout.targets))[:, targets]])


def solve_group(statistics: Statistics, layout: Layout, group: Group) -> Solution:
    """Fit one group. Where the terms are dependent, take the smallest coefficients in standardised units."""
    size = len(group.terms)
    if size + len(group.targets) == len(statistics.root):
        return solve_free(statistics, size)
    targets = target_map(layout, group.targets)
    root = qr_root(np.hstack([statistics.root[:, group.terms], statistics.root @ targets]))
    magnitude = statistics.magnitude
    magnitude = np.concatenate([magnitude[group.terms], magnitude @ np.abs(targets)])
    return _solve(root, size, statistics.count, statistics.has_constant, magnitude)


def solve_free(statistics: Statistics, terms: int) -> Solution:
    """Fit the other columns on the first `terms`, with every coefficient unknown."""
    return _solve(statistics.root, terms, statistics.count, statistics.has_constant, statistics.magnitude)


def solve(statistics: Statistics, layout: Layout) -> list[Solution]:
    """Fit each group of a single-block layout."""
    return [solve_group(statistics, layout, group) for group in layout.groups]


def assemble(layout: Layout, parts: list[Array], fill: Array | None = None) -> Array:
    """Place one (..., targets, terms) array per group in a full matrix, whose other entries are the known ones."""
    if layout.is_free:
        return parts[0].copy()
    full = np.empty(parts[0].shape[:-2] + layout.known.shape)
    full[...] = layout.known if fill is None else fill
    for group, part in zip(layout.groups, parts, strict=True):
        full[..., group.targets[:, None], group.terms] = part
    return full


def estimate(statistics: Statistics, layout: Layout) -> Array:
    """The (targets, terms) coefficients of a single-block layout, known entries included."""
    return assemble(layout, [solution.coefficients for solution in solve(statistics, layout)])


def residual_squares(statistics: Statistics, coefficients: Array) -> Array:
    """The sum of outer products of the residuals that `coefficients` leave."""
    terms = coefficients.shape[1]
    residual = statistics.root[:, terms:] - statistics.root[:, :terms] @ coefficients.T
    return residual.T @ residual


def _solve(root: Array, size: int, count: int, has_constant: bool, magnitude: Array) -> Solution:
    regressors, targets = root[:size, :size], root[:size, size:]
    inverse = _inverse_root(regressors, count, has_constant, magnitude[:size])
    residual = root[size:, size:]
    if inverse.shape[1] == size:
        coefficients = triangular_solve(regressors, targets).T
    else:
        coefficients = (inverse @ ((regressors @ inverse).T @ targets)).T
        residual = qr_root(np.vstack([targets - regressors @ coefficients.T, residual]))
    rounding = ROUNDING * (magnitude[size:] + np.abs(coefficients) @ magnitude[:size])
    return Solution(count, coefficients, regressors, inverse, residual, rounding)


def _inverse_root(root: Array, count: int, has_constant: bool, magnitude: Array) -> Array:
    """A basis in which the terms are orthonormal. Dependence is judged about the means, so levels do not matter."""
    size, skip = len(root), int(has_constant and count > 0)
    floor = RANK_TOLERANCE * column_norms(root[skip:, skip:]) + 16 * ROUNDING * math.sqrt(count) * magnitude[skip:]
    if count >= size > 0 and all(map(operator.gt, map(abs, root.diagonal().tolist()[skip:]), floor.tolist())):
        inverse = triangular_inverse(root)
        if max(column_squares(inverse[skip:].T * floor).tolist(), default=0) < 1:
            return inverse
    floor[floor == 0] = 1
    _, values, directions = np.linalg.svd(root[skip:, skip:] / floor)
    kept = values > 1
    centred = directions[kept].T / values[kept] / floor[:, None]
    if not skip:
        return centred
    inverse = np.zeros((size, kept.sum() + 1))
    inverse[1:, 1:] = centred
    inverse[0] = np.append(1, -root[0, 1:] @ centred) / root[0, 0]
    return inverse
