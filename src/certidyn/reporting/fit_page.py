"""The report of a fit: the verdict, the evidence, the assumptions, and what it takes to repeat it."""

import hashlib
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from certidyn.data.errors import InputError
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.results.assessment import Source, ranges_of
from certidyn.estimation.results.diagnostics import at_model_rate
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.sections import Bullets, Section, Table, Text
from certidyn.estimation.results.text import number
from certidyn.estimation.screening.informative import cut_out, stretches_to_fit
from certidyn.estimation.screening.screen import screen
from certidyn.guarantees.certificate import TRUE_SYSTEM, Certificate
from certidyn.guarantees.checks.rules import FALSE_ALARM_RATE
from certidyn.reporting import plots
from certidyn.reporting.blocks import Page, pictured
from certidyn.reporting.figures.signals import Data, runs_of
from certidyn.reporting.figures.stretches import shaded_log
from certidyn.selection.check.check import check

TONES = {"good": "good", "fair": "caution", "limited": "caution", "poor": "bad", "undetermined": "bad"}
NEXT_STEPS = {
    "good": "Use the model within the operating range. For narrower intervals, record more data.",
    "fair": "Check the model on a log that it has not seen before you rely on it.",
    "limited": "Record a longer log in which the signals move more, or try another model.",
    "poor": "Check which channels are inputs and which are measured, then try another model.",
    "undetermined": "Apply the cure above, and fit again.",
}
CHECKS = {
    "sensor noise": "The measured states carry no sensor noise",
    "whiteness": "The errors cannot be predicted from their own past",
    "past inputs": "The errors cannot be predicted from past inputs",
    "slow inputs": "The errors do not follow a slow average of past inputs",
    "dropped extremes": "No readings were dropped for being extreme",
    "nonlinearity": "No nonlinear effect is left in the errors",
    "offset": "No constant offset is left in the errors",
    "drift": "The coefficients stay the same through the log",
    "changing variance": "The noise keeps its size",
    "heavy tails": "Large errors are no more common than in Gaussian noise",
    "light tails": "Extreme readings were not clipped or dropped",
    "saturation": "No measurement sticks at a limit",
    "known entries": "The coefficients given as known agree with the data",
    "missing terms": "No further effect of the states or inputs is left in the errors",
    "activation": "The activation function agrees with the data",
    "stated noise": "The errors are within the stated noise",
}
BAND_CAPTION = "Each mark is a mean over its window. The band comes from the random signs, and needs no model."
MOST_NAMES = 12


def fit_page(result: Result, data: Data, opening: Sequence[Section] = (), *, is_own_log: bool = False) -> Page:
    """`opening` comes first among the evidence. A log other than the fitted one is checked against the model."""
    source, verdict, certificate = result.source, result.verdict, result.certificate
    runs = runs_of(result, data) if data is not None or isinstance(source, Source) else []
    if result.stretches and (found := _with_stretches(result, data)):
        runs, opening, is_own_log = found[0], [*opening, found[1]], True
    printed = result.sections()
    numbers = [section for section in printed if section.code not in ("verdict", "model", "bound")]
    bound = [Section(one.code, one.headline, one.blocks) for one in printed if one.code == "bound"]
    parts = {
        "": [
            Section("model", "What the model is", lead=_description(result)),
            Section("trust", "How far to trust it", lead=_trust(certificate)),
            Section("verdict", "What to do next", [Bullets([*verdict.findings, NEXT_STEPS[verdict.level]])]),
        ],
        "Evidence": [*opening, *_agreement(result, runs), *numbers, *_figures(result, runs)],
        "Assumptions": [*bound, *_checks(certificate)],
        "Data and settings": [Section("settings", "", [Table(_settings(result, runs)), Bullets(result.notes)])],
    }
    title = textwrap.shorten(f"Model of {_listed(result.channels.measured, 3)}", 90, placeholder=" …")
    page = Page(title, printed[0].headline, TONES[verdict.level], parts)
    return page if data is None or is_own_log or _is_fitted_log(result, runs) else _judged_on(page, result, runs)


def _with_stretches(result: Result, data: Data) -> tuple[list[Trajectory], Section] | None:
    """The stretches that were fitted and a picture of them in the whole log, if that log is at hand."""
    if data is None:
        log = list(result.source.log) if isinstance(result.source, Source) else []
    else:
        log = screen(runs_of(result, data)).runs
    ranked = stretches_to_fit(log)
    if [one.times(log) for one in ranked] != result.stretches or not _is_fitted_log(result, cut_out(log, ranked)):
        return None
    caption = "Only the shaded rows were fitted. Between them, the log shows the controller and not the plant."
    return cut_out(log, ranked), pictured(shaded_log(log, ranked), "The stretches of the log", caption)


def _is_fitted_log(result: Result, runs: list[Trajectory]) -> bool:
    """A saved fit holds no rows, but the extremes of every channel tell its log from any other."""
    ranges = ranges_of([at_model_rate(result, run) for run in runs])
    return np.array_equal(list(ranges.values()), list(result.operating_range.values()))


def _judged_on(page: Page, result: Result, runs: list[Trajectory]) -> Page:
    """The page with a check of this other log first. A model that does not hold loses its old verdict and advice."""
    (_, opening), *rest = page.parts.items()
    try:
        outcome = check(result, runs)
    except InputError as error:
        sections = [Section("check", "This log was not judged", lead=str(error))]
    else:
        sections, headline = outcome.sections(), f"Check: {outcome.summary}"
        if outcome.holds:
            page = replace(page, headline=f"{headline} {page.headline}")
        else:
            page = replace(page, headline=headline, tone="bad")
            opening = [section for section in opening if section.code != "verdict"]
    remark = Section("remark", "", lead="From here on, the tables and checks are those of the log that was fitted.")
    return replace(page, parts={"": sections, "The model as it was fitted": [remark, *opening], **dict(rest)})


def _listed(names: Sequence[str], most: int = MOST_NAMES) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)


def _sample_time(result: Result) -> str:
    return f"{number(result.channels.dt)} {result.channels.time_unit}".strip()


def _fitted(result: Result) -> str:
    return "rows" if result.assessment.has_rows else "frequencies"


def _description(result: Result) -> str:
    channels, name = result.channels, result.structure.describe()
    cause = f"from {_listed(channels.inputs)}" if channels.inputs else "from the past alone"
    return (
        f"{name[:1].upper()}{name[1:]}. It predicts {_listed(channels.measured)} {cause}, and was fitted to "
        f"{result.rows:,} {_fitted(result)} with a sample time of {_sample_time(result)}."
    )


def _trust(certificate: Certificate) -> str:
    if certificate.grade == "none":
        return "There is no error bound (grade: none), so nothing says how far the numbers below are from the truth."
    confidence = f"{certificate.confidence * 100:g}% confidence"
    if certificate.grade == "proven":
        return (
            f"The error bound is proven: a theorem for this amount of data gives it with {confidence}, and no check "
            "contradicts the assumptions listed below. Intervals that are marked approximate are no guarantee."
        )
    failed = f" These checks failed: {', '.join(certificate.failed)}." * bool(certificate.failed)
    about = " It is about the best model of this form, from which the true system may differ."
    return (
        f"The error bound is approximate: it aims at {confidence} for long logs, and is no guarantee.{failed}"
        + about * (certificate.target != TRUE_SYSTEM)
    )


def _agreement(result: Result, runs: list[Trajectory]) -> Iterator[Section]:
    """How the model follows the log or, without one, the scores that were saved with it."""
    caption = "The model gets only the first measurements, and then runs on its own."
    if not result.channels.inputs and not result.certificate.blocks:
        caption = "Without inputs, a free run soon forgets its start: judge it by the band and the one-step errors."
    if runs:
        yield pictured(plots.simulation(result, runs), "Measured against simulated", caption)
    if isinstance(result.source, Source) and result.source.validation:
        figure = plots.simulation(result, result.source.validation)
        yield pictured(figure, "On the validation log", "The fit did not see these rows.")
    if not runs and result.scores and result.assessment.has_rows:
        caption = "A saved model holds its scores and none of the log's rows. Give the log to see the signals too."
        yield pictured(plots.scores(result), "How well it predicts", caption)


def _figures(result: Result, runs: list[Trajectory]) -> Iterator[Section]:
    """The figures that apply. A fit without a bound gets none that would lend its numbers weight."""
    is_bounded = result.certificate.grade != "none"
    if result.step_band is not None and result.step_band.grade == "proven":
        yield pictured(plots.step_band(result), "Proven step response", BAND_CAPTION)
    if runs and result.certificate.layout.blocks:
        yield pictured(plots.modes(result, runs), "Modes over time", "Which mode acts at each time.")
    if result.dynamics is not None and is_bounded:
        if result.channels.inputs and result.dynamics.shows_gain:
            caption = "The change in each measurement after an input rises by one unit at time 0."
            yield pictured(plots.step_response(result), "Step response", caption)
        if result.channels.inputs:
            caption = "Where the band is wide, the data says little about the plant."
            yield pictured(
                plots.frequency_response(result, None if result.lines else runs or None), "Frequency response", caption
            )
        if result.lines is not None:
            caption = "Noise differs from period to period and averages out. Distortion repeats, and does not."
            if result.lines.noise is None:
                caption = "The error holds noise and distortion together: only several periods tell them apart."
            yield pictured(plots.distortion(result), "Noise and distortion", caption)
        if len(result.channels.measured) > 1 and not result.channels.are_states and len(result.damping.value):
            yield pictured(plots.mode_shapes(result), "Mode shapes", "The output that swings most has 1.")
        caption = "Poles inside the circle decay. An interval that reaches the edge of its panel goes on beyond it."
        yield pictured(plots.poles(result), "Poles and time constants", caption)
    if runs:
        caption = "A model that has caught the dynamics leaves errors whose correlations stay mostly in the grey band."
        yield pictured(plots.residuals(result, runs), "Residuals", caption)
    if is_bounded:
        yield pictured(plots.coefficients(result), "Coefficients", "The intervals hold all at once.")
    if hasattr(result, "convergence") and result.assessment.has_rows:
        yield pictured(plots.convergence(result), "Convergence", "The solver's loss at each iteration.")


def _checks(certificate: Certificate) -> list[Section]:
    if not certificate.checks:
        return []
    rows = []
    for name in dict.fromkeys(one.name for one in certificate.checks):
        lowest = min(one.p_value for one in certificate.checks if one.name == name)
        outcome = "FAILED" if name in certificate.failed else "passed"
        rows.append([name, CHECKS.get(name, ""), outcome, "below 1e-10" if lowest < 1e-10 else number(lowest, 2)])
    remark = f"Only a very small p-value fails, so that false alarms stay near {FALSE_ALARM_RATE:.0%} in all."
    failed = [index for index, row in enumerate(rows) if row[0] in certificate.failed]
    table = Table(rows, ["check", "assumption", "outcome", "p-value"], marked=failed)
    return [Section("checks", "Checks", [table, Text(remark)])]


def _settings(result: Result, runs: list[Trajectory]) -> list[list[str]]:
    channels = result.channels
    with np.printoptions(threshold=100):
        structure = re.sub(r" at 0x[0-9a-fA-F]+", "", " ".join(repr(result.structure).split()))
    rows = [
        ["states" if channels.are_states else "outputs", _listed(channels.measured, 100)],
        ["inputs", _listed(channels.inputs, 100) or "none"],
        ["sample time", _sample_time(result) + f", {result.decimation} rows of the log" * (result.decimation > 1)],
        [f"{_fitted(result)} fitted", f"{result.rows:,}"],
        ["structure", structure],
        ["confidence", f"{result.certificate.confidence:g}"],
    ]
    if runs:
        digest = hashlib.sha256()
        for run in runs:
            digest.update(np.hstack([run.measured, run.drive]).astype("<f8").tobytes())
        size = f"{sum(map(len, runs)):,} rows in {len(runs)} run{'s' * (len(runs) > 1)}"
        rows.append(["log shown", f"{size}; the SHA-256 of its values starts {digest.hexdigest()[:16]}"])
    return rows
