"""What a monitor needs to carry on after it was saved."""

from dataclasses import dataclass

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.trajectory import Channels
from certidyn.estimation.structure import Regression
from certidyn.experiment.monitor.sequential import Sequential


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """Where a monitor stands. Of `count` samples, `recorded` are in the statistics and `examined` in the checks.

    The next decision is `due` at that many samples, and the present run began at `run_start`. The arrays hold the
    latest samples, and `structure` has its defaults filled in.
    """

    channels: Channels
    structure: Regression | None
    sequential: Sequential | None
    count: int
    recorded: int
    examined: int
    due: int
    run_start: int
    measured: Array
    inputs: Array
    modes: tuple[str, ...] | None
    mode_values: Array | None

    @property
    def labels(self) -> Array | None:
        """The mode of each sample, whether it was saved as a number or as text."""
        return self.mode_values if self.modes is None else np.array([mode or None for mode in self.modes])
