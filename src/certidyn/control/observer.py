"""The state estimate that a controller acts on, and the operating point that it aims at."""

from dataclasses import replace

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.families.linear_system import LinearSystem


def with_observer(system: LinearSystem) -> LinearSystem:
    """A system whose state is measured, or the same outputs in innovation form with the Kalman gain."""
    from scipy.linalg import solve_discrete_are

    if system.are_states or system.K is not None:
        return system
    # Without noise, any observer is optimal; a little keeps the equation regular.
    process = system.noise_cov if system.noise_cov.any() else system.B @ system.B.T + np.eye(system.state_size)
    seen = system.C @ process @ system.C.T
    sensor = (0 if system.sensor_cov is None else system.sensor_cov) + 1e-9 * (np.trace(seen) or 1) * np.eye(len(seen))
    try:
        P = solve_discrete_are(system.A.T, system.C.T, process, sensor)
    except ValueError:
        raise InputError(
            "The outputs do not show an unstable part of this system, so no observer can follow it."
        ) from None
    innovations = system.C @ P @ system.C.T + sensor
    K = np.linalg.solve(innovations, system.C @ P @ system.A.T).T
    return replace(system, K=K, noise_cov=innovations * system.noise_cov.any(), sensor_cov=None)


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
