"""Least squares for y = phi(inner terms) + outer terms + w: each target on its own, and all of them in step."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from certidyn.data.arrays import Array
from certidyn.regression.dense import triangular_inverse
from certidyn.regression.spans import cache_spans, spread_stretches

STALLED = 1e-4  # a fall in the sum of squares, in noise variances
SMOOTH_REMAINDER, KINKED_REMAINDER = 1e-3, 0.05  # what Gauss-Newton may still promise, in noise variances per term
STEEP = 0.25  # with slopes within this ratio, the Gram matrix of the terms is near every target's curvature
WARM_STEPS, STEPS_PER_CURVATURE = 10, 8
RIDGE = 1e-12
FEW_TERMS = 16
PILOT_ROWS = 32_768  # of a far longer log, whose fit is a close start


class Link(Protocol):
    """A function applied entry by entry, its derivative, and the range of that where it is known."""

    @property
    def slopes(self) -> tuple[float, float] | None: ...

    @property
    def is_smooth(self) -> bool: ...

    def __call__(self, values: Array) -> Array: ...

    def slope(self, values: Array) -> Array: ...


class Solved(NamedTuple):
    """`remainders` is the fall in each target's sum of squares that one more Gauss-Newton step would promise."""

    coordinates: Array
    converged: Array
    remainders: Array
    losses: list[float]
    inverse_roots: Array | None


@dataclass(frozen=True)
class IndexProblem:
    """targets = link(known + C inner') + C outer' + w, for coordinates C in which inner + outer is orthonormal.

    `inner` and `outer` are (rows, coordinates); `known` and `targets` are (targets, rows).
    """

    link: Link
    inner: Array
    outer: Array | None
    known: Array
    targets: Array

    def evaluate(self, coordinates: Array) -> tuple[Array, Array]:
        """The arguments of the link, and the residuals."""
        arguments, residuals = np.empty((2, *self.targets.shape))
        for span in self.spans:
            arguments[:, span] = self.known[:, span] + coordinates @ self.inner[span].T
            residuals[:, span] = self.misfit(slice(None), span, arguments[:, span], coordinates)
        return arguments, residuals

    def misfit(self, chosen: slice | Array, span: slice, arguments: Array, coordinates: Array) -> Array:
        """The residuals of some targets over some rows."""
        residuals = self.targets[chosen, span] - self.link(arguments)
        return residuals if self.outer is None else residuals - coordinates @ self.outer[span].T

    @cached_property
    def spans(self) -> list[slice]:
        return cache_spans(*self.targets.shape[::-1])

    def sample(self) -> "tuple[IndexProblem, float]":
        """The problem on stretches from all over the rows, and the factor that takes its coordinates to these."""
        rows = spread_stretches(len(self.inner), PILOT_ROWS).ravel()
        factor = math.sqrt(len(self.inner) / len(rows))
        inner, outer = factor * self.inner[rows], None if self.outer is None else factor * self.outer[rows]
        return IndexProblem(self.link, inner, outer, self.known[:, rows], self.targets[:, rows]), factor

    def downhill(self, slopes: Array, residuals: Array, span: slice) -> Array:
        """Minus the gradient of half the sum of squares over some rows, from the slopes and residuals on them."""
        direction = (slopes * residuals) @ self.inner[span]
        return direction if self.outer is None else direction + residuals @ self.outer[span]

    def inverse_roots(self, slopes: Array) -> Array:
        """For each target, F with F F' the inverse of its Gauss-Newton matrix."""
        size = self.inner.shape[1]
        roots = np.empty((len(slopes), size, size))
        for root, slope in zip(roots, slopes, strict=True):
            gram = np.zeros((size, size))
            for span in cache_spans(len(slope), min(size, 8)):
                jacobian = self.inner[span] * slope[span, None]
                if self.outer is not None:
                    jacobian += self.outer[span]
                gram += jacobian.T @ jacobian
            gram.flat[:: size + 1] += RIDGE * (gram.diagonal().max() or 1)
            root[:] = triangular_inverse(np.linalg.cholesky(gram).T)
        return roots

    def variances(self, squares: Array) -> Array:
        """The noise variance that each sum of squares implies, or the least that floating point can show."""
        return squares / max(self.targets.shape[1] - self.inner.shape[1], 1) + self.least_variances

    @cached_property
    def least_variances(self) -> Array:
        squares = _dot(self.targets, self.targets)
        variance = np.maximum(squares / self.targets.shape[1] - self.targets.mean(axis=1) ** 2, 0)
        return 1e-16 * variance + 1e-28 * squares + 1e-300

    def judge(self, coordinates: Array, arguments: Array, residuals: Array, losses: list[float]) -> Solved:
        """Whether each target is at a minimum, to a small fraction of its standard errors."""
        parts = [self.downhill(self.link.slope(arguments[:, span]), residuals[:, span], span) for span in self.spans]
        direction, roots = np.sum(parts, axis=0), None
        if self.is_steep:
            assert self.link.slopes is not None
            whitened = direction / self.link.slopes[0]
        else:
            roots = self.inverse_roots(self.link.slope(arguments))
            whitened = (direction[:, None] @ roots)[:, 0]
        remainders = _dot(whitened, whitened)
        # At a minimum that lies on a kink, the gradient does not vanish.
        allowed = (SMOOTH_REMAINDER if self.link.is_smooth else KINKED_REMAINDER) * (self.inner.shape[1] + 10)
        converged = remainders <= allowed * self.variances(_dot(residuals, residuals))
        return Solved(coordinates, converged, remainders, losses, roots)

    @property
    def is_long(self) -> bool:
        return len(self.inner) >= 6 * PILOT_ROWS

    @property
    def is_steep(self) -> bool:
        slopes = self.link.slopes
        return self.outer is None and slopes is not None and slopes[0] >= STEEP * slopes[1]


def solve_index(problem: IndexProblem, iterations: int) -> Solved:
    """Conjugate gradients from the linear fit, preconditioned by the terms' Gram matrix and then by Gauss-Newton.

    `losses` holds the sum of squares of all targets at the start and after each iteration.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        search = _Search(problem, iterations, _start(problem, iterations))
        rows = np.arange(len(problem.targets))
        if not (problem.is_long and problem.inner.shape[1] <= FEW_TERMS):  # then the curvature costs about one step
            search.run(rows, None, iterations if problem.is_steep else WARM_STEPS)
            rows = rows[:0] if problem.is_steep else rows
        while len(rows) and len(search.losses) <= iterations:
            before = search.squares[rows]
            roots = problem.inverse_roots(problem.link.slope(search.arguments[search.chosen(rows)]))
            unfinished = np.isin(rows, search.run(rows, roots, STEPS_PER_CURVATURE))
            # After a small move, the curvature has not changed enough to be worth computing again.
            small = np.maximum(1e3 * search.enough()[rows], 1e-3 * before * problem.is_long)
            rows = rows[unfinished | (before - search.squares[rows] > small)]
        return problem.judge(search.coordinates, search.arguments, search.residuals, search.losses)


def _start(problem: IndexProblem, iterations: int) -> Array:
    """The linear fit, or on a long log the fit of a sample, for each target where that converges."""
    start, due = np.zeros((len(problem.targets), problem.inner.shape[1])), np.ones(len(problem.targets), bool)
    if problem.is_long:
        sample, factor = problem.sample()
        pilot = solve_index(sample, iterations)
        start, due = factor * pilot.coordinates, ~pilot.converged
    if due.any():
        basis = problem.inner if problem.outer is None else problem.inner + problem.outer
        start[due] = ((problem.targets - problem.known) @ basis)[due]
    return start


class _Search:
    def __init__(self, problem: IndexProblem, iterations: int, start: Array) -> None:
        self.problem, self.iterations, self.coordinates = problem, iterations, start
        self.slopes, self.shift, self.moved, self.remaining = np.empty((4, *problem.targets.shape))
        self.arguments, self.residuals = problem.evaluate(self.coordinates)
        self.squares = _dot(self.residuals, self.residuals)
        # The linear fit may lie where the link is flat or overflows, as it does when the link has a large gain.
        resting = self.remaining
        for span in problem.spans:
            resting[:, span] = problem.targets[:, span] - problem.link(problem.known[:, span])
        if (worse := ~(self.squares <= _dot(resting, resting))).any():
            self.coordinates[worse], self.arguments[worse], self.residuals[worse] = (
                0,
                problem.known[worse],
                resting[worse],
            )
            self.squares = _dot(self.residuals, self.residuals)
        self.losses = [float(self.squares.sum())]

    def enough(self) -> Array:
        return STALLED * (self.squares / self.residuals.shape[1] + self.problem.least_variances)

    def run(self, rows: Array, roots: Array | None, steps: int) -> Array:
        """Move some targets until they stall, and return those that have not."""
        problem = self.problem
        direction = last = np.zeros((len(rows), problem.inner.shape[1]))
        last_size = np.full(len(rows), np.inf)
        for _ in range(min(steps, self.iterations + 1 - len(self.losses))):
            downhill = self._downhill(self.chosen(rows))
            scaled = downhill if roots is None else (roots @ (downhill[:, None] @ roots).swapaxes(1, 2))[..., 0]
            if roots is not None and (_dot(scaled, downhill) <= self.enough()[rows]).all():
                return rows[:0]  # a whole Gauss-Newton step promises too little
            direction = scaled + np.maximum(_dot(scaled, downhill - last) / last_size, 0)[:, None] * direction
            direction = np.where(_dot(direction, downhill)[:, None] > 0, direction, scaled)
            moving = self._step(rows, direction, _dot(direction, downhill)) > self.enough()[rows]
            self.losses.append(float(self.squares.sum()))
            last_size = _dot(scaled, downhill)[moving]
            rows, direction, last = rows[moving], direction[moving], downhill[moving]
            roots = roots if roots is None or moving.all() else roots[moving]
            if not len(rows):
                break
        return rows

    def chosen(self, rows: Array) -> slice | Array:
        return slice(None) if len(rows) == len(self.squares) else rows

    def _downhill(self, chosen: slice | Array) -> Array:
        problem, parts = self.problem, []
        for span in problem.spans:
            self.slopes[chosen, span] = slopes = problem.link.slope(self.arguments[chosen, span])
            parts.append(problem.downhill(slopes, self.residuals[chosen, span], span))
        return np.sum(parts, axis=0)

    def _step(self, rows: Array, direction: Array, descent: Array) -> Array:
        """Take the Gauss-Newton step along a direction, shortened until the loss falls, and return that fall."""
        problem, before, chosen, curvature = self.problem, self.squares[rows], self.chosen(rows), np.zeros(len(rows))
        for span in problem.spans:
            self.shift[chosen, span] = shift = direction @ problem.inner[span].T
            change = self.slopes[chosen, span] * shift
            if problem.outer is not None:
                change += direction @ problem.outer[span].T
            curvature += _dot(change, change)
        length, waiting = descent / np.maximum(curvature, 1e-300), rows
        for _ in range(10):
            coordinates, chosen = self.coordinates[waiting] + length[:, None] * direction, self.chosen(waiting)
            squares = np.zeros(len(waiting))
            for span in problem.spans:
                self.moved[chosen, span] = moved = (
                    self.shift[chosen, span] * length[:, None] + self.arguments[chosen, span]
                )
                self.remaining[chosen, span] = residuals = problem.misfit(chosen, span, moved, coordinates)
                squares += _dot(residuals, residuals)
            fell = squares <= self.squares[waiting]
            done = waiting[fell]
            self.coordinates[done], self.squares[done] = coordinates[fell], squares[fell]
            if len(done) == len(self.squares):
                self.arguments, self.moved = self.moved, self.arguments
                self.residuals, self.remaining = self.remaining, self.residuals
            else:
                self.arguments[done], self.residuals[done] = self.moved[done], self.remaining[done]
            direction, length, waiting = direction[~fell], length[~fell] / 4, waiting[~fell]
            if not len(waiting):
                break
        return before - self.squares[rows]


def _dot(first: Array, second: Array) -> Array:
    return np.asarray(np.vecdot(first, second))
