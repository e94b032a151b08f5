"""The Gram matrix of some series, by whichever routine is faster for their shape."""

import numpy as np

from certidyn.data.arrays import Array

MOST_NARROW_SERIES = 192
FEWEST_TALL_SAMPLES = 2048


def gram_of(series: Array, first: int, last: int) -> Array:
    """S S' for S = series[:, first:last], where `series` has one contiguous row per quantity."""
    if len(series) > MOST_NARROW_SERIES or last - first < FEWEST_TALL_SAMPLES:
        return series[:, first:last] @ series[:, first:last].T
    from certidyn.regression.kernels import narrow_gram

    lower = narrow_gram(series, first, last)
    return np.where(np.tri(len(lower), dtype=bool), lower, lower.T)
