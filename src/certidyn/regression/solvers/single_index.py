"""Least squares for y = phi(inner terms) + outer terms + w: each target on its own, and all of them in step."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from certidyn.data.arrays import Array
from certidyn.regression.dense import triangular_inverse

STALLED = 1e-4  # a fall in the sum of squares, in noise variances
SMOOTH_REMAINDER, KINKED_REMAINDER = 1e-3, 0.05  # what Gauss-Newton may still promise, in noise variances per term
STEEP = 0.25  # with slopes within this ratio, the Gram matrix of the terms is near every target's curvature
WARM_STEPS, STEPS_PER_CURVATURE = 10, 8
RIDGE = 1e-12
MOST_TRIALS = 10  # of ever shorter steps along one direction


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
        arguments = coordinates @ self.inner.T
        arguments += self.known
        residuals = self.targets - self.link(arguments)
        return arguments, residuals if self.outer is None else residuals - coordinates @ self.outer.T

    def of(self, chosen: Array) -> "IndexProblem":
        """The problem of the targets that a mask marks."""
        return self if chosen.all() else replace(self, known=self.known[chosen], targets=self.targets[chosen])

    def downhill(self, slopes: Array, residuals: Array, span: slice = slice(None)) -> Array:
        """Minus the gradient of half the sum of squares over some rows, from the slopes and residuals on them."""
        direction = (slopes * residuals) @ self.inner[span]
        return direction if self.outer is None else direction + residuals @ self.outer[span]

    def inverse_roots(self, slopes: Array) -> Array:
        """For each target, F with F F' the inverse of its Gauss-Newton matrix."""
        size = self.inner.shape[1]
        roots = np.empty((len(slopes), size, size))
        for root, slope in zip(roots, slopes, strict=True):
            jacobian = self.inner * slope[:, None]
            if self.outer is not None:
                jacobian += self.outer
            gram = jacobian.T @ jacobian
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

    def judge(self, coordinates: Array, losses: list[float]) -> Solved:
        """Whether each target is at a minimum, to a small fraction of its standard errors."""
        arguments, residuals = self.evaluate(coordinates)
        slopes = self.link.slope(arguments)
        direction, roots = self.downhill(slopes, residuals), None
        if self.is_steep:
            assert self.link.slopes is not None
            whitened = direction / self.link.slopes[0]
        else:
            roots = self.inverse_roots(slopes)
            whitened = (direction[:, None] @ roots)[:, 0]
        remainders = _dot(whitened, whitened)
        # At a minimum that lies on a kink, the gradient does not vanish.
        allowed = (SMOOTH_REMAINDER if self.link.is_smooth else KINKED_REMAINDER) * (self.inner.shape[1] + 10)
        converged = remainders <= allowed * self.variances(_dot(residuals, residuals))
        return Solved(coordinates, converged, remainders, losses, roots)

    @property
    def is_steep(self) -> bool:
        slopes = self.link.slopes
        return self.outer is None and slopes is not None and slopes[0] >= STEEP * slopes[1]


def solve_index(problem: IndexProblem, iterations: int) -> Solved:
    """Conjugate gradients from the linear fit, preconditioned by the terms' Gram matrix and then by Gauss-Newton.

    `losses` holds the sum of squares of all targets at the start and after each iteration.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        search = _Search(problem)
        due = np.ones(len(problem.targets), bool)
        search.run(due, iterations if problem.is_steep else min(WARM_STEPS, iterations), is_curved=False)
        while not problem.is_steep and due.any() and (left := iterations + 1 - len(search.losses)):
            before = search.squares.copy()
            unfinished = search.run(due, min(STEPS_PER_CURVATURE, left), is_curved=True)
            # After a small move, the curvature has not changed enough to be worth computing again.
            due = unfinished | (before - search.squares > 1e3 * search.enough)
        return problem.judge(search.coordinates, search.losses)


class _Search:
    """The `coordinates` of each target, and their sums of `squares`."""

    def __init__(self, problem: IndexProblem) -> None:
        basis = problem.inner if problem.outer is None else problem.inner + problem.outer
        linear = (problem.targets - problem.known) @ basis
        # The linear fit may lie where the link is flat or overflows, as it does when the link has a large gain.
        errors = problem.evaluate(linear)[1], problem.targets - problem.link(problem.known)
        fitted, resting = (_dot(one, one) for one in errors)
        self.problem, self.coordinates = problem, linear * (fitted <= resting)[:, None]
        self.squares = np.fmin(fitted, resting)
        self.losses = [float(self.squares.sum())]

    @property
    def enough(self) -> Array:
        return STALLED * self.problem.variances(self.squares)

    def run(self, due: Array, steps: int, *, is_curved: bool) -> Array:
        """Move the targets that are `due` until they stall, and mark those that have not."""
        problem, due = self.problem.of(due), due.copy()
        arguments, residuals = problem.evaluate(self.coordinates[due])
        roots = problem.inverse_roots(problem.link.slope(arguments)) if is_curved else None
        direction = last = np.zeros(self.coordinates[due].shape)
        last_size = np.full(len(last), np.inf)
        for _ in range(steps):
            slopes = problem.link.slope(arguments)
            downhill = problem.downhill(slopes, residuals)
            scaled = downhill if roots is None else (roots @ (downhill[:, None] @ roots).swapaxes(1, 2))[..., 0]
            direction = scaled + np.maximum(_dot(scaled, downhill - last) / last_size, 0)[:, None] * direction
            direction = np.where(_dot(direction, downhill)[:, None] > 0, direction, scaled)
            change = slopes * (direction @ problem.inner.T)
            if problem.outer is not None:
                change += direction @ problem.outer.T
            length = _dot(direction, downhill) / np.maximum(_dot(change, change), 1e-300)
            before, last, last_size = self.squares[due], downhill, _dot(scaled, downhill)
            arguments, residuals = self._step(problem, due, length[:, None] * direction)
            if not (moving := before - self.squares[due] > self.enough[due]).all():
                due[due], problem, roots = moving, problem.of(moving), None if roots is None else roots[moving]
                arguments, residuals = arguments[moving], residuals[moving]
                direction, last, last_size = direction[moving], last[moving], last_size[moving]
            if not due.any():
                break
        return due

    def _step(self, problem: IndexProblem, due: Array, step: Array) -> tuple[Array, Array]:
        """Shorten each target's step until its loss falls, take it, and return the new arguments and residuals."""
        start = self.coordinates[due]
        arguments, residuals = problem.evaluate(start + step)
        for trial in range(1, MOST_TRIALS + 1):
            if not (worse := ~(_dot(residuals, residuals) <= self.squares[due])).any():
                break
            step[worse] = step[worse] / 4 if trial < MOST_TRIALS else 0
            arguments[worse], residuals[worse] = problem.of(worse).evaluate((start + step)[worse])
        self.coordinates[due], self.squares[due] = start + step, _dot(residuals, residuals)
        self.losses.append(float(self.squares.sum()))
        return arguments, residuals


def _dot(first: Array, second: Array) -> Array:
    return np.asarray(np.vecdot(first, second))
