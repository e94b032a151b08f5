"""State-space models of each order, delay and focus, as rivals in a contest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from certidyn.data.errors import InputError
from certidyn.data.notes import Note, with_code
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.options import Options
from certidyn.estimation.regress import fit_regression
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.scores import free_run_error
from certidyn.estimation.rivalry import DECISIVE, Contest, Rival
from certidyn.estimation.symptoms import is_closed_loop
from certidyn.families.arx.fit import NO_DIRECT_TERM, fit_arx
from certidyn.families.arx.structure import ARX
from certidyn.families.state_space.drift import DriftSearch
from certidyn.families.state_space.fit import StateSpaceFit, parameter_count
from certidyn.families.state_space.order_search import MOST_PARAMETERS, SEARCH_ROWS, OrderChoice, OrderSearch
from certidyn.families.state_space.signals import Signals
from certidyn.families.state_space.structure import StateSpace
from certidyn.guarantees.noise import Noise

MOST_UNEXPLAINED = 0.3  # of the spread, by a fit of the free-run error under feedback, whose bias is then small


def fit_state_space(structure: StateSpace, runs: Sequence[Trajectory], options: Options) -> Result:
    """Subspace starts, refined by maximum likelihood and, where the checks reject those, on the simulation error."""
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
    search, contest = StateSpaceRivals(structure, runs, options, pilot), Contest(runs)
    contest.add(search.simulators() if structure.focus == "simulation" else search.predictors())
    if not contest.rivals:
        raise InputError("No state-space model with a stable predictor was found for this log. Fit ARX instead.")
    if structure.focus == "simulation":
        return contest.by_simulation(averages=False)
    if channels.inputs and not (structure.focus or structure.drift) and (contest.is_doubtful or search.is_changing):
        contest.add(search.simulators())
        return contest.by_simulation(averages=structure.order is None)
    return contest.by_likelihood()


@dataclass(frozen=True, eq=False)
class StateSpaceRivals:
    """The search for what `structure` leaves open. `pilot` is an ARX fit, which suggests the delays."""

    structure: StateSpace
    runs: Sequence[Trajectory]
    options: Options
    pilot: Result
    lowest_order: int = 1

    def predictors(self) -> Iterator[Rival]:
        for search in self._searches:
            yield from self._rivals(search.predictors())

    def simulators(self) -> Iterator[Rival]:
        """The fits of the free-run error, and the predictors that start from the best of them.

        Slowly sampled or averaged logs have a direct term, so in open loop one is allowed.
        """
        is_stated, channels = self.structure.focus == "simulation", self.runs[0].channels
        if self.runs[0].setpoints is not None and not is_stated:
            return
        searches = self._searches
        if self.structure.delay is None and not (is_stated or self._is_closed_loop or channels.are_states):
            searches = [
                *(one for one in searches if max(one.signals.delays) > 2),
                self._search((0,) * len(channels.inputs)),
            ]
        for search in searches:
            for rival in self._rivals(search.simulators()):
                if is_stated or not self._is_closed_loop or free_run_error(rival.system, self.runs) < MOST_UNEXPLAINED:
                    yield rival
            if not is_stated:
                yield from self._rivals(search.predictors_from_simulators())

    @cached_property
    def is_changing(self) -> bool:
        """Whether the parts of the record call for different models, by Chow's test on the best predictor."""
        choices = [choice for search in self._searches for choice in search.predictors()]
        if not choices:
            return True
        problem, model = min(choices, key=lambda choice: choice.score)[:2]
        problem = problem.on(problem.signals.sample(SEARCH_ROWS))
        return problem.linearise(problem.adopt(model), 4).drift() < DECISIVE

    @cached_property
    def is_undetermined(self) -> bool:
        """Whether the pilot's lack of a bound holds for every model.

        It does not where only the pilot's many lags are dependent, as without noise or with a band-limited input.
        """
        if self.pilot.certificate.grade != "none":
            return False
        if self._is_closed_loop or not self._searches[0].subspace.is_richly_driven:
            return True
        static = ARX(1, 1, 1, offset=self.structure.offset)
        return fit_regression(static, self.runs, Options(0.95, Noise())).certificate.grade == "none"

    @cached_property
    def _is_closed_loop(self) -> bool:
        return is_closed_loop(self.runs)

    @cached_property
    def _searches(self) -> list[OrderSearch]:
        """One for the pilot's delays, and one without dead time: a response that starts slowly can look delayed."""
        channels = self.runs[0].channels
        assert isinstance(self.pilot.structure, ARX)
        found, given = self.pilot.structure.per_input("delay", channels) or (), self.structure.delays(channels)
        options = [found, tuple(min(delay, 1) for delay in found)] if given is None else [given]
        return [self._search(delays) for delays in dict.fromkeys(options)]

    @cached_property
    def _by_delays(self) -> dict[tuple[int, ...], OrderSearch]:
        return {}

    def _search(self, delays: tuple[int, ...]) -> OrderSearch:
        if delays not in self._by_delays:
            structure, kind = self.structure, DriftSearch if self.structure.drift else OrderSearch
            signals = Signals.of(self.runs, delays, structure.offset)
            search = self._by_delays[delays] = kind(signals, structure.order, self.lowest_order, structure.stable)
            if search.allowed[0] > search.subspace.largest_order:
                raise InputError(
                    f"Runs of about {signals.typical_length} rows are too short for order {search.allowed[0]}. "
                    "Record longer runs, use a lower order, or fit ARX."
                )
        return self._by_delays[delays]

    def _rivals(self, choices: list[OrderChoice]) -> Iterator[Rival]:
        for choice in (one for one in choices if np.isfinite(one.model.cost)):
            notes = list(with_code(self.pilot.notes, NO_DIRECT_TERM.code))
            if self.structure.order is None:
                notes.append(Note("chosen", f"The order was chosen from {self.lowest_order} to {choice.tried}."))
                if choice.tried == choice.model.order > 1:
                    text = "The search was capped, by the number of rows or by its limit. Try a higher order."
                    notes.append(Note("capped", text))
            fit = StateSpaceFit(self.structure, self.runs, self.options, choice, self._is_closed_loop)
            yield Rival(
                fit.plain_system,
                choice.misfit,
                choice.size,
                partial(self._result, fit, tuple(notes)),
                shares_poles=True,
                optimism=choice.optimism,
                bound=fit.uncertainty,
            )

    def _result(self, fit: StateSpaceFit, notes: tuple[Note, ...]) -> Result:
        return fit.result(notes, self.pilot.certificate.reasons if self.is_undetermined else ())
