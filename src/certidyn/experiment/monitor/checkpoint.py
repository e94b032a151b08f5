"""What a monitor needs to carry on after it was saved."""

from dataclasses import dataclass

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.trajectory import Channels
from certidyn.estimation.structure import Regression
from certidyn.experiment.monitor.change import PlantChange
from certidyn.experiment.monitor.demand import Demand, Standing
from certidyn.experiment.monitor.recent import Recent
from certidyn.experiment.monitor.refitting import MOST_HELD, Refitting
from certidyn.experiment.monitor.sequential import Sequential
from certidyn.experiment.monitor.streaming import KEPT, Streaming


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """Where a monitor stands. Of `count` samples, `recorded` are in the statistics and `examined` in the checks.

    The next decision is `due` at that many samples, and the present run began at `run_start`. The arrays hold the
    latest samples, and `structure` has its defaults filled in.

    A monitor that refits has a `standing` in place of statistics. `factor` and `pending` are those of `Recent`, and
    `change` and `history` those of `Monitor`.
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
    standing: Standing | None = None
    factor: int = 1
    pending: Array | None = None
    change: PlantChange | None = None
    history: Array | None = None

    @classmethod
    def of(cls, recent: Recent, follower: Streaming | Refitting, due: int, run_start: int) -> "Checkpoint":
        measured, inputs, modes = recent.rows()
        words = None
        if modes is not None and modes.dtype.kind not in "biuf":
            words, modes = tuple("" if mode is None else str(mode) for mode in modes), None
        rows = measured.copy(), inputs.copy(), words, modes
        if isinstance(follower, Refitting):
            places = recent.count, 0, 0, due, run_start
            return cls(recent.channels, None, None, *places, *rows, follower.standing, recent.factor, recent.pending)
        places = recent.count, follower.recorded, follower.examined, due, run_start
        return cls(recent.channels, follower.goal.structure if follower.goal else None, follower.state, *places, *rows)

    def restored(self, demand: Demand) -> tuple[Recent, Streaming | Refitting]:
        modes = self.mode_values if self.modes is None else np.array([mode or None for mode in self.modes])
        recent = Recent(self.channels, modes is not None, 2 * KEPT if self.standing is None else MOST_HELD)
        recent.append(self.measured, self.inputs, modes)
        recent.count, recent.factor, recent.since = self.count, self.factor, self.change.since if self.change else 0
        if self.pending is not None:
            recent.pending = self.pending
        if self.standing is not None:
            return recent, Refitting(demand, self.standing)
        follower = Streaming(demand)
        follower.state, follower.recorded, follower.examined = self.sequential, self.recorded, self.examined
        if self.structure is not None:
            follower.goal = follower.goal_for(recent.run(), self.structure)
        return recent, follower
