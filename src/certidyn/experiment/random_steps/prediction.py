"""Each block's response, less what the earlier blocks predict of it. The prediction sets the width, never the proof."""

import numpy as np

from certidyn.data.arrays import Array

MEMORY = 48  # blocks
REWEIGHTINGS = 4
LATEST_ROWS = 3
LEAST_SCALE = 1e-4  # of the targets; a quiet, coarse sensor makes most errors vanish, and the others are no outliers


def responses(measured: Array, start: int, signs: Array, hold: int, windows: Array) -> Array:
    """s (m - f) for each block, window, output and input.

    m is the mean measurement in the window and s the input's sign. The prediction f uses the rows before the block,
    and the signs of the other inputs. Of several predictions, each block takes the one that has done best so far.
    """
    count, inputs = signs.shape
    firsts = start + hold * np.arange(count)
    values = np.empty((count, len(windows), measured.shape[1], inputs))
    earlier = [np.vstack([np.zeros((lag, inputs)), signs])[:count] for lag in (1, 2)]
    ones = np.ones((count, 1))
    for output, readings in enumerate(measured.T):
        means = window_means(readings[start : start + count * hold], hold, windows)
        latest, settled = (_levels_before(readings, firsts, rows) for rows in (LATEST_ROWS, max(hold // 3, 1)))
        origin = settled[min(1, count - 1)]  # known from the second block on, and the first has nothing to fit
        levels = np.column_stack([settled - origin, latest - settled, np.diff(settled, prepend=settled[0])])
        levels[: 2 if start == 0 else 1] = 0
        rivals = [  # a level to build on, and what else to regress on
            (settled, [earlier[0]]),
            (latest, [earlier[0]]),
            (settled, [earlier[0], ones]),
            (latest, [earlier[0], ones]),
            (np.where(np.arange(count) > 0, origin, settled[0]), [earlier[0], ones]),
            (settled, [*earlier, ones, levels]),
        ]
        fits = [_one_ahead(means - level[:, None], np.hstack([signs, *terms]), start == 0) for level, terms in rivals]
        errors = np.array([error for error, _ in fits])
        slopes = np.array([coefficients[..., :inputs] for _, coefficients in fits])
        # The logarithm keeps one outlier from deciding, and the first blocks, which no rival predicts, fade.
        losses = np.nan_to_num(np.log(np.abs(errors) + 1e-300), nan=0.0)
        losses = (losses + losses.mean(axis=2, keepdims=True)) * np.minimum(np.arange(count) / 10, 1)[:, None]
        so_far = np.zeros_like(losses)
        so_far[:, 1:] = np.cumsum(losses[:, :-1], axis=1)
        best = np.argmin(so_far, axis=0)[None, ..., None]
        candidates = slopes + signs[:, None] * errors[..., None]
        values[:, :, output] = np.take_along_axis(candidates, best, axis=0)[0]
    return values


def window_means(rows: Array, hold: int, windows: Array) -> Array:
    """The mean of each window of each whole block, (blocks, windows, ...)."""
    blocks = rows.reshape(-1, hold, *rows.shape[1:])
    return np.stack([blocks[:, first : last + 1].mean(axis=1) for first, last in windows], axis=1)


def _levels_before(readings: Array, firsts: Array, rows: int) -> Array:
    """The median of the last readings before each block. Where there are none, the level before that, or 0."""
    levels = [0.0]
    for first in firsts:
        recent = readings[max(first - rows, 0) : first]
        recent = recent[np.isfinite(recent)]
        levels.append(float(np.median(recent)) if recent.size else levels[-1])
    return np.array(levels[1:])


def _one_ahead(targets: Array, terms: Array, skips_first: bool) -> tuple[Array, Array]:
    """For each block and window, the error and the coefficients of a robust regression on the earlier blocks."""
    past = np.arange(len(terms))[:, None] - np.arange(1, MEMORY + 1)  # the same sums however many blocks follow
    known, rows = targets[past.clip(0)].transpose(0, 2, 1), terms[past.clip(0)][:, None]
    usable = (past >= skips_first)[:, None] & np.isfinite(known)
    known, weights = np.where(usable, known, 0), usable.astype(float)
    for _ in range(REWEIGHTINGS):
        gram = (rows * weights[..., None]).mT @ rows
        gram += np.eye(terms.shape[1]) * (1e-6 * gram + 1e-200)
        coefficients = np.linalg.solve(gram, rows.mT @ (weights * known)[..., None])
        errors = np.where(usable, np.abs(known - (rows @ coefficients)[..., 0]), np.inf)
        middle = usable.sum(axis=-1, keepdims=True) * 2 // 3
        scale = np.take_along_axis(np.sort(errors, axis=-1), middle, axis=-1)
        scale = np.maximum(scale, LEAST_SCALE * np.abs(known).sum(axis=-1, keepdims=True) / MEMORY)
        weights = usable / (1 + np.square(np.where(usable, errors, 0) / (2.5 * scale + 1e-150)))
    return targets - (terms[:, None] * coefficients[..., 0]).sum(axis=-1), coefficients[..., 0]
