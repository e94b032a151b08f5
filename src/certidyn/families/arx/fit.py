"""Fit an ARX model whose lags are chosen from the data, and keep its certificate honest."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from certidyn.data.notes import Note
from certidyn.data.trajectory import Channels, Trajectory
from certidyn.estimation.feedback import fed_back_inputs
from certidyn.estimation.options import Options
from certidyn.estimation.regress import estimate_system, fit_regression, require_rows
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.scores import free_run_error
from certidyn.estimation.rows import statistics_of
from certidyn.families.arx.lag_search import LagSearch, largest_candidate
from certidyn.families.arx.structure import ARX
from certidyn.guarantees.certificate import Certificate
from certidyn.guarantees.checks.excitation import weakest_direction
from certidyn.guarantees.checks.rules import MISSING_DYNAMICS
from certidyn.guarantees.ellipsoid import EllipsoidSet
from certidyn.regression.layout import Layout
from certidyn.regression.least_squares import solve
from certidyn.regression.statistics import Statistics

WORTHWHILE = 0.95  # a larger model must cut the free-run error to this share
PENALTIES = (400, 100, 25, 2, 0.5, 0)  # per coefficient, for the rivals of BIC
NOISE_FREE = 1e-3  # residuals, as a share of the spread
NO_DIRECT_TERM = Note(
    "no direct term", "No direct term was tried: under feedback it would fit the controller. Set delay=0 to force one."
)
SAME_SAMPLE = Note(
    "same sample",
    "Data cannot tell a direct term of the plant from feedback within the same sample. For a proven bound, give the "
    "delay: 0 for a direct term, and 1 or more without.",
)
FEW_FREQUENCIES = (
    "The inputs ({}) have too few frequencies to tell the order. Use a richer input, such as random steps."
)
CHOSEN = Note("chosen", "The lags were chosen on this same data, which no theorem covers.")


def fit_arx(structure: ARX, runs: Sequence[Trajectory], options: Options) -> Result:
    """Choose what `structure` leaves open by BIC or, if that model misses dynamics, by the free-run error.

    A model that is too small has no valid bound. So a proof is made for the largest candidate, and the radius
    reaches from the chosen model to the far side of that set.
    """
    channels = runs[0].channels
    if structure.is_complete(channels):
        return fit_regression(structure, runs, options)
    notes, first_lag = [], int(channels.are_states)
    is_open = may_have_direct_term(structure, channels)
    if is_open and (runs[0].setpoints is not None or fed_back_inputs(runs)):
        first_lag = 1
        notes.append(NO_DIRECT_TERM)
    largest, is_capped = largest_candidate(structure, runs, first_lag)
    layout = largest.layout(channels)
    statistics = statistics_of(largest, layout, runs)
    require_rows(runs, statistics.count, layout.width)
    search = LagSearch(structure, largest, layout, statistics, channels)
    unproven = replace(options, objection=options.objection or CHOSEN)
    chosen = search.best(math.log(statistics.count))
    result, criterion = fit_regression(chosen, runs, unproven), "BIC"
    if result.certificate.grade == "none" or any(name in MISSING_DYNAMICS for name in result.certificate.failed):
        rivals = [search.best(penalty) for penalty in PENALTIES]
        best = _best_in_free_run([chosen, *rivals], runs)
        if best is not chosen:
            result, criterion = fit_regression(best, runs, unproven), "free-run error"
    reach = f"{largest.output_lags} output lags"
    reach += f" and inputs {layout.history} samples back" if channels.inputs else ""
    capped = " The search was capped by the number of rows." if is_capped else ""
    notes.append(Note("chosen", f"Chosen by {criterion} from up to {reach}.{capped}"))
    if is_open and (
        first_lag or any(term.kind == "input" and not term.lag for term in result.certificate.layout.terms)
    ):
        options = replace(options, objection=SAME_SAMPLE)
        result = replace(
            result, certificate=replace(result.certificate, reasons=(*result.certificate.reasons, SAME_SAMPLE))
        )
    cover = fit_regression(largest, runs, options).certificate
    if cover.grade == "proven" and result.certificate.grade != "none":
        result = replace(result, certificate=_within(result.certificate, cover))
    elif channels.inputs:
        result = _despite_dependence(result, runs, options, cover, statistics)
    return replace(result, notes=tuple(notes) + result.notes)


def may_have_direct_term(structure: ARX, channels: Channels) -> bool:
    """Whether the data must say if an input acts within its own sample."""
    return structure.delay is None and bool(channels.inputs) and not channels.are_states


def _despite_dependence(
    result: Result, runs: Sequence[Trajectory], options: Options, cover: Certificate, statistics: Statistics
) -> Result:
    """The chosen model, unless it escapes a dependence among the channels only by its choice of lags."""
    layout = cover.layout
    static = fit_regression(ARX(1, 1, 1, offset=layout.has_constant), runs, options)
    if static.certificate.grade == "none":
        return static
    weak = weakest_direction(layout, statistics, solve(statistics, layout))
    if cover.grade != "none" or weak is None:
        return result
    if _is_too_plain(result, layout, statistics):
        return _undetermined(result, FEW_FREQUENCIES.format(", ".join(runs[0].input_names)))
    if {layout.terms[index].kind for index in weak.terms} == {"input"}:
        return replace(result, notes=(Note("weak input", f"Longer models could not be tested. {weak.cure(layout)}"),))
    # Without noise, every model that is longer than the true one has dependent terms.
    if is_noise_free(result):
        return result
    if "input" not in {layout.terms[index].kind for index in weak.terms}:
        return result
    return _undetermined(result, weak.cure(layout))


def _is_too_plain(result: Result, layout: Layout, statistics: Statistics) -> bool:
    """Whether the inputs have so few frequencies that some model of the chosen size would fit any plant."""
    columns, skip = layout.positions("input"), int(layout.has_constant)
    values = np.linalg.svd(statistics.root[skip:, columns] / statistics.spread[columns], compute_uv=False)
    rank = int(np.count_nonzero(values > 1e-4 * values[0]))
    return rank < len(columns) and rank <= len(result.certificate.layout.positions("input")) + 2


def _undetermined(result: Result, cause: str) -> Result:
    certificate = result.certificate.without_bound(f"The data does not determine the model. {cause}")
    return replace(result, certificate=certificate)


def is_noise_free(result: Result) -> bool:
    """Whether a regression predicts some channel all but exactly."""
    spread = result.certificate.scales[len(result.certificate.layout.terms) :]
    return bool(np.any(result.system.noise_cov.diagonal() < (NOISE_FREE * spread) ** 2))


def _best_in_free_run(candidates: list[ARX], runs: Sequence[Trajectory]) -> ARX:
    best, least = candidates[0], math.inf
    for candidate in candidates:
        # A model that is scored on its own training rows is charged for its size.
        size = len(candidate.layout(runs[0].channels).terms) / sum(map(len, runs))
        error = free_run_error(estimate_system(candidate, runs), runs) * (1 + 4 * size)
        if error < WORTHWHILE * least:
            best, least = candidate, error
    return best


def _within(chosen: Certificate, cover: Certificate) -> Certificate:
    """The proven certificate of a larger model, about the chosen one padded with zeros."""
    assert isinstance(cover.region, EllipsoidSet) and chosen.spread is not None
    embed = np.eye(len(cover.layout.terms))[[cover.layout.terms.index(term) for term in chosen.layout.terms]]
    estimate = chosen.estimate @ embed
    region = EllipsoidSet(estimate, cover.region.pieces)
    reason = "The lags were chosen from the data, so the bound covers every model up to the largest that was searched."
    return replace(
        cover,
        estimate=estimate,
        region=region,
        radius=region.radius(cover.layout.varying),
        spread=chosen.spread.mapped(embed),
        least_excited=chosen.least_excited,
        reasons=(*cover.reasons, reason),
    )
