"""The bilinear system, whose state matrix depends on the input."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, as_covariance, as_matrix, as_positive, as_vector, assign
from certidyn.guarantees.noise import covariance_root
from certidyn.systems import moments
from certidyn.systems.analysis.linearisation import SmoothSystem
from certidyn.systems.linear_system import LinearSystem

RECOMMENDED_SHARE = 0.8  # of the largest strength: errors are within 25% of their limit, and the state stays moderate


@dataclass(frozen=True, eq=False, init=False, repr=False)
class BilinearSystem(SmoothSystem):
    """x[t+1] = (A[0] + sum_k u_k[t] A[k]) x[t] + B u[t] + offset + w[t].

    `A` is (inputs + 1, states, states), and `B` is zero unless given. `noise_cov` is the covariance of w. The
    mean-square methods take the input as new at each step, with mean `input_mean` and covariance `input_cov`: a matrix,
    a variance per input or one variance. They follow section 3.2.2 of Sattar's thesis.
    """

    A: Array
    B: Array
    offset: Array
    noise_cov: Array
    dt: float

    def __init__(
        self,
        A: ArrayLike,
        B: ArrayLike | None = None,
        *,
        offset: ArrayLike = 0.0,
        noise_cov: ArrayLike = 0.0,
        dt: float = 1.0,
    ) -> None:
        A = moments.as_stack(A, "A")
        inputs, size = len(A) - 1, A.shape[1]
        assign(
            self,
            A=A,
            B=np.zeros((size, inputs)) if B is None else as_matrix(B, "B", size, inputs),
            offset=as_vector(offset, "offset", size),
            noise_cov=as_covariance(noise_cov, "noise_cov", size),
            dt=as_positive(dt, "dt"),
        )

    def __repr__(self) -> str:
        return f"BilinearSystem({self.state_size} states, {self.input_size} inputs, dt={self.dt:g})"

    @property
    def state_size(self) -> int:
        return self.A.shape[1]

    @property
    def input_size(self) -> int:
        return len(self.A) - 1

    def linearised(self, inputs: ArrayLike = 0.0, state: ArrayLike = 0.0) -> LinearSystem:
        """The linear system that agrees with this one to first order at an operating point, in the same coordinates."""
        level, state = as_vector(inputs, "inputs", self.input_size), as_vector(state, "state", self.state_size)
        slopes = (self.A[1:] @ state).T
        A, offset = self._factors(self.A, 0, level)[0], self.offset - slopes @ level
        return LinearSystem(A, self.B + slopes, offset=offset, noise_cov=self.noise_cov, dt=self.dt)

    def tangent(self, state: Array, inputs: Array) -> LinearSystem:
        return self.linearised(inputs, state)

    def traced(self, state: Any, inputs: Any) -> tuple[Any, Any]:
        from certidyn.systems import tracing

        scaled = [state, *(state * one for one in tracing.entries(inputs)), inputs]
        return tracing.times(np.hstack([*self.A, self.B]), scaled) + self.offset, state

    def mean_square_radius(self, input_cov: ArrayLike = 1.0, *, input_mean: ArrayLike = 0.0) -> float:
        """The spectral radius of the augmented matrix (3.2.8): the growth per step of the state's second moment."""
        factors = moments.balanced(self._factors(self.A, input_cov, input_mean))
        if not factors[1:].any():
            return float(np.abs(np.linalg.eigvals(factors[0])).max() ** 2)
        return moments.map_radius(
            lambda moment: moments.congruence(factors, moment).sum(axis=0), factors.shape[1:], factors[0]
        )

    def is_mean_square_stable(self, input_cov: ArrayLike = 1.0, *, input_mean: ArrayLike = 0.0) -> bool:
        return self.mean_square_radius(input_cov, input_mean=input_mean) < 1

    def largest_strength(self, *, input_mean: ArrayLike = 0.0) -> float:
        """The standard deviation of independent white inputs at which the mean-square radius reaches 1.

        It is 0 if the mean input alone leaves the system unstable, and infinite if no strength makes it so.
        """
        from scipy.linalg import solve_discrete_lyapunov

        factors = moments.balanced(self._factors(self.A, 1, input_mean))
        if np.abs(np.linalg.eigvals(factors[0])).max() >= 1:
            return 0.0

        def loop(moment: Array) -> Array:
            """All that one pass through the inputs adds to a moment, per unit of input variance."""
            return np.asarray(solve_discrete_lyapunov(factors[0], moments.congruence(factors[1:], moment).sum(axis=0)))

        gain = moments.map_radius(loop, factors.shape[1:], factors[0])
        return gain**-0.5 if gain else np.inf

    def recommended_strength(self, *, input_mean: ArrayLike = 0.0) -> float:
        """A standard deviation for white inputs: 80% of `largest_strength`, so also 0 or infinite where that is."""
        return RECOMMENDED_SHARE * self.largest_strength(input_mean=input_mean)

    def second_moments(
        self,
        steps: int | None = None,
        *,
        input_cov: ArrayLike = 1.0,
        input_mean: ArrayLike = 0.0,
        initial: ArrayLike = 0.0,
        initial_cov: ArrayLike = 0.0,
    ) -> Array:
        """E[x x'] at times 0 to `steps`, (steps + 1, states, states), or its limit if `steps` is left out.

        The first state has mean `initial` and covariance `initial_cov`. This is Lemma 21, with B and the offset.
        """
        extended = moments.with_constant(self.A, np.vstack([self.offset, self.B.T]), np.eye(len(self.A))[0])
        factors, noise = self._factors(extended, input_cov, input_mean), np.pad(self.noise_cov, (0, 1))
        start = moments.first_moment(initial, initial_cov, self.state_size)[None]

        def step(moment: Array) -> Array:
            return np.asarray(moments.congruence(factors, moment).sum(axis=0) + moment[:, -1:, -1:] * noise)

        if steps is None:
            return moments.moment_limit(step, start, self.mean_square_radius(input_cov, input_mean=input_mean))
        return moments.moment_sequence(step, start, steps)

    def step(self, states: Array, inputs: Array, modes: Array | None = None) -> Array:
        following = states @ self.A[0].T + inputs @ self.B.T + self.offset
        for matrix, weights in zip(self.A[1:], inputs.T, strict=True):
            following += weights[:, None] * (states @ matrix.T)
        return following

    def rollout(self, initial: Array, inputs: Array, noise: Array | None = None, modes: Array | None = None) -> Array:
        from certidyn.families.bilinear.kernels import bilinear_loop
        from certidyn.systems.kernels import frozen

        states = np.empty((len(inputs) + 1, self.state_size))
        states[0], states[1:] = initial, inputs @ self.B.T + self.offset + (0 if noise is None else noise)
        bilinear_loop(frozen(self.A.swapaxes(1, 2)), frozen(inputs), states)
        return states

    def _factors(self, matrices: Array, input_cov: ArrayLike, input_mean: ArrayLike) -> Array:
        """The mean state matrix, and then the matrices that uncorrelated unit inputs multiply."""
        weights = np.eye(len(matrices))
        if self.input_size:
            weights[0, 1:] = as_vector(input_mean, "input_mean", self.input_size)
            weights[1:, 1:] = covariance_root(as_covariance(input_cov, "input_cov", self.input_size)).T
        return np.tensordot(weights, matrices, 1)
