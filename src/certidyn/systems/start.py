"""The initial state of a system, from its first few readings.

`likeliest_states` iterates, for any system. `linear_start` works from the errors that the Kalman filter leaves
from a first guess: `targets` are those errors in units of the noise, and `slopes` their derivative by the state.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Trajectory
from certidyn.guarantees.noise import covariance_root
from certidyn.systems.kalman import KalmanFilter

MEMORY = 4096  # samples of past noise and past moves of the inputs that a start allows for
DIFFUSE = 1e4  # how much wider than the errors a prior is made, to leave a level free
WARMUPS = 20  # a fitted log is about this many warm-ups long, which is how long a drift has wandered from its level
LEVEL_ODDS = 3.0  # twice the log odds that a run drifts about the same level as the fitted log
REST_ODDS = 6.0  # twice the log odds that a run which looks at rest is at rest


def likeliest_states(
    respond: Callable[[Array], Array],
    measured: Array,
    noise: Array,
    means: Array,
    *,
    steps: int,
    nudge: float,
    shrink: float,
    tolerance: float = 0.0,
) -> tuple[Array, Array]:
    """The states that best explain some readings under priors of unit variance about `means`, and their costs.

    This is the iterated form of a Kalman filter's start: at most `steps` Gauss-Newton steps, until one gains under
    `tolerance`, with slopes from differences of size `nudge`. A step that fails is tried again `shrink` times
    shorter.

    Many searches run side by side. The `means` are (searches, size), and the readings are (searches, rows, channels),
    with NaN for a missing one and the deviation `noise` in each channel. `respond` maps states of shape (searches,
    cases, size) to their responses, (searches, cases, rows, channels).
    """
    identity, is_missing = np.eye(means.shape[1]), np.isnan(measured[:, None])

    def misfits(states: Array) -> Array:
        errors = np.where(is_missing, 0, (measured[:, None] - respond(states)) / noise)
        return np.fmax(np.fmin(errors, 1e30), -1e30).reshape(*states.shape[:2], -1)

    def costs(states: Array, errors: Array) -> Array:
        return np.asarray(np.square(errors[:, 0]).sum(axis=1) + np.square(states - means).sum(axis=1))

    states, errors, lengths = means, misfits(means[:, None]), np.ones((len(means), 1))
    for _ in range(steps):
        slopes = (errors - misfits(states[:, None] + nudge * identity)) / nudge
        gram = slopes @ slopes.swapaxes(1, 2)
        gram += (1 + 1e-12 * gram.trace(axis1=1, axis2=2))[:, None, None] * identity
        step = np.linalg.solve(gram, slopes @ errors.swapaxes(1, 2) + (means - states)[..., None])[..., 0]
        moved = states + lengths * step
        after = misfits(moved[:, None])
        gains = costs(states, errors) - costs(moved, after)
        is_better = gains[:, None] > 0
        states, errors = np.where(is_better, moved, states), np.where(is_better[..., None], after, errors)
        lengths = np.where(is_better, 1, lengths / shrink)
        if is_better.all() and (gains < tolerance).all():
            break
    return states, costs(states, errors)


def likeliest_state(
    respond: Callable[[Array], Array], measured: Array, noise_cov: Array, mean: Array, spread: Array
) -> Array:
    """One such search, for a state within about `spread` of a `mean`. Here `respond` takes a single state."""

    def responses(points: Array) -> Array:
        return np.array([[respond(mean + spread * point) for point in points[0]]])

    noise = np.sqrt(noise_cov.diagonal()) + 1e-12 * np.abs(np.nan_to_num(measured)).max(axis=0) + 1e-150
    with np.errstate(all="ignore"):
        points, _ = likeliest_states(
            responses, measured[None], noise, np.zeros((1, len(mean))), steps=30, nudge=1e-4, shrink=2, tolerance=1e-3
        )
    return np.asarray(mean + spread * points[0])


def linear_start(system: Any, head: Trajectory) -> Array:
    """The likeliest state at the first row of `head`, for a linear `system` in innovation form, given any prior."""
    if np.isnan(head.drive[:-1]).any():
        raise InputError(f"The first {system.warmup} rows set the initial state, and lack an input. Cut them off.")
    mean = np.zeros(system.state_size) if system.state_mean is None else system.state_mean
    if system.at_rest:
        mean = system.state_at_rest(np.nan_to_num(head.drive[0]))
    found = KalmanFilter(system, mean).run(head.measured, head.drive, with_slopes=True)
    is_read = ~np.isnan(found.errors)
    errors, sizes = found.errors[is_read], np.sqrt(found.variances[is_read])
    if not errors.size or not system.state_size:
        return mean
    if not system.noise_cov.diagonal().all() and system.at_rest and errors.any():
        sizes *= 1e-8 * np.abs(errors).max()
    slopes, targets = found.slopes[is_read] / sizes[:, None], errors / sizes
    if system.state_cov is not None:
        return mean + _likely_shift(slopes, targets, covariance_root(system.state_cov))[0]
    if not system.at_rest:
        return mean + _free_shift(slopes, targets)
    known = None if system.state_mean is None else system.state_mean - mean
    return mean + _shift_from_rest(system, slopes, targets, known)


def _free_shift(slopes: Array, targets: Array) -> Array:
    """The least-squares change of the state, when nothing is known about it."""
    unit = _unit_columns(slopes, np.eye(slopes.shape[1]))
    return np.asarray(unit @ np.linalg.lstsq(slopes @ unit, targets)[0])


def _likely_shift(slopes: Array, targets: Array, root: Array) -> tuple[Array, float]:
    """The likeliest change of the state if its covariance is root root', and the deviance of the errors under that."""
    left, values, right = np.linalg.svd(slopes @ root, full_matrices=False)
    seen, variances = left.T @ targets, 1 + values**2
    deviance = np.sum((targets - left @ seen) ** 2) + np.sum(seen**2 / variances + np.log(variances))
    return root @ (right.T @ (values * seen / variances)), float(deviance)


def _shift_from_rest(system: Any, slopes: Array, targets: Array, known: Array | None) -> Array:
    """The likeliest change from a state at rest. A `known` one, as that of the fitted log, is preferred where it fits.

    The level of an integrator is free, and the noise has moved the state as it usually does. Beyond that, the start is
    the one under which the errors are likeliest: at rest, at rest on other inputs, or amid a transient, and with a
    drift near its fitted level or anywhere. So a run that starts flat stays at rest, and one that does not is followed.
    """
    growth = np.log(max(system.spectral_radius, 1))
    steps = MEMORY if growth * MEMORY < 3 else int(3 / growth) + 1
    size, split = max(float(np.linalg.norm(targets)), 1.0), system.whole_split
    is_plant = (np.arange(system.state_size) < system.state_size - system.disturbance_size)[:, None]
    levels, drifts = (
        DIFFUSE * size * _unit_columns(slopes, split.integrators * part) for part in (is_plant, ~is_plant)
    )
    usual = np.hstack([levels, covariance_root(system.gramian(min(steps, WARMUPS * system.warmup)))])
    shift, deviance = _likely_shift(slopes, targets, usual)
    if known is not None:
        left = targets - slopes @ known
        if _likely_shift(slopes, left, usual)[1] < deviance + REST_ODDS:
            return known + _shift_from_rest(system, slopes, left, None)
    unexplained = np.sum((targets - slopes @ _free_shift(slopes, targets)) ** 2)
    if deviance - _likely_shift(slopes, 0 * targets, usual)[1] - unexplained < REST_ODDS:
        return shift  # no other start could gain its odds
    moves = _unit_columns(slopes, split.settled @ system.B)
    rests = _unit_columns(
        slopes, np.linalg.lstsq(np.eye(system.state_size) - system.A, moves, rcond=1e-10)[0] * is_plant
    )
    transient = covariance_root(system.gramian(steps, noise_cov=moves @ moves.T))
    transient /= np.linalg.norm(slopes @ transient) or 1
    starts = [(usual, 0.0)]
    for scale in np.geomspace(3, 30 * size, 8):
        starts += [
            (np.hstack([usual, scale * rests]), REST_ODDS),
            (np.hstack([usual, scale * transient]), REST_ODDS + 1),
        ]
    if drifts.any():
        starts += [(np.hstack([root, drifts * (3 / DIFFUSE)]), odds + LEVEL_ODDS) for root, odds in starts[::2]]
    found = [(*_likely_shift(slopes, targets, root), odds) for root, odds in starts]
    return min(found, key=lambda one: one[1] + one[2])[0]


def _unit_columns(slopes: Array, directions: Array) -> Array:
    """The directions, scaled to change the errors equally. One that does not change them is left out."""
    effects = np.linalg.norm(slopes @ directions, axis=0)
    is_seen = effects > 1e-12 * np.linalg.norm(np.abs(slopes) @ np.abs(directions), axis=0)
    return np.asarray(directions * is_seen / np.where(is_seen, effects, 1))
