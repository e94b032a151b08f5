"""Signs in the data itself, whatever the model: feedback, oversampling, and faults of the log."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

from certidyn.data.arrays import Array, column_range, has_missing
from certidyn.data.gaps import filled
from certidyn.data.trajectory import Trajectory
from certidyn.regression.least_squares import Solution, solve_free
from certidyn.regression.spans import spread_stretches
from certidyn.regression.statistics import Statistics
from certidyn.systems.modes import labels_in, mode_indices

OVERSAMPLED = 32  # samples for the fastest channel to make a sizeable part of its swing
TRIMMED_ROWS = 5000
LONG_PAST, LONG_PAST_ROWS = 120, 20_000
FEEDBACK_ROWS = 50_000
SYMPTOM_ROWS, SYMPTOM_CHANNELS = 5000, 12  # wider logs are not searched for late inputs or friction
LONGEST_LEAD = 16
TURNS = (2 * np.pi, 360.0, *2.0 ** np.arange(8, 33))  # in radians, degrees and the counts of an encoder


@dataclass(frozen=True)
class Symptom:
    """A likely cause of a bad fit: "transposed", "reversed", "late input", "wrapped" or "friction".

    `size` is the rows by which the measurements lead the input, or the turn at which an angle wraps.
    """

    code: str
    channel: str = ""
    size: float = 0.0


def first_rows(runs: Sequence[Trajectory], count: int) -> list[Trajectory]:
    """The runs, cut off after `count` rows in all."""
    kept = []
    for run in runs:
        if count <= 0:
            break
        kept.append(run if len(run) <= count else run[:count])
        count -= len(run)
    return kept


def is_closed_loop(runs: Sequence[Trajectory]) -> bool:
    return runs[0].setpoints is not None or bool(fed_back_inputs(runs))


def fed_back_inputs(runs: Sequence[Trajectory]) -> tuple[str, ...]:
    """The inputs that appear to be under feedback.

    An input is flagged if it reacts to earlier disturbances (the residuals of a long ARX model); if the present
    measurements explain it and the past adds nothing, as under a plain gain; or if it is an exact function of the
    measurements, as under a controller with no excitation, or is so but for the jumps of a set point.
    """
    runs, channels = [_rows_with_readings(run) for run in first_rows(runs, FEEDBACK_ROWS)], runs[0].channels
    width = len(channels.measured) + len(channels.inputs)
    lags = min(8, sum(map(len, runs)) // (10 * width), max(96 // width, 1), max(map(len, runs)) // 4)
    if not channels.inputs or not lags:
        return ()
    size, count = len(channels.measured), len(channels.inputs)
    parts = [
        sliding_window_view(np.hstack([run.measured, run.drive]), (lags + 1, width))[:, 0, ::-1]
        for run in runs
        if len(run) > lags
    ]
    table = np.concatenate(parts)  # (rows, lags from 0, channels)
    table = table[~has_missing(table.reshape(len(table), -1))]
    if len(table) < 2 * (1 + count + lags * width) + 20:
        return ()
    constant, measured, inputs = np.ones((len(table), 1)), table[:, 0, :size], table[:, 0, size:]
    past = np.hstack([constant, table[:, 1:].reshape(len(table), -1)])
    own_past = np.hstack([constant, table[:, 1:, size:].reshape(len(table), -1)])
    regressors = past if channels.are_states else np.hstack([past, inputs])
    model = _regress(measured, regressors)
    residuals = measured - regressors @ model.coefficients.T
    residuals = residuals[:, residuals.std(axis=0) > 1e3 * model.rounding]
    # An input may answer a state of its own row; an output of its own row may answer the input instead.
    earlier = [residuals[2 - lag : len(table) - lag] for lag in ((0, 1) if channels.are_states else (1, 2))]
    alone = _regress(inputs[2:], own_past[2:])
    unpredictable = alone.residual_squares.diagonal() > 1e-6 * len(table) * inputs.var(axis=0)
    reacts = unpredictable & _improves(alone, _regress(inputs[2:], own_past[2:], *earlier), 1e-4)
    if reacts.any():
        reacts &= _reacts_despite_long_past(inputs[2:], np.hstack(earlier))
    level, static, causal, whole = (
        _regress(inputs, *parts) for parts in ([constant], [constant, measured], [past], [past, measured])
    )
    follows = _improves(level, static, 1e-4) & ~_improves(static, whole, 1e-2)
    # Steps and sums of sines also follow from a noise-free output, but their news comes rarely or never.
    news = inputs - past @ causal.coefficients.T
    restless = unpredictable & (np.median(np.abs(news), axis=0) > 0.2 * news.std(axis=0))
    computed = (
        restless
        & ~_is_commanded(inputs)
        & (whole.residual_squares.diagonal() < 1e-6 * causal.residual_squares.diagonal())
    )
    flags = reacts | (_improves(level, causal, 1e-4) & (follows | computed))
    near = np.hstack([constant, table[:, 1:4].reshape(len(table), -1)])[:TRIMMED_ROWS]
    for index in np.flatnonzero(~flags & unpredictable & ~_is_commanded(inputs)):
        flags[index] = _follows_but_for_jumps(inputs[:TRIMMED_ROWS, index], measured[:TRIMMED_ROWS], near)
    return tuple(
        name
        for name, flag, signal in zip(channels.inputs, flags, inputs.T, strict=True)
        if flag and not _is_foretold(signal)
    )


def is_controlled(runs: Sequence[Trajectory]) -> bool:
    """Whether the measurements explain nine tenths of what is new in an input's usual moves."""
    run, lags = _rows_with_readings(max(runs, key=len)[:TRIMMED_ROWS]), 4
    table = sliding_window_view(np.hstack([run.drive, run.measured]), lags + 1, axis=0)
    table, count = table[~np.isnan(table).any(axis=(1, 2))], len(run.input_names)
    own = np.column_stack([np.ones(len(table)), table[:, :count, :-1].reshape(len(table), -1)])
    whole = np.hstack([own, table[:, count:].reshape(len(table), -1)])
    if len(table) < 3 * whole.shape[1]:
        return True
    return any(
        np.median(_trimmed_errors(signal, whole)) ** 2 < 0.1 * np.median(_trimmed_errors(signal, own)) ** 2
        for signal in table[:, :count, -1][:, ~_is_commanded(run.drive)].T
    )


def _trimmed_errors(signal: Array, regressors: Array) -> Array:
    """The sizes of the errors of a regression that leaves out the worst quarter of the rows, such as jumps."""
    left = np.convolve(np.abs(np.diff(signal, prepend=signal[0])), np.ones(4))[: len(signal)]
    for _ in range(4):
        kept = left <= np.quantile(left, 0.75)
        left = np.abs(signal - regressors @ _regress(signal[kept, None], regressors[kept]).coefficients[0])
    return left


def _rows_with_readings(run: Trajectory) -> Trajectory:
    """A run whose readings are sparse, at their rate. A mean of the inputs would hide their answer to one reading."""
    rows = np.flatnonzero(~has_missing(run.measured))
    return run.channels.run(run.measured[rows], run.drive[rows]) if run.rows_per_reading > 1 and len(rows) else run


def _reacts_despite_long_past(inputs: Array, disturbances: Array) -> Array:
    """Whether each input still follows the disturbances when a long past of all inputs is known.

    A short model leaves the response to old inputs among its residuals, and those foretell an input that has a rhythm.
    """
    inputs, disturbances = inputs[:LONG_PAST_ROWS], disturbances[:LONG_PAST_ROWS]
    lags = max(min(LONG_PAST // inputs.shape[1], len(inputs) // (25 * inputs.shape[1])), 1)
    past = sliding_window_view(inputs[:-1], lags, axis=0).reshape(len(inputs) - lags, -1)
    known = np.ones((len(past), 1)), past
    return _improves(_regress(inputs[lags:], *known), _regress(inputs[lags:], *known, disturbances[lags:]), 1e-3)


def _follows_but_for_jumps(signal: Array, measured: Array, past: Array) -> bool:
    """Whether an input's usual moves go with the measurements of their own row, while a few of its moves do not.

    Behind a direct term, every move would show there. Under a controller, the steps of its set point do not.
    """
    news, unexplained = _trimmed_errors(signal, past), _trimmed_errors(signal, np.hstack([past, measured]))
    usual, least = np.median(news), np.median(unexplained)
    stands_out = (unexplained > 100 * least) if least < 0.02 * usual else (news > 9 * usual)
    stands_out &= np.convolve(stands_out, [0, 1, 1, 1])[: len(signal)] == 0  # later rows hold the jump in their past
    is_jump = (unexplained > news / 2) & (unexplained < 2 * news + 4 * usual)
    return bool(least < 0.6 * usual and stands_out.any() and is_jump[stands_out].mean() > 0.5)


def _is_commanded(inputs: Array) -> Array:
    """Whether each input is often held, which no linear function of a moving measurement is."""
    return np.asarray(np.mean(np.diff(inputs, axis=0) == 0, axis=0) > 0.3)


def _is_foretold(signal: Array, lags: int = 32) -> bool:
    """Whether a long past of its own fixes a signal, as it does a band-limited one. Then no disturbance moves it."""
    if len(signal) < 8 * lags:
        return False
    windows = sliding_window_view(signal[:5000], lags + 1)
    own = _regress(windows[:, -1:], np.ones((len(windows), 1)), windows[:, :-1])
    return bool(own.residual_squares.item() < 1e-6 * len(windows) * signal[:5000].var())


def has_mode_memory(runs: Sequence[Trajectory]) -> bool:
    """Whether the previous mode or the state helps to predict the next mode, which in a Markov chain they do not."""
    parts = [
        (run, run.modes) for run in first_rows(runs, FEEDBACK_ROWS) if run.modes is not None and len(run.modes) > 2
    ]
    if not parts:
        return False
    labels = labels_in(modes for _, modes in parts)
    triples = np.vstack([sliding_window_view(mode_indices(labels, modes), 3) for _, modes in parts])
    states = np.vstack([run.measured[1 : len(modes) - 1] for run, modes in parts])
    known, indicators = (triples >= 0).all(axis=1) & ~has_missing(states), np.eye(len(labels))
    for mode in range(len(labels)):
        rows = known & (triples[:, 1] == mode)
        following = indicators[triples[rows, 2]]
        following = following[:, np.minimum(following.sum(axis=0), (1 - following).sum(axis=0)) >= 30]
        if following.size:
            # Ranks keep one large state from looking like a pattern.
            ranks = states[rows].argsort(axis=0, kind="stable").argsort(axis=0) / rows.sum() - 0.5
            ranks, constant = ranks[:, np.ptp(states[rows], axis=0) > 0], np.ones((rows.sum(), 1))
            before = indicators[triples[rows, 0]]
            before = before[:, before.sum(axis=0) * following.mean(axis=0).min() >= 5]
            fits = _regress(following, constant), _regress(following, constant, before, ranks, ranks**2)
            if _improves(*fits, 1e-4 / len(labels)).any():
                return True
    return False


def symptoms_in(runs: Sequence[Trajectory], fed_back: Sequence[str]) -> tuple[Symptom, ...]:
    """The likely causes of a bad fit that the log shows. `fed_back` is what `fed_back_inputs` found."""
    if is_transposed(runs):
        return (Symptom("transposed"),)
    found = _wrapped(max(runs, key=len)[:FEEDBACK_ROWS])
    parts = [part for run in first_rows(runs, FEEDBACK_ROWS) for part in filled(run)]
    run = max(parts, key=len, default=runs[0][:1])
    if found or len(run) < 60 or not 0 < len(run.input_names) <= SYMPTOM_CHANNELS - len(run.names):
        return tuple(found)
    run = run[:-1]  # whose last input may be missing
    if run.setpoints is None:
        found = _out_of_order(run[:SYMPTOM_ROWS], fed_back)
    # In a fast log, one row's worth of friction is lost in the noise.
    return tuple(found or _friction(run[:SYMPTOM_ROWS]) or _friction(run.decimate(10)))


def is_transposed(runs: Sequence[Trajectory]) -> bool:
    """Whether the arrays look as if time ran along axis 1."""
    return len(runs[0].names) > max(4 * sum(map(len, runs)), 16)


def _wrapped(run: Trajectory) -> list[Symptom]:
    """The channels that sweep through a whole turn in small moves, and jump from one end of it to the other."""
    found = []
    for name, values in zip(run.names, run.measured.T, strict=True):
        values = values[np.isfinite(values)]
        reach = np.ptp(values) if len(values) > 20 else 0
        for turn in (turn for turn in TURNS if 0.8 * turn < reach < 1.05 * turn):
            moves = np.abs(np.diff(values)) / turn
            is_jump, is_between = moves > 0.75, (moves > 0.35) & (moves < 0.65)
            is_swept = np.histogram(values, 6)[0].all()
            if is_swept and is_jump.sum() > 4 * is_between.sum() and np.median(moves) < 0.2:
                found.append(Symptom("wrapped", name, float(turn)))
    return found


def _out_of_order(run: Trajectory, fed_back: Sequence[str]) -> list[Symptom]:
    """Measurements that move before the inputs look like feedback, until the log is turned round or shifted."""
    turns = np.sign(np.diff(run.measured, axis=0)).T @ np.sign(np.diff(run.drive, axis=0))
    if np.abs(turns).max() > 0.6 * len(run):  # an input that follows every wiggle within its row is a controller's
        return []
    forwards, backwards = _unexplained(run.measured, run.drive), _unexplained(run.measured[::-1], run.drive[::-1])
    late = [symptom for name in run.input_names if (symptom := _late_input(run, name, bool(fed_back)))]
    if late:
        shifted = _advanced(run, {one.channel: int(one.size) for one in late})
        if _unexplained(shifted.measured, shifted.drive) < min(0.9 * forwards, 1.1 * backwards) and not fed_back_inputs(
            [shifted]
        ):
            return late
    is_reversed = backwards < min(0.75 * forwards, 0.5) and forwards > 0.002
    if is_reversed and not fed_back_inputs([run.channels.run(run.measured[::-1], run.drive[::-1])]):
        return [Symptom("reversed")]
    return []


def _unexplained(measured: Array, inputs: Array) -> float:
    """The share of the measurements' variance that lags and delays of the inputs, a start and a ramp leave."""
    rows = len(inputs)
    scales = np.geomspace(1, max(rows / 8, 2), min(8, max(rows // (12 * inputs.shape[1]), 2)))
    size = scipy.fft.next_fast_len(2 * rows)
    ages = np.arange(rows)[:, None] / scales
    kernels = scipy.fft.rfft(np.hstack([np.exp(-ages), ages * np.exp(-ages)]), size, axis=0)
    spectra = scipy.fft.rfft(inputs - inputs[0], size, axis=0)[:, :, None] * kernels[:, None]
    lagged = scipy.fft.irfft(spectra, size, axis=0)[:rows].reshape(rows, -1)
    left = _regress(
        measured, np.ones((rows, 1)), inputs, lagged, np.exp(-ages), ages[:, :1]
    ).residual_squares.diagonal()
    return float(np.mean(left / (rows * measured.var(axis=0) + 1e-300)))


def _late_input(run: Trajectory, name: str, is_suspect: bool) -> Symptom | None:
    """The furthest row ahead at which an input still helps to explain the measurements."""
    most = min(LONGEST_LEAD, len(run) // 20)
    lags = min(8, len(run) // (10 * (len(run.names) + len(run.input_names))))
    if not is_suspect or not lags:
        return None
    rows = np.arange(lags, len(run) - most)
    past = [run.measured[rows - lag] for lag in range(1, lags + 1)] + [run.drive[rows - lag] for lag in range(lags + 1)]
    ahead = run.drive[rows[:, None] + np.arange(1, most + 1), run.input_names.index(name)]
    known = np.hstack([np.ones((len(rows), 1)), *past])
    fits = [_regress(run.measured[rows], known, ahead[:, :lead]) for lead in range(most + 1)]
    helps = [lead for lead in range(1, most + 1) if _improves(fits[lead - 1], fits[lead], 1e-4).any()]
    return Symptom("late input", name, helps[-1]) if helps else None


def _advanced(run: Trajectory, leads: dict[str, int]) -> Trajectory:
    """The run with these inputs moved to a row before the first response to them."""
    rows = len(run) - max(leads.values()) - 1
    columns = [run.drive[leads.get(name, -1) + 1 :][:rows, index] for index, name in enumerate(run.input_names)]
    return run.channels.run(run.measured[:rows], np.column_stack(columns))


def _friction(run: Trajectory) -> list[Symptom]:
    """The channels that a force of fixed size pushes against their direction of motion.

    A channel may be a speed or a position. The sign of the speed must explain what its smooth powers do not.
    """
    lags = min(8, len(run) // (10 * (len(run.names) + len(run.input_names))))
    if lags < 2:
        return []
    rows = np.arange(lags + 1, len(run))
    past = [run.measured[rows - lag] for lag in range(1, lags + 1)] + [run.drive[rows - lag] for lag in range(lags + 1)]
    known, found = np.hstack([np.ones((len(rows), 1)), *past]), []
    for name, values in zip(run.names, run.measured.T, strict=True):
        for speed in (values, np.diff(values, prepend=values[0]), values - np.append(values[:4], values[:-4])):
            signs, scaled = np.sign(speed), speed[rows - 1, None] / (np.abs(speed).max() + 1e-300)
            turns = np.count_nonzero(np.diff(signs[signs != 0]))
            if not 6 <= turns <= len(run) / 3:  # a sign that flickers is the noise's
                continue
            smooth = [values[rows, None], known, scaled**2, scaled**3]
            opposed = _regress(*smooth, signs[rows - 1, None], signs[rows - 2, None])
            plain = _regress(*smooth)
            matters = opposed.residual_squares.item() < 0.97 * plain.residual_squares.item()
            if matters and opposed.coefficients[0, -2:].sum() < 0 and _improves(plain, opposed, 1e-6).all():
                found.append(Symptom("friction", name))
                break
    return found


def _regress(targets: Array, *regressors: Array) -> Solution:
    """Least squares, where the first regressor starts with the constant."""
    return solve_free(Statistics.of_columns([*regressors, targets], True), sum(part.shape[1] for part in regressors))


def _improves(smaller: Solution, larger: Solution, level: float) -> Array:
    """For each target, whether the larger fit is better beyond chance (the F test), and by enough to matter."""
    floor = larger.count * (1e3 * larger.rounding) ** 2 + 1e-300
    before, after = (solution.residual_squares.diagonal() + floor for solution in (smaller, larger))
    ratio, added = np.maximum(before / after - 1, 0), max(larger.rank - smaller.rank, 1)
    return (ratio > 0.002) & (
        scipy.special.fdtrc(added, larger.freedom, ratio * larger.freedom / added) < level / len(ratio)
    )


def swing_samples(runs: Sequence[Trajectory]) -> int:
    """About how many samples the fastest measured channel takes to move a sizeable part of its range.

    It is the first power of two at which a channel's variogram, less its value at one sample (the sensor noise),
    reaches 30% of the variance. For a first-order lag driven by noise, that is about half the time constant.
    """
    values = max(runs, key=len).measured[:2_000_000]
    varies = np.less(*column_range(values))
    if len(values) < 64 or not varies.any():
        return 1
    stride = max(len(values) // 20_000, 1)

    def variogram(lag: int) -> Array:
        squares = np.square(values[lag::stride] - values[:-lag:stride])[:, varies]
        return np.nansum(squares, axis=0) / np.maximum(np.isfinite(squares).sum(axis=0), 1) / 2

    sample = values[spread_stretches(len(values), 50_000).ravel()] if len(values) > 100_000 else values
    sample = sample[:, varies] if np.less(*column_range(sample))[varies].all() else values[:, varies]
    variance, floor, lag = np.nanvar(sample, axis=0), variogram(1), 1
    if (floor > 0.5 * variance).any():
        return 1
    while 4 * lag < len(values) and (variogram(lag) - floor < 0.3 * (variance - floor)).all():
        lag *= 2
    return lag
