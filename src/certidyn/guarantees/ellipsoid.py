"""Matrix ellipsoids, and confidence sets that are intersections of them."""

import math
from dataclasses import dataclass

import numpy as np

from certidyn.data.arrays import Array, Frozen


def spectral_norm(matrices: Array) -> Array:
    """The largest singular value of a matrix, or of each in a stack; 0 for an empty one."""
    if not matrices.size:
        return np.zeros(matrices.shape[:-2])
    wide = matrices if matrices.shape[-2] <= matrices.shape[-1] else matrices.swapaxes(-1, -2)
    return np.sqrt(np.linalg.eigvalsh(wide @ wide.conj().swapaxes(-1, -2))[..., -1])


@dataclass(frozen=True, eq=False)
class Ellipsoid(Frozen):
    """The matrices centre + left D right', for all D of spectral norm at most 1.

    `centre` is (targets, terms), `left` is (targets, any) and `right` is (terms, any). The truth also lies in
    such a set whose left factor has norm at most `left_norm`, which may be less than the norm of `left`.
    """

    centre: Array
    left: Array
    right: Array
    left_norm: float

    def radius(self, estimate: Array, terms: Array, scales: tuple[Array, Array] | None = None) -> float:
        """A bound on the spectral norm of (truth - estimate)[:, terms].

        `scales` holds a unit for each target and each term, in which the error is then measured.
        """
        shift, right, left_norm = (self.centre - estimate).take(terms, 1), self.right.take(terms, 0), self.left_norm
        if scales is not None:
            shift = shift * scales[1][terms] / scales[0][:, None]
            right = right * scales[1][terms, None]
            left_norm = float(spectral_norm(self.left / scales[0][:, None]))
        reach, distance = left_norm * float(spectral_norm(right)), float(spectral_norm(shift)) if shift.any() else 0
        if not reach or not distance:
            return reach + distance
        # For every unit v, (|shift v| + left_norm |right' v|)^2 is at most this weighted sum of squares.
        stacked = np.concatenate([shift / math.sqrt(distance), right.T * (left_norm / math.sqrt(reach))])
        return math.sqrt(reach + distance) * float(spectral_norm(stacked))

    def half_widths(self) -> Array:
        """How far each entry can be from the centre."""
        rows = np.minimum(np.linalg.norm(self.left, axis=1), self.left_norm)
        return np.outer(rows, np.linalg.norm(self.right, axis=1))


@dataclass(frozen=True, eq=False)
class Piece(Frozen):
    """Ellipsoids that all hold the coefficients of the same `targets`."""

    targets: Array
    ellipsoids: tuple[Ellipsoid, ...]


@dataclass(frozen=True, eq=False)
class EllipsoidSet(Frozen):
    """A confidence set around `estimate`: the truth lies in every ellipsoid of every piece at once.

    Targets that are in no piece have only known coefficients.
    """

    estimate: Array
    pieces: tuple[Piece, ...]

    def radius(self, terms: Array, scales: tuple[Array, Array] | None = None) -> float:
        """A bound on the spectral norm of the error in some columns; see `Ellipsoid.radius`."""
        radii = []
        for piece in self.pieces:
            units = None if scales is None else (scales[0][piece.targets], scales[1])
            radii.append(min(one.radius(self.estimate[piece.targets], terms, units) for one in piece.ellipsoids))
        return math.hypot(*radii)

    def entry_bounds(self) -> tuple[Array, Array]:
        """Lower and upper bounds that hold for all entries at once."""
        low, high = self.estimate.copy(), self.estimate.copy()
        for piece in self.pieces:
            centres = np.array([one.centre for one in piece.ellipsoids])
            widths = np.array([one.half_widths() for one in piece.ellipsoids])
            low[piece.targets] = (centres - widths).max(axis=0)
            high[piece.targets] = (centres + widths).min(axis=0)
        return np.minimum(low, self.estimate), np.maximum(high, self.estimate)

    def ellipsoids(self) -> list[Ellipsoid]:
        """Ellipsoids over all targets, each of which holds the whole set."""
        count = max(len(piece.ellipsoids) for piece in self.pieces)
        return [self._joint(index) for index in range(count)]

    def _joint(self, index: int) -> Ellipsoid:
        """Piece g's error is left_g D_g right_g', and diag(D_g) is again a matrix of norm at most 1."""
        centre, lefts, rights = self.estimate.copy(), [], []
        for piece in self.pieces:
            one = piece.ellipsoids[min(index, len(piece.ellipsoids) - 1)]
            centre[piece.targets] = one.centre
            lefts.append(np.eye(len(centre))[:, piece.targets] @ one.left)
            rights.append(one.right)
        left = np.hstack(lefts)
        return Ellipsoid(centre, left, np.hstack(rights), float(spectral_norm(left)))
