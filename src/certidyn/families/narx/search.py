"""Choose the lags, terms and focus of a NARX model by free runs on parts of the record that each fit leaves out."""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.notes import Note
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.feedback import fed_back_inputs
from certidyn.estimation.options import Options
from certidyn.estimation.results.assessment import split
from certidyn.estimation.results.scores import FREE_RUN, relative, score
from certidyn.estimation.rows import statistics_of
from certidyn.estimation.symptoms import first_rows
from certidyn.families.arx.fit import fit_arx, may_have_direct_term
from certidyn.families.arx.structure import ARX
from certidyn.families.narx.pools import ROWS_PER_TERM, pools_for, union
from certidyn.families.narx.simulation_error import refit
from certidyn.families.narx.structure import NARX
from certidyn.families.narx.system import NARXSystem
from certidyn.families.narx.term_search import FittedTerms, TermSearch
from certidyn.families.narx.terms import factors_of
from certidyn.families.state_space.structure import Focus
from certidyn.guarantees.noise import Noise

FOLDS = 4
SHORT_RECORD = 5000  # rows times outputs squared, up to which every fold is used
SIMULATED_ROWS = 4000  # of a longer record, for choosing terms by the free-run error
MOST_SIMULATED_LAGS, MOST_SIMULATED_TERMS = 4, 12
NEAR = 1.02  # the smallest model within this factor of the least validation error is chosen
EXPLAINED = 0.05  # with less error than this, too little noise is fed back for a direct term to fit the controller
SIZE_CHARGE = 10  # per coefficient and row: among many candidates, a large one often wins by luck


class Key(NamedTuple):
    pool: int
    focus: Focus
    size: int
    refined: bool = False


class Folds:
    """The quarters of a record, with the statistics of each for the model that holds every candidate."""

    def __init__(self, runs: Sequence[Trajectory], pools: list[NARX], one_step: bool) -> None:
        largest, self.one_step = union(pools, runs[0].channels), one_step
        layout, rest = largest.layout(runs[0].channels), list(runs)
        self.history, self.labels = layout.history, [*factors_of(layout.terms), *(largest.terms or ())]
        self.parts = []
        for fold in range(FOLDS):
            part, rest = split(rest, 1 / (FOLDS - fold))
            self.parts.append(part)
        self.statistics = [statistics_of(largest, layout, part) for part in self.parts]
        self.whole = sum(self.statistics[1:], self.statistics[0])
        self._sums = {-1: self.whole}  # of all folds but one, which every pool shares
        needed = len(pools[0].linear.layout(runs[0].channels).terms) + 2
        if (fewest := min(part.count for part in self.statistics)) < needed:
            raise InputError(
                f"Too little data to choose a NARX model: {sum(map(len, runs))} rows read. The choice compares {FOLDS} "
                f"parts of the log, which each need {needed} usable rows, and the shortest has {fewest}. A row is "
                f"usable if it and the {self.history} before it have no missing value. Record more rows, or give the "
                "lags and the degree."
            )

    def without(self, fold: int) -> list[Trajectory]:
        return [run for index, part in enumerate(self.parts) if index != fold for run in part]

    def search(self, pool: NARX, fold: int = -1) -> TermSearch:
        """A search on all folds but one."""
        if fold not in self._sums:
            first, *later = (part for index, part in enumerate(self.statistics) if index != fold)
            self._sums[fold] = sum(later, first)
        return TermSearch(pool, first_rows(self.without(fold), SIMULATED_ROWS), self._sums[fold], self.labels)

    def error(self, system: NARXSystem, fold: int) -> float:
        """The error on one fold. Every candidate is scored from the same row on."""
        scored = score(system, self.parts[fold], "", 1 if self.one_step else FREE_RUN, start=self.history)
        return math.inf if scored is None else relative(scored.rmse, self.whole.spread[len(self.labels) :])


def choose_narx(structure: NARX, runs: Sequence[Trajectory]) -> tuple[NARX, list[Array], str]:
    """The chosen structure, coefficients to refine from, and a note on the choice."""
    channels = runs[0].channels
    pilot = fit_arx(ARX(delay=structure.delay, offset=structure.offset), runs, Options(0.95, Noise()))
    assert isinstance(pilot.structure, ARX)
    found = pilot.structure.per_input("delay", channels) or ()
    # A response that starts slowly can look delayed, and a nonlinearity can look like feedback.
    delays = [found] if structure.delay is not None else [tuple(min(delay, 1) for delay in found), found]
    is_open = may_have_direct_term(structure.linear, channels)
    suspects_feedback = is_open and runs[0].setpoints is None and bool(fed_back_inputs(runs))
    pools = pools_for(structure, runs, delays + [(0,) * len(found)] * suspects_feedback)
    # Without inputs there is nothing to simulate from, and under feedback a free run is a biased judge.
    one_step = structure.focus != "simulation" and (not channels.inputs or runs[0].setpoints is not None)
    simulates = structure.focus != "prediction" and not one_step
    folds = Folds(runs, pools, one_step)
    used = range(FOLDS) if folds.whole.count * len(channels.measured) ** 2 <= SHORT_RECORD else [FOLDS - 1]
    scores: dict[Key, list[float]] = defaultdict(list)
    sizes = {}
    for fold, (index, pool) in itertools.product(used, enumerate(pools)):
        search = folds.search(pool, fold)
        spare = max(folds.whole.count // ROWS_PER_TERM - len(search.linear), 0)
        paths = [search.path("prediction", spare)]
        if simulates and (pool.output_lags or 0) * len(channels.measured) <= MOST_SIMULATED_LAGS:
            paths.append(search.path("simulation", min(spare, MOST_SIMULATED_TERMS)))
        for path in paths:
            for size, fitted, system in path:
                key = Key(index, fitted.focus or "prediction", size)
                scores[key].append(folds.error(system, fold))
                sizes[key] = system.coefficients.shape[1]
                if size >= 8 and not scores[key][-1] < 2:  # past this, larger models only diverge too
                    break
    errors = {key: _pooled(values) for key, values in scores.items() if len(values) == len(used)}
    delayed = {key: error for key, error in errors.items() if pools[key.pool].delay != 0}
    if suspects_feedback and min(delayed.values()) > EXPLAINED:
        errors = delayed

    def best_of(keys: list[Key]) -> Key:
        charged = {key: errors[key] * (1 + SIZE_CHARGE * sizes[key] / folds.whole.count) for key in keys}
        near = NEAR * min(charged.values()) + 1e-9
        return min((key for key in keys if charged[key] <= near), key=lambda key: (sizes[key], charged[key]))

    @functools.cache
    def final(key: Key) -> FittedTerms:
        return list(folds.search(pools[key.pool]).path(key.focus, key.size))[-1]

    # Only small models grew by the free-run error. The best of the others is now refined on it too.
    plain = best_of([key for key in errors if key.focus == "prediction"])
    if simulates:
        _, chosen, system = final(plain)
        refined = plain._replace(refined=True)
        trials = [folds.error(refit(chosen, system.coefficients, folds.without(fold)), fold) for fold in used]
        errors[refined], sizes[refined] = NEAR * _pooled(trials), sizes[plain]
    best = best_of([key for key in errors if structure.focus in (None, "simulation" if key.refined else key.focus)])
    _, chosen, system = final(best._replace(refined=False))
    note = Note(
        "chosen",
        f"Chosen from {len(errors)} models by the {'one-step' if one_step else 'free-run'} error on "
        f"{'each quarter of the record in turn' if len(used) > 1 else 'the last quarter of the record'}, which was "
        f"about {errors[best]:.2g} of the signals' spread.",
    )
    return replace(chosen, focus="simulation") if best.refined else chosen, [system.coefficients], note


def _pooled(errors: list[float]) -> float:
    return math.hypot(*errors) / math.sqrt(len(errors))
