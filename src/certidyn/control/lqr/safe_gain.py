"""Stop an experiment once a safe and nearly optimal gain exists."""

import math
from dataclasses import dataclass

from numpy.typing import ArrayLike

from certidyn.control.lqr.lqr import lqr, pose
from certidyn.data.arrays import Array, as_floats, as_positive, assign
from certidyn.estimation.results.result import Result
from certidyn.experiment.monitor.tolerance import Criterion


@dataclass(frozen=True, eq=False, init=False)
class SafeGain(Criterion):
    """Met once `lqr(result, Q, R)` has a cost bound within the share `excess` of the model's optimal cost."""

    Q: Array
    R: Array
    excess: float

    def __init__(self, Q: ArrayLike = 1.0, R: ArrayLike = 1.0, *, excess: float = 0.5) -> None:
        assign(self, Q=as_floats(Q, "Q"), R=as_floats(R, "R"), excess=as_positive(excess, "excess"))

    @property
    def is_about_behaviour(self) -> bool:
        return False

    def describe(self) -> str:
        return f"a gain for every allowed model, with a cost bound within {100 * self.excess:.3g}% of the optimum"

    def objection(self, result: Result) -> str:
        controller = lqr(result, self.Q, self.R)
        return "" if controller.certified else " ".join(controller.reasons)

    def shortfall(self, result: Result) -> float:
        synthesis = pose(result, self.Q, self.R)
        nominal = synthesis.nominal()
        robust = nominal and synthesis.guaranteed()
        if not nominal or not robust or not nominal.cost or synthesis.has_mode_memory:
            return math.inf
        # The bound grows without limit as the set does, so its reciprocal is nearer to linear in the radius.
        return max(1 - nominal.cost / robust.cost, 0) * (1 + 1 / self.excess)
