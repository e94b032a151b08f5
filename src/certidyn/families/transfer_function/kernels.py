"""Compiled loops of the transfer-function likelihood. Import this module where it is used.

Time is in samples. A table has one contiguous row for each signal, and `edges` holds the first and the last column,
exclusive, of each stretch of the log.
"""

import math

import numpy as np

from certidyn.data.arrays import Array
from certidyn.systems.kalman_kernels import TINY, kernel, multiply

BLOCK = 16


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
def sampled(denominator: Array, integrators: int, zeros: int, delay: float) -> tuple[Array, Array, int]:
    """The matrices `carry` and `read` of `respond` that give s^k / D(s) for each weight, and the whole delay.

    The state runs that many samples late, and is read the remaining part of a sample ahead.
    """
    poles = len(denominator)
    is_direct = zeros == poles + integrators
    shift = math.ceil(delay) if is_direct else math.floor(delay) + 1
    ahead = held(denominator, integrators, shift - delay)
    for j in range(zeros + 1 if is_direct and poles else 0):  # the highest derivative is what D leaves of the input
        for k in range(poles):
            ahead[zeros, j] -= (denominator[k - 1] if k else 1.0) * ahead[integrators + k, j]
        ahead[zeros, j] /= denominator[-1]
    return held(denominator, integrators, 1.0), ahead[: zeros + 1], shift


@kernel
def _lifted(carry: Array, read: Array) -> tuple[Array, Array]:
    """From a state and the inputs of the BLOCK rows that follow: to the next such state, and to each output there."""
    size = len(carry) - 1
    moved, following = np.zeros((size + 1, size + BLOCK)), np.zeros((size + 1, size + BLOCK))
    seen = np.zeros((len(read), BLOCK, size + BLOCK))
    for i in range(size):
        moved[i, i] = 1
    for t in range(BLOCK):
        moved[size, size + t], following[:] = 1, 0
        for k in range(size + 1):
            for i in range(len(read)):
                for j in range(size + BLOCK):
                    seen[i, t, j] += read[i, k] * moved[k, j]
            for i in range(size):
                for j in range(size + BLOCK):
                    following[i, j] += carry[i, k] * moved[k, j]
        moved, following = following, moved
    return moved, seen


@kernel
def respond(carry: Array, read: Array, start: Array, signal: Array, shift: int, edges: Array, table: Array) -> None:
    """Fill `table` with read [x; u], where x' = carry [x; u] and u is `signal`, `shift` samples late.

    Row k of `start` holds x and the earlier input of stretch k. Only the first state of each block of rows is found in
    turn. The outputs are then one product of matrices, which is several times as fast as a step for each row.
    """
    size = len(carry) - 1
    moved, seen = _lifted(carry, read)
    for k in range(len(edges)):
        first, rows = edges[k, 0], edges[k, 1] - edges[k, 0]
        blocks = np.empty((-(-rows // BLOCK), size + BLOCK))
        for block in range(len(blocks)):
            for t in range(BLOCK):
                row = block * BLOCK + t - shift
                blocks[block, size + t] = signal[np.uint64(first + row)] if 0 <= row < rows else start[k, size]
        for block in range(len(blocks)):
            for i in range(size):
                total = TINY if block else start[k, i]
                for j in range(size + BLOCK if block else 0):
                    total += moved[i, j] * blocks[block - 1, j]
                blocks[block, i] = total
        for i in range(len(read)):
            outputs, own = np.dot(blocks, seen[i].T).ravel(), table[i, first:]
            for t in range(rows):
                own[t] = outputs[t]


@kernel
def path_signals(
    carry: Array, read: Array, shift: int, integrators: int, signal: Array, before: Array, edges: Array, table: Array
) -> None:
    """Fill the last rows of `table` with the responses to a `signal` that rested at `before` each stretch.

    Any rows ahead of those get the responses to another input before the stretch, one for each row of `read`. If
    they outnumber the states, they get the first of those responses and then each state's free response.
    """
    size, local = len(carry) - 1, len(table) - len(read)
    start = np.zeros((len(edges), size + 1))
    for k in range(len(edges)):
        start[k, integrators] = start[k, size] = before[k]
    respond(carry, read, start, signal, shift, edges, table[local:])
    if not local:
        return
    silence = np.zeros(len(signal))
    start[:, integrators] = start[:, size] = 1
    if local == len(read) <= size:
        respond(carry, read, start, silence, shift, edges, table[:local])
        return
    respond(carry, read[:1], start, silence, shift, edges, table[:1])
    if size:
        start[:] = 0
        start[:, size - 1] = 1
        respond(carry, np.eye(size, size + 1), start, silence, 0, edges, table[1:local])


@kernel
def waves(frequencies: Array, edges: Array) -> Array:
    """The cosine and the sine of each frequency, from the start of each stretch, by turning a phasor."""
    table = np.empty((2 * len(frequencies), edges[-1, 1]))
    for row, frequency in enumerate(frequencies):
        turn = complex(math.cos(frequency), math.sin(frequency))
        for k in range(len(edges)):
            phasor = 1 + 0j
            for t in range(edges[k, 0], edges[k, 1]):
                table[2 * row, t], table[2 * row + 1, t] = phasor.real, phasor.imag
                phasor *= turn
    return table
