"""Sufficient statistics of least squares that can be streamed and merged."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from certidyn.data.arrays import Array, Frozen
from certidyn.data.savable import savable
from certidyn.regression.products import gram_of

# Normal equations lose the square of the condition number, so up to here they keep nine digits.
GRAM_CONDITION_LIMIT = 3e3


@savable
@dataclass(frozen=True, eq=False)
class Statistics(Frozen):
    """All that least squares needs of a table of rows, in memory that does not grow with the rows.

    `root` is upper triangular with root' root = table' table. `low` and `high` give each column's range.
    `origin` is the first row, less its constant, where the table has one, and zero otherwise. `first_move` is the
    size of each column's first departure from the origin, or 0 while there has been none.
    """

    count: int
    root: Array
    low: Array
    high: Array
    origin: Array
    first_move: Array
    has_constant: bool

    @classmethod
    def of(cls, table: Array, has_constant: bool) -> "Statistics":
        """The statistics of a finite (rows, columns) table. With `has_constant`, column 0 holds ones."""
        count, width = table.shape
        origin = np.zeros(width)
        if not count:
            return cls(0, np.zeros((width, width)), origin + np.inf, origin - np.inf, origin, origin, has_constant)
        if has_constant:
            origin[1:] = table[0, 1:]
        shifted = table - origin if has_constant else table
        root = _triangular_root(shifted)
        root[0] += root[0, 0] * origin
        first_move = np.abs(np.where(shifted[0] != 0, shifted[0], shifted[min(1, count - 1)]))
        for column in np.flatnonzero(first_move == 0):
            first_move[column] = abs(shifted[np.argmax(shifted[:, column] != 0), column])
        return cls(count, root, table.min(axis=0), table.max(axis=0), origin, first_move, has_constant)

    def __add__(self, later: "Statistics") -> "Statistics":
        """The statistics of these rows followed by `later`'s."""
        if not later.count or not self.count:
            return self if self.count else later
        jump, stacked = np.abs(later.origin - self.origin), np.vstack([self.root, later.root])
        return Statistics(
            self.count + later.count,
            _triangular_root(stacked) if len(jump) > 64 else qr_root(stacked),
            np.minimum(self.low, later.low),
            np.maximum(self.high, later.high),
            self.origin,
            np.where(self.first_move > 0, self.first_move, np.where(jump > 0, jump, later.first_move)),
            self.has_constant,
        )

    @classmethod
    def of_chunks(cls, tables: Iterable[Array], width: int, has_constant: bool) -> "Statistics":
        """The statistics of a table that arrives in pieces."""
        return sum((cls.of(table, has_constant) for table in tables), cls.of(np.empty((0, width)), has_constant))

    @property
    def magnitude(self) -> Array:
        """The root mean square of each column."""
        return column_norms(self.root) / np.sqrt(max(self.count, 1))

    @property
    def mean(self) -> Array:
        """The mean of each column where there is a constant, and zero otherwise."""
        return self.root[0] / self.root[0, 0] if self.has_constant and self.count else np.zeros(len(self.root))

    @property
    def spread(self) -> Array:
        """The root mean square of each column about `mean`; 1 for a column that does not vary."""
        spread = column_norms(self.root[int(self.has_constant) :]) / np.sqrt(max(self.count, 1))
        varies = (self.high > self.low) if self.has_constant else spread > 0
        return np.where(varies, spread, 1.0)


def column_norms(matrix: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->j", matrix, matrix))


def qr_root(matrix: Array) -> Array:
    """The R of a Householder QR factorisation."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def _triangular_root(table: Array) -> Array:
    """The R of a QR factorisation: from the Gram matrix where that is as accurate, since it is far faster."""
    count, width = table.shape
    if count > width:
        gram = gram_of(np.asfortranarray(table).T, 0, count)
        scale = np.sqrt(gram.diagonal())
        if scale.all():
            try:
                root = np.linalg.cholesky(gram / scale / scale[:, None]).T
                if column_norms(np.linalg.inv(root)).max() < GRAM_CONDITION_LIMIT:
                    return root * scale
            except np.linalg.LinAlgError:
                pass
    root = np.zeros((width, width))
    root[: min(count, width)] = qr_root(table)
    return root
