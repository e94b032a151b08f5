"""How well a system predicts and simulates some runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from certidyn.data.arrays import Array, Frozen
from certidyn.data.gaps import latest
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.symptoms import first_rows
from certidyn.regression.statistics import column_squares
from certidyn.systems.system import System

MOST_SCORED_ROWS, MOST_SCORED_VALUES = 100_000, 4_000_000
MOST_SCORED_WORK = 10**8  # rows times states squared
MOST_SCORED_SEGMENTS = 200
DIVERGED = 1e3  # an error of this many times the signal's size
FREE_RUN = 0


@dataclass(frozen=True, eq=False)
class Score(Frozen):
    """The root-mean-square error of each channel, predicting `horizon` steps ahead; 0 stands for a free run.

    `data` says which rows were scored. `baseline` is the error of repeating the last measurement that the model was
    given, and `spread` is the channel's standard deviation on those rows, or for held-out rows the whole log's if that
    is larger. A diverging run has infinite error.
    """

    data: str
    horizon: int
    rmse: Array
    baseline: Array
    spread: Array

    @classmethod
    def of(cls, data: str, horizon: int, errors: list[Array], baselines: list[Array], values: list[Array]) -> "Score":
        """From the model's errors, the baseline's and the measurements, each given segment by segment."""
        error, baseline, moves = map(np.concatenate, (errors, baselines, values))
        is_missing = np.isnan(moves)
        counts = np.maximum(len(moves) - is_missing.sum(axis=0), 1)
        moves -= moves[is_missing.argmin(axis=0), np.arange(moves.shape[1])]  # a channel that never moves gets zeros
        moves -= np.nansum(moves, axis=0) / counts
        rmse, baseline, spread = (
            np.sqrt(column_squares(np.where(is_missing, 0, table)) / counts)
            for table in (error, np.nan_to_num(baseline), moves)
        )
        return cls(data, horizon, np.where(np.isnan(rmse), np.inf, rmse), baseline, spread)

    @property
    def label(self) -> str:
        return {FREE_RUN: "free run", 1: "1 step"}.get(self.horizon, f"{self.horizon} steps")

    @property
    def diverged(self) -> bool:
        return bool(np.isinf(self.rmse).any())

    @property
    def fit(self) -> float:
        """100 (1 - rmse / spread), averaged over the channels: 100 is perfect, and 0 is no better than the mean."""
        return 100 * (1 - relative(self.rmse, self.spread))

    @property
    def baseline_fit(self) -> float:
        return 100 * (1 - relative(self.baseline, self.spread))


def relative(errors: Array, spread: Array) -> float:
    """The mean of errors / spread over the channels that vary."""
    varies = spread > 0
    return float(np.mean(errors[varies] / spread[varies])) if varies.any() else 0.0


def has_diverged(response: Array, measured: Array) -> bool:
    """Whether a free run has left the measurements far behind."""
    size = np.fmax.reduce(np.abs(measured), axis=None, initial=0)
    return bool(np.isinf(response).any() or np.fmax.reduce(np.abs(response), axis=None) > DIVERGED * size > 0)


def score(
    system: System, runs: Sequence[Trajectory], data: str, horizon: int, *, start: int | None = None, lead: int = 0
) -> Score | None:
    """Score each segment's rows from `start` on, or else from the end of the warmup, if there are any.

    The model runs through the first `lead` rows of the first run without being scored.
    """
    warmup = system.warmup
    start = start or warmup
    most = min(MOST_SCORED_ROWS, MOST_SCORED_VALUES // len(runs[0].names))
    states = system.working_form(runs[0][:1])[0].state_size
    most = min(most, max(MOST_SCORED_WORK // (states + 1) ** 2, 20 * start, 2000))
    parts = [
        (part, 0 if index else lead - run.row_of(part))
        for index, run in enumerate(first_rows(runs, most + lead))
        for part in system.stretches(run)
    ]
    parts = [(part, skipped) for part, skipped in parts if len(part) > max(start, skipped)][:MOST_SCORED_SEGMENTS]
    segments, leads = [part for part, _ in parts], [skipped for _, skipped in parts]
    respond = partial(system.predict, horizon=horizon) if horizon else system.free_run
    return score_responses(respond, segments, data, horizon, warmup=warmup, start=start, leads=leads)


def free_run_error(system: System, runs: Sequence[Trajectory]) -> float:
    """The free-run error as a share of the signals' spread."""
    free_run = score(system, runs, "", FREE_RUN)
    return np.inf if free_run is None else relative(free_run.rmse, free_run.spread)


def score_responses(
    respond: Callable[[Trajectory], Array],
    segments: Sequence[Trajectory],
    data: str,
    horizon: int,
    *,
    warmup: int,
    start: int,
    leads: Sequence[int] = (),
) -> Score | None:
    """Score a model that is given the `warmup` measurements before row `start`. Rivals are given the same `start`.

    `leads` says for each segment before which row nothing is scored.
    """
    errors, baselines, values = [], [], []
    for segment, lead in zip(segments, leads or [0] * len(segments), strict=True):
        first = max(start, lead)
        response = respond(segment[start - warmup :] if start > warmup else segment)[warmup + first - start :]
        # With a direct term, the last output cannot be predicted if its input was not logged.
        rows = np.arange(first, len(segment) - bool(np.isnan(response[-1]).any()))
        last_given = np.maximum(rows - (horizon or len(segment)), first - 1)
        if has_diverged(response, segment.measured):
            response = np.full(response.shape, np.inf)
        values.append(segment.measured[first : first + len(rows)])
        errors.append(response[: len(rows)] - values[-1])
        baselines.append(latest(segment.measured).take(last_given, axis=0) - values[-1])
    if sum(np.count_nonzero(~np.isnan(part).all(axis=1)) for part in values) < 2:
        return None
    return Score.of(data, horizon, errors, baselines, values)
