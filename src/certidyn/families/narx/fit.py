"""Fit a NARX model, with its lags, terms and focus chosen by free runs on parts of the record that were left out."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from certidyn.data.errors import InputError
from certidyn.data.notes import Note
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.options import Options
from certidyn.estimation.regress import fit_regression
from certidyn.estimation.results.assessment import Source
from certidyn.estimation.results.result import Result
from certidyn.estimation.saturation import SATURATES, saturation
from certidyn.estimation.symptoms import first_rows
from certidyn.families.narx.search import choose_narx
from certidyn.families.narx.simulation_error import refined, refit
from certidyn.families.narx.structure import NARX
from certidyn.families.narx.term_search import independent_terms
from certidyn.guarantees.approximate import Spread
from certidyn.guarantees.certificate import Certificate
from certidyn.guarantees.checks.evidence import batch_count

MOST_SEARCHED_ROWS = 100_000
CHOSEN = "The lags and terms were chosen on this same data, which no theorem covers."


def fit_narx(structure: NARX, runs: Sequence[Trajectory], options: Options) -> Result:
    """Least squares on the terms given or chosen, then refinement of the free-run error if that is the focus."""
    channels = runs[0].channels
    if structure.focus == "simulation" and not channels.inputs:
        raise InputError("focus='simulation' needs inputs to simulate from, and this log has none. Leave focus out.")
    if structure.is_complete(channels):
        return _fit(structure, runs, options)
    notes = []
    if structure.limits is None and (limits := saturation(runs)) is not None:
        structure = replace(structure, limits=limits)
        notes.append(SATURATES)
    chosen, note = choose_narx(structure, first_rows(runs, MOST_SEARCHED_ROWS))
    result = _fit(chosen, runs, replace(options, objection=options.objection or CHOSEN))
    return replace(result, notes=(*notes, note, *result.notes))


def _fit(structure: NARX, runs: Sequence[Trajectory], options: Options) -> Result:
    result = fit_regression(structure, runs, options)
    plain = result.certificate
    if plain.grade == "none":
        fewer = independent_terms(structure, runs)
        if dropped := len(plain.layout.terms) - len(fewer.layout(runs[0].channels).terms):
            reduced = _fit(fewer, runs, replace(options, objection=options.objection or CHOSEN))
            text = (
                f"{dropped} nonlinear term{'s' * (dropped > 1)} moved together with the others in this log, and had "
                "to be left out. The model holds for inputs like the logged ones, and at their levels."
            )
            return result if reduced.certificate.grade == "none" else replace(reduced, notes=(Note("collinear", text),))
    if structure.focus != "simulation" or plain.grade == "none":
        return result
    system, problem = refined(structure, runs, [])
    local = problem.linearise(problem.evaluate(system.coefficients), batch_count(problem.rows))
    freedom = max(int(problem.counts.min()) - len(problem.basis), 1)
    certificate = Certificate.approximate(
        Spread.of_deviations(system.coefficients, local.deviations(robust=True), freedom, options.confidence),
        plain.layout,
        plain.scales,
        method="classical plus block jackknife",
        doubts=[options.objection, "The free-run error was minimised, which no theorem covers."],
    )
    # The one-step residuals of a model that was fitted to simulate are not meant to be white.
    certificate = replace(certificate, checks=plain.checks)
    source = Source(tuple(runs), partial(refit, structure, system.coefficients))
    return replace(result, system=system, certificate=certificate, source=source)
