"""Compiled loops of the search for a sparse support. Import this module where it is used: Numba is slow to import."""

import numba
import numpy as np

from certidyn.data.arrays import Array

DEPENDENT = 1e-11  # a unit-norm column with a smaller square left over adds nothing
NO_GAIN = 1e-13  # of the target's sum of squares


@numba.njit(cache=True, nogil=True, fastmath={"contract", "reassoc"})
def column_sums(design: Array, origin: Array, target: Array) -> tuple[Array, Array, Array]:
    """For the columns less `origin`: their sums, sums of squares and products with `target`, in one pass."""
    rows, width = design.shape
    sums, squares, products = np.zeros(width), np.zeros(width), np.zeros(width)
    if design.strides[0] < design.strides[1]:
        for j in range(width):
            total, square, product = 0.0, 0.0, 0.0
            for i in range(rows):
                value = design[i, j] - origin[j]
                total, square, product = total + value, square + value * value, product + value * target[i]
            sums[j], squares[j], products[j] = total, square, product
        return sums, squares, products
    for i in range(rows):
        weight = target[i]
        for j in range(width):
            value = design[i, j] - origin[j]
            sums[j] += value
            squares[j] += value * value
            products[j] += value * weight
    return sums, squares, products


@numba.njit(cache=True, nogil=True, fastmath={"contract"})
def _sweep(table: Array, pivot: int, inside: Array) -> None:
    """Move a column into the fit or out of it, by the symmetric sweep operator."""
    column, inverse = table[pivot].copy(), 1 / table[pivot, pivot]
    for i in range(len(table)):
        factor = column[i] * inverse
        for j in range(len(table)):
            table[i, j] -= factor * column[j]
    for i in range(len(table)):
        table[i, pivot] = table[pivot, i] = column[i] * (-inverse if inside[pivot] else inverse)
    table[pivot, pivot] = -inverse
    inside[pivot] = not inside[pivot]


@numba.njit(cache=True, nogil=True)
def best_subset(table: Array, held: int, size: int) -> tuple[Array, Array]:
    """A support of at most `size` columns that no single exchange improves, and its coefficients.

    `table` is the Gram matrix of unit-norm columns and, last, the target; it is overwritten. The search starts from
    the first `held` columns, less the weakest of them if they are too many.
    """
    last = len(table) - 1
    inside, floor = np.zeros(last, np.bool_), NO_GAIN * table[last, last]
    for j in range(held):
        if table[j, j] > DEPENDENT:
            _sweep(table, j, inside)
    while inside.sum() > size:
        kept = np.flatnonzero(inside)
        _sweep(table, int(kept[np.argmax(table[last][kept] ** 2 / np.diag(table)[kept])]), inside)
    for _ in range(50 * size):
        best, enter, leave = floor, -1, -1
        if inside.sum() < size:
            for j in range(last):
                if not inside[j] and table[j, j] > DEPENDENT and table[last, j] ** 2 > best * table[j, j]:
                    best, enter = table[last, j] ** 2 / table[j, j], j
        else:
            for i in np.flatnonzero(inside):
                weight = -1 / table[i, i]
                loss = table[last, i] ** 2 * weight
                for j in range(last):
                    square = table[j, j] + table[i, j] ** 2 * weight
                    product = table[last, j] + table[i, j] * table[last, i] * weight
                    if not inside[j] and square > DEPENDENT and product**2 > (best + loss) * square:
                        best, enter, leave = product**2 / square - loss, j, int(i)
        if enter < 0:
            break
        if leave >= 0:
            _sweep(table, leave, inside)
        _sweep(table, enter, inside)
    for i in np.flatnonzero(inside):
        if table[last, i] ** 2 < -floor * table[i, i]:
            _sweep(table, int(i), inside)
    support = np.flatnonzero(inside)
    return support, table[last][support]
