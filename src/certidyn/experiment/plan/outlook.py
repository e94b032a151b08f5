"""Choose, for each question of a plan, between the large-sample forecast and simulation."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from certidyn.data.trajectory import Channels
from certidyn.experiment.monitor.goal import rows_needed
from certidyn.experiment.plan.simulated import FEWEST_RUNS, Simulated, transient_lower_bound
from certidyn.selection.fit import fit

SETTLED = 100  # time constants, and rows per term, after which large-sample formulas hold


class Shortfalls(Protocol):
    """The errors after so many rows, as multiples of a tolerance, with the meanings of `Plan`."""

    def necessary(self, rows: float) -> float: ...

    def expected(self, rows: float) -> float: ...

    def certified(self, rows: float) -> float: ...


@dataclass(frozen=True, eq=False)
class Outlook:
    """Without a `forecast`, no amount of data helps and the `notes` say why. `memory` is the slowest time constant.

    `uncertainty` gives the factors by which the counts may be off.
    """

    channels: Channels
    grade: str
    notes: tuple[str, ...]
    forecast: Shortfalls | None = None
    simulated: Simulated | None = None
    memory: float = 1.0
    uncertainty: Callable[[], tuple[float, float] | None] = lambda: None

    @cached_property
    def necessary(self) -> float:
        if self.forecast is None:
            return math.inf
        stationary, simulated = rows_needed(self.forecast.necessary, 1e4), self.simulated
        if simulated is None:
            return stationary
        radius = simulated.tolerance.radius
        transient = radius and transient_lower_bound(simulated.study, radius, simulated.confidence)
        # Without a steady state, the information of a long run overstates that of a short one or understates it.
        return max(stationary if math.isfinite(self.memory) else 1, transient or 1)

    def expected(self) -> float:
        if self.forecast is None:
            return math.inf
        rows = rows_needed(self.forecast.expected, 1e4)
        if self.simulated is None or not self._is_short(rows):
            return rows
        return self.simulated.expected(max(self.necessary, rows if math.isfinite(self.memory) else 1))

    def certified(self, expected: float) -> float:
        if self.forecast is None or math.isinf(expected):
            return math.inf
        rows = rows_needed(self.forecast.certified, 1e4) if math.isfinite(self.memory) else expected
        if self.simulated is None or self.grade != "proven" or not self._is_short(rows / 2):
            return rows
        return self.simulated.certified(max(rows, expected))

    def shortfalls(self, rows: int) -> tuple[float, float, float]:
        """The necessary, expected and certified error after so many rows, as multiples of the tolerance."""
        forecast, simulated = self.forecast, self.simulated
        if forecast is None:
            return math.inf, math.inf, math.inf
        necessary = forecast.necessary(rows) if math.isfinite(self.memory) else 0.0
        if simulated is None or not self._is_short(rows):
            return necessary, forecast.expected(rows), forecast.certified(rows)
        study, expected = simulated.study, float(simulated.shortfalls([rows])[0])
        if math.isinf(expected) or self.grade != "proven":
            return necessary, expected, max(expected, forecast.certified(rows))
        fits = [
            fit(study.run(rows + study.model[1].history, seed), study.model[0], **simulated.options)
            for seed in range(21)
        ]
        return necessary, expected, float(np.median([simulated.tolerance.shortfall(result) for result in fits]))

    def obstacle(self) -> str:
        """Why a count is infinite although the model is determined."""
        if math.isinf(self.memory):
            return (
                "Not reached: the plant does not settle, so it has no finite gain or time constant, and a growing pole "
                "soon hides the others. Run the experiment under stabilising feedback."
            )
        return (
            "Not reached: what the tolerance is about is zero or infinite in this model, so it has no relative error."
        )

    def _is_short(self, rows: float) -> bool:
        assert self.simulated is not None
        scale = max(self.memory, len(self.simulated.study.model[1].terms) / 2)
        return math.isinf(scale) or (rows < SETTLED * scale and self.simulated.runs(2 * rows) >= FEWEST_RUNS)
