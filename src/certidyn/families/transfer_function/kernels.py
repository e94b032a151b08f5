"""Compiled loops of the transfer-function likelihood. Import this module where it is used.

Time is in samples. A table has one contiguous row for each signal, and `edges` holds the first and the last column,
exclusive, of each stretch of the log.
"""

import math

import numba
import numpy as np

from certidyn.data.arrays import Array

TINY = 1e-100  # added to states that decay, since arithmetic on subnormal numbers is a hundred times slower
DEPENDENT = 1e-20  # the share of a column's squares below which the earlier columns are taken to span it
DOUBLINGS = 12  # the disturbance has run for two to this power of samples when a stretch begins

kernel = numba.njit(cache=True, nogil=True, fastmath={"contract", "reassoc"}, error_model="numpy")


@kernel
def _multiply(left: Array, right: Array, product: Array) -> None:
    size = len(left)
    for i in range(size):
        for j in range(size):
            total = 0.0
            for k in range(size):
                total += left[i, k] * right[k, j]
            product[i, j] = total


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
        _multiply(rates, result, product)
        for i in range(size + 1):
            for j in range(size + 1):
                result[i, j] = (rates[i, j] + product[i, j]) * (step / term)
    for _ in range(squarings):
        _multiply(result, result, product)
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


@kernel
def kalman_gains(poles: Array, zeros: Array, edges: Array, used: Array, gains: Array) -> float:
    """The exact filter of the disturbance v, and the sum of the logarithms of its innovations' variances.

    v[t] + poles[0] v[t-1] + ... = e[t] + zeros[0] e[t-1] + ..., with three coefficients on each side and e of unit
    variance. Row t of `gains` gets the Kalman gain, and the inverse deviation of that row's innovation. All four are
    zero where the row is not `used`.
    """
    a0, a1, a2 = -poles[0], -poles[1], -poles[2]
    k0, k1, k2 = zeros[0] + a0, zeros[1] + a1, zeros[2] + a2
    power, turned, prior = np.zeros((3, 3)), np.zeros((3, 3)), np.zeros((3, 3))
    half, whole = np.zeros((3, 3)), np.zeros((3, 3))
    power[0, 1] = power[1, 2] = 1
    for i in range(3):
        power[i, 0] = -poles[i]
        for j in range(3):
            prior[i, j] = (zeros[i] - poles[i]) * (zeros[j] - poles[j])
    for _ in range(DOUBLINGS):
        for i in range(3):
            for j in range(3):
                turned[i, j] = power[j, i]
        _multiply(power, prior, half)
        _multiply(half, turned, whole)
        _multiply(power, power, half)
        for i in range(3):
            for j in range(3):
                prior[i, j] += whole[i, j]
                power[i, j] = half[i, j] if abs(half[i, j]) > TINY else 0.0
    logarithm, product = 0.0, 1.0
    for k in range(len(edges)):
        p00, p01, p02, p11, p12, p22 = prior[0, 0], prior[0, 1], prior[0, 2], prior[1, 1], prior[1, 2], prior[2, 2]
        for t in range(edges[k, 0], edges[k, 1]):
            if used[t] and abs(p00) + abs(p11) + abs(p22) < 1e-11:
                gains[t, 0], gains[t, 1], gains[t, 2], gains[t, 3] = k0, k1, k2, 1.0
                continue
            r0, r1, r2 = a0 * p00 + p01, a1 * p00 + p02, a2 * p00  # the first column of A P
            if not -1e-5 < p00 < 1e10:  # rounding has taken over
                return math.inf
            variance = 1 + p00
            share = 1 / variance if used[t] else 0.0
            g0, g1, g2 = (r0 + k0) * share, (r1 + k1) * share, (r2 + k2) * share
            p00, p01, p02, p11, p12, p22 = (
                a0 * (r0 + p01) + p11 + k0 * k0 - g0 * (r0 + k0),
                a1 * r0 + a0 * p02 + p12 + k0 * k1 - g0 * (r1 + k1),
                a2 * r0 + k0 * k2 - g0 * (r2 + k2),
                a1 * (r1 + p02) + p22 + k1 * k1 - g1 * (r1 + k1),
                a2 * r1 + k1 * k2 - g1 * (r2 + k2),
                a2 * r2 + k2 * k2 - g2 * (r2 + k2),
            )
            gains[t, 0], gains[t, 1], gains[t, 2], gains[t, 3] = g0, g1, g2, math.sqrt(share)
            product *= variance if used[t] else 1.0
            if product > 1e100:
                logarithm, product = logarithm + math.log(product), 1.0
    return logarithm + math.log(product)


@kernel
def whiten(poles: Array, gains: Array, edges: Array, table: Array) -> Array:
    """The innovations of each signal under `kalman_gains`, in units of their deviation. Two are filtered at a time."""
    white = np.empty(table.shape)
    a0, a1, a2 = -poles[0], -poles[1], -poles[2]
    for row in range(0, len(table), 2):
        other = min(row + 1, len(table) - 1)
        for k in range(len(edges)):
            x0 = x1 = x2 = z0 = z1 = z2 = 0.0
            for t in range(edges[k, 0], edges[k, 1]):
                e, f = table[row, t] - x0, table[other, t] - z0
                g0, g1, g2 = gains[t, 0], gains[t, 1], gains[t, 2]
                white[row, t], white[other, t] = e * gains[t, 3], f * gains[t, 3]
                x0, x1, x2 = (a0 * x0 + x1) + g0 * e, (a1 * x0 + x2) + g1 * e, (a2 * x0 + TINY) + g2 * e
                z0, z1, z2 = (a0 * z0 + z1) + g0 * f, (a1 * z0 + z2) + g1 * f, (a2 * z0 + TINY) + g2 * f
    return white


@kernel
def _dot(left: Array, right: Array) -> float:
    total = 0.0
    for t in range(len(left)):
        total += left[t] * right[t]
    return total


@kernel
def eliminate(table: Array, local: int, edges: Array) -> tuple[Array, Array]:
    """Regress the last signal on the others, in place, by modified Gram-Schmidt. It ends as the residual.

    The first `local` signals have coefficients of their own in each stretch. For the rest, this returns the upper
    triangular R of their factorisation, and their coefficients. A signal that the earlier ones span gets zeros in both.
    """
    count = len(table)
    shared = count - 1 - local
    root, coefficients = np.zeros((shared, shared + 1)), np.zeros(shared)
    for stretch in range(len(edges) + 1):
        is_local = stretch < len(edges)
        first, last = (edges[stretch, 0], edges[stretch, 1]) if is_local else (0, table.shape[1])
        begin, end = (0, local) if is_local else (local, count - 1)
        removed = np.zeros(count)
        for i in range(begin, end):
            pivot = table[i, first:last]
            squares = _dot(pivot, pivot)
            if not squares > DEPENDENT * removed[i] + 1e-40:
                continue
            if not is_local:
                root[i - local, i - local] = math.sqrt(squares)
            for j in range(i + 1, count):
                other = table[j, first:last]
                share = _dot(pivot, other) / squares
                for t in range(last - first):
                    other[t] -= share * pivot[t]
                removed[j] += share * share * squares
                if not is_local:
                    root[i - local, j - local] = share * math.sqrt(squares)
    for i in range(shared - 1, -1, -1):
        if root[i, i]:
            total = root[i, shared]
            for j in range(i + 1, shared):
                total -= root[i, j] * coefficients[j]
            coefficients[i] = total / root[i, i]
    return root, coefficients
