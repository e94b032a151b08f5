"""Gradient descent with a fixed step, and the record of how any iterative fit ended."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from certidyn.data.arrays import Array, Frozen, assign
from certidyn.data.errors import InputError

MOST_KEPT_VALUES = 10**8
DIVERGED = 1e12  # times the first loss


@dataclass(frozen=True, eq=False)
class Convergence(Frozen):
    """Whether an iterative fit reached a minimum, and its loss at the start and after each iteration."""

    converged: bool
    losses: Array

    @classmethod
    def of(cls, converged: bool, losses: Array, iterates: Array) -> "Convergence":
        """A record that also holds the iterates, which are too large to be saved with it."""
        record = cls(converged, losses)
        assign(record, _iterates=iterates)
        return record

    @property
    def iterations(self) -> int:
        return len(self.losses) - 1

    @property
    def iterates(self) -> Array:
        """The coefficients at the start and after each iteration, along axis 0."""
        if "_iterates" not in vars(self):
            raise AttributeError('Only method="gradient" keeps its iterates, and they are not saved to files.')
        return np.asarray(vars(self)["_iterates"])


def descend(
    evaluate: Callable[[Array], tuple[float, Array]],
    start: Array,
    rate: float,
    iterations: int,
    project: Callable[[Array], Array] | None = None,
) -> tuple[Array, Array]:
    """The iterates of theta <- project(theta - rate * gradient), and the loss at each.

    `evaluate` gives the loss and its gradient. The descent ends early only if it diverges.
    """
    if (iterations + 1) * start.size > MOST_KEPT_VALUES:
        raise InputError(
            f"{iterations} iterates of {start.size} coefficients exceed {MOST_KEPT_VALUES:.0e} values. Use fewer "
            "iterations, or the default method."
        )
    iterates, losses = np.empty((iterations + 1, *start.shape)), np.empty(iterations + 1)
    iterates[0] = start
    with np.errstate(over="ignore", invalid="ignore"):
        for index in range(iterations + 1):
            losses[index], gradient = evaluate(iterates[index])
            if not (np.isfinite(gradient).all() and losses[index] <= DIVERGED * (losses[0] or np.inf)):
                return iterates[: max(index, 1)], losses[: max(index, 1)]
            if index < iterations:
                moved = iterates[index] - rate * gradient
                iterates[index + 1] = moved if project is None else project(moved)
    return iterates, losses


def largest_curvature(product: Callable[[Array], Array], shape: int | tuple[int, ...]) -> float:
    """The largest eigenvalue of a positive semidefinite map, by power iteration, with a margin for stopping early."""
    vector, value = np.random.default_rng(0).standard_normal(shape), 0.0
    for _ in range(30):
        vector = product(vector / np.linalg.norm(vector))
        if not (value := float(np.linalg.norm(vector))):
            return 1.0
    return 1.05 * value
