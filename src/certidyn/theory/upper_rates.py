"""How the samples that least squares needs scale. Every universal constant is set to 1, so none is a guarantee.

The noise has unit covariance, and delta is 1 - confidence. Source: Jedra and Proutiere, "Linear System
Identification: Sample Complexity Lower Bounds and Optimal Algorithms".
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import as_confidence, as_count, as_positive
from certidyn.data.errors import InputError
from certidyn.guarantees.ellipsoid import spectral_norm
from certidyn.systems.linear_system import LinearSystem
from certidyn.theory.gramians import first_time, gramian_sum, power_norm_sum
from certidyn.theory.lower_bounds import dimension_level


class SpectrumBounds(NamedTuple):
    """Bounds on all singular values of the matrix of states, and the rate of the probability that they fail."""

    low: float
    high: float
    failure_rate: float


def least_squares_rate(A: ArrayLike, tolerance: float, *, confidence: float = 0.95) -> float:
    """Theorem 5, for a stable A: lambda_min(`gramian_sum`) >= c max(1 / tolerance^2, J(A)^2) (log(1 / delta) + d)."""
    system = _stable(A)
    level = dimension_level(system.state_size, min(tolerance, 1 / power_norm_sum(A)), confidence)
    return first_time(partial(gramian_sum, A), level)


def marginal_rate(
    A: ArrayLike, tolerance: float, *, confidence: float = 0.95, block: int = 1, condition: float | None = None
) -> float:
    """Theorem 6, for poles up to modulus 1: (log(1 / delta) + d log C + d p log(d p / tolerance)) / tolerance^2.

    p is the size of the largest Jordan `block`, and C the `condition` number of the Jordan basis. A Jordan form cannot
    be found in floating point, so give both unless A has a full set of eigenvectors.
    """
    system, tolerance = LinearSystem(A), as_positive(tolerance, "tolerance")
    if system.spectral_radius > 1 + 1e-6:
        raise InputError(f"A has a pole of modulus {system.spectral_radius:.6g}; Theorem 6 needs at most 1.")
    basis = condition or float(np.linalg.cond(np.linalg.eig(system.A)[1]))
    if condition is None and basis > 1e7:
        raise InputError("A has no full set of eigenvectors. Give block and condition from its Jordan form.")
    size = system.state_size * as_count(block, "block", 1)
    logarithms = system.state_size * math.log(basis) + size * math.log(size / tolerance)
    return (logarithms - math.log(1 - as_confidence(confidence))) / tolerance**2


def spectrum_concentration_rate(A: ArrayLike, steps: int, deviation: float) -> SpectrumBounds:
    """Theorem 7: the singular values of `steps` states are in their means' range, give or take `deviation`."""
    values = np.linalg.eigvalsh(gramian_sum(_stable(A).A, as_count(steps, "steps", 1) + 1))
    exponent = len(values) - as_positive(deviation, "deviation") ** 2 * values[0] / power_norm_sum(A) ** 2
    low, high = (1 - deviation) * math.sqrt(values[0]), (1 + deviation) * math.sqrt(values[-1])
    return SpectrumBounds(low, high, min(2 * math.exp(min(exponent, 0)), 1))


def stopping_rate(A: ArrayLike, tolerance: float, *, confidence: float = 0.95) -> float:
    """Theorem 8: the mean stopping time of the authors' rule. It is Theorem 5 with d raised by a logarithm."""
    system, total = _stable(A), power_norm_sum(A)
    size, reach = system.state_size, total * float(spectral_norm(system.gramian(noise_cov=1)))
    factor = max(math.log(reach**2 * size / as_positive(tolerance, "tolerance") ** 2), 1)
    level = (factor * size - math.log(1 - as_confidence(confidence))) * max(tolerance**-2, total**2)
    return first_time(partial(gramian_sum, A), level)


def _stable(A: ArrayLike) -> LinearSystem:
    system = LinearSystem(A)
    if not system.is_stable:
        raise InputError(f"A has a pole of modulus {system.spectral_radius:.6g}; this rate needs a stable A.")
    return system
