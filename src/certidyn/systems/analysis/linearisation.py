"""The linear system that agrees with any system at an operating point."""

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.systems.analysis.differences import jacobian
from certidyn.systems.linear_system import LinearSystem, with_delays_apart
from certidyn.systems.system import System

NEWTON_STEPS = 40
CONTRACTION = 0.05


class SmoothSystem(System):
    """A nonlinear system whose slopes follow by differences, and whose steady states by Newton's method."""

    def tangent(self, state: Array, inputs: Array) -> LinearSystem:
        return by_differences(self, state, inputs)

    def equilibrium(self, inputs: Array, near: Array | None = None) -> Array | None:
        starts = [np.zeros(self.state_size), np.ones(self.state_size)] if near is None else [near]
        return next((state for start in starts if (state := equilibrium(self, inputs, start)) is not None), None)


def by_differences(system: System, state: Array, inputs: Array) -> LinearSystem:
    """The linearisation in the system's own coordinates, with its noise."""
    size, point = system.state_size, np.append(state, inputs)

    def advance(points: Array) -> Array:
        states, held = np.hsplit(points, [size])
        return np.hstack([system.step(states, held), system.observe(states, held)])

    slopes = jacobian(advance, point)
    with np.errstate(all="ignore"):
        levels = advance(point[None])[0] - slopes @ point
    if not np.isfinite(levels).all():
        raise InputError(
            f"The model has no finite slope at the state {state.tolist()} and inputs {inputs.tolist()}. Linearise it "
            "at another point."
        )
    A, B, C, D = slopes[:size, :size], slopes[:size, size:], slopes[size:, :size], slopes[size:, size:]
    if system.are_states:
        return LinearSystem(A, B, offset=levels[:size], noise_cov=system.noise_cov, dt=system.dt)
    entry, is_seen = _noise_entry(system, state, inputs)
    covariance = system.noise_cov if is_seen else entry @ system.noise_cov @ entry.T
    linear = LinearSystem(
        A,
        B,
        C,
        D,
        offset=levels[:size],
        output_offset=levels[size:],
        noise_cov=covariance,
        K=entry if is_seen else None,
        dt=system.dt,
        warmup=system.warmup,
    )
    return with_delays_apart(linear)


def equilibrium(system: System, inputs: Array, near: Array) -> Array | None:
    """The state that constant inputs leave as it is, by Newton's method from `near`; None if none is found.

    A state that integrates stays where it is in `near`, and may go on moving.
    """

    def change(states: Array) -> Array:
        with np.errstate(all="ignore"):
            return system.step(states, np.tile(inputs, (len(states), 1))) - states

    state, drift, last = near, change(near[None])[0], 0.0
    inverse, settles = np.empty(0), np.empty(0, bool)
    for _ in range(NEWTON_STEPS):
        # Slopes that are still bringing it in fast serve again.
        if not last or np.linalg.norm(inverse @ drift[settles]) > CONTRACTION * last:
            slopes = jacobian(change, state)
            if not np.isfinite(slopes).all() or not np.isfinite(drift).all():
                return None
            # Nothing depends on the level of an integrator, such as a position, so its own equation is left out.
            settles = np.abs(slopes).max(axis=0) > 1e-9
            inverse = np.linalg.pinv(slopes[np.ix_(settles, settles)], 1e-10)
        move = np.zeros(len(state))
        move[settles] = -inverse @ drift[settles]
        if (last := float(np.linalg.norm(move))) <= 1e-8 * (np.linalg.norm(state) + np.linalg.norm(near)) + 1e-100:
            if settles.all():
                return state + move
            # A state that seemed to integrate must go on at the same rate from where that takes it.
            onward = change((state + drift * ~settles)[None])[0]
            is_even = np.allclose(onward[~settles], drift[~settles], rtol=1e-3, atol=1e-12 * np.abs(state).max())
            return state + move if is_even else None
        shares = 0.5 ** np.arange(12)
        drifts = change(state + shares[:, None] * move)
        with np.errstate(all="ignore"):
            is_nearer = np.linalg.norm(drifts[:, settles] @ inverse.T, axis=1) < last
        if not is_nearer.any():
            return None
        state, drift = state + shares[is_nearer.argmax()] * move, drifts[is_nearer.argmax()]
    return None


def _noise_entry(system: System, state: Array, inputs: Array) -> tuple[Array, bool]:
    """How the noise moves the next state, and whether it is also added to the present measurement."""

    def disturbed(noises: Array) -> Array:
        following = [system.rollout(state, inputs[None], noise[None])[1] for noise in noises]
        seen = system.observe(np.tile(state, (len(noises), 1)), np.tile(inputs, (len(noises), 1)), noises)
        return np.hstack([following, seen])

    # The noise is only ever added, so one difference is exact; it is small, to stay within any limits.
    sizes = np.maximum(np.sqrt(system.noise_cov.diagonal()), 1e-6 * np.abs(state).max(initial=1))
    values = disturbed(np.vstack([0 * sizes, np.diag(sizes)]))
    slopes = np.round((values[1:] - values[0]).T / sizes, 8)
    return slopes[: len(state)], bool(slopes[len(state) :].any())
