"""What every system offers, and the free runs and predictions that follow from it."""

from abc import ABC, abstractmethod

import numpy as np

from certidyn.data.arrays import Array, Frozen, has_missing
from certidyn.data.trajectory import Trajectory
from certidyn.guarantees.noise import covariance_root


class System(Frozen, ABC):
    """A discrete-time system. A family writes `step` and `rollout`, and the rest where its state is not measured.

    `warmup` is the number of measured rows that fix the state. `modes` are a run's labels, or None.
    """

    dt: float
    noise_cov: Array
    are_states: bool = True
    warmup: int = 1

    @property
    @abstractmethod
    def state_size(self) -> int: ...

    @property
    @abstractmethod
    def input_size(self) -> int: ...

    @abstractmethod
    def step(self, states: Array, inputs: Array, modes: Array | None = None) -> Array:
        """The next state, without noise, for each row of `states`."""

    @abstractmethod
    def rollout(self, initial: Array, inputs: Array, noise: Array | None = None, modes: Array | None = None) -> Array:
        """The states from `initial` on: one row more than `inputs`. `noise` has a row per step."""

    def observe(self, states: Array, inputs: Array, noise: Array | None = None) -> Array:
        """What is measured in each row of `states`."""
        return states

    @property
    def disturbance_cov(self) -> Array:
        """The covariance of one row of the `noise` that `rollout` and `observe` take."""
        return self.noise_cov

    def scale_noise(self, draws: Array, modes: Array | None) -> Array:
        """Draws of unit variance, scaled to be that `noise`. They may be changed in place."""
        return coloured(draws, self.disturbance_cov)

    def draw_modes(self, steps: int, rng: np.random.Generator) -> Array | None:
        """A random sequence of modes, for a system that has them."""
        return None

    def track(self, run: Trajectory) -> Array:
        """The state at each row from `warmup` on, and after the last, given the measurements before it.

        The run has no missing values, except perhaps in its last inputs and mode.
        """
        rows = len(run) if run.modes is None else len(run.modes)
        return self.step(run.measured[:rows], run.drive[:rows], run.modes)

    def working_form(self, run: Trajectory) -> tuple["System", Trajectory]:
        """A system and a run, row for row, that give the same response as these at the least cost."""
        return self, run

    def free_run(self, run: Trajectory) -> Array:
        """The response to a run's inputs, from the state that its first `warmup` measurements fix.

        Those rows are returned as measured. After a missing input, the response starts again in the same way.
        """
        response = run.measured.copy()
        gaps = np.flatnonzero(has_missing(run.drive[:-1])) + 1
        present = ~has_missing(run.measured)
        system, run = self.working_form(run)
        for first, last in zip([0, *gaps], [*gaps, len(run)], strict=True):
            totals = np.cumsum(np.append(0, present[first:last]))
            ready = np.flatnonzero(totals[self.warmup :] - totals[: -self.warmup] == self.warmup)
            start = first + int(ready[0]) + self.warmup if ready.size else last
            if start < last:
                initial = system.track(run[start - self.warmup : start])[0]
                modes = None if run.modes is None else run.modes[start : last - 1]
                states = system.rollout(initial, run.drive[start : last - 1], modes=modes)
                with np.errstate(over="ignore", invalid="ignore"):
                    response[start:last] = system.observe(states, run.drive[start:last])
        return response

    def predict(self, run: Trajectory, horizon: int) -> Array:
        """Each row as predicted from the measurements up to `horizon` rows earlier, and all the inputs.

        The first `warmup` rows of each stretch without missing values are returned as measured, and the next
        ones are predicted from those.
        """
        predictions = run.measured.copy()
        system, driven = self.working_form(run)
        for segment in run.segments():
            first = run.row_of(segment)
            if driven is not run:
                segment = driven[first : first + len(segment)]
            count = len(segment) - self.warmup
            if count <= 0:
                continue
            states, inputs = system.track(segment)[:count].copy(), segment.drive[self.warmup :]
            modes = None if segment.modes is None else segment.modes[self.warmup : len(segment) - 1]
            with np.errstate(over="ignore", invalid="ignore"):
                for _ in range(min(horizon, count) - 1):
                    states[1:] = system.step(states[:-1], inputs[:-1], modes)
                predictions[first + self.warmup : first + len(segment)] = system.observe(states, inputs)
        return predictions


def coloured(draws: Array, covariance: Array) -> Array:
    """Rows of independent draws of unit variance, given a covariance. They may be changed in place."""
    if np.count_nonzero(covariance) == np.count_nonzero(covariance.diagonal()):
        draws *= np.sqrt(covariance.diagonal())
        return draws
    return np.asarray(draws @ covariance_root(covariance).T)
