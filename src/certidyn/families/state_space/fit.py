"""From a state-space model that a search found to its system, its bound and its result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.notes import Note
from certidyn.data.trajectory import Channels, Trajectory
from certidyn.estimation.gaussian import Gaussian
from certidyn.estimation.options import Options
from certidyn.estimation.results.assessment import Source
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.sections import Section, Text
from certidyn.families.state_space.innovations import Units, caveats, check_innovations
from certidyn.families.state_space.order_search import (
    SEARCH_ROWS,
    OrderChoice,
    best_of,
    warmup_rows,
)
from certidyn.families.state_space.prediction_error import FilterModel, FilterProblem
from certidyn.families.state_space.signals import Signals
from certidyn.families.state_space.structure import Focus, StateSpace, shifts
from certidyn.guarantees.approximate import Spread
from certidyn.guarantees.certificate import Certificate
from certidyn.guarantees.checks.evidence import batch_count
from certidyn.regression.solvers.predictor import Linearisation
from certidyn.systems.linear_system import LinearSystem

PRIOR_WIDTH = 4  # the variance of the initial state's prior, over that of the states in the data
DRIFT_REACH = 10  # in standard deviations of an output
MOST_PROBED_ROWS = 50_000
FEWEST_BATCHES, MOST_BATCH_WORK = 10, 2e7  # a batch of the jackknife costs the cube of the parameters
RIDGES = (1, 30, 1e3, 3e4, 1e6)  # on entries of a model whose signals and states have unit size
BASIS = Note(
    "basis",
    "The coefficients and the radius depend on the choice of state basis. Gains, poles "
    "and responses do not depend on the basis: use their intervals.",
)
SURPLUS = Note(
    "undetermined",
    "The data does not determine a model of this order: a state is not excited or not seen. Use a lower order.",
)


@dataclass(frozen=True, eq=False, repr=False)
class FilterResult(Result):
    """The result for a system in innovation form. It prints the cross-check with the data's own frequency response."""

    def family_sections(self) -> list[Section]:
        check = self.assessment.cross_check
        return [] if check is None else [Section("cross-check", "Frequency response", [Text(check.describe())])]


def parameter_count(order: int, channels: Channels) -> int:
    """The most parameters that a model of this order can have."""
    inputs, outputs = len(channels.inputs), len(channels.measured)
    return order * (inputs + 2 * outputs) + outputs * (inputs + 1)


@dataclass(frozen=True, eq=False)
class StateSpaceFit:
    """One model that the search of `stated` found, from which a result or only its uncertainty is made."""

    stated: StateSpace
    runs: Sequence[Trajectory]
    options: Options
    choice: OrderChoice
    is_closed_loop: bool

    @cached_property
    def structure(self) -> StateSpace:
        problem, model = self.choice[:2]
        focus: Focus = "simulation" if problem.goal == "simulation" else "prediction"
        return replace(self.stated, order=model.order - problem.drifts, delay=problem.signals.delays, focus=focus)

    @cached_property
    def plain_system(self) -> LinearSystem:
        """The system as it was fitted. One that was fitted to simulate has no Kalman gain yet."""
        return system_of(self.structure, self.choice.model, self.choice.problem.signals, self.runs[0].channels)

    def uncertainty(self) -> Gaussian:
        channels, confidence = self.runs[0].channels, self.options.confidence
        spread = self._spread(self.choice.model, self._local(robust=True))
        return Gaussian(
            self.structure, self.structure.layout(channels), channels, self.plain_system, (spread,), confidence
        )

    def result(self, notes: tuple[Note, ...], undetermined: Sequence[str]) -> Result:
        """`undetermined` holds any reasons why the data determines no model at all."""
        (problem, model), structure, channels = self.choice[:2], self.structure, self.runs[0].channels
        signals, simulates, filtered = problem.signals, problem.goal == "simulation", with_gain(problem, model)
        layout, units = structure.layout(channels), units_of(signals, model, problem.drifts)
        checks = check_innovations(filtered, signals, channels.measured)
        robust = simulates or not all(check.passed for check in checks)
        local, doubts = self._local(robust=robust), caveats(signals, self.options)
        if simulates and self.is_closed_loop:
            doubts.append(Note("feedback", "Feedback biases a fit of the free-run error. Use focus='prediction'."))
        certificate = Certificate.approximate(
            self._spread(filtered, local),
            layout,
            np.append(units.terms[units.first :], units.targets),
            checks=checks,
            method="classical plus block jackknife" if robust else "maximum likelihood",
            doubts=doubts,
            remarks=[BASIS],
            bounded=np.flatnonzero([term.part in ("A", "B") for term in layout.terms]),
        )
        if undetermined or (self.stated.order and not local.is_determined):
            certificate = certificate.without_bound(*undetermined or [SURPLUS])
        coefficients = Units(signals, model.order, drifts=problem.drifts).coefficients(filtered.theta)
        source = Source(tuple(self.runs), partial(_refit, structure, coefficients))
        system = system_of(structure, filtered, signals, channels)
        return FilterResult(structure, system, certificate, channels, len(signals), source, notes)

    def _local(self, *, robust: bool) -> Linearisation:
        """The sums at the estimate, with a ridge where the order was chosen and has weak states to spare."""
        problem, model = self.choice[:2]
        batches = min(batch_count(len(problem.signals)), max(MOST_BATCH_WORK // self.choice.size**3, FEWEST_BATCHES))
        local = problem.linearise(model, int(batches) if robust else 1, for_bounds=True)
        if self.stated.order or len(problem.signals) > MOST_PROBED_ROWS:
            return local
        return problem.restrained(model, local, RIDGES)

    def _spread(self, filtered: FilterModel, local: Linearisation) -> Spread:
        (problem, model), channels = self.choice[:2], self.runs[0].channels
        known, units = self.structure.layout(channels).known, units_of(problem.signals, model, problem.drifts)
        estimate = np.where(np.isnan(known), units.coefficients(filtered.theta), known)
        freedom = max(len(problem.signals) - len(local.score) // len(channels.measured), 1)
        deviations = units.changes(local.deviations(robust=len(local.batches) > 1))
        return Spread.of_deviations(estimate, deviations, freedom, self.options.confidence)


def with_prior(system: LinearSystem, mean: Array, covariance: Array, warmup: int) -> LinearSystem:
    """The system with a prior for its initial state, from the states' mean and covariance in the data."""
    return system.updated(state_mean=mean, state_cov=PRIOR_WIDTH * covariance, warmup=warmup)


def with_gain(problem: FilterProblem, model: FilterModel) -> FilterModel:
    """A model that was fitted to simulate, with the Kalman gain that predicts best."""
    if problem.goal != "simulation":
        return model
    gain = FilterProblem(problem.signals, "gain")
    return gain.adopt(best_of(gain.on(gain.signals.sample(SEARCH_ROWS)), [model.theta], 30))


def units_of(signals: Signals, model: FilterModel, drifts: int = 0) -> Units:
    """Units in which the zero state is at rest under zero input, unless the plant integrates."""
    order, units = model.order, Units(signals, model.order, drifts=drifts)
    settling = np.eye(order) - model.theta[:order, 1 : 1 + order]
    if not signals.offset or np.abs(np.linalg.eigvals(settling)).min() < 0.1 / len(signals):
        return units
    return Units(signals, order, origin=-np.linalg.solve(settling, units.coefficients(model.theta)[:order, 0]))


def system_of(structure: StateSpace, model: FilterModel, signals: Signals, channels: Channels) -> LinearSystem:
    units = units_of(signals, model, structure.drift * len(channels.measured))
    coefficients, layout = units.coefficients(model.theta), structure.layout(channels)
    system = structure.system(layout, coefficients, model.covariance * units.noise, channels)
    sizes = units.targets[: model.order]
    mean, covariance = sizes * model.states.mean(axis=0) + units.levels[: model.order], np.cov((sizes * model.states).T)
    covariance = np.atleast_2d(covariance)
    if structure.drift:  # another run may be at any level
        drifts = np.arange(model.order - len(channels.measured), model.order)
        covariance[drifts, drifts] += (DRIFT_REACH * sizes[drifts]) ** 2
    return with_prior(
        system, mean, covariance, warmup_rows(model.order, signals) + max(shifts(signals.delays), default=0)
    )


def _refit(structure: StateSpace, coefficients: Array, runs: Sequence[Trajectory]) -> LinearSystem:
    """The same structure refined on other runs, from the coefficients of the fit."""
    channels, order = runs[0].channels, structure.order or 1
    needed = parameter_count(order, channels) // len(channels.measured) + order
    signals = Signals.of(runs, structure.delays(channels) or (), structure.offset, needed).sample(50_000)
    drifts = structure.drift * len(channels.measured)
    problem = FilterProblem(signals, structure.focus or "prediction", structure.stable, drifts)
    units = Units(signals, order + drifts, drifts=drifts)
    model = problem.refine(
        problem.start(units.standardised(coefficients)), 10 if len(signals) < 5000 else 3, roughly=True
    )
    if not np.isfinite(model.cost):
        raise InputError("The model cannot be refitted to these runs.")
    return system_of(structure, with_gain(problem, model), signals, channels)
