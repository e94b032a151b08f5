"""The state estimate that a controller acts on, and the operating point that it aims at."""

from dataclasses import replace

import numpy as np

from certidyn.data.arrays import Array
from certidyn.systems.linear_system import LinearSystem

DRIFT_LEAK = 1e-6  # per sample
LOAD_SHARE = (
    0.01  # of the sensor's variance: how much a load that is not modelled moves the output in its first samples
)


def with_fading_drift(system: LinearSystem) -> LinearSystem:
    """The system with a disturbance that dies out, if very slowly. No input can stabilise a drift, and none has to."""
    if not system.disturbance_size:
        return system
    A, own = system.A.copy(), slice(-system.disturbance_size, None)
    A[own, own] *= 1 - DRIFT_LEAK
    return replace(system, A=A)


def with_observer(system: LinearSystem) -> LinearSystem:
    """A system whose state is measured, or the same outputs in innovation form with the Kalman gain."""
    system = with_fading_drift(system)
    if system.are_states:
        return system
    if system.K is not None:
        if np.abs(np.linalg.eigvals(system.A - system.K @ system.C)).max() < 1 - DRIFT_LEAK / 2:
            return system
        # Its own predictor never corrects an integrator or an unstable mode, so allow for a load on the inputs.
        effects = np.sum(system.impulse_response(system.state_size + 1) ** 2, axis=0).T @ (
            1 / np.maximum(system.noise_cov.diagonal(), 1e-300)
        )
        load = system.B * np.divide(LOAD_SHARE, effects, out=0 * effects, where=effects > 0) @ system.B.T
        system = replace(system, K=None, noise_cov=system.process_cov + load, sensor_cov=system.noise_cov)
    # Without noise, any observer is optimal; a little keeps the equation regular.
    process = system.noise_cov if system.noise_cov.any() else system.B @ system.B.T + np.eye(system.state_size)
    floor = 1e-9 * (np.trace(system.C @ process @ system.C.T) or 1) * np.eye(len(system.C))
    sensor = floor if system.sensor_cov is None else system.sensor_cov + floor
    form = replace(system, noise_cov=process, sensor_cov=sensor).innovation_form()
    return form if system.noise_cov.any() else replace(form, noise_cov=0 * form.noise_cov)


def operating_point(system: LinearSystem, measured: Array) -> tuple[Array, Array]:
    """The state and input at rest that come closest to `measured`, whose NaN entries are free."""
    size, given = system.state_size, ~np.isnan(measured)
    balance = np.hstack([system.A - np.eye(size), system.B])
    base = np.linalg.lstsq(balance, -system.offset)[0]
    free = np.linalg.svd(balance)[2][size:].T
    output = np.hstack([system.C, system.D])[given]
    point = base + free @ np.linalg.lstsq(output @ free, (measured - system.output_offset)[given] - output @ base)[0]
    return point[:size], point[size:]


def settled_estimate(system: LinearSystem, measured: Array, inputs: Array) -> Array:
    """Where the observer comes to rest if the measurement and the input have long been these."""
    assert system.K is not None
    drive = (system.B - system.K @ system.D) @ inputs + system.K @ (measured - system.output_offset) + system.offset
    return np.linalg.lstsq(np.eye(system.state_size) - system.A + system.K @ system.C, drive)[0]
