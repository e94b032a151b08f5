"""Find the forms that one output's data leaves, by walking from each good fit to its neighbours."""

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
from certidyn.families.transfer_function.search.moves import Move, moves_from
from certidyn.families.transfer_function.search.prices import least_price, price
from certidyn.systems.disturbance import MOST_STATES

FOLLOWED, KEPT = 2.5, 12.0  # how far above the best score a fit's moves are followed, and a fit is still a rival
# A search ends its walks after so many derivatives: for each input, and times the rows, but at least so many. Where the
# errors stay far from white, no form is right, and a long walk would only chase detail.
MOST_SLOPES, MOST_SLOPE_ROWS, FEWEST_SLOPES = 2500, 12_000_000, 20
SLOPES_IF_COLOURED, COLOUR_LAGS, COLOURED = 700, 20, 65.0  # the last is a value of the Box-Pierce statistic
MOST_STEP_ROWS = 600_000  # steps of one fit, times the rows
MOST_KEPT_ROWS = 100_000
SEARCH_ITERATIONS = 30


@dataclass(eq=False)
class FormFit:
    """A form at its likeliest `point`. Its `score` is the deviance there and the price of the form."""

    descent: Descent
    point: Point
    score: float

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
    def is_coloured(self) -> bool:
        """Whether the errors are decisively not white."""
        errors, lags = self.point.errors, range(1, COLOUR_LAGS + 1)
        correlations = np.array([errors[lag:] @ errors[:-lag] for lag in lags]) / self.point.squares
        return bool(self.record.count * correlations @ correlations > COLOURED)

    @property
    def rank(self) -> tuple[int, float]:
        return self.distance, self.score


class FormSearch:
    """The best fit so far of each form that was tried."""

    def __init__(self, record: OutputRecord, choices: Choices) -> None:
        self.record, self.choices = record, choices
        self.fits: dict[OutputForm, FormFit] = {}
        self.work = 0  # the derivatives that were taken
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
        return [fit for fit in allowed if fit.score < allowed[0].score + KEPT]

    @property
    def is_spent(self) -> bool:
        most = min(MOST_SLOPES * len(self.choices.paths), MOST_SLOPE_ROWS / len(self.record))
        return self.work >= max(most, FEWEST_SLOPES)

    @property
    def is_in_vain(self) -> bool:
        """Whether walking on is not worth its cost."""
        return self.is_spent or (self.work > SLOPES_IF_COLOURED * len(self.choices.paths) and self.best.is_coloured)

    def moves(self, fit: FormFit) -> list[Move]:
        """The moves from a fit that have not been followed yet."""
        if fit not in self._moves:
            self._moves[fit] = list(moves_from(fit.form, fit.point.shape, self.choices, self.record.longest))
        return self._moves[fit]

    def fit(self, move: Move, hope: float = math.inf, iterations: int = SEARCH_ITERATIONS) -> FormFit | None:
        """Fit a form from a move's starts, and return the better of that and any earlier fit of it.

        A fit that shows no sign of becoming a rival to the score `hope` is given up early.
        """
        likelihood, started, near = Likelihood(self.record, move.form), [], None
        for start in move.starts:
            descent = Descent(likelihood, self.choices, start)
            if (point := descent.evaluate(start.clip(*descent.bounds), near)).cost < math.inf:
                started.append((descent, near := point))
        hope += KEPT - least_price(self.choices, move.form, self.record)
        iterations = min(iterations, self.choices.iterations, max(MOST_STEP_ROWS // len(self.record), 2))
        for descent, point in sorted(started, key=lambda pair: pair[1].cost)[: move.tries]:
            if is_partial := len(move.form.paths) > 1 and move.part is not None:
                point = self._descend(descent.only(move.form.spans[move.part or 0]), point, iterations, hope)
            if not is_partial or (point.cost < hope - KEPT / 2 and not move.is_interim):
                point = self._descend(descent, point, iterations, hope)
            score = point.cost + price(self.choices, likelihood, point)
            if move.form not in self.fits or score < self.fits[move.form].score - 0.2:
                self.fits[move.form] = FormFit(descent, point, score)
        found = self.fits.get(move.form)
        if len(self.record) > MOST_KEPT_ROWS:
            self._forget_beaten()
        return found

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
            ranked = self.ranked
            distance, least = ranked[0].rank
            near = itertools.takewhile(lambda one: one.rank < (distance, least + FOLLOWED), ranked)  # noqa: B023
            options = ((fit, [one for one in self.moves(fit) if one.form.noise.zeros <= most_noise]) for fit in near)
            fit, moves = next(((fit, moves) for fit, moves in options if moves), (ranked[0], []))
            if not moves or (self.is_in_vain and not distance):
                return
            move = min(moves, key=lambda one: self._tried[one.name, one.part or 0])
            self._moves[fit] = [one for one in self.moves(fit) if one is not move]
            if self._is_new(move, fit, fit is ranked[0]):
                self._tried[move.name, move.part or 0] += 1
                self.fit(move, math.inf if distance else least)

    def _forget_beaten(self) -> None:
        """Each fit holds several signals as long as the record."""
        for fit in self.ranked[1:]:
            if fit.rank > (self.best.distance, self.best.score + KEPT):
                del self.fits[fit.form]
                self._moves.pop(fit, None)

    def _descend(self, descent: Descent, point: Point, iterations: int, hope: float) -> Point:
        found = descent.minimise(point, iterations, hope)
        self.work += (found.iterations + 1) * len(descent.free)
        return found.point

    def _is_new(self, move: Move, parent: FormFit, is_best: bool) -> bool:
        """Whether a move may find what no earlier fit of its form has found."""
        known = self.fits.get(move.form)
        if known is None or move.form == parent.form:
            return True
        is_larger = move.form.size > parent.form.size
        return is_larger and (known.point.cost > parent.point.cost + 0.5 or (is_best and move.has_twin))
