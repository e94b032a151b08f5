"""What a system offers beyond `System` if it switches among modes."""

from abc import abstractmethod

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Trajectory
from certidyn.systems.modes import mode_indices
from certidyn.systems.system import System


class SwitchingSystem(System):
    """A system with `modes`, which follow a Markov chain. `transition[i, j]` is the chance that mode j follows i."""

    transition: Array
    has_hidden_modes = False

    @abstractmethod
    def draw_modes(self, steps: int, rng: np.random.Generator) -> Array:
        """A random sequence of modes."""

    def indices(self, modes: Array | None) -> Array:
        """The position of each label among `modes`. A missing one is -1, and acts as the average of the modes."""
        if modes is None:
            raise InputError(
                "This jump model needs the mode of each row, and the run has none. Give Trajectory(modes=...), "
                "read(mode=...) or --mode."
            )
        return mode_indices(self.modes, modes)

    def mode_chances(self, run: Trajectory) -> Array:
        """The probability of each mode in the step from each row; 0 or 1 where the modes are logged."""
        return np.asarray(self.indices(run.modes)[:, None] == np.arange(len(self.modes)), float)
