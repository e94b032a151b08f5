"""Quasi-Newton ascent for many small problems in a row, where a general solver's overhead would dominate."""

from collections import deque
from collections.abc import Callable

import numpy as np

from certidyn.data.arrays import Array

MEMORY = 8
NEGLIGIBLE = 1e-20  # smaller powers are left out, which saves most of the time
FIRST_STEP = 0.02  # of the length of the starting point


def ascend(objective: Callable[[Array], tuple[float, Array]], start: Array, iterations: int) -> Array:
    """Raise `objective`, which returns its value and gradient, by L-BFGS with backtracking.

    The point may be complex. The gradient then holds the slopes along the real and imaginary parts.
    """

    def evaluate(flat: Array) -> tuple[float, Array]:
        value, gradient = objective(flat.view(start.dtype).reshape(start.shape))
        return value, gradient.ravel().view(float)

    point = start.ravel().view(float)
    value, gradient = evaluate(point)
    pairs: deque[tuple[Array, Array, float]] = deque(maxlen=MEMORY)
    scale = FIRST_STEP * np.linalg.norm(point) / max(np.linalg.norm(gradient), 1e-100)
    for _ in range(iterations):
        direction, weights = gradient.copy(), []
        for move, change, curvature in reversed(pairs):
            weights.append(move.dot(direction) / curvature)
            direction -= weights[-1] * change
        direction *= scale
        for move, change, curvature in pairs:
            direction += (weights.pop() - change.dot(direction) / curvature) * move
        promised = gradient.dot(direction)
        while promised > 1e-12:
            new_value, new_gradient = evaluate(point + direction)
            if new_value >= value + 1e-4 * promised:
                break
            direction, promised = direction / 3, promised / 3
        else:
            break
        change = gradient - new_gradient
        if (curvature := direction.dot(change)) > 1e-8 * promised:
            pairs.append((direction, change, curvature))
            scale = curvature / change.dot(change)
        else:
            scale *= 2
        point, value, gradient = point + direction, new_value, new_gradient
    return point.view(start.dtype).reshape(start.shape)


def soft_maximum(values: Array, exponent: float) -> tuple[float, Array]:
    """The `exponent`-norm of values of 0 or more, and the gradient of its logarithm."""
    largest = values.max()
    powers, counts = np.zeros(values.shape), values > largest * NEGLIGIBLE ** (1 / exponent)
    powers[counts] = (values[counts] / largest) ** (exponent - 1)
    total = np.vdot(powers, values)
    return largest * (total / largest) ** (1 / exponent), powers / total
