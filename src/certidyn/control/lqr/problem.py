"""The linear-quadratic problem that a model poses, with the uncertainty that its certificate leaves."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, as_covariance
from certidyn.data.errors import InputError
from certidyn.systems.linear_system import LinearSystem


@dataclass(frozen=True, eq=False)
class Stage:
    """x' = (dynamics + left D right') [x; u] + w for some |D| <= 1, at the cost [x; u]' weights [x; u] + constant.

    `noise` is the covariance of w, or a bound on it. A jump system has one stage per mode.
    """

    dynamics: Array
    weights: Array
    noise: Array
    left: Array
    right: Array
    constant: float = 0.0

    @property
    def size(self) -> int:
        return len(self.dynamics)

    def shrunk(self, factor: float) -> "Stage":
        return replace(self, right=factor * self.right)

    def in_units(self, units: Array) -> "Stage":
        """The same stage for [x; u] / units."""
        states = units[: self.size, None]
        return Stage(
            self.dynamics * units / states,
            self.weights * units * units[:, None],
            self.noise / states / states.T,
            self.left / states,
            self.right * units[:, None],
            self.constant,
        )


@dataclass(frozen=True, eq=False)
class Weights:
    """The cost y' Q y + u' R u + q' integral q, where q sums the errors of the `tracked` measurements."""

    Q: Array
    R: Array
    tracked: Array
    integral: Array

    @classmethod
    def of(cls, Q: ArrayLike, R: ArrayLike, measured: int, inputs: int) -> "Weights":
        effort = as_covariance(R, "R", inputs)
        if not effort.diagonal().all() or np.linalg.cond(effort / np.sqrt(np.outer(*[effort.diagonal()] * 2))) > 1e12:
            raise InputError("R must be positive definite: every input needs a cost above 0.")
        return cls(as_covariance(Q, "Q", measured), effort, np.empty(0, int), np.empty((0, 0)))

    @property
    def moved(self) -> int:
        """How many inputs u holds. Any further ones of a system are measured disturbances."""
        return len(self.R)


def stage_of(system: LinearSystem, weights: Weights, *, stores_outputs: bool = False) -> Stage:
    """The stage of a system whose state is measured or in innovation form, with the integrators after its state.

    `left` is how the noise enters, and so how an error in the fitted equation does. With `stores_outputs`, the first
    states are the last outputs, as in an ARX model, and the cost is taken of those: they do not depend on the model.
    """
    whole = whole_stage(system, weights, stores_outputs=stores_outputs)
    own = slice(whole.size + weights.moved)
    return replace(whole, dynamics=whole.dynamics[:, own], weights=whole.weights[own, own], right=whole.right[own])


def whole_stage(system: LinearSystem, weights: Weights, *, stores_outputs: bool = False) -> Stage:
    """The same with the measured disturbances as further inputs, which cost nothing."""
    size, inputs, count = system.state_size, system.input_size, len(weights.tracked)
    output = np.hstack([system.C, np.zeros((len(system.C), count)), system.D])
    own = np.hstack([system.A, np.zeros((size, count)), system.B])
    dynamics = np.vstack([own, output[weights.tracked] + np.eye(count, size + count + inputs, size)])
    if system.K is None:
        entry = np.eye(size + count, size)
    else:
        entry = np.vstack([system.K, np.eye(len(system.C))[weights.tracked]])
    costed = np.eye(*output.shape) if stores_outputs else output
    cost = costed.T @ weights.Q @ costed
    cost[size : size + count, size : size + count] += weights.integral
    cost[size + count :, size + count :] += np.pad(weights.R, (0, inputs - weights.moved))
    constant = 0.0 if system.K is None or stores_outputs else float(np.sum(weights.Q * system.noise_cov))
    return Stage(dynamics, cost, entry @ system.noise_cov @ entry.T, entry, np.zeros((len(cost), 0)), constant)
