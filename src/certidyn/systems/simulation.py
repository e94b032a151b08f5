"""Simulate any system, in open loop or under a policy."""

import inspect
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, Seed, as_count, as_signal, as_vector
from certidyn.data.errors import InputError
from certidyn.data.trajectory import LARGEST_VALUE, Trajectory
from certidyn.systems.switching import SwitchingSystem
from certidyn.systems.system import System

Policy = Callable[..., ArrayLike]
Sampler = Callable[[np.random.Generator, tuple[int, int]], ArrayLike]
MOST_VALUES = 2 * 10**9


def simulate(
    system: System,
    steps: int,
    inputs: ArrayLike | Policy | None = None,
    *,
    initial: ArrayLike | None = None,
    feedback: ArrayLike | None = None,
    modes: ArrayLike | None = None,
    noise: ArrayLike | Sampler | None = None,
    rng: Seed = None,
) -> Trajectory:
    """Run a system for `steps` steps from the state `initial`.

    Without it the state starts at zero, except that a transfer function starts at rest on zero inputs.

    The result has `steps + 1` rows of states, or `steps` rows of outputs where the state is not measured.

    `inputs` is a (steps, inputs) array, or a policy that takes each measurement and returns the input; it is zero
    if not given. `feedback` is a gain K that makes the input `inputs - K @ measurement`.

    A jump system draws its modes unless `modes` holds a label for each step. Its `feedback` may hold a gain per mode,
    and a policy that has a second argument named `mode`, or one with no default, is given the present mode too.

    The noise is Gaussian with the system's covariance, unless `noise` is a (steps, channels) array to add as it is,
    or a function `noise(rng, shape)` whose unit-variance draws are scaled to that covariance.
    """
    if not isinstance(system, System):
        raise InputError(
            f"Got {type(system).__name__}; simulate needs a system, such as LinearSystem or result.system."
        )
    steps, generator = as_count(steps, "steps", 1), np.random.default_rng(rng)
    if steps * system.state_size > MOST_VALUES:
        raise InputError(
            f"{steps} steps of {system.state_size} states exceed {MOST_VALUES:.0e} values. Simulate in parts."
        )
    state = system.usual_start if initial is None else as_vector(initial, "initial", system.state_size)
    modes = _modes(system, modes, steps, generator)
    disturbances = _disturbances(system, steps + 1, noise, generator, modes)
    policy = inputs if callable(inputs) else None
    applied = np.zeros((steps, system.input_size))
    if inputs is not None and not callable(inputs):
        applied = _sequence(inputs, "inputs", steps, system.input_size)
    gain = None if feedback is None else system.as_feedback(feedback)
    if (policy or gain is not None) and system.has_direct_term:
        raise InputError("Feedback needs a system without a direct term D: the output would depend on its own input.")

    with np.errstate(over="ignore", invalid="ignore"):
        acting, loop = None if disturbances is None else disturbances[:-1], None
        if policy is None and gain is None:
            loop = system.rollout(state, applied, acting, modes), applied
        elif policy is None and gain is not None:
            loop = system.rollout_with_feedback(state, applied, gain, acting, modes)
        states, applied = loop or _policy_loop(system, state, applied, policy, gain, disturbances, modes)
        rows = steps + 1 if system.are_states else steps
        measured = system.observe(states[:rows], applied, None if disturbances is None else disturbances[:rows])
    if not np.abs(measured[-1]).max() <= LARGEST_VALUE:
        step = int(np.argmin((np.abs(measured) <= LARGEST_VALUE).all(axis=1)))
        raise InputError(
            f"The simulation diverges, passing {LARGEST_VALUE:g} at step {step}. Use fewer steps, or feedback."
        )
    if system.are_states:
        return Trajectory(states=measured, inputs=applied, modes=modes, dt=system.dt)
    return Trajectory(outputs=measured, inputs=applied, modes=modes, dt=system.dt)


def _sequence(value: ArrayLike, name: str, steps: int, width: int) -> Array:
    signal = as_signal(value, name)
    if len(signal) not in (steps, steps + 1) or signal.shape[1] != width:
        raise InputError(f"{name} has shape {signal.shape}; {steps} steps of this system need ({steps}, {width}).")
    if not np.isfinite(signal[:steps]).all():
        raise InputError(f"{name} holds NaN or infinite values; a simulation needs finite ones.")
    return signal[:steps]


def _modes(system: System, modes: ArrayLike | None, steps: int, rng: np.random.Generator) -> Array | None:
    """The label of each step's mode, as given or else drawn; None for a system that has no modes."""
    if modes is None:
        return system.draw_modes(steps, rng) if isinstance(system, SwitchingSystem) else None
    if not isinstance(system, SwitchingSystem):
        raise InputError(f"modes were given, but a {type(system).__name__} has none. Leave them out.")
    labels = np.asarray(modes)
    if labels.shape not in ((steps,), (steps + 1,)) or (system.indices(labels[:steps]) < 0).any():
        raise InputError(f"modes has shape {labels.shape}; {steps} steps need {steps} labels, with none missing.")
    return labels[:steps]


def _disturbances(
    system: System, rows: int, noise: ArrayLike | Sampler | None, rng: np.random.Generator, modes: Array | None
) -> Array | None:
    """One row for each step, and one for the last measurement."""
    covariance = system.disturbance_cov
    shape = rows, len(covariance)
    if noise is not None and not callable(noise):
        return np.vstack([_sequence(noise, "noise", rows - 1, shape[1]), np.zeros(shape[1])])
    if not covariance.any():
        return None
    draws = rng.standard_normal(shape) if noise is None else _sequence(noise(rng, shape), "noise", *shape)
    return system.scale_noise(draws, modes)


def _takes_mode(policy: Policy) -> bool:
    try:
        second = list(inspect.signature(policy).parameters.values())[1]
    except (IndexError, TypeError, ValueError):
        return False
    return second.kind <= second.POSITIONAL_OR_KEYWORD and (second.name == "mode" or second.default is second.empty)


def _policy_loop(
    system: System,
    state: Array,
    inputs: Array,
    policy: Policy | None,
    gain: Array | None,
    noise: Array | None,
    modes: Array | None,
) -> tuple[Array, Array]:
    states = np.full((len(inputs) + 1, len(state)), np.inf)
    states[0] = state
    positions = system.indices(modes) if isinstance(system, SwitchingSystem) else np.empty(0, int)
    told = modes.tolist() if modes is not None and policy is not None and _takes_mode(policy) else []
    for t in range(len(inputs)):
        now = slice(t, t + 1)
        disturbance = None if noise is None else noise[now]
        measurement = system.observe(states[now], inputs[now], disturbance)[0].copy()
        if not np.abs(measurement).max() <= LARGEST_VALUE:
            break
        if policy is not None:
            inputs[t] = as_vector(policy(measurement, *told[now]), "The policy's result", system.input_size)
        if gain is not None:
            inputs[t] -= (gain[positions[t]] if system.modes else gain) @ measurement
        states[t + 1] = system.rollout(states[t], inputs[now], disturbance, None if modes is None else modes[now])[1]
    return states, inputs
