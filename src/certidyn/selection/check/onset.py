"""Where in its own log a fitted plant may have changed.

Source: Andrews, "Tests for parameter instability and structural change with unknown change point".
"""

import numpy as np
import scipy

from certidyn.data.arrays import Array
from certidyn.data.gaps import stretches
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.results.draws import draws_of, longest_warmup
from certidyn.estimation.results.result import Result
from certidyn.selection.check.changes import Comparison
from certidyn.selection.check.check import FEWEST_ROWS, paths_of
from certidyn.selection.check.errors import Errors
from certidyn.systems.actuator import behind

SPLITS = 100  # places at which a change is tried
CHANCE = 1e-4  # the p-value of one split, which the best of them reaches in about one steady log in 300
UNSEEN = 1e-3  # a direction with a smaller share of its information on one side of a split is left out


def suspected_onset(result: Result, runs: list[Trajectory]) -> float | None:
    """The time at which the response most likely changed in runs at the model's rate; None if nothing suggests it."""
    draws = [] if result.channels.inputs else draws_of(result.uncertainty)
    shortest = longest_warmup(result.system, draws) + FEWEST_ROWS
    parts = [part for run in behind(result.actuator, runs) for part in stretches(run) if len(part) > shortest]
    if not parts:
        return None
    paths = paths_of(result, max(map(len, parts)))
    errors = Errors.of(result.system, draws, parts, paths)
    if not (np.abs(errors.values) < 1e100).all() or not np.isfinite(errors.responses).all():
        return None
    pairs = zip(parts, np.diff(errors.edges), strict=True)
    times = np.concatenate([part.start + part.dt * np.arange(len(part) - rows, len(part)) for part, rows in pairs])
    found = [(0.0, 0.0)]
    for index, own in enumerate(paths):
        output = errors.output(index)
        if (count := output.used.sum()) > 2 * FEWEST_ROWS:
            fit = Comparison(output, own, 1).fit
            columns = fit.cleaned(fit.columns if own else output.draws)[:count]
            surprise, row = _best_split(columns, fit.residuals(), fit.floor)
            found.append((surprise, times[output.used][row]))
    surprise, time = max(found)
    return float(time) if surprise > -scipy.special.ndtri(CHANCE / len(paths)) else None


def _best_split(columns: Array, residuals: Array, floor: float) -> tuple[float, int]:
    """The score test of other coefficients from some row on: its largest value as a Gaussian deviate, and that row."""
    basis = scipy.linalg.orth(columns / (np.linalg.norm(columns, axis=0) + 1e-300), 1e-4)
    residuals = (residuals - basis @ (basis.T @ residuals)) / np.sqrt(np.mean(residuals**2) + floor)
    rows = np.unique(np.linspace(FEWEST_ROWS, len(basis) - FEWEST_ROWS, SPLITS).astype(int))
    grams = np.cumsum([part.T @ part for part in np.split(basis, rows)], axis=0)[:-1]
    shares, axes = np.linalg.eigh(grams)
    scores = np.einsum("sc,sca->sa", np.cumsum(basis * residuals[:, None], axis=0)[rows - 1], axes)
    variances = shares * (1 - shares)
    squares = np.sum(scores**2 / np.where(variances > UNSEEN, variances, np.inf), axis=1)
    ninth = 2 / (9 * max(basis.shape[1], 1))  # Wilson and Hilferty's transformation of a chi-square
    return float((np.cbrt(4.5 * ninth * squares.max()) - 1 + ninth) / np.sqrt(ninth)), int(rows[squares.argmax()])
