"""One comparison of rival models of a log: which to show, and how all that the data leaves enter the intervals."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from certidyn.data.trajectory import Trajectory
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.scores import free_run_error
from certidyn.guarantees.checks.rules import Check
from certidyn.guarantees.uncertainty import Rivals, Uncertainty
from certidyn.systems.linear_system import LinearSystem

# Prices are in deviance: a model that costs 2 more is less likely by a factor of e until the data says otherwise.
PRICE = 3.0  # of each number that is fitted
SIMPLICITY = 3.0  # the further price of each number in the model that is shown
SERVES = 10.0  # how far above the best score the model that is shown may be
NEVER_LINEAR = 0.04  # of the spread: a smaller free-run error is mostly nonlinearity, which a large model can mimic
COORDINATES = 12.0  # what it is worth to show a model in the user's own states
# Every deviance is divided by at least this, to allow for the forms that are not among the rivals. Intervals are 14%
# wider for it.
LEAST_TEMPERATURE = 1.3
EXACT = 1e-6  # errors below this share of a signal's spread all count as none
LEAST_WEIGHT = 0.02
DECISIVE = 1e-4  # the p-value of a check at which likelihoods are no longer trusted alone


@dataclass(eq=False)
class Rival:
    """A fitted `system` of `size` free numbers. Its whole result comes from `fit`, when that is needed.

    `misfit` is the deviance of its one-step errors for each row: the log determinant of their covariance. It
    `shares_poles` between plant and disturbance, or `has_drift` modelled apart from the plant. `checks` and `bound`
    give those of its result and its uncertainty, where that is quicker than `fit`. `is_changing` tests
    whether the parts of the log call for different numbers.
    """

    system: LinearSystem
    misfit: float
    size: float
    fit: Callable[[], Result]
    keeps_coordinates: bool = False
    shares_poles: bool = False
    has_drift: bool = False
    checks: tuple[Check, ...] | None = None
    is_changing: Callable[[], bool] = bool
    bound: Callable[[], Uncertainty[Any] | None] | None = None

    @classmethod
    def of(cls, result: Result, size: float, **traits: Any) -> "Rival":
        """From a least-squares fit, whose noise covariance allows for the numbers that it spent."""
        assert isinstance(result.system, LinearSystem)
        outputs = len(result.channels.measured)
        shrunk = result.system.noise_cov * max(1 - size / outputs / result.rows, 1e-3)
        return cls(result.system, log_determinant(shrunk), size, lambda: result, **traits)

    @cached_property
    def result(self) -> Result:
        return self.fit()

    @cached_property
    def is_rejected(self) -> bool:
        """Whether a check is decisive against it. A drift takes up most of what a form lacks, so beside one any is."""
        level = 1 if self.has_drift else DECISIVE
        checks = self.result.certificate.checks if self.checks is None else self.checks
        return any(one.biases and not one.passed and one.p_value < level for one in checks) or self.is_changing()

    @cached_property
    def uncertainty(self) -> Uncertainty[Any] | None:
        return self.bound() if self.bound and "result" not in vars(self) else self.result.uncertainty


def log_determinant(covariance: np.ndarray) -> float:
    return float(np.linalg.slogdet(covariance + np.diag(1e-13 * covariance.diagonal() + 1e-300))[1])


@dataclass(eq=False)
class Contest:
    """The rivals so far."""

    runs: Sequence[Trajectory]
    rivals: list[Rival] = field(default_factory=list)
    _scores: dict[Rival, float] = field(default_factory=dict)

    def add(self, rivals: Iterable[Rival]) -> None:
        self.rivals += [one for one in rivals if one not in self.rivals]

    @cached_property
    def rows(self) -> int:
        return round(sum(np.isfinite(run.measured).sum() for run in self.runs) / len(self.runs[0].names))

    def score(self, rival: Rival) -> float:
        """The deviance over all rows, plus a price for each number.

        A model that shares its poles with the disturbance can spend them on detail in that. So its price rises with the
        ratio of its free-run error to its one-step error, which measures how strong the disturbance is.
        """
        if rival not in self._scores:
            price = PRICE
            if rival.shares_poles and rival.system.input_size:
                near = float(np.mean(np.sqrt(rival.system.noise_cov.diagonal()) / self.spreads)) + 1e-150
                far = math.hypot(free_run_error(rival.system, self.runs), NEVER_LINEAR)
                price *= 1 + min(math.log(max(far / near, 1)) / 2, 2)
            exact = 2 * float(np.log(EXACT * self.spreads[np.isfinite(self.spreads)]).sum())
            self._scores[rival] = self.rows * max(rival.misfit, exact) + price * rival.size
        return self._scores[rival]

    @property
    def plainest(self) -> Rival:
        """The simplest rival that is not measurably worse than the best."""
        least = min(map(self.score, self.rivals))
        serving = [one for one in self.rivals if self.score(one) <= least + SERVES]
        return min(
            serving, key=lambda one: self.score(one) + SIMPLICITY * one.size - COORDINATES * one.keeps_coordinates
        )

    def weights(self) -> dict[Rival, float]:
        """The probability of each rival that the data leaves."""
        scores = np.array([self.score(rival) for rival in self.rivals])
        weights = np.exp((scores.min() - scores) / (2 * LEAST_TEMPERATURE))
        pairs = zip(self.rivals, weights / weights.sum(), strict=True)
        return {rival: float(weight) for rival, weight in pairs if weight > LEAST_WEIGHT}

    def by_likelihood(self) -> Result:
        """The plainest rival's result, with intervals that allow for the others."""
        return mixed(self.plainest, self.weights())

    @cached_property
    def spreads(self) -> np.ndarray:
        spreads = np.nanstd(np.vstack([run.measured[:: len(run) // 50_000 + 1] for run in self.runs]), axis=0)
        return np.where(spreads > 0, spreads, np.inf)


def mixed(shown: Rival, weights: dict[Rival, float]) -> Result:
    """A rival's result, with the uncertainty of all those that have a weight and a bound."""
    result = shown.result
    members = {rival: weight for rival, weight in weights.items() if rival.uncertainty is not None}
    if result.certificate.grade == "none" or not set(members) - {shown}:
        return result
    uncertainties = tuple(one.uncertainty for one in members if one.uncertainty is not None)
    rivals = Rivals(uncertainties, np.array(list(members.values())), result.certificate.confidence)
    return replace(result.approximate, rivals=rivals)
