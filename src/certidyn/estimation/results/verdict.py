"""Whether a model is any good, for what, and what to do next. The grade says only how its bound was obtained."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from certidyn.data.notes import Note, as_notes
from certidyn.estimation.results.assessment import TRAINING, Assessment
from certidyn.estimation.results.causes import cause_notes, objection
from certidyn.estimation.results.dynamics import Dynamics
from certidyn.estimation.results.scores import FREE_RUN, relative
from certidyn.estimation.symptoms import OVERSAMPLED
from certidyn.guarantees.certificate import Certificate
from certidyn.guarantees.checks.rules import MISSING_DYNAMICS

Level = Literal["good", "fair", "limited", "poor", "undetermined"]
SHORT_TERM = "Fit for short-term prediction only. Do not rely on its gains or on long simulations."
USABLE_ERROR = 0.5  # free-run error, as a share of the signal's standard deviation
USABLE_RADIUS = 0.25  # unit-free


@dataclass(frozen=True)
class Verdict:
    """`level` is one of these; `summary` says it in a sentence, and `findings` name problems with their cures.

    good: the data contradicts nothing and pins the model down. fair: it simulates the data well, though its form is
    not exact. limited: it serves for short-term prediction only. poor: it does not. undetermined: there is no model.
    """

    level: Level
    summary: str
    findings: tuple[str, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "findings", as_notes(self.findings))

    @property
    def usable(self) -> bool:
        """Whether the model is fit for simulation and for the design of controllers."""
        return self.level in ("good", "fair")

    def __str__(self) -> str:
        return "\n".join([f"{self.level.capitalize()}: {self.summary}", *self.findings])


def judge(certificate: Certificate, assessment: Assessment, dynamics: Dynamics | None, decimation: int) -> Verdict:
    """The verdict on a fit. `dynamics` is None for a system that is not linear."""
    causes = cause_notes(assessment, is_linear=dynamics is not None)
    if certificate.grade == "none":
        return Verdict(
            "undetermined", "Do not use this model.", (*causes, *as_notes(certificate.reasons, "undetermined"))
        )
    if summary := objection(assessment):
        return Verdict("poor", summary, tuple(causes))
    missing = any(name in MISSING_DYNAMICS for name in certificate.failed)
    free_runs = [score for score in assessment.scores if score.horizon == FREE_RUN]
    error = max((relative(score.rmse, free_runs[0].spread) for score in free_runs), default=np.inf)
    unsettled = dynamics is not None and _is_unsettled(dynamics, assessment)

    findings = causes
    if missing:
        findings.append(
            Note(
                "missing dynamics",
                "Missing dynamics: the residuals are not pure noise, so the gains and time constants may be further "
                "off than their intervals say. Try a larger model, or add the channels that disturb the plant.",
            )
        )
    if decimation > 1:
        findings.append(
            Note(
                "oversampling",
                f"Oversampling: the log is much faster than its dynamics, so each {decimation} rows were averaged.",
            )
        )
    elif assessment.swing_samples >= OVERSAMPLED and (missing or (error > USABLE_ERROR and certificate.failed)):
        findings.append(
            Note(
                "oversampling",
                f"Oversampling: the signals take about {assessment.swing_samples} samples to move, so one-step scores "
                f"flatter the model. If the free run is poor, decimate by about {assessment.swing_samples // 8}.",
            )
        )
    if assessment.cross_check is not None and not assessment.cross_check.passed:
        findings.append(
            Note(
                "frequency response",
                f"Frequency response: {assessment.cross_check.describe()} Try a larger or a nonlinear model.",
            )
        )
    if any(score.diverged for score in free_runs):
        findings.append(Note("divergence", "The free-run simulation diverges."))
    stability = "stable" if dynamics is None else dynamics.stability
    if dynamics is not None and stability == "not established" and dynamics.typical.stability == "stable":
        findings.append(Note("stability", "Stability is likely but not proven: only the large-sample bound shows it."))
    elif stability == "unstable":
        findings.append(
            Note("unstable", "Unstable: the plant has a growing pole, so it has no steady state in open loop.")
        )
    elif stability != "stable":
        findings.append(
            Note(
                "stability",
                "Stability not established: the data allows a pole that does not decay. A longer record will tell.",
            )
        )
    if unsettled:
        findings.append(
            Note(
                "short record",
                "The record is shorter than two of the slowest time constant, so the gains are extrapolated.",
            )
        )
    if dynamics is None and certificate.grade != "proven" and any(score.diverged for score in free_runs):
        return Verdict("limited", SHORT_TERM, tuple(findings))  # nothing shows that the plant itself is unstable
    settled = dynamics is None or dynamics.typical.stability != "not established"
    level, summary = _level(certificate, assessment, error, settled, missing and unsettled)
    if level == "good" and assessment.changes:
        level, summary = "fair", "Fit for cautious use: the validation log differs a little from the model."
    return Verdict(level, summary, tuple(findings))


def _level(
    certificate: Certificate, assessment: Assessment, error: float, settled: bool, misleading: bool
) -> tuple[Level, str]:
    rejected = any(check.biases and not check.passed for check in certificate.checks)
    checked = bool(certificate.checks) or error < 1e-6
    if checked and not rejected:
        blocks = [block for block in certificate.per_block if block.grade != "none"]
        if (settled and error < USABLE_ERROR) or max(block.typical_radius for block in blocks) < USABLE_RADIUS:
            return "good", "Fit for prediction, simulation and control design within the operating range."
    if checked and error < USABLE_ERROR and not misleading:
        flaw = "The model's form is not exact." if rejected else "The data is too short to pin down its slow response."
        return "fair", (
            "Fit for simulation and cautious control design within the operating range: the free-run error is "
            f"{error:.0%} of the signal's spread. {flaw}"
        )
    if not rejected:
        return (
            "limited",
            "Nothing contradicts this model, but the data is too short or too quiet to rely on it. Record more.",
        )
    ahead = [score for score in assessment.scores if score.horizon and score.data == TRAINING]
    if error < USABLE_ERROR or any(score.fit > max(score.baseline_fit, 0) for score in ahead):
        return (
            "limited",
            SHORT_TERM,
        )
    return (
        "poor",
        "It predicts no better than repeating the last value. Check the channels, or try another model.",
    )


def _is_unsettled(dynamics: Dynamics, assessment: Assessment) -> bool:
    system = dynamics.system
    return bool(system.input_size and np.abs(system.poles - 1).min() < 2 / assessment.longest)
