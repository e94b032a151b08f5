"""Factorisations of one real matrix, straight from SciPy's LAPACK: on a small one, NumPy's checks outlast the work.

Without them a fit of 1,000 rows takes over a third longer.

NumPy and SciPy each bring a BLAS whose idle threads spin, so that taking turns between them is many times slower than
keeping to one. A large matrix therefore goes to NumPy where that has the routine, and otherwise stays on one thread.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from certidyn.data.arrays import Array
from certidyn.regression.threads import shared_blas

MOST_SMALL_ENTRIES = 32 * 32


def cholesky_root(gram: Array) -> Array | None:
    """The upper triangular R with R'R = gram, if that is positive definite."""
    root, failure = _alone(gram, scipy.linalg.lapack.dpotrf, gram)
    return None if failure else root


def triangular_inverse(root: Array) -> Array:
    """The inverse of an upper triangular matrix with no zero on its diagonal."""
    return _alone(root, scipy.linalg.lapack.dtrtri, root)[0]


def triangular_solve(root: Array, right: Array) -> Array:
    """X with root X = right, for an upper triangular matrix with no zero on its diagonal."""
    return _alone(root if root.size > right.size else right, scipy.linalg.blas.dtrsm, 1.0, root, right)


def stacked_root(first: Array, second: Array) -> Array:
    """The R of a QR factorisation of one square upper triangular matrix above another."""
    return _alone(first, scipy.linalg.lapack.dtpqrt, len(first), min(len(first), 16), first, second)[0]


def pivots(matrix: Array) -> Array:
    """The size of each column's part that is at right angles to those before it, for a matrix that is not wide."""
    return np.abs(_alone(matrix, scipy.linalg.lapack.dgeqrf, matrix)[0].diagonal())


def range_inverse_root(gram: Array, floor: float) -> Array:
    """F with F F' the inverse of a Gram matrix on the directions in which it exceeds `floor`."""
    if gram.size and (root := cholesky_root(gram)) is not None:
        inverse = triangular_inverse(root)
        if np.vdot(inverse.T, inverse.T) * floor < 1:  # the trace of the inverse bounds its largest eigenvalue
            return inverse
    values, vectors = np.linalg.eigh(gram)
    return vectors[:, values > floor] / np.sqrt(values[values > floor])


def _alone(largest: Array, routine: Callable[..., Any], *arguments: object) -> Any:
    if largest.size <= MOST_SMALL_ENTRIES:
        return routine(*arguments)
    with shared_blas(sys.maxsize):
        return routine(*arguments)
