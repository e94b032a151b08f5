"""The exact likelihood of one output under one form, with everything that enters linearly solved for.

Each input is simulated exactly through 1 / D(s) and its derivatives, the disturbance's Kalman filter whitens those
signals and the output, and least squares gives the numerators, the offset and any initial states.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from certidyn.data.arrays import Array
from certidyn.families.transfer_function import kernels
from certidyn.families.transfer_function.form import OutputForm, PathForm, Start, is_stable, lags_of, mirroring_gain
from certidyn.families.transfer_function.record import OutputRecord
from certidyn.regression.elimination_kernels import eliminate
from certidyn.systems.disturbance import Whitener

EXACT = 1e-8  # errors below this share of the output's size all count as exact
SLOWEST_SHARE = 0.25  # of the record: a slower lag cannot be told from an integrator, and takes any gain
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


@dataclass(eq=False)
class Point:
    """A `shape` with the best `weights` for it. `cost` is the deviance with the priors, infinite where not allowed.

    `errors` are the innovations, whose squares sum to `squares`, and `root` is the R factor of the weights' signals.
    `stretch` scales the errors so that least squares on them maximises the likelihood. `theta` is what the solver
    moves: the shape itself, unless the parameters are taken by name.
    """

    theta: Array
    shape: Array
    cost: float
    weights: Array
    errors: Array
    squares: float
    stretch: float
    priors: list[float]
    root: Array
    noise: NoiseSignals
    paths: list[PathSignals]

    @classmethod
    def ruled_out(cls, shape: Array) -> "Point":
        empty = np.empty(0)
        noise = NoiseSignals([math.nan], Whitener(empty, empty, empty, 0), empty, empty, 0)
        return cls(shape, shape, math.inf, empty, empty, math.inf, 1, [], empty, noise, [])

    @property
    def values(self) -> Array:
        """The shape and then the weights."""
        return np.concatenate([self.shape, self.weights])


@dataclass(frozen=True, eq=False)
class Likelihood:
    record: OutputRecord
    form: OutputForm

    def at(self, shape: Array, near: Point | None = None, weights: Array | None = None) -> Point:
        """The point for a shape. What is the same as at `near` is not done again.

        Given `weights` are taken as they are.
        """
        form, record, values = self.form, self.record, shape.tolist()
        noise = near.noise if near else None
        if noise is None or noise.values != values[form.spans[-1]]:
            noise = self._noise(values[form.spans[-1]])
        if noise is None:
            return Point.ruled_out(shape)
        paths, priors = [], []
        for index, path in enumerate(form.paths):
            own, known = values[form.spans[index]], near.paths[index] if near else None
            if known is not None and known.values == own:
                local, raw = known.local, known.raw
            elif not _is_allowed(path, own[:-1]):
                return Point.ruled_out(shape)
            else:
                local, raw = self._signals(index, own)
                known = None
            if known is None or near is None or noise is not near.noise:
                known = PathSignals(own, local, raw, record.passed(noise.whitener(raw)))
            paths.append(known)
            priors.append((SLOW_MODE_PRIOR if path.zeros else SLOW_PRIOR) * slowness(own[:-1], record))
        return self._regress(shape, noise, paths, priors, weights)

    def scaled_errors(self, point: Point, base: Point) -> Array:
        """The errors and priors of a point, in units in which their squares are the deviance near a `base` point."""
        unit = math.sqrt(self.freedom / base.squares) * point.stretch / base.stretch
        return np.concatenate([point.errors * unit, point.priors])

    def disturbance(self, point: Point) -> Array:
        """The output less the model's response, in the record's units, and zero in the rows that have no reading."""
        ends = self._ends[-1] - point.weights[-1] * self._ends[-2]
        for signals, span in zip(point.paths, self.form.weight_spans, strict=False):
            ends = ends - point.weights[span] @ signals.raw[signals.local : signals.local + span.stop - span.start]
        return ends

    def colour(self, point: Point) -> float:
        """The logarithm of the factor by which the disturbance's variance over the record exceeds its innovations'."""
        if not self.form.noise.size:
            return 0.0
        frequencies = np.pi * (2 / max(self.record.longest, 4)) ** np.linspace(1, 0, 24)
        spectrum = self.form.noise.spectrum(point.noise.values, frequencies)
        return math.log(max(np.trapezoid(spectrum, frequencies) / np.pi, 1))

    @cached_property
    def freedom(self) -> int:
        """The readings, less one for the level, over which the likelihood is averaged."""
        return self.record.count - self.record.offset

    def _regress(
        self, shape: Array, noise: NoiseSignals, paths: list[PathSignals], priors: list[float], weights: Array | None
    ) -> Point:
        ends, levels = noise.ends, self.form.integrators
        local = [ends[:levels], noise.waves, *(one.white[: one.local] for one in paths)]
        shared = [*(one.white[one.local :] for one in paths), ends[-2:]]
        if self.form.paths[0].unstable:  # its signals end in the output, after the filter that they all have passed
            shared = [shared[0][:-1], ends[-2:-1] * _passed_level(paths[0].values[:-1]), shared[0][-1:]]
        if weights is not None:
            shared = [np.append(-weights, 1)[None] @ np.concatenate(shared)]
        table = np.concatenate(local + shared)
        root, solved = eliminate(table, sum(map(len, local)), self.record.edges)
        errors = table[-1]
        squares = float(errors @ errors) + self.freedom * EXACT**2
        cost = self.freedom * math.log(squares / self.freedom) + noise.logarithm + sum(one * one for one in priors)
        if not math.isfinite(cost):
            return Point.ruled_out(shape)
        stretch = math.exp(noise.logarithm / (2 * self.freedom))
        weights = solved if weights is None else weights
        return Point(shape, shape, cost, weights, errors, squares, stretch, priors, root[:, :-1], noise, paths)

    @cached_property
    def _ends(self) -> Array:
        """The constant and the powers of time that integrators need, the offset's signal, and the output."""
        record, count = self.record, self.form.integrators
        powers = [record.time**power / math.factorial(power) for power in range(count + 1)]
        return np.array([*powers[:-1], powers[-1] * record.offset, record.output])

    def _noise(self, values: list[float]) -> NoiseSignals | None:
        """The level is integrated out (restricted likelihood), or a slow drift would too often be estimated as none."""
        record, form = self.record, self.form.noise
        whitener = Whitener.of(form, values, record.edges, record.used)
        if not math.isfinite(logarithm := whitener.logarithm):
            return None
        ends = record.passed(whitener(self._ends))
        waves = record.passed(whitener(form.waves(values, record.time))) if form.tones else ends[:0]
        if record.band:
            lines = [
                np.flatnonzero(own)[1:] / (last - first)
                for own, (first, last) in zip(record.lines, record.edges, strict=True)
            ]
            logarithm = 2 * float(np.log(form.spectrum(values, 2 * np.pi * np.concatenate(lines))).sum())
        elif record.offset:
            logarithm += math.log(float(ends[0] @ ends[0]) / record.count + 1e-300)
        return NoiseSignals(values, whitener, waves, ends, logarithm)

    def _signals(self, index: int, values: list[float]) -> tuple[int, Array]:
        record, path = self.record, self.form.paths[index]
        carry, read, shift = sampled(path, np.array(values[:-1]), values[-1])
        size, edges = path.states, record.edges
        local = self.form.start.signals(path)
        table, start = np.empty((local + path.zeros + 1 + path.unstable, len(record))), np.zeros((len(edges), size + 1))
        if path.unstable:
            mirror = np.eye(size + 1)  # from [x; u] to [x; u - K x]
            mirror[-1, :-1] = -mirroring_gain(carry[:-1, :-1], carry[:-1, -1])
            kernels.respond(carry @ mirror, mirror[-1:], start, record.output, 0, edges, table[-1:])
            carry, read = carry @ mirror, read @ mirror
        start[:, path.integrators] = start[:, size] = record.before[:, index]
        kernels.respond(carry, read, start, record.inputs[index], shift, edges, table[local : local + len(read)])
        if local:  # another input before the stretch, and then each free response
            silence = np.zeros(len(record))
            start[:, path.integrators] = start[:, size] = 1
            count = local if self.form.start == Start.STEPPED else 1
            kernels.respond(carry, read[:count], start, silence, shift, edges, table[:count])
        if self.form.start == Start.MOVING and size:
            start[:] = np.arange(size + 1) == size - 1
            kernels.respond(carry, np.eye(size, size + 1), start, silence, 0, edges, table[1:local])
        return local, table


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


def sampled(path: PathForm, denominator: Array, delay: float) -> tuple[Array, Array, int]:
    """The matrices `carry` and `read` of `kernels.respond` that give s^k / D(s) for each weight, and the whole delay.

    The state runs that many samples late, and is read the remaining part of a sample ahead.
    """
    shift = math.ceil(delay) if path.is_direct else math.floor(delay) + 1
    ahead = kernels.held(denominator, path.integrators, shift - delay)
    read = ahead[: path.zeros + 1]
    if path.is_direct and path.poles:
        read[-1] = (ahead[-1] - np.append(1, denominator[:-1]) @ ahead[path.integrators : -1]) / denominator[-1]
    return kernels.held(denominator, path.integrators, 1.0), read, shift
