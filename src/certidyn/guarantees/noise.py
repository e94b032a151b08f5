"""What is stated about the noise, and what the residuals prove about it."""

import math
from dataclasses import dataclass

import numpy as np
import scipy

from certidyn.data.arrays import Array, Frozen
from certidyn.regression.dense import cholesky_root

COUNT_GRID_RATIO = 1.02


@dataclass(frozen=True, eq=False)
class Noise(Frozen):
    """What the user states: the covariance of the process noise, and upper bounds on measurement noise.

    `sensor` and `input` hold one standard deviation per channel.
    """

    covariance: Array | None = None
    sensor: Array | None = None
    input: Array | None = None

    @property
    def has_measurement_noise(self) -> bool:
        return any(bound is not None and bound.any() for bound in (self.sensor, self.input))

    @property
    def fresh_covariance(self) -> Array | None:
        """A bound on the covariance of all the noise that is new in a row, if the process noise is stated."""
        if self.covariance is None or self.sensor is None:
            return self.covariance
        return self.covariance + np.diag(self.sensor**2)


def square_sum_floors(count: int, targets: int, delta: float, *, fixed_count: bool) -> tuple[float, float]:
    """Lower bounds on W'W, for W holding `count` standard Gaussian rows of `targets` entries.

    The first holds along one direction chosen in advance, and the second along all directions. Both hold,
    except with probability delta. Unless the count is fixed in advance, delta is spread over a geometric grid
    of counts, which covers the counts between since W'W only grows.
    """
    if not fixed_count:
        index = int(math.log(count) / math.log(COUNT_GRID_RATIO))
        count = min(count, math.ceil(COUNT_GRID_RATIO**index))
        delta *= 200 / ((index + 200) * (index + 201))
    if targets == 1:
        return (smallest_eigenvalue_floor(count, 1, delta),) * 2
    return smallest_eigenvalue_floor(count, 1, delta / 2), smallest_eigenvalue_floor(count, targets, delta / 2)


def smallest_eigenvalue_floor(count: int, size: int, delta: float) -> float:
    """A number that the smallest eigenvalue of a standard Wishart matrix is below with probability at most delta.

    Its density is at most a constant times that of chi-square with count - size + 1 degrees of freedom, with
    equality for size 1. Where that constant overflows, Gaussian concentration of the singular values serves.
    """
    if count < size:
        return 0.0
    shape = (count - size + 1) / 2
    log_constant = (count - size) * math.log(2) + math.lgamma((count + 1) / 2) + math.lgamma(shape)
    log_constant -= math.lgamma(size / 2) + math.lgamma(2 * shape)
    margin = math.sqrt(count) - math.sqrt(size) - math.sqrt(-2 * math.log(delta))
    return max(2 * float(scipy.special.gammaincinv(shape, delta * math.exp(-log_constant))), max(margin, 0) ** 2)


def padded_root(covariance: Array, padding: Array) -> tuple[Array, float]:
    """Some F with F F' = covariance + diag(padding), and its spectral norm."""
    padded = covariance.copy()
    padded.flat[:: len(padded) + 1] += padding
    root = cholesky_root(padded)
    return covariance_root(padded) if root is None else root.T, math.sqrt(max(np.linalg.eigvalsh(padded)[-1], 0))


def covariance_root(covariance: Array) -> Array:
    """A matrix F with F F' = covariance. It may be singular, and its channels may differ widely in scale."""
    scale = np.sqrt(covariance.diagonal())
    divisor = np.where(scale > 0, scale, 1)
    values, vectors = np.linalg.eigh(covariance / divisor / divisor[:, None])
    return scale[:, None] * vectors * np.sqrt(np.maximum(values, 0))
