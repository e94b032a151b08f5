"""The settings with the least load error under a bound on the peak sensitivity.

The criterion is that of Garpinger, Hagglund and Astrom, "Criteria and Trade-offs in PID Design". For given
proportional and derivative parts, the largest integral gain within the bound has a closed form, so only those parts are
searched: on a coarse grid, and then ever closer to the best so far. Few plants ever set the bound. The search runs on
the model, adds plants on which the bound then fails, and runs again. Where a resonance that the log could not show, or
the noise, would hold the gain back, it is repeated behind filters on the measurement.
"""

import itertools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from certidyn.control.loop import outside
from certidyn.control.pid.loops import Loops, Transients
from certidyn.control.pid.settings import FILTER_RATIO, Settings, tustin
from certidyn.control.pid.trial import load_error
from certidyn.data.arrays import Array

RARE_PEAK = 3.0  # times the bound, for the few plants outside the confidence level
RARE_PRICE = 1.3  # the factor by which those few plants may raise the load error
FILTERS = 0.03 * 1.8 ** np.arange(7)  # times of the measurement's filter, over that of the loop
QUICKEST_FILTER = 0.5  # samples; a quicker one would ring
WORTH_A_FILTER = 1.03  # the factor by which a filter must cut the load error
DEAR_CAUTION = 1.5  # of the load error with an exact model; beyond it, a filter may be the cheaper cure
MOST_PEAK = 12.0  # a loop that cannot do better is given up
RAISE = 1.2  # the steps in which a bound that is out of reach is raised
MOST_ROUNDS, MOST_MOVES = 16, 30
SCATTER = 96  # candidates about the best so far
FINEST = 0.004  # the last spacing of the logarithm of the gain
LEAST_TD = 0.01  # samples; where the noise limit leaves less, there is no derivative
LEAST_TI = 0.5  # samples; that is already a pure integrator, and no control system takes less
ROUNDING = 1 + 1e-9
BATCH = 16  # candidates whose loops are worked out at a time


@dataclass(frozen=True)
class Demands:
    """The `peak` must hold on the share `confidence` of the plants, and the actuator's `noise` on the model.

    With `series`, the controller must also have a series form. The loop's gain must have fallen to 1 by the
    `crossover`, in radians per sample, and its gain around an unseen resonance be at most `exposure`.
    """

    peak: float
    noise: float
    integral: bool
    derivative: bool
    confidence: float
    series: bool = False
    crossover: float | None = None
    exposure: float = math.inf


class Tuning(NamedTuple):
    """The `settings`, the `demands` that they meet, and the settings that would do if the model were exact.

    `guard_price` is the factor by which allowing for an unseen resonance has raised the load error.
    """

    settings: Settings
    demands: Demands
    if_exact: Settings
    guard_price: float = 1.0


class _Found(NamedTuple):
    """A `point` holds the logarithms of the gain, td and the filter's ratio. Times are in samples."""

    point: Array
    ki: float
    error: float


def tune(loops: Loops, demands: Demands, *, may_be_noisier: bool) -> Tuning | None:
    """The best settings. They are exposed to an unseen resonance only if no others hold the plant."""
    plain = _within_reach(loops, replace(demands, exposure=math.inf), may_be_noisier=may_be_noisier)
    if plain is None:
        return None
    guarded = replace(plain.demands, exposure=demands.exposure)
    controller = plain.settings.response(loops.frequencies, loops.model.dt)
    loop = loops.alone.closed(controller)
    is_exposed = loop.exposure[0] > guarded.exposure
    is_noisy, error = loops.actuator_noise(loop) * WORTH_A_FILTER > guarded.noise, load_error(plain.settings, loops)
    if not (is_exposed or is_noisy or error > DEAR_CAUTION * load_error(plain.if_exact, loops)):
        return plain
    options, errors = [], []
    for time in [0.0, *np.unique(np.maximum(FILTERS / loops.crossover(controller), QUICKEST_FILTER)).tolist()]:
        options.append(tuning := _tuned(loops, guarded, time) if time or is_exposed else plain)
        errors.append(load_error(tuning.settings, loops) * (WORTH_A_FILTER if time else 1) if tuning else math.inf)
        if min(errors[-2:]) > min(errors):  # two filters in turn have not helped
            break
    best = options[int(np.argmin(errors))] or plain
    price = load_error(best.settings, loops) / error if is_exposed else 1.0
    return best._replace(if_exact=plain.if_exact, guard_price=price)


def _within_reach(loops: Loops, demands: Demands, *, may_be_noisier: bool) -> Tuning | None:
    """If no settings meet the demands, the noise limit gives way if it may, and then the peak."""
    tuning = _tuned(loops, demands)
    if tuning is None and may_be_noisier:
        demands = replace(demands, noise=math.inf)
        tuning = _tuned(loops, demands)
    while tuning is None and demands.peak < MOST_PEAK:
        demands = replace(demands, peak=1 + RAISE * (demands.peak - 1))
        if _tuned(loops, demands) is not None:
            # At the very edge of what can be reached, there is hardly any integral action.
            tuning = _tuned(loops, replace(demands, peak=1 + RAISE * (demands.peak - 1)))
    return tuning


def _tuned(loops: Loops, demands: Demands, smoothing: float = 0.0) -> Tuning | None:
    """The best settings behind a filter of `smoothing` samples on the measurement.

    The few plants outside the confidence level are held within a wider bound, unless that costs too much.
    """
    search = _Search(loops, demands, smoothing)
    if (exact := search.best(None)) is None or (found := search.held(exact, math.inf)) is None:
        return None
    safer = search.held(found, RARE_PEAK * demands.peak)
    if safer is not None and safer.error <= RARE_PRICE * found.error:
        found = safer
    return Tuning(search.settings(found), demands, search.settings(exact))


class _Search:
    def __init__(self, loops: Loops, demands: Demands, smoothing: float) -> None:
        self.loops, self.demands, self.smoothing = loops, demands, smoothing
        self.sign = float(loops.signs[0])
        self.transients = Transients.of(loops, loops.frequencies[loops.ultimate] / 2)
        self.bounds, self.rng = {0: demands.peak}, np.random.default_rng(0)

    def settings(self, found: _Found) -> Settings:
        (kp,), (td,), (filter_time,) = self._parts(found.point[None])
        ti, dt = kp / found.ki if found.ki else math.inf, self.loops.model.dt
        times = ti, td, filter_time * (td > 0), self.smoothing
        return Settings(float(self.sign * kp), *(float(time * dt) for time in times))

    def held(self, start: _Found, rare_peak: float) -> _Found | None:
        """The best settings that keep the peak at the confidence level, and `rare_peak` on the remaining plants."""
        loops, demands, found = self.loops, self.demands, start
        limits = np.full(len(loops.systems), demands.peak)
        limits[: outside(len(limits) - 1, demands.confidence)] = rare_peak
        for _ in range(MOST_ROUNDS):
            controller = self._responses(found.point[None], np.array([found.ki]), loops.frequencies)[0]
            peaks = loops.closed(controller, demands.integral).peaks
            order = np.argsort(-peaks, kind="stable")
            failing = np.flatnonzero(peaks[order] > limits * ROUNDING).tolist()
            if not failing:
                return found
            self.bounds |= {int(order[rank]): limits[rank] for rank in failing[:2] + failing[4:5]}
            if (following := self.best(found)) is None:
                break
            found = following
        return None

    def best(self, near: _Found | None) -> _Found | None:
        """The best settings whose peak is within the `bounds` of the plants that have one so far."""
        plants = self.loops.around([self.loops.systems[plant] for plant in self.bounds])
        peaks = np.array(list(self.bounds.values()))
        spacing = 0.05
        found = None if near is None else self._least(self._around(near.point, spacing, np.zeros(3)), plants, peaks)
        if found is None:
            spacing, found = 0.12, self._least(self._coarse(), plants, peaks)
            if found is None:
                return None
            controller = self._responses(found.point[None], np.array([found.ki]), self.loops.frequencies)[0]
            self.transients = Transients.of(self.loops, self.loops.crossover(controller))
            found = found._replace(error=math.inf)
        trail = [found.point]
        while spacing > FINEST and len(trail) < MOST_MOVES:
            points = self._around(found.point, spacing, found.point - trail[max(len(trail) - 4, 0)])
            other = self._least(points, plants, peaks, found.error) or found
            spacing /= 1 if other.error < (1 - 0.02 * spacing) * found.error else 2.5
            found = other
            trail.append(found.point)
        return found

    def _coarse(self) -> Array:
        """Gains and derivative times on a wide range about those at which the model would ring."""
        at = self.loops.ultimate
        if self.demands.crossover is not None:
            at = min(at, int(np.searchsorted(self.loops.frequencies, self.demands.crossover)))
        gains = np.arange(-7, 2.6, 0.25) - math.log(max(abs(self.loops.response[at]), 1e-300))
        times = np.arange(-2, 3.1, 0.7) - math.log(self.loops.frequencies[at])
        shapes = [times, np.log([FILTER_RATIO, 6, 2])] if self.demands.derivative else [[0], [0]]
        return np.array(list(itertools.product(gains, *shapes)))

    def _around(self, point: Array, spacing: float, drift: Array) -> Array:
        """Points nearby. The best lie along narrow ridges, so half are scattered along the search's recent `drift`."""
        if not self.demands.derivative:
            return point + spacing * np.outer(np.linspace(-4, 4, 17), [1, 0, 0])
        steps = spacing * self.rng.standard_normal((SCATTER, 3)) * [1, 1.5, 5]
        steps[::2] = steps[::2] / 4 + self.rng.uniform(0, 1.5, (SCATTER // 2, 1)) * drift
        points = point + steps
        points[:, 2] = points[:, 2].clip(0, math.log(FILTER_RATIO))
        return np.asarray(points)

    def _parts(self, points: Array) -> tuple[Array, Array, Array]:
        """The gain, td and the time of the derivative's filter."""
        kp, td, ratio = np.exp(points.T)
        return kp, td * (td > LEAST_TD) * self.demands.derivative, np.maximum(td / ratio, QUICKEST_FILTER)

    def _responses(self, points: Array, ki: Array, frequencies: Array) -> Array:
        rate = tustin(frequencies)
        return np.asarray(self.sign * (self._direct(points, rate) + ki[:, None] / rate) / (1 + self.smoothing * rate))

    def _direct(self, points: Array, rate: Array) -> Array:
        """The proportional and derivative parts, (points, frequencies)."""
        kp, td, filter_time = (one[:, None] for one in self._parts(points))
        return np.asarray(kp + kp * td / (1 / rate + filter_time) if self.demands.derivative else kp + 0 * rate)

    def _ki_at_crossover(self, points: Array) -> Array:
        """The largest integral gain that leaves the loop's gain within 1 there; negative if none does."""
        if self.demands.crossover is None:
            return np.full(len(points), np.inf)
        frequencies, rate = self.loops.frequencies, tustin(np.array([self.demands.crossover]))
        size = np.interp(math.log(self.demands.crossover), np.log(frequencies), np.log(abs(self.loops.response)))
        own = self._direct(points, rate)[:, 0]
        room = np.abs(1 + self.smoothing * rate) ** 2 / math.exp(2 * size) - own.real**2
        return np.where(room > 0, (own.imag + np.sqrt(room.clip(0))) * rate.imag, -1)

    def _largest_ki(self, points: Array, plants: Loops, peaks: Array) -> Array:
        """The top of the first range of integral gains that keeps every bound; infinite if there is none.

        The bound keeps C out of a disc about -1 / G at each frequency, and the integral moves C straight down. So each
        frequency rules out one range of gains.
        """
        rate = tustin(plants.frequencies)
        responses, own = (
            self.sign * plants.responses[0][..., 0, 0] / (1 + self.smoothing * rate),
            self._direct(points, rate),
        )
        centres = -1 / np.where(responses == 0, 1e-100, responses)
        radii = np.abs(centres) / peaks[:, None]
        is_near = (centres.real + radii > own.real.min(axis=0)) & (centres.real - radii < own.real.max(axis=0))
        at = np.nonzero(is_near)[1]
        apart, scale = own[:, at] - centres[is_near], rate.imag[at]
        room = radii[is_near] ** 2 - apart.real**2
        half = np.sqrt(np.maximum(room, 0))
        lows, highs = np.where(room > 0, (apart.imag - half) * scale, np.inf), (apart.imag + half) * scale
        order = np.argsort(lows, axis=1)
        lows, highs = np.take_along_axis(lows, order, 1), np.take_along_axis(highs, order, 1)
        covered = np.maximum.accumulate(np.pad(highs, ((0, 0), (1, 0))), axis=1)[:, :-1]
        return np.where(lows > covered, lows, np.inf).min(axis=1, initial=np.inf)

    def _least(self, points: Array, plants: Loops, peaks: Array, to_beat: float = math.inf) -> _Found | None:
        """The best of some points. The error is at least 1 / ki, so most of them need no closer look."""
        has_integral, best = self.demands.integral, None
        ki = self._largest_ki(points, plants, peaks) if has_integral else np.zeros(len(points))
        most = np.minimum(self._ki_at_crossover(points), np.exp(points[:, 0]) / LEAST_TI)
        ki = np.minimum(ki, most)
        if self.demands.series and self.demands.derivative:
            kp, td, filter_time = self._parts(points)
            shortest_ti = ROUNDING * (np.sqrt(td) + np.sqrt(td + filter_time)) ** 2
            ki = np.minimum(ki, kp / shortest_ti)
        order = np.argsort(-ki)
        order = order[ki[order] > 0 if has_integral else ki[order] == 0]
        while len(order := order[ki[order] * to_beat > 1] if has_integral else order):
            batch, order = order[:BATCH], order[BATCH:]
            if found := self._least_of_batch(points[batch], ki[batch], plants, peaks, to_beat):
                best, to_beat = found, found.error
        return best

    def _least_of_batch(self, points: Array, ki: Array, plants: Loops, peaks: Array, to_beat: float) -> _Found | None:
        has_integral, controllers = self.demands.integral, self._responses(points, ki, plants.frequencies)
        loop, demands = self.loops.alone.closed(controllers, has_integral), self.demands
        is_quiet = (self.loops.actuator_noise(loop) <= demands.noise) & (loop.exposure[:, 0] <= demands.exposure)
        stable = np.flatnonzero(is_quiet & loop.is_stable[:, 0])
        responses = self._responses(points[stable], ki[stable], self.transients.frequencies)
        for error, index in sorted(zip(self.transients.load_errors(responses, has_integral), stable, strict=True)):
            if error < to_beat and (plants.closed(controllers[index], has_integral).peaks <= peaks * ROUNDING).all():
                return _Found(points[index], float(ki[index]), float(error))
        return None
