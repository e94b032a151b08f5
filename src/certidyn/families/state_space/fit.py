"""Fit a `StateSpace` model: choose its delays, order and focus, and bound its error."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.notes import Note, with_code
from certidyn.data.trajectory import Channels, Trajectory
from certidyn.estimation.options import Options
from certidyn.estimation.regress import fit_regression
from certidyn.estimation.results.assessment import Source
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.sections import Section, Text
from certidyn.estimation.symptoms import fed_back_inputs
from certidyn.families.arx.fit import NO_DIRECT_TERM, fit_arx, free_run_error
from certidyn.families.arx.structure import ARX
from certidyn.families.state_space.drift import DriftProblem, DriftSearch
from certidyn.families.state_space.innovations import Units, caveats, check_innovations
from certidyn.families.state_space.order_allowance import order_allowance
from certidyn.families.state_space.order_search import (
    MOST_PARAMETERS,
    SEARCH_ROWS,
    WORTHWHILE,
    OrderChoice,
    OrderSearch,
    best_of,
    warmup_rows,
)
from certidyn.families.state_space.prediction_error import FilterModel, FilterProblem
from certidyn.families.state_space.signals import Signals
from certidyn.families.state_space.structure import Focus, StateSpace, shifts
from certidyn.guarantees.approximate import Spread
from certidyn.guarantees.certificate import Certificate
from certidyn.guarantees.checks.evidence import batch_count
from certidyn.guarantees.checks.rules import Check
from certidyn.guarantees.noise import Noise
from certidyn.systems.linear_system import LinearSystem

PRIOR_WIDTH = 4  # the variance of the initial state's prior, over that of the states in the data
DRIFT_REACH = 10  # in standard deviations of an output
# Under feedback, the free-run error is minimised only on this evidence against the predictor, and only if so
# little is left unexplained that the bias is small.
DECISIVE, MOST_UNEXPLAINED = 1e-4, 0.3
ORDER_GAIN = 0.9  # an order above that of AIC must cut the free-run error to this share
DELAY_CHARGE = 4  # in parameters
BASIS = Note(
    "basis",
    "The coefficients and the radius depend on the choice of state basis, and take the order as right. Gains, poles "
    "and responses do not depend on the basis: use their intervals.",
)
SURPLUS = Note(
    "undetermined",
    "The data does not determine a model of this order: a state is not excited or not seen. Use a lower order.",
)


@dataclass(frozen=True, eq=False, repr=False)
class FilterResult(Result):
    """The result for a system in innovation form. It prints the cross-check with the data's own frequency response."""

    def details(self) -> list[Section]:
        check = self.assessment.cross_check
        return [] if check is None else [Section("cross-check", "Frequency response", [Text(check.describe())])]


def parameter_count(order: int, channels: Channels) -> int:
    """The most parameters that a model of this order can have."""
    inputs, outputs = len(channels.inputs), len(channels.measured)
    return order * (inputs + 2 * outputs) + outputs * (inputs + 1)


def fit_state_space(structure: StateSpace, runs: Sequence[Trajectory], options: Options) -> Result:
    """A subspace start, refined by maximum likelihood or, where that simulates better, on the simulation error."""
    channels = runs[0].channels
    if (count := parameter_count(structure.order or 1, channels)) > MOST_PARAMETERS:
        raise InputError(
            f"This model has {count} parameters; the limit is {MOST_PARAMETERS}. Use a lower order or fewer "
            "channels, or fit ARX."
        )
    if structure.focus == "simulation" and not channels.inputs:
        raise InputError("focus='simulation' needs inputs to simulate from, and this log has none. Leave focus out.")
    needed = count // len(channels.measured) + 4 * (structure.order or 1) + 4
    Signals.of(runs, structure.delays(channels) or (1,) * len(channels.inputs), structure.offset, needed)
    pilot = fit_arx(ARX(delay=structure.delay, offset=structure.offset), runs, Options(options.confidence, Noise()))
    return Search(structure, runs, pilot).result(options)


@dataclass(frozen=True, eq=False)
class Search:
    """The search for what `structure` leaves open. `pilot` is an ARX fit, which suggests the delays."""

    structure: StateSpace
    runs: Sequence[Trajectory]
    pilot: Result
    lowest_order: int = 1

    @cached_property
    def searches(self) -> list[OrderSearch]:
        """One for the pilot's delays, and one without dead time: a response that starts slowly can look delayed."""
        channels, structure = self.runs[0].channels, self.structure
        assert isinstance(self.pilot.structure, ARX)
        found = self.pilot.structure.per_input("delay", channels) or ()
        given = structure.delays(channels)
        options = [found, tuple(min(delay, 1) for delay in found)] if given is None else [given]
        searches, kind = [], DriftSearch if structure.drift else OrderSearch
        for delays in dict.fromkeys(options):
            signals = Signals.of(self.runs, delays, structure.offset)
            searches.append(kind(signals, structure.order, self.lowest_order, structure.stable))
            if searches[-1].orders[0] > searches[-1].subspace.largest_order:
                raise InputError(
                    f"Runs of about {signals.typical_length} rows are too short for order {searches[-1].orders[0]}. "
                    "Record longer runs, use a lower order, or fit ARX."
                )
        return searches

    @cached_property
    def predictor(self) -> OrderChoice:
        """The best model by BIC. A delay would cost measured states their coordinates, so there it must earn more."""
        rows = len(self.searches[0].signals)
        charge = DELAY_CHARGE * np.log(rows) / rows * self.runs[0].channels.are_states
        choices = (search.for_prediction for search in self.searches)
        return min(choices, key=lambda choice: choice.score + charge * any(shifts(choice.problem.signals.delays)))

    @cached_property
    def checks(self) -> tuple[Check, ...]:
        return check_innovations(self.predictor.model, self.predictor.problem.signals, self.runs[0].names)

    @cached_property
    def is_closed_loop(self) -> bool:
        return self.runs[0].setpoints is not None or bool(fed_back_inputs(self.runs))

    @cached_property
    def choice(self) -> tuple[OrderChoice, str]:
        """The model, and why its focus was chosen."""
        if self.structure.focus == "simulation":
            return self._simulator(), ""
        if self.structure.focus or self.structure.drift or not self.runs[0].input_names:
            return self.predictor, ""
        problem, model = self.predictor[:2]
        problem = problem.on(problem.signals.sample(SEARCH_ROWS))
        drift = problem.linearise(problem.adopt(model), 4).drift() if np.isfinite(model.cost) else 0
        evidence = [check.p_value for check in self.checks if check.biases and not check.passed]
        if not evidence and drift > DECISIVE:
            return self.predictor, "The one-step error was minimised (maximum likelihood): no check rejects that model."
        feedback = "The one-step error was minimised: feedback would bias a fit of the free-run error."
        if self.is_closed_loop and (min([drift, *evidence]) > DECISIVE or self.runs[0].setpoints is not None):
            return self.predictor, feedback
        rival = self._simulator()
        rival_error = self.free_run_error(rival)
        if self.is_closed_loop and rival_error > MOST_UNEXPLAINED:
            return self.predictor, feedback
        best, warning = self._approximation(), ""
        error = self.free_run_error(best)
        if not model.is_stable and self.free_run_error(self.predictor) > 1 > min(error, rival_error):
            warning = " The best one-step predictor is unstable; if the plant may be, set focus='prediction'."
            if error > 1:
                best = min((search.stable_predictor for search in self.searches), key=lambda choice: choice.score)
                error = self.free_run_error(best)
        # A fit of the free-run error follows slow disturbances, which reach across folds: its optimism counts twice.
        if not rival_error < min(WORTHWHILE * error / rival.optimism, 1):
            return best, f"The one-step error was minimised: minimising the free-run error gains too little.{warning}"
        shown = f"{error:.1%}" if np.isfinite(error) else "divergence"
        return rival, (
            f"The free-run error was minimised, since the checks reject the best one-step predictor. It is "
            f"{rival_error:.1%} of the signals' spread in cross-validation, against {shown}.{warning}"
        )

    def _approximation(self) -> OrderChoice:
        """The predictor for a plant that no order describes: that of AIC, or a larger one that simulates better."""
        paths = [(search, search.larger_predictors()) for search in self.searches]
        search, (best, *larger) = min(paths, key=lambda path: path[1][0].score)
        least = self.free_run_error(best)
        for choice in larger:
            if (error := self.free_run_error(choice)) < min(ORDER_GAIN * least, 1):
                best, least = choice, error
        if best.model is search.for_prediction.model:
            return self.predictor
        best = search.completed(best)
        is_sound = ORDER_GAIN * self.free_run_error(best) < min(self.free_run_error(self.predictor), 1)
        return best if is_sound else self.predictor

    def free_run_error(self, choice: OrderChoice) -> float:
        if not np.isfinite(choice.model.cost):
            return np.inf
        system = system_of(self._filled(choice), self._filtered(choice), choice.problem.signals, self.runs[0].channels)
        return choice.optimism * free_run_error(system, self.runs)

    def _filled(self, choice: OrderChoice) -> StateSpace:
        focus: Focus = "simulation" if choice.problem.goal == "simulation" else "prediction"
        return replace(
            self.structure,
            order=choice.model.order - choice.problem.drifts(),
            delay=choice.problem.signals.delays,
            focus=focus,
        )

    def _simulator(self) -> OrderChoice:
        return min((search.for_simulation for search in self.searches), key=lambda choice: choice.score)

    @cached_property
    def _filtered_simulator(self) -> FilterModel:
        return with_gain(*self._simulator()[:2])

    def _filtered(self, choice: OrderChoice) -> FilterModel:
        """The model with a Kalman gain, which only the simulator lacks."""
        return self._filtered_simulator if choice.problem.goal == "simulation" else choice.model

    def result(self, options: Options) -> Result:
        (problem, model, _, tried, _), why = self.choice
        signals, channels, simulates = problem.signals, self.runs[0].channels, problem.goal == "simulation"
        if not np.isfinite(model.cost):
            raise InputError("No state-space model with a stable predictor was found for this log. Fit ARX instead.")
        structure = self._filled(self.choice[0])
        layout, units = structure.layout(channels), units_of(signals, model, problem.drifts())
        filtered = self._filtered(self.choice[0])
        checks = (
            self.checks if model is self.predictor.model else check_innovations(filtered, signals, channels.measured)
        )
        robust = simulates or not all(check.passed for check in checks)
        local = problem.linearise(model, batch_count(len(signals)) if robust else 1, for_bounds=True)
        estimate = np.where(np.isnan(layout.known), units.coefficients(filtered.theta), layout.known)
        freedom = max(len(signals) - len(local.score) // len(channels.measured), 1)
        doubts = caveats(signals, options)
        if simulates and self.is_closed_loop:
            doubts.append("Feedback biases a fit of the free-run error. Use focus='prediction'.")
        deviations = local.deviations(robust=robust)
        search = next(search for search in self.searches if search.signals is signals)
        if not simulates and channels.inputs and (larger := search.next_larger(model)):
            deviations = np.concatenate([deviations, [order_allowance(problem, model, larger, deviations)]])
        certificate = Certificate.approximate(
            Spread.of_deviations(estimate, units.changes(deviations), freedom, options.confidence),
            layout,
            np.append(units.terms[units.first :], units.targets),
            checks=checks,
            method="classical plus block jackknife" if robust else "maximum likelihood",
            doubts=doubts,
            remarks=[BASIS],
            bounded=np.flatnonzero([term.part in ("A", "B") for term in layout.terms]),
        )
        if self.is_undetermined:
            certificate = certificate.without_bound(*self.pilot.certificate.reasons)
        elif not local.is_determined and self.structure.order:
            certificate = certificate.without_bound(SURPLUS)
        notes = list(with_code(self.pilot.notes, NO_DIRECT_TERM.code))
        if self.structure.order is None:
            criterion = "cross-validated free-run error" if simulates else "BIC"
            if not simulates and model.order != self.predictor.model.order:
                criterion = "AIC and the free-run error"
            notes.append(Note("chosen", f"The order was chosen by {criterion} from {self.lowest_order} to {tried}."))
            if tried == structure.order != 1:
                notes.append(
                    Note("capped", "The search was capped, by the number of rows or by its limit. Try a higher order.")
                )
        refit = partial(
            _refit, structure, Units(signals, model.order, drifts=problem.drifts()).coefficients(filtered.theta)
        )
        system = system_of(structure, filtered, signals, channels)
        source = Source(tuple(self.runs), refit)
        return FilterResult(
            structure, system, certificate, channels, len(signals), source, (*notes, *filter(None, [why]))
        )

    @cached_property
    def is_undetermined(self) -> bool:
        """Whether the pilot's lack of a bound holds here too.

        It does not where only the pilot's many lags are dependent, as without noise or with a band-limited input.
        """
        if self.pilot.certificate.grade != "none":
            return False
        if self.is_closed_loop or not self.searches[0].subspace.is_richly_driven:
            return True
        static = ARX(1, 1, 1, offset=self.structure.offset)
        return fit_regression(static, self.runs, Options(0.95, Noise())).certificate.grade == "none"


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
    problem = (DriftProblem if structure.drift else FilterProblem)(
        signals, structure.focus or "prediction", structure.stable
    )
    units = Units(signals, order + problem.drifts(), drifts=problem.drifts())
    model = problem.refine(problem.start(units.standardised(coefficients)))
    if not np.isfinite(model.cost):
        raise InputError("The model cannot be refitted to these runs.")
    return system_of(structure, with_gain(problem, model), signals, channels)
