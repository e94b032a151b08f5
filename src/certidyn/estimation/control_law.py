"""Whether one logged signal was computed from others by a controller."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from certidyn.data.arrays import Array, has_missing
from certidyn.estimation.rounding import WITHIN, is_held, is_stepped, rounding_noise
from certidyn.regression.nested import improves, regress

LAGS, OWN_LAGS = 3, 24  # of a controller, and of a signal that foretells itself
WINDOW = 48  # rows, over which a slow controller's move stands clear of its rounding
FEWEST_ROWS = 3  # for each regressor
JUMP = 6.0  # standard deviations; rounding errors never add up to so many
GAUSSIAN = 4.5  # standard deviations, within which the moves of noise or of a multisine stay
PID_LAGS, UNEXPLAINED = 6, 0.25  # that a controller's filters span, and the most of its moves that its terms may leave
SURE = 0.03  # of the news; no sensor follows a quick plant's input so closely


@dataclass(frozen=True)
class ControlLaw:
    """How well a signal's usual moves follow from some readings, those of their own row included.

    `unexplained` is their error as a share of the news in them, which is what their own past leaves open. The law
    `is_exact` if rounding accounts for that error, and `has_jumps` if a few moves break it, as steps of a set point do.
    It `integrates` if it is that of a PI controller, whose lag of phase the inverse of a plant would not have.
    It `is_prompt` if the reading of a move's own row has a large part in it.
    """

    unexplained: float = 1.0
    is_exact: bool = False
    has_jumps: bool = False
    integrates: bool = False
    is_prompt: bool = False

    @property
    def holds(self) -> bool:
        """Whether only a controller explains it. A plant with a direct term and a fine sensor shows every move."""
        is_sure = self.is_exact and (self.integrates or self.unexplained < SURE)
        return is_sure or (self.has_jumps and self.is_prompt and self.unexplained < 0.5)


def control_law(signal: Array, readings: Array) -> ControlLaw:
    """The law of single moves, or where those drown in rounding, that of the moves over a window."""
    law = law_of_moves(signal, readings)
    if law.holds or is_stepped(signal):
        return law
    slow = _law(signal, readings, min(WINDOW, max(len(signal) // 10, 2)))
    return slow if is_held(signal) or (slow.is_exact and slow.integrates) else law


def law_of_moves(signal: Array, readings: Array) -> ControlLaw:
    return ControlLaw() if is_held(signal) else _law(signal, readings, 1)


def pid_terms(pieces: Sequence[tuple[Array, Array]]) -> tuple[float, float, float] | None:
    """The kp, ki and kd, with time in rows, of the controller that made some pieces of (input, error), if one did.

    Moves over a window stand clear of rounding, and of what a quicker controller did between the rows. The weights of
    the errors' moves sum to kp, and their centre gives kd, whatever a filter has done to them.
    """
    tables = []
    for signal, errors in pieces:
        past = sliding_window_view(errors, WINDOW + PID_LAGS)[:, ::-1]
        sums, moves = past[:, : WINDOW + 1].sum(axis=1), past[:, :PID_LAGS] - past[:, WINDOW:]
        targets = (signal[WINDOW:] - signal[:-WINDOW])[PID_LAGS - 1 :]
        table = np.column_stack([sums - (past[:, 0] + past[:, WINDOW]) / 2, moves, targets])  # the trapezoidal rule
        if len(table := table[~has_missing(table)]) > WINDOW:
            tables.append(table - table.mean(axis=0))
    if not tables:
        return None
    table = np.vstack(tables)
    weights = np.linalg.lstsq(table[:, :-1], table[:, -1])[0]
    if not np.std(table[:, -1] - table[:, :-1] @ weights) < UNEXPLAINED * table[:, -1].std():
        return None
    return float(weights[1:].sum()), float(weights[0]), float(-np.arange(PID_LAGS) @ weights[1:])


def _law(signal: Array, readings: Array, span: int) -> ControlLaw:
    """Regress each move over `span` rows on the sums and the moves of the readings, and on the last single moves."""
    depth, count = max(span + LAGS, OWN_LAGS), readings.shape[1]
    if len(signal) < depth + FEWEST_ROWS * (OWN_LAGS + (LAGS + 1) * count):
        return ControlLaw()
    table = np.column_stack([signal, readings])
    past = sliding_window_view(table - np.nanmean(table, axis=0), depth + 1, axis=0)[..., ::-1]  # (rows, channels, lag)
    past = past[~np.isnan(past).any(axis=(1, 2))]
    if len(past) < FEWEST_ROWS * (OWN_LAGS + (LAGS + 1) * count):
        return ControlLaw()
    lags = np.eye(depth + 1)
    moves, sums = lags[:LAGS] - lags[span : span + LAGS], lags[:span].sum(axis=0)
    own_moves = moves[: LAGS if span == 1 else 1]
    own, constant = past[:, 0] @ own_moves.T, np.ones((len(past), 1))
    plain = np.hstack([constant, own[:, 1:], (past[:, 1:] @ moves.T).reshape(len(past), -1)])
    target, regressors = own[:, :1], np.hstack([plain, past[:, 1:] @ sums])

    kept = _usual_rows(target[:, 0], regressors) if span == 1 else np.ones(len(past), bool)
    fit = regress(target[kept], regressors[kept])
    errors, weights = np.abs(target - regressors @ fit.coefficients.T)[:, 0], fit.coefficients[0]
    on_moves, on_sums = weights[len(own_moves) : -count].reshape(count, LAGS), weights[-count:]
    taps = np.vstack(
        [np.append(-1, weights[1 : len(own_moves)]) @ own_moves, on_moves @ moves + np.outer(on_sums, sums)]
    )
    rounding = np.linalg.norm(taps * np.array([[rounding_noise(column)] for column in table.T]))
    error = np.sqrt(np.mean(errors[kept] ** 2))

    foretold = regress(target[kept], constant[kept], past[kept, 0, 1 : OWN_LAGS * (span == 1) + 1])
    news = np.sqrt(foretold.residual_squares.item() / foretold.freedom)
    main = np.argmax(np.abs(on_sums) * past[:, 1:, 0].std(axis=0))
    proportional = on_moves[main].sum() * np.sign(on_sums[main])
    has_sum = improves(regress(target[kept], plain[kept]), fit, 1e-6, 0.05).all()
    return ControlLaw(
        float(error / max(news, 1e-300)),
        is_exact=bool(error < WITHIN * rounding and error < news / 2),
        has_jumps=bool((errors > JUMP * max(error, rounding)).any()) and _ignores(errors, target[:, 0], error),
        integrates=bool(has_sum and proportional > abs(on_sums[main])),
        is_prompt=bool(4 * abs(taps[1 + main, 0]) > np.abs(taps[1 + main]).max()),
    )


def _ignores(errors: Array, moves: Array, usual: float) -> bool:
    """Whether the large errors are moves that the readings do not show at all. A spike in a reading is not.

    Nor are the errors that distortion leaves under a generator's input, none of whose moves stands out from the rest.
    """
    is_large = errors > JUMP * usual
    if np.abs(moves[is_large]).max() < GAUSSIAN * moves[~is_large].std():
        return False
    is_large &= np.convolve(is_large, np.arange(LAGS + 1) > 0)[: len(errors)] == 0  # later rows have it in their past
    return bool(np.mean(np.abs(np.abs(moves) - errors)[is_large] < errors[is_large] / 2) > 0.5)


def _usual_rows(target: Array, regressors: Array) -> Array:
    """The rows that a regression explains about as well as most. It starts from those without a recent large move."""
    errors = np.convolve(np.abs(target), np.ones(LAGS + 1))[: len(target)]
    for _ in range(3):
        kept = errors <= np.quantile(errors, 0.75)
        errors = np.abs(target - regressors @ regress(target[kept, None], regressors[kept]).coefficients[0])
    return np.asarray(errors <= 4 * np.quantile(errors, 0.75))
