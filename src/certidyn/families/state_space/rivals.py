"""State-space models of each order and delay, as rivals in a contest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from certidyn.data.errors import InputError
from certidyn.data.notes import Note, with_code
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.feedback import is_closed_loop
from certidyn.estimation.options import Options
from certidyn.estimation.regress import fit_regression
from certidyn.estimation.results.result import Result
from certidyn.estimation.rivalry import DECISIVE, Rival
from certidyn.families.arx.fit import NO_DIRECT_TERM
from certidyn.families.arx.structure import ARX
from certidyn.families.state_space.fit import StateSpaceFit
from certidyn.families.state_space.order_search import SEARCH_ROWS, OrderChoice, OrderSearch
from certidyn.families.state_space.signals import Signals
from certidyn.families.state_space.structure import StateSpace
from certidyn.guarantees.noise import Noise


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

    def simulator(self) -> Rival:
        """The fit of the free-run error at the stated order, or else the lowest, behind the better of the delays."""
        searches = list(self._searches)
        is_open = self.structure.delay is None and self.structure.focus is None
        if is_open and not (self._is_closed_loop or self.runs[0].channels.are_states):
            searches[-1] = self._search((0,) * len(self.runs[0].input_names))  # averaged rows have a direct term
        best = min((search.simulator() for search in searches), key=lambda choice: choice.model.error)
        if not np.isfinite(best.model.cost):
            raise InputError("No stable state-space model was found for this log. Fit ARX instead.")
        return next(self._rivals([best]))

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
            structure = self.structure
            signals = Signals.of(self.runs, delays, structure.offset)
            search = OrderSearch(signals, structure.order, self.lowest_order, structure.stable, structure.drift)
            self._by_delays[delays] = search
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
                is_changing=partial(_is_changing, choice),
                bound=fit.uncertainty,
            )

    def _result(self, fit: StateSpaceFit, notes: tuple[Note, ...]) -> Result:
        return fit.result(notes, self.pilot.certificate.reasons if self.is_undetermined else ())


def _is_changing(choice: OrderChoice) -> bool:
    """Whether the parts of the record call for different models, by Chow's test."""
    problem = choice.problem.on(choice.problem.signals.sample(SEARCH_ROWS))
    return problem.linearise(problem.adopt(choice.model), 4).drift() < DECISIVE
