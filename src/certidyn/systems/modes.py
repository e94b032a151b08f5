"""The labels of modes, and the Markov chain that moves among them."""

import numbers
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, as_count, as_matrix
from certidyn.data.errors import InputError, unknown_name

Label: TypeAlias = int | float | str
MOST_MODES = 200


def as_labels(modes: int | Iterable[Any], name: str = "modes") -> tuple[Label, ...]:
    """Distinct labels, from a list of them or from their number."""
    if isinstance(modes, str):
        raise InputError(f"{name} is the text {modes!r}; it must be a list of labels, or the number of modes.")
    given = list(modes) if isinstance(modes, Iterable) else range(as_count(modes, name, 1))
    if len(given) > MOST_MODES:
        raise InputError(
            f"There are {len(given)} different modes; the limit is {MOST_MODES}. A mode is a label, not a measurement: "
            "group its values, or schedule the coefficients on it with Features(schedule=...)."
        )
    labels = tuple(label for label in map(_label, given) if label is not None)
    if not labels or len(set(labels)) < len(given) or len({isinstance(label, str) for label in labels}) > 1:
        raise InputError(f"{name} is {list(given)}; it must hold distinct labels, either all numbers or all text.")
    return labels


def labels_in(sequences: Iterable[Array]) -> tuple[Label, ...]:
    """The labels that occur, in sorted order."""
    found = {_label(value) for modes in sequences for value in _distinct(modes)[0]} - {None}
    if not found:
        raise InputError("Every mode in the log is missing. Give the modes, or fit Jump(hidden=2) to infer them.")
    return as_labels(sorted(found, key=lambda label: (isinstance(label, str), label)), "The log's set of modes")


def mode_indices(labels: tuple[Label, ...], modes: Array) -> Array:
    """The position of each mode among `labels`, or -1 where it is missing: NaN, None or empty text."""
    positions: dict[Label | None, int] = {label: index for index, label in enumerate(labels)}
    positions[None] = -1
    values, inverse = _distinct(modes)
    found = list(map(_label, values))
    if strangers := [label for label in found if label not in positions]:
        error = unknown_name("mode", str(strangers[0]), map(str, labels))
        raise InputError(f"{error} List every label in Jump(modes=...), as a number or as text like the log's.")
    return np.array([positions[label] for label in found], dtype=np.int64)[inverse]


def as_transition(value: ArrayLike, size: int) -> Array:
    """A matrix whose row i holds the probabilities of the mode that follows mode i."""
    matrix = as_matrix(value, "transition", size, size)
    totals = matrix.sum(axis=1, keepdims=True)
    if matrix.min() < 0 or np.abs(totals - 1).max() > 1e-6:
        raise InputError(
            f"transition must hold probabilities, with each row summing to 1; its rows sum to {totals[:, 0].tolist()} "
            f"and its least entry is {matrix.min():g}. Entry [i, j] is the chance that mode j follows mode i."
        )
    return matrix if np.abs(totals - 1).max() < 1e-12 else matrix / totals


def stationary_distribution(transition: Array) -> Array:
    """The long-run share of each mode. Where that depends on the first mode, each is taken as equally likely."""
    power = (transition + np.eye(len(transition))) / 2  # the same limit, and never periodic
    for _ in range(64):
        previous, power = power, power @ power
        power /= power.sum(axis=1, keepdims=True)
        if (np.abs(power - previous) <= 1e-15 * power + 1e-300).all():
            break
    return np.asarray(power.mean(axis=0))


def mixing_time(transition: Array, distance: float) -> float:
    """The fewest steps after which the mode is within a total variation `distance` of stationary, from any start.

    This is Definition 27 of Sattar's thesis. It is infinite for a chain that is periodic or falls into parts.
    """
    limit = stationary_distribution(transition)

    def is_far(power: Array) -> bool:
        return bool(np.abs(power - limit).sum(axis=1).max() / 2 > distance)

    squares, reached, steps = [transition], np.eye(len(transition)), 0
    if not is_far(reached):
        return 0
    while is_far(squares[-1]):
        if len(squares) > 40:
            return np.inf
        squares.append(squares[-1] @ squares[-1])
    for exponent in reversed(range(len(squares))):  # the distance never grows, so bisect
        if is_far(further := reached @ squares[exponent]):
            reached, steps = further, steps + 2**exponent
    return steps + 1


def _distinct(modes: Array) -> tuple[list[Any], Array]:
    """The different values, and the position of each mode among them."""
    if modes.dtype != object:
        if modes.dtype.kind == "i" and modes.size and 0 <= modes.min() <= modes.max() < 1024:  # no need to sort
            is_present = np.bincount(modes) > 0
            return np.flatnonzero(is_present).tolist(), (is_present.cumsum() - 1)[modes]
        values, inverse = np.unique(modes, return_inverse=True)
        return values.tolist(), inverse
    positions: dict[Label | None, int] = {}
    inverse = np.array([positions.setdefault(_label(mode), len(positions)) for mode in modes], dtype=np.int64)
    return list(positions), inverse


def _label(value: Any) -> Label | None:
    if isinstance(value, str):
        return str(value) or None
    if isinstance(value, numbers.Integral | np.bool_):
        return int(value)
    if isinstance(value, numbers.Real) and np.isfinite(float(value)):
        return int(float(value)) if float(value).is_integer() else float(value)
    return None
