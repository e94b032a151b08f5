"""The predictor of any function of a few bounded parameters, for channels of unknown and unequal noise."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.regression.dense import range_inverse_root
from certidyn.regression.solvers.levenberg import minimise
from certidyn.regression.solvers.predictor import Linearisation, Predictor
from certidyn.regression.statistics import column_norms

MOST_VALUES = 10**8  # in a Jacobian
STEP = 1e-5  # of a central difference, relative
DEPENDENT = 1e-6  # a combination of unit-norm sensitivities that is smaller than this is lost in their error
EXACT = 1e-8  # residuals, as a share of the channel's spread
LEAST_WEIGHED = 1e3 * EXACT
TOLERANCE = 1e-4
REMAINDER = 0.1  # what Gauss-Newton may still promise at a minimum, in noise variances per parameter


@dataclass(frozen=True)
class Curve(Predictor["CurveFit"]):
    """A model `predict(values)` of the (rows, channels) array `measured`, with values between `low` and `high`.

    `derivative(values)` is (rows, channels, values), and is found by differences if None. `typical` gives the size
    of each value. Each channel counts by the inverse of its own noise, or all alike if `is_pooled`. A reading that
    is NaN is missing, and counts for nothing. The last `nuisances` values describe the noise, and a fit may converge
    without them.
    """

    predict: Callable[[Array], Array]
    measured: Array
    low: Array
    high: Array
    typical: Array
    derivative: Callable[[Array], Array] | None = None
    is_pooled: bool = False
    nuisances: int = 0

    def __post_init__(self) -> None:
        if (size := self.measured.size * len(self.low)) > MOST_VALUES:
            raise InputError(
                f"{self.measured.size} readings by {len(self.low)} unknowns make {size:.1e} values; the limit is "
                f"{MOST_VALUES:.0e}. Decimate the log, or use fewer runs or parameters."
            )

    @cached_property
    def is_read(self) -> Array:
        return ~np.isnan(self.measured)

    @cached_property
    def counts(self) -> Array:
        """The number of readings in each channel."""
        return np.asarray(self.is_read.sum(axis=0))

    @cached_property
    def spread(self) -> Array:
        spread = np.nanstd(self.measured, axis=0) + 1e-6 * np.nanmax(np.abs(self.measured), axis=0)
        return np.where(spread > 0, spread, 1.0)

    def readings(self, values: Array) -> Array:
        """The entries of (rows, channels, ...) that have a reading, with the channels of each row in turn."""
        return values.reshape(self.measured.size, *values.shape[2:]) if self.is_read.all() else values[self.is_read]

    def evaluate(self, theta: Array, near: "CurveFit | None" = None) -> "CurveFit":
        with np.errstate(all="ignore"):
            residuals = np.where(self.is_read, self.measured - self.predict(theta), 0)
            loss = float(np.vdot(residuals, residuals)) / (2 * len(residuals))
        return CurveFit(self, theta, residuals, (*(near.losses if near else ()), loss))

    def linearise(self, point: "CurveFit", batches: int = 1) -> Linearisation:
        return (
            point.sums if batches == 1 else Linearisation.of(np.column_stack([point.jacobian, point.errors]), batches)
        )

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


@dataclass(frozen=True)
class CurveFit:
    """A curve's `residuals` at `theta`. They are zero where a reading is missing.

    `losses` holds half the mean squared error at each point on the way there.
    """

    curve: Curve
    theta: Array
    residuals: Array
    losses: tuple[float, ...]

    @cached_property
    def deviations(self) -> Array:
        """What each channel is divided by. Noise far below the signal earns no further weight."""
        deviations = np.hypot(self.noise, LEAST_WEIGHED * self.curve.spread)
        return np.full(len(deviations), np.sqrt(np.mean(deviations**2))) if self.curve.is_pooled else deviations

    @cached_property
    def cost(self) -> float:
        with np.errstate(all="ignore"):
            return 2 * float(self.curve.counts @ np.log(self.deviations))

    @cached_property
    def jacobian(self) -> Array:
        """The weighted sensitivities of the readings."""
        return self.curve.readings(self.curve.sensitivities(self.theta) / self.deviations[:, None])

    @property
    def errors(self) -> Array:
        """The weighted residuals, in the order of the `jacobian`."""
        return self.curve.readings(self.residuals / self.deviations)

    @cached_property
    def sums(self) -> Linearisation:
        errors = self.errors
        score = errors @ self.jacobian
        return Linearisation(
            np.block([[self.jacobian.T @ self.jacobian, score[:, None]], [score, errors @ errors]])[None]
        )

    @cached_property
    def noise(self) -> Array:
        """The root mean square of each channel's residuals, or the least that the solver resolves."""
        return np.hypot(column_norms(self.residuals) / np.sqrt(self.curve.counts), EXACT * self.curve.spread)

    @cached_property
    def memory(self) -> float:
        """About how many successive residuals count as one, from their correlation at lag 1."""
        counts = self.curve.counts
        channels = (
            own[is_read] for own, is_read in zip((self.residuals / self.noise).T, self.curve.is_read.T, strict=True)
        )
        correlation = np.clip(sum(own[1:] @ own[:-1] for own in channels) / counts.sum(), 0, 0.999)
        return float(min((1 + correlation) / (1 - correlation), max(counts.max() / 10, 1)))

    @cached_property
    def pinned(self) -> Array:
        """Which values lie at a bound that the data pushes against."""
        slope, squares = self.sums.score, self.sums.information.diagonal()
        room = np.where(slope > 0, self.curve.high - self.theta, self.theta - self.curve.low)
        near = np.minimum(room, self.curve.typical)
        return (near < 1e-3 * self.curve.typical) & (near * squares < np.abs(slope))

    @cached_property
    def converged(self) -> bool:
        """Whether a further Gauss-Newton step would be a small fraction of the standard errors."""
        if not np.isfinite(self.residuals).all():
            return False
        norms = np.where(self.pinned, np.inf, np.sqrt(self.sums.information.diagonal()) + 1e-300)
        norms[len(norms) - self.curve.nuisances :] = np.inf
        promised = (
            self.sums.score / norms @ range_inverse_root(self.sums.information / norms / norms[:, None], DEPENDENT**2)
        )
        variance = np.mean(np.square(self.noise / self.deviations))
        is_exact = (self.noise < 3 * EXACT * self.curve.spread).all()
        return bool(is_exact or promised @ promised <= REMAINDER * len(self.theta) * variance * self.memory)


def fit_curve(curve: Curve, start: Array, iterations: int) -> CurveFit:
    """The maximum of the likelihood that lies downhill from `start`."""
    first = curve.evaluate(start)
    if not np.isfinite(first.residuals).all():
        row = int(np.argmin(np.isfinite(first.residuals).all(axis=1)))
        raise InputError(
            f"With the first guesses, the model gives NaN or infinity at row {row}. Change the guesses, or guard "
            "square roots and divisions in your function."
        )
    return minimise(
        curve,
        first,
        iterations=iterations,
        tolerance=TOLERANCE,
        bounds=(curve.low, curve.high),
        units=curve.typical,
        reach=math.sqrt(len(start)),
    ).point
