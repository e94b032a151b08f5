"""The forms among which a transfer-function fit chooses, for one output, and the numbers that fill them in."""

import cmath
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from certidyn.data.arrays import Array

NOISE_STATES = 3
DIP_FREQUENCIES = np.array([2.5, 2.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.0])  # radians per sample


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


class NoiseForm(NamedTuple):
    """An ARMA disturbance with `poles` and `zeros`, summed `sums` times. Summed once, it drifts."""

    poles: int = 0
    zeros: int = 0
    sums: int = 0

    @property
    def size(self) -> int:
        return self.poles + self.zeros

    def polynomials(self, values: Sequence[float]) -> tuple[Array, Array]:
        """The denominator and the numerator in powers of 1/z, without their leading ones, from unbounded values.

        Those are the inverse hyperbolic tangents of reflection coefficients, so any values give stable roots.
        """
        sides = []
        for own, sums in ((values[: self.poles], self.sums), (values[self.poles :], 0)):
            side: list[float] = []
            for reflection in map(math.tanh, own):
                side = [*(a - reflection * b for a, b in zip(side, side[::-1], strict=True)), -reflection]
            for _ in range(sums):
                side = [a - b for a, b in zip([*side, 0], [1, *side], strict=True)]
            sides.append(np.array(side + [0.0] * (NOISE_STATES - len(side))))
        return sides[0], sides[1]

    def spectrum(self, values: Sequence[float], frequencies: Array) -> Array:
        """The power over that of the innovations, at frequencies in radians per sample."""
        poles, zeros = self.polynomials(values)
        powers = np.exp(-1j * np.outer(frequencies, np.arange(1, NOISE_STATES + 1)))
        return np.asarray(np.abs((1 + powers @ zeros) / (1 + powers @ poles)) ** 2)

    def dip(self, values: Sequence[float]) -> float:
        """The logarithm of the factor by which the spectrum falls, anywhere, below its level at fast frequencies."""
        notches = np.abs(np.angle(self.roots(values)[1] if self.zeros > 1 else []))
        frequencies = np.append(DIP_FREQUENCIES, notches).clip(1e-4)
        levels = np.log(self.spectrum(values, frequencies))
        return float(max(levels[:2].min() - levels[frequencies < DIP_FREQUENCIES[0]].min(), 0))

    def roots(self, values: Sequence[float]) -> tuple[list[complex], list[complex]]:
        """The poles, sums aside, and the zeros, with those nearest to 1 first."""
        poles, zeros = (
            sorted(np.roots(np.append(1, side[:count])) if count > 1 else -side[:count], key=lambda root: abs(1 - root))
            for side, count in zip(self._replace(sums=0).polynomials(values), self, strict=False)
        )
        return poles, zeros

    def slowed(self, values: Sequence[float], factor: int) -> Array:
        """The values of about the same disturbance, sampled `factor` times as often."""
        poles, zeros = ([z ** (1 / factor) if z.real > 0 else 0 for z in roots] for roots in self.roots(values))
        return self.values_of(poles, zeros)

    def values_of(self, poles: Sequence[complex], zeros: Sequence[complex]) -> Array:
        """The values that give these stable roots."""
        values = []
        for roots in (poles, zeros):
            side, own = from_roots(roots)[1:], []
            while len(side):
                own.append(min(max(-side[-1], -1 + 1e-9), 1 - 1e-9))
                side = (side[:-1] + own[-1] * side[:-1][::-1]) / (1 - own[-1] ** 2)
            values += own[::-1]
        return np.arctanh(values)


WHITE, DRIFT, COLOURED = NoiseForm(), NoiseForm(0, 1, 1), NoiseForm(1, 1)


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
    noise: NoiseForm
    start: Start = Start.AT_REST
    variant: int = 0  # keeps apart two minima of one form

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
        return own + self.noise.size + 1 + self.integrators

    def with_path(self, index: int, path: PathForm) -> "OutputForm":
        return replace(self, paths=(*self.paths[:index], path, *self.paths[index + 1 :]))

    def spliced(self, shape: Array, index: int, values: Sequence[float] | Array) -> Array:
        """A shape of this form, with other values for one path or, at index -1, for the noise."""
        span = self.spans[index]
        return np.concatenate([shape[: span.start], values, shape[span.stop :]])


def from_roots(roots: Sequence[complex] | Array) -> Array:
    """The product of 1 - root x, from the constant up."""
    side: list[complex] = [1.0]
    for root in roots:
        side = [a - root * b for a, b in zip([*side, 0], [0, *side], strict=True)]
    return np.real(side)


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
    reached, product = [b], np.eye(len(A), dtype=complex)
    for pole in np.linalg.eigvals(A):
        product = product @ (A - np.eye(len(A)) * (pole if abs(pole) <= 1 else 1 / np.conj(pole)))
        reached.append(A @ reached[-1])
    return np.asarray(np.linalg.pinv(np.array(reached[:-1]))[:, -1] @ product.real)


def _spans(sizes: list[int]) -> tuple[slice, ...]:
    ends = np.cumsum([0, *sizes]).tolist()
    return tuple(map(slice, ends[:-1], ends[1:]))
