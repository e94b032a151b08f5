"""Choose the order of a state-space model: by BIC for prediction, and by cross-validation for simulation."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from certidyn.data.arrays import Array
from certidyn.families.state_space.prediction_error import NOISE_FLOOR, FilterModel, FilterProblem
from certidyn.families.state_space.signals import Signals
from certidyn.families.state_space.subspace import SubspaceModels

USUAL_ORDERS = 16  # searched at most, unless there are more outputs
MOST_PARAMETERS = 1000
ROWS_PER_PARAMETER = 4
SEARCH_ROWS = 12_000
SEARCH_WORK = 3e9  # rows times outputs times parameters squared, for one derivative
PATIENCE = 3  # orders in a row that bring nothing, before the search ends
UNEXPLAINED = 0.3  # a log determinant this far above a long ARX model's keeps the search going
MEMORY_CHARGE = 10  # in parameters: such a predictor fits a level with its initial state, and makes a poor observer
SETTLING = 5  # in time constants
FOLDS = 8
WORTHWHILE = 0.95  # a larger model must cut the cross-validated error to this share


class OrderChoice(NamedTuple):
    """A model of all the rows, its `score` (lower is better), and the highest order that was tried.

    `optimism` is the ratio of its cross-validated error to its error on the training rows, where that was measured.
    """

    problem: FilterProblem
    model: FilterModel
    score: float
    tried: int
    optimism: float = 1.0


def warmup_rows(order: int, signals: Signals) -> int:
    """How many measurements set the initial state: several per state, but a small part of a typical run."""
    fewest = -(-order // signals.outputs.shape[1])
    return max(min(max(3 * fewest, 10), signals.typical_length // 5), fewest)


def bic(problem: FilterProblem, model: FilterModel, price: float | None = None) -> float:
    """The criterion per row, so that fits which lose different numbers of rows to a delay compare.

    The `price` of a parameter is the logarithm of the rows unless given; 2 gives AIC.
    """
    signals = problem.signals
    usual = math.log(len(signals))
    size = (price or usual) * problem.parameters(model.order) + usual * MEMORY_CHARGE * model.never_forgets
    size += 2 * model.order * len(signals.edges)
    units = 2 * np.log(signals.scale[signals.inputs.shape[1] :]).sum()
    return float((model.cost + size) / len(signals) + units)


class OrderSearch:
    """Searches the `order` given, or else those from `lowest` up. A long record is searched on a sample of its rows."""

    def __init__(self, signals: Signals, order: int | None, lowest: int, stable: bool) -> None:
        self.signals, self.stable = signals, stable
        outputs, self.whole = signals.outputs.shape[1], FilterProblem(signals, "prediction", stable)
        self.subspace = SubspaceModels(signals, order or lowest)
        most = min(len(signals) * outputs // ROWS_PER_PARAMETER, MOST_PARAMETERS)
        top = min(max(USUAL_ORDERS, lowest + 4, outputs + 4), self.subspace.largest_order)
        allowed = [size for size in range(lowest + 1, top + 1) if self.whole.parameters(size) <= most]
        self.orders = [order] if order else [lowest, *allowed]
        work = outputs * self.whole.parameters(order or max(outputs, 4)) ** 2
        self.sample = signals.sample(int(np.clip(SEARCH_WORK / work, 2000, SEARCH_ROWS)))
        self.predictors: dict[int, FilterModel] = {}

    @cached_property
    def for_prediction(self) -> OrderChoice:
        problem, best, least, previous = self.whole.on(self.sample), self.orders[0], math.inf, None
        for order in self.orders:
            starts = [*self.subspace.models(order), *_extended(previous)]
            previous = self.predictors[order] = best_of(problem, starts, 25)
            if (score := bic(problem, previous)) < least:
                best, least = order, score
            # A lightly damped plant can gain nothing for several orders, and then much.
            is_near = self.predictors[best].cost / len(self.sample) < self.subspace.floor + UNEXPLAINED
            if (order >= best + PATIENCE and is_near) or _is_exact(previous):
                break
        model = self.whole.refine(self.whole.adopt(self.predictors[best]), 60 if self._is_whole else 8)
        # All the rows may show weak dynamics that the sample does not.
        for larger in [] if self._is_whole else [size for size in self.orders if best < size <= best + PATIENCE]:
            rival = self.whole.start(self.subspace.models(larger)[0])
            if bic(self.whole, rival) < bic(self.whole, model):
                model = self.whole.refine(rival, 4)
        return OrderChoice(self.whole, model, bic(self.whole, model), order)

    def larger_predictors(self) -> list[OrderChoice]:
        """The predictors from the order that AIC prefers upwards. Most are fitted to the sample alone.

        BIC looks for a true order. Where there is none, AIC comes closer to the best approximation.
        """
        usual, problem = self.for_prediction, self.whole.on(self.sample)
        found = {order: model for order, model in self.predictors.items() if order >= usual.model.order}
        # The fit of the free-run error finds modes that a search by the one-step error misses, so it is a start too.
        starts, first = [self.for_simulation.model.theta], self.for_simulation.model.order
        for order in [order for order in self.orders if first <= order <= first + PATIENCE]:
            model = best_of(problem, starts, 25)
            found[order], starts = min(model, found.get(order, model), key=lambda one: one.cost), _extended(model)
        choices = [usual._replace(score=bic(problem, problem.adopt(usual.model), 2))]
        choices += [
            OrderChoice(problem, one, bic(problem, one, 2), usual.tried) for one in found.values() if _settles(one)
        ]
        best = min(choices, key=lambda choice: choice.score)
        larger = [choice for choice in choices if choice.model.order > best.model.order]
        return [best, *sorted(larger, key=lambda choice: choice.model.order)]

    def completed(self, choice: OrderChoice) -> OrderChoice:
        """One of the larger predictors, refined on all the rows."""
        model = self.whole.refine(self.whole.adopt(choice.model), 30 if self._is_whole else 4)
        return OrderChoice(self.whole, model, bic(self.whole, model), max(choice.tried, model.order))

    def next_larger(self, model: FilterModel) -> FilterModel | None:
        """The predictor with one more state, if the search fitted it to all the rows."""
        larger = self.predictors.get(model.order + 1)
        return larger if self._is_whole and larger and not _is_exact(model) else None

    @cached_property
    def stable_predictor(self) -> OrderChoice:
        """The best of the stable models that the search for prediction met, if it met any."""
        choice, problem = self.for_prediction, self.whole.on(self.sample)
        stable = [model for model in self.predictors.values() if model.is_stable]
        if choice.model.is_stable or not stable:
            return choice
        model = self.whole.adopt(min(stable, key=lambda model: bic(problem, model)))
        return choice._replace(model=model, score=bic(self.whole, model))

    def simulators(self, iterations: int = 40) -> Iterator[FilterModel]:
        """For each order in turn, the model of the sample with the least free-run error."""
        problem, previous = FilterProblem(self.sample, "simulation"), None
        for order in self.orders:
            known = [self.predictors[order].theta] if order in self.predictors else []
            previous = best_of(problem, [*self.subspace.models(order), *known, *_extended(previous)], iterations)
            yield previous

    @cached_property
    def for_simulation(self) -> OrderChoice:
        problem, best, least = FilterProblem(self.sample, "simulation"), None, math.inf
        for order, model in zip(self.orders, self.simulators(), strict=True):
            score, ratio = math.inf, 1.0
            if np.isfinite(model.cost):
                ratio = math.sqrt(problem.linearise(model, FOLDS).optimism())
                # A user's simulation knows only the first few measurements, and so must this one.
                score = ratio * problem.evaluate(model.theta, model, warmup_rows(order, self.sample)).error
            if best is None or score < WORTHWHILE * least:
                best, least, optimism = model, score, ratio
            if order >= best.order + PATIENCE + 1 or _is_exact(model):
                break
        assert best is not None
        whole = problem.on(self.signals)
        model = best if self._is_whole else whole.refine(whole.adopt(best), 8)
        return OrderChoice(whole, model, least, order, optimism)

    @property
    def _is_whole(self) -> bool:
        return self.sample is self.signals


def best_of(problem: FilterProblem, starts: Iterable[Array], iterations: int) -> FilterModel:
    """Take a few steps from each start, and go on from the best."""
    models = [problem.refine(problem.start(theta), 3) for theta in starts]
    return problem.refine(min(models, key=lambda model: model.cost), iterations)


def _settles(model: FilterModel) -> bool:
    """Whether the rows outlast the slowest mode. If not, spare states fit the drift and leave the gain undetermined."""
    poles = (
        np.linalg.eigvals(model.theta[: model.order, 1 : 1 + model.order]) if np.isfinite(model.cost) else np.ones(1)
    )
    return bool(len(model.rows) * np.abs(1 - poles).min() > SETTLING)


def _is_exact(model: FilterModel) -> bool:
    return model.error < 30 * NOISE_FLOOR


def _extended(model: FilterModel | None) -> list[Array]:
    """The model with one more state, which every signal drives and no output shows yet."""
    if model is None:
        return []
    order = model.order
    theta = np.insert(np.insert(model.theta, order, 0.0, axis=0), 1 + order, 0.0, axis=1)
    theta[order, 1:] = 0.3 * np.cos(np.arange(1, theta.shape[1]))
    theta[order, 1 : 2 + order] = 0.7 * np.eye(order + 1)[-1]
    outputs = len(model.covariance)
    theta[order, -outputs:] *= model.theta[:order, -outputs:].any()
    return [theta]
