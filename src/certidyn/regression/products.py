"""Sums of products of some series, by whichever routine is faster for their number."""

import itertools

from certidyn.data.arrays import Array

MOST_NARROW_SERIES = 192


def add_products(series: Array, blocks: Array, edges: Array, totals: Array) -> None:
    """Add some `blocks` of S S' to each of the `totals`, where S holds the samples of `series` between two `edges`.

    A block (top, bottom, left, right) is a square on the diagonal, or lies below it.
    """
    if totals.shape[1] <= MOST_NARROW_SERIES:
        from certidyn.regression.kernels import add_narrow_products

        add_narrow_products(series, blocks, edges, totals)
        return
    for total, (first, last) in zip(totals, itertools.pairwise(edges), strict=True):
        for top, bottom, left, right in blocks:
            total[top:bottom, left:right] += series[top:bottom, first:last] @ series[left:right, first:last].T
