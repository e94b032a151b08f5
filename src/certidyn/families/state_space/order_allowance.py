"""Allow, in the bounds of a state-space model, for a mode that was too weak for the choice of order to keep."""

import numpy as np

from certidyn.data.arrays import Array
from certidyn.families.state_space.prediction_error import FilterModel, FilterProblem

FREQUENCIES = 24
RIDGE = 0.03  # keeps the change within reach of a linearisation


def order_allowance(problem: FilterProblem, model: FilterModel, larger: FilterModel, deviations: Array) -> Array:
    """The sum of `deviations` that takes the model's frequency response closest to that of a `larger` model.

    The gap between the two estimates the bias of the lower order, and so serves as one more deviation. Each
    frequency counts in its own standard errors, on a logarithmic grid down to the slowest that the record shows.
    The gap is shrunk by the share of the larger model's gain in likelihood that chance would give (James and Stein).
    """
    gain, chance = model.cost - larger.cost, problem.parameters(larger.order) - problem.parameters(model.order)
    if not gain > chance:
        return np.zeros_like(model.theta)
    points = np.exp(1j * np.geomspace(np.pi / len(model.rows), 3, FREQUENCIES))
    response, left, right = _response(model, points)
    inputs = right.shape[1] + 1
    slopes = left @ deviations[:, None, :, 1:inputs] @ right
    sizes = np.linalg.norm(slopes, axis=0) + 1e-300
    slopes = (slopes / sizes).reshape(len(deviations), -1)
    gaps = ((_response(larger, points)[0] - response) / sizes).ravel()
    gram = (slopes.conj() @ slopes.T).real + RIDGE * FREQUENCIES * np.eye(len(deviations))
    weights = np.sqrt(1 - chance / gain) * np.linalg.solve(gram, (slopes.conj() @ gaps).real)
    return np.tensordot(weights, deviations, 1)


def _response(model: FilterModel, points: Array) -> tuple[Array, Array, Array]:
    """The response at each point, and the factors between which a change in [[A, B], [C, D]] changes it."""
    order, outputs = model.order, len(model.covariance)
    (A, B), (C, D) = (np.hsplit(rows, [order]) for rows in np.vsplit(model.theta[:, 1:-outputs], [order]))
    resolvent = np.linalg.inv(points[:, None, None] * np.eye(order) - A)
    left = np.concatenate([C @ resolvent, np.tile(np.eye(outputs), (len(points), 1, 1))], axis=2)
    right = np.concatenate([resolvent @ B, np.tile(np.eye(B.shape[1]), (len(points), 1, 1))], axis=1)
    return C @ resolvent @ B + D, left, right
