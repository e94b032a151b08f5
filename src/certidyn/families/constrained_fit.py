"""Fit dynamics under a constraint, and bound the error without trusting what the data chose."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import accumulate

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.notes import Note
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.options import Options
from certidyn.estimation.regress import fit_regression, require_rows
from certidyn.estimation.results.assessment import TRAINING, Source
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.verdict import Verdict, judge
from certidyn.estimation.rows import statistics_of, tables
from certidyn.families.constrained import Constrained
from certidyn.guarantees.certificate import Certificate
from certidyn.guarantees.ellipsoid import EllipsoidSet
from certidyn.regression.constraints import Constraint, LowRank, Sparse
from certidyn.regression.layout import Layout
from certidyn.regression.least_squares import assemble, residual_squares, target_map
from certidyn.regression.solvers.projected import TOLERANCE, solve_constrained
from certidyn.regression.statistics import Statistics
from certidyn.regression.validation import SEARCH_TOLERANCE, choose_level
from certidyn.systems.system import System

FOLD_STARTS = (0.6, 0.7, 0.8, 0.9)  # each tenth from here on is predicted from all the rows before it
FEWEST_ROWS, FEWEST_ROWS_TO_CHOOSE = 3, 10
SHIFT_WEIGHT = 1.5  # the distance to the unconstrained fit counts as this many times a standard error
USEFUL_FIT = 10  # percent, one step ahead
COVERED = "The bound does not rely on the constraint: it reaches from this model across the unconstrained model's set."


@dataclass(frozen=True, eq=False, repr=False)
class ConstrainedResult(Result):
    """A fit of `structure` under `constraint`. Where there is no bound, the verdict rests on unseen rows."""

    constraint: Constraint = field(kw_only=True)
    converged: bool = True

    @cached_property
    def verdict(self) -> Verdict:
        verdict = judge(self)
        unseen = next((score for score in self.scores if score.data != TRAINING and score.horizon == 1), None)
        if self.certificate.grade != "none" or not self.converged or unseen is None:
            return verdict
        if unseen.fit < max(USEFUL_FIT, unseen.baseline_fit):
            return verdict
        summary = f"It predicts unseen rows one step ahead with a fit of {unseen.fit:.0f}%, but has no error bound."
        return Verdict("limited", summary, verdict.findings)


def fit_constrained(structure: Constrained, runs: Sequence[Trajectory], options: Options) -> Result:
    """Least squares under the constraint, from any number of rows.

    The bound is that of the unconstrained model, so it holds whatever support or level the data chose.
    """
    bound = structure.bind(runs)
    chosen, layout, statistics, coefficients, converged = _fit(bound, runs)
    notes = [Note("constraint", f"Fitted under the constraint {chosen.constraint!r}.")]
    if structure.constraint.is_open:
        notes.append(Note("chosen", "Its level was chosen by predicting later rows from earlier ones."))
    if not converged:
        cover: list[str] = [
            Note(
                "not converged",
                "The fit has not converged. Rescale the channels to similar sizes, or tighten the constraint.",
            )
        ]
    elif statistics.count <= (needed := max(len(group.terms) for group in layout.groups)):
        cover = [
            f"No bound: {statistics.count} rows cannot confirm the constraint on {needed} terms, and terms that were "
            f"chosen on the data cannot be certified as if given. Record more than {needed} rows, or give the zeros "
            "as known entries and fit a fresh log."
        ]
    else:
        cover = []
    if cover:
        certificate = Certificate.unbounded(coefficients, layout, statistics.spread, options.confidence, reasons=cover)
    else:
        certificate = _covered(bound, runs, options, coefficients)
    system = _system(chosen, layout, statistics, coefficients, runs)
    source = Source(tuple(runs), partial(_refit, bound))
    parts_of_fit = (certificate, runs[0].channels, statistics.count, source, tuple(notes))
    return ConstrainedResult(chosen.structure, system, *parts_of_fit, constraint=chosen.constraint, converged=converged)


def _fit(structure: Constrained, runs: Sequence[Trajectory]) -> tuple[Constrained, Layout, Statistics, Array, bool]:
    layout = structure.layout(runs[0].channels)
    statistics, is_open = statistics_of(structure.structure, layout, runs), structure.constraint.is_open
    require_rows(runs, statistics.count, FEWEST_ROWS_TO_CHOOSE if is_open else FEWEST_ROWS)
    if is_open:
        structure = replace(structure, constraint=_validated(structure, layout, runs, statistics))
    return structure, layout, statistics, *_solve(statistics, layout, structure.constraint, TOLERANCE)


def _refit(structure: Constrained, runs: Sequence[Trajectory]) -> System:
    return _system(*_fit(structure, runs)[:4], runs)


def _system(
    structure: Constrained, layout: Layout, statistics: Statistics, coefficients: Array, runs: Sequence[Trajectory]
) -> System:
    used = np.mean(np.sum((coefficients != 0) & np.isnan(layout.known), axis=1))
    freedom = max(statistics.count - used, statistics.count / 2)
    return structure.system(
        layout, coefficients, residual_squares(statistics, coefficients) / freedom, runs[0].channels
    )


def _solve(statistics: Statistics, layout: Layout, constraint: Constraint, tolerance: float) -> tuple[Array, bool]:
    """The coefficients, from the triangular root, whose rows after the first are the data about its means."""
    skip, parts, converged = int(layout.has_constant), [], True
    root, size = statistics.root[skip:], len(layout.terms)
    for group in layout.groups:
        terms, targets = group.terms[skip:], target_map(layout, group.targets)
        coefficients = np.zeros((len(group.targets), len(terms)))
        if len(terms):
            # A rank or a support does not depend on units, so neither may the weight of an equation.
            units = statistics.spread[size + group.targets] if isinstance(constraint, LowRank | Sparse) else np.ones(1)
            design = root[:, terms] * (statistics.high > statistics.low if skip else np.ones(len(targets)))[terms]
            fitted = solve_constrained(
                design, root @ targets / units, constraint, centre=False, rows=statistics.count, tolerance=tolerance
            )
            coefficients, converged = fitted.coefficients * units[:, None], converged and fitted.converged
        offsets = statistics.mean @ targets - coefficients @ statistics.mean[terms]
        parts.append(np.column_stack([offsets, coefficients]) if skip else coefficients)
    return assemble(layout, parts), converged


def _validated(structure: Constrained, layout: Layout, runs: Sequence[Trajectory], whole: Statistics) -> Constraint:
    """The level that best predicts each of the last stretches from all the rows before it."""
    size, skip = len(layout.terms), int(layout.has_constant)
    edges = (np.array([0, *FOLD_STARTS, 1]) * whole.count).astype(int)
    folds, seen = [Statistics.empty(layout.width, layout.has_constant)] * (len(edges) - 1), 0
    for table in tables(structure.structure, layout, runs):
        pieces = np.split(table, np.clip(edges[1:-1] - seen, 0, len(table)))
        folds = [fold + Statistics.of(piece, layout.has_constant) for fold, piece in zip(folds, pieces, strict=True)]
        seen += len(table)
    pasts = list(accumulate(folds[:-1]))

    def error(candidate: Constraint) -> float:
        squares = sum(
            residual_squares(later, _solve(past, layout, candidate, SEARCH_TOLERANCE)[0]).diagonal()
            for past, later in zip(pasts, folds[1:], strict=True)
        )
        return float(np.sum(squares / whole.spread[size:] ** 2))

    terms = np.unique(np.concatenate([group.terms[skip:] for group in layout.groups]))
    correlations = whole.root[skip:, size:].T @ whole.root[skip:, terms] / whole.count
    return choose_level(structure.constraint.candidates(correlations, whole.spread[terms], pasts[0].count), error)[0]


def _covered(structure: Constrained, runs: Sequence[Trajectory], options: Options, coefficients: Array) -> Certificate:
    """The unconstrained model's certificate, about the constrained coefficients."""
    cover = fit_regression(structure.structure, runs, options).certificate
    spread = cover.spread
    if spread is None:
        return replace(cover, estimate=coefficients)
    if not len(spread.deviations):
        unproven = replace(options, objection=COVERED)
        spread = fit_regression(structure.structure, runs, unproven).certificate.spread or spread
    shift = SHIFT_WEIGHT * (coefficients - cover.estimate)
    spread = replace(spread, estimate=coefficients, deviations=np.concatenate([spread.deviations, shift[None]]))
    region = EllipsoidSet(coefficients, cover.region.pieces) if isinstance(cover.region, EllipsoidSet) else spread
    return replace(
        cover,
        estimate=coefficients,
        region=region,
        spread=spread,
        radius=region.radius(cover.layout.varying),
        reasons=(*cover.reasons, COVERED),
    )
