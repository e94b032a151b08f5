"""A curve and the disturbance on each of its outputs, fitted together by their exact likelihood.

The innovations are white at the true parameters, so neither drift nor feedback biases those (Ljung, "System
Identification: Theory for the User"). The equation is taken to hold where a stretch begins, so a disturbance is at
rest there. Otherwise a drift would hide the outputs' level, which a physical model must explain. The
intervals allow for a load that already acts; see `misfit.py`.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from certidyn.data.arrays import Array
from certidyn.estimation.disturbance_fit import STEP, DisturbanceFit, Likelihood, Signals, fit_disturbance
from certidyn.regression.solvers.curve import Curve, CurveFit, fit_curve
from certidyn.systems.disturbance import WHITE, Disturbance, DisturbanceForm, side_by_side


@dataclass(frozen=True)
class Innovations:
    """Those of a `plain` fit's curve, over the stretches between `edges`, under a disturbance of the `forms`.

    The unknowns are the plain curve's, and then the values of each output's form.
    """

    plain: CurveFit
    edges: Array
    forms: Sequence[DisturbanceForm]

    def fit(self, start: Array, iterations: int) -> CurveFit:
        """Innovations may be far finer than the signals, so the curve states them against the plain residuals."""
        own, rows = self.plain.curve, len(self.plain.residuals)
        low = np.concatenate([own.low, *(form.bounds[0] for form in self.forms)])
        high = np.concatenate([own.high, *(form.bounds[1] for form in self.forms)])
        typical = np.concatenate([own.typical, *(form.reach(rows) for form in self.forms)])
        measured = np.where(own.is_read, self.plain.residuals, np.nan)
        curve = Curve(self._predict, measured, low, high, typical, self._derivative, nuisances=len(low) - len(own.low))
        return fit_curve(curve, start, iterations)

    def whitened(self, theta: Array, table: Array) -> Array:
        """The innovations of a signal on each output, (rows, outputs)."""
        return np.column_stack([self._whitened(output, theta[own], table[:, output]) for output, own in self._places()])

    def disturbance(self, theta: Array) -> Disturbance | None:
        return side_by_side([self.forms[output].model(theta[own].tolist()) for output, own in self._places()])

    def _places(self) -> Iterator[tuple[int, range]]:
        """Each output, and where the values of its form stand among the unknowns."""
        first = len(self.plain.theta)
        for output, form in enumerate(self.forms):
            yield output, range(first, first + form.size)
            first += form.size

    def _whitened(self, output: int, values: Array, signal: Array) -> Array:
        """The innovations of one signal, scaled so that least squares on them maximises the likelihood."""
        used = self.plain.curve.is_read[:, output].copy()
        fit = Likelihood(Signals(np.array([signal]), self.edges, used, at_rest=True), self.forms[output]).evaluate(
            values
        )
        return np.asarray(fit.errors * np.exp(fit.whitener.logarithm / (2 * used.sum())))

    def _predict(self, theta: Array) -> Array:
        residuals = self.plain.curve.evaluate(theta[: len(self.plain.theta)]).residuals
        return np.asarray(self.plain.residuals - self.whitened(theta, residuals))

    def _derivative(self, theta: Array) -> Array:
        curve, count = self.plain.curve, len(self.plain.theta)
        residuals, sensitivities = curve.evaluate(theta[:count]).residuals, curve.sensitivities(theta[:count])
        slopes = np.moveaxis(np.zeros((len(theta), *residuals.shape)), 0, -1)
        for output, own in self._places():
            values, signal = theta[own], residuals[:, output]
            for column in range(count):
                slopes[:, output, column] = self._whitened(output, values, sensitivities[:, output, column])
            errors, steps = (
                self._whitened(output, values, signal),
                STEP * np.diag(self.forms[output].reach(len(signal))),
            )
            for column, step in zip(own, steps, strict=True):
                slopes[:, output, column] = (errors - self._whitened(output, values + step, signal)) / step.sum()
        return slopes


class Weighed(NamedTuple):
    """A `fit` under a `disturbance`, and the filter that has `whitened` its residuals."""

    fit: CurveFit
    whitened: Callable[[Array], Array] = np.asarray
    disturbance: Disturbance | None = None


def with_disturbance(plain: CurveFit, edges: Array, noise: str | None, iterations: int) -> Weighed:
    """The joint fit under the best disturbances that `noise` allows, or the `plain` fit itself if all are white.

    The plain fit has bent to follow the disturbance, so the forms are chosen again until BIC stops falling.
    """
    best, free_run, forms = Weighed(plain), plain, [WHITE] * len(plain.noise)
    while True:
        chosen = [_disturbance(free_run, output, edges, noise) for output in range(len(forms))]
        before, forms = forms, [one.form for one in chosen]
        if forms == before:
            return best
        start = np.concatenate([free_run.theta, *(one.theta for one in chosen)])
        innovations = Innovations(plain, edges, forms)
        fit = innovations.fit(start, iterations)
        if best.fit is not plain and not bic(fit) < bic(best.fit):
            return best
        best = Weighed(fit, partial(innovations.whitened, fit.theta), innovations.disturbance(fit.theta))
        free_run = plain.curve.evaluate(fit.theta[: len(plain.theta)])


def _disturbance(free_run: CurveFit, output: int, edges: Array, noise: str | None) -> DisturbanceFit:
    """A fit takes the slow part out of its own residuals, so a spectrum that dips there needs strong evidence."""
    used = free_run.curve.is_read[:, output].copy()
    fits = fit_disturbance(Signals(np.array([free_run.residuals[:, output]]), edges, used, at_rest=True))
    fits.sort(key=lambda one: one.score + one.form.dip_price(one.theta.tolist()))
    allowed = (one for one in fits if noise is None or (one.form.sums if noise == "drift" else one.form != WHITE))
    return next(allowed, fits[0])


def bic(fit: CurveFit) -> float:
    return fit.cost + len(fit.theta) * math.log(fit.curve.counts.mean())
