"""How many samples any method needs to find A within `tolerance` in spectral norm.

The noise is standard Gaussian and the start is at rest. Each result is a number of transitions, and delta is
1 - confidence. Source: Jedra and Proutiere, "Linear System Identification: Sample Complexity Lower Bounds and Optimal
Algorithms".
"""

import math
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, as_confidence, as_positive, as_signal
from certidyn.data.errors import InputError
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.simulation import simulate
from certidyn.theory.gramians import first_time, gramian_sum, scalar_gramian_sum


def divergence(confidence: float) -> float:
    """kl(1 - delta, delta): what it takes to tell two models apart. It is at least log(1 / (2.4 delta))."""
    delta = 1 - as_confidence(confidence)
    return max(1 - 2 * delta, 0) * math.log((1 - delta) / delta)


def dimension_level(size: int, tolerance: float, confidence: float) -> float:
    """(log(1 / delta) + d) / tolerance^2, the information that the rates ask for."""
    return (size - math.log(1 - as_confidence(confidence))) / as_positive(tolerance, "tolerance") ** 2


def controlled_level(tolerance: float, confidence: float) -> float:
    """log(1 / (2.4 delta)) / (4 tolerance^2), the information that Theorem 4 asks for."""
    return _level(_logarithm(2.4, confidence) / 4, tolerance)


def lower_bound(A: ArrayLike, tolerance: float, *, confidence: float = 0.95, as_printed: bool = False) -> float:
    """Theorem 1: a locally stable method needs lambda_min(`gramian_sum`) >= kl(1 - delta, delta) / (2 tolerance^2).

    `as_printed` uses the weaker log(1 / (2.4 delta)) of the theorem's statement, where its proof has the divergence.
    """
    needed = _logarithm(2.4, confidence) if as_printed else divergence(confidence)
    return first_time(partial(gramian_sum, A), _level(needed / 2, tolerance))


def confusing_model(A: ArrayLike, tolerance: float, steps: int) -> Array:
    """The matrix at distance 2 `tolerance` from A whose runs of `steps` transitions are hardest to tell from A's.

    It attains Theorem 1: their Kullback-Leibler divergence is 2 tolerance^2 lambda_min(`gramian_sum`).
    """
    weakest = np.linalg.eigh(gramian_sum(A, steps))[1][:, 0]
    return LinearSystem(A).A + 2 * as_positive(tolerance, "tolerance") * np.outer(weakest, weakest)


def dimension_lower_rate(A: ArrayLike, tolerance: float, *, confidence: float = 0.95) -> float:
    """Theorem 2, for a stable A: lambda_min(`gramian_sum`) >= c (log(1 / delta) + d) / tolerance^2."""
    return first_time(partial(gramian_sum, A), dimension_level(LinearSystem(A).state_size, tolerance, confidence))


def scalar_lower_rate(A: ArrayLike, tolerance: float, *, confidence: float = 0.95) -> float:
    """The explicit form of Theorem 2, through `scalar_gramian_sum` at the smallest modulus among A's poles."""
    system = LinearSystem(A)
    pole, level = float(abs(system.poles[-1])), dimension_level(system.state_size, tolerance, confidence)
    return first_time(lambda steps: np.array([[scalar_gramian_sum(pole, steps)]]), level)


def stopping_lower_bound(A: ArrayLike, tolerance: float, *, confidence: float = 0.95) -> float:
    """Theorem 3: the mean stopping time of a rule that is right for every A, as tolerance and delta tend to 0."""
    return first_time(partial(gramian_sum, A), _level(_logarithm(3, confidence) / 2, tolerance))


def controlled_lower_bound(
    A: ArrayLike, B: ArrayLike, inputs: ArrayLike, tolerance: float, *, confidence: float = 0.95
) -> float:
    """Theorem 4 for one input, a (steps, inputs) array, with B known; infinite if that many steps cannot be enough.

    The Gram matrix of the noise-free response plus `gramian_sum` must reach log(1 / (2.4 delta)) / (4 tolerance^2).
    """
    signal = as_signal(inputs, "inputs")
    states = simulate(LinearSystem(A, B), len(signal), signal).measured[:-1]
    level = controlled_level(tolerance, confidence)

    def information(steps: int) -> Array:
        return states[:steps].T @ states[:steps] + gramian_sum(A, min(steps, len(states)))

    return first_time(information, level) if np.linalg.eigvalsh(information(len(states)))[0] >= level else math.inf


def _logarithm(factor: float, confidence: float) -> float:
    return -math.log(factor * (1 - as_confidence(confidence)))


def _level(numerator: float, tolerance: float) -> float:
    if numerator <= 0:
        raise InputError("At so low a confidence the bound says nothing. Use a confidence such as 0.95.")
    return numerator / as_positive(tolerance, "tolerance") ** 2
