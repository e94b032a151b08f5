"""Plan, design and stop an experiment for the margin of a PID controller."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from certidyn.control.pid.loops import Loops
from certidyn.control.pid.search import tune
from certidyn.control.pid.single import Pair, as_peak
from certidyn.control.subject import Subject
from certidyn.data.arrays import Array, as_flag, as_positive, assign
from certidyn.estimation.results.result import Result
from certidyn.experiment.monitor.targets import Target
from certidyn.experiment.monitor.tolerance import Tolerance
from certidyn.systems.linear_system import LinearSystem

NEAR_PEAK = 0.97


@dataclass(frozen=True, init=False)
class SafePID(Tolerance):
    """Met once the settings that are best for the model keep their margin on the plants that the data allows.

    They are tuned for a peak of `sensitivity`, which may be higher by the share `excess` on those plants. So `pid` then
    gives up little for caution. The next arguments are those of `pid`, and any `others` those of `Tolerance`.
    """

    sensitivity: float
    excess: float
    derivative: bool
    output: str | int | None
    input: str | int | None

    def __init__(
        self,
        sensitivity: float = 1.6,
        *,
        excess: float = 0.05,
        derivative: bool = False,
        output: str | int | None = None,
        input: str | int | None = None,
        **others: Any,
    ) -> None:
        super().__init__(**others)
        assign(self, sensitivity=as_peak(sensitivity), excess=as_positive(excess, "excess"))
        assign(self, derivative=as_flag(derivative, "derivative"), output=output, input=input)

    @property
    def is_about_behaviour(self) -> bool:
        return True

    @property
    def shares(self) -> dict[str, float]:
        return super().shares | {f"peak sensitivity of a {'PID' if self.derivative else 'PI'} loop": self.excess}

    def targets(self, result: Result) -> list[Target]:
        return [*super().targets(result), Peak(result.linearise(), self.excess, self)]

    def objection(self, result: Result) -> str:
        return "The margin of a PID loop has large-sample bounds only."


@dataclass(frozen=True, eq=False)
class Peak(Target):
    """The peak sensitivity under the settings that are best for the fitted system.

    Such a loop often reaches its peak at two frequencies, so there is an entry for the lower and for the higher ones.
    """

    demand: SafePID
    name = "peak sensitivity"

    def measure(self, system: LinearSystem) -> Array:
        if self._controller is None:
            return np.full(2, np.nan)
        loop = self._loops.around([self._pair.cut(system)]).closed(self._controller)
        if math.isinf(loop.peaks[0]):
            return np.full(2, np.inf)
        distances = loop.distances[0]
        return 1 / np.array([distances[: self._middle + 1].min(), distances[self._middle :].min()])

    def shortfall(self) -> float:
        """Only a rise of the peak counts."""
        if self._controller is None:
            return math.inf
        peak = self.value.max()
        highest = float(self.fit.interval(lambda system: self.measure(system).max()).high)
        # The distance from -1 is about linear in the error, and stays finite where the peak does not.
        return float((1 - peak / highest) * (1 + 1 / self.limit)) if math.isfinite(highest) else math.inf

    @cached_property
    def _pair(self) -> Pair:
        subject = Subject(self.system, self.fit.channels, self.fit, ())
        return Pair.of(subject, self.demand.output, self.demand.input)

    @cached_property
    def _loops(self) -> Loops:
        return Loops.of(self._pair.model)

    @cached_property
    def _controller(self) -> Array | None:
        demands = self._pair.demands(self.demand.sensitivity, None, True, self.demand.derivative)
        tuning = tune(self._loops, demands, may_be_noisier=True) if self._loops.has_lasting_effect else None
        return None if tuning is None else tuning.settings.response(self._loops.frequencies, self.system.dt)

    @cached_property
    def _middle(self) -> int:
        assert self._controller is not None
        distances = self._loops.closed(self._controller).distances[0]
        near = np.flatnonzero(NEAR_PEAK * distances <= distances.min())
        return int(near[0] + near[-1]) // 2
