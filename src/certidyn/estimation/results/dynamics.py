"""Gains, time constants, stability and frequency responses of a linear fit, with bounds.

On an `EllipsoidSet` the bounds hold for every member, so all at once. On an `Uncertainty` each holds on its own.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import scipy

from certidyn.data.arrays import Array, Frozen, assign
from certidyn.estimation.band import Band
from certidyn.estimation.results.poles import (
    SMALLEST_POLE,
    Modes,
    TimeConstants,
    decay_times,
    matched_moduli,
    matched_swings,
    shapes_of,
    swing_in_discs,
    swing_of,
)
from certidyn.guarantees.certificate import Certificate, Grade
from certidyn.guarantees.ellipsoid import EllipsoidSet, spectral_norm
from certidyn.guarantees.interval import Interval
from certidyn.guarantees.proofs.robustness import UncertainMatrix, response_discs
from certidyn.guarantees.uncertainty import Uncertainty
from certidyn.systems.lagged import selector, shift_register
from certidyn.systems.linear_system import LinearSystem, with_delays_apart

Stability = Literal["stable", "unstable", "not established"]
BANDWIDTH_POINTS = 19
MANY_POLES, FEW_DRAWS = 60, 10
SLOPE_STEPS = 2048
UNSEEN = 1.5  # widths of a step response's band, within which its start may hide
UNDER_WAY = 0.3  # of its rise over one time constant: by then it has begun, however wide the band
POLE_SEARCH_BUDGET = 150  # poles times states; each further pole is only known to be no slower than the set allows


@dataclass(frozen=True, eq=False)
class FrequencyResponse(Frozen):
    """The complex response `value`, (frequencies, outputs, inputs), and a `radius` within which the truth lies.

    `frequencies` are in radians per unit of time.
    """

    frequencies: Array
    value: Array
    radius: Array

    @property
    def magnitude(self) -> Interval:
        size = np.abs(self.value)
        return Interval(size, np.maximum(size - self.radius, 0), size + self.radius)

    @property
    def phase(self) -> Interval:
        """In degrees, unwrapped along the frequencies."""
        angle, size = np.degrees(np.unwrap(np.angle(self.value), axis=0)), np.abs(self.value)
        share = np.divide(self.radius, size, out=np.full(size.shape, np.inf), where=size > 0)
        width = np.where(share < 1, np.degrees(np.arcsin(np.minimum(share, 1))), 180)
        return Interval(angle, angle - width, angle + width)


@dataclass(frozen=True, eq=False)
class TimeResponse(Interval):
    """A response, (steps, outputs, inputs), at the times `time`. Each entry's bounds hold on their own.

    No theorem is applied to a time response, so its `grade` is "approximate" even for a proven fit, or else "none".
    """

    time: Array
    grade: Grade


@dataclass(frozen=True, eq=False)
class Dynamics:
    """A linear `system` and the `region` that bounds it: a proven set, or else its large-sample `uncertainty`.

    Nothing is claimed outside the `band`. The draws of an uncertainty may differ from the system in their order.
    """

    system: LinearSystem
    certificate: Certificate
    region: EllipsoidSet | Uncertainty[LinearSystem] | None
    uncertainty: Uncertainty[LinearSystem] | None
    band: Band | None = None

    def __post_init__(self) -> None:
        if type(self.system) is LinearSystem:  # a file of format version 1 holds its delays as states
            assign(self, system=with_delays_apart(self.system))

    @cached_property
    def typical(self) -> "Dynamics":
        """The same quantities with large-sample bounds, whatever the grade."""
        return self if self.region is self.uncertainty else replace(self, region=self.uncertainty)

    @cached_property
    def gain(self) -> Interval:
        value = self.system.gain
        low, high = np.full(value.shape, -np.inf), np.full(value.shape, np.inf)
        if not self.shows_gain:
            return Interval(value, low, high)
        if isinstance(self.region, EllipsoidSet):
            for centre, radius in self._discs(self.region, 1.0):
                low, high = np.maximum(low, centre - radius), np.minimum(high, centre + radius)
        elif self.region is not None and value.size:
            side = self.system.is_past_integrator
            # Once a pole crosses 1, the gain has passed through infinity.
            beyond = np.copysign(np.inf, value)
            low, high = self.region.interval(lambda other: other.gain if other.is_past_integrator == side else beyond)
        return Interval(value, np.minimum(low, value), np.maximum(high, value))

    @property
    def shows_gain(self) -> bool:
        """Whether the band reaches down to the steady state."""
        slowest = swing_of(self.system.poles)[0].min(initial=0.5) / self.system.dt
        return self.band is None or self.band.shows_gain(slowest)

    @cached_property
    def slope(self) -> Interval:
        """Where the system integrates and a rival has a slow lag instead, the rival's steepest slope counts."""
        integrates = self.system.slope != 0

        def slope_of(other: LinearSystem) -> Array:
            slope = other.slope
            if not (is_slow := integrates & (slope == 0)).any():
                return slope
            rises = other.prompt.impulse_response(SLOPE_STEPS)[1:] / other.dt
            return np.where(is_slow, np.take_along_axis(rises, np.abs(rises).argmax(axis=0)[None], axis=0)[0], slope)

        return self._large_sample(slope_of, is_claimed=self.band is None or not self.band.low)

    @cached_property
    def dead_time(self) -> Interval:
        value = self.system.dead_time
        if self.uncertainty is None:
            return Interval(value, 0 * value, value + np.inf)
        low, high = self.uncertainty.interval(lambda other: other.dead_time_range)
        if (is_rounded := np.ptp(self.system.dead_time_range, axis=0) > 0).any():
            hidden = np.where(is_rounded, self._unseen_start(), 0)
            low, high = low - 2 * hidden, high + hidden
        return Interval(value, np.clip(low[0], 0, value), np.maximum(high[1], value))

    def _unseen_start(self) -> Array:
        """For how long after its first sample each step response is too small to tell from none, (outputs, inputs).

        A delay in whole samples was chosen, and has no spread of its own. It could as well lie anywhere in this time,
        or as far again before it, since a lag that starts gently passes for a delay.
        """
        system = self.system
        if self.band is not None and not self.shows_gain:
            return np.full(system.dead_time.shape, 0.5 / self.band.high)
        rise = min(decay_times(np.abs(system.poles), 1.0).max(initial=1), SLOPE_STEPS)
        response = self.step_response(int(system.dead_time.max() / system.dt + rise) + 3)
        sizes, doubt = np.abs(response.value), (response.high - response.low).max(axis=0)
        is_seen = sizes > np.minimum(UNSEEN * doubt, UNDER_WAY * sizes.max(axis=0))
        has_effect = ((response.low > 0) | (response.high < 0)).any(axis=0)
        first = np.where(has_effect, response.time[is_seen.argmax(axis=0)], np.inf)
        return np.asarray(np.maximum(first - system.dead_time - system.dt, 0))

    @cached_property
    def bandwidth(self) -> Interval:
        """The lowest frequency, in cycles per unit of time, at which each response is 3 dB below its gain.

        It is infinite if the response never falls that far, and NaN where the gain is zero or infinite.
        """
        system = self.system
        lowest = max(np.abs(system.poles - 1).min(initial=1) / 30, 1e-7)
        fine = np.geomspace(lowest, np.pi, 400) / system.dt
        crossings = _falls(_shares(system, fine), fine)
        found = np.unique(crossings[np.isfinite(crossings)])
        near = np.outer(found[:: 1 + len(found) // 8], [0.9, 0.97, 1.03, 1.1]).ravel()
        grid = np.union1d(fine[:: 399 // BANDWIDTH_POINTS], near[near < fine[-1]])
        shares = self._large_sample(lambda other: _shares(other, grid), is_claimed=self.shows_gain)
        ends = _falls(np.maximum(shares.low, 0), grid), _falls(shares.high, grid)
        value, low, high = np.array([crossings, *ends]) / (2 * np.pi)
        high = high if self.band is None else np.where(self.band.holds(high), high, np.inf)
        return Interval(value, np.fmin(np.maximum(low, 0), value), np.fmax(high, value))

    def relative_gain(self, inputs: int) -> Interval:
        """Bristol's array for the first `inputs`. An output that integrates counts with its slopes."""

        def relative(other: LinearSystem) -> Array:
            slope = other.slope[:, :inputs]
            gain = np.where(slope.any(axis=1, keepdims=True), slope, other.gain[:, :inputs])
            is_regular = np.isfinite(gain).all() and np.linalg.det(gain) != 0
            return gain * np.linalg.inv(gain).T if is_regular else np.full(gain.shape, np.nan)

        return self._large_sample(
            relative, is_claimed=bool(np.isfinite([self.gain.low, self.gain.high]).all() or self.system.slope.any())
        )

    @cached_property
    def stability(self) -> Stability:
        if isinstance(self.region, EllipsoidSet):
            for matrix in self._companions:
                if matrix.avoids_circle(0, 1):
                    return "stable" if np.abs(np.linalg.eigvals(matrix.A)).max() < 1 else "unstable"
        elif self.region is not None:
            low, high = self.radius_range
            # Large samples take many time constants: on fewer, least squares makes a slow pole look faster.
            if high < 1 - 3 / self.region.freedom or low > 1:
                return "stable" if high < 1 else "unstable"
        return "not established"

    @cached_property
    def radius_range(self) -> tuple[Any, Any]:
        """Large-sample bounds on the slowest pole's modulus. For a large system, a few draws and their spread serve."""
        if (uncertainty := self.uncertainty) is None:
            return 0.0, np.inf
        if len(self.system.poles) <= MANY_POLES:
            return uncertainty.interval(lambda other: np.array(other.spectral_radius))
        radii = [other.spectral_radius for other in uncertainty.sample(FEW_DRAWS, np.random.default_rng(0))]
        reach = scipy.special.stdtrit(FEW_DRAWS - 1, (1 + uncertainty.confidence) / 2) * np.std(radii, ddof=1)
        return np.mean(radii) - reach, np.mean(radii) + reach

    @cached_property
    def time_constants(self) -> TimeConstants:
        poles, dt = self._poles, self.system.dt
        moduli = np.abs(poles)
        low, high = np.zeros(len(poles)), np.full(len(poles), np.inf)
        if isinstance(self.region, EllipsoidSet) and len(poles):
            radii, largest = self._pole_radii
            low, high = np.maximum(moduli - radii, 0), np.minimum(moduli + radii, largest)
        elif isinstance(self.region, Uncertainty) and len(poles):
            own, slowest = self.system.poles, 1 / self.region.freedom
            low, high = self.region.interval(lambda other: matched_moduli(own, other.poles, slowest)[self._ranks])
        if self.band is not None:
            frequencies = swing_of(poles)[0] / dt
            is_outside = ~self.band.holds(frequencies)
            low = np.where(is_outside & (frequencies > self.band.high), 0, low)
            high = np.where(is_outside & (frequencies < self.band.high), np.inf, high)
        bounds = moduli, np.minimum(low, moduli), np.maximum(high, moduli)
        value, shortest, longest = (decay_times(bound, dt) for bound in bounds)
        damping = Interval(*(ends[1] for ends in self._swings))
        return TimeConstants(value, shortest, longest, poles, damping, 2 * np.pi * dt / np.angle(poles[poles.imag > 0]))

    @cached_property
    def modes(self) -> Modes:
        shapes = self.shapes
        if self.system.output_size == 1:
            return Modes(*self.swings, Interval(shapes, shapes, shapes))
        return Modes(*self.swings, self._large_sample(self._shapes_of))

    @cached_property
    def swings(self) -> tuple[Interval, Interval]:
        """The frequency and the damping of the `modes`."""
        ends = np.array(self._swings)[..., np.argsort(self._swings[0][0])]
        return Interval(*ends[:, 0] / self.system.dt), Interval(*ends[:, 1])

    @property
    def shapes(self) -> Array:
        """The estimated shapes of the `modes`."""
        return self._shapes_of(self.system)

    def _shapes_of(self, other: LinearSystem) -> Array:
        swings, largest = self._references
        shapes = shapes_of(other, swings)
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.asarray((shapes / np.take_along_axis(shapes, largest[:, None], axis=1)).real)

    @cached_property
    def _references(self) -> tuple[Array, Array]:
        """The pole of each mode, and the output that swings most in it."""
        swings = self._poles[self._poles.imag > 0]
        swings = swings[np.argsort(swing_of(swings)[0])]
        return swings, np.abs(shapes_of(self.system, swings)).argmax(axis=1)

    @cached_property
    def _ranks(self) -> Array:
        """Where the poles that are shown stand among all: one of each pair, and no pair outside the band."""
        poles = self.system.poles
        is_shown = (poles.imag >= 0) & (np.abs(poles) > SMALLEST_POLE)
        if self.band is not None:
            frequencies = swing_of(poles)[0] / self.system.dt
            is_shown &= np.where(poles.imag == 0, ~self.band.omits(frequencies), self.band.lists(frequencies))
        return np.flatnonzero(is_shown)

    @cached_property
    def _poles(self) -> Array:
        return np.asarray(self.system.poles[self._ranks], complex)

    @cached_property
    def _swings(self) -> tuple[Array, Array, Array]:
        """The value and the two ends of `swing_of` for the poles that oscillate, slowest first."""
        oscillates = self._poles.imag > 0
        swings = self._poles[oscillates]
        value = swing_of(swings)
        low, high = (np.outer(ends, np.ones(len(swings))) for ends in ([0, -1], [np.inf, 1]))

        def matched(other: LinearSystem) -> Array:
            return swing_of(other.poles[matched_swings(swings, other.poles)]) if other.poles.size else value * np.nan

        if isinstance(self.region, EllipsoidSet) and swings.size:
            radii, largest = self._pole_radii
            low, high = swing_in_discs(
                swings, radii[oscillates], np.minimum(np.abs(swings) + radii[oscillates], largest)
            )
        elif isinstance(self.region, Uncertainty) and swings.size:
            low, high = np.clip(self.region.interval(matched), low, high)
        return value, np.minimum(low, value), np.maximum(high, value)

    def frequency_response(self, frequencies: Array) -> FrequencyResponse:
        value = self.system.frequency_response(frequencies)
        radius = np.full(value.shape, np.inf)
        if isinstance(self.region, EllipsoidSet):
            for index, point in enumerate(np.exp(1j * self.system.dt * frequencies)):
                for centre, reach in self._discs(self.region, complex(point)):
                    radius[index] = np.minimum(radius[index], np.abs(centre - value[index]) + reach)
        elif self.region is not None:
            radius = self.region.interval(lambda other: np.abs(other.frequency_response(frequencies) - value))[1]
        if self.band is not None:
            radius[~self.band.holds(np.abs(frequencies) / (2 * np.pi))] = np.inf
            value = self.system.to_continuous().frequency_response(frequencies) if self.band.is_continuous else value
        return FrequencyResponse(frequencies, value, radius)

    def impulse_response(self, steps: int) -> TimeResponse:
        """The response to a unit pulse at time 0."""
        return self._time_response(lambda system: system.impulse_response(steps))

    def step_response(self, steps: int) -> TimeResponse:
        """The response to a unit step at time 0."""
        return self._time_response(lambda system: system.step_response(steps))

    def _time_response(self, response: Callable[[LinearSystem], Array]) -> TimeResponse:
        value = response(self.system)
        time = self.system.dt * np.arange(len(value))
        if self.uncertainty is None or not self.shows_gain:
            return TimeResponse(value, value - np.inf, value + np.inf, time, "none")
        low, high = self.uncertainty.interval(response)
        return TimeResponse(value, np.minimum(low, value), np.maximum(high, value), time, "approximate")

    def _large_sample(self, quantity: Callable[[LinearSystem], Array], *, is_claimed: bool = True) -> Interval:
        value = quantity(self.system)
        low, high = np.full(value.shape, -np.inf), np.full(value.shape, np.inf)
        if self.uncertainty is not None and is_claimed and value.size:
            low, high = self.uncertainty.interval(quantity)
        return Interval(value, np.fmin(low, value), np.fmax(high, value))

    def _discs(self, region: EllipsoidSet, point: complex) -> list[tuple[Array, Array]]:
        layout = self.certificate.layout
        feedback = selector(layout, "measured", len(layout.targets), point)
        source = selector(layout, "input", self.system.input_size, point)
        return [response_discs(ellipsoid, feedback, source) for ellipsoid in region.ellipsoids()]

    @cached_property
    def _companions(self) -> list[UncertainMatrix]:
        """For each ellipsoid, the matrices whose eigenvalues are the members' poles, in standardised units."""
        assert isinstance(self.region, EllipsoidSet)
        layout = self.certificate.layout
        measured = np.array([term.kind == "measured" for term in layout.terms])
        shift, _, entry, to_terms, _ = shift_register(layout, measured, self.system.input_size)
        units = np.resize(self.certificate.scales[len(layout.terms) :], len(shift))
        entry, to_terms = entry / units[:, None], to_terms * units
        return [
            UncertainMatrix(shift + entry @ one.centre @ to_terms, entry @ one.left, one.right.T @ to_terms).balanced()
            for one in self.region.ellipsoids()
        ]

    @cached_property
    def _pole_radii(self) -> tuple[Array, float]:
        """For each pole, a disc in which every member has one; and a bound on the modulus of all their poles."""
        poles = self._poles
        radii, largest = np.full(len(poles), np.inf), np.inf
        for matrix in self._companions:
            values, vectors = np.linalg.eig(matrix.A)
            # To first order, a pole moves by the norms of its residue's two factors.
            moves = np.linalg.norm(matrix.C @ vectors, axis=0) * np.linalg.norm(
                np.linalg.pinv(vectors) @ matrix.B, axis=1
            )
            moves = np.minimum(moves, np.sqrt(spectral_norm(matrix.B) * spectral_norm(matrix.C)))
            slowest = np.argmax(np.abs(values))
            largest = matrix.enclosure(0, abs(values[slowest]), 1.02 * moves[slowest], largest)
            for index, pole in enumerate(poles[: max(POLE_SEARCH_BUDGET // len(values), 1)]):
                nearest = np.argmin(np.abs(values - pole))
                radii[index] = matrix.enclosure(pole, abs(values[nearest] - pole), 1.02 * moves[nearest], radii[index])
        return radii, min(largest, 1 - 1e-12) if self.stability == "stable" else largest


def _shares(system: LinearSystem, frequencies: Array) -> Array:
    """Each response's size over its gain; NaN where it has no gain to compare with."""
    gain = np.abs(system.gain)
    return system.magnitude(frequencies) / np.where((gain > 0) & (gain < np.inf), gain, np.nan)


def _falls(shares: Array, grid: Array) -> Array:
    """Where on a rising grid of frequencies these `_shares` first fall by 3 dB."""
    with np.errstate(all="ignore"):
        margins = np.log(shares * np.sqrt(2))
        after = np.maximum((margins < 0).argmax(axis=0), 1)
        above, below = (np.take_along_axis(margins, index[None], axis=0)[0] for index in (after - 1, after))
        crossing = grid[after - 1] * (grid[after] / grid[after - 1]) ** np.nan_to_num(above / (above - below), nan=1)
    crossing = np.where(margins[0] < 0, 0, np.where((margins < 0).any(axis=0), crossing, np.inf))
    return np.where(np.isnan(shares[0]), np.nan, crossing)
