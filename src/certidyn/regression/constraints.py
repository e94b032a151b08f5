"""Constraints and penalties on the coefficients of a linear model (Sattar's thesis, Table 5.1).

Each acts on a (targets, features) matrix. A level left as None is chosen by validation.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, Frozen, as_count, as_floats, as_matrix, as_positive, assign
from certidyn.data.errors import InputError, unknown_name
from certidyn.data.functions import UserFunction

Level = TypeVar("Level")
PENALTIES = ("l1", "l0", "nuclear")


class Constraint(Frozen, ABC):
    """A set that the coefficients must lie in, or a penalty on them."""

    @abstractmethod
    def project(self, coefficients: Array, step: float | Array = 1.0) -> Array:
        """The nearest point of the set; for a penalty, the proximal point of `step` times it."""

    @property
    def is_entrywise(self) -> bool:
        """Whether each target stands alone, and `project` takes one step per feature as the metric of "nearest"."""
        return False

    @property
    def is_open(self) -> bool:
        """Whether the level is still to be chosen."""
        return False

    def candidates(self, correlations: Array, scales: Array, rows: int) -> list["Constraint"]:
        """The levels to try, tightest first.

        `correlations` holds the mean product of each target and feature, and `scales` each feature's deviation.
        """
        return [self]

    def cost(self, coefficients: Array) -> float:
        """What is added to half the mean squared error."""
        return 0.0


@dataclass(frozen=True)
class Sparse(Constraint):
    """At most `terms` nonzero coefficients for each target."""

    terms: int | None = None

    def __post_init__(self) -> None:
        assign(self, terms=None if self.terms is None else as_count(self.terms, "The number of terms", 1))

    @property
    def is_entrywise(self) -> bool:
        return True

    @property
    def is_open(self) -> bool:
        return self.terms is None

    def candidates(self, correlations: Array, scales: Array, rows: int) -> list[Constraint]:
        return [Sparse(count) for count in _counts(min(len(scales), rows // 2))]

    def project(self, coefficients: Array, step: float | Array = 1.0) -> Array:
        order = np.argsort(-np.abs(coefficients) / np.sqrt(step), axis=1)
        projected = coefficients.copy()
        np.put_along_axis(projected, order[:, _chosen(self.terms) :], 0, axis=1)
        return projected


@dataclass(frozen=True)
class L1Ball(Constraint):
    """The absolute values of each target's coefficients sum to at most `radius`."""

    radius: float | None = None

    def __post_init__(self) -> None:
        assign(self, radius=None if self.radius is None else as_positive(self.radius, "radius"))

    @property
    def is_entrywise(self) -> bool:
        return True

    @property
    def is_open(self) -> bool:
        return self.radius is None

    def candidates(self, correlations: Array, scales: Array, rows: int) -> list[Constraint]:
        strongest = np.abs(correlations / scales).argmax(axis=1)
        single = np.abs(correlations / scales**2)[np.arange(len(strongest)), strongest].max() or 1.0
        return [L1Ball(single * 1.2**power) for power in range(-8, 60)]

    def project(self, coefficients: Array, step: float | Array = 1.0) -> Array:
        sizes, steps = np.abs(coefficients), np.broadcast_to(step, coefficients.shape)
        order = np.argsort(-sizes / steps, axis=1)
        totals, weights = (np.take_along_axis(values, order, axis=1).cumsum(axis=1) for values in (sizes, steps))
        level = ((totals - _chosen(self.radius)) / weights).max(axis=1, keepdims=True, initial=0)
        return _shrink(coefficients, level * steps)


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Subspace(Constraint):
    """Each target's coefficients are a combination of the columns of `basis`, which is (features, any)."""

    basis: Array

    def __init__(self, basis: ArrayLike) -> None:
        basis = as_matrix(basis, "basis")
        if not basis.any():
            raise InputError("basis is empty or all zeros; it needs a column that spans the allowed coefficients.")
        assign(self, basis=basis)

    def __repr__(self) -> str:
        return f"Subspace({self.basis.shape[1]} directions)"

    def orthonormal(self, features: int) -> Array:
        """An orthonormal basis of the subspace, which must lie among this many features."""
        if "_orthonormal" not in vars(self):
            from scipy.linalg import orth

            assign(self, _orthonormal=orth(self.basis))
        if len(self.basis) != features:
            raise InputError(f"basis has {len(self.basis)} rows for {features} features; it needs one row for each.")
        return np.asarray(vars(self)["_orthonormal"])

    def project(self, coefficients: Array, step: float | Array = 1.0) -> Array:
        basis = self.orthonormal(coefficients.shape[1])
        return coefficients @ basis @ basis.T


@dataclass(frozen=True)
class LowRank(Constraint):
    """The coefficient matrix has rank at most `rank`. With a `shape`, each target's coefficients form such a matrix.

    A single target whose features are a square in number has that square shape.
    """

    rank: int | None = None
    shape: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        assign(self, rank=None if self.rank is None else as_count(self.rank, "rank", 1), shape=_shape(self.shape))

    @property
    def is_open(self) -> bool:
        return self.rank is None

    def candidates(self, correlations: Array, scales: Array, rows: int) -> list[Constraint]:
        return [replace(self, rank=rank) for rank in _counts(min(_matrices(correlations, self.shape).shape[1:]))]

    def project(self, coefficients: Array, step: float | Array = 1.0) -> Array:
        rank = _chosen(self.rank)
        return _on_singular_values(
            coefficients, self.shape, lambda values: values * (np.arange(values.shape[1]) < rank)
        )


@dataclass(frozen=True)
class Penalty(Constraint):
    """Minimise half the mean squared error plus `weight` times a norm: "l1", "l0" or "nuclear".

    `shape` is as in `LowRank`, for the nuclear norm.
    """

    norm: str = "l1"
    weight: float | None = None
    shape: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        if self.norm not in PENALTIES:
            raise unknown_name("norm", str(self.norm), PENALTIES)
        weight = None if self.weight is None else as_positive(self.weight, "weight")
        assign(self, weight=weight, shape=_shape(self.shape))

    @property
    def is_entrywise(self) -> bool:
        return self.norm != "nuclear"

    @property
    def is_open(self) -> bool:
        return self.weight is None

    def candidates(self, correlations: Array, scales: Array, rows: int) -> list[Constraint]:
        if self.norm == "nuclear":
            largest = np.linalg.svd(_matrices(correlations, self.shape), compute_uv=False).max()
        else:
            largest = np.abs(correlations).max() if self.norm == "l1" else np.square(correlations / scales).max() / 2
        return [replace(self, weight=(largest or 1.0) * 0.7**power) for power in range(30)]

    def project(self, coefficients: Array, step: float | Array = 1.0) -> Array:
        level = _chosen(self.weight) * step
        if self.norm == "nuclear":
            return _on_singular_values(coefficients, self.shape, lambda values: _shrink(values, level))
        return _shrink(coefficients, level) if self.norm == "l1" else coefficients * (coefficients**2 > 2 * level)

    def cost(self, coefficients: Array) -> float:
        if self.norm == "nuclear":
            coefficients = np.linalg.svd(_matrices(coefficients, self.shape), compute_uv=False)
        return _chosen(self.weight) * float(np.sum(coefficients != 0 if self.norm == "l0" else np.abs(coefficients)))


@dataclass(frozen=True)
class Projection(Constraint):
    """The set onto which `function` projects one target's coefficients, given and returned as a vector."""

    function: UserFunction

    def __repr__(self) -> str:
        return "Projection"

    def project(self, coefficients: Array, step: float | Array = 1.0) -> Array:
        projected = as_floats([self.function(row.copy()) for row in coefficients], "The projection's result")
        if projected.shape != coefficients.shape or not np.isfinite(projected).all():
            raise InputError(
                f"The projection returned shape {projected.shape[1:]}; it must return {coefficients.shape[1]} finite "
                "numbers, one for each coefficient."
            )
        return projected


def as_constraint(value: object) -> Constraint | None:
    """A constraint, from one, from a projecting function or from None."""
    if value is None or isinstance(value, Constraint):
        return value
    if callable(value) and not isinstance(value, type):
        return Projection(UserFunction.of(value, "projection"))
    raise InputError(f"Got {value!r} as the constraint; give one such as Sparse(5), or a function that projects.")


def _chosen(level: Level | None) -> Level:
    if level is None:
        raise InputError("This constraint has no level yet. Give it one, or let a fit choose it.")
    return level


def _counts(most: int) -> list[int]:
    """Every count up to 10, and then steps of about a tenth."""
    most = max(most, 1)
    return np.unique(np.geomspace(1, most, int(10 * np.log(most)) + 2).round()).astype(int).tolist()


def _shrink(values: Array, level: float | Array) -> Array:
    return values - np.clip(values, -level, level)


def _shape(shape: tuple[int, int] | None) -> tuple[int, ...] | None:
    if shape is not None and np.shape(shape) != (2,):
        raise InputError(f"shape is {shape!r}; it must be (rows, columns).")
    return None if shape is None else tuple(as_count(size, "shape", 1) for size in shape)


def _matrices(coefficients: Array, shape: tuple[int, int] | None) -> Array:
    """The stack of matrices whose rank is meant."""
    targets, features = coefficients.shape
    if shape is None and targets > 1:
        return coefficients[None]
    rows, columns = shape or (round(features**0.5),) * 2
    if rows * columns != features:
        raise InputError(
            f"{features} features do not fill a {rows} by {columns} matrix. Give shape=(rows, columns) to match."
        )
    return coefficients.reshape(targets, rows, columns)


def _on_singular_values(coefficients: Array, shape: tuple[int, int] | None, change: Callable[[Array], Array]) -> Array:
    left, values, right = np.linalg.svd(_matrices(coefficients, shape), full_matrices=False)
    return (left * change(values)[:, None] @ right).reshape(coefficients.shape)
