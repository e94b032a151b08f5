"""Ways to take the rows of a long log piece by piece."""

import numpy as np

from certidyn.data.arrays import Array

STRETCH = 512


def cache_spans(samples: int, series: int) -> list[slice]:
    """Stretches of the samples so short that a few arrays of so many `series` stay in cache.

    Past 10,000 samples, a dot product would wake the threads of BLAS, which costs more than it gains.
    """
    size = min(max(32_768 // max(series, 1), 512), 8176)
    return [slice(first, min(first + size, samples)) for first in range(0, samples, size)]


def spread_stretches(rows: int, wanted: int) -> Array:
    """About so many of the rows, in stretches that are spread evenly over them: (stretches, rows of each)."""
    return np.linspace(0, rows - STRETCH, wanted // STRETCH, dtype=int)[:, None] + np.arange(STRETCH)
