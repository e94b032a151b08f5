"""Which inputs of a log are under feedback. It is found once for each log, however many fits ask."""

from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary, ref

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

from certidyn.data.arrays import Array, has_missing
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.control_law import ControlLaw, control_law
from certidyn.estimation.screening.holds import Holds
from certidyn.estimation.symptoms import first_rows
from certidyn.regression.nested import improves, regress

MOST_ROWS, LAW_ROWS, LAW_CHANNELS = 20_000, 5000, 12
LONG_PAST = 120  # values of all inputs together
REPEATS = 0.5  # the correlation of an input's news with itself a period later


@dataclass(frozen=True)
class Feedback:
    """The `inputs` that answer the measurements, and among them those that are `controlled`: mostly set by them.

    Nothing but the measurements and rounding moves the `unexcited` ones, as under a set point that is fixed.
    """

    inputs: tuple[str, ...] = ()
    controlled: tuple[str, ...] = ()
    unexcited: tuple[str, ...] = ()


_FOUND: WeakKeyDictionary[Trajectory, dict[tuple[ref[Trajectory], ...], Feedback]] = WeakKeyDictionary()


def feedback_in(runs: Sequence[Trajectory], *, logged: Sequence[Trajectory] | None = None) -> Feedback:
    """That of some runs. Where their inputs were derived from `logged` ones, it is theirs from now on."""
    known, key = _FOUND.setdefault(runs[0], {}), tuple(map(ref, runs))
    if key not in known:
        known[key] = _find(runs) if logged is None else feedback_in(logged)
    return known[key]


def fed_back_inputs(runs: Sequence[Trajectory]) -> tuple[str, ...]:
    return feedback_in(runs).inputs


def is_closed_loop(runs: Sequence[Trajectory]) -> bool:
    return runs[0].setpoints is not None or bool(fed_back_inputs(runs))


def is_controlled(runs: Sequence[Trajectory]) -> bool:
    """Whether a controller sets an input. One that merely reacts to the plant is mostly set by something else."""
    return runs[0].setpoints is not None or bool(feedback_in(runs).controlled)


def with_readings(run: Trajectory) -> Trajectory:
    """A run whose readings are sparse, at their rate. A mean of the inputs would hide their answer to one reading."""
    rows = np.flatnonzero(~has_missing(run.measured))
    return run.channels.run(run.measured[rows], run.drive[rows]) if run.rows_per_reading > 1 and len(rows) else run


def _find(runs: Sequence[Trajectory]) -> Feedback:
    """An input is under feedback if it reacts to disturbances, or if a controller's law explains it."""
    names, parts = np.array(runs[0].input_names), [with_readings(run) for run in first_rows(runs, MOST_ROWS)]
    if not len(names):
        return Feedback()
    longest, laws = max(parts, key=len)[:LAW_ROWS], [ControlLaw()] * len(names)
    if len(names) + len(longest.names) <= LAW_CHANNELS:
        laws = [control_law(signal, longest.measured) for signal in longest.drive.T]
    holds = np.array([law.holds for law in laws])
    answers = holds if holds.all() else holds | _reacts(parts)
    is_set = [law.integrates for law in laws]
    is_still = [law.holds and law.is_exact and not law.has_jumps for law in laws]
    is_still = [still and not _is_stepped_by_hand(runs, index) for index, still in enumerate(is_still)]
    if any(is_still) and (len(runs) > 1 or len(runs[0]) > LAW_ROWS):  # the set point may move elsewhere in the log
        is_still = [still and _stays_still(runs, index) for index, still in enumerate(is_still)]
    return Feedback(*(tuple(names[chosen].tolist()) for chosen in (answers, holds | (answers & is_set), is_still)))


def _is_stepped_by_hand(runs: Sequence[Trajectory], index: int) -> bool:
    return any(Holds.of(run.drive[:, index]).stepped.any() for run in runs if len(run) > 1)


def _stays_still(runs: Sequence[Trajectory], index: int) -> bool:
    """Whether one law without jumps holds in all runs together."""
    tables = [np.column_stack([run.drive[:, index], run.measured]) for run in map(with_readings, runs)]
    table = np.vstack([np.pad(one, ((0, 1), (0, 0)), constant_values=np.nan) for one in tables])
    starts = range(0, max(len(table) - LAW_ROWS, 1), MOST_ROWS - LAW_ROWS)
    laws = (control_law(table[first : first + MOST_ROWS, 0], table[first : first + MOST_ROWS, 1:]) for first in starts)
    return all(law.holds and law.is_exact and not law.has_jumps for law in laws)


def _reacts(runs: Sequence[Trajectory]) -> Array:
    """Whether earlier disturbances, the residuals of an ARX model, foretell what each input's own past does not."""
    size, count, are_states = len(runs[0].names), len(runs[0].input_names), runs[0].channels.are_states
    width, none = size + count, np.zeros(count, bool)
    lags = min(8, sum(map(len, runs)) // (10 * width), max(96 // width, 1), max(map(len, runs)) // 4)
    if not lags:
        return none
    tables = (np.hstack([run.measured, run.drive]) for run in runs if len(run) > lags)
    table = np.concatenate([sliding_window_view(one, (lags + 1, width))[:, 0, ::-1] for one in tables])
    table = table[~has_missing(table.reshape(len(table), -1))]  # (rows, lags from 0, channels)
    if len(table) < 2 * (1 + count + lags * width) + 20:
        return none
    measured, inputs = table[:, 0, :size], table[:, 0, size:]
    past = np.hstack([np.ones((len(table), 1)), table[:, 1:].reshape(len(table), -1)])
    regressors = past if are_states else np.hstack([past, inputs])
    model = regress(measured, regressors)
    residuals = measured - regressors @ model.coefficients.T
    residuals = residuals[:, residuals.std(axis=0) > 1e3 * model.rounding]
    # An input may answer a state of its own row; an output of its own row may answer the input instead.
    earlier = np.hstack([residuals[2 - lag : len(table) - lag] for lag in ((0, 1) if are_states else (1, 2))])
    own = np.column_stack([np.ones(len(table)), table[:, 1:, size:].reshape(len(table), -1)])[2:]
    alone, inputs = regress(inputs[2:], own), inputs[2:]
    news = inputs - own @ alone.coefficients.T
    reacts = (news.std(axis=0) > 1e-3 * inputs.std(axis=0)) & improves(alone, regress(inputs, own, earlier), 1e-4)
    for index in np.flatnonzero(reacts).tolist():
        reacts[index] = not _repeats(news[:, index]) and _reacts_despite_long_past(inputs, index, earlier)
    if are_states:  # under a plain gain, the present state tells all that the past does, with or without disturbances
        level, static, whole = (
            regress(inputs, own[:, :1], *known) for known in ([], [measured[2:]], [measured[2:], past[2:, 1:]])
        )
        reacts |= improves(level, static, 1e-4) & ~improves(static, whole, 1e-2)
    return np.asarray(reacts)


def _reacts_despite_long_past(inputs: Array, index: int, disturbances: Array) -> bool:
    """A short model leaves the response to old inputs among its residuals, and those foretell an input's rhythm."""
    lags = max(min(LONG_PAST, len(inputs) // 25) // inputs.shape[1], 1)
    past = sliding_window_view(inputs[:-1], lags, axis=0).reshape(len(inputs) - lags, -1)
    target, known = inputs[lags:, index, None], (np.ones((len(past), 1)), past)
    alone = regress(target, *known)
    is_foretold = alone.residual_squares.item() < 1e-6 * len(target) * target.var()
    return not is_foretold and bool(improves(alone, regress(target, *known, disturbances[lags:]), 1e-3).all())


def _repeats(news: Array) -> bool:
    """Whether an input's news comes round again, as a generator's does. Distortion repeats with it, and is no noise."""
    size = scipy.fft.next_fast_len(2 * len(news), real=True)
    sums = scipy.fft.irfft(np.abs(scipy.fft.rfft(news, size)) ** 2, size)
    lags = np.arange(16, 2 * len(news) // 3)
    return bool((sums[lags] / (1 - lags / len(news))).max(initial=0) > REPEATS * sums[0])
