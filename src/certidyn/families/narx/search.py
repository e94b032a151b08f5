"""Choose the lags, terms and focus of a NARX model by free runs on parts of the record that each fit leaves out."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from certidyn.data.errors import InputError
from certidyn.data.notes import Note
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.feedback import fed_back_inputs
from certidyn.estimation.options import Options
from certidyn.estimation.results.assessment import split
from certidyn.estimation.results.scores import FREE_RUN, relative, score
from certidyn.estimation.rows import statistics_of
from certidyn.families.arx.fit import fit_arx, may_have_direct_term
from certidyn.families.arx.structure import ARX
from certidyn.families.narx.pools import ROWS_PER_TERM, pools_for, union
from certidyn.families.narx.simulation_error import refit
from certidyn.families.narx.structure import NARX
from certidyn.families.narx.system import NARXSystem
from certidyn.families.narx.term_search import growing_models
from certidyn.families.narx.terms import factors_of
from certidyn.guarantees.noise import Noise

FOLDS = 4
SHORT_RECORD = 5000  # rows times outputs squared, up to which every fold is used
NEAR = 1.02  # the smallest model within this factor of the least validation error is chosen
EXPLAINED = 0.05  # with less error than this, too little noise is fed back for a direct term to fit the controller
SIZE_CHARGE = 10  # per coefficient and row: among many candidates, a large one often wins by luck


class Key(NamedTuple):
    pool: int
    size: int


class Folds:
    """The quarters of a record, with the statistics of each for the model that holds every candidate."""

    def __init__(self, runs: Sequence[Trajectory], pools: list[NARX], one_step: bool) -> None:
        self.channels, self.one_step = runs[0].channels, one_step
        largest = union(pools, self.channels)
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

    def models(self, pool: NARX, most: int, fold: int = -1) -> Iterator[tuple[int, NARX, NARXSystem]]:
        """The `growing_models` on all folds but one."""
        if fold not in self._sums:
            first, *later = (part for index, part in enumerate(self.statistics) if index != fold)
            self._sums[fold] = sum(later, first)
        return growing_models(pool, self.channels, self._sums[fold], self.labels, most)

    def error(self, system: NARXSystem, fold: int) -> float:
        """The error on one fold. Every candidate is scored from the same row on."""
        scored = score(system, self.parts[fold], "", 1 if self.one_step else FREE_RUN, start=self.history)
        return math.inf if scored is None else relative(scored.rmse, self.whole.spread[len(self.labels) :])


def choose_narx(structure: NARX, runs: Sequence[Trajectory]) -> tuple[NARX, str]:
    """The chosen structure, and a note on the choice."""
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
    folds = Folds(runs, pools, one_step)
    used = range(FOLDS) if folds.whole.count * len(channels.measured) ** 2 <= SHORT_RECORD else [FOLDS - 1]
    scores: dict[Key, list[float]] = defaultdict(list)
    sizes = {}
    for fold, (index, pool) in itertools.product(used, enumerate(pools)):
        spare = max(folds.whole.count // ROWS_PER_TERM - len(pool.linear.layout(channels).terms), 0)
        for size, _, system in folds.models(pool, spare, fold):
            key = Key(index, size)
            scores[key].append(folds.error(system, fold))
            sizes[key] = system.coefficients.shape[1]
            if size >= 8 and not scores[key][-1] < 2:  # past this, larger models only diverge too
                break
    errors = {key: _pooled(values) for key, values in scores.items() if len(values) == len(used)}
    delayed = {key: error for key, error in errors.items() if pools[key.pool].delay != 0}
    if suspects_feedback and min(delayed.values()) > EXPLAINED:
        errors = delayed
    charged = {key: error * (1 + SIZE_CHARGE * sizes[key] / folds.whole.count) for key, error in errors.items()}
    near = NEAR * min(charged.values()) + 1e-9
    best = min((key for key in errors if charged[key] <= near), key=lambda key: (sizes[key], charged[key]))
    *_, (_, chosen, system) = folds.models(pools[best.pool], best.size)
    error = errors[best]
    if structure.focus != "prediction" and not one_step:
        trials = [folds.error(refit(chosen, system.coefficients, folds.without(fold)), fold) for fold in used]
        if structure.focus == "simulation" or NEAR * _pooled(trials) < error:
            chosen, error = replace(chosen, focus="simulation"), _pooled(trials)
    note = Note(
        "chosen",
        f"Chosen from {len(errors)} models by the {'one-step' if one_step else 'free-run'} error on "
        f"{'each quarter of the record in turn' if len(used) > 1 else 'the last quarter of the record'}, which was "
        f"about {error:.2g} of the signals' spread.",
    )
    return chosen, note


def _pooled(errors: list[float]) -> float:
    return math.hypot(*errors) / math.sqrt(len(errors))
