"""Whether a model is any good, for what, and what to do next. The grade says only how its bound was obtained."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from certidyn.data.notes import as_notes
from certidyn.estimation.results import findings
from certidyn.estimation.results.assessment import VALIDATION
from certidyn.estimation.results.causes import cause_notes, objection
from certidyn.estimation.results.evidence import FOLLOWS_LOG, Evidence
from certidyn.estimation.results.fitted import Fitted
from certidyn.estimation.results.text import number

Level = Literal["good", "fair", "limited", "poor", "undetermined"]
NO_BETTER = 0.9  # a free-run error above this share of the spread is that of a constant, give or take chance
SHORT_TERM = "Fit for short-term prediction only. Do not rely on its gains or on long simulations."


@dataclass(frozen=True)
class Verdict:
    """`level` is one of these; `summary` says it in a sentence, and `findings` name problems with their cures.

    good: the data contradicts nothing and pins the model down. fair: it can be used, with margins for the stated doubt.
    limited: it serves for short-term prediction only. poor: it does not. undetermined: there is no model.
    """

    level: Level
    summary: str
    findings: tuple[str, ...]
    simulation_only: bool = False  # it is usable, but no gain is established

    @property
    def usable(self) -> bool:
        """Whether the model is fit for simulation or for the design of controllers. The summary says for which."""
        return self.level in ("good", "fair")

    @property
    def usable_for_control(self) -> bool:
        return self.usable and not self.simulation_only

    def __str__(self) -> str:
        return "\n".join([f"{self.level.capitalize()}: {self.summary}", *self.findings])


def judge(result: Fitted) -> Verdict:
    """The findings come in the order of their urgency."""
    certificate, assessment = result.certificate, result.assessment
    causes = cause_notes(assessment, is_linear=result.dynamics is not None)
    if certificate.grade == "none":
        reasons = as_notes(certificate.reasons, "undetermined")
        return Verdict("undetermined", "Do not use this model.", (*causes, *reasons, *findings.feedback(assessment)))
    if summary := objection(assessment):
        return Verdict("poor", summary, (*causes, *findings.feedback(assessment)))
    evidence = Evidence(result)
    verdict = _refusal(evidence) or _approval(evidence)
    summary = verdict.summary + _error_sentence(evidence) + (_time_scales(result) if verdict.usable else "")
    return replace(verdict, summary=summary, findings=(*causes, *verdict.findings, *findings.of(evidence)))


def _refusal(evidence: Evidence) -> Verdict | None:
    """Why the model is not usable, if it is not."""
    level: Level = "limited" if evidence.predicts else "poor"
    if evidence.diverges:
        cause = findings.DIVERGES if evidence.result.assessment.bounded else findings.RUNS_AWAY
        return Verdict("limited", SHORT_TERM, (cause,))
    is_unexplained = evidence.has_response and min(evidence.error, evidence.fitted_error) > NO_BETTER
    if is_unexplained and not (evidence.is_pinned and evidence.result.assessment.has_rows):
        return Verdict(level, "No input shows an effect on the measurements.", (findings.NO_EFFECT,))
    if not evidence.simulates and not evidence.is_trusted:
        summary = SHORT_TERM if evidence.predicts else "It predicts no better than repeating the last value."
        cause = findings.WRONG_FORM if evidence.is_rejected else findings.unseen(evidence.excess)
        return Verdict(level, summary, (cause,))
    if evidence.is_bent:
        return Verdict("limited", SHORT_TERM, (findings.WRONG_AND_SLOW,))
    if not evidence.is_checked or not (evidence.is_pinned or (evidence.simulates and evidence.may_respond)):
        return Verdict("limited", "The data is too short or too quiet to rely on this model.", (findings.VAGUE,))
    return None


def _approval(evidence: Evidence) -> Verdict:
    """What a usable model is good for."""
    result, beats_constant = evidence.result, max(evidence.error, evidence.fitted_error) < 1
    is_good = (
        evidence.is_trusted and evidence.is_sharp and not (result.assessment.changes or result.assessment.symptoms)
    )
    if is_good and beats_constant:
        return Verdict("good", "Fit for prediction, simulation and control design within the operating range.", ())
    if is_good and not result.channels.inputs:
        return Verdict("good", "Fit for prediction within the operating range.", ())
    is_unstable = result.dynamics is not None and result.dynamics.typical.stability == "unstable"
    if is_good and is_unstable:
        return Verdict("good", "Fit for prediction and control design within the operating range.", ())
    causes = [] if evidence.is_sharp or evidence.effects else [findings.VAGUE]
    if not evidence.is_pinned:
        summary = "Fit for simulation within the operating range, but its gain is open."
    elif evidence.simulates:
        summary = "Fit for simulation and cautious control design within the operating range."
    else:
        summary = "Fit for prediction and cautious control design within the operating range."
        if result.channels.inputs and evidence.error < math.inf and not is_unstable:
            causes.append(findings.DISTURBED)
    return Verdict("fair", summary, tuple(causes), simulation_only=not evidence.is_pinned)


def _error_sentence(evidence: Evidence) -> str:
    """Without inputs, a free run soon forgets its start, and its error says little."""
    error, unseen = evidence.error, evidence.unseen
    if math.isinf(error) or not (evidence.result.channels.inputs or evidence.simulates):
        return ""
    if not evidence.result.assessment.has_rows:
        return f" It differs from the measured response by {_percent(error)}."
    rows = (
        "the fitted rows" if unseen is None else "the validation log" if unseen.data == VALIDATION else "held-out rows"
    )
    sentence = f" On {rows}, its free run errs by {_percent(error)} of the signal's spread"
    if max(error, FOLLOWS_LOG) < evidence.fitted_error < math.inf:
        sentence += f", and on the fitted rows by {_percent(evidence.fitted_error)}"
    return f"{sentence}."


def _percent(share: float) -> str:
    return "under 1%" if share < 0.01 else f"{share:.0%}"


def _time_scales(result: Fitted) -> str:
    """A sentence on the lags that a linear model's record can show."""
    if result.dynamics is None or not result.assessment.has_rows:
        return ""
    dt, unit = result.channels.dt, result.channels.time_unit or ("samples" if result.channels.dt == 1 else "")
    slowest = f"{number(result.assessment.longest * dt / result.decimation / 4, 2)} {unit}".strip()
    return f" The record speaks for time scales from {number(dt, 2)} to about {slowest}."
