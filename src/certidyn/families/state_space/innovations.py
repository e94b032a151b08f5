"""From a refined state-space model to the user's units, its checks and its certificate."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from certidyn.data.arrays import Array
from certidyn.estimation.options import Options
from certidyn.families.state_space.prediction_error import FilterModel
from certidyn.families.state_space.signals import Signals
from certidyn.guarantees.approximate import Spread
from certidyn.guarantees.certificate import BEST_PREDICTOR, TRUE_SYSTEM, Certificate
from certidyn.guarantees.checks.gathering import gather
from certidyn.guarantees.checks.rules import Check, run_checks
from certidyn.guarantees.noise import Noise
from certidyn.regression.layout import CONSTANT, Layout, Term
from certidyn.regression.least_squares import solve
from certidyn.regression.statistics import Statistics

CHUNK_ROWS = 16_384
CURES = {
    "Use more lags": "Use a higher order",
    "Use more input lags": "Use a higher order, or another delay",
}


class Units:
    """The affine map from standardised coefficients to those in the log's units.

    With `own_states` the states are the measured channels, and take their units. Otherwise `origin` is added to them.
    """

    def __init__(self, signals: Signals, order: int, *, own_states: bool = False, origin: Array | float = 0.0) -> None:
        inputs = signals.inputs.shape[1]
        centre, scale = signals.centre[inputs:], signals.scale[inputs:]
        state_centre, state_scale = (centre, scale) if own_states else (np.zeros(order) + origin, np.ones(order))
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
    """The checks of a regression, on that of the outputs on the predicted state."""
    order, outputs, direct = model.order, len(names), np.array(signals.delays) == 0
    terms = [CONSTANT, *(Term("", "measured", "A", index, 1) for index in range(order))]
    terms += [Term("", "input", "B", index, 1) for index in range(len(direct))]
    layout = Layout(tuple(terms), tuple(names), np.full((outputs, len(terms)), np.nan), 1)

    def tables() -> Iterator[Array]:
        for first in range(1, len(signals), CHUNK_ROWS):
            rows = np.arange(first, min(first + CHUNK_ROWS, len(signals)))
            # Under feedback, an input without a direct term holds its own row's noise.
            inputs = np.where(direct, signals.inputs[rows], signals.inputs[rows - 1])
            yield np.hstack([model.rows[rows, : 1 + order], inputs, signals.outputs[rows]])

    statistics = Statistics.of_chunks(tables, len(terms) + outputs, True)
    if model.error < 1e-7 or statistics.count <= len(terms) + outputs:
        return ()
    evidence = gather(tables(), statistics.count, layout, statistics)
    checks = run_checks(evidence, layout, solve(statistics, layout), Noise())
    return tuple(_reworded(check) for check in checks if check.name != "sensor noise")


def _reworded(check: Check) -> Check:
    message = check.message
    for old, new in CURES.items():
        message = message.replace(old, new)
    return replace(check, message=message)


def caveats(signals: Signals, options: Options) -> list[str]:
    """Reasons, other than failed checks, why the estimate may not tend to the true system."""
    found = [options.objection] if options.objection else []
    if options.noise.input is not None and options.noise.input.any():
        found.append("The bound does not allow for the declared input noise. Fit ARX or Linear for one that does.")
    if len(signals.edges) ** 2 > len(signals):
        found.append("The runs are many and short, so estimating each one's initial state biases the fit a little.")
    return found


def iterative_certificate(
    layout: Layout,
    spread: Spread,
    scales: Array,
    checks: tuple[Check, ...],
    *,
    method: str,
    doubts: Sequence[str],
    remarks: Sequence[str] = (),
    bounded: Array | None = None,
) -> Certificate:
    """An approximate certificate, whose radius is for the `bounded` terms. `doubts` each rule out the true system."""
    failed = [check for check in checks if not check.passed]
    is_biased = bool(doubts) or any(check.biases for check in failed)
    about = "the best model of this form, which may differ from the true system" if is_biased else "the true system"
    reasons = [check.message for check in failed] + list(doubts)
    reasons += [f"The bound is a large-sample one ({method}). It is about {about}.", *remarks]
    radius = spread.radius(layout.varying if bounded is None else bounded)
    target = BEST_PREDICTOR if is_biased else TRUE_SYSTEM
    parts = (checks, layout, spread.estimate, scales, "", spread, spread)
    return Certificate("approximate", radius, spread.confidence, target, tuple(reasons), *parts)
