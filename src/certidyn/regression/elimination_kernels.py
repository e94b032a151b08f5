"""Compiled least squares on a few long signals. Import this module where it is used: Numba is slow to import.

A table has one contiguous row for each signal, and `edges` holds the first and the last column, exclusive, of each
stretch of the log.
"""

import math

import numba
import numpy as np

from certidyn.data.arrays import Array

DEPENDENT = 1e-20  # the share of a column's squares below which the earlier columns are taken to span it

kernel = numba.njit(cache=True, nogil=True, fastmath={"contract", "reassoc"}, error_model="numpy")


@kernel
def _dot(left: Array, right: Array) -> float:
    total = 0.0
    for t in range(len(left)):
        total += left[t] * right[t]
    return total


@kernel
def eliminate(table: Array, local: int, edges: Array) -> tuple[Array, Array]:
    """Regress the last signal on the others, in place, by modified Gram-Schmidt. It ends as the residual.

    The first `local` signals have coefficients of their own in each stretch. For the rest, this returns the upper
    triangular R of their factorisation, and their coefficients. A signal that the earlier ones span gets zeros in both.
    """
    count = len(table)
    shared = count - 1 - local
    root, coefficients = np.zeros((shared, shared + 1)), np.zeros(shared)
    for stretch in range(len(edges) + 1):
        is_local = stretch < len(edges)
        first, last = (edges[stretch, 0], edges[stretch, 1]) if is_local else (0, table.shape[1])
        begin, end = (0, local) if is_local else (local, count - 1)
        removed = np.zeros(count)
        for i in range(begin, end):
            pivot = table[i, first:last]
            squares = _dot(pivot, pivot)
            if not squares > DEPENDENT * removed[i] + 1e-40:
                continue
            if not is_local:
                root[i - local, i - local] = math.sqrt(squares)
            for j in range(i + 1, count):
                other = table[j, first:last]
                share = _dot(pivot, other) / squares
                for t in range(last - first):
                    other[t] -= share * pivot[t]
                removed[j] += share * share * squares
                if not is_local:
                    root[i - local, j - local] = share * math.sqrt(squares)
    for i in range(shared - 1, -1, -1):
        if root[i, i]:
            total = root[i, shared]
            for j in range(i + 1, shared):
                total -= root[i, j] * coefficients[j]
            coefficients[i] = total / root[i, i]
    return root, coefficients
