"""How well a system predicts and simulates some runs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from certidyn.data.arrays import Array, Frozen
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.symptoms import first_rows
from certidyn.regression.statistics import column_squares
from certidyn.systems.system import System

MOST_SCORED_ROWS, MOST_SCORED_VALUES = 100_000, 4_000_000
MOST_SCORED_SEGMENTS = 200
DIVERGED = 1e3  # an error of this many times the signal's size
FREE_RUN = 0


@dataclass(frozen=True, eq=False)
class Score(Frozen):
    """The root-mean-square error of each channel, predicting `horizon` steps ahead; 0 stands for a free run.

    `data` says which rows were scored. `baseline` is the error of repeating the last measurement that the model was
    given, and `spread` is the channel's standard deviation on those rows. A diverging run has infinite error.
    """

    data: str
    horizon: int
    rmse: Array
    baseline: Array
    spread: Array

    @classmethod
    def of(cls, data: str, horizon: int, errors: list[Array], baselines: list[Array], values: list[Array]) -> "Score":
        """From the model's errors, the baseline's and the measurements, each given segment by segment."""
        count, origin = sum(map(len, values)), next(part[0] for part in values if len(part))
        moves = [part - origin for part in values]
        mean = sum(np.einsum("ij->j", part) for part in moves) / count
        rmse, baseline, spread = (
            np.sqrt(sum(map(column_squares, parts)) / count)
            for parts in (errors, baselines, [part - mean for part in moves])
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


def score(system: System, runs: Sequence[Trajectory], data: str, horizon: int) -> Score | None:
    """Score the rows after each segment's warmup, if there are any."""
    most = min(MOST_SCORED_ROWS, MOST_SCORED_VALUES // len(runs[0].names))
    segments = [part for run in first_rows(runs, most) for part in run.segments() if len(part) > system.warmup]
    errors, baselines, values = [], [], []
    for segment in segments[:MOST_SCORED_SEGMENTS]:
        response = system.predict(segment, horizon) if horizon else system.free_run(segment)
        # With a direct term, the last output cannot be predicted if its input was not logged.
        rows = slice(system.warmup, len(segment) - bool(np.isnan(response[-1]).any()))
        last_given = np.maximum(np.arange(rows.start, rows.stop) - (horizon or len(segment)), system.warmup - 1)
        if has_diverged(response, segment.measured):
            response = np.full(response.shape, np.inf)
        values.append(segment.measured[rows])
        errors.append(response[rows] - values[-1])
        baselines.append(segment.measured.take(last_given, axis=0) - values[-1])
    if sum(map(len, values)) < 2:
        return None
    return Score.of(data, horizon, errors, baselines, values)
