"""Least squares under a constraint or a penalty: the fastest solver for each, and plain projected gradient descent."""

import math
from typing import NamedTuple

import numpy as np

from certidyn.data.arrays import Array
from certidyn.regression.constraints import Constraint, LowRank, Sparse, Subspace
from certidyn.regression.solvers.descent import Convergence, descend, largest_curvature
from certidyn.regression.solvers.sparse import fit_sparse
from certidyn.regression.statistics import Statistics, column_norms

MOST_ITERATIONS = 10_000
TOLERANCE = 1e-8


class ConstrainedSolution(NamedTuple):
    """(targets, features) `coefficients`, one intercept per target, and how the solver ended."""

    coefficients: Array
    intercepts: Array
    converged: bool
    iterations: int


def solve_constrained(
    design: Array,
    targets: Array,
    constraint: Constraint | None,
    *,
    centre: bool,
    rows: int | None = None,
    iterations: int = MOST_ITERATIONS,
    tolerance: float = TOLERANCE,
    start: Array | None = None,
) -> ConstrainedSolution:
    """Minimise |targets - design coefficients' - intercepts|^2 / (2 rows) under the constraint.

    The arrays may be a triangular root of the data, in which case `rows` counts the rows behind it. `start` may
    speed up the solvers that iterate.
    """
    if isinstance(constraint, Sparse) and constraint.terms:
        coefficients, intercepts, passes = fit_sparse(
            design, targets, constraint.terms, centre=centre, passes=iterations
        )
        return ConstrainedSolution(coefficients, intercepts, passes <= iterations, min(passes, iterations))
    rows, width = rows or len(design), design.shape[1]
    means, levels = (column_means(values) if centre else np.zeros(values.shape[1]) for values in (design, targets))
    table, converged, count = np.hstack([design, targets]), True, 1
    table -= np.append(means, levels)
    if len(table) > 2 * table.shape[1]:  # a triangular root has the same sums of squares
        table = Statistics.of(table, has_constant=False).root
    design, targets = table[:, :width], table[:, width:]
    if constraint is None:
        coefficients = _least_squares(design, targets)
    elif isinstance(constraint, Subspace):
        basis = constraint.orthonormal(width)
        coefficients = _least_squares(design @ basis, targets) @ basis.T
    elif isinstance(constraint, LowRank) and constraint.shape is None and targets.shape[1] > 1:
        coefficients = _least_squares(design, targets)
        kept = np.linalg.svd(design @ coefficients.T, full_matrices=False)[2][: constraint.rank]
        coefficients = kept.T @ (kept @ coefficients)
    else:
        design, targets = design / math.sqrt(rows), targets / math.sqrt(rows)
        coefficients, converged, count = _accelerated(design, targets, constraint, start, iterations, tolerance)
    return ConstrainedSolution(coefficients, levels - coefficients @ means, converged, count)


def projected_descent(
    design: Array,
    targets: Array,
    constraint: Constraint | None,
    *,
    centre: bool,
    rate: float | None,
    iterations: int,
    tolerance: float,
) -> Convergence:
    """Equation 5.2.3 of Sattar's thesis from zero, on the summed loss. The iterates' last column is the intercept.

    Without a `rate`, it is the inverse of the largest curvature, with which the loss never rises.
    """

    def predict(point: Array) -> Array:
        return point[:, :-1] @ design.T + point[:, -1:]

    def pull_back(errors: Array) -> Array:
        return np.column_stack([errors @ design, errors.sum(axis=1) * centre])

    def evaluate(point: Array) -> tuple[float, Array]:
        errors = predict(point) - targets.T
        return float(np.vdot(errors, errors)) / 2, pull_back(errors)

    def project(point: Array) -> Array:
        if constraint is not None:
            point[:, :-1] = constraint.project(point[:, :-1], step * len(design))
        return point

    width = design.shape[1] + 1
    step = rate or 1 / largest_curvature(lambda point: pull_back(predict(point)), (1, width))
    iterates, losses = descend(evaluate, project(np.zeros((targets.shape[1], width))), step, iterations, project)
    converged = False
    if len(losses) > iterations:
        # In each coefficient's own units, so that a small rate or a badly scaled feature cannot pass for a minimum.
        remaining = (iterates[-1] - iterates[-2]) / step / np.append(_norms(design), math.sqrt(len(design)))
        converged = bool(np.abs(remaining).max() <= tolerance * np.linalg.norm(targets))
    return Convergence.of(converged, losses, iterates)


def column_means(values: Array) -> Array:
    """Means that are exact for a constant column."""
    return np.where((values == values[0]).all(axis=0), values[0], values.mean(axis=0))


def _norms(design: Array) -> Array:
    norms = column_norms(design)
    return np.where(norms > 0, norms, 1.0)


def _least_squares(design: Array, targets: Array) -> Array:
    """Where the columns are dependent, the smallest coefficients in standardised units."""
    norms = _norms(design)
    return np.linalg.lstsq(design / norms, targets, rcond=1e-11)[0].T / norms


def _accelerated(
    design: Array, targets: Array, constraint: Constraint, start: Array | None, iterations: int, tolerance: float
) -> tuple[Array, bool, int]:
    """Proximal gradient with momentum, restarted whenever it points uphill.

    The step follows the curvature along the moves that are made, which in a small set is far below the largest.
    """
    norms = _norms(design)
    metric = norms**2 if constraint.is_entrywise else float(np.mean(norms**2))
    shape, enough = (targets.shape[1], design.shape[1]), tolerance * np.linalg.norm(targets)
    point = ahead = constraint.project(np.zeros(shape) if start is None else start, 1e-12 / metric)
    fitted = fitted_ahead = point @ design.T
    curvature, age = 1.0, 0
    for count in range(1, iterations + 1):
        gradient = (fitted_ahead - targets.T) @ design
        while True:
            step = 1 / (curvature * metric)
            moved = constraint.project(ahead - step * gradient, step)
            change = moved - ahead
            response = change @ design.T
            if np.vdot(response, response) <= np.vdot(change, change / step) * (1 + 1e-9) or curvature > 1e12:
                break
            curvature *= 2
        if np.abs(change / step / norms).max() <= enough:
            return moved, True, count
        age = 0 if np.vdot(change / step, moved - point) < 0 else age + 1
        momentum, reached = age / (age + 3), fitted_ahead + response if count % 20 else moved @ design.T
        ahead, fitted_ahead = moved + momentum * (moved - point), reached + momentum * (reached - fitted)
        if not count % 20:  # the running products have gathered rounding errors
            fitted_ahead = ahead @ design.T
        point, fitted, curvature = moved, reached, max(0.95 * curvature, 1e-3)
    return point, False, iterations
