"""The exact likelihood of one output under one form, with everything that enters linearly solved for.

Each input is simulated exactly through 1 / D(s) and its derivatives, the disturbance's Kalman filter whitens those
signals and the output, and least squares gives the numerators, the offset and any initial states.
"""

import bisect
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from certidyn.data.arrays import Array
from certidyn.families.transfer_function import kernels
from certidyn.families.transfer_function.form import OutputForm, PathForm, is_stable, lags_of, mirroring_gain
from certidyn.families.transfer_function.record import OutputRecord
from certidyn.regression.elimination_kernels import add_combination, orthogonalise, project
from certidyn.systems.disturbance import Whitener

EXACT = 1e-8  # errors below this share of the output's size all count as exact
NEARLY_EXACT = 1e3 * EXACT
SLOWEST_SHARE = 0.25  # of the record: a slower lag cannot be told from an integrator, and takes any gain
STEP = 1e-6  # of a forward difference, as a share of a number's reach
SLOW_PRIOR, SLOW_MODE_PRIOR = 0.5, 2.0  # standard deviations for each factor of e beyond that; the second with zeros


class NoiseSignals(NamedTuple):
    """The disturbance's filter, its whitened `waves`, the whitened offset and output, and its part of the deviance."""

    values: list[float]
    whitener: Whitener
    waves: Array
    ends: Array
    logarithm: float


class PathSignals(NamedTuple):
    """What one path adds to the regression: first its `local` signals for initial states, then one for each weight."""

    values: list[float]
    local: int
    raw: Array
    white: Array


class Orthogonal(NamedTuple):
    """The whitened signals, orthogonalised in a `table` that ends in the errors. See `orthogonalise`."""

    table: Array
    local: int
    root: Array
    coefficients: Array


@dataclass(eq=False)
class Point:
    """A `shape` with the best `weights` for it. `cost` is the deviance with the priors, infinite where not allowed.

    `squares` sums the squared innovations. `theta` is what the solver moves: the shape itself, unless the parameters
    are taken by name.
    """

    theta: Array
    shape: Array
    cost: float
    weights: Array
    squares: float
    priors: list[float]
    regression: Orthogonal
    noise: NoiseSignals
    paths: list[PathSignals]

    @classmethod
    def ruled_out(cls, shape: Array) -> "Point":
        empty = np.empty((1, 0))
        noise = NoiseSignals([math.nan], Whitener(empty, empty, empty, 0), empty, empty, 0)
        return cls(shape, shape, math.inf, empty[0], math.inf, [], Orthogonal(empty, 0, empty, empty), noise, [])

    def without_signals(self) -> "Point":
        """Its numbers alone. The signals are each as long as the record."""
        bare = Point.ruled_out(self.shape)
        return replace(self, regression=bare.regression, noise=bare.noise, paths=[])

    @property
    def values(self) -> Array:
        """The shape and then the weights."""
        return np.concatenate([self.shape, self.weights])

    @property
    def errors(self) -> Array:
        """The innovations."""
        return self.regression.table[-1]

    @property
    def root(self) -> Array:
        """The R factor of the signals of the weights that were solved for."""
        return self.regression.root[:, :-1]


class Slopes(NamedTuple):
    """The table [J e] of the readings, and that of the priors, in units in which squares are deviance.

    Each has a row for each number, and the errors last. `absorbed` holds what the solved weights take up of each
    derivative, in the coordinates of their R factor.
    """

    readings: Array
    priors: Array
    absorbed: Array

    @property
    def gram(self) -> Array:
        return self.readings @ self.readings.T + self.priors @ self.priors.T


@dataclass(frozen=True, eq=False)
class Likelihood:
    record: OutputRecord
    form: OutputForm

    def at(self, shape: Array, near: Point | None = None, weights: Array | None = None) -> Point:
        """The point for a shape. What is the same as at `near` is not done again.

        Given `weights` are taken as they are.
        """
        form, record, values = self.form, self.record, shape.tolist()
        if not all(_is_allowed(path, values[span][:-1]) for path, span in zip(form.paths, form.spans, strict=False)):
            return Point.ruled_out(shape)
        noise = near.noise if near else None
        if noise is None or noise.values != values[form.spans[-1]]:
            noise = self._noise(values[form.spans[-1]])
        if noise is None:
            return Point.ruled_out(shape)
        paths, priors = [], []
        for index, path in enumerate(form.paths):
            own, known = values[form.spans[index]], near.paths[index] if near else None
            is_known = known is not None and known.values == own
            if not (known and is_known and near and noise is near.noise):
                raw = known.raw if known and is_known else self._signals(index, own)
                known = PathSignals(own, form.start.signals(path), raw, record.passed(noise.whitener(raw)))
            paths.append(known)
            priors.append(self._prior(index, own))
        return self._regress(shape, noise, paths, priors, weights)

    def slopes(self, point: Point, moved: Array, reach: Array) -> Slopes:
        """The derivatives of the predictions along the entries `moved` of a point's values, each of some `reach`.

        This is Kaufman's Jacobian of a variable projection. For each number, one signal is simulated or whitened again
        with all coefficients held, and what those could take up is projected out. No regression is repeated.
        """
        form, record, shape = self.form, self.record, point.shape.tolist()
        readings, priors = np.zeros((len(moved) + 1, len(record))), np.zeros((len(moved) + 1, len(form.paths)))
        coefficients, stops = self._coefficients(point), [span.stop for span in form.spans]
        colours = {}
        for row, (entry, step) in enumerate(zip(moved.tolist(), (STEP * reach).tolist(), strict=True)):
            if entry >= len(shape):
                readings[row] = self._weight_signal(point, entry - len(shape))
                continue
            index = bisect.bisect(stops, entry)
            values = shape[form.spans[index]]
            values[entry - form.spans[index].start] += step
            if index < len(form.paths):
                change = self._signals(index, values) - point.paths[index].raw
                priors[row, index] = (point.priors[index] - self._prior(index, values)) / step
            elif entry >= len(shape) - form.noise.tones:
                change = self._waves(values) - self._waves(point.noise.values)
            else:
                colours[row] = values, step
                continue
            add_combination(change, coefficients[index] / step, record.edges, readings[row])
        plain = max(set(range(len(moved))) - colours.keys(), default=-1) + 1  # the colours mostly come last
        readings[:plain] = record.passed(point.noise.whitener(readings[:plain]))
        readings[-1], priors[-1] = point.errors, point.priors
        if colours:
            signals = np.array([self._ends[0], self._residual(point, coefficients)])
            base = self._scaled_innovations(point.noise.whitener, point.noise.values, signals, point)
            for row, (values, step) in colours.items():
                whitener = Whitener.of(form.noise, values, record.edges, record.used)
                if math.isfinite(whitener.logarithm):
                    readings[row] = (base - self._scaled_innovations(whitener, values, signals, point)) / step
        absorbed = project(point.regression.table[:-1], point.regression.local, record.edges, readings[:-1])
        readings *= math.sqrt(self.freedom / point.squares)
        return Slopes(readings, priors, absorbed)

    def disturbance(self, point: Point) -> Array:
        """The output less the model's response, in the record's units, and zero in the rows that have no reading."""
        ends = self._ends[-1] - point.weights[-1] * self._ends[-2]
        for response in self.responses(point):
            ends = ends - response
        return ends

    def responses(self, point: Point) -> Iterator[Array]:
        """What each path adds to the output."""
        for signals, span in zip(point.paths, self.form.weight_spans, strict=False):
            yield point.weights[span] @ signals.raw[signals.local : signals.local + span.stop - span.start]

    @cached_property
    def freedom(self) -> int:
        """The readings, less one for the level, over which the likelihood is averaged."""
        return self.record.count - self.record.offset

    def _regress(
        self, shape: Array, noise: NoiseSignals, paths: list[PathSignals], priors: list[float], weights: Array | None
    ) -> Point:
        ends, is_unstable = noise.ends, self.form.paths[0].unstable
        local = [ends[:-2], noise.waves, *(one.white[: one.local] for one in paths)]
        shared = [one.white[one.local :] for one in paths]
        if not is_unstable:
            shared.append(ends[-2:])
        if weights is not None:
            shared = [np.append(-weights, 1)[None] @ np.concatenate(shared)]
        table, count = np.concatenate(local + shared), sum(map(len, local))
        regression = Orthogonal(table, count, *orthogonalise(table, count, self.record.edges))
        squares = float(table[-1] @ table[-1]) + self.freedom * EXACT**2
        cost = self.freedom * math.log(squares / self.freedom) + noise.logarithm + sum(one * one for one in priors)
        if not math.isfinite(cost):
            return Point.ruled_out(shape)
        weights = regression.coefficients[0, count:] if weights is None else weights
        return Point(shape, shape, cost, weights, squares, priors, regression, noise, paths)

    def _coefficients(self, point: Point) -> list[Array]:
        """As (stretches, signals): those of each path's signals, then of the tones, and last of the levels."""
        form, solved = self.form, point.regression.coefficients
        first = form.integrators + 2 * form.noise.tones
        found = [solved[:, form.integrators : first], solved[:, : form.integrators]]
        for index, signals in enumerate(point.paths):
            own = np.empty((len(solved), len(signals.raw)))
            own[:, : signals.local] = solved[:, first : first + signals.local]
            is_unstable = form.paths[index].unstable
            own[:, signals.local :] = (
                np.append(point.weights, -1) if is_unstable else point.weights[form.weight_spans[index]]
            )
            found.insert(index, own)
            first += signals.local
        return found

    def _residual(self, point: Point, coefficients: list[Array]) -> Array:
        """What the disturbance's filter whitens into the errors."""
        is_unstable = self.form.paths[0].unstable
        left = np.zeros(len(self.record)) if is_unstable else self._ends[-1] - point.weights[-1] * self._ends[-2]
        tables = [*(one.raw for one in point.paths), self._waves(point.noise.values), self._ends[:-2]]
        for table, own in zip(tables, coefficients, strict=True):
            add_combination(table, -own, self.record.edges, left)
        return left

    def _weight_signal(self, point: Point, position: int) -> Array:
        signals = [signal for one in point.paths for signal in one.raw[one.local :]]
        return signals[position] if position < len(signals) else self._ends[-2]

    def _scaled_innovations(self, whitener: Whitener, values: list[float], signals: Array, point: Point) -> Array:
        """Those of a residual that follows the level in `signals`. Least squares on them maximises the likelihood."""
        level, errors = self.record.passed(whitener(signals))
        excess = self._logarithm(whitener, values, level) - point.noise.logarithm
        return np.asarray(errors * math.exp(excess / (2 * self.freedom)))

    def _prior(self, index: int, values: list[float]) -> float:
        return (SLOW_MODE_PRIOR if self.form.paths[index].zeros else SLOW_PRIOR) * slowness(values[:-1], self.record)

    @property
    def _ends(self) -> Array:
        return self.record.ends(self.form.integrators)

    def _noise(self, values: list[float]) -> NoiseSignals | None:
        record = self.record
        whitener = Whitener.of(self.form.noise, values, record.edges, record.used)
        if not math.isfinite(whitener.logarithm):
            return None
        ends = record.passed(whitener(self._ends))
        waves = record.passed(whitener(self._waves(values))) if self.form.noise.tones else ends[:0]
        return NoiseSignals(values, whitener, waves, ends, self._logarithm(whitener, values, ends[0]))

    def _logarithm(self, whitener: Whitener, values: list[float], level: Array) -> float:
        """The disturbance's part of the deviance.

        The whitened `level` is integrated out (restricted likelihood), or a slow drift would too often go unseen.
        """
        record = self.record
        if record.band:
            lines = [
                np.flatnonzero(own)[1:] / (last - first)
                for own, (first, last) in zip(record.lines, record.edges, strict=True)
            ]
            return 2 * float(np.log(self.form.noise.spectrum(values, 2 * np.pi * np.concatenate(lines))).sum())
        return whitener.logarithm + (math.log(float(level @ level) / record.count + 1e-300) if record.offset else 0)

    def _waves(self, values: list[float]) -> Array:
        return np.asarray(kernels.waves(np.array(self.form.noise.frequencies(values)), self.record.edges))

    def _signals(self, index: int, values: list[float]) -> Array:
        """Those of an unstable path end in the offset's and the output, after the filter that they all have passed."""
        record, path = self.record, self.form.paths[index]
        carry, read, shift = kernels.sampled(np.array(values[:-1]), path.integrators, path.zeros, values[-1])
        count, edges = self.form.start.signals(path) + len(read), record.edges
        table = np.empty((count + 2 * path.unstable, len(record)))
        if path.unstable:
            mirror = np.eye(len(carry))  # from [x; u] to [x; u - K x]
            mirror[-1, :-1] = -mirroring_gain(carry[:-1, :-1], carry[:-1, -1])
            carry, read = carry @ mirror, read @ mirror
            table[-2] = self._ends[-2] * _passed_level(values[:-1])
            kernels.respond(carry, mirror[-1:], np.zeros((len(edges), len(carry))), record.output, 0, edges, table[-1:])
        before = record.before[:, index].copy()
        kernels.path_signals(carry, read, shift, path.integrators, record.inputs[index], before, edges, table[:count])
        return table


def _is_allowed(path: PathForm, denominator: list[float]) -> bool:
    """Whether a path is as stable as its form says. No pole may grow by more than a factor of e in one sample."""
    if not path.unstable:
        return is_stable(denominator)
    lags = lags_of(np.array(denominator))
    return bool(lags.all() and 0 < np.max((-1 / lags).real) < 1)


def _passed_level(denominator: list[float]) -> float:
    """The steady-state gain of the all-pass filter of an unstable path."""
    poles = np.exp(-1 / lags_of(np.array(denominator)))
    return float(np.prod(-poles[np.abs(poles) > 1]).real)


def slowness(denominator: list[float], record: OutputRecord) -> float:
    """The logarithm of the factor by which some lags together exceed what the record can speak for, or zero."""
    time = max(abs(denominator[0]), math.sqrt(abs(denominator[1])) if denominator[1:] else 0) if denominator else 0
    return math.log(max(time / (SLOWEST_SHARE * record.longest), 1))
