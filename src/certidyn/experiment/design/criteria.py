"""How good an information matrix is."""

import math
from dataclasses import dataclass

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import unknown_name
from certidyn.regression.layout import Layout

EXPONENTS = {"E": math.inf, "A": 1.0, "D": 0.0}
RIDGE = 1e-14  # on a unit diagonal


@dataclass(frozen=True, eq=False)
class DesignCriterion:
    """A mean of the eigenvalues of the information: their minimum (E), harmonic mean (A) or geometric mean (D).

    Each group of targets has the submatrix of its unknown `terms`, whose eigenvalues count with its entry of `weights`.
    Matrices come as a stack with one per plausible system, and the values of those are averaged geometrically. The
    result is concave, and doubles when the information does.
    """

    name: str
    exponent: float
    terms: tuple[Array, ...]
    weights: tuple[float, ...]

    @classmethod
    def of(cls, name: str, layout: Layout) -> "DesignCriterion":
        if name not in EXPONENTS:
            raise unknown_name("criterion", str(name), EXPONENTS)
        groups = [(group.terms[group.terms >= layout.has_constant], len(group.targets)) for group in layout.groups]
        groups = [(terms - layout.has_constant, targets) for terms, targets in groups if len(terms)]
        total = sum(len(terms) * targets for terms, targets in groups)
        weights = tuple(count / total for _, count in groups)
        return cls(name, EXPONENTS[name], tuple(terms for terms, _ in groups), weights)

    def blocks(self, information: Array) -> list[Array]:
        size = information.shape[-1]
        return [information if len(terms) == size else information[:, terms[:, None], terms] for terms in self.terms]

    def value(self, information: Array) -> float:
        if self.exponent < math.inf:
            return math.exp(self.softened(information, self.exponent)[0])
        largest = np.max([np.linalg.eigvalsh(_inverse(block))[:, -1] for block in self.blocks(information)], axis=0)
        return math.exp(-np.log(largest).mean())

    def softened(self, information: Array, exponent: float) -> tuple[float, Array]:
        """The logarithm of the criterion and its gradient. A minimum gives way to the power mean of order -exponent.

        It works on the inverse, whose large eigenvalues stay accurate when the channels differ widely in scale.
        """
        exponent, blocks = min(exponent, self.exponent), self.blocks(information)
        inverses = [_inverse(block) for block in blocks]
        if not exponent:
            logs = sum(w * np.linalg.slogdet(block)[1] for w, block in zip(self.weights, blocks, strict=True))
            slopes = [weight * inverse for weight, inverse in zip(self.weights, inverses, strict=True)]
        else:
            spectra = [np.linalg.eigh(inverse) for inverse in inverses]
            largest = np.maximum.reduce([np.abs(values).max(axis=1, keepdims=True) for values, _ in spectra])
            total, slopes = 0.0, []
            for weight, inverse, (values, vectors) in zip(self.weights, inverses, spectra, strict=True):
                ratios = np.abs(values) / largest
                powers, sides = weight * ratios ** (exponent - 1), inverse @ vectors
                total = total + (powers * ratios).sum(axis=1, keepdims=True)
                slopes.append(sides * powers[:, None] @ sides.swapaxes(1, 2))
            logs = -np.log(largest * total ** (1 / exponent))
            slopes = [slope / (largest * total)[:, None] for slope in slopes]
        gradient = slopes[0]
        if len(slopes) > 1 or gradient.shape != information.shape:
            gradient = np.zeros(information.shape)
            for terms, slope in zip(self.terms, slopes, strict=True):
                gradient[:, terms[:, None], terms] += slope
        return float(np.sum(logs)) / len(information), gradient / len(information)

    def tangent(self, logarithm: float, gradient: Array) -> Array:
        """From what `softened` returns, a stack W such that no stack M has a criterion above the sum of W * M."""
        if self.exponent == math.inf:
            logarithm = -np.log(len(gradient) * np.einsum("sii->s", gradient)).mean()
        return math.exp(logarithm) * gradient


def _inverse(matrices: Array) -> Array:
    scale = np.sqrt(matrices.diagonal(axis1=1, axis2=2)) + 1e-140
    scale = scale[:, None] * scale[:, :, None]
    return np.linalg.inv(matrices / scale + RIDGE * np.eye(matrices.shape[1])) / scale
