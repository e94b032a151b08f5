"""Intervals from fair signs, which hold at every count at once. docs/proofs/random-steps.md has the proof."""

import functools

import numpy as np

from certidyn.data.arrays import Array

SHAPE = 0.35  # the boundary grows as this power of the count: below 1/2, it spends most of delta near the end


@functools.lru_cache(32)
def ranks(most: int, delta: float) -> tuple[int, ...]:
    """For each count n up to `most`, a rank j such that n fair coins show at least j heads and j tails.

    That holds for all n at once, except with probability `delta`. A rank of 0 claims nothing.
    """
    counts = np.arange(1, most + 1)

    def ranks_at(width: float) -> Array:
        return np.maximum(np.ceil((counts - width * (counts / most) ** SHAPE) / 2), 0).astype(int)

    narrow, wide = 0.0, float(most)
    for _ in range(24):
        middle = (narrow + wide) / 2
        narrow, wide = (middle, wide) if crossing_chance(ranks_at(middle)) > delta else (narrow, middle)
    return (0, *ranks_at(wide).tolist())


def crossing_chance(least: Array) -> float:
    """The exact chance that, for some n, the first n coins show fewer than `least[n - 1]` heads or tails."""
    heads = np.ones(1)
    for count, rank in enumerate(least.tolist(), 1):
        heads = np.convolve(heads, [0.5, 0.5])
        heads[:rank] = heads[count + 1 - rank :] = 0
    return float(1 - heads.sum())


def median_bounds(least: Array, most: Array, rank: int) -> tuple[Array, Array]:
    """The `rank`-th smallest of `least` and largest of `most`, along axis 0. A missing value is beyond both ends."""
    if not rank:
        return np.full(least.shape[1:], -np.inf), np.full(most.shape[1:], np.inf)
    low = np.sort(np.where(np.isnan(least), -np.inf, least), axis=0)[rank - 1]
    return low, np.sort(np.where(np.isnan(most), np.inf, most), axis=0)[-rank]
