"""A linear plant as a controller meets it: at the controller's rate, through some of its channels, and at rest."""

from dataclasses import replace

import numpy as np

from certidyn.data.arrays import Array
from certidyn.systems.conversions import reach
from certidyn.systems.disturbance import Disturbance
from certidyn.systems.linear_system import DelayedSystem, LinearSystem
from certidyn.systems.sampled import SampledSystem

SAME_RATE = 1e-6  # the relative difference up to which two sample times are one


def part(system: LinearSystem, output: int | list[int], inputs: list[int], levels: Array | None = None) -> LinearSystem:
    """One or several outputs against some inputs. With `levels` for all inputs, the others are held there."""
    core, sources, lags = system.core, system.taps.sources, system.taps.lags
    outputs = output if isinstance(output, list) else [output]
    if outputs == list(range(system.output_size)) and inputs == list(range(system.input_size)):
        return system
    is_kept, identity = np.isin(sources, inputs), np.eye(core.state_size)
    is_noise = np.arange(core.state_size) >= core.state_size - core.disturbance_size
    own = reach(core.A, core.B[:, is_kept], identity).any(axis=1) | is_noise
    own &= reach(core.A, identity, core.C[outputs]).any(axis=0)
    offset, level, square = core.offset[own], core.output_offset[outputs], np.ix_(own, own)
    if levels is not None:
        held, rest = levels[sources] * ~is_kept, core.state_at_rest(levels[sources]) * ~own
        offset = offset + (core.A @ rest + core.B @ held)[own]
        level = level + (core.C @ rest + core.D @ held)[outputs]
        if not core.is_stable:  # what a held input adds to a ramp goes into the integrators that are kept
            ramp = core.C[outputs] @ ((core.A @ rest + core.B @ held + core.offset - rest) * ~own)
            free = _null_space(np.vstack([core.A[square] - np.eye(len(offset)), identity[np.ix_(is_noise, own)]]))
            offset = offset + free @ np.linalg.lstsq(core.C[outputs][:, own] @ free, ramp)[0]
    alone = np.ix_(outputs, outputs)
    smaller = core.unchecked(
        A=core.A[square],
        B=core.B[np.ix_(own, is_kept)],
        C=core.C[outputs][:, own],
        D=core.D[outputs][:, is_kept],
        K=None if core.K is None else core.K[own][:, outputs],
        noise_cov=core.noise_cov[square if core.K is None else alone],
        sensor_cov=None if core.sensor_cov is None else core.sensor_cov[alone],
        offset=offset,
        output_offset=level,
        disturbance_size=int(np.sum(own & is_noise)),
        are_states=False,
        state_mean=None,
        state_cov=None,
        channels=None,
    )
    return DelayedSystem(smaller, [inputs.index(source) for source in sources[is_kept]], lags[is_kept], len(inputs))


def resampled(system: LinearSystem, dt: float) -> LinearSystem:
    """The plant with its inputs held for `dt`. The response is exact; each reading keeps the noise that it had."""
    ratio = dt / system.dt
    if abs(ratio - 1) < SAME_RATE:
        return system
    if isinstance(system, SampledSystem):
        disturbance, noise = _resampled_disturbance(system, ratio)
        paths = [replace(path, K=None) for path in system.paths]
        return system.updated(paths=paths, dt=dt, disturbance=disturbance, noise_cov=noise)
    sensor = system.sensor_cov if system.K is None else system.noise_cov
    if abs(ratio - round(ratio)) < SAME_RATE and getattr(system, "continuous", None) is None:
        size, steps = system.state_size, round(ratio)
        top = np.column_stack([system.A, system.B, system.offset])
        whole = np.linalg.matrix_power(np.vstack([top, np.eye(top.shape[1])[size:]]), steps)[:size]
        moves = {"A": whole[:, :size], "B": whole[:, size:-1], "offset": whole[:, -1]}
        return system.unchecked(**moves, K=None, noise_cov=system.gramian(steps), sensor_cov=sensor, dt=dt)
    rates, plant = system.to_continuous(), system.core.plant
    is_same_state = plant.state_size == len(rates.A) and (rates.delay == rates.delay[:1]).all()
    process = ratio * plant.process_cov if is_same_state else 0.0
    return LinearSystem.from_model(rates, dt=dt, noise_cov=process, sensor_cov=sensor, are_states=system.are_states)


def rest(system: LinearSystem, measured: Array, near: Array, moved: int) -> tuple[Array, Array]:
    """The state and the inputs at rest that come closest to `measured`, whose NaN entries are free.

    Only the first `moved` inputs may leave `near`, and they stay as close to it as they can. The answer is linear in
    the columns of `measured` and `near`, of which only the first includes the offsets. States that no output shows may
    ramp, as those of a tank's inflow and outflow do while its level rests.
    """
    plant, given = system.prompt, ~np.isnan(measured[:, 0])
    size, B, D, first = plant.state_size, plant.B, plant.D, np.eye(1, near.shape[1])
    balance, output = np.hstack([plant.A - np.eye(size), B[:, :moved]]), np.hstack([plant.C, D[:, :moved]])[given]
    shown = plant.C / np.abs(plant.C).max(axis=1, keepdims=True, initial=1e-300)
    still = _null_space(_null_space(np.vstack([balance[:, :size], shown])).T).T
    balance = still @ balance
    point = np.linalg.lstsq(balance, still @ (-plant.offset[:, None] * first - B @ near))[0]
    wanted = (measured - plant.output_offset[:, None] * first - D @ near)[given]
    free = _null_space(balance)
    point += free @ np.linalg.lstsq(output @ free, wanted - output @ point)[0]
    idle = free @ _null_space(output @ free)
    point -= (
        idle @ np.linalg.pinv(idle[size:], rcond=1e-9) @ point[size:]
        if np.abs(idle[size:]).max(initial=0) > 1e-9
        else 0
    )
    inputs = near + np.eye(system.input_size, moved) @ point[size:]
    return system.taps.at_rest(np.pad(point[:size], ((0, system.disturbance_size), (0, 0))), inputs), inputs


def _null_space(matrix: Array) -> Array:
    from scipy.linalg import null_space

    return np.asarray(null_space(matrix) if matrix.size else np.eye(matrix.shape[1]))


def _resampled_disturbance(system: SampledSystem, ratio: float) -> tuple[Disturbance | None, Array]:
    """The disturbance with the same poles in time, and the covariance of its innovation."""
    from scipy.linalg import fractional_matrix_power

    if (own := system.disturbance) is None or not system.noise_cov.diagonal().all():
        return None, system.noise_cov
    process = LinearSystem(own.A, None, own.C, K=own.K, noise_cov=system.noise_cov)
    if ratio > 1:
        A, shocks = np.linalg.matrix_power(own.A, round(ratio)), process.gramian(round(ratio))
    else:
        A, shocks = fractional_matrix_power(own.A + 1e-9 * np.eye(len(own.A)), ratio).real, ratio * process.process_cov
        A /= max(np.abs(np.linalg.eigvals(A)).max(), 1)
    form = LinearSystem(A, None, own.C, noise_cov=shocks, sensor_cov=system.noise_cov).innovation_form()
    assert form.K is not None
    return Disturbance(A, own.C, form.K), form.noise_cov
