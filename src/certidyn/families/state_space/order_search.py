"""Fit a state-space model of each order, until higher ones bring nothing."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from certidyn.data.arrays import Array
from certidyn.families.state_space.prediction_error import NOISE_FLOOR, FilterModel, FilterProblem
from certidyn.families.state_space.signals import Signals
from certidyn.families.state_space.subspace import SubspaceModels
from certidyn.regression.solvers.levenberg import PROSPECT

USUAL_ORDERS = 16  # searched one by one, or more where there are more outputs
MOST_ORDER, HIGH_ORDERS = 40, 2  # beyond those, only so many even ones around the best subspace model
MOST_PARAMETERS = 1000
ROWS_PER_PARAMETER = 4
SEARCH_ROWS = 12_000
SEARCH_WORK = 1e10  # rows times outputs times parameters squared
PATIENCE = 3  # orders in a row that bring nothing, before the search ends
UNEXPLAINED = 0.3  # a log determinant this far above a long ARX model's keeps the search going
MEMORY_CHARGE = 10  # in parameters: such a predictor fits a level with its initial state, and makes a poor observer
MOST_COMPLETED = 2
RACED, RACE_ITERATIONS, SEARCH_ITERATIONS = 2, 2, 20
DRIFT_GAINS = (0.03, 0.3)  # first guesses of the Kalman gain of a drift
IDLE = 0.5  # in deviance
RIVAL = 10.0  # in deviance: an order that stays further above the best is no rival


class OrderChoice(NamedTuple):
    """A model of all the rows, and the highest order that was tried."""

    problem: FilterProblem
    model: FilterModel
    tried: int

    @property
    def size(self) -> float:
        """Its free numbers, with a share for each initial state, and a charge on a predictor that never forgets."""
        problem, model = self.problem, self.model
        starts = model.order * (len(problem.signals.edges) - 1) / 2
        return (
            problem.parameters(model.order)
            + starts
            + MEMORY_CHARGE * (problem.goal != "simulation" and model.never_forgets)
        )

    @property
    def misfit(self) -> float:
        """The deviance for each row in the log's units, so that fits which lose different rows to a delay compare."""
        signals = self.problem.signals
        units = 2 * np.log(signals.scale[signals.inputs.shape[1] :]).sum()
        return (
            math.inf if self.problem.goal == "simulation" else float(self.model.cost / signals.readings.mean() + units)
        )

    @property
    def score(self) -> float:
        """Schwarz's criterion for each row, which tells the search when to stop."""
        return self.misfit + self.size * math.log(len(self.problem.signals)) / len(self.problem.signals)


def warmup_rows(order: int, signals: Signals) -> int:
    """How many measurements set the initial state: several per state, but a small part of a typical run."""
    fewest = -(-order // signals.outputs.shape[1])
    return max(min(max(3 * fewest, 10), signals.typical_length // 5), fewest)


class OrderSearch:
    """Searches the `order` given, or else those from `lowest` up. A long record is searched on a sample of its rows."""

    def __init__(self, signals: Signals, order: int | None, lowest: int, stable: bool, drift: bool = False) -> None:
        self.signals, outputs = signals, signals.outputs.shape[1]
        self.whole = FilterProblem(signals, "prediction", stable, drift * outputs)
        self.subspace = SubspaceModels(signals, order or lowest)
        most = min(len(signals) * outputs // ROWS_PER_PARAMETER, MOST_PARAMETERS)
        self.usual = max(USUAL_ORDERS, lowest + 4, outputs + 4)
        top = min(max(self.usual, MOST_ORDER), self.subspace.largest_order)
        sizes = [size for size in range(lowest + 1, top + 1) if size <= self.usual or not size % 2]
        sizes = [size for size in sizes if self.whole.parameters(size + self.whole.drifts) <= most]
        self.allowed = [order] if order else [lowest, *sizes]
        work = outputs * self.whole.parameters((order or max(outputs, 4)) + self.whole.drifts) ** 2
        self.sample = signals.sample(int(np.clip(SEARCH_WORK / work, 2000, SEARCH_ROWS)))

    @cached_property
    def orders(self) -> list[int]:
        """Those that are fitted."""
        best = min(self._surveyed, key=self._surveyed.__getitem__, default=0)
        if best <= self.usual:
            return [size for size in self.allowed if size <= self.usual] or self.allowed
        return sorted(sorted(self.allowed, key=lambda size: abs(size - best))[:HIGH_ORDERS])

    def predictors(self) -> list[OrderChoice]:
        """The model of each order that minimises the one-step error. Of a long record, only those near the best."""
        return self._predictors

    def simulator(self) -> OrderChoice:
        """The model of the lowest order that minimises the free-run error."""
        order, problem = self.allowed[0], FilterProblem(self.sample, "simulation")
        known = [choice.model.theta for choice in vars(self).get("_predictors", []) if choice.model.order == order]
        model = best_of(problem, [*self.starts(order, None), *known], SEARCH_ITERATIONS)
        return self._finished(OrderChoice(problem, model, order))

    def starts(self, order: int, previous: FilterModel | None) -> Iterable[Array]:
        """First guesses for an order, given the model of the order below."""
        starts, drifts = self.subspace.models(order), self.whole.drifts
        if drifts:
            starts = [_with_drift(plant, order, gain) for plant in starts for gain in DRIFT_GAINS]
        if previous is not None and previous.order == order + drifts - 1:
            starts.append(_extended(previous, order - 1))
        return starts

    @cached_property
    def _predictors(self) -> list[OrderChoice]:
        problem, found = self.whole.on(self.sample), list[OrderChoice]()
        least = min(self._surveyed.values(), default=math.inf)
        for order in self.orders:
            starts = [problem.start(theta) for theta in self.starts(order, found[-1].model if found else None)]
            first = OrderChoice(problem, min(starts, key=lambda model: model.cost), order)
            hope = first.model.cost + len(self.sample) * (least - first.score) + RIVAL
            model = descended(problem, starts, SEARCH_ITERATIONS if self.orders[1:] else 80, hope)
            found.append(OrderChoice(problem, model, order))
            least = min(least, found[-1].score)
            best = min(found, key=lambda choice: choice.score)
            # A lightly damped plant can gain nothing for several orders, and then much.
            is_near = best.model.cost / len(self.sample) < self.subspace.floor + UNEXPLAINED
            if (order >= best.tried + PATIENCE and is_near) or _is_exact(model):
                break
        if not self._is_whole:  # all the rows may show weak dynamics that the sample does not
            larger = [size for size in self.orders if best.tried < size <= best.tried + PATIENCE]
            unrefined = (self.whole.start(next(iter(self.starts(size, None)))) for size in larger)
            found = [
                one._replace(problem=self.whole, model=self.whole.adopt(one.model))
                for one in found[max(len(found) - PATIENCE - 2, 0) :]
            ]
            found += [OrderChoice(self.whole, model, order) for model in unrefined]
        return self._completed(found, order)

    @cached_property
    def _surveyed(self) -> dict[int, float]:
        """The scores of some subspace models. An order that is not going to come near the best needs few steps."""
        problem, scores = self.whole.on(self.sample), dict[int, float]()
        for order in (size for size in self.allowed if self.allowed[1:] and (size == self.allowed[0] or not size % 2)):
            model = problem.start(next(iter(self.starts(order, None))))
            scores[order] = OrderChoice(problem, model, order).score if np.isfinite(model.cost) else math.inf
            if order >= min(scores, key=scores.__getitem__) + 2 * PATIENCE:
                break
        return scores

    def _completed(self, found: list[OrderChoice], tried: int) -> list[OrderChoice]:
        """The models that add something to the order below, best first. Of a long record, only the best few."""
        costs = [math.inf, *(one.model.cost for one in found)]
        new = (
            one._replace(tried=tried) for one, cost in zip(found, costs, strict=False) if _is_new(one.model.cost, cost)
        )
        ranked = sorted(new, key=lambda choice: choice.score)
        if self._is_whole:
            return [*map(self._finished, ranked[:1]), *ranked[1:]]
        return [self._finished(choice) for choice in ranked[:MOST_COMPLETED]]

    def _finished(self, choice: OrderChoice) -> OrderChoice:
        """A model refined on all the rows. Where those are many, or its order is high, a few steps must do."""
        problem = choice.problem.on(self.signals)
        iterations = 60 if self._is_whole and choice.model.order <= self.usual else 6
        model = problem.refine(problem.adopt(choice.model), iterations, roughly=not self._is_whole)
        return choice._replace(problem=problem, model=model)

    @property
    def _is_whole(self) -> bool:
        return self.sample is self.signals


def best_of(problem: FilterProblem, starts: Iterable[Array], iterations: int) -> FilterModel:
    """The model to which the most promising of some starts leads."""
    return descended(problem, [problem.start(theta) for theta in starts], iterations)


def descended(
    problem: FilterProblem, starts: list[FilterModel], iterations: int, hope: float = math.inf
) -> FilterModel:
    """Take a few steps from the best starts, and go on from the best of those while it may come down to `hope`."""
    starts = sorted(starts, key=lambda model: model.cost)[:RACED]
    iterations = round(iterations * min(USUAL_ORDERS / starts[0].order, 1) ** 2)  # a step costs order to the sixth
    models = [problem.refine(model, RACE_ITERATIONS, roughly=True) for model in starts]
    first, best = min(zip(starts, models, strict=True), key=lambda pair: pair[1].cost)
    if best.cost - PROSPECT * (first.cost - best.cost) > hope:
        return best
    return problem.refine(best, iterations, hope, roughly=True)


def _is_new(cost: float, before: float) -> bool:
    """Whether a model is allowed, and is more than that of the order below with an idle state."""
    return math.isfinite(cost) and abs(cost - before) > IDLE


def _is_exact(model: FilterModel) -> bool:
    return model.error < 30 * NOISE_FLOOR


def _extended(model: FilterModel, own: int) -> Array:
    """The model with one more state after the plant's `own`, which every signal drives and no output shows yet."""
    theta, outputs = np.insert(np.insert(model.theta, own, 0.0, axis=0), 1 + own, 0.0, axis=1), len(model.covariance)
    theta[own, 1:] = 0.3 * np.cos(np.arange(1, theta.shape[1]))
    theta[own, 1 : 2 + model.order] = 0.7 * np.eye(model.order + 1)[own]
    theta[own, -outputs:] *= model.theta[:own, -outputs:].any()
    return theta


def _with_drift(plant: Array, order: int, gain: float) -> Array:
    """The plant with a random walk on each output, which takes over its level and its Kalman gain."""
    outputs = len(plant) - order
    theta = np.insert(np.insert(plant, [order] * outputs, 0, axis=0), [1 + order] * outputs, 0, axis=1)
    theta[order:, 1 + order : 1 + order + outputs] = np.tile(np.eye(outputs), (2, 1))
    theta[:order, -outputs:], theta[order:-outputs, -outputs:] = 0, gain * np.eye(outputs)
    theta[-outputs:, 0] = 0
    return theta
