"""Widen a confidence set by the bias that declared sensor and input noise allow. docs/guarantees.md has the proof."""

import math
from dataclasses import dataclass

import numpy as np

from certidyn.data.arrays import Array, Frozen
from certidyn.data.errors import InputError
from certidyn.guarantees.ellipsoid import Ellipsoid, spectral_norm
from certidyn.guarantees.noise import Noise, covariance_root
from certidyn.regression.layout import Layout


@dataclass(frozen=True, eq=False)
class MeasurementError(Frozen):
    """The terms carry errors N diag(deviations), where N is (rows, terms) with spectral norm at most `norm`."""

    deviations: Array
    norm: float

    @classmethod
    def declared(cls, layout: Layout, noise: Noise, count: int, delta: float, fixed_count: bool) -> "MeasurementError":
        """The bound for Gaussian measurement noise, which fails with probability at most delta.

        The noise is white in time. Its channels may be correlated in any way, as when they share one cause.
        """
        if layout.positions("feature"):
            raise InputError(
                "sensor_noise and input_noise cover models that are linear in the logged channels, and this "
                "structure has nonlinear terms. Leave them out."
            )
        bounds = {"measured": noise.sensor, "input": noise.input}
        deviations = np.zeros(len(layout.terms))
        for index, term in enumerate(layout.terms):
            if (bound := bounds.get(term.kind)) is not None:
                deviations[index] = bound[term.channel]
        lags = [term.lag for term, deviation in zip(layout.terms, deviations, strict=True) if deviation]
        copies = max(len(set(lags)), 1)
        if not fixed_count:
            doublings = count.bit_length()
            count, delta = 2**doublings, delta / (doublings * (doublings + 1))
        # The Frobenius norm of the c columns of one lag has a mean of at most sqrt(c count), and is sqrt(c)-Lipschitz
        # in the Gaussian draws. The squared norms of the lags add.
        one_column = math.sqrt(count) + math.sqrt(2 * math.log(copies / delta))
        return cls(deviations, math.sqrt(max(len(lags), 1)) * one_column)

    def widen(self, ellipsoid: Ellipsoid, beta: float, freedom: float = math.inf) -> Ellipsoid | None:
        """The set for the noise-free signals, or None if the errors could mask a whole direction.

        `ellipsoid.right` must have a Gram matrix of at least beta V^-1. `freedom` is what the residual sum of
        squares was divided by to bound the noise, and is infinite where the noise was stated.
        """
        leverage = self.norm * (1 / math.sqrt(beta) + 1 / math.sqrt(freedom))
        margin = 1 - leverage * float(spectral_norm(self.deviations[:, None] * ellipsoid.right))
        if margin <= 0:
            return None
        bias = leverage * ellipsoid.centre * self.deviations
        # For any t > 0, (a + b)^2 <= (1 + t) a^2 + (1 + 1 / t) b^2; t = b / a is exact.
        sizes = np.linalg.norm(ellipsoid.left, axis=1)
        ratio = max(float(np.mean(np.linalg.norm(bias, axis=1) / np.where(sizes > 0, sizes, 1))), 1e-9)
        covariance = (1 + ratio) * (ellipsoid.left @ ellipsoid.left.T + bias @ bias.T / ratio)
        left = covariance_root(covariance) / margin
        return Ellipsoid(ellipsoid.centre, left, ellipsoid.right, float(spectral_norm(left)))
