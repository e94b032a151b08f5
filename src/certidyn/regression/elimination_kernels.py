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
def _remove(pivot: Array, squares: float, other: Array) -> float:
    """Take from a signal its multiple of a pivot, whose sum of `squares` is known, and return that multiple."""
    share = _dot(pivot, other) / squares
    for t in range(len(other)):
        other[t] -= share * pivot[t]
    return share


@kernel
def orthogonalise(table: Array, local: int, edges: Array) -> tuple[Array, Array]:
    """Regress the last signal on the others by modified Gram-Schmidt, in place: each ends as its own residual.

    The first `local` signals have coefficients of their own in each stretch. This returns the upper triangular R of
    the other signals' factorisation, and all the coefficients as (stretches, signals). A signal that the earlier ones
    span gets zeros everywhere.
    """
    count, stretches = len(table), len(edges)
    shares, root = np.zeros((stretches, count - 1, count)), np.zeros((count - 1 - local, count - local))
    for stretch in range(stretches + 1):
        is_local = stretch < stretches
        first, last = (edges[stretch, 0], edges[stretch, 1]) if is_local else (0, table.shape[1])
        removed = np.zeros(count)
        for i in range(0 if is_local else local, local if is_local else count - 1):
            pivot = table[i, first:last]
            squares = _dot(pivot, pivot)
            if not squares > DEPENDENT * removed[i] + 1e-40:
                pivot[:] = 0
                continue
            for j in range(i, count):
                share = _remove(pivot, squares, table[j, first:last]) if j > i else 1.0
                removed[j] += share * share * squares
                if is_local:
                    shares[stretch, i, j] = share
                else:
                    shares[:, i, j] = share
                    root[i - local, j - local] = share * math.sqrt(squares)
    coefficients = np.zeros((stretches, count - 1))
    for stretch in range(stretches):
        for i in range(count - 2, -1, -1):
            total = shares[stretch, i, count - 1]
            for j in range(i + 1, count - 1):
                total -= shares[stretch, i, j] * coefficients[stretch, j]
            coefficients[stretch, i] = total
    return root, coefficients


def eliminate(table: Array, local: int, edges: Array) -> tuple[Array, Array]:
    """`orthogonalise`, with the coefficients of the shared signals alone."""
    root, coefficients = orthogonalise(table, local, edges)
    return root, coefficients[0, local:]


@kernel
def project(basis: Array, local: int, edges: Array, table: Array) -> Array:
    """Take from each signal, in place, what an orthogonalised `basis` spans.

    This returns each signal's coordinates along the unit vectors of the shared part, as (signals, shared).
    """
    coordinates = np.zeros((len(table), len(basis) - local))
    for i in range(len(basis)):
        for stretch in range(len(edges) if i < local else 1):
            first, last = (edges[stretch, 0], edges[stretch, 1]) if i < local else (0, table.shape[1])
            pivot = basis[i, first:last]
            squares = _dot(pivot, pivot)
            for j in range(len(table) if squares else 0):
                share = _remove(pivot, squares, table[j, first:last])
                if i >= local:
                    coordinates[j, i - local] = share * math.sqrt(squares)
    return coordinates


@kernel
def add_combination(table: Array, coefficients: Array, edges: Array, total: Array) -> None:
    """Add to `total` the signals times their `coefficients`, which are (stretches, signals)."""
    for stretch in range(len(edges)):
        own = total[edges[stretch, 0] : edges[stretch, 1]]
        for i in range(len(table)):
            signal, coefficient = table[i, edges[stretch, 0] : edges[stretch, 1]], coefficients[stretch, i]
            for t in range(len(own)):
                own[t] += coefficient * signal[t]
