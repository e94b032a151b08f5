"""Large-sample certificates for named parameters, from the model linearised at the fit."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from certidyn.data.arrays import Array
from certidyn.estimation.options import Options
from certidyn.estimation.residual_checks import check_residuals
from certidyn.guarantees.approximate import Spread
from certidyn.guarantees.certificate import Certificate
from certidyn.guarantees.checks.evidence import batch_count
from certidyn.guarantees.checks.excitation import WeakDirection
from certidyn.guarantees.checks.rules import Check
from certidyn.guarantees.noise import Noise
from certidyn.regression.solvers.curve import DEPENDENT, EXACT, LEAST_WEIGHED, CurveFit
from certidyn.regression.solvers.predictor import Linearisation
from certidyn.regression.statistics import Statistics, column_norms
from certidyn.systems.parameters import Parameter, parameter_layout

NEARLY_DEPENDENT = 0.02
NO_EFFECT = 1e-7  # of the signal's spread, when a parameter changes by its own size


def bounds_of(parameters: Sequence[Parameter]) -> tuple[Array, Array, Array]:
    """The lower and upper bounds and the typical size of each free parameter."""
    table = np.reshape([(one.value, one.low, one.high) for one in parameters if one.is_free], (-1, 3))
    value, low, high = table.T
    return low, high, np.where(value != 0, np.abs(value), np.minimum(high - low, 1))


def check_curve(fit: CurveFit, names: Sequence[str], states: Array, inputs: Array, noise: Noise) -> tuple[Check, ...]:
    """The checks on a fit's residuals, unless those are the solver's and not the data's."""
    if (fit.noise < LEAST_WEIGHED * fit.curve.spread).all():
        return ()
    return check_residuals(np.where(fit.curve.is_read, fit.residuals, np.nan), states, inputs, names, noise)


def weakest_combination(fit: CurveFit, count: int) -> tuple[WeakDirection, Array]:
    """The combination of the first `count` values that the data sees least, and their own sensitivities.

    The later values are initial conditions; what those could explain as well is taken out.
    """
    own = fit.jacobian[:, :count]
    norms, cleared = column_norms(own), own
    if len(fit.theta) > count:
        later = fit.jacobian[:, count:] / (column_norms(fit.jacobian[:, count:]) + 1e-300)
        cleared = own - later @ np.linalg.lstsq(later, own, rcond=DEPENDENT)[0]
    size = np.maximum(np.abs(fit.theta), fit.curve.typical)[:count]
    is_idle = norms * size <= NO_EFFECT * math.sqrt(len(own)) * np.min(fit.curve.spread / fit.deviations)
    _, values, directions = np.linalg.svd(Statistics.of(cleared, False).root / np.where(is_idle, np.inf, norms))
    lost = directions[values < DEPENDENT]
    weights = column_norms(lost) if len(lost) > 1 else directions[-1]
    order = np.argsort(-np.abs(weights), kind="stable")
    order = order[np.abs(weights[order]) > (0.01 if len(lost) else 0.2) * abs(weights[order[0]])]
    return WeakDirection(order.tolist(), weights[order] * np.sign(weights[order[0]]), float(values[-1])), cleared


def certify_parameters(
    fit: CurveFit,
    parameters: Sequence[Parameter],
    checks: tuple[Check, ...],
    options: Options,
    *,
    failure: str = "",
    doubt: str = "",
    misfit: Callable[[], Array] | None = None,
) -> Certificate:
    """The certificate of the free `parameters`, which are the fit's first values.

    A `failure` says why it has no bound, and a `doubt` why the bound is not about the true system. `misfit` gives
    further errors of the fit's values, as rows to be summed with standard Gaussian weights.
    """
    layout = parameter_layout(parameters)
    count = len(layout.terms)
    estimate = fit.theta[None, :count].copy()
    weak, jacobian = weakest_combination(fit, count)
    names = ", ".join(layout.labels[index] for index in weak.terms)
    scales = np.append(1 / np.maximum(np.abs(estimate[0]), 1e-3 * fit.curve.typical[:count]), 1)
    direction = weak.describe(layout)
    reasons = [failure] if failure else []
    if weak.strength < DEPENDENT:
        fault = "cannot be told apart" if len(weak.terms) > 1 else "has no effect of its own on the measurements"
        reasons.append(
            f"The data does not determine the model: {names} {fault}. Fix or merge such parameters, measure another "
            "signal, or vary the inputs more; a step test needs rows from before the step."
        )
    if reasons:
        return Certificate.unbounded(
            estimate, layout, scales, options.confidence, reasons=reasons, checks=checks, least_excited=direction
        )

    freedom = max(len(jacobian) - len(fit.theta), 1)
    sums = Linearisation.of(np.column_stack([jacobian, fit.errors]), batch_count(len(jacobian)))
    # The errors are judged no finer than the solver resolves them.
    resolution = 30 * EXACT * np.max(fit.curve.spread / fit.deviations)
    variance = sums.total[-1, -1] / freedom + resolution**2
    spread = Spread.of_parameters(estimate[0], Linearisation(sums.batches / variance), freedom, options.confidence)
    if misfit is not None:
        further = np.asarray(np.linalg.qr(misfit()[:, :count], mode="r"))[:, None]
        spread = replace(spread, deviations=np.concatenate([spread.deviations, further]))
    if weak.strength < NEARLY_DEPENDENT and len(weak.terms) > 1:
        reasons.append(f"The data can hardly tell {names} apart: they are known far better together than one by one.")
    if pinned := [label for label, is_pinned in zip(layout.labels, fit.pinned, strict=False) if is_pinned]:
        reasons.append(f"At a bound: {', '.join(pinned)}. The data asks for more room, and intervals there are rough.")
    return Certificate.approximate(
        spread,
        layout,
        scales,
        method="block jackknife at a local minimum",
        checks=checks,
        doubts=[options.objection, doubt],
        reasons=reasons,
        least_excited=direction,
    )
