"""Compiled passes over tall tables, which have one contiguous row per quantity. Import this module where it is used."""

from typing import Any

import numba
from numba import uint64

from certidyn.data.arrays import Array

TILE = 512  # samples in double precision that are taken at a time, while they are in cache
SUMMING = {"reassoc", "contract", "nsz"}


_SIGNAL = numba.types.Array(numba.float64, 2, "A", readonly=True)  # one compilation serves every layout


@numba.njit((_SIGNAL, numba.intp[:, ::1], numba.float64[:, ::1]), cache=True, nogil=True)
def copy_lagged(signal: Array, picks: Array, series: Array) -> None:
    """For each pick (channel, first, row), fill that row with the channel from sample `first` on."""
    count = series.shape[1]
    for pick in range(len(picks)):
        if picks[pick, 0] >= signal.shape[1] or not 0 <= picks[pick, 1] <= len(signal) - count:
            raise IndexError("A term lies outside its signal.")
    for start in range(0, count, TILE // 2):
        for pick in range(len(picks)):
            channel, first, row = uint64(picks[pick, 0]), uint64(picks[pick, 1]), uint64(picks[pick, 2])
            for t in range(uint64(start), uint64(min(start + TILE // 2, count))):
                series[row, t] = signal[t + first, channel]


@numba.njit(cache=True, nogil=True, fastmath=SUMMING)
def add_narrow_products(series: Array, blocks: Array, edges: Array, totals: Array) -> None:
    """`products.add_products` for few series, on which BLAS is slow. Squares of 4 by 4 sums stay in registers.

    With BLAS in its place, a long fit with 7 to 18 terms takes a quarter to two fifths longer.
    """
    tile = TILE * 8 // series.itemsize
    for span in range(len(totals)):
        total = totals[span]
        first, last = edges[span], edges[span + 1]
        for start in range(first, last, tile):
            times = uint64(start), uint64(min(start + tile, last))
            for block in range(len(blocks)):
                top, bottom, left, right = blocks[block, 0], blocks[block, 1], blocks[block, 2], blocks[block, 3]
                for i in range(top, bottom, 4):
                    for j in range(left, min(right, i + 1), 4):
                        sums = _square(series, _four(i, bottom), _four(j, right), times)
                        for k in range(min(4, bottom - i)):
                            for m in range(min(4, right - j)):
                                total[i + k, j + m] += sums[4 * k + m]
        for block in range(len(blocks)):
            if blocks[block, 0] == blocks[block, 2]:
                for i in range(blocks[block, 0], blocks[block, 1]):
                    for j in range(blocks[block, 0], i):
                        total[j, i] = total[i, j]


@numba.njit(inline="always")
def _four(first: int, end: int) -> tuple[Any, ...]:
    return (
        uint64(first),
        uint64(min(first + 1, end - 1)),
        uint64(min(first + 2, end - 1)),
        uint64(min(first + 3, end - 1)),
    )


@numba.njit(inline="always")
def _square(
    series: Array, rows: tuple[Any, ...], columns: tuple[Any, ...], times: tuple[Any, ...]
) -> tuple[float, ...]:
    s00 = s01 = s02 = s03 = s10 = s11 = s12 = s13 = series.dtype.type(0)
    s20 = s21 = s22 = s23 = s30 = s31 = s32 = s33 = series.dtype.type(0)
    for t in range(times[0], times[1]):
        a, b, c, d = series[rows[0], t], series[rows[1], t], series[rows[2], t], series[rows[3], t]
        p, q, r, s = series[columns[0], t], series[columns[1], t], series[columns[2], t], series[columns[3], t]
        s00, s01, s02, s03 = s00 + a * p, s01 + a * q, s02 + a * r, s03 + a * s
        s10, s11, s12, s13 = s10 + b * p, s11 + b * q, s12 + b * r, s13 + b * s
        s20, s21, s22, s23 = s20 + c * p, s21 + c * q, s22 + c * r, s23 + c * s
        s30, s31, s32, s33 = s30 + d * p, s31 + d * q, s32 + d * r, s33 + d * s
    return s00, s01, s02, s03, s10, s11, s12, s13, s20, s21, s22, s23, s30, s31, s32, s33


@numba.njit(cache=True, nogil=True)
def shift(series: Array, first: int, last: int, marks: Array, shifted: Array) -> None:
    """Write some samples less their origin, and update the `marks`: (origin, low, high, first move) of each series."""
    for row in range(len(series)):
        for start in range(0, last - first, TILE):
            origin, low, high, leaves = marks[0, row], marks[1, row], marks[2, row], False
            times = range(uint64(start), uint64(min(start + TILE, last - first)))
            for t in times:  # a minimum would not be vectorised, so this loop only asks whether there is a new one
                value = series[row, t + uint64(first)]
                shifted[row, t] = value - origin
                leaves |= (value < low) | (value > high)
            if leaves:
                for t in times:
                    low, high = min(low, series[row, t + uint64(first)]), max(high, series[row, t + uint64(first)])
                    if marks[3, row] == 0:
                        marks[3, row] = abs(shifted[row, t])
                marks[1, row], marks[2, row] = low, high


@numba.njit(cache=True, nogil=True)
def add_narrow_moments(series: Array, marks: Array, scratch: Array, block: Array, edges: Array, gram: Array) -> None:
    """`shift` and `add_narrow_products` in turn, on a tile of samples that stays in cache."""
    for first in range(0, series.shape[1], TILE):
        edges[1] = min(TILE, series.shape[1] - first)
        shift(series, first, first + edges[1], marks, scratch)
        add_narrow_products(scratch, block, edges, gram)
