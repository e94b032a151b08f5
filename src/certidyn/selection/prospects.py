"""What one long regression says of a log before any family is searched, so that hopeless ones can be skipped."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from certidyn.data.arrays import column_range
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.rivalry import log_determinant
from certidyn.estimation.symptoms import first_rows, is_closed_loop
from certidyn.families.state_space.signals import Signals
from certidyn.families.state_space.subspace import SubspaceModels

MOST_ROWS = 20_000
COUPLED = 0.15  # by which the other outputs' past must lower the logarithm of each one's variance
PLAIN_LAGS, PLAIN = 8, 0.02


@dataclass(frozen=True, eq=False)
class Prospects:
    runs: Sequence[Trajectory]

    @cached_property
    def closed_loop(self) -> bool:
        return is_closed_loop(self.runs)

    @property
    def has_still_input(self) -> bool:
        """Whether an input makes no move after the first rows of each run."""
        ranges = [np.diff(column_range(run.drive[2:-1]), axis=0)[0] > 0 for run in self.runs if len(run) > 3]
        return bool(ranges) and not np.max(ranges, axis=0).all()

    @property
    def has_plain_inputs(self) -> bool:
        """Whether the changes of some input are smooth, as those of a few sinusoids are and those of steps are not."""
        changes = np.diff(max(first_rows(self.runs, MOST_ROWS), key=len).drive[:-1], axis=0)
        for signal in np.nan_to_num(changes).T if len(changes) > 2 * PLAIN_LAGS else ():
            windows = sliding_window_view(signal, PLAIN_LAGS)
            values = np.linalg.eigvalsh(windows.T @ windows)
            if values[2] < PLAIN**2 * values[-1]:
                return True
        return False

    def may_beat(self, misfit: float, price: float) -> bool:
        """Whether the long regression's one-step error is below a model's by more than chance allows."""
        long = self._long
        if long is None:
            return False
        spent, outputs = long.coefficients.size, long.outputs
        floor = long.floor + 2 * np.log(long.signals.scale[long.inputs :]).sum()
        sampling = 3 * math.sqrt(2 * outputs / long.count) * (long.count < 0.9 * sum(map(len, self.runs)) - long.lags)
        return bool(long.count * (misfit - floor - sampling) > 2 * math.sqrt(2 * spent) + price * outputs)

    @cached_property
    def are_outputs_coupled(self) -> bool:
        """Whether the outputs' disturbances carry over into each other, which transfer functions cannot follow."""
        if len(self.runs[0].names) == 1 or (long := self._long) is None:
            return False
        channels = np.append(0, np.tile(np.arange(long.width), long.lags + 1))[: long.root.shape[1] - long.outputs]
        errors = []
        for output in range(long.outputs):
            is_own = (channels < long.inputs) | (channels == long.inputs + output)
            own, target = long.root[:, : len(channels)][:, is_own], long.root[:, len(channels) + output]
            left = target - own @ np.linalg.lstsq(own, target, rcond=1e-10)[0]
            errors.append(left / math.sqrt(max(long.count - is_own.sum(), 1)))
        apart = log_determinant(np.array(errors) @ np.array(errors).T + 1e-18 * np.eye(long.outputs))
        return bool(apart - long.floor > COUPLED * long.outputs)

    @cached_property
    def _long(self) -> SubspaceModels | None:
        channels = self.runs[0].channels
        delay = int(channels.are_states or self.closed_loop)
        try:
            long = SubspaceModels(Signals.of(self.runs, (delay,) * len(channels.inputs), True).sample(MOST_ROWS), 1)
        except InputError:  # the runs are too short
            return None
        return long if long.count > 2 * long.coefficients.shape[1] else None
