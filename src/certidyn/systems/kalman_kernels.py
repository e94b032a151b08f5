"""The compiled loops of the Kalman filter. Import this module where it is used: Numba is slow to import.

`filter_rows` is the filter. `scalar_gains` and `scalar_innovations` are the same recursion, unrolled for one output and
three states, which is what the search for a disturbance runs thousands of times.
"""

import math

import numba
import numpy as np

from certidyn.data.arrays import Array

TINY = 1e-100  # added to states that decay, since arithmetic on subnormal numbers is a hundred times slower
SETTLED = 1e-20  # a variance below this share of its own peak is gone
DOUBLINGS = 12  # a disturbance has run for two to this power of samples when a stretch begins

kernel = numba.njit(cache=True, nogil=True, fastmath={"contract", "reassoc"}, error_model="numpy")


@kernel
def _reflect(table: Array, row: int, first: int, last: int) -> None:
    """Gather one row's entries from column `first` to before `last` into the first, by Householder's reflection."""
    size = math.sqrt(np.sum(table[row, first:last] ** 2))
    if size < TINY:
        table[row, first:last] = 0
        return
    pivot = table[row, first]
    table[row, first] += math.copysign(size, pivot)
    for other in range(row + 1, len(table)):
        product = 0.0
        for j in range(first, last):
            product += table[other, j] * table[row, j]
        share = product / (size * (size + abs(pivot)))
        for j in range(first, last):
            table[other, j] -= share * table[row, j]
    table[row, first:last] = 0
    table[row, first] = -math.copysign(size, pivot)


@kernel
def filter_rows(
    dynamics: Array,
    shocks: Array,
    gain: Array,
    drive: Array,
    targets: Array,
    state: Array,
    root: Array,
    states: Array,
    variances: Array,
) -> None:
    """Filter [y[t]; x[t+1]] = dynamics x[t] + [0; drive[t]] + shocks e[t], where e is white with unit variance.

    `targets` holds y as (rows, outputs, signals), and is replaced by the errors of prediction, whose `variances` are
    filled in. The signals share the filter. The first alone is driven, its NaN mark the missing readings, and its
    predicted states fill `states`. The `state`, (states, signals), and the `root` of its covariance are advanced in
    place, in square-root form (Kailath, Sayed and Hassibi, "Linear Estimation"). Where the root is zero and no reading
    is missing, the steady `gain` serves, if one is given.
    """
    rows, outputs, signals = targets.shape
    size, noises = len(state), shocks.shape[1]
    table, moved = np.zeros((outputs + size, size + noises)), np.zeros((outputs + size, signals))
    peaks, rank = np.zeros(size), size if root.any() else 0
    nonzero_rows, nonzero_columns = np.nonzero(dynamics)
    steady = np.sum(shocks[:outputs] ** 2, axis=1)
    for t in range(rows):
        moved[:] = 0
        for entry in range(len(nonzero_rows)):
            i, j = nonzero_rows[entry], nonzero_columns[entry]
            for signal in range(signals):
                moved[i, signal] += dynamics[i, j] * state[j, signal]
        for i in range(size):
            states[t, i] = state[i, 0]
            moved[outputs + i, 0] += drive[t, i]
        is_whole = True
        for i in range(outputs):
            for signal in range(signals):
                targets[t, i, signal] -= moved[i, signal]
                moved[i, signal] = targets[t, i, signal]
            is_whole = is_whole and not math.isnan(moved[i, 0])
        if is_whole and not rank and gain.size:
            for i in range(outputs):
                variances[t, i] = steady[i]
                for j in range(size):
                    for signal in range(signals):
                        moved[outputs + j, signal] += gain[j, i] * moved[i, signal]
        else:
            width, used = noises + rank, 0
            table[:, :noises], table[:, noises:width] = shocks, 0
            for entry in range(len(nonzero_rows)):
                i, j = nonzero_rows[entry], nonzero_columns[entry]
                for column in range(rank):
                    table[i, noises + column] += dynamics[i, j] * root[j, column]
            for i in range(outputs):
                variances[t, i] = np.sum(table[i, :width] ** 2)
            for i in range(outputs):
                if math.isnan(moved[i, 0]) or not np.sum(table[i, used:width] ** 2) > 1e-28 * variances[t, i]:
                    continue
                _reflect(table, i, used, width)
                for other in range(i + 1, len(table)):  # later outputs are expected to err alike, and states follow
                    share = table[other, used] / table[i, used] * (1 if other >= outputs else -1)
                    for signal in range(signals):
                        moved[other, signal] += share * moved[i, signal]
                used += 1
            rank, is_settled = min(width - used, size), True
            for i in range(size):
                if width - used > size:
                    _reflect(table, outputs + i, used + i, width)
                variance = 0.0
                for column in range(rank):
                    value = table[outputs + i, used + column]
                    root[i, column] = value if abs(value) > TINY else 0.0
                    variance += value * value
                peaks[i] = max(peaks[i], variance)
                is_settled = is_settled and variance <= SETTLED * peaks[i]
            rank = 0 if is_settled else rank
        for i in range(size):
            for signal in range(signals):
                state[i, signal] = moved[outputs + i, signal] + TINY
    states[rows], root[:, rank:] = state[:, 0], 0


@kernel
def multiply(left: Array, right: Array, product: Array) -> None:
    size = len(left)
    for i in range(size):
        for j in range(size):
            total = 0.0
            for k in range(size):
                total += left[i, k] * right[k, j]
            product[i, j] = total


@kernel
def scalar_gains(poles: Array, zeros: Array, edges: Array, used: Array, gains: Array, at_rest: bool) -> float:
    """The exact filter of the disturbance v, and the sum of the logarithms of its innovations' variances.

    v[t] + poles[0] v[t-1] + ... = e[t] + zeros[0] e[t-1] + ..., with three coefficients on each side and e of unit
    variance. Row t of `gains` gets the Kalman gain, and the inverse deviation of that row's innovation. All four are
    zero where the row is not `used`. The disturbance has long been running when a stretch begins, or is `at_rest`.
    """
    a0, a1, a2 = -poles[0], -poles[1], -poles[2]
    k0, k1, k2 = zeros[0] + a0, zeros[1] + a1, zeros[2] + a2
    power, turned, prior = np.zeros((3, 3)), np.zeros((3, 3)), np.zeros((3, 3))
    half, whole = np.zeros((3, 3)), np.zeros((3, 3))
    power[0, 1] = power[1, 2] = 1
    for i in range(3):
        power[i, 0] = -poles[i]
        for j in range(3):
            prior[i, j] = 0.0 if at_rest else (zeros[i] - poles[i]) * (zeros[j] - poles[j])
    for _ in range(DOUBLINGS):
        for i in range(3):
            for j in range(3):
                turned[i, j] = power[j, i]
        multiply(power, prior, half)
        multiply(half, turned, whole)
        multiply(power, power, half)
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
def scalar_innovations(poles: Array, gains: Array, edges: Array, table: Array) -> Array:
    """The innovations of each signal under `scalar_gains`, in units of their deviation. Two are filtered at a time."""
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
