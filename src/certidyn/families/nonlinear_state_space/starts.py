"""The state at the first of some measurements."""

import numpy as np

from certidyn.data.arrays import Array
from certidyn.families.nonlinear_state_space.network import Network

TRIED_ANCHORS = 3
STEPS = 6
NUDGE = 1e-5
ROWS_PER_READING = 4  # free-run errors are correlated, so this many rows count as one reading of the state


def likeliest_starts(network: Network, anchors: Array, inputs: Array, outputs: Array, noise: Array) -> Array:
    """For each of several windows, given as (windows, rows, channels): the state at its first row.

    `anchors` are states that the plant has visited, in a basis where they have unit variance. A sensor may read the
    same in states that are far apart, so the search goes on from the few anchors that explain a window best, and
    stays near them in the directions that the window does not show.
    """
    windows, rows, order = len(inputs), inputs.shape[1], network.order

    def misfits(starts: Array) -> Array:
        """For starts of shape (windows, ..., order)."""
        each = starts[0].size // order
        firsts = rows * np.arange(windows * each)
        driven = inputs.repeat(each, axis=0).reshape(len(firsts) * rows, -1)
        response = network.run(starts.reshape(-1, order), np.column_stack([firsts, firsts + rows]), driven)[1]
        errors = (outputs[:, None] - response.reshape(windows, each, rows, -1)) / (noise * ROWS_PER_READING**0.5)
        return np.clip(np.nan_to_num(errors), -1e30, 1e30).reshape(*starts.shape[:-1], -1)

    def costs(errors: Array, moves: Array) -> Array:
        return np.asarray(np.square(errors).sum(axis=-1) + np.square(moves).sum(axis=-1))

    ranks = np.square(misfits(np.tile(anchors, (windows, 1, 1)))).sum(axis=-1).argsort(axis=1)
    origins = anchors[ranks[:, :TRIED_ANCHORS]]
    starts, errors, lengths = origins, misfits(origins), np.ones((*origins.shape[:2], 1))
    for _ in range(STEPS):
        slopes = (errors[:, :, None] - misfits(starts[:, :, None] + NUDGE * np.eye(order))) / NUDGE
        gram = slopes @ slopes.swapaxes(2, 3)
        gram += (1 + 1e-12 * gram.trace(axis1=2, axis2=3))[..., None, None] * np.eye(order)
        step = np.linalg.solve(gram, slopes @ errors[..., None] + (origins - starts)[..., None])[..., 0]
        moved = starts + lengths * step
        after = misfits(moved)
        is_better = (costs(after, moved - origins) < costs(errors, starts - origins))[..., None]
        starts, errors = np.where(is_better, moved, starts), np.where(is_better, after, errors)
        lengths = np.where(is_better, 1, lengths / 4)
    return np.asarray(starts[np.arange(windows), costs(errors, starts - origins).argmin(axis=1)])
