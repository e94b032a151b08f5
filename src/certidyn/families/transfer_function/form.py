"""The forms among which a transfer-function fit chooses, for one output, and the numbers that fill them in."""

import cmath
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from certidyn.data.arrays import Array
from certidyn.systems.disturbance import DisturbanceForm, from_roots


class PathForm(NamedTuple):
    """N(s) exp(-delay s) / (s^integrators D(s)) from one input, where D has degree `poles` and N degree `zeros`.

    Only an `unstable` path may have poles that grow. An `idle` one keeps the dynamics that it is given and fits its
    gain alone: it stands for an input that shows no effect.
    """

    poles: int
    zeros: int = 0
    integrators: int = 0
    unstable: bool = False
    idle: bool = False

    @property
    def states(self) -> int:
        return self.poles + self.integrators

    @property
    def is_direct(self) -> bool:
        return self.zeros == self.states


class Start(IntEnum):
    """How each stretch of a log begins: at rest on its first inputs, at rest on unknown others, or in any state."""

    AT_REST = 0
    STEPPED = 1
    MOVING = 2

    def unknowns(self, path: PathForm) -> int:
        """How many numbers a path needs for it in each stretch."""
        return (0, 1, path.states + 1)[self]

    def signals(self, path: PathForm) -> int:
        """How many it is fitted with. An unknown input meets each weight, and their products are left free."""
        return (0, path.zeros + 1, path.states + 1)[self]


@dataclass(frozen=True)
class OutputForm:
    """A path from each input, the disturbance, and the start.

    Its `shape` vector holds the numbers that enter nonlinearly, with time in samples: for each path the coefficients of
    s, s^2 and so on in D, whose constant is 1, and then the delay; and last the values of the noise. Its `weights`
    enter linearly: for each path the coefficients of N from the constant up, and last the offset.
    """

    paths: tuple[PathForm, ...]
    noise: DisturbanceForm
    start: Start = Start.AT_REST

    @cached_property
    def spans(self) -> tuple[slice, ...]:
        """Where each path, and then the noise, stands in a shape."""
        return _spans([*(path.poles + 1 for path in self.paths), self.noise.size])

    @cached_property
    def weight_spans(self) -> tuple[slice, ...]:
        """Where each path, and then the offset, stands in the weights."""
        return _spans([*(path.zeros + 1 for path in self.paths), 1])

    @cached_property
    def integrators(self) -> int:
        return max(path.integrators for path in self.paths)

    @cached_property
    def size(self) -> int:
        """How many numbers the data must determine. An integrator adds one: the input at which it is in balance."""
        own = sum(1 if path.idle else path.poles + path.zeros + 2 - path.is_direct for path in self.paths)
        return own + self.noise.unknowns + 1 + self.integrators

    def with_path(self, index: int, path: PathForm) -> "OutputForm":
        return replace(self, paths=(*self.paths[:index], path, *self.paths[index + 1 :]))

    def spliced(self, shape: Array, index: int, values: Sequence[float] | Array) -> Array:
        """A shape of this form, with other values for one path or, at index -1, for the noise."""
        span = self.spans[index]
        return np.concatenate([shape[: span.start], values, shape[span.stop :]])


def lags_of(denominator: Array) -> Array:
    """The T of each factor T s + 1 of D, largest in modulus first. A resonance has a complex pair."""
    if len(denominator) < 2:
        return np.array(denominator)
    if len(denominator) == 2 and denominator[1]:
        half, product = denominator[0] / 2, denominator[1]
        gap = cmath.sqrt(half * half - product)
        larger = half + (gap if half >= 0 else -gap)
        return np.array([larger, larger.conjugate()] if gap.imag else [larger.real, product / larger.real])
    companion = np.eye(len(denominator), k=-1)
    companion[0] = -denominator
    lags = -np.linalg.eigvals(companion)
    return lags[np.argsort(-np.abs(lags), kind="stable")]


def denominator_of(lags: Sequence[complex] | Array) -> Array:
    """The inverse of `lags_of`."""
    return from_roots(-np.asarray(lags))[1:]


def is_stable(denominator: Sequence[float]) -> bool:
    """Routh's test of D."""
    upper, lower = [1.0, *denominator[1::2]], list(denominator[::2])
    while lower:
        if not lower[0] > 0:
            return False
        ratio = upper[0] / lower[0]
        upper, lower = lower, [a - ratio * b for a, b in zip(upper[1:], [*lower[1:], 0], strict=False)]
    return True


def mirroring_gain(A: Array, b: Array) -> Array:
    """The K for which A - b K has each growing pole of A mirrored in the unit circle, by Ackermann's formula.

    Under that feedback, every signal of a path has passed the all-pass filter that takes the growth out of the plant
    and of its disturbance alike.
    """
    if len(A) == 1:
        return np.asarray((A[0] - 1 / A[0]) / b if abs(A[0, 0]) > 1 else 0 * b)
    reached, product = [b], np.eye(len(A), dtype=complex)
    for pole in np.linalg.eigvals(A):
        product = product @ (A - np.eye(len(A)) * (pole if abs(pole) <= 1 else 1 / np.conj(pole)))
        reached.append(A @ reached[-1])
    return np.asarray(np.linalg.pinv(np.array(reached[:-1]))[:, -1] @ product.real)


def _spans(sizes: list[int]) -> tuple[slice, ...]:
    ends = np.cumsum([0, *sizes]).tolist()
    return tuple(map(slice, ends[:-1], ends[1:]))
