"""The quantities of a linear model that a tolerance can be about, each as a function of a system."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.estimation.results.assessment import Source
from certidyn.estimation.results.poles import SMALLEST_POLE
from certidyn.estimation.results.result import Result
from certidyn.systems.linear_system import LinearSystem

MINOR = 0.2  # gains and time constants below this share of the largest count as minor
RESPONSE_POINTS = 24
SLOWEST_FREQUENCY = 0.1  # of the default band, in radians over the plant's time scale


@dataclass(frozen=True, eq=False)
class Target(ABC):
    """Some entries of a linear `fit`, each wanted within a relative error of `limit`."""

    fit: Result
    limit: float
    name: ClassVar[str]

    @abstractmethod
    def measure(self, system: LinearSystem) -> Array:
        """The entries in a system that is near the fitted one; NaN for those that it does not have."""

    @cached_property
    def value(self) -> Array:
        return self.measure(self.system)

    @cached_property
    def floor(self) -> Array:
        """The size against which the error of a smaller entry is measured."""
        return np.zeros(self.value.shape)

    @abstractmethod
    def shortfall(self) -> float:
        """The largest error that the bounds of the fit allow in `value`, as a multiple of the limit."""

    def within(self, low: Array, high: Array) -> float:
        """The shortfall if each true entry lies between these ends."""
        if not self.value.size or not np.isfinite([self.value, low, high]).all():
            return np.inf
        # The ratio is monotone between the floors and beyond them, so it peaks at one of these.
        truths = np.clip([low, high, self.floor, -self.floor], low, high)
        return float(np.max(np.abs(self.value - truths) / self.sizes(truths)))

    def require_estimate(self) -> None:
        """Refuse a fit in which the entries are not there, or are not numbers that more data would narrow."""
        if not self.value.size or not np.isfinite(self.value).all():
            raise InputError(
                f"The fitted model has no finite {self.name} to put a tolerance on. Ask for a quantity that the "
                "printed fit shows, or for the response."
            )

    def miss(self, system: LinearSystem) -> float:
        """The error of a system, as a multiple of the limit, if the fitted one is true."""
        with np.errstate(invalid="ignore"):
            ratios = np.abs(self.measure(system) - self.value) / self.sizes(self.value)
        return float(ratios.max()) if ratios.size and not np.isnan(ratios).any() else np.inf

    def sizes(self, truths: Array) -> Array:
        """The errors that the limit allows in entries of these true values."""
        return self.limit * np.maximum(np.abs(truths), self.floor + 1e-200)

    @property
    def system(self) -> LinearSystem:
        assert isinstance(self.fit.system, LinearSystem)
        return self.fit.system


class PathTarget(Target):
    """An entry for each output and each input that can be moved. Measured disturbances are left out."""

    @cached_property
    def moved(self) -> slice:
        if not (count := len(self.fit.channels.manipulated)):
            raise InputError(f"A tolerance on the {self.name} needs a model with inputs. Name the inputs.")
        return slice(count)

    @cached_property
    def integrates(self) -> Array:
        return np.asarray(self.system.slope[:, self.moved] != 0)

    def minor(self, effects: Array) -> Array:
        """For entries (..., outputs, inputs), the size at which each is `MINOR` times the strongest on its output."""
        return MINOR * np.abs(effects * self._swings).max(axis=-1, keepdims=True) / self._swings

    @cached_property
    def _swings(self) -> Array:
        """How far each input moves in the data."""
        certificate, source, names = self.fit.certificate, self.fit.source, self.fit.channels.inputs
        swings, positions = np.ones(len(names)), certificate.layout.positions("input")
        for index in positions:
            swings[certificate.layout.terms[index].channel] = certificate.scales[index]
        if not positions and isinstance(source, Source):
            swings = np.nanstd(np.vstack([run.drive for run in source.runs]), axis=0)
        elif not positions:
            swings = np.array([np.ptp(self.fit.operating_range[name]) for name in names])
        return np.where(swings > 0, swings, 1)[self.moved]


class Gain(PathTarget):
    """The steady-state gains, and the slope where the plant integrates."""

    name = "gain"

    def measure(self, system: LinearSystem) -> Array:
        slope = system.slope[:, self.moved]
        return np.where(self.integrates, np.where(slope != 0, slope, np.nan), system.gain[:, self.moved])

    @cached_property
    def floor(self) -> Array:
        slopes, gains = (self.minor(self.value * kind) for kind in (self.integrates, ~self.integrates))
        return np.where(self.integrates, slopes, gains)

    def shortfall(self) -> float:
        ends = np.zeros((2, *self.value.shape))
        for name, chosen in (("gain", ~self.integrates), ("slope", self.integrates)):
            if chosen.any():
                bounds = getattr(self.fit, name)
                ends[:, chosen] = bounds.low[:, self.moved][chosen], bounds.high[:, self.moved][chosen]
        return self.within(*ends)


class DeadTime(PathTarget):
    """The dead times of the paths that are not minor. A short one is measured against the plant's other times."""

    name = "dead time"

    def measure(self, system: LinearSystem) -> Array:
        return system.dead_time[:, self.moved][self._major]

    @cached_property
    def floor(self) -> Array:
        return np.full(self.value.shape, max(MINOR * _slowest(self.system), self.system.dt))

    def shortfall(self) -> float:
        bounds = self.fit.dead_time
        return self.within(*(end[:, self.moved][self._major] for end in (bounds.low, bounds.high)))

    def require_estimate(self) -> None:
        if np.ptp(self.system.dead_time_range, axis=0)[:, self.moved][self._major].any():
            raise InputError(
                f"A {self.fit.structure.describe()} counts its dead time in whole samples, which more data does not "
                "narrow. Fit TransferFunction for a tolerance on the dead time."
            )

    @cached_property
    def _major(self) -> Array:
        gain = Gain(self.fit, self.limit)
        return np.asarray(np.abs(gain.value) >= gain.floor)


@dataclass(frozen=True, eq=False)
class Response(PathTarget):
    """The complex response over a `band` in cycles per unit of time.

    Without one, it is that of the whole response down to a fifth of its peak, with any integrator taken out.
    """

    band: tuple[float, float] | None
    name = "response"

    def measure(self, system: LinearSystem) -> Array:
        return system.frequency_response(self.frequencies)[..., self.moved]

    @cached_property
    def frequencies(self) -> Array:
        """In radians per unit of time. They hold every resonance in the band."""
        system, nyquist = self.system, np.pi / self.system.dt
        low, high = SLOWEST_FREQUENCY / max(_slowest(system) + system.dead_time.max(), system.dt), nyquist
        if self.band is not None:
            if 2 * np.pi * self.band[0] >= nyquist:
                raise InputError(
                    f"The tolerance's band starts at {self.band[0]:g}, and a log sampled every {system.dt:g} shows "
                    f"nothing above {0.5 / system.dt:g}. Give the band in cycles per unit of time (Hz for seconds)."
                )
            high = min(2 * np.pi * self.band[1], nyquist)
            low = 2 * np.pi * self.band[0] or min(low, high / 10)
        elif self.fit.band is not None:
            high = min(high, 2 * np.pi * self.fit.band.high)
            low = min(max(low, 2 * np.pi * self.fit.band.low), high)
        peaks = np.angle(system.poles) / system.dt
        return np.union1d(np.geomspace(low, high, RESPONSE_POINTS), peaks[(low < peaks) & (peaks < high)])

    @cached_property
    def floor(self) -> Array:
        if self.band is not None:
            return self.minor(self.value)
        rates = np.where(self.integrates.any(axis=1, keepdims=True), self.frequencies[:, None, None], 1)
        return self.minor(self.value * rates).max(axis=0) / rates

    def shortfall(self) -> float:
        bounds = self.fit.frequency_response(self.frequencies)
        centre, radius = bounds.value[..., self.moved], bounds.radius[..., self.moved]
        errors, least = np.abs(centre - self.value) + radius, np.maximum(np.abs(centre) - radius, 0)
        with np.errstate(over="ignore"):
            return float(np.max(errors / self.sizes(least)))


class PoleTarget(Target):
    """An entry for each of some `rates`, which are the fitted poles in continuous time."""

    @property
    @abstractmethod
    def rates(self) -> Array: ...

    def nearest(self, rates: Array) -> Array:
        """Where the nearest of other rates is to each of these. Rival forms have other poles, so ranks do not serve."""
        return np.abs(np.log(rates / self.rates[:, None])).argmin(axis=1)

    def matched(self, system: LinearSystem) -> Array:
        rates = _rates(system)
        return rates[self.nearest(rates)] if len(rates) and len(self.rates) else self.rates * np.nan


class TimeConstant(PoleTarget):
    name = "time constants"

    @cached_property
    def rates(self) -> Array:
        rates = _rates(self.system)
        return rates[MINOR * -rates.real <= np.abs(rates.real).min(initial=np.inf)]

    def measure(self, system: LinearSystem) -> Array:
        decays = -self.matched(system).real
        return np.divide(1, decays, out=np.full(len(decays), np.inf), where=decays > 0)

    def shortfall(self) -> float:
        found = self.fit.time_constants
        rates = np.log(found.poles) / self.fit.system.dt
        if not (rates != 0).any() or not len(self.rates):
            return np.inf
        chosen = np.flatnonzero(rates != 0)[self.nearest(rates[rates != 0])]
        return self.within(found.low[chosen], found.high[chosen])


class Frequency(PoleTarget):
    """The natural frequency of each oscillating pair of poles."""

    name = "frequency"

    @cached_property
    def rates(self) -> Array:
        """Those of the pairs that last at least `MINOR` times as long as the one that lasts longest."""
        rates = _rates(self.system)
        rates = rates[(rates.imag > 0) & (rates.imag * self.system.dt < np.pi)]
        if self.fit.band is not None:
            rates = rates[self.fit.band.holds(np.abs(rates) / (2 * np.pi))]
        return rates[MINOR * np.abs(rates.real) <= np.abs(rates.real).min(initial=np.inf) + 1e-2 * np.abs(rates)]

    def measure(self, system: LinearSystem) -> Array:
        return np.abs(self.matched(system)) / (2 * np.pi)

    def shortfall(self) -> float:
        assert self.fit.dynamics is not None
        frequency, damping = self.fit.dynamics.swings
        if not frequency.value.size or not len(self.rates):
            return np.inf
        chosen = self.nearest(2 * np.pi * frequency.value * np.exp(1j * np.arccos(-damping.value)))
        bounds = damping if isinstance(self, Damping) else frequency
        return self.within(bounds.low[chosen], bounds.high[chosen])


class Damping(Frequency):
    name = "damping"

    def measure(self, system: LinearSystem) -> Array:
        rates = self.matched(system)
        return np.asarray(-rates.real / np.abs(rates))


def _rates(system: LinearSystem) -> Array:
    """One pole of each pair in continuous time, slowest first, without integrators and delays."""
    poles = system.poles.astype(complex)
    poles = poles[(poles.imag >= 0) & (np.abs(poles) > SMALLEST_POLE) & (poles != 1)]
    return np.log(poles.real + 1j * np.abs(poles.imag)) / system.dt


def _slowest(system: LinearSystem) -> float:
    """The time scale of the slowest pole, which for a resonance is that of one radian."""
    return float(1 / np.abs(_rates(system)).min(initial=np.inf))
