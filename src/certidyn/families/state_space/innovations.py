"""From a refined state-space model to the user's units and its checks."""

from collections.abc import Sequence

import numpy as np

from certidyn.data.arrays import Array
from certidyn.estimation.options import Options
from certidyn.estimation.residual_checks import check_residuals
from certidyn.families.state_space.prediction_error import FilterModel
from certidyn.families.state_space.signals import Signals
from certidyn.guarantees.checks.rules import RULES, Check
from certidyn.guarantees.noise import Noise

CURES = {"whiteness": "Use a higher order, or add the channel that causes the disturbance."}
INNOVATION_RULES = {
    name: rule._replace(cure=CURES.get(name, rule.cure)) for name, rule in RULES.items() if name != "sensor noise"
}


class Units:
    """The affine map from standardised coefficients to those in the log's units.

    With `own_states` the states are the measured channels, and take their units. Otherwise `origin` is added to them.
    The last `drifts` states have the units of the outputs.
    """

    def __init__(
        self, signals: Signals, order: int, *, own_states: bool = False, origin: Array | float = 0.0, drifts: int = 0
    ) -> None:
        inputs = signals.inputs.shape[1]
        centre, scale = signals.centre[inputs:], signals.scale[inputs:]
        state_centre, state_scale = (centre, scale) if own_states else (np.zeros(order) + origin, np.ones(order))
        if drifts:
            state_scale[-drifts:] = scale
        self.targets, self.levels = np.append(state_scale, scale), np.append(state_centre, centre)
        self.terms = np.concatenate([[1], state_scale, signals.scale])
        self.to_standard = np.diag(1 / self.terms)
        self.to_standard[:, 0] -= np.concatenate([[0], state_centre, signals.centre[:inputs], 0 * centre]) / self.terms
        self.first, self.noise = 1 - signals.offset, np.outer(scale, scale)

    def changes(self, changes: Array) -> Array:
        return (self.targets[:, None] * changes @ self.to_standard)[..., self.first :]

    def coefficients(self, theta: Array) -> Array:
        coefficients = self.changes(theta)
        coefficients[:, 0] += self.levels
        coefficients[np.abs(coefficients[:, 0]) < 1e-14 * np.abs(self.levels), 0] = 0
        return coefficients

    def standardised(self, coefficients: Array) -> Array:
        """The inverse of `coefficients`."""
        full = np.pad(coefficients, ((0, 0), (self.first, 0)))
        full[:, 0] -= self.levels
        full[:, 0] -= full[:, 1:] @ (self.to_standard[1:, 0] * self.terms[1:])
        return np.asarray(full * self.terms / self.targets[:, None])


def check_innovations(model: FilterModel, signals: Signals, names: Sequence[str]) -> tuple[Check, ...]:
    """The checks on a predictor's errors, beside its state."""
    if model.error < 1e-7:
        return ()
    # Under feedback, an input without a direct term holds its own row's noise.
    rows = 1 + np.flatnonzero(signals.is_read[1:].all(axis=1))
    inputs = np.where(np.array(signals.delays) == 0, signals.inputs[rows], signals.inputs[rows - 1])
    errors = model.rows[rows, -len(names) :]
    predictions = signals.outputs[rows] - errors
    return check_residuals(
        errors, model.states[rows], inputs, names, Noise(), INNOVATION_RULES, predictions=predictions
    )


def caveats(signals: Signals, options: Options) -> list[str]:
    """Reasons, other than failed checks, why the estimate may not tend to the true system."""
    found = [options.objection] if options.objection else []
    if options.noise.input is not None and options.noise.input.any():
        found.append("The bound does not allow for the declared input noise. Fit ARX or Linear for one that does.")
    if len(signals.edges) ** 2 > len(signals):
        found.append("The runs are many and short, so estimating each one's initial state biases the fit a little.")
    return found
