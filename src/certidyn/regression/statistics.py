"""Sufficient statistics of least squares that can be streamed and merged."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from certidyn.data.arrays import Array, Frozen
from certidyn.regression.dense import stacked_root
from certidyn.regression.moments import Moments
from certidyn.regression.spans import joined_tables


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
        return cls.side_by_side(lambda: [[table]], 1, table.shape[1], has_constant)[0]

    @classmethod
    def empty(cls, width: int, has_constant: bool) -> "Statistics":
        zero = np.zeros(width)
        return cls(0, np.zeros((width, width)), zero + np.inf, zero - np.inf, zero, zero, has_constant)

    @classmethod
    def side_by_side(
        cls, pieces: Callable[[], Iterable[Sequence[Array]]], number: int, width: int, has_constant: bool
    ) -> "list[Statistics]":
        """The statistics of a `number` of tables, of which each item of `pieces()` holds the next rows.

        The roots come from the Gram matrices, which is fast. Where that is less accurate than QR, `pieces` is called
        once more.
        """
        sums = [Moments(width, has_constant) for _ in range(number)]
        for tables in pieces():
            for moments, table in zip(sums, tables, strict=True):
                moments.add(table)
        roots = [moments.root() for moments in sums]
        if due := {index: own.count for index, own in enumerate(sums) if own.count and roots[index] is None}:
            for tables in pieces():
                for index in [index for index in due if len(tables[index])]:
                    root, earlier = _square_root(tables[index] - sums[index].origin), roots[index]
                    roots[index] = root if earlier is None else stacked_root(earlier, root)
                    due[index] -= len(tables[index])
                if not any(due.values()):
                    break
        return [cls._of_moments(moments, root) for moments, root in zip(sums, roots, strict=True)]

    @classmethod
    def _of_moments(cls, moments: Moments, root: Array | None) -> "Statistics":
        origin, low, high, first_move = moments.marks
        if root is None:
            return cls.empty(len(origin), moments.has_constant)
        root[0] += root[0, 0] * origin
        return cls(moments.count, root, low, high, origin, first_move, moments.has_constant)

    def __add__(self, later: "Statistics") -> "Statistics":
        """The statistics of these rows followed by `later`'s."""
        if not later.count or not self.count:
            return self if self.count else later
        jump = np.abs(later.origin - self.origin)
        return Statistics(
            self.count + later.count,
            stacked_root(self.root, later.root),
            np.minimum(self.low, later.low),
            np.maximum(self.high, later.high),
            self.origin,
            np.where(self.first_move > 0, self.first_move, np.where(jump > 0, jump, later.first_move)),
            self.has_constant,
        )

    @classmethod
    def of_chunks(cls, tables: Callable[[], Iterable[Array]], width: int, has_constant: bool) -> "Statistics":
        """The statistics of a table that arrives in pieces, each time that `tables` is called."""
        return cls.side_by_side(lambda: zip(tables()), 1, width, has_constant)[0]

    @classmethod
    def of_columns(cls, columns: Sequence[Array], has_constant: bool) -> "Statistics":
        """The statistics of the table whose `columns`, each (rows, any), stand side by side."""
        width = sum(column.shape[1] for column in columns)
        return cls.of_chunks(lambda: joined_tables(columns, range(len(columns[0]))), width, has_constant)

    @cached_property
    def magnitude(self) -> Array:
        """The root mean square of each column."""
        return column_norms(self.root) / math.sqrt(max(self.count, 1))

    @property
    def mean(self) -> Array:
        """The mean of each column where there is a constant, and zero otherwise."""
        return self.root[0] / self.root[0, 0] if self.has_constant and self.count else np.zeros(len(self.root))

    @cached_property
    def spread(self) -> Array:
        """The root mean square of each column about `mean`; 1 for a column that does not vary."""
        spread = column_norms(self.root[int(self.has_constant) :]) / math.sqrt(max(self.count, 1))
        varies = (self.high > self.low) if self.has_constant else spread > 0
        return np.where(varies, spread, 1.0)


def column_squares(matrix: Array) -> Array:
    """The sum of squares of each column. `einsum` starts more slowly, but keeps to the order in memory."""
    return np.vecdot(matrix.T, matrix.T) if len(matrix) < 256 else np.einsum("ij,ij->j", matrix, matrix)


def column_norms(matrix: Array) -> Array:
    return np.sqrt(column_squares(matrix))


def qr_root(matrix: Array) -> Array:
    """The R of a Householder QR factorisation."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def _square_root(table: Array) -> Array:
    """`qr_root`, with rows of zeros where the table has fewer rows than columns."""
    root = np.zeros((table.shape[1],) * 2)
    root[: min(table.shape)] = qr_root(table)
    return root
