"""Stepwise selection of one output's form: from the best fit so far, try each neighbour.

One criterion ranks all fits: the deviance, plus the penalty of the prior, whose part against detail is multiplied by a
dispersion. That is 1 where a form is true. Where none is, it is large, and detail no longer pays.
"""

import itertools
import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from certidyn.families.transfer_function.choices import Choices
from certidyn.families.transfer_function.form import OutputForm
from certidyn.families.transfer_function.likelihood import Likelihood, Point
from certidyn.families.transfer_function.record import OutputRecord
from certidyn.families.transfer_function.search.descent import Descent
from certidyn.families.transfer_function.search.misfit import Misfit
from certidyn.families.transfer_function.search.moves import Move, moves_from
from certidyn.families.transfer_function.search.prior import NO_PENALTY, Penalty, form_penalty, penalty
from certidyn.systems.disturbance import MOST_STATES

KEPT = 12.0  # Occam's window: how far above the best score a fit is still a rival
FOLLOWED = 2.5  # how far above the best score a fit's moves are followed too
MOST_SLOPES = 1500  # derivatives for each input, after which a search ends
PATIENCE = 120  # the same where no form is true, counted from the last large gain
LARGE_GAIN = 0.2  # in deviance for each reading
MOST_SLOPE_ROWS = 12_000_000  # derivatives times rows
MOST_STEP_ROWS = 600_000  # steps of one fit, times the rows
MOST_KEPT_ROWS = 100_000  # beyond which a fit drops its signals while others are tried
SEARCH_ITERATIONS = 30


@dataclass(eq=False)
class FormFit:
    """A form at its likeliest `point`, with the `penalty` of its prior and the `dispersion` of its search."""

    descent: Descent
    point: Point
    penalty: Penalty = NO_PENALTY
    dispersion: float = 1.0

    @property
    def score(self) -> float:
        return self.point.cost + self.penalty.total(self.dispersion)

    @property
    def form(self) -> OutputForm:
        return self.descent.likelihood.form

    @property
    def record(self) -> OutputRecord:
        return self.descent.likelihood.record

    @cached_property
    def distance(self) -> int:
        """How far the form is from what is stated."""
        return self.descent.choices.distance(self.form)

    @cached_property
    def misfit(self) -> Misfit:
        return Misfit.of(self.descent, self.with_signals().point)

    def with_signals(self) -> "FormFit":
        """The fit with the signals of its point, which a search of a long record drops."""
        return self if self.point.paths else replace(self, point=self.descent.evaluate(self.point.theta))

    @property
    def rank(self) -> tuple[int, float]:
        return self.distance, self.score


class FormSearch:
    """The best fit so far of each form that was tried."""

    def __init__(self, record: OutputRecord, choices: Choices) -> None:
        self.record, self.choices = record, choices
        self.fits: dict[OutputForm, FormFit] = {}
        self.dispersion, self._likeliest = 1.0, math.inf
        self.is_long = len(record) > MOST_KEPT_ROWS
        self.work = 0  # the derivatives that were taken
        self._fruitless = 0  # those of the walk since its last large gain
        self._moves: dict[FormFit, list[Move]] = {}
        self._tried: Counter[tuple[str, int]] = Counter()

    @property
    def ranked(self) -> list[FormFit]:
        """The fits by how near they are to what is stated, and then by their scores."""
        return sorted(self.fits.values(), key=lambda fit: fit.rank)

    @property
    def best(self) -> FormFit:
        return min(self.fits.values(), key=lambda fit: fit.rank)

    @property
    def rivals(self) -> list[FormFit]:
        """The allowed fits that the data leaves, best first."""
        allowed = [fit for fit in self.ranked if not fit.distance]
        return [fit for fit in allowed if fit.score < allowed[0].score + KEPT * self.dispersion]

    @property
    def has_stalled(self) -> bool:
        """Whether larger forms are no longer worth their cost. Where none is true, they soon only chase detail."""
        inputs, best = len(self.choices.paths), self.best
        is_spent = self.work > min(MOST_SLOPES * inputs, MOST_SLOPE_ROWS / len(self.record))
        return not best.distance and (is_spent or (self._fruitless > PATIENCE * inputs and best.misfit.is_decisive))

    def moves(self, fit: FormFit) -> list[Move]:
        """The moves from a fit that have not been followed yet."""
        if fit not in self._moves:
            self._moves[fit] = list(moves_from(fit.form, fit.point.shape, self.choices, self.record.longest))
        return self._moves[fit]

    def fit(self, move: Move, best: float = math.inf, iterations: int = SEARCH_ITERATIONS) -> FormFit | None:
        """Fit a form from a move's starts, and return the better of that and any earlier fit of it.

        A fit that shows no sign of becoming a rival to the score `best` is given up early.
        """
        likelihood, near = Likelihood(self.record, move.form), None
        for other in self.fits.values() if self.is_long else ():
            other.point = other.point.without_signals()
        started: list[tuple[Descent, Point]] = []
        for start in move.starts:
            descent = Descent(likelihood, self.choices, start)
            if (point := descent.evaluate(start.clip(*descent.bounds), near)).cost < math.inf:
                started = sorted([*started, (descent, point)], key=lambda pair: pair[1].cost)[: move.tries]
                near = started[0][1]
        window = KEPT * self.dispersion
        needed = best + window - form_penalty(self.choices, move.form, self.record).total(self.dispersion)
        iterations = min(iterations, self.choices.iterations, max(MOST_STEP_ROWS // len(self.record), 2))
        del near
        while started:  # no start is kept beside the points that follow from it
            descent, point = started.pop(0)
            if is_partial := len(move.form.paths) > 1 and move.part is not None:
                point = self._descend(descent.only(move.form.spans[move.part or 0]), point, iterations, needed)
            if not is_partial or (point.cost < needed - window / 2 and not move.is_interim):
                for steps in [1] * iterations if self.is_long else [iterations]:  # a descent holds on to its start
                    cost, point = point.cost, self._descend(descent, point, steps, needed)
                    if point.cost == cost:
                        break
            prior = penalty(self.choices, likelihood, point)
            self._keep(FormFit(descent, point, prior, self.dispersion))
        return self.fits.get(move.form)

    def adopt(self, fit: FormFit, factor: int = 1) -> None:
        """Start from a fit of another record of the same plant, whose rows each stand for `factor` of these."""
        form, shape = fit.form, fit.point.shape.copy()
        for path, span in zip(form.paths, form.spans, strict=False):
            shape[span] *= float(factor) ** np.append(np.arange(1, path.poles + 1), 1)
        if fit.descent.choices.at_rest != self.choices.at_rest and not form.paths[0].unstable:
            form = replace(form, start=self.choices.starts[0])
        starts = [shape]
        if factor > 1:
            starts.append(form.spliced(shape, -1, form.noise.slowed(shape[form.spans[-1]].tolist(), factor)))
        self.fit(Move("adopted", None, form, starts))

    def walk(self, most_noise: int = MOST_STATES) -> None:
        """Follow the moves of the best fit, and of those near it, to disturbances of at most so many states.

        Kinds of move that have been tried least go first.
        """
        while True:
            ranked, may_grow = self.ranked, not self.has_stalled
            distance, least = ranked[0].rank
            for fit in itertools.takewhile(lambda one: one.rank < (distance, least + FOLLOWED), ranked):  # noqa: B023
                moves = [one for one in self.moves(fit) if one.form.noise.zeros <= most_noise]
                if not may_grow:
                    moves = [one for one in moves if fit is ranked[0] and _is_plainer(one.form, fit.form)]
                if moves:
                    break
            else:
                return
            move = min(moves, key=lambda one: self._tried[one.name, one.part or 0])
            self._moves[fit] = [one for one in self.moves(fit) if one is not move]
            if self._is_new(move, fit, fit is ranked[0]):
                self._tried[move.name, move.part or 0] += 1
                work = self.work
                self.fit(move, math.inf if distance else least)
                self._fruitless += self.work - work

    def _keep(self, fit: FormFit) -> None:
        """The dispersion is that of the fit that would be best without one."""
        known = self.fits.get(fit.form)
        if known is not None and fit.score > known.score - 0.2:
            return
        self.fits[fit.form] = fit
        if (plain := fit.point.cost + fit.penalty.total()) < self._likeliest:
            if plain < self._likeliest - LARGE_GAIN * self.record.count:
                self._fruitless = 0
            self._likeliest, self.dispersion = plain, fit.misfit.dispersion
            for one in self.fits.values():
                one.dispersion = self.dispersion

    def _descend(self, descent: Descent, point: Point, iterations: int, needed: float) -> Point:
        found = descent.minimise(point, iterations, needed)
        self.work += (found.iterations + 1) * len(descent.free)
        return found.point

    def _is_new(self, move: Move, parent: FormFit, is_best: bool) -> bool:
        """Whether a move may find what no earlier fit of its form has found."""
        known = self.fits.get(move.form)
        if known is None or move.form == parent.form:
            return True
        may_do_as_well = move.form.size > parent.form.size or move.name == "no integrator"
        return may_do_as_well and (known.point.cost > parent.point.cost + 0.5 or (is_best and move.has_twin))


def _is_plainer(form: OutputForm, other: OutputForm) -> bool:
    """Whether a form has fewer numbers or a simpler start, or trades an integrator or a drift for a pole."""
    sums = [one.noise.sums + sum(path.integrators for path in one.paths) for one in (form, other)]
    return form.size < other.size or form.start < other.start or sums[0] < sums[1]
