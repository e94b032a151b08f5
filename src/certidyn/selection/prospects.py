"""What long regressions say of a log before any family is searched, so that hopeless ones can be skipped."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from certidyn.data.errors import InputError
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.feedback import is_closed_loop, is_controlled
from certidyn.estimation.options import Options
from certidyn.estimation.regress import fit_regression
from certidyn.estimation.results.result import Result
from certidyn.estimation.rivalry import DECISIVE, PRICE, log_determinant
from certidyn.estimation.symptoms import first_rows
from certidyn.families.arx.fit import fit_arx
from certidyn.families.arx.structure import ARX
from certidyn.families.state_space.signals import Signals
from certidyn.families.state_space.subspace import SubspaceModels
from certidyn.guarantees.checks.rules import Check

MOST_ROWS, MOST_PILOT_ROWS = 20_000, 100_000
COUPLED = 0.15  # by which the other outputs' past must lower the logarithm of each one's variance


@dataclass(frozen=True, eq=False)
class Prospects:
    """`lags` is what the pilot may choose."""

    runs: Sequence[Trajectory]
    options: Options
    lags: ARX = field(default_factory=ARX)

    @cached_property
    def closed_loop(self) -> bool:
        return is_closed_loop(self.runs)

    @cached_property
    def is_controlled(self) -> bool:
        return is_controlled(self.runs)

    @cached_property
    def pilot(self) -> Result:
        """The ARX model with chosen lags, which is quick, finds long delays, and starts the state-space search."""
        return fit_arx(self.lags, first_rows(self.runs, MOST_PILOT_ROWS), self.options)

    @cached_property
    def whole_pilot(self) -> Result:
        """That model on all the rows."""
        if sum(map(len, self.runs)) <= MOST_PILOT_ROWS:
            return self.pilot
        assert isinstance(self.pilot.structure, ARX)
        return replace(
            fit_regression(self.pilot.structure, self.runs, self.options).approximate, notes=self.pilot.notes
        )

    @cached_property
    def may_be_linear(self) -> bool:
        """Whether the pilot's errors leave it open that the plant is linear and does not change.

        Errors that are not white may only need more states, and noise may vary in size. Both together show a misfit
        that comes and goes, which no order removes.
        """
        try:
            checks = self.pilot.certificate.checks
        except InputError:  # there are too few rows to tell
            return True
        decisive = {one.name for one in checks if one.p_value < DECISIVE}
        return not (rules_out_linearity(checks) or {"whiteness", "changing variance"} <= decisive)

    def may_beat(self, misfit: float) -> bool:
        """Whether the long regression's one-step error is below a model's by more than chance allows."""
        long = self._long
        if long is None:
            return False
        spent, outputs = long.coefficients.size, long.outputs
        floor = long.floor + 2 * np.log(long.signals.scale[long.inputs :]).sum()
        sampling = 3 * math.sqrt(2 * outputs / long.count) * (long.count < 0.9 * sum(map(len, self.runs)) - long.lags)
        return bool(long.count * (misfit - floor - sampling) > 2 * math.sqrt(2 * spent) + PRICE * outputs)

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


def rules_out_linearity(checks: Sequence[Check]) -> bool:
    """Whether some checks show decisively that a plant is not linear, or that it changes along the log."""
    return any(one.name in ("nonlinearity", "drift") and one.p_value < DECISIVE for one in checks)
