"""Sums of products of some series, by whichever routine is faster for their number."""

import itertools

import numpy as np

from certidyn.data.arrays import Array

MOST_NARROW_SERIES = 192
FEWEST_NARROW_SAMPLES = 3000  # on fewer, our loop saves under a tenth of a fit, and takes seconds to compile


def is_narrow(series: int, samples: int) -> bool:
    """Whether our own loop sums the products of a table faster than BLAS."""
    return series <= MOST_NARROW_SERIES and samples >= FEWEST_NARROW_SAMPLES


@np.errstate(over="ignore", invalid="ignore")  # sums that leave floating point are refused by the caller
def add_products(series: Array, blocks: Array, edges: Array, totals: Array) -> None:
    """Add some `blocks` of S S' to each of the `totals`, where S holds the samples of `series` between two `edges`.

    A block (top, bottom, left, right) is a square on the diagonal, or lies below it.
    """
    if is_narrow(totals.shape[1], series.shape[1]):
        from certidyn.regression.kernels import add_narrow_products

        add_narrow_products(series, blocks, edges, totals)
        return
    for total, (first, last) in zip(totals, itertools.pairwise(edges.tolist()), strict=True):
        for top, bottom, left, right in blocks.tolist():
            total[top:bottom, left:right] += series[top:bottom, first:last] @ series[left:right, first:last].T
