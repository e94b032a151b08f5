"""A race among random starts on each linear fit, and then among changes to the leaders."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from certidyn.families.nonlinear_state_space.network import MOST_WEIGHTS, Network, weight_count
from certidyn.families.nonlinear_state_space.search.budget import Budget
from certidyn.families.nonlinear_state_space.search.candidate import Candidate
from certidyn.families.nonlinear_state_space.search.sample import Sample
from certidyn.families.state_space.order_search import OrderSearch, best_of
from certidyn.families.state_space.prediction_error import FilterProblem

USUAL_ORDERS = 8  # started from at most, unless there are many outputs
FIRST_UNITS, MOST_UNITS = 8, 20
FEW_UNITS = 6  # to start with on a short record
FIRST_ROWS, SECOND_ROWS = 4000, 12_000  # the samples of a long record
RIDGES = (0.1, 0.3, 1.0, 3.0, 10.0)
SHARPNESS = (0.4, 1.2)
ITERATIONS = 20
SCORING = 5  # what a score costs, in iterations
TRAINING_SHARE = 0.2  # of a score: the held-out rows are few, and many candidates meet them
HOPELESS = 3.0  # times the best score
DIVERGED = 1e6  # an error, in spreads of the outputs
WORTHWHILE = 0.97  # a larger kind of model must cut the error to this share


class Race:
    """On a `sample` of the `whole` record. `order` and `units` are None where they are to be chosen."""

    def __init__(
        self, whole: Sample, order: int | None, units: int | None, budget: Budget, rng: np.random.Generator
    ) -> None:
        self.whole, self.order, self.units, self.budget, self.rng = whole, order, units, budget, rng
        self.sample = whole.thinned(FIRST_ROWS)
        self.linear: list[Candidate] = []
        self.pool: list[Candidate] = []
        self.tried = 0
        self._explores = True

    @property
    def is_short(self) -> bool:
        """Whether the first sample is the whole record. The rows then limit the model, and otherwise the time does."""
        return self.sample is self.whole and self._explores

    @property
    def leaders(self) -> list[Candidate]:
        """The best of each lineage, best first."""
        best: dict[int, Candidate] = {}
        for one in sorted(self.pool, key=lambda one: one.score):
            if math.isfinite(one.score):
                best.setdefault(one.lineage, one)
        return list(best.values())

    @property
    def best_linear(self) -> Candidate:
        """The simplest of those that score about the best."""
        near = min(one.score for one in self.linear) / WORTHWHILE**2
        return min((one for one in self.linear if one.score <= near), key=lambda one: (one.network.order, one.score))

    @property
    def committee(self) -> Candidate | None:
        """The linear committee's plant, unless the order is stated."""
        return None if self.order else self._ranked(self.sample.committee, self.sample)

    @property
    def least(self) -> float:
        return min((one.score for one in self.pool + self.linear), default=math.inf)

    def climb_orders(self, until: float) -> None:
        """Start from each order in turn, until two in a row bring nothing. Past the share `until`, it hurries."""
        least, idle = math.inf, 0
        for fits in self._linear_fits():
            self.linear += fits
            for attempt in range(0 if self.units == 0 else 3 if self.is_short else 1):
                if self.budget.spent < (until if attempt else 1) or not self.pool:
                    self._add(self._fresh(fits[attempt % len(fits)]))
            idle = 0 if self.least < WORTHWHILE * least else idle + 1
            least = min(least, self.least)
            if (idle >= 2 and fits[0].network.order >= 4) or self.budget.spent >= 2 * until:
                break

    def evolve(self, until: float) -> None:
        """Change the leaders at random, and keep what helps. It ends early once nothing has helped for long."""
        idle, (patience, gain) = 0, (40, 0.995) if self.is_short else (10, 0.98)
        while self.units != 0 and self.budget.spent < until and idle < patience:
            leaders, before = self.leaders or self.linear, self.least
            leaders = [one for one in leaders if one.score <= HOPELESS * leaders[0].score]
            rank = min(self.rng.geometric(0.35 if self.is_short else 0.7) - 1, len(leaders) - 1)
            self._add(self._changed(leaders[rank]), ITERATIONS if self._explores else ITERATIONS // 2)
            idle = 0 if self.least < gain * before else idle + 1

    def widen(self, until: float) -> None:
        """Go on with the first few leaders on a larger sample."""
        leaders, linear, self.pool = self.leaders[:3], self.best_linear, []
        leaders = [one for one in leaders if one.score <= HOPELESS / 2 * leaders[0].score]
        self.sample, self._explores = self.whole.thinned(SECOND_ROWS), False
        self.linear = [self.trained(self.sample.started(linear), 3)]
        for one in leaders:
            if not self.pool or self.budget.spent < until:
                self._add(self.sample.started(one), ITERATIONS // 2)

    def finished(self, candidate: Candidate, iterations: int) -> Candidate:
        """The candidate trained on every row of the record, unless it then diverges. It keeps its held-out error."""
        if self.sample is not self.whole:
            candidate = self.whole.started(candidate)
        trained = self.scored(self._descended(candidate, self.whole, iterations, whole=True), self.whole)
        return replace(trained, held_out=candidate.held_out) if math.isfinite(trained.score) else candidate

    def trained(self, candidate: Candidate, iterations: int) -> Candidate:
        return self.scored(self._descended(candidate, self.sample, iterations), self.sample)

    def scored(self, candidate: Candidate, sample: Sample) -> Candidate:
        self.budget.spend(candidate.network, FIRST_ROWS // 2, SCORING)
        return self._ranked(candidate, sample)

    def _ranked(self, candidate: Candidate, sample: Sample) -> Candidate:
        held_out, trained = sample.errors(candidate)
        charge = 1 + candidate.network.theta.size / sample.signals.readings.sum()
        score = charge * held_out ** (1 - TRAINING_SHARE) * trained**TRAINING_SHARE
        return replace(candidate, held_out=held_out, score=score if held_out < DIVERGED else math.inf)

    def _descended(self, candidate: Candidate, sample: Sample, iterations: int, *, whole: bool = False) -> Candidate:
        candidate, _, steps = candidate.descended(sample.problem(candidate.charges, whole=whole), iterations)
        self.budget.spend(candidate.network, len(sample.signals), steps + 1)
        return candidate

    def _add(self, candidate: Candidate, iterations: int = ITERATIONS) -> None:
        self.tried += 1
        iterations = self.budget.affordable(candidate.network, len(self.sample.signals), 1.0, iterations)
        self.pool.append(self.trained(candidate, iterations))

    def _linear_fits(self) -> Iterator[list[Candidate]]:
        """For each order: the subspace fit, and the best fit of the order below behind a short and a long lag.

        A nonlinearity can lead the subspace fit to spend its states on noise, and a lag is then the better start.
        """
        signals, best = self.sample.signals, None
        inputs, outputs = signals.inputs.shape[1], signals.outputs.shape[1]
        search = OrderSearch(signals, self.order, 1, True)
        top = min(self.order or max(USUAL_ORDERS, outputs + 4), search.subspace.largest_order)
        units = FIRST_UNITS if self.units is None else self.units
        problem, model = FilterProblem(signals, "simulation"), None
        for order in range(1, top + 1):
            if weight_count(order, units, inputs, outputs) > MOST_WEIGHTS:
                return
            model, found = best_of(problem, search.starts(order, model), 15), []
            if np.isfinite(model.cost):
                M = np.column_stack([model.theta[:, 1 : 1 + order + inputs], model.theta[:, 0]])
                M[:order, :order] *= 1 - 1 / len(signals)
                network = Network(M, np.zeros((0, M.shape[1])), order)
                found.append(Candidate.of(network, model.states[signals.edges[:, 0]]))
                self.budget.spend(network, len(signals), ITERATIONS)
            if best is not None and best.network.order == order - 1:
                starts = np.pad(best.starts, ((0, 0), (0, 1)))
                for swings in (1 / 8, 1 / 2):
                    pole = math.exp(-1 / max(swings * self.sample.swing, 4 * swings))
                    found.append(Candidate.of(best.network.with_input_lag(pole), starts))
            if fits := [fit for one in found if math.isfinite((fit := self.trained(one, 10)).score)]:
                fits.sort(key=lambda one: one.noise.mean())
                best = fits[0]
                if self.order in (None, order):
                    yield fits

    def _fresh(self, linear: Candidate) -> Candidate:
        units = self.units or (FEW_UNITS if self.is_short else FIRST_UNITS)
        network = linear.network.with_units(units, self._sharpness(), self.rng)
        # Units without effect are a saddle, which a strong ridge would never let them leave.
        freed = self._descended(replace(linear, network=network, ridge=RIDGES[1]), self.sample, 6)
        return replace(freed, ridge=self.rng.choice(RIDGES[1 : None if self.is_short else 3]), lineage=self.tried + 1)

    def _changed(self, parent: Candidate) -> Candidate:
        network, rng = parent.network, self.rng
        moves = ["ridge", "swap"] if network.units else []
        if self._explores or not moves:
            moves += ["fresh"] * (3 if self.is_short else 2)
        if network.units and network.theta.size < 0.8 * MOST_WEIGHTS:
            if self.units is None and network.units < MOST_UNITS:
                moves += ["units"] * (1 if self.is_short else 2)
            if self.order is None and network.order < max(USUAL_ORDERS, self.linear[-1].network.order) + 2:
                moves.append("state")
        match rng.choice(moves):
            case "fresh":
                order = network.order + rng.choice([-1, 0, 0, 1])
                return self._fresh(min(self.linear, key=lambda one: abs(one.network.order - order) + rng.random()))
            case "ridge":
                place = RIDGES.index(parent.ridge) + rng.choice([-1, 0, 1])
                return replace(parent, ridge=RIDGES[np.clip(place, 0, len(RIDGES) - 1)])
            case "units":
                return replace(
                    parent, network=network.with_units(2 if self.is_short else 3, rng.choice(SHARPNESS), rng)
                )
            case "state":
                starts, steps = np.pad(parent.starts, ((0, 0), (0, 1))), np.append(parent.steps, 0.5)
                return replace(parent, network=network.with_state(rng), starts=starts, steps=steps)
            case _:
                added = 1 if self.units or network.units == 1 else int(rng.integers(2))
                return replace(parent, network=self._pruned(parent).with_units(added, rng.choice(SHARPNESS), rng))

    def _sharpness(self) -> float:
        """Sharp units find kinks sooner, and end in a poor minimum more often."""
        return float(self.rng.choice(SHARPNESS, p=[0.5, 0.5] if self.is_short else [0.8, 0.2]))

    def _pruned(self, candidate: Candidate) -> Network:
        """The network without the unit that it misses least."""
        problem, network = self.sample.problem(np.zeros(1)), candidate.network
        table = problem.trial(network, candidate.starts).table
        smaller = [network.without_unit(unit, table) for unit in range(network.units)]
        return min(smaller, key=lambda one: problem.trial(one, candidate.starts).cost)
