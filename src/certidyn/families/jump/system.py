"""The Markov jump linear system."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, as_covariance, as_floats, as_matrix, as_positive, as_vector, assign
from certidyn.data.errors import InputError
from certidyn.systems import moments
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.modes import Label, as_labels, as_transition, mixing_time, mode_indices, stationary_distribution
from certidyn.systems.switching import SwitchingSystem
from certidyn.systems.system import coloured


@dataclass(frozen=True, eq=False, init=False, repr=False)
class JumpSystem(SwitchingSystem):
    """x[t+1] = A[m] x[t] + B[m] u[t] + offset[m] + w[t], where the mode m at time t follows a Markov chain.

    `A` is (modes, states, states) and `B` is (modes, states, inputs). `transition[i, j]` is the chance that mode j
    follows mode i, and a simulation starts the chain in its stationary distribution. `B`, `offset` and `noise_cov` are
    each one for all modes, or a stack with one per mode. `modes` holds their labels: 0, 1 and so on by default.
    """

    A: Array
    B: Array
    transition: Array
    offset: Array
    noise_cov: Array
    modes: tuple[Label, ...]
    dt: float

    def __init__(
        self,
        A: ArrayLike,
        B: ArrayLike | None = None,
        transition: ArrayLike | None = None,
        *,
        offset: ArrayLike = 0.0,
        noise_cov: ArrayLike = 0.0,
        modes: Iterable[Label] | None = None,
        dt: float = 1.0,
    ) -> None:
        A = moments.as_stack(A, "A")
        count, size = A.shape[:2]
        labels = as_labels(count if modes is None else modes)
        if len(labels) != count:
            raise InputError(f"modes has {len(labels)} labels and A has {count} matrices; give one label per mode.")
        if transition is None:
            raise InputError("A jump system needs its transition matrix: JumpSystem(A, B, transition=P).")
        offset, noise_cov = as_floats(offset, "offset"), as_floats(noise_cov, "noise_cov")
        if offset.ndim == 2 or (size == 1 and offset.size == count):
            offset = as_matrix(offset, "offset", count, size)
        else:
            offset = np.tile(as_vector(offset, "offset", size), (count, 1))
        if noise_cov.ndim == 3:
            stack = moments.as_stack(noise_cov, "noise_cov", count, (size, size))
            noise_cov = np.array([as_covariance(matrix, "noise_cov", size) for matrix in stack])
        assign(
            self,
            A=A,
            B=np.empty((count, size, 0)) if B is None else per_mode(B, "B", count, size),
            transition=as_transition(transition, count),
            offset=offset,
            noise_cov=noise_cov if noise_cov.ndim == 3 else as_covariance(noise_cov, "noise_cov", size),
            modes=labels,
            dt=as_positive(dt, "dt"),
        )

    def __repr__(self) -> str:
        sizes = f"{len(self.modes)} modes, {self.state_size} states, {self.input_size} inputs"
        return f"{type(self).__name__}({sizes}, dt={self.dt:g})"

    @property
    def state_size(self) -> int:
        return self.A.shape[1]

    @property
    def input_size(self) -> int:
        return self.B.shape[2]

    @property
    def mode_noise_cov(self) -> Array:
        """The noise covariance of each mode, (modes, states, states), whether or not they share one."""
        return np.broadcast_to(self.noise_cov, self.A.shape)

    def in_mode(self, mode: Label) -> LinearSystem:
        """The linear system that holds while the mode stays at one label."""
        (index,) = mode_indices(self.modes, np.array([mode]))
        noise_cov = self.mode_noise_cov[index]
        return LinearSystem(self.A[index], self.B[index], offset=self.offset[index], noise_cov=noise_cov, dt=self.dt)

    def closed_loop(self, feedback: ArrayLike) -> "JumpSystem":
        """The system under u = -K[m] x + input, for one gain K or one per mode."""
        return replace(self, A=self.A - self.B @ self.gains(feedback))

    def gains(self, feedback: ArrayLike) -> Array:
        """A feedback gain for each mode, (modes, inputs, states)."""
        return per_mode(feedback, "feedback", len(self.A), self.input_size, self.state_size)

    @property
    def linear_parts(self) -> list[LinearSystem]:
        return [self.in_mode(mode) for mode in self.modes]

    def tangent(self, state: Array, inputs: Array) -> LinearSystem:
        """The system that the modes give on average. `in_mode` gives that of one mode."""
        A, B, offset = (stack[-1] for stack in self._stacks.values())
        return LinearSystem(A, B, offset=offset, noise_cov=self.disturbance_cov, dt=self.dt)

    def equilibrium(self, inputs: Array, near: Array | None = None) -> Array:
        return self.tangent(np.zeros(self.state_size), inputs).state_at_rest(inputs)

    def as_feedback(self, feedback: ArrayLike) -> Array:
        return self.gains(feedback)

    def rollout_with_feedback(
        self, initial: Array, added: Array, gain: Array, noise: Array | None, modes: Array | None
    ) -> tuple[Array, Array]:
        states, inputs = self.closed_loop(gain).rollout(initial, added, noise, modes), added.copy()
        for index, rows in self._groups(self.indices(modes)):
            inputs[rows] -= states[rows] @ gain[index].T
        return states, inputs

    @cached_property
    def stationary_distribution(self) -> Array:
        """The long-run share of each mode."""
        shares = stationary_distribution(self.transition)
        shares.flags.writeable = False
        return shares

    def mixing_time(self, distance: float = 0.25) -> float:
        """The steps until the mode is within a total variation `distance` of stationary; infinite if it never is."""
        return mixing_time(self.transition, as_positive(distance, "distance"))

    def mean_square_radius(self) -> float:
        """The growth per step of the state's second moment: the spectral radius of the augmented matrix.

        Its block [i, j] is transition[j, i] A[j] (x) A[j] (section 4.4.1 of Sattar's thesis). It is never formed for a
        large system. For the radius under feedback, ask `closed_loop(K)`.
        """
        A = moments.balanced(self.A)
        return moments.map_radius(
            lambda parts: self._mixed(moments.congruence(A, parts)), A.shape, self._averaged(A)[-1]
        )

    def is_mean_square_stable(self) -> bool:
        return self.mean_square_radius() < 1

    def second_moments(
        self,
        steps: int | None = None,
        *,
        input_cov: ArrayLike = 0.0,
        input_mean: ArrayLike = 0.0,
        initial: ArrayLike = 0.0,
        initial_cov: ArrayLike = 0.0,
        initial_mode: Label | None = None,
    ) -> Array:
        """E[x x'] at times 0 to `steps`, (steps + 1, states, states), or its limit if `steps` is left out.

        The input is white, and the first state has mean `initial` and covariance `initial_cov`. The first mode is
        stationary unless given. This is Lemma 30 of the thesis, with offsets and a mean input.
        """
        level, drive = self.offset, self.mode_noise_cov
        if self.input_size:
            level = level + self.B @ as_vector(input_mean, "input_mean", self.input_size)
            drive = drive + moments.congruence(self.B, as_covariance(input_cov, "input_cov", self.input_size))
        extended, drive = moments.with_constant(self.A, level, 1), np.pad(drive, ((0, 0), (0, 1), (0, 1)))
        shares = self.stationary_distribution
        if initial_mode is not None and steps is not None:
            shares = np.eye(len(self.A))[mode_indices(self.modes, np.array([initial_mode]))[0]]
        start = shares[:, None, None] * moments.first_moment(initial, initial_cov, self.state_size)

        def step(parts: Array) -> Array:
            return self._mixed(moments.congruence(extended, parts) + parts[:, -1:, -1:] * drive)

        if steps is None:
            return moments.moment_limit(step, start, self.mean_square_radius())
        return moments.moment_sequence(step, start, steps)

    def draw_modes(self, steps: int, rng: np.random.Generator) -> Array:
        from certidyn.families.jump.kernels import chain_loop

        cumulative = np.vstack([self.transition, self.stationary_distribution]).cumsum(axis=1)
        return np.asarray(np.array(self.modes)[chain_loop(cumulative, rng.random(steps))])

    @property
    def disturbance_cov(self) -> Array:
        return self.noise_cov if self.noise_cov.ndim == 2 else self._averaged(self.noise_cov)[-1]

    def scale_noise(self, draws: Array, modes: Array | None) -> Array:
        if self.noise_cov.ndim == 2:
            return super().scale_noise(draws, modes)
        covariances = self._averaged(self.noise_cov)
        for index, rows in self._groups(self.indices(modes)):
            draws[rows] = coloured(draws[rows], covariances[index])
        return draws

    def step(self, states: Array, inputs: Array, modes: Array | None = None) -> Array:
        indices = self.indices(modes)
        following, A = self._forced(indices, inputs), self._stacks["A"]
        for index, rows in self._groups(indices):
            following[rows] += states[rows] @ A[index].T
        return following

    def rollout(self, initial: Array, inputs: Array, noise: Array | None = None, modes: Array | None = None) -> Array:
        from certidyn.families.jump.kernels import jump_loop
        from certidyn.systems.kernels import frozen

        indices, states = self.indices(modes), np.empty((len(inputs) + 1, self.state_size))
        states[0], states[1:] = initial, self._forced(indices, inputs) + (0 if noise is None else noise)
        jump_loop(frozen(self._stacks["A"].swapaxes(1, 2)), indices, states)
        return states

    def _forced(self, indices: Array, inputs: Array) -> Array:
        forced, B = self._stacks["offset"][indices], self._stacks["B"]
        for index, rows in self._groups(indices) if self.input_size else ():
            forced[rows] += inputs[rows] @ B[index].T
        return np.asarray(forced)

    def _groups(self, indices: Array) -> list[tuple[int, Array]]:
        return [(index, rows) for index in range(-1, len(self.A)) if len(rows := np.flatnonzero(indices == index))]

    @cached_property
    def _stacks(self) -> dict[str, Array]:
        """The averaged stacks that every step needs."""
        return {"A": self._averaged(self.A), "B": self._averaged(self.B), "offset": self._averaged(self.offset)}

    def _averaged(self, stack: Array) -> Array:
        """A stack with its long-run average after it."""
        return np.concatenate([stack, (stack.T @ self.stationary_distribution).T[None]])

    def _mixed(self, parts: Array) -> Array:
        return np.tensordot(self.transition.T, parts, 1)


def per_mode(
    value: ArrayLike, name: str, count: int, rows: int, columns: int | None = None, *, nan: bool = False
) -> Array:
    """A (count, rows, columns) stack, from one matrix for all modes or one for each."""
    given = as_floats(value, name)
    if given.ndim == 1 and rows == 1 and columns in (None, 1) and len(given) == count:
        given = given[:, None, None]
    if given.ndim == 3 and len(given) != count:
        raise InputError(f"{name} holds {len(given)} matrices for {count} modes; give one for all, or one per mode.")
    matrices = given if given.ndim == 3 else [given] * count
    return np.array([as_matrix(matrix, name, rows, columns, nan=nan) for matrix in matrices])
