"""Gains, time constants, stability and frequency responses of a linear fit, with bounds.

On an `EllipsoidSet` the bounds hold for every member, so all at once. On an `Uncertainty` each holds on its own.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from certidyn.data.arrays import Array, Frozen
from certidyn.guarantees.certificate import Certificate, Grade
from certidyn.guarantees.ellipsoid import EllipsoidSet, spectral_norm
from certidyn.guarantees.interval import Interval
from certidyn.guarantees.proofs.robustness import UncertainMatrix, response_discs
from certidyn.guarantees.uncertainty import Uncertainty
from certidyn.systems.lagged import selector, shift_register
from certidyn.systems.linear_system import LinearSystem

Stability = Literal["stable", "unstable", "not established"]
SMALLEST_POLE = 1e-6  # anything faster is a delay, not a time constant
POLE_SEARCH_BUDGET = 150  # poles times states; each further pole is only known to be no slower than the set allows


@dataclass(frozen=True, eq=False)
class TimeConstants(Interval):
    """One time constant per real pole or complex pair, slowest first; infinite for a pole that does not decay.

    `damping` and `period` belong to those of the `poles` that oscillate, in the same order.
    """

    poles: Array
    damping: Interval
    period: Array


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
    """A linear `system` and the `region` that bounds it: a proven set, or else its large-sample `uncertainty`."""

    system: LinearSystem
    certificate: Certificate
    region: EllipsoidSet | Uncertainty[LinearSystem] | None
    uncertainty: Uncertainty[LinearSystem] | None

    @cached_property
    def typical(self) -> "Dynamics":
        """The same quantities with large-sample bounds, whatever the grade."""
        return self if self.region is self.uncertainty else replace(self, region=self.uncertainty)

    @cached_property
    def gain(self) -> Interval:
        value = self.system.gain
        low, high = np.full(value.shape, -np.inf), np.full(value.shape, np.inf)
        if isinstance(self.region, EllipsoidSet):
            for centre, radius in self._discs(self.region, 1.0):
                low, high = np.maximum(low, centre - radius), np.minimum(high, centre + radius)
        elif self.region is not None and value.size:
            side = _side_of_one(self.system)
            # Once a pole crosses 1, the gain has passed through infinity.
            beyond = np.copysign(np.inf, value)
            low, high = self.region.interval(lambda other: other.gain if _side_of_one(other) == side else beyond)
        return Interval(value, np.minimum(low, value), np.maximum(high, value))

    @cached_property
    def stability(self) -> Stability:
        if isinstance(self.region, EllipsoidSet):
            for matrix in self._companions:
                if matrix.avoids_circle(0, 1):
                    return "stable" if np.abs(np.linalg.eigvals(matrix.A)).max() < 1 else "unstable"
        elif self.region is not None:
            low, high = self.region.interval(lambda other: np.array(other.spectral_radius))
            # Large samples take many time constants: on fewer, least squares makes a slow pole look faster.
            if high < 1 - 3 / self.region.freedom or low > 1:
                return "stable" if high < 1 else "unstable"
        return "not established"

    @cached_property
    def time_constants(self) -> TimeConstants:
        ranks = np.flatnonzero((self.system.poles.imag >= 0) & (np.abs(self.system.poles) > SMALLEST_POLE))
        poles = self.system.poles[ranks].astype(complex)
        moduli, swings = np.abs(poles), poles[poles.imag > 0]
        low, high = np.zeros(len(poles)), np.full(len(poles), np.inf)
        damping_ends = np.full(len(swings), -1.0), np.ones(len(swings))
        if isinstance(self.region, EllipsoidSet) and len(poles):
            radii, largest = self._pole_radii(poles)
            low, high = np.maximum(moduli - radii, 0), np.minimum(moduli + radii, largest)
            damping_ends = _damping_in_discs(swings, radii[poles.imag > 0], high[poles.imag > 0])
        elif isinstance(self.region, Uncertainty) and len(poles):
            low, high = self.region.interval(lambda other: np.abs(np.append(other.poles, 0 * ranks)[ranks]))
            damping_ends = self.region.interval(
                lambda other: _damping(other.poles[np.abs(other.poles - swings[:, None]).argmin(axis=1)]),
            )
        damping = _damping(swings)
        bounds = moduli, np.minimum(low, moduli), np.maximum(high, moduli)
        value, shortest, longest = (decay_times(bound, self.system.dt) for bound in bounds)
        ratios = Interval(damping, np.minimum(damping_ends[0], damping), np.maximum(damping_ends[1], damping))
        return TimeConstants(value, shortest, longest, poles, ratios, 2 * np.pi * self.system.dt / np.angle(swings))

    def frequency_response(self, frequencies: Array) -> FrequencyResponse:
        value = self.system.frequency_response(frequencies)
        radius = np.full(value.shape, np.inf)
        if isinstance(self.region, EllipsoidSet):
            for index, point in enumerate(np.exp(1j * self.system.dt * frequencies)):
                for centre, reach in self._discs(self.region, complex(point)):
                    radius[index] = np.minimum(radius[index], np.abs(centre - value[index]) + reach)
        elif self.region is not None:
            radius = self.region.interval(lambda other: np.abs(other.frequency_response(frequencies) - value))[1]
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
        if self.uncertainty is None:
            return TimeResponse(value, value - np.inf, value + np.inf, time, "none")
        low, high = self.uncertainty.interval(response)
        return TimeResponse(value, np.minimum(low, value), np.maximum(high, value), time, "approximate")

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

    def _pole_radii(self, poles: Array) -> tuple[Array, float]:
        """For each pole, a disc in which every member has one; and a bound on the modulus of all their poles."""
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


def decay_times(moduli: Array, dt: float) -> Array:
    """The time constants of poles with these moduli; infinite for those that do not decay."""
    with np.errstate(divide="ignore"):
        return np.where(moduli < 1, -dt / np.log(moduli), np.inf)


def _side_of_one(system: LinearSystem) -> float:
    return float(np.linalg.slogdet(np.eye(system.state_size) - system.A)[0])


def _damping(poles: Array) -> Array:
    rates = np.log(np.where(poles == 0, 1e-300, poles).astype(complex))
    return -rates.real / np.maximum(np.abs(rates), 1e-300)


def _damping_in_discs(poles: Array, radii: Array, largest: Array) -> tuple[Array, Array]:
    """Bounds on the damping ratio over discs, from the annular sector that holds each."""
    moduli, angles = np.abs(poles), np.angle(poles)
    turn = np.where(radii < moduli, np.arcsin(np.minimum(radii / moduli, 1)), np.pi)
    corners = [
        _damping(np.clip(modulus, 1e-300, 1e300) * np.exp(1j * np.clip(angle, 0, np.pi)))
        for modulus in (moduli - radii, largest)
        for angle in (angles - turn, angles + turn)
    ]
    return np.min(corners, axis=0), np.max(corners, axis=0)
