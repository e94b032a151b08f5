"""How the information in a signal narrows a fit's intervals. A plan and a design both quote this figure."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from certidyn.data.arrays import Array
from certidyn.estimation.results.result import Result
from certidyn.experiment.information.probe import Probe, Prober, Progress
from certidyn.experiment.information.rig import Rig
from certidyn.experiment.monitor.sequential import APPROXIMATE_SHARE
from certidyn.theory.lower_bounds import divergence

FEWEST_ROWS, MOST_ROWS = 4000, 50_000  # of the run whose information is worked out
SETTLED = 60  # time scales, after which the start of a run no longer shows in its information
# New rivals come up as a log grows, and more so beside a disturbance, which can hide a slow mode. They widen the bounds
# by about these factors, which `benchmarks/planned_experiment.py` checks.
AMONG_RIVALS, AMID_DISTURBANCE = 1.1, 1.35


@dataclass(frozen=True, eq=False)
class Informed:
    """The shortfall of a tolerance after any number of rows: a mean over the `progress` of forms with `weights`.

    A monitor's bounds `reach` so many standard errors.
    """

    progress: list[Progress]
    weights: Array
    confidence: float
    reach: float

    @classmethod
    def of(cls, prober: Prober, follow: Callable[[Probe], Progress | None], confidence: float) -> "Informed | None":
        """None if the run that `follow` looks at leaves the tolerance's quantities open in most of the forms."""
        pairs = [(probe.predictor.weight, one) for probe in prober.estimates if (one := follow(probe))]
        kept = [(weight, one) for weight, one in pairs if math.isfinite(one.rows_until(1))]
        weights = np.array([weight for weight, _ in kept])
        if weights.sum() <= sum(weight for weight, _ in pairs) / 2:
            return None
        return cls([one for _, one in kept], weights, confidence, stopping_reach(prober.pilot, confidence))

    def necessary(self, rows: float) -> float:
        return math.sqrt(divergence(self.confidence) / 2) * min(one.error(rows) for one in self.progress)

    def expected(self, rows: float) -> float:
        return float(scipy.special.ndtri((1 + self.confidence) / 2)) * self._mean(rows, False)

    def certified(self, rows: float) -> float:
        return self.reach * self._mean(rows, True)

    def _mean(self, rows: float, bounded: bool) -> float:
        logs = np.log([one.error(rows, bounded=bounded) for one in self.progress])
        return float(np.exp(np.average(logs, weights=self.weights)))


def playing(prober: Prober, rig: Rig, period: Array) -> Callable[[Probe], Progress | None]:
    """What a period of moves, repeated from rest, tells a probe. There is no answer for one that would run away."""
    rows = int(np.clip(SETTLED * prober.time_scale(rig), FEWEST_ROWS, MOST_ROWS))
    if prober.fit.dynamics is None:
        rows = FEWEST_ROWS // 4  # a nonlinear model may call the user's code at every row
    rows = min(len(period) * max(-(-rows // len(period)), 2), MOST_ROWS)
    signal = np.resize(period, (rows, period.shape[1]))

    def follow(probe: Probe) -> Progress | None:
        if not rig.holds(probe.system):
            return None
        return probe.progress(probe.sensitivities(rig.run(probe.system, signal, np.random.default_rng(0))))

    return follow


def stopping_reach(pilot: Result, confidence: float) -> float:
    """How many standard errors of the pilot's form the bounds reach on which a monitor makes an approximate stop."""
    reach = float(-scipy.special.ndtri(APPROXIMATE_SHARE * (1 - confidence) / 2))
    if pilot.rivals is None or pilot.dynamics is None:
        return reach
    return reach * (AMID_DISTURBANCE if pilot.dynamics.system.disturbance_size else AMONG_RIVALS)
