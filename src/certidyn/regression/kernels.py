"""Compiled sums over tall, narrow tables, on which BLAS is slow. Import this module where it is used."""

import numba
import numpy as np

from certidyn.data.arrays import Array

TILE = 1024  # samples that are summed at a time, while they are in cache
SUMMING = {"reassoc", "contract", "nsz"}


@numba.njit(cache=True, nogil=True, fastmath=SUMMING)
def narrow_gram(series: Array, first: int, last: int) -> Array:
    """The lower triangle of S S', for S = series[:, first:last]. Blocks of 4 by 4 sums stay in registers."""
    top = series.shape[0] - 1
    gram = np.zeros((top + 4, top + 4))
    for start in range(first, last, TILE):
        stop = min(start + TILE, last)
        for i in range(0, top + 1, 4):
            a0, a1 = series[i, start:stop], series[min(i + 1, top), start:stop]
            a2, a3 = series[min(i + 2, top), start:stop], series[min(i + 3, top), start:stop]
            for j in range(0, i + 1, 4):
                b0, b1 = series[j, start:stop], series[min(j + 1, top), start:stop]
                b2, b3 = series[min(j + 2, top), start:stop], series[min(j + 3, top), start:stop]
                s00 = s01 = s02 = s03 = s10 = s11 = s12 = s13 = series.dtype.type(0)
                s20 = s21 = s22 = s23 = s30 = s31 = s32 = s33 = series.dtype.type(0)
                for t in range(stop - start):
                    p, q, r, s = b0[t], b1[t], b2[t], b3[t]
                    s00, s01, s02, s03 = s00 + a0[t] * p, s01 + a0[t] * q, s02 + a0[t] * r, s03 + a0[t] * s
                    s10, s11, s12, s13 = s10 + a1[t] * p, s11 + a1[t] * q, s12 + a1[t] * r, s13 + a1[t] * s
                    s20, s21, s22, s23 = s20 + a2[t] * p, s21 + a2[t] * q, s22 + a2[t] * r, s23 + a2[t] * s
                    s30, s31, s32, s33 = s30 + a3[t] * p, s31 + a3[t] * q, s32 + a3[t] * r, s33 + a3[t] * s
                sums = s00, s01, s02, s03, s10, s11, s12, s13, s20, s21, s22, s23, s30, s31, s32, s33
                for k in range(16):
                    gram[i + k // 4, j + k % 4] += sums[k]
    return gram[: top + 1, : top + 1]
