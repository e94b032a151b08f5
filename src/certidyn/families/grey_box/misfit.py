"""How far a grey box's parameters would move if it had what equations most often leave out.

The rivals are a sensor that lags or is delayed, and a load that already acts where a stretch begins.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from certidyn.data.arrays import Array
from certidyn.families.grey_box.innovations import Weighed
from certidyn.regression.solvers.curve import DEPENDENT, STEP, CurveFit, fit_curve
from certidyn.regression.statistics import column_norms

ITERATIONS = 15
SHIFT_AS_DEVIATION = 0.6  # an interval reaches two deviations or more, and so a little beyond the rival's value


class Sensor(NamedTuple):
    """A `kind` of slowness of so many `samples` in one `output`, its `chance`, and the `shift` of the unknowns."""

    output: int
    kind: str
    samples: float
    chance: float
    shift: Array


@dataclass(frozen=True, eq=False)
class Misfit:
    """The rivals of a `weighed` fit, whose `free_run` goes over the stretches between `edges`."""

    weighed: Weighed
    free_run: CurveFit
    edges: Array

    @cached_property
    def sensors(self) -> list[Sensor]:
        """The likeliest lag or delay of each output's sensor."""
        response = self.free_run.curve.predict(self.free_run.theta)
        return [self._sensor(output, own) for output, own in enumerate(response.T)]

    def deviations(self) -> Array:
        """Errors of the free run's unknowns, as rows to be summed with standard Gaussian weights."""
        rows = [SHIFT_AS_DEVIATION * math.sqrt(one.chance) * one.shift for one in self.sensors]
        if self.weighed.fit.curve is not self.free_run.curve:
            shift, spread = self._first_loads()
            rows += [SHIFT_AS_DEVIATION * shift, *spread]
        return np.array(rows)

    def _sensor(self, output: int, response: Array) -> Sensor:
        """To first order a lag and a delay are the same. Where that shows a slow sensor, each is fitted in full."""
        absorbed, left = self._split(output, self._slowed(_delayed, response, 1.0) - response)
        information = left @ left + 1  # a sample or so is expected
        samples = float(left @ self.weighed.fit.errors / information)
        first = Sensor(output, "delay", samples, self._chance(samples**2 * information), -samples * absorbed)
        if first.chance < 0.5:
            return first
        gain, fitted = max((self._fitted(first, kind) for kind in SLOWNESS), key=lambda pair: pair[0])
        return fitted if samples > 0 or gain > samples**2 * information else first

    def _fitted(self, first: Sensor, kind: str) -> tuple[float, Sensor]:
        """The deviance that a slow sensor gains, and that rival. The disturbance stays as it is."""
        plain, output, whitened = self.free_run.curve, first.output, self.weighed.whitened
        own = self.weighed.fit.residuals

        def sensed(table: Array, samples: float) -> Array:
            table = table.copy()
            table[:, output] = self._slowed(SLOWNESS[kind], table[:, output], samples)
            return table

        def predict(values: Array) -> Array:
            errors = plain.measured - sensed(plain.predict(values[:-1]), values[-1])
            return np.asarray(own - whitened(np.where(plain.is_read, errors, 0)))

        def derivative(values: Array) -> Array:
            theta, samples, response = values[:-1], values[-1], plain.predict(values[:-1])
            slopes = [sensed(table, samples) for table in np.moveaxis(plain.sensitivities(theta), -1, 0)]
            slopes.append((sensed(response, samples + STEP) - sensed(response, samples)) / STEP)
            return np.stack([whitened(table) for table in slopes], axis=-1)

        curve = replace(
            plain,
            predict=predict,
            derivative=derivative,
            measured=np.where(plain.is_read, own, np.nan),
            low=np.append(plain.low, 0),
            high=np.append(plain.high, np.inf),
            typical=np.append(plain.typical, 1),
        )
        start = np.append(self.free_run.theta, 0)
        fit = fit_curve(curve, start, ITERATIONS)
        gain = curve.evaluate(start).cost - fit.cost
        return gain, Sensor(output, kind, float(fit.theta[-1]), self._chance(gain), (fit.theta - start)[:-1])

    def _chance(self, gain: float) -> float:
        """That of a rival with one more number that gains so much deviance, by Schwarz's criterion."""
        fit = self.weighed.fit
        return float(scipy.special.expit((gain / fit.memory - math.log(fit.curve.counts.sum())) / 2))

    def _first_loads(self) -> tuple[Array, Array]:
        """The shift and the further spread of the unknowns, if each stretch begins under a load of the usual size."""
        fit, rows = self.weighed.fit, np.arange(self.edges[-1, 1])
        loads = np.sqrt(np.maximum(self.free_run.noise**2 - fit.noise**2, 0))
        parts = [
            self._split(output, load * ((first <= rows) & (rows < last)))
            for (output, load), (first, last) in itertools.product(enumerate(loads), self.edges)
        ]
        absorbed, left = map(np.array, zip(*parts, strict=True))
        root = np.linalg.inv(np.linalg.cholesky(left @ left.T + np.eye(len(left))))
        return -(root @ left @ fit.errors) @ root @ absorbed, root @ absorbed

    def _split(self, output: int, signal: Array) -> tuple[Array, Array]:
        """The change of the unknowns that comes nearest to a signal on one output, and the errors that are left."""
        fit, whitened, _ = self.weighed
        table = np.outer(signal, np.arange(len(fit.noise)) == output)
        column = fit.curve.readings(whitened(table) / fit.deviations)
        absorbed = self._inverse @ column
        return absorbed[: len(self.free_run.theta)], column - fit.jacobian @ absorbed

    @cached_property
    def _inverse(self) -> Array:
        fit = self.weighed.fit
        norms = np.where(fit.pinned, np.inf, column_norms(fit.jacobian) + 1e-300)
        return np.asarray(np.linalg.pinv(fit.jacobian / norms, DEPENDENT) / norms[:, None])

    def _slowed(self, slowness: Callable[[Array, float], Array], signal: Array, samples: float) -> Array:
        return np.concatenate([slowness(signal[first:last], samples) for first, last in self.edges])


def _delayed(signal: Array, samples: float) -> Array:
    rows = np.arange(len(signal))
    return np.asarray(np.interp(rows - samples, rows, signal))


def _lagged(signal: Array, samples: float) -> Array:
    """Through a first-order lag that starts at rest, with the signal joined by lines between its samples."""
    from certidyn.systems.kernels import propagate

    pole, moves = math.exp(-1 / samples) if samples else 0.0, np.diff(signal)[:, None]
    behind = propagate(np.array([[pole]]), np.array([[samples * (1 - pole)]]), np.zeros(1), np.zeros(1), moves)
    return np.asarray(signal - behind[:, 0])


SLOWNESS = {"lag": _lagged, "delay": _delayed}
