"""Large-sample certificates for named parameters, from the model linearised at the fit."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.held_table import examine
from certidyn.estimation.options import Options
from certidyn.guarantees.approximate import spread_of
from certidyn.guarantees.certificate import BEST_PREDICTOR, TRUE_SYSTEM, Certificate
from certidyn.guarantees.checks.excitation import WeakDirection
from certidyn.guarantees.checks.rules import Check, run_checks
from certidyn.regression.layout import CONSTANT, Layout
from certidyn.regression.least_squares import solve
from certidyn.regression.solvers.gauss_newton import DEPENDENT, EXACT, CurveFit, projected
from certidyn.regression.statistics import Statistics, column_norms
from certidyn.systems.lagged import lagged_terms
from certidyn.systems.parameters import Parameter, parameter_layout

NEARLY_DEPENDENT = 0.02
NO_EFFECT = 1e-7  # of the signal's spread, when a parameter changes by its own size
CHECK_RATE = 0.1  # the checks kept here have a third of all the shares
FINDINGS = {
    "whiteness": "can be predicted from their own past, so the model misses dynamics or a disturbance acts",
    "past inputs": "follow earlier inputs, so the model misses a delay or a lag",
    "nonlinearity": "follow squares, cubes or products of the signals, so the model misses a nonlinear effect",
    "known entries": "have a level or follow the signals, so the model misses a term",
    "changing variance": "change in size along the record",
    "heavy tails": "have more large values than Gaussian noise has",
    "stated noise": "are larger than the stated noise_cov allows",
}


def bounds_of(parameters: Sequence[Parameter]) -> tuple[Array, Array, Array]:
    """The lower and upper bounds and the typical size of each free parameter."""
    table = np.reshape([(one.value, one.low, one.high) for one in parameters if one.is_free], (-1, 3))
    value, low, high = table.T
    return low, high, np.where(value != 0, np.abs(value), np.minimum(high - low, 1))


def check_residuals(
    fit: CurveFit, run: Trajectory, states: Array, inputs: Array, options: Options
) -> tuple[Check, ...]:
    """The checks on a fit's residuals, given (rows, any) `states` and `inputs` that their noise cannot affect."""
    if (fit.noise < 1e3 * EXACT * fit.curve.spread).all():
        return ()
    terms = [CONSTANT, *lagged_terms("measured", ("",) * states.shape[1], [range(1, 2)] * states.shape[1])]
    terms += lagged_terms("input", run.input_names, [range(1, 2)] * len(run.input_names))
    layout = Layout(tuple(terms), run.names, np.zeros((len(run.names), len(terms))), 1)
    _, evidence = examine(layout, np.broadcast_to(1.0, len(states)), states, inputs, fit.residuals)
    return tuple(
        replace(
            check,
            name=check.name.replace("known entries", "missing terms"),
            message="" if check.passed else f"The residuals {FINDINGS[check.name]}.",
        )
        for check in run_checks(evidence, layout, [], options.noise, CHECK_RATE)
        if check.name in FINDINGS
    )


def weakest_combination(fit: CurveFit, count: int) -> tuple[WeakDirection, Array]:
    """The combination of the first `count` values that the data sees least, and their own sensitivities.

    The later values are initial conditions; what those could explain as well is taken out.
    """
    own = fit.jacobian[:, :count]
    norms, cleared = (
        column_norms(own),
        own - projected(fit.jacobian[:, count:], own) if len(fit.values) > count else own,
    )
    size = np.maximum(np.abs(fit.values), fit.curve.typical)[:count]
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
    is_biased: bool = False,
) -> Certificate:
    """The certificate of the free `parameters`, which are the fit's first values. A `failure` says why it has none."""
    layout = parameter_layout(parameters)
    count = len(layout.terms)
    estimate = fit.values[None, :count].copy()
    weak, jacobian = weakest_combination(fit, count)
    names = ", ".join(layout.labels[index] for index in weak.terms)
    scales = np.append(1 / np.maximum(np.abs(estimate[0]), 1e-3 * fit.curve.typical[:count]), 1)
    parts = (checks, layout, estimate, scales, weak.describe(layout))
    reasons = [failure] if failure else []
    if weak.strength < DEPENDENT:
        fault = "cannot be told apart" if len(weak.terms) > 1 else "has no effect of its own on the measurements"
        reasons.append(
            f"The data does not determine the model: {names} {fault}. Fix or merge such parameters, measure another "
            "signal, or vary the inputs more; a step test needs rows from before the step."
        )
    if reasons:
        return Certificate("none", math.inf, options.confidence, TRUE_SYSTEM, tuple(reasons), *parts)

    spare = len(jacobian) - count
    residuals = (fit.residuals / fit.deviations).ravel() * math.sqrt(spare / (len(jacobian) - len(fit.values)))
    # The sum is judged no finer than the solver resolves it.
    resolution = 30 * EXACT * fit.curve.spread / fit.deviations * math.sqrt(len(jacobian))
    statistics, evidence = examine(layout, jacobian, residuals)
    solutions = [
        replace(one, rounding=resolution.max(keepdims=True) / len(jacobian)) for one in solve(statistics, layout)
    ]
    spread = spread_of(layout, solutions, estimate, evidence, options.confidence)

    reasons = [check.message for check in checks if not check.passed] + [options.objection] * bool(options.objection)
    if weak.strength < NEARLY_DEPENDENT:
        reasons.append(f"The data can hardly tell {names} apart: they are known far better together than one by one.")
    if pinned := [label for label, is_pinned in zip(layout.labels, fit.pinned, strict=False) if is_pinned]:
        reasons.append(f"At a bound: {', '.join(pinned)}. The data asks for more room, and intervals there are rough.")
    is_biased |= any(check.biases and not check.passed for check in checks) or bool(options.objection)
    about = "the best model of this form, which may differ from " * is_biased
    reasons.append(
        f"The bound is a large-sample one (block jackknife) at a local minimum. It is about {about}the true system."
    )
    target, radius = BEST_PREDICTOR if is_biased else TRUE_SYSTEM, spread.radius(layout.varying)
    return Certificate("approximate", radius, options.confidence, target, tuple(reasons), *parts, spread, spread)
