"""Compiled loops of the transfer-function likelihood. Import this module where it is used.

Time is in samples. A table has one contiguous row for each signal, and `edges` holds the first and the last column,
exclusive, of each stretch of the log.
"""

import math

import numpy as np

from certidyn.data.arrays import Array
from certidyn.systems.kalman_kernels import TINY, kernel, multiply


@kernel
def held(denominator: Array, integrators: int, time: float) -> Array:
    """The matrix that carries [w, w', w'', ..., u] over `time` while u is held, for w = u / (s^integrators D(s)).

    D(s) is 1 + denominator[0] s + denominator[1] s^2 and so on. The exponential is taken by scaling and squaring, in a
    unit of time that balances the matrix.
    """
    poles = len(denominator)
    size = poles + integrators
    unit = abs(denominator[-1]) ** (1 / poles) if poles else 1.0
    square = size + 1, size + 1
    rates, result, product = np.zeros(square), np.zeros(square), np.zeros(square)
    leading, norm = denominator[-1] / unit**poles if poles else 1.0, 1.0
    for k in range(size):
        rates[k, k + 1] = 1.0 if k < size - 1 else 1 / leading
    for k in range(poles):
        rates[size - 1, integrators + k] = -(denominator[k - 1] / unit**k if k else 1.0) / leading
        norm += abs(rates[size - 1, integrators + k])
    squarings = min(max(math.frexp(8 * norm * time / unit)[1], 0), 60)
    step = time / unit / 2.0**squarings
    for term in range(10, 0, -1):  # Horner's rule for the exponential less the identity, which keeps slow modes exact
        multiply(rates, result, product)
        for i in range(size + 1):
            for j in range(size + 1):
                result[i, j] = (rates[i, j] + product[i, j]) * (step / term)
    for _ in range(squarings):
        multiply(result, result, product)
        for i in range(size + 1):
            for j in range(size + 1):
                result[i, j] = 2 * result[i, j] + product[i, j]
    for i in range(size + 1):
        result[i, i] += 1
        for j in range(size + 1):
            result[i, j] *= unit ** float((j if j < size else integrators) - (i if i < size else integrators))
    return result


@kernel
def respond(carry: Array, read: Array, start: Array, signal: Array, shift: int, edges: Array, table: Array) -> None:
    """Fill `table` with read [x; u], where x' = carry [x; u] and u is `signal`, `shift` samples late.

    Row k of `start` holds x and the earlier input of stretch k. Up to three states stay in registers.
    """
    size = len(carry) - 1
    if size <= 3 and len(table) <= 3:
        A, C = np.zeros((3, 4)), np.zeros((3, 4))
        for j in range(size + 1):
            for i in range(size):
                A[i, j if j < size else 3] = carry[i, j]
            for i in range(len(table)):
                C[i, j if j < size else 3] = read[i, j]
        a00, a01, a02, b0 = A[0, 0], A[0, 1], A[0, 2], A[0, 3]
        a10, a11, a12, b1 = A[1, 0], A[1, 1], A[1, 2], A[1, 3]
        a20, a21, a22, b2 = A[2, 0], A[2, 1], A[2, 2], A[2, 3]
        for k in range(len(edges)):
            x0, x1, x2 = start[k, 0], start[k, min(1, size)], start[k, min(2, size)]
            for t in range(edges[k, 0], edges[k, 1]):
                u = signal[t - shift] if t - shift >= edges[k, 0] else start[k, size]
                for i in range(len(table)):
                    table[i, t] = C[i, 0] * x0 + C[i, 1] * x1 + C[i, 2] * x2 + C[i, 3] * u
                x0, x1, x2 = (
                    (b0 * u + TINY + a00 * x0) + (a01 * x1 + a02 * x2),
                    (b1 * u + TINY + a10 * x0) + (a11 * x1 + a12 * x2),
                    (b2 * u + TINY + a20 * x0) + (a21 * x1 + a22 * x2),
                )
        return
    state, following = np.zeros(size + 1), np.zeros(size + 1)
    for k in range(len(edges)):
        for i in range(size):
            state[i] = start[k, i]
        for t in range(edges[k, 0], edges[k, 1]):
            state[size] = signal[t - shift] if t - shift >= edges[k, 0] else start[k, size]
            for i in range(len(table)):
                total = 0.0
                for j in range(size + 1):
                    total += read[i, j] * state[j]
                table[i, t] = total
            for i in range(size):
                total = TINY
                for j in range(size + 1):
                    total += carry[i, j] * state[j]
                following[i] = total
            state, following = following, state
