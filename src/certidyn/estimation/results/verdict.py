"""Whether a model is any good, for what, and what to do next. The grade says only how its bound was obtained.

The level follows from three numbers: how far the response may be off where the inputs excited it, how the model does on
rows that it has not seen, and whether the checks reject its form.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.notes import Note, as_notes
from certidyn.estimation.results import findings
from certidyn.estimation.results.assessment import TRAINING
from certidyn.estimation.results.causes import cause_notes, objection
from certidyn.estimation.results.fitted import Fitted
from certidyn.estimation.results.footing import Footing
from certidyn.estimation.results.scores import FREE_RUN, relative

Level = Literal["good", "fair", "limited", "poor", "undetermined"]
GOOD_DOUBT, USABLE_DOUBT = 0.2, 0.65  # of the response; beyond the second, even its sign is close to open
GOOD_GAIN = 0.3  # how far an established gain may be off, as a share of it
USABLE_ERROR = 0.5  # free-run error, as a share of the signal's standard deviation
USABLE_RADIUS = 0.25  # unit-free, for a model with no response to judge
UNSEEN_EXCESS = 2.5  # of the one-step error on unseen rows, over that on the rows that were fitted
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

    @property
    def usable(self) -> bool:
        """Whether the model is fit for simulation and for the design of controllers."""
        return self.level in ("good", "fair")

    def __str__(self) -> str:
        return "\n".join([f"{self.level.capitalize()}: {self.summary}", *self.findings])


def judge(result: Fitted) -> Verdict:
    certificate, assessment = result.certificate, result.assessment
    causes = cause_notes(assessment, is_linear=result.dynamics is not None)
    if certificate.grade == "none":
        return Verdict(
            "undetermined", "Do not use this model.", (*causes, *as_notes(certificate.reasons, "undetermined"))
        )
    if summary := objection(assessment):
        return Verdict("poor", summary, tuple(causes))
    standing = Standing(result)
    level, summary, cause = standing.level()
    others = findings.of(result, standing.footing, standing.open_gains, outlasts_record=standing.outlasts_record)
    return Verdict(level, summary, (*causes, *filter(None, [cause]), *others))


@dataclass(frozen=True, eq=False)
class Standing:
    """The numbers on which a result is judged."""

    result: Fitted

    @cached_property
    def is_rejected(self) -> bool:
        return any(check.biases and not check.passed for check in self.result.certificate.checks)

    @cached_property
    def error(self) -> float:
        """The worse free-run error, on the fitted rows or on unseen ones, as a share of the signals' spread."""
        scores = [score for score in self.result.scores if score.horizon == FREE_RUN]
        return max((relative(score.rmse, scores[0].spread) for score in scores), default=np.inf)

    @cached_property
    def excess(self) -> float:
        """The one-step error on unseen rows, over that on the fitted ones; 1 where no rows could be spared."""
        errors = [score.rmse for score in self.result.scores if score.horizon == 1]
        return relative(errors[1], errors[0]) if len(errors) > 1 else 1.0

    @cached_property
    def footing(self) -> Footing | None:
        """None for a model that has no linear response to its inputs, or whose log's inputs are not known."""
        dynamics, assessment = self.result.dynamics, self.result.assessment
        if dynamics is None or assessment.spectrum is None or not assessment.spectrum.size or not assessment.scores:
            return None
        spectrum, band = assessment.spectrum, self.result.band
        if band is not None and (inside := band.holds(spectrum[:, 0] / (2 * np.pi))).any():
            spectrum = spectrum[inside]
        return Footing.of(dynamics, spectrum, assessment.scores[0].spread)

    @cached_property
    def open_gains(self) -> Array:
        """(outputs, inputs): whether an input shows an effect, and yet its gain or slope is not established."""
        if self.footing is None or self.result.dynamics is None:
            return np.zeros((0, 0), bool)
        dynamics = self.result.dynamics.typical
        with np.errstate(invalid="ignore"):
            known = [
                (np.maximum(one.high - one.value, one.value - one.low) <= GOOD_GAIN * np.abs(one.value))
                & (one.value != 0)
                for one in (dynamics.gain, dynamics.slope)
            ]
            known[0] &= np.isfinite(dynamics.gain.value)
        return np.asarray(
            self.footing.shows_effect & ~known[0] & ~known[1] & ~self._has_no_gain() & dynamics.shows_gain
        )

    @cached_property
    def outlasts_record(self) -> bool:
        """Whether a linear model that does not integrate has a time constant of over half the longest run."""
        dynamics = self.result.dynamics
        if dynamics is None or not dynamics.system.input_size or not dynamics.system.is_stable:
            return False
        return bool(np.abs(dynamics.system.poles - 1).min(initial=1) < 2 / self.result.assessment.longest)

    def level(self) -> tuple[Level, str, Note | None]:
        """The level, its summary, and below "good" its cause with the next step."""
        result, footing, error = self.result, self.footing, self.error
        is_checked = bool(result.certificate.checks) or error < 1e-4
        if footing is not None and not footing.shows_effect.any():
            return self._failing(), "No input shows an effect on the measurements.", findings.NO_EFFECT
        if result.dynamics is None and result.certificate.grade != "proven" and np.isinf(error):
            return "limited", SHORT_TERM, findings.DIVERGES  # nothing shows that the plant itself is unstable
        if not result.assessment.bounded and not (result.certificate.grade == "proven" and result.assessment.fed_back):
            return "limited", SHORT_TERM, findings.RUNS_AWAY
        # A disturbance or an unstable plant spoils a free run, however right the model is.
        holds = error < USABLE_ERROR or (not self.is_rejected and self.excess < UNSEEN_EXCESS)
        if not holds:
            cause = findings.WRONG_FORM if self.is_rejected else findings.unseen(self.excess)
            level = self._failing()
            return (
                level,
                SHORT_TERM if level == "limited" else "It predicts no better than repeating the last value.",
                cause,
            )
        if self.is_rejected and self.outlasts_record:  # a wrong form has bent its slowest pole to fit
            return "limited", SHORT_TERM, findings.WRONG_AND_SLOW
        is_sharp, is_usable = self._sharpness()
        doubt = None if footing is None else footing.doubt
        if not is_usable or not is_checked:
            return "limited", "The data is too short or too quiet to rely on this model.", findings.vague(doubt)
        scales = findings.time_scales(result)
        if is_sharp and not self.is_rejected and not result.assessment.changes:
            return (
                "good",
                f"Fit for prediction, simulation and control design within the operating range.{scales}",
                None,
            )
        known = f"its response is known to within {doubt:.0%}" if doubt else ""
        share = "under 1%" if error < 0.01 else f"{error:.0%}"
        off = f"its free-run error is {share} of the signal's spread" if error < USABLE_ERROR else ""
        summary = "Fit for simulation and cautious control design within the operating range"
        summary += f": {' and '.join(filter(None, [known, off]))}." if known or off else "."
        return (
            "fair",
            summary + scales,
            findings.INEXACT if self.is_rejected else None if is_sharp else findings.vague(doubt),
        )

    def _sharpness(self) -> tuple[bool, bool]:
        """Whether the data pins the model down well, and whether it does so at all."""
        if self.footing is not None:
            is_sharp = self.footing.doubt < GOOD_DOUBT and not self.open_gains.any()
            return is_sharp, self.footing.doubt < USABLE_DOUBT and self._knows_a_sign()
        dynamics, blocks = self.result.dynamics, self.result.certificate.per_block
        simulates = self.error < USABLE_ERROR
        is_settled = dynamics is None or dynamics.typical.stability != "not established"
        radius = max(block.typical_radius for block in blocks if block.grade != "none")
        is_sharp = (simulates and is_settled) or radius < USABLE_RADIUS
        return is_sharp, is_sharp or simulates

    def _knows_a_sign(self) -> bool:
        """Whether the data settles which way some input moves an output in the long run, if that is in question."""
        assert self.footing is not None and self.result.dynamics is not None
        dynamics = self.result.dynamics.typical
        has_sign = np.any([(one.low > 0) | (one.high < 0) for one in (dynamics.gain, dynamics.slope)], axis=0)
        return bool(np.any(self.footing.shows_effect & (has_sign | ~self.open_gains)))

    def _has_no_gain(self) -> Array:
        """Whether a pair's gain is small beside its response in the excited band, as a high-pass filter's is."""
        spectrum, dynamics = self.result.assessment.spectrum, self.result.dynamics
        assert spectrum is not None and dynamics is not None
        gain, peak = dynamics.typical.gain, np.abs(dynamics.system.frequency_response(spectrum[:, 0])).max(axis=0)
        return np.asarray(np.maximum(-gain.low, gain.high) < GOOD_GAIN * peak)

    def _failing(self) -> Level:
        ahead = [score for score in self.result.scores if score.horizon and score.data == TRAINING]
        return "limited" if any(score.fit > max(score.baseline_fit, 5) for score in ahead) else "poor"
