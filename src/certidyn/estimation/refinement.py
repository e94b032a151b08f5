"""Gauss-Newton refinement of a model from sums over batches of rows, and what those sums say of its error."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
import scipy

from certidyn.data.arrays import Array
from certidyn.guarantees.approximate import Spread, left_out
from certidyn.guarantees.checks.evidence import MOST_BATCHES, NEGLIGIBLE
from certidyn.guarantees.ellipsoid import Piece
from certidyn.regression.dense import range_inverse_root

UNDETERMINED = 1e-14  # information in one direction, as a share of the most in any


class Point(Protocol):
    @property
    def cost(self) -> float:
        """In the units of twice a negative log-likelihood; infinite for a model that is not allowed."""


Trial = TypeVar("Trial", bound=Point)


class Linearisation:
    """The Gram matrix of [J e] for each batch of rows, for whitened errors e and derivatives J of the predictions."""

    def __init__(self, batches: Array) -> None:
        self.batches, total = batches, batches.sum(axis=0)
        self.score, self.squares = total[:-1, -1], float(total[-1, -1])
        values, self.vectors = np.linalg.eigh(total[:-1, :-1])
        self.floor = UNDETERMINED * max(values[-1], 1e-300)
        self.values = np.maximum(values, self.floor)

    @property
    def is_determined(self) -> bool:
        return bool(self.values[0] > self.floor)

    @property
    def inverse_root(self) -> Array:
        """Its rows, summed with standard Gaussian weights, follow the classical law of the error."""
        return (self.vectors / np.sqrt(self.values)).T

    def step(self, damping: float) -> Array:
        return self.vectors @ (self.vectors.T @ self.score / (self.values + damping))

    def jackknife(self) -> Array:
        """To first order, the change in the estimate when each batch is left out."""
        root = self.inverse_root
        scores = (self.score / len(self.batches) - self.batches[:, :-1, -1]) @ root.T
        return left_out(root @ self.batches[:, :-1, :-1] @ root.T, scores[..., None])[..., 0] @ root

    def drift(self) -> float:
        """The p-value of Chow's test: would coefficients of their own fit the batches better?"""
        root = self.inverse_root
        bases = [range_inverse_root(root @ batch[:-1, :-1] @ root.T, NEGLIGIBLE) for batch in self.batches]
        gain = sum(
            np.square(batch[-1, :-1] @ root.T @ basis).sum() for batch, basis in zip(self.batches, bases, strict=True)
        )
        return float(scipy.special.chdtrc(max(sum(basis.shape[1] for basis in bases) - len(root), 1), gain))

    def optimism(self) -> float:
        """The sum of squared errors with each batch left out of the fit in turn, over that of the fit to all."""
        moves = np.column_stack([-self.jackknife(), np.ones(len(self.batches))])
        return max(float(np.einsum("bi,bij,bj->", moves, self.batches, moves)) / max(self.squares, 1e-300), 1.0)


class Local(NamedTuple):
    """A linearisation, and the change in the coefficients along each of its parameters: (parameters, ...)."""

    sums: Linearisation
    directions: Array

    def deviations(self, *, robust: bool) -> Array:
        """Errors of the coefficients, to be summed with standard Gaussian weights.

        They follow the classical law. `robust` adds a block jackknife, for residuals that are not white noise.
        """
        parts = [self.sums.inverse_root, *([self.sums.jackknife()] if robust else [])]
        return np.tensordot(np.vstack(parts), self.directions, 1)


def minimise(
    start: Trial,
    linearise: Callable[[Trial], Local],
    move: Callable[[Trial, Array], Trial],
    *,
    iterations: int,
    tolerance: float,
) -> Trial:
    """Levenberg and Marquardt's method. It stops once a step could gain, or two in a row gain, under `tolerance`."""
    point, share, stalls = start, 1e-7, 0
    for _ in range(iterations if np.isfinite(start.cost) else 0):
        sums, directions = linearise(point)
        if sums.score @ sums.step(0) < tolerance:
            break
        for _ in range(14):
            trial = move(point, np.tensordot(sums.step(share * sums.values[-1]), directions, 1))
            if trial.cost < point.cost:
                break
            share *= 6
        else:
            break
        stalls = stalls + 1 if point.cost - trial.cost < tolerance else 0
        point, share = trial, max(share / 10, UNDETERMINED)
        if stalls == 2:
            break
    return point


def spread_from(
    estimate: Array, deviations: Array, freedom: int, confidence: float, classical: tuple[Piece, ...] = ()
) -> Spread:
    """The spread whose error is a Gaussian sum of `deviations`.

    A `Spread` takes their number for its degrees of freedom, so a short list is filled up with zeros.
    """
    idle = np.zeros((max(min(freedom, 2 * MOST_BATCHES) - len(deviations), 0), *estimate.shape))
    return Spread(estimate, classical, np.concatenate([deviations, idle]), freedom, confidence)
