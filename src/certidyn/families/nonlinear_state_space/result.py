"""The result of a nonlinear state-space fit."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.sections import Section, Table
from certidyn.estimation.results.text import number, span
from certidyn.families.nonlinear_state_space.system import NetworkSystem

LEVELS = (0.1, 0.3, 0.5, 0.7, 0.9)  # of each input's range
MOST_SHOWN_INPUTS, MOST_SHOWN_LAGS = 4, 2


@dataclass(frozen=True, eq=False, repr=False)
class NetworkResult(Result):
    """It prints how the steady state, the gain and the lags change across the operating range."""

    system: NetworkSystem

    @property
    def equations_heading(self) -> str:
        return ""

    def linearise(self, state: ArrayLike | None = None, inputs: ArrayLike | None = None) -> Result:
        """A `state` is in this model's own basis, so the rivals then have no part in the bounds."""
        return Result.linearise(self if state is None else replace(self, rivals=None), state, inputs)

    def family_sections(self) -> list[Section]:
        return [self._across_range]

    @cached_property
    def _across_range(self) -> Section:
        channels, rows = self.channels, []
        points = [
            (index, self._held(index, share))
            for index in range(len(channels.inputs))[:MOST_SHOWN_INPUTS]
            for share in LEVELS
        ]
        gains = self.interval(lambda system: [system.steady_response(held)[1][:, index] for index, held in points])
        for output, name in enumerate(channels.measured):
            for place, (index, held) in enumerate(points):
                levels, _, poles = self.system.steady_response(held)
                row = [f"{channels.inputs[index]} -> {name}", number(held[index])]
                if not (np.abs(poles) < 1).all():
                    rows.append([*row, "", "", "", "no stable steady state"])
                    continue
                value, low, high = (float(part[place, output]) for part in (gains.value, gains.low, gains.high))
                rows.append([*row, number(levels[output]), number(value), span(low, high), self._lags(poles)])
        unit = channels.time_unit or ("samples" if channels.dt == 1 else "the log's time unit")
        interval = f"{self.certificate.confidence * 100:g}% interval"
        header = ["", "input", "output", "gain", interval, f"slowest time constants, in {unit}"]
        lead = "with the other inputs at their means" if len(channels.inputs) > 1 else ""
        return Section("operating points", "Steady states across the operating range", [Table(rows, header, 40)], lead)

    def _held(self, index: int, share: float) -> Array:
        low, high = self.operating_range[self.channels.inputs[index]]
        held = self.system.centre[: self.system.input_size].copy()
        held[index] = low + share * (high - low)
        return held

    def _lags(self, poles: Array) -> str:
        shown = sorted((pole for pole in poles if pole.imag >= 0 and pole), key=abs, reverse=True)[:MOST_SHOWN_LAGS]
        return ", ".join(
            number(-self.system.dt / np.log(abs(pole)), 3)
            + (f" (period {number(2 * np.pi * self.system.dt / np.angle(pole), 3)})" if pole.imag else "")
            for pole in shown
        )
