"""Large-sample bounds: the wider of the classical one and one that survives correlated or uneven residuals."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from certidyn.data.arrays import Array, Frozen
from certidyn.guarantees.checks.evidence import MOST_BATCHES, Evidence
from certidyn.guarantees.ellipsoid import Ellipsoid, EllipsoidSet, Piece, spectral_norm
from certidyn.guarantees.noise import padded_root
from certidyn.regression.layout import Layout
from certidyn.regression.least_squares import Solution, assemble, target_map
from certidyn.regression.solvers.predictor import Linearisation, left_out
from certidyn.regression.statistics import column_norms

ORTHOGONAL_RUN = 100
MOST_COMPACTED = 1000  # weights


@dataclass(frozen=True, eq=False)
class Law:
    """A Gaussian error of the coefficients: left G right' on the targets of each of `factors`, plus a sum of `moves`.

    `moves` is (any, targets, terms). `freedom` is that of the estimate of this law.
    """

    factors: tuple[tuple[Array, Array, Array], ...]
    moves: Array
    freedom: int

    @property
    def size(self) -> int:
        """The number of standard Gaussian weights that make one error."""
        return sum(self._sizes)

    @property
    def _sizes(self) -> list[int]:
        return [len(self.moves), *(left.shape[1] * right.shape[1] for _, left, right in self.factors)]

    def compact(self) -> "Law":
        """The same law on independent weights, so that each changes the coefficients in a way of its own."""
        if self.size > MOST_COMPACTED:
            return self
        moves = self.errors(np.eye(self.size)).reshape(self.size, -1)
        mixing, sizes, _ = np.linalg.svd(moves / (column_norms(moves) + 1e-300), full_matrices=False)
        kept = mixing[:, sizes > 1e-12 * sizes[0]]
        return Law((), (kept.T @ moves).reshape(-1, *self.moves.shape[1:]), self.freedom) if kept.size else self

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        return self.errors(np.hstack([even_weights(rng, count, size) for size in self._sizes]))

    def errors(self, weights: Array) -> Array:
        """The error for each vector of weights, which lie along the last axis."""
        stack, first, shape = weights.shape[:-1], len(self.moves), self.moves.shape[1:]
        errors = (weights[..., :first] @ self.moves.reshape(first, math.prod(shape))).reshape(*stack, *shape)
        for targets, left, right in self.factors:
            last = first + left.shape[1] * right.shape[1]
            own = weights[..., first:last].reshape(*stack, left.shape[1], right.shape[1])
            errors[..., targets, :] += left @ own @ right.T
            first = last
        return errors


@dataclass(frozen=True, eq=False)
class Spread(Frozen):
    """Two Gaussian laws for the error of `estimate`. Every bound is the wider of the two.

    The classical law is left G right' on each piece, for G standard Gaussian. The robust law is a sum of
    `deviations` with standard Gaussian weights, where deviation b is the change in the estimate when batch b of
    the rows is left out (a block jackknife). `freedom` is that of the classical noise estimate.
    """

    estimate: Array
    classical: tuple[Piece, ...]
    deviations: Array
    freedom: int
    confidence: float

    @classmethod
    def of_deviations(
        cls, estimate: Array, deviations: Array, freedom: int, confidence: float, classical: tuple[Piece, ...] = ()
    ) -> "Spread":
        """The spread whose error is a Gaussian sum of `deviations`.

        Their number stands for their degrees of freedom, so a short list is filled up with zeros.
        """
        idle = np.zeros((max(min(freedom, 2 * MOST_BATCHES) - len(deviations), 0), *estimate.shape))
        return cls(estimate, classical, np.concatenate([deviations, idle]), freedom, confidence)

    @classmethod
    def of_parameters(cls, theta: Array, sums: Linearisation, freedom: int, confidence: float) -> "Spread":
        """The spread of a flat `theta`, as one row. Sums over several batches give the robust law too."""
        estimate = theta[None].copy()
        classical = Piece(np.zeros(1, int), (Ellipsoid(estimate, np.ones((1, 1)), sums.inverse_root.T.copy(), 1.0),))
        deviations = sums.jackknife()[:, None] if len(sums.batches) > 1 else np.empty((0, *estimate.shape))
        return cls(estimate, (classical,), deviations, freedom, confidence)

    @cached_property
    def laws(self) -> list[Law]:
        """The classical law and the robust one, as far as there are any."""
        factors = tuple((one.targets, one.ellipsoids[0].left, one.ellipsoids[0].right) for one in self.classical)
        classical = Law(factors, self.deviations[:0], self.freedom)
        if not len(self.deviations):
            return [classical]
        robust = Law((), self.deviations, max(len(self.deviations) - 1, 1))
        return [classical, robust] if factors else [robust]

    @cached_property
    def wider_law(self) -> Law:
        """One law for draws: the wider on average over the coefficients.

        Few batches span few directions, so the robust law keeps a share of the classical one, which fades as the two
        part.
        """
        if len(self.laws) == 1:
            return self.laws[0].compact() if len(self.deviations) else self.laws[0]
        classical, robust = self.laws
        errors = self.standard_errors
        ratio = float(np.mean(np.square(self.deviations[:, errors > 0] / errors[errors > 0]).sum(axis=0)))
        if not ratio > 1:
            return classical
        factors = tuple((targets, left / ratio, right) for targets, left, right in classical.factors)
        return Law(factors, math.sqrt(1 - ratio**-3) * robust.moves, robust.freedom).compact()

    @cached_property
    def standard_errors(self) -> Array:
        """Those of the classical law, or of the deviations where they are the only law."""
        errors = np.linalg.norm(self.deviations, axis=0) * (not self.classical)
        for piece in self.classical:
            errors[piece.targets] = piece.ellipsoids[0].half_widths()
        return errors

    @cached_property
    def fixed_draws(self) -> list[tuple[Array, int]]:
        """Draws from each law, with its degrees of freedom. The seed is fixed, so that bounds repeat."""
        draws = self.draws(int(np.clip(200_000 // self.estimate.size, 24, 1000)), np.random.default_rng(0))
        return [(errors, law.freedom) for errors, law in zip(draws, self.laws, strict=True)]

    def scaled(self, factor: float) -> "Spread":
        """The spread of errors that are `factor` times as large."""
        pieces = [
            Piece(piece.targets, tuple(replace(law, right=factor * law.right) for law in piece.ellipsoids))
            for piece in self.classical
        ]
        return replace(self, classical=tuple(pieces), deviations=factor * self.deviations)

    def mapped(self, matrix: Array) -> "Spread":
        """The spread of estimate @ matrix."""
        pieces = [
            Piece(piece.targets, (replace(law, centre=law.centre @ matrix, right=matrix.T @ law.right),))
            for piece in self.classical
            for law in piece.ellipsoids
        ]
        return replace(
            self, estimate=self.estimate @ matrix, classical=tuple(pieces), deviations=self.deviations @ matrix
        )

    def draws(self, count: int, rng: np.random.Generator) -> list[Array]:
        """A stack of `count` errors from each law."""
        return [law.draws(count, rng) for law in self.laws]

    def classical_set(self, size: float) -> EllipsoidSet:
        """The ellipsoids that reach `size` classical standard errors in every direction."""
        return EllipsoidSet(self.estimate, self.scaled(size).classical)

    def bound(self, size: Callable[[Array], Array]) -> float:
        """An upper bound on a norm of the error. `size` gives that norm for each of a stack of errors."""
        level = min(self.confidence, 0.95)
        return max(
            float(np.quantile(size(errors), level)) * student_stretch(freedom, self.confidence, level)
            for errors, freedom in self.fixed_draws
        )

    def radius(self, terms: Array, scales: tuple[Array, Array] | None = None) -> float:
        """A bound on the spectral norm of the error in some columns, optionally in units for targets and terms."""
        units = 1.0 if scales is None else scales[1][terms] / scales[0][:, None]
        return self.bound(lambda errors: spectral_norm(errors[:, :, terms] * units))

    def entry_bounds(self) -> tuple[Array, Array]:
        """Lower and upper bounds that hold for all entries at once."""
        scale = np.max([errors.std(axis=0) for errors, _ in self.fixed_draws], axis=0)
        divisor = np.where(scale > 0, scale, 1)
        width = scale * self.bound(lambda errors: np.abs(errors / divisor).max(axis=(1, 2)))
        return self.estimate - width, self.estimate + width

    def as_ellipsoids(self) -> tuple[EllipsoidSet, float]:
        """Ellipsoids of the classical shape that hold the error, and the square of their size in standard errors."""
        laws = [(piece.targets, piece.ellipsoids[0]) for piece in self.classical]
        whiteners = [(targets, _left_inverse(law.left), _left_inverse(law.right).T) for targets, law in laws]
        size = self.bound(
            lambda errors: np.max(
                [spectral_norm(left @ errors[:, rows] @ right) for rows, left, right in whiteners], axis=0
            )
        )
        return self.classical_set(size), size**2

    def ellipsoids(self) -> list[Ellipsoid]:
        """One ellipsoid over all targets that holds the error."""
        return self.as_ellipsoids()[0].ellipsoids()


def spread_of(
    layout: Layout, solutions: list[Solution], estimate: Array, evidence: Evidence | None, confidence: float
) -> Spread:
    """The spread of a determined least-squares fit. Without `evidence`, it has the classical law alone."""
    pieces, deviations = [], []
    for group, solution in zip(layout.groups, solutions, strict=True):
        left, norm = padded_root(solution.residual_squares / solution.freedom, solution.count * solution.rounding**2)
        right = np.zeros((len(layout.terms), solution.rank))
        right[group.terms] = solution.inverse_root
        law = Ellipsoid(estimate[group.targets], left, right, norm)
        pieces.append(Piece(group.targets, (law,)))
        if evidence is None:
            deviations.append(np.empty((0, *solution.coefficients.shape)))
            continue
        back = evidence.frame.back
        terms = back[:, group.terms] @ solution.inverse_root
        residuals = back @ target_map(layout, group.targets) - back[:, group.terms] @ solution.coefficients.T
        weighted = terms.T @ evidence.batches
        changes = left_out(weighted @ terms, weighted @ residuals)
        deviations.append((solution.inverse_root @ changes).swapaxes(1, 2))
    freedom = min(solution.freedom for solution in solutions)
    return Spread(estimate, tuple(pieces), assemble(layout, deviations, np.zeros(1)), freedom, confidence)


def student_stretch(freedom: int, confidence: float, level: float) -> float:
    """Stretching a Gaussian by this turns its central `level` interval into Student's at the `confidence`."""
    return float(scipy.special.stdtrit(freedom, (1 + confidence) / 2) / scipy.special.ndtri((1 + level) / 2))


def even_weights(rng: np.random.Generator, count: int, size: int) -> Array:
    """Gaussian weights, orthogonalised in runs where they are few, which takes most of the chance out of a quantile."""
    run = min(count, ORTHOGONAL_RUN)
    if not 0 < size <= run or count % run:
        return rng.standard_normal((count, size))
    orthogonal, triangular = np.linalg.qr(rng.standard_normal((count // run, run, size)))
    signs = np.sign(triangular.diagonal(axis1=1, axis2=2))[:, None]
    return (math.sqrt(run) * orthogonal * signs).reshape(count, size)


def _left_inverse(matrix: Array) -> Array:
    scale = np.linalg.norm(matrix, axis=1)
    scale[scale == 0] = 1
    return np.linalg.pinv(matrix / scale[:, None], rtol=1e-12) / scale
