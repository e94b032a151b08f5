"""The running sums from which the statistics of a table are made."""

import numpy as np

from certidyn.data.arrays import Array
from certidyn.regression.dense import cholesky_root, triangular_inverse
from certidyn.regression.products import add_products, is_narrow

# Normal equations lose the square of the condition number, so up to here they keep nine digits.
GRAM_CONDITION_LIMIT = 3e3
MOST_COPIED_ROWS = 4080


class Moments:
    """The Gram matrix of a table less its origin. `marks` holds each column's origin, low, high and first move."""

    def __init__(self, width: int, has_constant: bool) -> None:
        self.count, self.has_constant = 0, has_constant
        self.marks, self._gram, self._scratch = np.zeros((4, width)), np.zeros((1, width, width)), np.empty((0, 0))

    @property
    def origin(self) -> Array:
        return self.marks[0]

    def add(self, table: Array) -> None:
        """Take the next rows, which must be finite."""
        from certidyn.regression.kernels import TILE, add_narrow_moments, shift

        count, width = table.shape
        if not count:
            return
        if not self.count:
            if self.has_constant:
                self.origin[1:] = table[0, 1:]
            self.marks[1:3], self.marks[3] = table[0], np.abs(table[0] - self.origin)
        self.count += count
        narrow = is_narrow(width, self.count)
        if self._scratch.shape[1] < (samples := TILE if narrow else min(count, MOST_COPIED_ROWS)):
            self._scratch = np.empty((width, samples))
        block, size = np.array([[0, width] * 2]), count if narrow and table.flags.f_contiguous else MOST_COPIED_ROWS
        for first in range(0, count, size):
            series = np.ascontiguousarray(table[first : first + size].T, float)
            edges = np.array([0, series.shape[1]])
            if narrow:
                add_narrow_moments(series, self.marks, self._scratch, block, edges, self._gram)
            else:
                shift(series, 0, series.shape[1], self.marks, self._scratch)
                add_products(self._scratch, block, edges, self._gram)

    def root(self) -> Array | None:
        """The R of a QR factorisation of the table less its origin, if the Gram matrix gives it as accurately."""
        gram = self._gram[0]
        if self.count <= len(gram) or (root := cholesky_root(gram.T)) is None:
            return None
        inverse = triangular_inverse(root / np.sqrt(gram.diagonal())).T  # for columns of unit length
        return root if np.vecdot(inverse, inverse).max() < GRAM_CONDITION_LIMIT**2 else None
