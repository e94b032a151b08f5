"""Gramians and norms of x[t+1] = A x[t] + w[t], with Gamma_t = sum over k <= t of A^k A^k'.

Source: Jedra and Proutiere, "Linear System Identification: Sample Complexity Lower Bounds and Optimal Algorithms".
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, as_count
from certidyn.data.errors import InputError
from certidyn.guarantees.ellipsoid import spectral_norm
from certidyn.systems.linear_system import LinearSystem

MOST_STEPS = 2**50


def gramian_sum(A: ArrayLike, steps: int, *, noise_cov: ArrayLike = 1.0) -> Array:
    """The sum of Gamma_(s-1) for s from 1 to `steps` - 1: the mean of sum x x' over `steps` transitions from rest."""
    system = LinearSystem(A, noise_cov=noise_cov)
    remaining, length = max(as_count(steps, "steps") - 1, 0), 1
    # By doubling. Over `length` steps, `power` is A^length, `last` the final Gramian and `piece` the sum of all.
    power, last, piece, total, done = system.A, system.noise_cov, system.noise_cov, 0 * system.A, 0
    while remaining:
        if remaining % 2:
            total, done = piece + done * last + power @ total @ power.T, done + length
        if remaining := remaining // 2:
            piece, last = piece + length * last + power @ piece @ power.T, last + power @ last @ power.T
            power, length = power @ power, 2 * length
    return total


def scalar_gramian_sum(pole: float, steps: int) -> float:
    """The closed form phi_a(t) of `gramian_sum` for a scalar system with the pole a."""
    if not pole or abs(pole) == 1:
        return steps * (steps - 1) / 2 if pole else max(steps - 1, 0)
    rate = 2 * math.log(abs(pole))
    if abs(rate * steps) < 1e-5:
        return steps * (steps - 1) / 2 * (1 + rate * (steps - 2) / 3)
    return (math.expm1(rate * steps) - steps * math.expm1(rate)) / math.expm1(rate) ** 2


def gramian_perturbation_bound(A: ArrayLike, change: ArrayLike) -> float:
    """16 |change| |Gamma_inf|^3, which bounds |Gamma_s(A + change) - Gamma_s(A)| for every s.

    It needs a stable A and 4 |change| <= |Gamma_inf|^(-3/2).
    """
    size = float(spectral_norm(LinearSystem(A, noise_cov=1).gramian()))
    distance = float(spectral_norm(LinearSystem(change).A))
    if 4 * distance > size**-1.5:
        raise InputError(
            f"The change has norm {distance:.3g}; for this A the bound needs at most {size**-1.5 / 4:.3g}."
        )
    return 16 * distance * size**3


def power_norm_sum(A: ArrayLike) -> float:
    """J(A), the sum of |A^s| over all s >= 0. It bounds `toeplitz_norm`, and is infinite unless A is stable."""
    system = LinearSystem(A)
    if not system.is_stable:
        return math.inf
    powers = np.array([np.linalg.matrix_power(system.A, exponent) for exponent in range(64)])
    leap, total, added = powers[-1] @ system.A, 0.0, math.inf
    for _ in range(2**16):
        if added <= 1e-13 * total:
            return total
        added = float(spectral_norm(powers).sum())
        total, powers = total + added, powers @ leap
    raise InputError(
        f"A pole of modulus {system.spectral_radius} decays too slowly to sum; the limit is about 0.99999."
    )


def toeplitz_norm(A: ArrayLike, steps: int) -> float:
    """The spectral norm of the block Toeplitz matrix that takes `steps` noise vectors to the states."""
    from scipy.sparse.linalg import LinearOperator, eigsh

    forward = LinearSystem(A)
    backward, size = LinearSystem(forward.A.T), as_count(steps, "steps", 1) * forward.state_size
    rest, idle = np.zeros(forward.state_size), np.empty((steps, 0))

    def apply(vector: Array) -> Array:
        states = forward.rollout(rest, idle, vector.reshape(steps, -1))
        return backward.rollout(rest, idle, states[:0:-1])[:0:-1].ravel()

    if size <= 400:
        return math.sqrt(np.linalg.eigvalsh([apply(unit) for unit in np.eye(size)])[-1])
    start = np.random.default_rng(0).standard_normal(size)
    return math.sqrt(eigsh(LinearOperator((size, size), apply, dtype=float), 1, v0=start, tol=1e-4, ncv=40)[0][0])


def first_time(information: Callable[[int], Array], level: float) -> float:
    """The fewest steps at which a growing information matrix has every eigenvalue at `level`; infinite if never."""

    def reaches(steps: int) -> bool:
        with np.errstate(over="ignore", invalid="ignore"):
            matrix = information(steps)
        if not np.abs(matrix).max() < 1e14 * level:
            raise InputError(
                "The system grows so fast that rounding hides its least excited direction before that is known well "
                "enough. Stabilise it with feedback."
            )
        return bool(np.linalg.eigvalsh(matrix)[0] >= level)

    low, high = 0, 1
    while not reaches(high):
        if high > MOST_STEPS:
            return math.inf
        low, high = high, high + max(high // 4, 1)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if reaches(middle) else (middle, high)
    return high
