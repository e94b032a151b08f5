"""Ways to take the rows of a long log piece by piece."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from certidyn.data.arrays import Array
from certidyn.regression.products import MOST_NARROW_SERIES

STRETCH = 512


def chunk_rows(width: int) -> int:
    """Few enough rows to stay in cache, and enough that the calls for each chunk cost little.

    A power of two would make the columns compete for the same cache sets.
    """
    return 16_368 if width <= 16 else 8176 if width <= MOST_NARROW_SERIES else 3056


def joined_tables(columns: Sequence[Array], rows: range) -> Iterator[Array]:
    """The chunks of some rows of the table whose `columns` stand side by side, each (rows,) or (rows, any)."""
    series = [np.atleast_2d(column.T) for column in columns]
    width = sum(map(len, series))
    for first in rows[:: chunk_rows(width)]:
        last = min(first + chunk_rows(width), rows.stop)
        yield np.concatenate([part[:, first:last] for part in series], out=np.empty((width, last - first))).T


def cache_spans(samples: int, series: int) -> list[slice]:
    """Stretches of the samples so short that a few arrays of so many `series` stay in cache.

    Past 10,000 samples, a dot product would wake the threads of BLAS, which costs more than it gains.
    """
    size = min(max(32_768 // max(series, 1), 512), 8176)
    return [slice(first, min(first + size, samples)) for first in range(0, samples, size)]


def spread_stretches(rows: int, wanted: int) -> Array:
    """About so many of the rows, in stretches that are spread evenly over them: (stretches, rows of each)."""
    return np.linspace(0, rows - STRETCH, wanted // STRETCH, dtype=int)[:, None] + np.arange(STRETCH)


def liveliest_stretches(signals: Array, length: int, count: int) -> list[int]:
    """In each of `count` equal parts of some signals, (rows, any), where the `length` rows that vary most begin.

    Rows are taken in eighths of a stretch, so that a single move comes to lie near its middle.
    """
    step, firsts = max(length // 8, 1), []
    for first, last in itertools.pairwise(np.linspace(0, len(signals), count + 1, dtype=int).tolist()):
        blocks = signals[first : last - (last - first) % step].reshape(-1, step, signals.shape[1])
        means = sliding_window_view(blocks.mean(axis=1), min(-(-length // step), len(blocks)), axis=0)
        within = sliding_window_view(blocks.var(axis=1), means.shape[2], axis=0)
        firsts.append(first + step * int(np.nan_to_num(means.var(axis=2) + within.mean(axis=2)).sum(axis=1).argmax()))
    return firsts
