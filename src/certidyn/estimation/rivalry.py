"""One comparison of rival models of a log: which to show, and how all that the data leaves enter the intervals."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from certidyn.data.notes import Note
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.scores import free_run_error
from certidyn.guarantees.uncertainty import Rivals, Uncertainty
from certidyn.systems.linear_system import LinearSystem

# Prices are in deviance: a model that costs 2 more is less likely by a factor of e until the data says otherwise.
PRICE = 3.0  # of each number that is fitted
SIMPLICITY = 3.0  # the further price of each number in the model that is shown
SERVES = 10.0  # how far above the best score the model that is shown may be
COORDINATES = 12.0  # what it is worth to show a model in the user's own states
COLOUR_PRICE, MOST_COLOUR = 0.25, 8.0
# Every deviance is divided by at least this, to allow for the forms that are not among the rivals. Intervals are 14%
# wider for it.
LEAST_TEMPERATURE = 1.3
EXACT = 1e-6  # errors below this share of a signal's spread all count as none
LEAST_WEIGHT = 0.02
DECISIVE = 1e-4  # the p-value of a check at which likelihoods are no longer trusted alone
CLEARLY_BETTER, AS_GOOD = 0.8, 1.05  # ratios of free-run errors
MOST_AVERAGED, AVERAGED_EXCESS = 6, 2.0
NEVER_LINEAR = 0.04  # of the spread: a smaller free-run error is mostly nonlinearity, which a large model can mimic
MOST_MIXED = 3


@dataclass(eq=False)
class Rival:
    """A fitted `system` of `size` free numbers. Its whole result comes from `fit`, when that is needed.

    `misfit` is the deviance of its one-step errors for each row: the log determinant of their covariance. It is
    infinite for a model that was fitted to simulate, and `optimism` is then its cross-validated error over its own. A
    model that `shares_poles` between plant and disturbance can spend them on detail in the noise. `bound` gives its
    uncertainty, if that is quicker than `fit`. It `has_drift` if a drift was modelled apart from the plant.
    """

    system: LinearSystem
    misfit: float
    size: float
    fit: Callable[[], Result]
    keeps_coordinates: bool = False
    shares_poles: bool = False
    has_drift: bool = False
    optimism: float = 1.0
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

    @property
    def is_rejected(self) -> bool:
        """Whether a check is decisive against it. A drift takes up most of what a form lacks, so beside one any is."""
        level = 1 if self.has_drift else DECISIVE
        return any(one.biases and not one.passed and one.p_value < level for one in self.result.certificate.checks)

    @cached_property
    def uncertainty(self) -> Uncertainty[Any] | None:
        return self.bound() if self.bound and "result" not in vars(self) else self.result.uncertainty


def log_determinant(covariance: np.ndarray) -> float:
    return float(np.linalg.slogdet(covariance + np.diag(1e-13 * covariance.diagonal() + 1e-300))[1])


@dataclass(eq=False)
class Contest:
    """The rivals so far. Each has the `score` of its deviance over all rows, plus a price for its size."""

    runs: Sequence[Trajectory]
    rivals: list[Rival] = field(default_factory=list)
    _errors: dict[Rival, float] = field(default_factory=dict)

    def add(self, rivals: Iterable[Rival]) -> None:
        self.rivals.extend(rivals)

    @cached_property
    def rows(self) -> int:
        return round(sum(np.isfinite(run.measured).sum() for run in self.runs) / len(self.runs[0].names))

    def error(self, rival: Rival) -> float:
        """The free-run error on the fitted rows, as a share of the signals' spread."""
        if rival not in self._errors:
            self._errors[rival] = free_run_error(rival.system, self.runs)
        return self._errors[rival]

    def score(self, rival: Rival) -> float:
        """The further a free run is from the one-step error, the more a shared pole gains by fitting detail."""
        price = PRICE
        if rival.shares_poles and math.isfinite(rival.misfit) and rival.system.input_size:
            near = float(np.mean(np.sqrt(rival.system.noise_cov.diagonal()) / self.spreads)) + 1e-150
            far = math.hypot(self.error(rival), NEVER_LINEAR)
            price *= 1 + COLOUR_PRICE * min(2 * math.log(max(far / near, 1)), MOST_COLOUR)
        exact = 2 * float(np.log(EXACT * self.spreads[np.isfinite(self.spreads)]).sum())
        return self.rows * max(rival.misfit, exact) + price * rival.size

    @property
    def plainest(self) -> Rival:
        """The simplest rival that serves."""
        scores = {one: self.score(one) for one in self.rivals}
        serving = [one for one, score in scores.items() if score <= min(scores.values()) + SERVES]
        return min(serving, key=lambda one: scores[one] + SIMPLICITY * one.size - COORDINATES * one.keeps_coordinates)

    @property
    def is_doubtful(self) -> bool:
        """Whether even the best form is decisively rejected, so that the likelihoods are too sure of themselves."""
        return self.plainest.is_rejected

    def weights(self) -> dict[Rival, float]:
        """The probability of each rival that the data leaves."""
        scores = np.array([self.score(rival) for rival in self.rivals])
        if np.isinf(scores).all():
            return {}
        weights = np.exp((scores.min() - scores) / (2 * LEAST_TEMPERATURE))
        pairs = zip(self.rivals, weights / weights.sum(), strict=True)
        return {rival: float(weight) for rival, weight in pairs if weight > LEAST_WEIGHT}

    def by_likelihood(self) -> Result:
        """The plainest rival's result, with intervals that allow for the others."""
        return mixed(self.plainest, self.weights())

    def by_simulation(self, *, averages: bool) -> Result:
        """Where no form is right: the plainest rival, unless another simulates clearly better.

        The best simulators have half the weight in the intervals. With `averages` a simulation is the mean of theirs.
        """
        shown, notes = self.plainest, []
        ranked = sorted((one for one in self.rivals if self.error(one) < 1 and one.system.is_stable), key=self.error)
        if not ranked:
            return self.by_likelihood()
        best = min(ranked, key=self._held_out)
        # A fit of the free-run error follows slow disturbances, which reach across folds: its optimism counts twice.
        wary = self._optimism(best) * self._held_out(best)
        if math.isinf(shown.misfit) or wary < CLEARLY_BETTER * self._held_out(shown):
            near = [one for one in ranked if self._held_out(one) <= AS_GOOD * self._held_out(best)]
            # The gain that a simulator gets afterwards changes how it starts, which a very slow mode never forgets.
            sound = (one for one in sorted(near, key=lambda one: one.size)[:2] if self._keeps_its_error(one))
            if (better := next(sound, best if math.isinf(shown.misfit) else None)) is not None:
                shown = better
                notes.append(Note("chosen", "The model was chosen by its free-run error, in cross-validation."))
        # A model of the plant alone already allows for a wrong form, by its jackknife, unless another does better.
        bar = math.inf if shown.shares_poles else CLEARLY_BETTER * self._held_out(shown)
        others = [one for one in sorted(ranked, key=self._held_out) if self._settles(one) and self._held_out(one) < bar]
        others = others[:MOST_MIXED]
        weights = {one: weight for one, weight in self.weights().items() if one is shown or self.error(one) < 1}
        for one in dict.fromkeys([shown, *others]):
            weights[one] = weights.get(one, 0) + 1 / (len(others) + 1)
        result = mixed(shown, weights)
        members = self._worth_averaging(ranked)
        if averages and len(members) > 1:
            notes.append(averaging_note(len(members)))
            result = replace(result, averaged=tuple(one.system for one in members))
        return replace(result, notes=(*result.notes, *notes))

    def _keeps_its_error(self, rival: Rival) -> bool:
        return CLEARLY_BETTER * free_run_error(rival.result.system, self.runs) <= self.error(rival) + EXACT

    def _worth_averaging(self, ranked: list[Rival]) -> list[Rival]:
        """Of those that simulate nearly as well as the first, the best of each focus. Their errors partly cancel."""
        near = [one for one in ranked if self.error(one) < AVERAGED_EXCESS * self.error(ranked[0])]
        simulators = sorted((one for one in near if math.isinf(one.misfit)), key=self._held_out)
        predictors = sorted((one for one in near if math.isfinite(one.misfit)), key=self.score)
        return simulators[:MOST_AVERAGED] + predictors[:MOST_AVERAGED]

    @cached_property
    def spreads(self) -> np.ndarray:
        spreads = np.nanstd(np.vstack([run.measured[:: len(run) // 50_000 + 1] for run in self.runs]), axis=0)
        return np.where(spreads > 0, spreads, np.inf)

    def _held_out(self, rival: Rival) -> float:
        return math.hypot(self._optimism(rival) * self.error(rival), NEVER_LINEAR)

    def _optimism(self, rival: Rival) -> float:
        """A black box that was fitted to predict is taken to be as optimistic as a simulator of its order."""
        known = sorted((len(one.system.poles), one.optimism) for one in self.rivals if one.optimism > 1)
        if rival.optimism > 1 or not (rival.shares_poles and known):
            return rival.optimism
        return float(np.interp(len(rival.system.poles), *np.transpose(known)))

    def _settles(self, rival: Rival) -> bool:
        """Whether the record outlasts a model's slowest mode. If not, that mode fits the drift, and takes any gain."""
        return bool(max(map(len, self.runs)) * np.abs(1 - rival.system.poles).min(initial=1) > 4)


def averaging_note(count: int) -> Note:
    return Note("averaged", f"No form fits exactly, so simulate gives the mean of the {count} best models.")


def mixed(shown: Rival, weights: dict[Rival, float]) -> Result:
    """A rival's result, with the uncertainty of all those that have a weight and a bound."""
    result = shown.result
    members = {rival: weight for rival, weight in weights.items() if rival.uncertainty is not None}
    if result.certificate.grade == "none" or not set(members) - {shown}:
        return result
    uncertainties = tuple(one.uncertainty for one in members if one.uncertainty is not None)
    rivals = Rivals(uncertainties, np.array(list(members.values())), result.certificate.confidence)
    return replace(result.approximate, rivals=rivals)
