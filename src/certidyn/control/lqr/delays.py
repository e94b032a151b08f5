"""The optimal gain of a plant with dead times, from a smaller problem.

The dead time that all movable inputs share is taken out: the optimal input is that of the prompt plant, for the state
predicted that far ahead. Measured disturbances on their way through a dead time are known ahead, and enter linearly.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from certidyn.control.lqr import riccati
from certidyn.control.lqr.problem import Stage, Weights, stage_of, whole_stage
from certidyn.control.plants import core_places, stored_inputs, tapped
from certidyn.data.arrays import Array
from certidyn.systems.delays import DelayedSystem
from certidyn.systems.linear_system import LinearSystem


@dataclass(frozen=True, eq=False)
class Shortened:
    """The problem that `weights` pose on a `system`, without the shared dead time."""

    system: LinearSystem
    weights: Weights

    @cached_property
    def shared(self) -> int:
        core, sources, lags = tapped(self.system)
        used = lags[np.vstack([core.B, core.D]).any(axis=0) & (sources < self.weights.moved)]
        return int(used.min()) if len(used) else 0

    @cached_property
    def prompt(self) -> LinearSystem:
        """The system whose movable inputs act sooner. Each delayed disturbance is a further input, with no delay."""
        if not isinstance(self.system, DelayedSystem):
            return self.system
        (core, sources, lags), moved = tapped(self.system), self.weights.moved
        is_load = sources >= moved
        sources = np.where(is_load, moved + is_load.cumsum() - 1, sources)
        return DelayedSystem(core, sources, np.maximum(lags - self.shared, 0) * ~is_load, moved + int(is_load.sum()))

    @cached_property
    def stage(self) -> Stage:
        return stage_of(self.prompt, self.weights)

    @cached_property
    def solution(self) -> riccati.GainSolution | None:
        return riccati.optimal(self.stage)

    @cached_property
    def gain(self) -> Array | None:
        """The gain on the system's whole state and the integrators; None if there is none that stabilises it."""
        if self.solution is None or self.prompt is self.system:
            return None if self.solution is None else self.solution.K
        (size, moved), count = (self.stage.size, self.weights.moved), len(self.weights.tracked)
        whole = whole_stage(self.prompt, self.weights)
        A, drives = np.split(whole.dynamics, [size], axis=1)
        ahead, on_past = self.solution.K, []
        for _ in range(self.shared):
            on_past.append(ahead @ drives)
            ahead = ahead @ A
        places, sources, lags = stored_inputs(self.system)
        place_of = dict(zip(zip(sources.tolist(), lags.tolist(), strict=True), places, strict=True))
        K = np.zeros((moved, self.system.state_size + count))
        K[:, core_places(self.system)] = ahead[:, core_places(self.prompt)]
        K[:, self.system.state_size :] = ahead[:, size - count :]
        for place, source, lag in zip(*stored_inputs(self.prompt), strict=True):
            K[:, place_of[source, lag + self.shared]] = ahead[:, place]
        for (source, lag), place in place_of.items():
            if source < moved and lag <= self.shared:
                K[:, place] = on_past[lag - 1][:, source]
        _, sources, lags = tapped(self.system)
        in_turn = [one[:, moved:] for one in reversed(on_past)] + self._previews(whole, lags.max(initial=0))
        for tap, (source, lag) in enumerate(zip(sources[sources >= moved], lags[sources >= moved], strict=True)):
            for step in range(lag):
                K[:, place_of[source, lag - step]] += in_turn[step][:, tap]
        return K

    def overshoot(self) -> float:
        """The largest share by which a tracked measurement of the model passes a step in its own set point."""
        assert self.solution is not None
        size, count = self.stage.size, len(self.weights.tracked)
        closed, sums = self.stage.dynamics @ riccati.closing(self.solution.K), np.eye(size)[size - count :]
        output = sums @ closed - sums
        power, remaining, peak = closed, np.linalg.solve(np.eye(size) - closed, -sums.T), 0.0
        for _ in range(24):  # sixteen samples in each doubling of the time
            for _ in range(16):
                remaining = power @ remaining
                peak = max(peak, float((-output @ remaining).diagonal().max()))
            if np.abs(power := power @ power).max() < 1e-12:
                break
        return peak

    def _previews(self, whole: Stage, steps: int) -> list[Array]:
        """The prompt plant's optimal gain on the disturbances that act now, a step later, and so on."""
        assert self.solution is not None
        size, own = self.stage.size, self.stage.size + self.weights.moved
        form, closing = riccati.quadratic(whole, self.solution.P), riccati.closing(self.solution.K)
        crossed, gains = form[:own, own:], []
        for _ in range(steps - self.shared if crossed.size else 0):
            gains.append(np.linalg.solve(form[size:own, size:own], crossed[size:]))
            crossed = self.stage.dynamics.T @ (closing.T @ crossed)
        return gains
