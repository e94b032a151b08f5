"""The certificate of a fit with an activation."""

import math
from dataclasses import replace

import numpy as np
import scipy

from certidyn.data.arrays import Array
from certidyn.data.notes import Note
from certidyn.estimation.options import Options
from certidyn.estimation.residual_checks import check_table
from certidyn.estimation.results.iterative import unconverged
from certidyn.families.nonlinear.activation_fit import ActivationFit, GroupFit
from certidyn.guarantees.approximate import Spread
from certidyn.guarantees.certificate import Certificate
from certidyn.guarantees.checks.evidence import batch_count
from certidyn.guarantees.checks.excitation import weakest_direction
from certidyn.guarantees.checks.rules import Check
from certidyn.guarantees.ellipsoid import Ellipsoid, Piece
from certidyn.guarantees.grading import UNALLOWED_NOISE, assumptions, dependence
from certidyn.guarantees.noise import covariance_root
from certidyn.guarantees.proofs.activation_bound import ActivationBound
from certidyn.regression.least_squares import assemble
from certidyn.regression.spans import cache_spans

SHAPE_FALSE_ALARM_RATE = 0.005
EXACT = 1e-6  # residuals, as a share of the spread, that are the solver's and not the data's
FLAT = 1e8  # an inverse curvature, next to that of a linear model, at which the activation hides a direction
MOST_EXACT_WORK = 1e8  # multiplications; past this, a proven fit's second, large-sample law uses a shared curvature


def certify_activation(fit: ActivationFit, options: Options) -> Certificate:
    """Proven where docs/nonlinear-models.md has a theorem and no check objects, and large-sample otherwise."""
    layout, record, noise = fit.layout, fit.record, options.noise
    weak = weakest_direction(layout, record.whole, record.solutions)
    scales, direction = record.whole.spread, weak.describe(layout) if weak else ""
    nothing = Certificate.unbounded(fit.estimate, layout, scales, options.confidence, least_excited=direction)
    if flaw := dependence(record, weak):
        return replace(nothing, reasons=(f"The data does not determine the model. {flaw.cure(layout)}",))
    flat = ", ".join(layout.targets[target] for part in fit.groups for target in _hidden(fit, part)[:8])
    reasons = []
    if not fit.convergence.converged:
        reasons.append(unconverged(fit.convergence, fit.structure.iterations, fit.structure.method == "gradient"))
    if flat and (fit.convergence.converged or fit.structure.method != "gradient"):
        reasons.append(
            f"The data does not determine the equation of {flat}: the activation is flat over nearly all of it. "
            "Drive that state through the activation's slope, or choose another activation."
        )
    if reasons:
        return replace(nothing, reasons=tuple(reasons))

    checks = _checks(fit, options)
    doubts, slopes = [options.objection], fit.activation.slopes
    if noise.has_measurement_noise:
        doubts.append(UNALLOWED_NOISE)
    elif slopes is None or slopes[0] <= 0:
        reasons.append(
            f"No theorem covers {fit.activation!r}: a proof needs a slope that stays above some positive number."
        )
    elif any(part.problem.outer is not None for part in fit.groups):
        reasons.append("No theorem covers an unknown B outside the activation. Give B as known, for a proof.")
    elif not options.objection and all(check.passed for check in checks):
        variances = None if noise.covariance is None else noise.covariance.diagonal()
        bound = ActivationBound(record, fit.terms, fit.residuals.T, fit.estimate, slopes, variances)
        if proof := bound.prove(1 - options.confidence):
            is_large = fit.residuals.size * len(layout.terms) ** 2 > MOST_EXACT_WORK
            return replace(
                nothing,
                grade="proven",
                radius=proof[1],
                reasons=tuple(assumptions(noise, checked=bool(checks))),
                checks=checks,
                region=proof[0],
                spread=(_shared_spread if is_large else _spread)(fit, options.confidence),
            )
        reasons.append(f"{len(fit.terms)} rows are too few to bound the noise. Record more, or state noise_cov.")
    return Certificate.approximate(
        _spread(fit, options.confidence),
        layout,
        scales,
        method="block sandwich",
        checks=checks,
        doubts=doubts,
        reasons=reasons,
        least_excited=direction,
    )


def _hidden(fit: ActivationFit, part: GroupFit) -> Array:
    """The targets whose activation is flat in some direction, or passes no more than a fit to noise would."""
    targets, roots = part.group.targets, part.solved.inverse_roots
    if roots is None or fit.activation.leakage > 0:
        return targets[:0]
    squares, size = fit.slopes[targets] ** 2, roots.shape[1]
    hidden = np.square(roots).sum(axis=(1, 2)) * squares.max(axis=1) > FLAT
    passed = fit.activation(fit.arguments[targets]).var(axis=1) / (fit.residuals[targets].var(axis=1) + 1e-300)
    is_rare = squares.sum(axis=1) ** 2 <= 0.5 * len(fit.terms) * np.square(squares).sum(axis=1)
    return targets[hidden | (is_rare & (passed * len(fit.terms) < 4 * size + 20))]


def _checks(fit: ActivationFit, options: Options) -> tuple[Check, ...]:
    """The checks of a linear model, on the fit with each activation replaced by its mean slope, and one of shape."""
    layout, spread = fit.layout, fit.record.whole.spread[len(fit.layout.terms) :]
    is_noisy = fit.residuals.std(axis=1) > EXACT * spread
    residuals = fit.residuals if is_noisy.all() else fit.residuals * is_noisy[:, None]
    gains = np.where(fit.outside, 1, fit.slopes.mean(axis=1)[:, None])
    linear, targets = replace(layout, known=layout.known * gains), (fit.estimate * gains) @ fit.terms.T
    targets += residuals
    checks = check_table(linear, (fit.terms, targets.T), options.noise)
    return (*checks, _shape_check(fit, residuals)) if checks and residuals.any() else checks


def _shape_check(fit: ActivationFit, residuals: Array) -> Check:
    """The score test for adding low powers and the size of an equation's argument to it."""
    mean, (count, rows), freedom = fit.arguments.mean(axis=1, keepdims=True), residuals.shape, 5
    gram, scores = np.zeros((count, freedom, freedom)), np.zeros((count, freedom, 1))
    for span in cache_spans(rows, 2 * count):
        arguments = fit.arguments[:, span]
        centred = arguments - mean
        probes = np.stack([np.ones(centred.shape), centred, centred**2, np.abs(arguments), fit.slopes[:, span]], axis=1)
        gram += np.vecdot(probes[:, None], probes[:, :, None])
        scores += probes @ residuals[:, span, None]
    units = np.sqrt(gram.diagonal(axis1=1, axis2=2))[..., None] + 1e-150
    inverse = np.linalg.pinv(gram / units / units.swapaxes(1, 2), rtol=1e-9, hermitian=True)
    explained = np.sum(scores / units * (inverse @ (scores / units)), axis=(1, 2))
    statistics = explained * fit.freedom / (np.vecdot(residuals, residuals) + 1e-300)
    p_value = min(
        1.0,
        2 * count * scipy.special.chdtrc(freedom, statistics.max()),
        2 * scipy.special.chdtrc(freedom * count, statistics.sum()),
    )
    message = (
        f"The residuals of {fit.layout.targets[int(np.argmax(statistics))]} follow the activation's argument, so "
        f"{fit.activation!r} has the wrong shape. Try another activation or leakage."
    )
    passed = bool(p_value >= SHAPE_FALSE_ALARM_RATE)
    return Check("activation", passed, float(p_value), True, "" if passed else Note("activation", message))


def _deviations(fit: ActivationFit, part: GroupFit) -> Array:
    """Each target's noise deviation, with what the solver left undone."""
    squares = np.vecdot(fit.residuals, fit.residuals)[part.group.targets]
    return np.sqrt(part.problem.variances(squares) + part.solved.remainders / part.basis.shape[1])


def _piece(fit: ActivationFit, part: GroupFit, targets: Array, left: Array, root: Array) -> Piece:
    right = np.zeros((len(fit.layout.terms), root.shape[1]))
    right[part.group.terms] = root
    return Piece(targets, (Ellipsoid(fit.estimate[targets], left, right, float(np.linalg.norm(left, 2))),))


def _spread(fit: ActivationFit, confidence: float) -> Spread:
    """Each equation's Gauss-Newton covariance, and the change in the estimate that each batch of rows makes."""
    count, pieces, deviations = len(fit.terms), [], []
    edges = np.linspace(0, count, batch_count(count) + 1).astype(int)
    for part in fit.groups:
        targets, roots = part.group.targets, part.solved.inverse_roots
        own = slice(None) if len(targets) == len(fit.residuals) else targets
        slopes, residuals = fit.slopes[own], fit.residuals[own]
        roots = part.problem.inverse_roots(slopes) if roots is None else roots
        for target, deviation, root in zip(targets, _deviations(fit, part), roots, strict=True):
            pieces.append(_piece(fit, part, np.array([target]), np.array([[deviation]]), part.basis @ root))
        scores = [
            part.problem.downhill(slopes[:, span], residuals[:, span], span) for span in map(slice, edges, edges[1:])
        ]
        changes = np.stack(scores, axis=1) @ roots @ roots.swapaxes(1, 2) @ part.basis.T
        deviations.append(
            changes.swapaxes(0, 1) * math.sqrt(count / fit.freedom) * len(scores) / max(len(scores) - 1, 1)
        )
    return Spread(fit.estimate, tuple(pieces), assemble(fit.layout, deviations, np.zeros(1)), fit.freedom, confidence)


def _shared_spread(fit: ActivationFit, confidence: float) -> Spread:
    """The classical law, with each equation's curvature taken as its mean squared slope times the Gram matrix."""
    pieces = []
    for part in fit.groups:
        targets = part.group.targets
        steepness = np.sqrt(np.square(fit.slopes[targets]).mean(axis=1))
        left = covariance_root(fit.system.noise_cov[np.ix_(targets, targets)]) / steepness[:, None]
        pieces.append(_piece(fit, part, targets, left, part.basis))
    return Spread(fit.estimate, tuple(pieces), np.empty((0, *fit.estimate.shape)), fit.freedom, confidence)
