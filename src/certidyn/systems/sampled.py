"""A continuous-time plant with a dead time for each path, sampled exactly, and a disturbance beside it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from certidyn.data.arrays import Array, assign
from certidyn.data.trajectory import Channels, Trajectory
from certidyn.systems import conversions
from certidyn.systems.disturbance import Disturbance, joined
from certidyn.systems.linear_system import DelayedSystem, LinearSystem, in_order, odd_above_one
from certidyn.systems.start import WARMUPS

RETURN_SHARE = 0.3  # of the fitted log, in which a drift comes most of the way back


@dataclass(frozen=True, eq=False)
class Path:
    """dx/dt = A x + B v and y = C x + D v, where v is an input of `delay` ago, less its `level`. y adds to an output.

    B and C are vectors. `K`, if given, is the gain from that output's innovation to x in each sample, which the
    predictor of an unstable plant needs.
    """

    output: int
    input: int
    A: Array
    B: Array
    C: Array
    D: float = 0.0
    delay: float = 0.0
    level: float = 0.0
    K: Array | None = None


class SampledSystem(DelayedSystem):
    """The sum of some `paths`, exact for held inputs, plus `output_offset` and a `disturbance`.

    `noise_cov` is the covariance of the innovation e, and has a row for each output. A free run starts at rest on its
    first input, as far as its first `warmup` rows allow. Fits build many of these, so nothing is checked or copied,
    and the sampling waits until it is needed.
    """

    paths: tuple[Path, ...]
    disturbance: Disturbance | None
    level: Array

    def __init__(
        self,
        paths: Sequence[Path],
        inputs: int,
        *,
        level: Array,
        noise_cov: Array,
        dt: float,
        disturbance: Disturbance | None = None,
        warmup: int = 20,
        channels: Channels | None = None,
    ) -> None:
        vars(self).update(paths=tuple(paths), inputs=inputs, disturbance=disturbance, by_input=True, lead_in=0)
        vars(self).update(level=level, noise_cov=noise_cov, dt=dt, warmup=warmup, channels=channels)

    @property
    def output_size(self) -> int:
        return len(self.level)

    def updated(self, **changes: Any) -> Self:
        names = "paths", "inputs", "level", "noise_cov", "dt", "disturbance", "warmup", "channels"
        return type(self)(**{name: getattr(self, name) for name in names} | changes)

    def keep(self, **fields: Any) -> None:
        rebuilt = vars(self.updated(**fields))
        vars(self).clear()
        vars(self).update(rebuilt)

    @cached_property
    def dead_time(self) -> Array:
        delays = np.full((self.output_size, self.inputs), np.inf)
        for path in self.paths:
            delays[path.output, path.input] = min(delays[path.output, path.input], path.delay)
        return np.where(np.isfinite(delays), delays, 0)

    @cached_property
    def poles(self) -> Array:
        rates = [path.A[0] if len(path.A) == 1 else np.linalg.eigvals(path.A) for path in self.paths]
        return in_order(np.exp(self.dt * np.concatenate([np.empty(0), *rates])))

    def magnitude(self, frequencies: Array) -> Array:
        response = np.zeros((len(frequencies), self.output_size, self.inputs))
        for path in self.paths:
            shifted = 1j * frequencies[:, None, None] * np.eye(len(path.A)) - path.A
            states = (
                path.B / shifted[:, 0] if len(path.A) == 1 else np.linalg.solve(shifted, path.B[None, :, None])[..., 0]
            )
            response[:, path.output, path.input] = np.abs(states @ path.C + path.D)
        return response

    def free_run(self, run: Trajectory) -> Array:
        """A drift that starts near the fitted level is expected to return to it, since real loads do not wander off.

        One that starts further away than it went in the fitted log stays where it is.
        """
        response, head = super().free_run(run), run[: self.warmup]
        if self.disturbance is None or 1 in self.poles or len(run) <= self.warmup or np.isnan(head.drive).any():
            return response
        core, tapped = self.working_form(head)
        split, rows = core.whole_split, WARMUPS * self.warmup
        if not split.integrators.size or not self.is_stable:
            return response
        drifting = core.C @ split.integrators @ split.share
        offsets, shocks = drifting @ core.track(tapped)[0], drifting @ core.K
        usual = 3 * np.sqrt(rows * np.diag(shocks @ self.noise_cov @ shocks.T)) + 1e-150
        returning = offsets * np.exp(-(np.minimum(np.abs(offsets / usual), 9) ** 4))
        fading = -np.expm1(-np.arange(len(run) - self.warmup) / (RETURN_SHARE * rows))
        response[self.warmup :] -= np.outer(fading, returning)
        return response

    @property
    def _integrates(self) -> bool:
        return 1 in self.poles

    @property
    def is_past_integrator(self) -> bool:
        return odd_above_one(self.poles)

    @property
    def gain(self) -> Array:
        return self._gain.copy()

    @cached_property
    def _gain(self) -> Array:
        if 1 in self.poles:
            return super().gain
        gain = np.zeros((self.output_size, self.inputs))
        for path in self.paths:
            gain[path.output, path.input] += path.D - path.C @ np.linalg.solve(path.A, path.B)
        return gain

    @property
    def dead_time_range(self) -> Array:
        """A pair without a path could have any dead time."""
        ends = np.stack([self.dead_time, np.full(self.dead_time.shape, np.inf)])
        for path in self.paths:
            ends[1, path.output, path.input] = ends[0, path.output, path.input]
        return ends

    @cached_property
    def continuous(self) -> conversions.ContinuousSystem:  # type: ignore[override]
        """The paths side by side, in their own coordinates."""
        size = sum(len(path.A) for path in self.paths)
        A, B, C = np.zeros((size, size)), np.zeros((size, self.inputs)), np.zeros((self.output_size, size))
        D, offset, level = np.zeros((self.output_size, self.inputs)), np.zeros(size), np.array(self.level, float)
        for path, own in zip(self.paths, self._places, strict=True):
            A[own, own], B[own, path.input], C[path.output, own] = path.A, path.B, path.C
            D[path.output, path.input] += path.D
            offset[own] = -path.B * path.level
            level[path.output] -= path.D * path.level
        return conversions.ContinuousSystem(A, B, C, D, offset, level, self.dead_time, self.channels)

    @cached_property
    def sources(self) -> Array:  # type: ignore[override]
        return np.array([path.input for path in self.paths for _ in range(2)], int)

    @cached_property
    def lags(self) -> Array:  # type: ignore[override]
        """Each path has two taps, for the inputs on either side of its dead time."""
        return np.array([whole + late for whole, part in self._samples for late in (0, part > 0)], int)

    @cached_property
    def core(self) -> LinearSystem:  # type: ignore[override]
        size, outputs, taps = sum(len(path.A) for path in self.paths), self.output_size, 2 * len(self.paths)
        A, B, C, D = (np.zeros(shape) for shape in ((size, size), (size, taps), (outputs, size), (outputs, taps)))
        K, offset, level = np.zeros((size, outputs)), np.zeros(size), np.array(self.level, float)
        for index, (path, own, (_, part)) in enumerate(zip(self.paths, self._places, self._samples, strict=True)):
            A[own, own], newer, older = conversions.hold_late(path.A, path.B, self.dt, part)
            B[own, 2 * index], B[own, 2 * index + 1] = newer, older
            C[path.output, own], D[path.output, 2 * index + 1] = path.C, path.D
            if path.level:
                offset[own] = -(newer + older) * path.level
                level[path.output] -= path.D * path.level
            if path.K is not None:
                K[own, path.output] = path.K
        core = object.__new__(LinearSystem)
        assign(core, A=A, B=B, C=C, D=D, K=K, offset=offset, output_offset=level)
        vars(core).update(noise_cov=self.noise_cov, sensor_cov=None, dt=self.dt, are_states=False, warmup=self.warmup)
        vars(core).update(state_mean=None, state_cov=None, disturbance_size=0, at_rest=True, channels=self.channels)
        return joined(core, self.disturbance)

    @cached_property
    def _samples(self) -> list[tuple[int, float]]:
        return [conversions.in_samples(path.delay, self.dt) for path in self.paths]

    @cached_property
    def _places(self) -> list[slice]:
        """Where each path's states are."""
        places, first = [], 0
        for path in self.paths:
            places.append(slice(first, first + len(path.A)))
            first += len(path.A)
        return places
