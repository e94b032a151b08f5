"""The system in the first- and second-order fits that format version 1 holds, which must simulate as it did."""

from dataclasses import dataclass

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.trajectory import Trajectory
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.output_error import corrected_simulation, likeliest_shift


@dataclass(frozen=True, eq=False, init=False, repr=False)
class ProcessSystem(LinearSystem):
    """A free run starts at rest on its first input, corrected by the later half of its warmup."""

    is_output_error = True

    def track(self, run: Trajectory) -> Array:
        half, inputs = self.warmup // 2, run.drive
        rest = np.linalg.lstsq(np.eye(self.state_size) - self.A, self.B @ inputs[0])[0]
        start, own = self.rollout(rest, inputs[:half])[-1], self.A.diagonal() != 0

        def moved(shift: Array) -> Array:
            state = start.copy()
            state[own] += shift
            return state

        def misfit(shift: Array) -> Array:
            states = self.rollout(moved(shift), inputs[half : self.warmup - 1])
            return self.observe(states, inputs[half : self.warmup]) - run.measured[half : self.warmup]

        spread = np.full(own.sum(), 3 * np.abs(misfit(np.zeros(1)).mean()))
        shift = likeliest_shift(misfit, spread, self.noise_cov, 2) if own.any() else spread
        return self.rollout(moved(shift), inputs[half:])[self.warmup - half :]

    def predict(self, run: Trajectory, horizon: int) -> Array:
        return corrected_simulation(self, run, horizon)
