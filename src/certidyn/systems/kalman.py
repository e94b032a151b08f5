"""The one Kalman filter. It runs through missing readings, from a known or an unknown start, on any system."""

from typing import Any, NamedTuple

import numpy as np

from certidyn.data.arrays import Array
from certidyn.guarantees.noise import covariance_root

DIFFUSE = 1e8  # in deviations of the noise: how far an unknown state may move the readings


class Filtered(NamedTuple):
    """The `states` that are predicted for each row and for the next, and the `errors` with their `variances`.

    The errors are (rows, outputs), and NaN where a reading is missing. `slopes` holds the derivatives of the
    predictions by the first state, (rows, outputs, states), if those were asked for.
    """

    states: Array
    errors: Array
    variances: Array
    slopes: Array


class KalmanFilter:
    """The `state` of a system at its next row, given the readings so far, and the `covariance` of its error.

    Without a first `state`, nothing is known of it. With one and no `covariance`, it is exact. A nonlinear system is
    linearised afresh in each row, which is the extended filter.
    """

    def __init__(self, system: Any, state: Array | None = None, covariance: Array | None = None) -> None:
        self.system = system
        self.state = np.array(system.usual_start if state is None else state, float)
        if covariance is not None:
            self._root = np.ascontiguousarray(covariance_root(covariance))
        elif state is None:
            self._root = _diffuse_root(system.tangent(self.state, np.zeros(system.input_size)))
        else:
            self._root = np.zeros((len(self.state), len(self.state)))

    @property
    def covariance(self) -> Array:
        return self._root @ self._root.T

    def step(self, measured: Array, inputs: Array) -> Filtered:
        """Take one row: its readings, with NaN where there is none, and the inputs that hold until the next."""
        local = self.system.tangent(self.state, inputs)
        expected = self.system.observe(self.state[None], inputs[None])
        following = self.system.step(self.state[None], inputs[None])
        found = self._advance(local, np.zeros(len(self.state)), following, measured - expected, 0)
        found.states[0] = self.state
        self.state = found.states[-1].copy()
        return found

    def run(self, measured: Array, inputs: Array, *, with_slopes: bool = False) -> Filtered:
        """Take many rows, at compiled speed where the system is linear. Only then are there slopes."""
        system, size = self.system, len(self.state)
        if system.tangent(self.state, np.nan_to_num(inputs[0])) is not system:
            states, *others = zip(*map(self.step, measured, inputs), strict=True)
            return Filtered(np.vstack([*(one[0] for one in states), self.state]), *map(np.concatenate, others))
        targets = measured - system.observe(np.zeros((1, size)), inputs)
        found = self._advance(system, self.state, inputs @ system.B.T + system.offset, targets, size * with_slopes)
        self.state = found.states[-1].copy()
        return found

    def states(self, measured: Array, inputs: Array) -> Array:
        """The states of `run` for a linear system. With no doubt and no missing reading, that is a plain recursion."""
        from certidyn.systems.kernels import propagate

        system = self.system
        if system.K is None or self._root.any() or np.isnan(measured.sum()):
            return self.run(measured, inputs).states
        gains = np.hstack([system.B - system.K @ system.D, system.K])
        offset = system.offset - system.K @ system.output_offset
        states = propagate(system.A - system.K @ system.C, gains, offset, self.state, np.hstack([inputs, measured]))
        self.state = states[-1].copy()
        return states

    def _advance(self, linear: Any, first: Array, drive: Array, targets: Array, slopes: int) -> Filtered:
        from certidyn.systems.kalman_kernels import filter_rows

        rows, size = len(targets), len(first)
        signals = np.zeros((*targets.shape, 1 + slopes))
        signals[..., 0] = targets
        state = np.ascontiguousarray(np.column_stack([first, -np.eye(size, slopes)]))
        states, variances = np.empty((rows + 1, size)), np.empty(targets.shape)
        gain = np.empty((0, 0)) if linear.K is None else np.array(linear.K, order="C")
        dynamics, drive = np.ascontiguousarray(np.vstack([linear.C, linear.A])), np.ascontiguousarray(drive)
        filter_rows(dynamics, _shocks(linear), gain, drive, signals, state, self._root, states, variances)
        return Filtered(states, signals[..., 0], variances, signals[..., 1:])


def _shocks(linear: Any) -> Array:
    """How white noise of unit variance enters the outputs and then the state."""
    if linear.K is not None:
        has_noise = linear.noise_cov.diagonal().all()
        root = covariance_root(linear.noise_cov) if has_noise else np.eye(len(linear.C))
        return np.ascontiguousarray(np.vstack([root, linear.K @ root]))
    outputs, size = linear.C.shape
    shocks = np.zeros((outputs + size, outputs + size))
    shocks[outputs:, outputs:] = covariance_root(linear.noise_cov)
    if linear.sensor_cov is not None:
        shocks[:outputs, :outputs] = covariance_root(linear.sensor_cov)
    return shocks


def _diffuse_root(linear: Any) -> Array:
    """Each state may be so large that it moves the readings far beyond their noise."""
    shocks, outputs = _shocks(linear), len(linear.C)
    noise = np.linalg.norm(np.hstack([shocks[:outputs], linear.C @ shocks[outputs:]]), axis=1)
    seen, effects = linear.C / np.where(noise > 0, noise, 1)[:, None], np.zeros(len(linear.A))
    for _ in range(len(linear.A)):
        effects, seen = effects + np.square(seen).sum(axis=0), seen @ linear.A
    return np.diag(DIFFUSE / np.sqrt(np.where(effects > 0, effects, np.inf)))
