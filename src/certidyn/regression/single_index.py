"""Least squares for y = phi(inner terms) + outer terms + w: each target on its own, and all of them in step."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from certidyn.data.arrays import Array

STALLED = 1e-4  # a fall in the sum of squares, in noise variances
SMOOTH_REMAINDER, KINKED_REMAINDER = 1e-3, 0.05  # what Gauss-Newton may still promise, in noise variances per term
STEEP = 0.25  # with slopes within this ratio, the Gram matrix of the terms is near every target's curvature
WARM_STEPS, STEPS_PER_CURVATURE = 10, 8
RIDGE = 1e-12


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
        arguments = self.known + coordinates @ self.inner.T
        residuals = self.targets - self.link(arguments)
        return arguments, residuals if self.outer is None else residuals - coordinates @ self.outer.T

    def downhill(self, slopes: Array, residuals: Array, rows: slice = slice(None)) -> Array:
        """Minus the gradient of half the sum of squares over some rows."""
        direction = (slopes[:, rows] * residuals[:, rows]) @ self.inner[rows]
        return direction if self.outer is None else direction + residuals[:, rows] @ self.outer[rows]

    def inverse_roots(self, slopes: Array) -> Array:
        """For each target, F with F F' the inverse of its Gauss-Newton matrix."""
        from scipy.linalg import lapack

        size = self.inner.shape[1]
        roots, jacobian = np.empty((len(slopes), size, size)), np.empty_like(self.inner)
        for root, slope in zip(roots, slopes, strict=True):
            np.multiply(self.inner, slope[:, None], out=jacobian)
            if self.outer is not None:
                jacobian += self.outer
            gram = jacobian.T @ jacobian
            gram.flat[:: size + 1] += RIDGE * (gram.diagonal().max() or 1)
            root[:] = lapack.dtrtri(np.linalg.cholesky(gram).T)[0]
        return roots

    def variances(self, squares: Array) -> Array:
        """The noise variance that each sum of squares implies, or the least that floating point can show."""
        count = self.targets.shape[1]
        floor = 1e-16 * self.targets.var(axis=1) + 1e-28 * _dot(self.targets, self.targets)
        return squares / max(count - self.inner.shape[1], 1) + floor + 1e-300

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
        search = _Search(problem, iterations)
        everyone = np.arange(len(problem.targets))
        search.run(everyone, None, iterations if problem.is_steep else WARM_STEPS)
        rows = everyone[:0] if problem.is_steep else everyone
        while len(rows) and len(search.losses) <= iterations:
            before = search.squares[rows]
            roots = problem.inverse_roots(problem.link.slope(search.arguments[rows]))
            unfinished = np.isin(rows, search.run(rows, roots, STEPS_PER_CURVATURE))
            # After a small move, the curvature has not changed enough to be worth computing again.
            rows = rows[unfinished | (before - search.squares[rows] > 1e3 * search.enough()[rows])]
        return problem.judge(search.coordinates, search.losses)


class _Search:
    def __init__(self, problem: IndexProblem, iterations: int) -> None:
        self.problem, self.iterations = problem, iterations
        basis = problem.inner if problem.outer is None else problem.inner + problem.outer
        self.coordinates = (problem.targets - problem.known) @ basis
        self.arguments, self.residuals = problem.evaluate(self.coordinates)
        self.squares = _dot(self.residuals, self.residuals)
        # The linear fit may lie where the link is flat or overflows, as it does when the link has a large gain.
        resting = problem.targets - problem.link(problem.known)
        if (worse := ~(self.squares <= _dot(resting, resting))).any():
            self.coordinates[worse], self.arguments[worse], self.residuals[worse] = (
                0,
                problem.known[worse],
                resting[worse],
            )
            self.squares = _dot(self.residuals, self.residuals)
        self.floor, self.losses = problem.variances(np.zeros(1)), [float(self.squares.sum())]

    def enough(self) -> Array:
        return STALLED * (self.squares / self.residuals.shape[1] + self.floor)

    def run(self, rows: Array, roots: Array | None, steps: int) -> Array:
        """Move some targets until they stall, and return those that have not."""
        problem = self.problem
        direction = last = np.zeros((len(rows), problem.inner.shape[1]))
        last_size = np.full(len(rows), np.inf)
        for _ in range(min(steps, self.iterations + 1 - len(self.losses))):
            span = slice(None) if len(rows) == len(self.squares) else rows
            arguments, residuals = self.arguments[span], self.residuals[span]
            slopes = problem.link.slope(arguments)
            downhill = problem.downhill(slopes, residuals)
            scaled = downhill if roots is None else (roots @ (downhill[:, None] @ roots).swapaxes(1, 2))[..., 0]
            direction = scaled + np.maximum(_dot(scaled, downhill - last) / last_size, 0)[:, None] * direction
            direction = np.where(_dot(direction, downhill)[:, None] > 0, direction, scaled)
            moving = self._step(rows, direction, _dot(direction, downhill), arguments, slopes) > self.enough()[rows]
            self.losses.append(float(self.squares.sum()))
            last_size = _dot(scaled, downhill)[moving]
            rows, direction, last = rows[moving], direction[moving], downhill[moving]
            roots = roots if roots is None or moving.all() else roots[moving]
            if not len(rows):
                break
        return rows

    def _step(self, rows: Array, direction: Array, descent: Array, arguments: Array, slopes: Array) -> Array:
        """Take the Gauss-Newton step along a direction, shortened until the loss falls, and return that fall."""
        problem, before = self.problem, self.squares[rows]
        shift = direction @ problem.inner.T
        slopes *= shift
        if problem.outer is not None:
            slopes += direction @ problem.outer.T
        length, waiting = descent / np.maximum(_dot(slopes, slopes), 1e-300), np.arange(len(rows))
        for _ in range(10):
            coordinates = self.coordinates[rows[waiting]] + length[:, None] * direction[waiting]
            moved = shift * length[:, None]
            moved += arguments
            residuals = problem.targets[rows[waiting]]
            residuals -= problem.link(moved)
            if problem.outer is not None:
                residuals -= coordinates @ problem.outer.T
            squares = _dot(residuals, residuals)
            fell = squares <= before[waiting]
            done, kept = rows[waiting[fell]], slice(None) if fell.all() else fell
            shift, arguments, length, waiting = shift[~fell], arguments[~fell], length[~fell] / 4, waiting[~fell]
            self.coordinates[done], self.squares[done] = coordinates[kept], squares[kept]
            self.arguments[done], self.residuals[done] = moved[kept], residuals[kept]
            if not len(waiting):
                break
        return before - self.squares[rows]


def _dot(first: Array, second: Array) -> Array:
    return np.asarray(np.vecdot(first, second))
