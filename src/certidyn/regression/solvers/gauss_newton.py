"""Bounded nonlinear least squares over a few parameters, for channels of unknown and unequal noise."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from certidyn.data.arrays import Array, assign
from certidyn.data.errors import InputError
from certidyn.regression.statistics import Statistics, column_norms
from certidyn.regression.threads import shared_blas

MOST_VALUES = 10**8  # in a Jacobian
STEP = 1e-5  # of a central difference, relative
DEPENDENT = 1e-6  # a combination of unit-norm sensitivities that is smaller than this is lost in their error
EXACT = 1e-8  # residuals, as a share of the channel's spread
REMAINDER = 0.1  # what Gauss-Newton may still promise at a minimum, in noise variances per parameter


@dataclass(frozen=True)
class Curve:
    """A model `predict(values)` of the (rows, channels) array `measured`, with values between `low` and `high`.

    `derivative(values)` is (rows, channels, values), and is found by differences if None. `typical` gives the size
    of each value.
    """

    predict: Callable[[Array], Array]
    measured: Array
    low: Array
    high: Array
    typical: Array
    derivative: Callable[[Array], Array] | None = None

    def __post_init__(self) -> None:
        if (size := self.measured.size * len(self.low)) > MOST_VALUES:
            raise InputError(
                f"{self.measured.size} readings by {len(self.low)} unknowns make {size:.1e} values; the limit is "
                f"{MOST_VALUES:.0e}. Decimate the log, or use fewer runs or parameters."
            )

    @cached_property
    def spread(self) -> Array:
        spread = self.measured.std(axis=0) + 1e-6 * np.abs(self.measured).max(axis=0)
        return np.where(spread > 0, spread, 1.0)

    def nudged(self, values: Array) -> tuple[Array, Array]:
        """The two ends of a central difference in each value, within the bounds."""
        step = STEP * np.maximum(np.abs(values), 0.1 * self.typical)
        return np.maximum(values - step, self.low), np.minimum(values + step, self.high)

    def sensitivities(self, values: Array) -> Array:
        with np.errstate(all="ignore"):
            if self.derivative is not None:
                result = self.derivative(values)
            else:
                (below, above), result = (
                    self.nudged(values),
                    np.moveaxis(np.empty((len(values), *self.measured.shape)), 0, -1),
                )
                for index, chosen in enumerate(np.eye(len(values), dtype=bool)):
                    lower, upper = (self.predict(np.where(chosen, end, values)) for end in (below, above))
                    result[..., index] = (upper - lower) / (above - below)[index]
            is_finite = np.isfinite(result.sum())
        return result if is_finite else np.nan_to_num(result, copy=False, posinf=0, neginf=0)

    def restricted(self, values: Array, free: Array, channels: Array) -> "Curve":
        """The problem in some of the values and channels, with the other values held."""

        def filled(part: Array) -> Array:
            whole = values.copy()
            whole[free] = part
            return whole

        return Curve(
            lambda part: self.predict(filled(part))[:, channels],
            self.measured[:, channels],
            self.low[free],
            self.high[free],
            self.typical[free],
            self.derivative and (lambda part: self.sensitivities(filled(part))[:, channels][..., free]),
        )


@dataclass(frozen=True)
class CurveFit:
    """`values` for a curve, with each channel weighted by the inverse of its `deviations`.

    `losses` holds half the mean squared error at the start and after each iteration.
    """

    curve: Curve
    values: Array
    deviations: Array
    losses: tuple[float, ...]

    @cached_property
    def residuals(self) -> Array:
        with np.errstate(all="ignore"):
            return self.curve.measured - self.curve.predict(self.values)

    @cached_property
    def jacobian(self) -> Array:
        """The weighted sensitivities, with the channels of each row one after another."""
        return (self.curve.sensitivities(self.values) / self.deviations[:, None]).reshape(-1, len(self.values))

    @cached_property
    def root(self) -> Array:
        """The R of a QR factorisation of the weighted residuals beside the `jacobian`."""
        return Statistics.of_columns([self._weighted[:, None], self.jacobian], False).root

    def with_losses(self, losses: Iterable[float]) -> "CurveFit":
        """The same fit, which keeps all that it has computed."""
        fit = copy.copy(self)
        assign(fit, losses=tuple(losses))
        return fit

    @cached_property
    def noise(self) -> Array:
        """The root mean square of each channel's residuals, or the least that the solver resolves."""
        return np.hypot(column_norms(self.residuals) / np.sqrt(len(self.residuals)), EXACT * self.curve.spread)

    @cached_property
    def memory(self) -> float:
        """About how many successive residuals count as one, from their correlation at lag 1."""
        scaled = self.residuals / self.noise
        correlation = np.clip(np.vdot(scaled[1:], scaled[:-1]) / scaled.size, 0, 0.999)
        return float(min((1 + correlation) / (1 - correlation), max(len(scaled) / 10, 1)))

    @cached_property
    def pinned(self) -> Array:
        """Which values lie at a bound that the data pushes against."""
        slope, squares = self.root[0, 0] * self.root[0, 1:], column_norms(self.root[:, 1:]) ** 2
        room = np.where(slope > 0, self.curve.high - self.values, self.values - self.curve.low)
        near = np.minimum(room, self.curve.typical)
        return (near < 1e-3 * self.curve.typical) & (near * squares < np.abs(slope))

    @cached_property
    def converged(self) -> bool:
        """Whether a further Gauss-Newton step would be a small fraction of the standard errors."""
        if not np.isfinite(self.residuals).all():
            return False
        promised = projected(self.root[:, 1:][:, ~self.pinned], self.root[:, 0])
        variance = np.mean(np.square(self.noise / self.deviations))
        is_exact = (self.noise < 3 * EXACT * self.curve.spread).all()
        return bool(is_exact or promised @ promised <= REMAINDER * len(self.values) * variance * self.memory)

    @property
    def _weighted(self) -> Array:
        return (self.residuals / self.deviations).ravel()


def projected(columns: Array, values: Array) -> Array:
    """The part of `values` that lies in the span of some sensitivities."""
    if not columns.size:
        return np.zeros(values.shape)
    columns = columns / (column_norms(columns) + 1e-300)
    return columns @ np.linalg.lstsq(columns, values, rcond=DEPENDENT)[0]


def fit_curve(curve: Curve, start: Array, iterations: int, deviations: Array | None = None) -> CurveFit:
    """Trust-region Gauss-Newton, repeated until each channel's weight agrees with its residuals."""
    fit = CurveFit(curve, start, curve.spread if deviations is None else deviations, ())
    if not np.isfinite(fit.residuals).all():
        row = int(np.argmin(np.isfinite(fit.residuals).all(axis=1)))
        raise InputError(
            f"With the first guesses, the model gives NaN or infinity at row {row}. Change the guesses, or guard "
            "square roots and divisions in your function."
        )
    fit = fit.with_losses([_loss(fit.residuals)])
    for _ in range(4):
        if len(fit.losses) > iterations:
            break
        fit = _minimise(fit, iterations + 1 - len(fit.losses))
        ratios = np.maximum(fit.noise, 1e3 * EXACT * curve.spread) / fit.deviations
        if ratios.max() < 1.05 * ratios.min():
            break
        last, fit = fit, replace(fit, deviations=fit.deviations * ratios)
    else:
        return last
    return fit


def _minimise(fit: CurveFit, iterations: int) -> CurveFit:
    """The solver gets each problem rotated into one row more than it has values, which leaves its steps the same."""
    from scipy.optimize import least_squares

    curve, losses, latest, accepted = fit.curve, list(fit.losses[:-1]), [fit], [fit]

    # The solver sizes its first step by the start's distance from zero, so it works in units that begin at 1.
    def at(point: Array) -> CurveFit:
        values = np.clip(fit.values + (point - 1) * curve.typical, curve.low, curve.high)
        if not np.array_equal(values, latest[0].values):
            latest[0] = replace(fit, values=values)
        return latest[0]

    def errors(point: Array) -> Array:
        return np.append(np.linalg.norm(column_norms(at(point).residuals) / fit.deviations), np.zeros(len(point)))

    def jacobian(point: Array) -> Array:
        here = accepted[0] = at(point)
        losses.append(_loss(here.residuals))
        return here.root[:, 1:] * curve.typical * -np.copysign(1, here.root[0, 0])

    bounds = tuple(1 + (end - fit.values) / curve.typical for end in (curve.low, curve.high))
    with np.errstate(all="ignore"), shared_blas(2):  # NumPy's BLAS and SciPy's take turns
        settings = {"ftol": min(1e-8, 1e-4 / curve.measured.size), "xtol": 1e-11, "gtol": 1e-15}
        least_squares(errors, np.ones(len(fit.values)), jacobian, bounds, max_nfev=iterations + 1, **settings)
    return accepted[0].with_losses(losses)


def _loss(residuals: Array) -> float:
    return float(np.vdot(residuals, residuals)) / (2 * len(residuals))
