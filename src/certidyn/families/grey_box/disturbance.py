"""A disturbance on each output of a curve: white noise through C(q) / A(q), fitted together with the curve.

Its one-step errors are white at the true parameters, so neither drift nor feedback biases those (Ljung, "System
Identification: Theory for the User"). A and C are given by reflection coefficients, so bounds keep them stable.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from certidyn.data.arrays import Array
from certidyn.regression.solvers.curve import Curve, CurveFit, fit_curve

MOST_ORDER = 3
LARGEST_ZERO = 0.9995
EVIDENCE = 3.0  # standard deviations
NUDGE = 1e-6
FIRST_STARTS = ((0.99, 0.9), (0.9, 0.0))  # the pole and the zero: a weak drift, and a strong one
NOISE_ITERATIONS = 25


@dataclass(frozen=True)
class Disturbed:
    """A `plain` curve over stretches that begin at `edges`, with a disturbance of some `order`.

    Its unknowns are the plain curve's and then, for each output, those of A and of C. With `drifts`, A has a root at 1.
    One-step errors may be far finer than the signals, so the curve states them against a disturbance of this `size`.
    """

    plain: Curve
    edges: Array
    order: int
    drifts: bool
    size: Array

    @property
    def curve(self) -> Curve:
        plain, outputs = self.plain, self.plain.measured.shape[1]
        reach = np.tile(np.repeat([1.0, LARGEST_ZERO], self.order)[int(self.drifts) :], outputs)
        low, high, typical = np.append(plain.low, -reach), np.append(plain.high, reach), np.append(plain.typical, reach)
        return Curve(self._predict, self.size, low, high, typical, self._derivative)

    def whitened(self, reflections: Array, signal: Array) -> Array:
        from certidyn.families.grey_box.filter_kernels import filtered

        outputs = signal.shape[1]
        whole = np.hstack([np.ones((outputs, int(self.drifts))), reflections.reshape(outputs, -1)])
        polynomials = np.ones((2, outputs, 1))
        for reflection in whole.reshape(outputs, 2, self.order).T:  # Levinson's recursion
            longer = np.pad(polynomials, ((0, 0), (0, 0), (0, 1)))
            polynomials = longer - reflection[..., None] * longer[..., ::-1]
        columns = np.ascontiguousarray(signal.reshape(len(signal), outputs, -1))
        return np.asarray(filtered(polynomials[0], polynomials[1], columns, self.edges)).reshape(signal.shape)

    def _predict(self, values: Array) -> Array:
        own, reflections = np.split(values, [len(self.plain.low)])
        return self.size - self.whitened(reflections, self.plain.measured - self.plain.predict(own))

    def _derivative(self, values: Array) -> Array:
        own, reflections = np.split(values, [len(self.plain.low)])
        residuals = self.plain.measured - self.plain.predict(own)
        errors = self.whitened(reflections, residuals)
        slopes = [
            (errors - self.whitened(moved, residuals)) / NUDGE
            for moved in reflections + NUDGE * np.eye(len(reflections))
        ]
        return np.dstack([*([self.whitened(reflections, self.plain.sensitivities(own))] if len(own) else []), *slopes])


def is_coloured(residuals: Array) -> bool:
    """Whether the sums of neighbouring blocks of any length go together, or against each other, beyond chance."""
    sums = residuals
    while len(sums) >= 8:
        products = sums[1:] * sums[:-1]
        if (np.abs(products.sum(axis=0)) > EVIDENCE * np.sqrt(np.square(products).sum(axis=0))).any():
            return True
        sums = sums[: len(sums) // 3 * 3].reshape(-1, 3, sums.shape[1]).sum(axis=1)
    return False


def with_disturbance(fit: CurveFit, edges: Array, drifts: bool, iterations: int) -> list[CurveFit]:
    """From a plain `fit`, the fits with disturbances of rising order, for as long as BIC falls."""
    plain, outputs = fit.curve, fit.residuals.shape[1]
    own, fits = fit.theta, list[CurveFit]()
    starts = [np.tile(start, (outputs, 1))[..., None] for start in FIRST_STARTS]
    for order in range(1, MOST_ORDER + 1):
        model, nothing = Disturbed(plain, edges, order, drifts, fit.residuals), np.empty(0)
        # The disturbance alone is fitted first, which needs no integration.
        held = Curve(partial(_always, plain.predict(own)), plain.measured, nothing, nothing, nothing)
        alone = Disturbed(held, edges, order, drifts, fit.residuals).curve
        flat = [start.reshape(outputs, -1)[:, int(drifts) :].ravel() for start in starts]
        first = min((fit_curve(alone, start, NOISE_ITERATIONS) for start in flat), key=lambda one: one.cost)
        if fits and not bic(first) + len(own) * math.log(len(fit.residuals)) < bic(fits[-1]):
            break
        fits.append(fit_curve(model.curve, np.append(own, first.theta), iterations))
        own, reflections = np.split(fits[-1].theta, [len(own)])
        whole = np.hstack([np.ones((outputs, int(drifts))), reflections.reshape(outputs, -1)])
        longer = np.pad(whole.reshape(outputs, 2, order), ((0, 0), (0, 0), (0, 1)))
        starts = [longer, longer - 0.7 * np.eye(order + 1)[-1] * [[1], [0.8]]]
    return fits


def _always(response: Array, values: Array) -> Array:
    return response


def bic(fit: CurveFit) -> float:
    return fit.cost + len(fit.theta) * math.log(len(fit.residuals))
