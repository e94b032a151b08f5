"""The numbers on which a fit is judged: its errors on fitted and on unseen rows, and the intervals of its gains."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from certidyn.estimation.results.assessment import TRAINING
from certidyn.estimation.results.dynamics import Dynamics
from certidyn.estimation.results.fitted import Fitted
from certidyn.estimation.results.scores import FREE_RUN, Score, relative

# Free-run errors, as shares of the signal's standard deviation. A constant has 1.
FOLLOWS_LOG, HOLDS_UNSEEN = 0.5, 0.8
EXACT = 1e-4
UNSEEN_EXCESS = 2.5  # of the one-step error on unseen rows, over that on the rows that were fitted
# How far an interval reaches from its value, as a share of the value. A proof is some times wider than need be.
SHARP, SHARP_PROOF, ROUGH = 0.2, 0.5, 0.65
SHARP_RADIUS = 0.25  # unit-free, for a model with no response to judge
WEAK, NIL = 0.2, 0.01  # shares of its range by which an input's whole range moves an output


@dataclass(frozen=True)
class Gain:
    """The gain of the path `name`, or its slope where it integrates. `usual` is the output's range over the input's."""

    name: str
    value: float
    low: float
    high: float
    usual: float

    @property
    def has_sign(self) -> bool:
        return self.low > 0 or self.high < 0

    @property
    def is_negligible(self) -> bool:
        """Whether the whole interval is next to nothing, as for a high-pass filter or an input without effect."""
        return max(-self.low, self.high) <= (NIL if self.has_sign else WEAK) * self.usual

    def is_within(self, share: float) -> bool:
        return self.has_sign and max(self.high - self.value, self.value - self.low) <= share * abs(self.value)

    @property
    def is_sharp(self) -> bool:
        return self.is_within(SHARP)

    @property
    def is_established(self) -> bool:
        """Whether the interval keeps well away from zero, so that a controller knows which way to move."""
        return self.has_sign and min(abs(self.low), abs(self.high)) >= (1 - ROUGH) * abs(self.value)


@dataclass(frozen=True, eq=False)
class Evidence:
    """A model is usable if it `simulates`, or if its intervals can be trusted and pin it down."""

    result: Fitted

    @cached_property
    def unseen(self) -> Score | None:
        """The free run on the held-out rows or the validation log."""
        return next((one for one in self.result.scores if one.horizon == FREE_RUN and one.data != TRAINING), None)

    @cached_property
    def fitted_error(self) -> float:
        own = self.result.assessment.find(TRAINING, FREE_RUN)
        return np.inf if own is None else relative(own.rmse, own.spread)

    @cached_property
    def error(self) -> float:
        """The free run's error over the signal's spread: on unseen rows, or on the fitted ones if there are none."""
        return self.fitted_error if self.unseen is None else relative(self.unseen.rmse, self.unseen.spread)

    @cached_property
    def excess(self) -> float:
        """The one-step error on unseen rows, over that on the fitted ones; 1 where no rows could be spared."""
        errors = [score.rmse for score in self.result.scores if score.horizon == 1]
        return relative(errors[1], errors[0]) if len(errors) > 1 else 1.0

    @property
    def simulates(self) -> bool:
        return self.fitted_error < FOLLOWS_LOG and self.error < HOLDS_UNSEEN

    @property
    def predicts(self) -> bool:
        """Whether it does better some steps ahead than the mean, and than repeating the last value."""
        ahead = [score for score in self.result.scores if score.horizon and score.data == TRAINING]
        return any(score.fit > max(score.baseline_fit, 5) for score in ahead)

    @property
    def diverges(self) -> bool:
        """Whether a nonlinear model runs away, and no proof shows that the plant itself is unstable."""
        result, is_proven = self.result, self.result.certificate.grade == "proven"
        if result.system.is_corrected and result.assessment.fed_back:  # the equation itself says that it is unstable
            return False
        if result.dynamics is None and not is_proven and np.isinf([self.fitted_error, self.error]).any():
            return True
        return not result.assessment.bounded and not (is_proven and result.assessment.fed_back)

    @property
    def is_checked(self) -> bool:
        """Whether the log was long enough for the checks, or needs none."""
        return bool(self.result.certificate.checks) or max(self.fitted_error, self.error) < EXACT

    @property
    def is_rejected(self) -> bool:
        return any(check.biases and not check.passed for check in self.result.certificate.checks)

    @property
    def is_trusted(self) -> bool:
        """Whether nothing contradicts the intervals. A drift or an unstable plant spoils any model's free run."""
        return not self.is_rejected and (self.excess < UNSEEN_EXCESS or self.simulates)

    @property
    def has_response(self) -> bool:
        """Whether the model is linear and has inputs, so that it is judged by their effects."""
        return self.result.dynamics is not None and bool(self.result.channels.inputs)

    @cached_property
    def stated_gains(self) -> list[Gain]:
        """The gains with the intervals of the fit's own grade."""
        return self._gains(self.result.dynamics)

    @cached_property
    def gains(self) -> list[Gain]:
        """The same, with large-sample intervals where a proof says little."""
        dynamics = self.result.dynamics
        if dynamics is None or all(gain.is_sharp or gain.is_negligible for gain in self.stated_gains):
            return self.stated_gains
        return self._gains(dynamics.typical)

    @cached_property
    def effects(self) -> list[Gain]:
        """The gains that may matter."""
        return [gain for gain in self.gains if not gain.is_negligible]

    @property
    def wide_proofs(self) -> list[Gain]:
        """The gains whose proven interval is wide, although their large-sample one is narrow."""
        pairs = zip(self.stated_gains, self.gains, strict=True)
        return [own for own, gain in pairs if gain.is_sharp and not (gain.is_negligible or own.is_within(SHARP_PROOF))]

    @cached_property
    def doubt(self) -> float:
        """How far the frequency response may be off where it moves an output most, as a share of its size.

        It stands in for the gains where none matters or none is claimed, as for a structure that was shaken.
        """
        spectrum, dynamics = self.result.assessment.spectrum, self.result.dynamics
        if dynamics is None or spectrum is None or not spectrum.size or not self.result.scores:
            return 0.0 if self.simulates else np.inf
        if dynamics.band is not None and (inside := dynamics.band.holds(spectrum[:, 0] / (2 * np.pi))).any():
            spectrum = spectrum[inside]
        sizes, spread = np.abs(dynamics.system.frequency_response(spectrum[:, 0])), self.result.scores[0].spread
        moves = sizes * np.sqrt(spectrum[:, None, 1:]) / np.where(spread > 0, spread, np.inf)[:, None]
        line, output, column = np.unravel_index(np.argmax(moves), moves.shape)
        radius = dynamics.typical.frequency_response(spectrum[[line], 0]).radius[0, output, column]
        return float(radius / sizes[line, output, column]) if moves.any() else np.inf

    @property
    def may_respond(self) -> bool:
        """False if the intervals leave no effect of any input: a free run may also follow from its start alone."""
        return not self.has_response or bool(self.effects) or self.doubt < ROUGH

    @property
    def is_pinned(self) -> bool:
        """Whether the intervals are narrow enough to design a controller."""
        if not self.has_response:
            return self.simulates or self.is_sharp
        return any(gain.is_established for gain in self.effects) if self.effects else self.doubt < ROUGH

    @property
    def is_sharp(self) -> bool:
        """Whether the intervals are narrow for everything that matters."""
        dynamics, blocks = self.result.dynamics, self.result.certificate.per_block
        if self.effects:
            return all(gain.is_sharp for gain in self.effects) and not self.wide_proofs
        if dynamics is not None and self.has_response:
            low, high = dynamics.radius_range
            return self.doubt < SHARP and not low < 1 < high  # a mode whose damping may be nil is not known well
        if max(block.typical_radius for block in blocks if block.grade != "none") < SHARP_RADIUS:
            return True
        is_close = max(self.fitted_error, self.error) < FOLLOWS_LOG
        return is_close and (dynamics is None or dynamics.typical.stability != "not established")

    @cached_property
    def outlasts_record(self) -> bool:
        """Whether a linear model that does not integrate has a time constant of over half the longest run."""
        dynamics = self.result.dynamics
        if dynamics is None or not self.has_response or not dynamics.system.is_stable:
            return False
        return bool(np.abs(dynamics.system.poles - 1).min(initial=1) < 2 / self.result.assessment.longest)

    @property
    def is_bent(self) -> bool:
        """Whether a wrong form has bent its slowest pole to fit, so far that a gain has no bound."""
        is_unbounded = any(np.isinf([gain.low, gain.high]).any() for gain in self.effects)
        return self.is_rejected and is_unbounded and self.outlasts_record

    def _gains(self, dynamics: Dynamics | None) -> list[Gain]:
        if dynamics is None or not dynamics.shows_gain:
            return []
        channels, ranges, gains = self.result.channels, self.result.assessment.ranges, []
        for (output, column), slope in np.ndenumerate(dynamics.system.slope):
            source, target = channels.inputs[column], channels.measured[output]
            bounds, moved = dynamics.slope if slope else dynamics.gain, np.ptp(ranges[source])
            value, low, high = (float(one[output, column]) for one in (bounds.value, bounds.low, bounds.high))
            if not self.result.assessment.has_rows:
                usual = 0.0 if slope else float(self.result.scores[0].spread[output])
            else:
                usual = float(np.ptp(ranges[target]) / moved) if moved and not slope else 0.0
            gains.append(Gain(f"{source} -> {target}", value, low, high, usual))
        return gains
