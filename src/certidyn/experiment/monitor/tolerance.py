"""When a model is accurate enough."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, as_floats, as_positive, assign
from certidyn.data.errors import InputError, unknown_name
from certidyn.data.trajectory import Channels
from certidyn.estimation.regress import foci
from certidyn.estimation.results.assessment import Source
from certidyn.estimation.results.result import Result
from certidyn.experiment.monitor.targets import Damping, DeadTime, Frequency, Gain, Response, Target, TimeConstant
from certidyn.guarantees.certificate import Certificate
from certidyn.guarantees.ellipsoid import spectral_norm
from certidyn.regression.layout import Layout

RELATIVE: dict[str, Any] = {
    "gain": Gain,
    "time_constants": TimeConstant,
    "dead_time": DeadTime,
    "frequency": Frequency,
    "damping": Damping,
    "response": Response,
}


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

    @property
    def is_about_behaviour(self) -> bool:
        """Whether the demand is on how the plant behaves, rather than on a model's coefficients."""
        return True


@dataclass(frozen=True, init=False)
class Tolerance(Criterion):
    """The errors to allow. All that are given must be met.

    `radius` is for the spectral norm of the error in [A B]. `entries` gives an absolute error for chosen coefficients,
    as in {"B[0,1]": 0.02}. The others are relative: 0.1 is within 10%.

    `gain` means the slope where the plant integrates. A gain whose effect on an output is under a fifth of the
    strongest one's is measured against that fifth, and its `dead_time` is left out; so are measured disturbances. A
    dead time under a fifth of the slowest time constant is measured against that fifth, and `time_constants` under it
    are left out. `frequency` and `damping` are those of the modes that ring longest. `response` is for the complex
    frequency response over a `band`, in cycles per unit of time; with no band, it is for all frequencies, and where
    the response is under a fifth of its peak it is measured against that fifth. A nonlinear model has these at the
    mean of its inputs. `parameters` is for all named parameters, or for some, as in {"drag": 0.05}.
    """

    radius: float | None
    entries: dict[str, float] | None
    gain: float | None
    time_constants: float | None
    dead_time: float | None
    frequency: float | None
    damping: float | None
    response: float | None
    band: tuple[float, float] | None
    parameters: dict[str, float] | float | None

    def __init__(
        self,
        radius: float | None = None,
        *,
        entries: Mapping[str, float] | None = None,
        gain: float | None = None,
        time_constants: float | None = None,
        dead_time: float | None = None,
        frequency: float | None = None,
        damping: float | None = None,
        response: float | None = None,
        band: ArrayLike | None = None,
        parameters: Mapping[str, float] | float | None = None,
    ) -> None:
        shares = dict(zip(RELATIVE, (gain, time_constants, dead_time, frequency, damping, response), strict=True))
        assign(self, **{name: _share(limit, name) for name, limit in shares.items()})
        assign(self, radius=None if radius is None else as_positive(radius, "The tolerance on the radius"))
        checked = {name: as_positive(limit, f"The tolerance on {name}") for name, limit in (entries or {}).items()}
        assign(self, entries=checked or None, band=_band(band, response))
        if isinstance(parameters, Mapping):
            assign(self, parameters={name: _share(limit, name) for name, limit in parameters.items()} or None)
        else:
            assign(self, parameters=_share(parameters, "parameters"))
        if not (self.is_about_behaviour or self.is_about_coefficients):
            raise InputError(
                f"A tolerance needs a radius, entries, parameters or one of {', '.join(RELATIVE)}, such as gain=0.1."
            )

    @property
    def is_about_behaviour(self) -> bool:
        return any(getattr(self, name) for name in RELATIVE)

    @property
    def is_about_coefficients(self) -> bool:
        return bool(self.radius or self.entries or self.parameters)

    @property
    def is_radius(self) -> bool:
        """Whether the spectral norm is all that is asked for."""
        return not (self.entries or self.parameters or self.is_about_behaviour)

    @property
    def shares(self) -> dict[str, float]:
        """The relative errors that are asked for, by the name of their quantity."""
        shares = {kind.name: limit for name, kind in RELATIVE.items() if (limit := getattr(self, name))}
        if self.band:
            shares[f"response from {self.band[0]:g} to {self.band[1]:g}"] = shares.pop("response")
        if isinstance(self.parameters, dict):
            return shares | self.parameters
        return shares | {"parameters": self.parameters} if self.parameters else shares

    def describe(self) -> str:
        parts = [f"spectral-norm error within {self.radius:g}"] if self.radius else []
        parts += [f"{name} within {limit:g}" for name, limit in (self.entries or {}).items()]
        return ", ".join(parts + [f"{name} within {100 * limit:.3g}%" for name, limit in self.shares.items()])

    def targets(self, result: Result) -> list[Target]:
        """The quantities of a fit's behaviour that this is about."""
        if not self.is_about_behaviour:
            return []
        if result.dynamics is None and isinstance(result.source, Source) and not result.source.runs:
            raise InputError(
                f"A {result.structure.describe()} has gains and time constants only at an operating point, which is "
                "not known here. Put the tolerance on the radius or on entries."
            )
        linear, targets = result.linearise(), []
        for name, kind in RELATIVE.items():
            if limit := getattr(self, name):
                targets.append(Response(linear, limit, self.band) if kind is Response else kind(linear, limit))
        return targets

    def foci(self, layout: Layout, channels: Channels) -> tuple[Array, ...]:
        spectral, slow = foci(layout, channels)
        limits = self._entry_limits(layout).min(axis=0)
        chosen = np.diag(1 / limits)[:, np.isfinite(limits)]
        wanted = [(spectral, self.radius), (chosen, self.entries), (slow, self.is_about_behaviour)]
        return tuple(focus for focus, limit in wanted if limit)

    def shortfall(self, result: Result) -> float:
        certificate, ratios = result.certificate, [one.shortfall() for one in self.targets(result)]
        if self.radius:
            ratios.append(certificate.radius_of(certificate.layout.varying) / self.radius)
        if self.entries or self.parameters:
            limits, bounds = self.entry_limits(certificate), certificate.intervals
            errors = np.maximum(bounds.high - bounds.value, bounds.value - bounds.low)
            ratios.append(np.max(errors[..., np.isfinite(limits)] / limits[np.isfinite(limits)]))
        return float(max(ratios))

    def misses(self, truth: Result, estimates: Array) -> Array:
        """For a stack of estimates of `truth`'s coefficients, each one's error as a multiple of the tolerance."""
        certificate, errors = truth.certificate, estimates - truth.certificate.estimate
        ratios = [np.abs(errors / self.entry_limits(certificate)).reshape(len(errors), -1).max(axis=1)]
        if self.radius:
            norms = spectral_norm(errors[..., certificate.layout.varying]).reshape(len(errors), -1).max(axis=1)
            ratios.append(norms / self.radius)
        if targets := self.targets(truth):
            systems = list(map(targets[0].fit.system_with, estimates))
            ratios += [np.array([target.miss(system) for system in systems]) for target in targets]
        return np.max(ratios, axis=0)

    def entry_limits(self, certificate: Certificate) -> Array:
        """The absolute tolerance of each coefficient; infinite for those that were not chosen."""
        layout, limits = certificate.layout, self._entry_limits(certificate.layout)
        named = {term.label: index for index, term in enumerate(layout.terms) if term.part == "parameters"}
        if self.parameters and not named:
            raise InputError("This model has no named parameters. Put the tolerance on the gain, or on entries.")
        shares = self.parameters if isinstance(self.parameters, dict) else dict.fromkeys(named, self.parameters)
        for name, share in shares.items():
            if name not in named:
                raise unknown_name("free parameter", name, named)
            if share:  # an error of this size is within the share of any true value that it allows
                size = max(abs(certificate.estimate[0, named[name]]), 1e-150) * share / (1 + share)
                limits[0, named[name]] = min(limits[0, named[name]], size)
        return limits

    def _entry_limits(self, layout: Layout) -> Array:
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


def _share(limit: float | None, name: str) -> float | None:
    share = None if limit is None else as_positive(limit, f"The tolerance on the {name}")
    if share and share > 1:
        raise InputError(f"The tolerance on the {name} is a fraction, such as 0.1 for 10%; got {limit}.")
    return share


def _band(band: ArrayLike | None, response: float | None) -> tuple[float, float] | None:
    if band is None:
        return None
    ends = as_floats(band, "The tolerance's band")
    if response is None or ends.shape != (2,) or not 0 <= ends[0] < ends[1] < np.inf:
        raise InputError(
            f"The tolerance's band is {band!r}. It goes with response, and is (low, high) in cycles per unit of time, "
            "as in Tolerance(response=0.05, band=(0.1, 2))."
        )
    return float(ends[0]), float(ends[1])
