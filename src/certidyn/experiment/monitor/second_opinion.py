"""A bound holds for a given form. So before a stop, the form must stand against the rivals of the default fit."""

import math
from dataclasses import dataclass
from functools import cached_property

from certidyn.data.errors import InputError
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.results.result import Result
from certidyn.estimation.structure import Regression
from certidyn.experiment.monitor.tolerance import Criterion
from certidyn.selection.agreement import draws_from, share_outside
from certidyn.selection.fit import fit
from certidyn.systems.structure import Structure

MOST_OUTSIDE = 0.9  # of the rivals' draws; with more beyond a model's bound, they contradict it


@dataclass(frozen=True, eq=False)
class SecondOpinion:
    """The default fit of the rows that a monitor holds, made when first needed. `is_whole` says they are all it had."""

    run: Trajectory
    confidence: float
    is_whole: bool

    @cached_property
    def reference(self) -> Result | None:
        """None if these rows determine no model."""
        try:
            result = fit(self.run, confidence=self.confidence)
        except InputError:
            return None
        return None if result.certificate.grade == "none" else result

    @property
    def rejects_states(self) -> bool:
        """Whether the channels need more than a first-order model with no sensor noise."""
        return self.reference is not None and not is_state_model(self.reference.structure)

    @cached_property
    def disputes_states(self) -> bool:
        """Whether other forms explain the rows as well as that model, and lie outside its proof."""
        if self.reference is None or self.rejects_states or self.reference.rivals is None:
            return False
        return fit(self.run, self.reference.structure, confidence=self.confidence).certificate.grade == "proven"

    def objection(self, result: Result, criterion: Criterion, *, misses_dynamics: bool) -> str:
        """Why the rivals stand in the way of a stop on a `result` whose own bound meets the criterion; or nothing.

        A tolerance on coefficients has a meaning only within the form, and the rivals are linear. So for such a
        tolerance, or a nonlinear form, they are heard only if the checks show that the model `misses_dynamics`.
        """
        if criterion.is_about_behaviour and (misses_dynamics or result.dynamics is not None):
            is_against = not self._confirms(result, criterion, is_in_doubt=misses_dynamics)
        elif misses_dynamics and result.dynamics is not None and self.reference is not None:
            rivals = self.reference.uncertainty
            is_against = rivals is not None and share_outside(result, draws_from(rivals)) > MOST_OUTSIDE
        else:
            return ""
        if not is_against:
            return ""
        rival = f", a {self.reference.structure.describe()}," if self.reference else ""
        return (
            f"The model's own bound is met, but the default fit of these rows{rival} does not confirm it. If this "
            "lasts, use a richer model, or leave the choice to the data."
        )

    def _confirms(self, result: Result, criterion: Criterion, *, is_in_doubt: bool) -> bool:
        """Whether the model's behaviour is within the tolerance of all that the rivals allow.

        On a part of the log their own bound may be wider than the tolerance. The model must then lie within that.
        """
        if self.reference is None:
            return not is_in_doubt
        if is_state_model(result.structure) and not (self.rejects_states or self.disputes_states or is_in_doubt):
            return True
        reference = self.reference.approximate
        try:
            own = 0.0 if self.is_whole else criterion.shortfall(reference)
            if math.isinf(own):
                return not is_in_doubt
            return criterion.disagreement(result, reference) <= max(1, 2 * own)
        except InputError:
            return not is_in_doubt


def is_state_model(structure: Structure) -> bool:
    return isinstance(structure, Regression) and structure.linear_in == "states"
