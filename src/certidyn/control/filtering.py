"""A model as a controller follows it: with its disturbance, and a steady Kalman gain that forgets its start."""

from dataclasses import replace

import numpy as np

from certidyn.control.spectrum import spare_integrators
from certidyn.data.arrays import Array
from certidyn.systems.linear_system import LinearSystem

DRIFT_LEAK = 1e-6  # per sample
LOAD_SHARE = 0.01  # of the sensor's variance: how much a load that is not modelled moves the output at first


def with_observer(system: LinearSystem, moved: int) -> LinearSystem:
    """A system whose state is measured, or the same outputs in innovation form with the Kalman gain.

    What no input can stabilise and none has to, such as a drift, is made to die out very slowly.
    """
    core = system.core
    fading = core.state_size if spare_integrators(system, moved) and not system.are_states else core.disturbance_size
    if fading:
        A = core.A.copy()
        A[-fading:, -fading:] *= 1 - DRIFT_LEAK
        core = core.unchecked(A=A)
    observed = core if core.are_states else _with_kalman_gain(core)
    return system if observed is system.core else system.around(observed)


def settled_estimate(system: LinearSystem, measured: Array, inputs: Array) -> Array:
    """Where the observer comes to rest if the measurement and the input have long been these.

    The answer is linear in their columns, of which only the first includes the offsets.
    """
    core, first = system.core, np.eye(1, inputs.shape[1])
    assert core.K is not None
    drive = (core.B - core.K @ core.D) @ inputs[system.taps.sources] + core.K @ measured
    drive += (core.offset - core.K @ core.output_offset)[:, None] * first
    return system.taps.at_rest(np.linalg.lstsq(np.eye(core.state_size) - core.A + core.K @ core.C, drive)[0], inputs)


def _with_kalman_gain(system: LinearSystem) -> LinearSystem:
    if system.K is not None:
        if np.abs(np.linalg.eigvals(system.A - system.K @ system.C)).max(initial=0) < 1 - 2 * DRIFT_LEAK:
            return system
        system = replace(system, K=None, noise_cov=system.process_cov, sensor_cov=system.noise_cov)
        system = _with_load(system)
    elif system.sensor_cov is not None and not system.noise_cov.any() and not system.is_stable:
        system = _with_load(system)
    # Without noise, any observer is optimal; a little keeps the equation regular.
    process = system.noise_cov if system.noise_cov.any() else system.B @ system.B.T + np.eye(system.state_size)
    floor = 1e-9 * (np.trace(system.C @ process @ system.C.T) or 1) * np.eye(len(system.C))
    sensor = floor if system.sensor_cov is None else system.sensor_cov + floor
    form = replace(system, noise_cov=process, sensor_cov=sensor).innovation_form()
    return form if system.noise_cov.any() else replace(form, noise_cov=0 * form.noise_cov)


def _with_load(system: LinearSystem) -> LinearSystem:
    """The system with a random load on its inputs, without which no observer corrects a mode that does not decay."""
    assert system.sensor_cov is not None
    precision = 1 / np.maximum(system.sensor_cov.diagonal(), 1e-300)
    effects = np.sum(system.impulse_response(system.state_size + 1) ** 2, axis=0).T @ precision
    load = system.B * np.divide(LOAD_SHARE, effects, out=0 * effects, where=effects > 0) @ system.B.T
    return replace(system, noise_cov=system.noise_cov + load)
