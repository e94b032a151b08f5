"""What models share that are fitted to their simulation, with all the noise on the measurements."""

from collections.abc import Callable

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.gaps import latest
from certidyn.data.trajectory import Trajectory
from certidyn.systems.system import System

LONGEST_WARMUP = 50


def usual_warmup(rows: int, states: int) -> int:
    """Enough rows to average the noise in an initial state, and few enough to leave most of a run to score."""
    return max(states, min(rows // 20, LONGEST_WARMUP))


def likeliest_shift(misfit: Callable[[Array], Array], spread: Array, noise_cov: Array, steps: int) -> Array:
    """The shift of an initial state that best explains some first measurements, if it is about `spread` in size.

    `misfit(shift)` is the (rows, channels) error of the response. This takes at most `steps` Gauss-Newton steps.
    """
    point, errors = np.zeros(len(spread)), misfit(0 * spread)
    if not np.isfinite(errors).all():
        return point
    noise = np.sqrt(noise_cov.diagonal()) + 1e-8 * np.abs(errors).max(axis=0) + 1e-150

    def stacked(point: Array) -> Array:
        return np.append(misfit(point * spread) / noise, point)

    here = np.append(errors / noise, point)
    for _ in range(steps):
        jacobian = np.column_stack([stacked(point + 1e-4 * unit) - here for unit in np.eye(len(point))]) / 1e-4
        move = np.linalg.lstsq(np.nan_to_num(jacobian, posinf=0, neginf=0), here)[0]
        for _ in range(8):
            if (there := stacked(point - move)) @ there < here @ here:
                break
            move /= 2
        else:
            break
        point, here, gain = point - move, there, here @ here - there @ there
        if gain < 1e-3:
            break
    return point * spread


def corrected_simulation(system: System, run: Trajectory, horizon: int) -> Array:
    """A prediction: the free run, shifted by its last error `horizon` rows earlier, as if a constant load acted."""
    predictions = run.measured.copy()
    for stretch in system.stretches(run):
        response, first = system.free_run(stretch), run.row_of(stretch)
        with np.errstate(invalid="ignore"):
            response[horizon:] += np.nan_to_num(latest(stretch.measured - response))[:-horizon]
        predictions[first : first + len(stretch)] = response
    return predictions


def held_to_end(inputs: Array) -> Array:
    """The inputs of a stretch, with a last row that was not logged taken from the one before."""
    if len(inputs) < 2 or not np.isnan(inputs[-1]).any():
        return inputs
    return np.vstack([inputs[:-1], inputs[-2]])
