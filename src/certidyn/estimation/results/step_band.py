"""A band for the step response that needs no model."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Protocol, runtime_checkable

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.trajectory import Channels, Trajectory
from certidyn.estimation.results.sections import Block, Bullets, Printed, Section, Table
from certidyn.estimation.results.text import number, span
from certidyn.guarantees.interval import Interval
from certidyn.systems.linear_system import LinearSystem

SLACK = 0.02  # of an output's largest response; on a clean log the band is narrower than any model needs to be
MOST_PATHS = 9


@dataclass(frozen=True, eq=False, repr=False)
class StepBand(Interval, Printed):
    """The mean of the unit step response over each of some `windows`, (windows, outputs, inputs), with bounds.

    `windows` holds the first and last sample of each after the step. With the `grade` "proven", all bounds hold at
    once with probability `confidence`, whenever the test was stopped. With "none", `reasons` say why there are none.
    `blocks` counts the whole blocks in the log.
    """

    windows: Array
    grade: Literal["proven", "none"]
    confidence: float
    blocks: int
    channels: Channels
    reasons: tuple[str, ...]

    def __repr__(self) -> str:
        return f"StepBand({self.grade}, {self.blocks} blocks)"

    @property
    def time(self) -> Array:
        """The middle of each window."""
        return self.channels.dt * self.windows.mean(axis=1)

    @property
    def precision(self) -> float:
        """The widest half-width in the last window, as a share of its output's largest response."""
        if self.grade == "none":
            return np.inf
        return float(np.max((self.high - self.low)[-1] / 2 / (self._sizes + 1e-300)))

    def of_system(self, system: LinearSystem) -> Array:
        """A system's step response, averaged over the same windows."""
        times = self.channels.dt / system.dt * np.arange(self.windows.max() + 1)
        steps = system.step_response(int(times[-1]) + 2)[..., : self.value.shape[2]]
        response = np.apply_along_axis(lambda own: np.interp(times, np.arange(len(own)), own), 0, steps)
        return np.array([response[first : last + 1].mean(axis=0) for first, last in self.windows])

    def misses(self, system: LinearSystem) -> Array:
        """Where a system's response leaves the band."""
        own, slack = self.of_system(system), SLACK * self._sizes
        return np.asarray((own < self.low - slack) | (own > self.high + slack))

    def sections(self, system: LinearSystem | None = None) -> list[Section]:
        """With a `system`, its response stands beside the band."""
        heading = "Step response from random steps"
        if self.grade == "none":
            return [Section("step band", heading, [Bullets(self.reasons)], "no proof.")]
        blocks: list[Block] = []
        for output, column in list(np.ndindex(self.value.shape[1:]))[:MOST_PATHS]:
            at = np.s_[:, output, column]
            cells = {
                f"{self.channels.inputs[column]} -> {self.channels.measured[output]}": [
                    f"{span(*ends)} {self.channels.time_unit}".strip() for ends in self.channels.dt * self.windows
                ],
                "value": list(map(number, self.value[at])),
                f"{self.confidence * 100:g}% band, proven": list(map(span, self.low[at], self.high[at])),
            }
            if system is not None:
                cells["model"] = list(map(number, self.of_system(system)[at]))
                cells[""] = ["outside" if missed else "" for missed in self.misses(system)[at]]
            blocks.append(Table(list(zip(*cells.values(), strict=True)), list(cells)))
        lead = f"proven from {self.blocks} blocks. Each row is the mean over these times after a unit step."
        return [Section("step band", heading, [*blocks, Bullets(self.reasons)], lead)]

    @property
    def _sizes(self) -> Array:
        return np.abs(self.value).max(axis=(0, 2))[:, None]


@runtime_checkable
class StepTest(Protocol):
    """What `signals.random_steps` returns."""

    @property
    def signs(self) -> Array: ...

    def step_response(self, run: Trajectory | Iterable[Trajectory], *, confidence: float = ...) -> StepBand: ...
