"""Fit `StateSpace`: what it leaves open is chosen by the default's rule, among its own candidates."""

from collections.abc import Sequence

from certidyn.data.errors import InputError
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.options import Options
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.scores import free_run_error
from certidyn.estimation.rivalry import Contest
from certidyn.families.arx.structure import ARX
from certidyn.families.state_space.fit import parameter_count
from certidyn.families.state_space.order_search import MOST_PARAMETERS
from certidyn.families.state_space.rivals import StateSpaceRivals
from certidyn.families.state_space.signals import Signals
from certidyn.families.state_space.structure import StateSpace
from certidyn.selection.held_out import CLEARLY_BETTER, MOST_UNEXPLAINED, best_committee, by_held_out_error
from certidyn.selection.prospects import Prospects


def fit_state_space(structure: StateSpace, runs: Sequence[Trajectory], options: Options) -> Result:
    _require_fit(structure, runs)
    prospects = Prospects(runs, options, ARX(delay=structure.delay, offset=structure.offset))
    search, contest = StateSpaceRivals(structure, runs, options, prospects.pilot), Contest(runs)
    if structure.focus == "simulation":
        committee = None if structure.order else best_committee([], structure, prospects)
        return committee.result() if committee else search.simulator().result
    may_simulate = bool(runs[0].input_names) and not (structure.focus or structure.drift)
    takes_committee = may_simulate and structure.order is None and not search.is_undetermined
    if takes_committee and not prospects.may_be_linear and (chosen := by_held_out_error([], structure, prospects)):
        return chosen
    contest.add(search.predictors())
    if not contest.rivals:
        raise InputError("No state-space model with a stable predictor was found for this log. Fit ARX instead.")
    if not (may_simulate and contest.plainest.is_rejected):
        return contest.by_likelihood()
    if takes_committee:
        return by_held_out_error([contest.plainest], structure, prospects) or contest.by_likelihood()
    simulator = search.simulator()
    most = CLEARLY_BETTER * free_run_error(contest.plainest.system, runs)
    is_better = free_run_error(simulator.system, runs) < (
        min(most, MOST_UNEXPLAINED) if prospects.closed_loop else most
    )
    return simulator.result if is_better and runs[0].setpoints is None else contest.by_likelihood()


def _require_fit(structure: StateSpace, runs: Sequence[Trajectory]) -> None:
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
