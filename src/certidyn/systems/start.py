"""The initial state of a linear system, from the errors that a first guess of it leaves in a few rows.

Throughout, `targets` are those errors in units of the noise, and `slopes` is their derivative by the state.
"""

from typing import TYPE_CHECKING

import numpy as np

from certidyn.data.arrays import Array
from certidyn.guarantees.noise import covariance_root

if TYPE_CHECKING:
    from certidyn.systems.linear_system import LinearSystem

MEMORY = 4096  # samples of past noise and past moves of the inputs that a start allows for
DIFFUSE = 1e4  # how much wider than the errors a prior is made, to leave a level free
WARMUPS = 20  # a fitted log is about this many warm-ups long, which is how long a drift has wandered from its level
LEVEL_ODDS = 3.0  # twice the log odds that a run drifts about the same level as the fitted log
REST_ODDS = 6.0  # twice the log odds that a run which looks at rest is at rest


def free_shift(slopes: Array, targets: Array) -> Array:
    """The least-squares change of the state, when nothing is known about it."""
    unit = _unit_columns(slopes, np.eye(slopes.shape[1]))
    return np.asarray(unit @ np.linalg.lstsq(slopes @ unit, targets)[0])


def likely_shift(slopes: Array, targets: Array, root: Array) -> tuple[Array, float]:
    """The likeliest change of the state if its covariance is root root', and the deviance of the errors under that."""
    left, values, right = np.linalg.svd(slopes @ root, full_matrices=False)
    seen, variances = left.T @ targets, 1 + values**2
    deviance = np.sum((targets - left @ seen) ** 2) + np.sum(seen**2 / variances + np.log(variances))
    return root @ (right.T @ (values * seen / variances)), float(deviance)


def shift_from_rest(system: "LinearSystem", slopes: Array, targets: Array) -> Array:
    """The likeliest change from a state at rest.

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
    shift, deviance = likely_shift(slopes, targets, usual)
    unexplained = np.sum((targets - slopes @ free_shift(slopes, targets)) ** 2)
    if deviance - likely_shift(slopes, 0 * targets, usual)[1] - unexplained < REST_ODDS:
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
    found = [(*likely_shift(slopes, targets, root), odds) for root, odds in starts]
    return min(found, key=lambda one: one[1] + one[2])[0]


def _unit_columns(slopes: Array, directions: Array) -> Array:
    """The directions, scaled to change the errors equally. One that does not change them is left out."""
    effects = np.linalg.norm(slopes @ directions, axis=0)
    is_seen = effects > 1e-12 * np.linalg.norm(np.abs(slopes) @ np.abs(directions), axis=0)
    return np.asarray(directions * is_seen / np.where(is_seen, effects, 1))
