"""When a model is accurate enough."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from certidyn.data.arrays import Array, as_positive, assign
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Channels
from certidyn.estimation.regress import foci
from certidyn.estimation.results.dynamics import SMALLEST_POLE, Dynamics, decay_times
from certidyn.estimation.results.result import Result
from certidyn.guarantees.ellipsoid import spectral_norm
from certidyn.guarantees.interval import Interval
from certidyn.regression.layout import Layout
from certidyn.systems.linear_system import LinearSystem

MINOR = 0.2  # gains and time constants below this share of the largest count as minor


class Criterion(ABC):
    """A demand on a fit's bounds. A monitor stops when it is met."""

    @abstractmethod
    def shortfall(self, result: Result) -> float:
        """How many times too wide the bounds are: at most 1 once the demand is met. It may be infinite."""

    @abstractmethod
    def describe(self) -> str: ...

    def foci(self, layout: Layout, channels: Channels) -> tuple[Array, ...]:
        """What the bound should be narrow for, as in `Tuning`."""
        return foci(layout, channels)

    def objection(self, result: Result) -> str:
        """Why a proven fit that meets the demand in numbers still does not prove it; or nothing."""
        return ""

    def disagreement(self, result: Result, reference: Result) -> float:
        """The shortfall of `result`'s behaviour against a richer model's bounds; 0 if behaviour is not at stake."""
        return 0.0

    @property
    def is_about_behaviour(self) -> bool:
        """Whether the demand is on how the plant behaves, rather than on a model's coefficients."""
        return True


@dataclass(frozen=True, init=False)
class Tolerance(Criterion):
    """The errors to allow. All that are given must be met.

    `radius` is for the spectral norm of the error in [A B]. `entries` gives an absolute error for chosen coefficients,
    as in {"B[0,1]": 0.02}. `gain` and `time_constants` are relative: 0.1 is within 10%. A gain whose effect on an
    output is under a fifth of the strongest one's is measured against that fifth, and time constants under a fifth of
    the slowest are left out.
    """

    radius: float | None
    entries: dict[str, float] | None
    gain: float | None
    time_constants: float | None

    def __init__(
        self,
        radius: float | None = None,
        *,
        entries: Mapping[str, float] | None = None,
        gain: float | None = None,
        time_constants: float | None = None,
    ) -> None:
        limits = {"radius": radius, "gain": gain, "time_constants": time_constants}
        if not entries and all(limit is None for limit in limits.values()):
            raise InputError("A tolerance needs a radius, entries, gain or time_constants, such as gain=0.1.")
        for name, limit in limits.items():
            assign(self, **{name: None if limit is None else as_positive(limit, f"The tolerance on the {name}")})
            if name != "radius" and limit is not None and limit > 1:
                raise InputError(f"The tolerance on the {name} is a fraction, such as 0.1 for 10%; got {limit}.")
        checked = {name: as_positive(limit, f"The tolerance on {name}") for name, limit in (entries or {}).items()}
        assign(self, entries=checked or None)

    @property
    def is_about_behaviour(self) -> bool:
        return bool(self.gain or self.time_constants)

    @property
    def is_radius(self) -> bool:
        """Whether the spectral norm is all that is asked for."""
        return not (self.entries or self.is_about_behaviour)

    def describe(self) -> str:
        parts = [f"spectral-norm error within {self.radius:g}"] if self.radius else []
        parts += [f"{name} within {limit:g}" for name, limit in (self.entries or {}).items()]
        relative = {"gain": self.gain, "time constants": self.time_constants}
        return ", ".join(parts + [f"{name} within {100 * limit:.3g}%" for name, limit in relative.items() if limit])

    def foci(self, layout: Layout, channels: Channels) -> tuple[Array, ...]:
        spectral, slow = foci(layout, channels)
        limits = self.entry_limits(layout).min(axis=0)
        chosen = np.diag(1 / limits)[:, np.isfinite(limits)]
        wanted = [(spectral, self.radius), (chosen, self.entries), (slow, self.is_about_behaviour)]
        return tuple(focus for focus, limit in wanted if limit)

    def shortfall(self, result: Result) -> float:
        certificate, ratios = result.certificate, [self.disagreement(result, result)]
        if self.radius:
            ratios.append(certificate.radius_of(certificate.layout.varying) / self.radius)
        if self.entries:
            limits, bounds = self.entry_limits(certificate.layout), certificate.intervals
            errors = np.maximum(bounds.high - bounds.value, bounds.value - bounds.low)
            ratios.append(np.max(errors[..., np.isfinite(limits)] / limits[np.isfinite(limits)]))
        return float(max(ratios))

    def disagreement(self, result: Result, reference: Result) -> float:
        ratios = [0.0]
        if self.gain:
            own, bounds = _dynamics(result).system.gain, _dynamics(reference).gain
            ratios.append(_relative_error(own, bounds, _gain_floor(result, own)) / self.gain)
        if self.time_constants:
            own, bounds = _major_time_constants(_dynamics(result).system), reference.time_constants
            count = len(own) if reference is result else min(len(own), len(bounds.value), 1)
            first = Interval(bounds.value[:count], bounds.low[:count], bounds.high[:count])
            ratios.append(_relative_error(own[:count], first, np.zeros(count)) / self.time_constants)
        return max(ratios)

    def misses(self, truth: Result, estimates: Array) -> Array:
        """For a stack of estimates of `truth`'s coefficients, each one's error as a multiple of the tolerance."""
        layout, count = truth.certificate.layout, len(estimates)
        errors, ratios = estimates - truth.certificate.estimate, []
        if self.radius:
            ratios.append(spectral_norm(errors[..., layout.varying]).reshape(count, -1).max(axis=1) / self.radius)
        if self.entries:
            ratios.append(np.abs(errors / self.entry_limits(layout)).reshape(count, -1).max(axis=1))
        systems = list(map(truth.system_with, estimates)) if self.is_about_behaviour else []
        if self.gain:
            true = _dynamics(truth).system.gain
            exact, floor = Interval(true, true, true), _gain_floor(truth, true)
            ratios.append(np.array([_relative_error(system.gain, exact, floor) for system in systems]) / self.gain)
        if self.time_constants:
            system = _dynamics(truth).system
            true = _major_time_constants(system)
            ranks, exact = np.flatnonzero(system.poles.imag >= 0)[: len(true)], Interval(true, true, true)
            found = [decay_times(np.abs(other.poles[ranks]), other.dt) for other in systems]
            ratios.append(np.array([_relative_error(one, exact, 0 * ranks) for one in found]) / self.time_constants)
        return np.max(ratios, axis=0)

    def entry_limits(self, layout: Layout) -> Array:
        """The tolerance of each coefficient; infinite for those that were not chosen."""
        limits = np.full((len(layout.targets), len(layout.terms)), np.inf)
        parts = np.array([term.part for term in layout.terms])
        for name, limit in (self.entries or {}).items():
            match = re.fullmatch(r"(.+)\[(\d+),(\d+)\]", name.replace(" ", ""))
            columns = np.flatnonzero(parts == match[1]) if match else np.empty(0, int)
            if not match or int(match[2]) >= len(limits) or int(match[3]) >= len(columns):
                shapes = [
                    f"{part} is {len(limits)} by {np.sum(parts == part)}" for part in dict.fromkeys(parts) if part
                ]
                raise InputError(f"There is no entry {name!r}. Write it like A[0,1], from 0: {', '.join(shapes)}.")
            limits[int(match[2]), columns[int(match[3])]] = limit
        return limits


def as_criterion(tolerance: float | Criterion) -> Criterion:
    """A number is a tolerance on the spectral norm."""
    return tolerance if isinstance(tolerance, Criterion) else Tolerance(as_positive(tolerance, "tolerance"))


def _dynamics(result: Result) -> Dynamics:
    if result.dynamics is None:
        raise InputError(
            f"Only a linear model has gains and time constants, and this is a {result.structure.describe()}. "
            "Put the tolerance on the radius or on entries."
        )
    return result.dynamics


def _gain_floor(result: Result, gain: Array) -> Array:
    """For each gain, the size at which its effect is `MINOR` times the strongest on its output."""
    if not gain.size:
        raise InputError("A tolerance on the gain needs a model with inputs. Name the inputs.")
    layout, swings = result.certificate.layout, np.ones(gain.shape[1])
    for index in layout.positions("input"):
        swings[layout.terms[index].channel] = result.certificate.scales[index]
    return MINOR * np.abs(gain * swings).max(axis=1, keepdims=True) / swings


def _major_time_constants(system: LinearSystem) -> Array:
    durations = decay_times(np.abs(system.poles[system.poles.imag >= 0]), system.dt)
    return durations[(durations >= MINOR * durations[0]) & (np.abs(system.poles[0]) > SMALLEST_POLE)]


def _relative_error(value: Array, bounds: Interval, floor: Array) -> float:
    """The largest error of `value` relative to a truth within `bounds`, whose size counts as at least `floor`."""
    if not value.size or not np.isfinite([value, bounds.low, bounds.high]).all():
        return np.inf
    # The ratio is monotone between the floors and beyond them, so it peaks at one of these.
    truths = np.clip([bounds.low, bounds.high, floor + 0 * value, -floor + 0 * value], bounds.low, bounds.high)
    return float(np.max(np.abs(value - truths) / np.maximum(np.abs(truths), floor + 1e-200)))
