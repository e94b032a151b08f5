"""Measure, on one run, the assumptions behind the rates of chapter 2 of Sattar's thesis.

These sample a few directions and times. So they can refute an assumption, and never prove it.
"""

import math
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, Frozen, Seed, as_count, as_matrix, as_positive
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Trajectory
from certidyn.families.nonlinear_system import LossSurface
from certidyn.systems.system import System

FORGOTTEN = 1e-10  # a smaller share of the first difference is rounding


@dataclass(frozen=True, eq=False)
class Forgetting(Frozen):
    """`worst[t]` is the largest share of a difference in the state that was left after t steps.

    It stays below overshoot * decay^t: the thesis's C_rho and rho (Definition 1).
    """

    overshoot: float
    decay: float
    worst: Array

    @property
    def is_stable(self) -> bool:
        return self.decay < 1

    def mixing_time(self, share: float = 0.01) -> float:
        """The steps after which a difference has shrunk to this share; infinite if it does not decay."""
        if not self.is_stable:
            return math.inf
        return max(math.ceil(math.log(as_positive(share, "share") / self.overshoot) / math.log(self.decay)), 1)


@dataclass(frozen=True)
class OnePoint:
    """The least `convexity` and greatest `smoothness` that were found: alpha and beta of Assumption 3."""

    convexity: float
    smoothness: float

    @property
    def holds(self) -> bool:
        return self.convexity > 0


@runtime_checkable
class FittedByDescent(Protocol):
    """A system that can give its one-step loss on some rows, as a function of its parameters."""

    def loss_surface(self, states: Array, inputs: Array) -> LossSurface: ...


class _Replay:
    """A run's excitation and noise, to drive the closed loop again from other states."""

    def __init__(self, system: System, run: Trajectory, feedback: ArrayLike | None) -> None:
        sizes = system.state_size, system.input_size
        if run.states is None or run.missing_rows or (len(run.names), len(run.input_names)) != sizes or len(run) < 3:
            raise InputError(
                f"Got {run!r}; this needs 3 rows or more of {sizes[0]} states and {sizes[1]} inputs, with no missing "
                "value. run.segments() gives the complete stretches."
            )
        self.system, self.states, self.modes = system, run.states, run.modes
        self.gain = np.zeros(sizes[::-1]) if feedback is None else as_matrix(feedback, "feedback", *sizes[::-1])
        self.excitation = run.drive[:-1] + self.states[:-1] @ self.gain.T
        modes = None if run.modes is None else run.modes[: len(run) - 1]
        self.noise = self.states[1:] - system.step(self.states[:-1], run.drive[:-1], modes)

    def step(self, states: Array, times: Array) -> Array:
        inputs, modes = self.excitation[times] - states @ self.gain.T, None if self.modes is None else self.modes[times]
        with np.errstate(over="ignore", invalid="ignore"):
            return self.system.step(states, inputs, modes) + self.noise[times]


def forgetting(
    system: System,
    run: Trajectory,
    *,
    feedback: ArrayLike | None = None,
    horizon: int = 100,
    trials: int = 200,
    rng: Seed = None,
) -> Forgetting:
    """How fast the system forgets its state: disturb it at random times, and replay the run's excitation and noise.

    `feedback` is the K of a run made under u = -K x + excitation. Disturbances are up to the size of the states.
    """
    replay, generator = _Replay(system, run, feedback), np.random.default_rng(rng)
    horizon, trials = min(as_count(horizon, "horizon", 2), len(run) - 1), as_count(trials, "trials", 1)
    times = generator.integers(len(run) - horizon, size=trials)
    shifts = generator.standard_normal((trials, system.state_size)) * 10 ** generator.uniform(-2, 0, (trials, 1))
    shifts *= replay.states.std() or 1
    states, worst = replay.states[times] + shifts, np.ones(horizon + 1)
    for t in range(horizon):
        states = replay.step(states, times + t)
        with np.errstate(over="ignore", invalid="ignore"):
            worst[t + 1] = np.max(
                np.linalg.norm(states - replay.states[times + t + 1], axis=1) / np.linalg.norm(shifts, axis=1)
            )
    if not np.isfinite(worst).all():
        return Forgetting(math.inf, math.inf, worst)
    seen = np.maximum(worst[: max(np.argmax(np.append(worst, 0) < FORGOTTEN), 2)], FORGOTTEN)
    steps, late = np.arange(len(seen)), slice((len(seen) - 1) // 2, None)
    decay = math.exp(np.polyfit(steps[late], np.log(seen[late]), 1)[0])
    return Forgetting(float(np.max(seen / decay**steps)), decay, worst)


def truncated_states(system: System, run: Trajectory, memory: int, *, feedback: ArrayLike | None = None) -> Array:
    """Each state as it would be had the state been zero `memory` steps earlier (Definition 5); NaN before that."""
    replay, memory = _Replay(system, run, feedback), as_count(memory, "memory")
    if memory >= len(run):
        raise InputError(f"memory is {memory}; it must be less than the run's {len(run)} rows.")
    states = np.zeros(replay.states[memory:].shape)
    for step in range(memory):
        states = replay.step(states, np.arange(len(states)) + step)
    return np.vstack([np.full((memory, system.state_size), np.nan), states])


def sub_trajectory(
    system: System, run: Trajectory, period: int, *, offset: int = 0, feedback: ArrayLike | None = None
) -> tuple[Array, Array, Array]:
    """Independent samples from one run (Definitions 7 and 9): truncated states, excitations and next states."""
    replay, period = _Replay(system, run, feedback), as_count(period, "period", 1)
    if as_count(offset, "offset") >= period:
        raise InputError(f"offset is {offset}; it must be less than the period, {period}.")
    times = offset + period * np.arange(1, (len(run) - 1) // period)
    states = truncated_states(system, run, period - 1, feedback=feedback)[times]
    return states, replay.excitation[times], replay.step(states, times)


def one_point_convexity(
    system: System,
    run: Trajectory,
    *,
    radius: float = 1.0,
    trials: int = 50,
    rng: Seed = None,
) -> OnePoint:
    """Assumption 3 for the noise-free loss on a run's states, within `radius` of the system's parameters.

    The parameters are the entries of [A B], or the free ones of a function. Besides random directions, this tries
    those in which the loss is flattest and steepest.
    """
    states, inputs = _Replay(system, run, None).states[:-1], run.drive[:-1]
    generator, radius, trials = np.random.default_rng(rng), as_positive(radius, "radius"), as_count(trials, "trials", 1)
    if not isinstance(system, FittedByDescent):
        raise InputError(f"Got {type(system).__name__}; this needs the system of a Nonlinear model.")
    centre, axes, gradient, bounded = system.loss_surface(states, inputs)
    ratios = []
    for trial in range(trials):
        shift = generator.standard_normal(centre.shape)
        if trial % 3 < 2:
            shift = shift[:, :1] * axes[-(trial % 3)]
        point = bounded(centre + shift * radius * generator.uniform(0.05, 1) / np.linalg.norm(shift))
        if distance := np.linalg.norm(point - centre):
            slope = gradient(point)
            ratios.append((np.vdot(point - centre, slope) / distance**2, np.linalg.norm(slope) / distance))
    return OnePoint(float(np.min(ratios, axis=0)[0]), float(np.max(ratios, axis=0)[1]))
