"""A short record shows no mode that is slower than itself, and so its fit is too sure of the gain.

The rivals of a fit have lags of up to a quarter of the record. Until that reaches well beyond the plant's own lag, a
stop on the gain must also leave little room for a weak mode that is slower still.
"""

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.results.result import Result
from certidyn.experiment.monitor.targets import Gain
from certidyn.systems.linear_system import LinearSystem

SLOWER = 16  # than the plant's own lag: as a sensor's mounting or a vessel's wall may be
SEEN_LAGS = 4  # in a record that shows a mode
WEAK = 0.05  # of the gain; a tighter tolerance than this exposes such a mode by itself
# A rival with this mode would have about a tenth of the weight, so the quartiles of its gain set a 95% interval.
REACH = 0.67


def slow_mode_shortfall(result: Result, run: Trajectory, limit: float) -> float:
    """How many times too far a further slow mode could move a gain that is wanted within the share `limit`."""
    system = result.system
    if not isinstance(system, LinearSystem) or result.uncertainty is None or system.slope.any() or not system.is_stable:
        return 0.0
    gain = Gain(result, max(limit, WEAK))
    lags = SLOWER * _own_lags(system)[:, gain.moved]
    is_hidden = (SEEN_LAGS * lags > len(run)) & (np.abs(gain.value) >= gain.floor)
    if not is_hidden.any():
        return 0.0
    predictor = result.predictor(run)
    with np.errstate(invalid="ignore"):
        value, moves = predictor.draws.linearise(gain.measure)
    if not np.isfinite(moves).all():
        return np.inf
    worst = 0.0
    for output, source in np.argwhere(is_hidden):
        measured = run.measured.copy()
        measured[:, output] += _lagged(run.drive[:, source], lags[output, source])
        mode = predictor.on(run.channels.run(measured, run.drive)).errors - predictor.errors
        table = np.dstack([-predictor.jacobian, mode, predictor.errors]).reshape(mode.size, -1)
        shift, error = _estimate(table[np.isfinite(table).all(axis=1)], np.append(moves[output, source], 1))
        offset = value[output, source] + shift - gain.value[output, source]
        worst = max(worst, (abs(offset) + REACH * error) / gain.sizes(gain.value)[output, source])
    return worst


def _own_lags(system: LinearSystem) -> Array:
    """In samples, for each pair: the lag of a first-order plant whose response falls to a half where this one does."""
    turns = np.geomspace(1e-6, np.pi, 150)
    has_fallen = np.abs(system.frequency_response(turns / system.dt)) < np.abs(system.gain) / 2
    return np.sqrt(3) / np.where(has_fallen.any(axis=0), turns[has_fallen.argmax(axis=0)], np.pi)


def _lagged(inputs: Array, lag: float) -> Array:
    """The response of a lag with a gain of 1, from rest on the first input."""
    moves, pole = np.nan_to_num(inputs - inputs[np.isfinite(inputs)][0]), np.exp(-1 / lag)
    return LinearSystem(pole, 1 - pole).rollout(np.zeros(1), moves[:-1, None])[:, 0]


def _estimate(table: Array, weights: Array) -> tuple[float, float]:
    """A weighted sum of the coefficients of the last column on the others, and its standard error.

    All but the last coefficient are in standard errors of the fit, and keep a weak prior of that kind.
    """
    scaled = table / (np.sqrt(np.mean(table[:, -1] ** 2)) + 1e-150)
    information = scaled[:, :-1].T @ scaled[:, :-1] + np.diag(np.append(np.full(len(weights) - 1, 1e-3), 1e-100))
    solved = np.linalg.solve(information, weights)
    return float(solved @ scaled[:, :-1].T @ scaled[:, -1]), float(np.sqrt(abs(solved @ weights)))
