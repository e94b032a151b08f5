"""Whether readings go missing for being extreme, which biases any fit."""

import itertools
from collections.abc import Sequence

import numpy as np
import scipy

from certidyn.data.arrays import Array, has_missing
from certidyn.data.notes import Note
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.symptoms import first_rows
from certidyn.guarantees.checks.rules import Check

NAME = "dropped extremes"
LEVEL = 0.1
MOST_VALUES, MOST_GAPS, MOST_CHANNELS = 200_000, 200, 40
OTHER_CAUSES = 0.03  # the share of gaps that may have another cause where extremes are dropped
WIDENING = 1.15  # of the noise, which the readings that were kept understate


def gap_checks(runs: Sequence[Trajectory]) -> tuple[Check, ...]:
    """The likelihood ratio of "readings beyond the logged range were dropped" to "gaps fall at random".

    The chance that a missing reading was out of range comes from a Gaussian law given its neighbours in time. The
    p-value is the inverse of the ratio. A gap is a missing measurement, or the break between runs that follow each
    other in time, as those of one log do. Without gaps, there is no check.
    """
    runs = first_rows(runs, MOST_VALUES // len(runs[0].names + runs[0].input_names))
    if not any(run.missing_rows for run in runs) and not any(map(_rows_between, runs, runs[1:])):
        return ()
    size, (table, is_gap) = len(runs[0].names), _neighbours(runs)
    gaps = table[is_gap][:MOST_GAPS]
    table = table[: np.flatnonzero(is_gap)[MOST_GAPS]] if is_gap.sum() > MOST_GAPS else table
    present = table[~has_missing(table[:, :size])]
    whole = present[~has_missing(present)]
    if not len(gaps) or len(whole) < table.shape[1] + 10:
        return ()
    ends = np.array([present[:, :size].min(axis=0), present[:, :size].max(axis=0)])
    chances = _chances_beyond(gaps, whole, ends) * np.isnan(gaps[:, :size])
    rate = len(gaps) / (len(gaps) + len(present))
    ratios = OTHER_CAUSES + (1 - np.prod(1 - chances, axis=1)) / rate
    log_ratio = np.log(ratios).sum() - len(present) * np.log1p(-rate)
    p_value = float(np.exp(-max(log_ratio, 0)))
    message = Note(
        NAME,
        f"Gaps fall where {runs[0].names[np.argmax(chances.sum(axis=0))]} would have left its range, as when readings "
        "are dropped for being extreme. That biases the fit. Use the unfiltered readings, or keep the experiment "
        "inside the sensor's range.",
    )
    return (Check(NAME, p_value >= LEVEL, p_value, True, "" if p_value >= LEVEL else message),)


def _rows_between(run: Trajectory, later: Trajectory) -> int:
    return max(round((later.start - run.start) / run.dt) - len(run), 0)


def _neighbours(runs: Sequence[Trajectory]) -> tuple[Array, Array]:
    """Rows of y[t], y[t-1], u[t-1], y[t+1] and u[t], and whether each is the first of a gap."""
    size, parts, is_break = len(runs[0].names), [], []
    for run, later in itertools.zip_longest(runs, runs[1:]):
        between = 0 if later is None else _rows_between(run, later)
        parts.append(np.hstack([run.measured, run.drive]))
        parts.append(np.full((1 if between == 1 else 2, parts[-1].shape[1]), np.nan))
        is_break += [np.zeros(len(run), bool), np.full(len(parts[-1]), not between)]
    signals = np.vstack(parts)
    columns = [signals[1:-1, :size], signals[:-2]]
    if signals.shape[1] <= MOST_CHANNELS:
        columns += [signals[2:, :size], signals[1:-1, size:]]
    is_missing = has_missing(signals[:, :size])
    return np.hstack(columns), is_missing[1:-1] & ~is_missing[:-2] & ~np.concatenate(is_break)[1:-1]


def _chances_beyond(gaps: Array, whole: Array, ends: Array) -> Array:
    """The chance that each reading of the `gaps` was outside its `ends`, given what is known around it."""
    size, mean, scale = ends.shape[1], whole.mean(axis=0), whole.std(axis=0) + 1e-300
    standard = (whole - mean) / scale
    covariance = standard.T @ standard / len(whole) + 1e-10 * np.eye(len(mean))
    low, high = (ends - mean[:size]) / scale[:size]
    patterns, members = np.unique(~np.isnan(gaps[:, size:]), axis=0, return_inverse=True)
    chances = np.empty((len(gaps), size))
    for index, pattern in enumerate(patterns):
        known, rows = size + np.flatnonzero(pattern), members.ravel() == index
        slopes = np.linalg.solve(covariance[np.ix_(known, known)], covariance[known, :size])
        left = covariance.diagonal()[:size] - (slopes * covariance[known, :size]).sum(axis=0)
        deviations = WIDENING * np.sqrt(np.maximum(left, 1e-12))
        expected = (gaps[rows][:, known] - mean[known]) / scale[known] @ slopes
        chances[rows] = sum(scipy.special.ndtr(beyond / deviations) for beyond in (low - expected, expected - high))
    return np.minimum(chances, 1)
