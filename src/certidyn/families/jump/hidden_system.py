"""A jump system whose modes are not logged, so that its predictions infer them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Trajectory
from certidyn.families.bilinear.system import BilinearSystem
from certidyn.families.jump.mixture import Mixture
from certidyn.families.jump.system import JumpSystem
from certidyn.systems.analysis.linearisation import SmoothSystem


@dataclass(frozen=True, eq=False, init=False, repr=False)
class HiddenJumpSystem(JumpSystem):
    """A `JumpSystem` with Gaussian noise that ignores any modes in a run.

    A prediction averages over the modes, given the measurements so far. A free run is the mean over all paths of modes.
    """

    has_hidden_modes = True

    def mode_chances(self, run: Trajectory) -> Array:
        return self.mode_probabilities(run)

    def log_likelihood(self, run: Trajectory) -> float:
        """The log of the density of a run's states, given its inputs and the first state of each unbroken stretch."""
        return sum(self.mixture.filter(columns, starts)[1] for _, columns, starts in self._stretches(run))

    def mode_probabilities(self, run: Trajectory, *, smoothed: bool = True) -> Array:
        """The chance of each mode in the step from each row to the next, (rows - 1, modes); NaN at a missing value.

        It is given the whole run or, unless `smoothed`, given the states up to the end of that step.
        """
        chances = np.full((len(run) - 1, len(self.modes)), np.nan)
        for rows, columns, starts in self._stretches(run):
            chances[rows] = (self.mixture.smooth if smoothed else self.mixture.filter)(columns, starts)[0].T
        return chances

    def most_likely_modes(self, run: Trajectory) -> Array:
        """The likeliest path, as the position in `modes` for the step from each row; -1 at a missing value."""
        from certidyn.families.jump.chain_kernels import best_path

        path = np.full(len(run) - 1, -1)
        with np.errstate(divide="ignore"):
            logs = np.log(self.transition), np.log(self.stationary_distribution)
        for rows, columns, _ in self._stretches(run):
            path[rows] = best_path(self.mixture.log_densities(columns), *logs)
        return path

    def free_run(self, run: Trajectory) -> Array:
        return _ModeAverage(self).free_run(run)

    def predict(self, run: Trajectory, horizon: int) -> Array:
        return _ModeAverage(self).predict(run, horizon)

    @cached_property
    def mixture(self) -> Mixture:
        """The system as regressions of the next state on a constant, the state and the input."""
        try:
            np.linalg.cholesky(self.mode_noise_cov)
        except np.linalg.LinAlgError:
            raise InputError(
                "Inferring modes needs noise in every state. Give a positive definite noise_cov."
            ) from None
        return Mixture(np.dstack([self.offset, self.A, self.B]), self.mode_noise_cov, self.transition)

    def _stretches(self, run: Trajectory) -> Iterator[tuple[slice, Array, Array]]:
        """The steps of each stretch without missing values: where they lie, and as the mixture takes them."""
        for part in run.segments():
            if count := len(part) - 1:
                first = run.row_of(part)
                columns = np.vstack([np.ones(count), part.measured[:-1].T, part.drive[:-1].T, part.measured[1:].T])
                yield slice(first, first + count), columns, np.arange(count) == 0


class _ModeAverage(SmoothSystem):
    """The mean of a jump system. For each mode, its state holds E[x; the mode is that one] and then the mode's chance.

    Those follow a bilinear system exactly, since the input acts through the chances.
    """

    def __init__(self, source: HiddenJumpSystem) -> None:
        self.source, size = source, source.state_size
        blocks = np.zeros((source.input_size + 1, len(source.A), size + 1, size + 1))
        blocks[0, :, :size, :size], blocks[0, :, :size, size], blocks[0, :, size, size] = source.A, source.offset, 1
        blocks[1:, :, :size, size] = np.moveaxis(source.B, 2, 0)
        width = len(source.A) * (size + 1)
        self.mean = BilinearSystem(np.einsum("ij,kiab->kjaib", source.transition, blocks).reshape(-1, width, width))

    @property
    def state_size(self) -> int:
        return self.mean.state_size

    @property
    def input_size(self) -> int:
        return self.mean.input_size

    def step(self, states: Array, inputs: Array, modes: Array | None = None) -> Array:
        return self.mean.step(states, inputs)

    def rollout(self, initial: Array, inputs: Array, noise: Array | None = None, modes: Array | None = None) -> Array:
        return self.mean.rollout(initial, inputs)

    def observe(self, states: Array, inputs: Array, noise: Array | None = None) -> Array:
        return np.asarray(states.reshape(len(states), len(self.source.A), -1).sum(axis=1)[:, :-1])

    def track(self, run: Trajectory) -> Array:
        seen = self.source.mode_probabilities(run, smoothed=False)
        chances = np.vstack([self.source.stationary_distribution, seen @ self.source.transition])
        parts = chances[:, :, None] * np.column_stack([run.measured, np.ones(len(run))])[:, None]
        return self.step(parts.reshape(len(run), -1), run.drive)
