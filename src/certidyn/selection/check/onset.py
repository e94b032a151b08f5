"""Where in its own log a fitted plant may have changed.

Source: Andrews, "Tests for parameter instability and structural change with unknown change point".
"""

import numpy as np
import scipy

from certidyn.data.arrays import Array
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.results.result import Result
from certidyn.selection.check.check import FEWEST_ROWS

SPLITS = 100  # places at which a change is tried
CHANCE = 1e-4  # the p-value of one split, which the best of them reaches in about one steady log in 300
UNSEEN = 1e-3  # a direction with a smaller share of its information on one side of a split is left out


def suspected_onset(result: Result, runs: list[Trajectory]) -> float | None:
    """The time at which the model's coefficients most likely changed in some runs; None if nothing suggests it."""
    predictor, found = result.predictor(runs), [(0.0, 0.0)]
    times = np.concatenate([run.start + run.dt * np.arange(len(run)) for run in predictor.runs])
    for errors, columns in zip(predictor.errors.T, predictor.jacobian.swapaxes(0, 1), strict=True):
        if (used := np.isfinite(errors)).sum() > 2 * FEWEST_ROWS and np.abs(columns).max() < 1e100:
            surprise, row = _best_split(columns[used], errors[used])
            found.append((surprise, times[used][row]))
    surprise, time = max(found)
    return float(time) if surprise > -scipy.special.ndtri(CHANCE / len(result.channels.measured)) else None


def _best_split(columns: Array, residuals: Array) -> tuple[float, int]:
    """The score test of other coefficients from some row on: its largest value as a Gaussian deviate, and that row."""
    basis = scipy.linalg.orth(columns / (np.linalg.norm(columns, axis=0) + 1e-300), 1e-4)
    residuals = (residuals - basis @ (basis.T @ residuals)) / np.sqrt(np.mean(residuals**2) + 1e-300)
    rows = np.unique(np.linspace(FEWEST_ROWS, len(basis) - FEWEST_ROWS, SPLITS).astype(int))
    grams = np.cumsum([part.T @ part for part in np.split(basis, rows)], axis=0)[:-1]
    shares, axes = np.linalg.eigh(grams)
    scores = np.einsum("sc,sca->sa", np.cumsum(basis * residuals[:, None], axis=0)[rows - 1], axes)
    variances = shares * (1 - shares)
    squares = np.sum(scores**2 / np.where(variances > UNSEEN, variances, np.inf), axis=1)
    ninth = 2 / (9 * max(basis.shape[1], 1))  # Wilson and Hilferty's transformation of a chi-square
    return float((np.cbrt(4.5 * ninth * squares.max()) - 1 + ninth) / np.sqrt(ninth)), int(rows[squares.argmax()])
