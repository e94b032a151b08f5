"""The optimal gain of a plant with dead times, from a smaller problem.

The dead time that all movable inputs share is taken out: the optimal input is that of the prompt plant, for the state
predicted that far ahead. Measured disturbances on their way through a dead time are known ahead, and enter linearly.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from certidyn.control.lqr import riccati
from certidyn.control.lqr.problem import Stage, Weights, stage_of, whole_stage
from certidyn.data.arrays import Array
from certidyn.systems.linear_system import DelayedSystem, LinearSystem


@dataclass(frozen=True, eq=False)
class Shortened:
    """The problem that `weights` pose on a `system`, without the shared dead time."""

    system: LinearSystem
    weights: Weights

    @cached_property
    def shared(self) -> int:
        core, taps = self.system.core, self.system.taps
        used = taps.lags[np.vstack([core.B, core.D]).any(axis=0) & (taps.sources < self.weights.moved)]
        return int(used.min()) if len(used) else 0

    @cached_property
    def prompt(self) -> LinearSystem:
        """The system whose movable inputs act sooner. Each delayed disturbance is a further input, with no delay."""
        if not isinstance(self.system, DelayedSystem):
            return self.system
        core, sources, lags, moved = self.system.core, self.system.sources, self.system.lags, self.weights.moved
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
        taps, short, moved = self.system.taps, self.prompt.taps, self.weights.moved
        whole = whole_stage(self.prompt, self.weights)
        A, drives = np.split(whole.dynamics, [whole.size], axis=1)
        # Carry the gain back through the shared dead time, and note what it makes of the inputs of each step.
        ahead, by_age = self.solution.K, np.empty((self.shared, moved, drives.shape[1]))
        for on_inputs in by_age:
            on_inputs[:], ahead = ahead @ drives, ahead @ A
        on_stored = np.zeros((moved, *taps.places.shape))  # by source and lag
        on_stored[:, :moved, 1 : self.shared + 1] = by_age[..., :moved].transpose(1, 2, 0)
        on_stored[:, short.slots[0], short.slots[1] + self.shared] = ahead[:, short.stored]
        is_load = taps.sources >= moved
        on_loads = np.array([*by_age[::-1, :, moved:], *self._previews(whole, taps.lags.max(initial=0))])
        for tap, (source, lag) in enumerate(zip(taps.sources[is_load], taps.lags[is_load], strict=True)):
            if lag:  # the oldest value acts first
                on_stored[:, source, lag:0:-1] += on_loads[:lag, :, tap].T
        on_state = taps.joined(ahead[:, short.own], on_stored[:, taps.slots[0], taps.slots[1]])
        return np.hstack([on_state, ahead[:, short.size :]])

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
