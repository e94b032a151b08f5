"""What every iterative fit minimises, and what its derivatives say of the error."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property
from typing import Generic, Protocol, TypeVar

import numpy as np
import scipy

from certidyn.data.arrays import Array
from certidyn.regression.dense import range_inverse_root

UNDETERMINED = 1e-14  # information in one direction, as a share of the most in any
PROBES = 5
UNSEEN = 1e-4  # a batch with a smaller share of the information in some direction does not see it
LEAST_REMAINING_INFORMATION = 0.2  # a batch that holds nearly all that is known of a direction counts as holding 80%


class Point(Protocol):
    """A model's errors at `theta`."""

    @property
    def theta(self) -> Array: ...

    @property
    def cost(self) -> float:
        """In the units of twice a negative log-likelihood; infinite or NaN for a model that is not allowed."""


Trial = TypeVar("Trial", bound=Point)


class Predictor(ABC, Generic[Trial]):
    """A model of some rows, with its parameters `theta` left open."""

    @abstractmethod
    def evaluate(self, theta: Array, near: Trial | None = None) -> Trial:
        """The errors at `theta`. What was found at a point `near` it, such as the noise's size, may serve again."""

    @abstractmethod
    def linearise(self, point: Trial, batches: int = 1) -> "Linearisation":
        """The sums of the derivatives at a point, over so many batches of successive rows."""

    def score_of(self, trial: Trial, point: Trial) -> Array | None:
        """J'e for the derivatives at a linearised `point` and the errors of a `trial`, where that is cheap.

        With it the solver bends its steps along a curved valley. The point's linearisation must have no directions.
        """
        return None

    def restrained(self, point: Trial, local: "Linearisation", ridges: Iterable[Array | float]) -> "Linearisation":
        """The sums with the first of some `ridges` under which draws fit the data about as well as their law says.

        A pole that all but cancels a zero can move far, but a Gaussian law does not move the zero along. A draw
        that is not allowed counts for nothing: an estimate on the edge of the allowed models is no surer for that.
        """
        batches, size, held = local.batches, len(local.score), local
        normals = np.random.default_rng(0).standard_normal((PROBES, size + len(batches)))
        for ridge in ridges:
            held = Linearisation(
                batches + np.diag(np.append(ridge * np.ones(size), 0)) / len(batches), local.directions
            )
            moves = held.moves(robust=len(batches) > 1)
            steps, excesses = normals[:, : len(moves)] @ moves, []
            for step in steps:
                change = step if local.directions is None else np.tensordot(step, local.directions, 1)
                rise = self.evaluate(point.theta + change, point).cost - point.cost
                excesses.append(rise - 2 * step @ held.information @ step)
            if sum(4 <= excess < np.inf for excess in excesses) < 2:
                break
        return held


class Linearisation:
    """The Gram matrix of [J e] for each batch of rows, for whitened errors e and derivatives J of the predictions.

    J has a column for each entry of theta. With `directions`, which are (any, *theta.shape) and of comparable effect,
    it has one for each of those instead.
    """

    def __init__(self, batches: Array, directions: Array | None = None) -> None:
        self.batches, self.directions = batches, directions
        self.total = batches[0] if len(batches) == 1 else batches.sum(axis=0)

    @classmethod
    def of(cls, table: Array, batches: int = 1) -> "Linearisation":
        """From the table [J e] itself."""
        parts = [table] if batches == 1 else np.array_split(table, batches)
        return cls(np.array([part.T @ part for part in parts]))

    @property
    def information(self) -> Array:
        return self.total[:-1, :-1]

    @property
    def score(self) -> Array:
        return self.total[:-1, -1]

    @cached_property
    def _spectrum(self) -> tuple[Array, Array]:
        units = np.sqrt(self.information.diagonal()) if self.directions is None else np.ones(len(self.score))
        units = np.where(units > 0, units, 1)
        values, vectors = np.linalg.eigh(self.information / units / units[:, None])
        return values, vectors / units[:, None]

    @property
    def is_determined(self) -> bool:
        values = self._spectrum[0]
        return bool(values[0] > UNDETERMINED * max(values[-1], 1e-300))

    @cached_property
    def inverse_root(self) -> Array:
        """Its rows, summed with standard Gaussian weights, follow the classical law of the error."""
        values, vectors = self._spectrum
        return (vectors / np.sqrt(np.maximum(values, UNDETERMINED * max(values[-1], 1e-280)))).T

    def jackknife(self) -> Array:
        """To first order, the change in the estimate when each batch is left out."""
        root = self.inverse_root
        scores = (self.score / len(self.batches) - self.batches[:, :-1, -1]) @ root.T
        return left_out(root @ self.batches[:, :-1, :-1] @ root.T, scores[..., None])[..., 0] @ root

    def moves(self, *, robust: bool) -> Array:
        """Errors along the columns of J, to be summed with standard Gaussian weights.

        They follow the classical law. `robust` adds a block jackknife, for residuals that are not white noise.
        """
        return np.vstack([self.inverse_root, self.jackknife()]) if robust else self.inverse_root

    def deviations(self, *, robust: bool) -> Array:
        """The `moves` as errors of theta."""
        moves = self.moves(robust=robust)
        return moves if self.directions is None else np.tensordot(moves, self.directions, 1)

    def drift(self) -> float:
        """The p-value of Chow's test: would coefficients of their own fit the batches better?"""
        root = self.inverse_root
        bases = [range_inverse_root(root @ batch[:-1, :-1] @ root.T, UNSEEN) for batch in self.batches]
        gain = sum(
            np.square(batch[-1, :-1] @ root.T @ basis).sum() for batch, basis in zip(self.batches, bases, strict=True)
        )
        return float(scipy.special.chdtrc(max(sum(basis.shape[1] for basis in bases) - len(root), 1), gain))


def left_out(leverages: Array, scores: Array) -> Array:
    """For each batch, (I - leverage)^-1 score, with the eigenvalues of I - leverage held above a floor."""
    largest = np.abs(leverages).sum(axis=2).max(initial=0)  # no eigenvalue exceeds a row's sum
    if largest <= 1 - LEAST_REMAINING_INFORMATION:
        return np.linalg.solve(np.eye(leverages.shape[1]) - leverages, scores)
    values, directions = np.linalg.eigh(leverages)
    remaining = np.maximum(1 - values, LEAST_REMAINING_INFORMATION)
    return directions / remaining[:, None] @ (directions.swapaxes(1, 2) @ scores)
