"""Raise a smooth criterion, and make a maximum smooth."""

from collections.abc import Callable

import numpy as np

from certidyn.data.arrays import Array

MEMORY = 8
NEGLIGIBLE = 1e-20  # smaller powers are left out, which saves most of the time
FIRST_STEP = 0.02  # of the length of the starting point


def ascend(objective: Callable[[Array], tuple[float, Array]], start: Array, iterations: int) -> Array:
    """Raise `objective`, which returns its value and gradient, by L-BFGS.

    The point may be complex. The gradient then holds the slopes along the real and imaginary parts.
    """

    from scipy.optimize import minimize

    first = start.ravel().view(float)
    unit = FIRST_STEP * np.linalg.norm(first) or 1.0  # SciPy's first step has length 1

    def point_at(scaled: Array) -> Array:
        return np.asarray(scaled * unit).view(start.dtype).reshape(start.shape)

    def loss(scaled: Array) -> tuple[float, Array]:
        value, gradient = objective(point_at(scaled))
        return -value, -unit * gradient.ravel().view(float)

    options = {"maxiter": iterations, "maxcor": MEMORY, "ftol": 1e-12, "gtol": 0}
    return point_at(minimize(loss, first / unit, jac=True, method="L-BFGS-B", options=options).x)


def soft_maximum(values: Array, exponent: float) -> tuple[float, Array]:
    """The `exponent`-norm of values of 0 or more, and the gradient of its logarithm."""
    largest = values.max()
    powers, counts = np.zeros(values.shape), values > largest * NEGLIGIBLE ** (1 / exponent)
    powers[counts] = (values[counts] / largest) ** (exponent - 1)
    total = np.vdot(powers, values)
    return largest * (total / largest) ** (1 / exponent), powers / total
