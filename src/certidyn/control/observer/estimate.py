"""What an observer reports."""

from typing import NamedTuple

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.trajectory import Channels
from certidyn.estimation.results.sections import Printed, Section, Table
from certidyn.estimation.results.text import number, span
from certidyn.guarantees.interval import Interval


class Legend(NamedTuple):
    """Which of the reported values are the `state`, and each of the `parameters`, in its own shape.

    Each interval holds with the probability `confidence`.
    """

    channels: Channels
    state: slice
    parameters: dict[str, Array]
    confidence: float


class Estimate(Printed):
    """What is known of the plant in one row, or in each row of a log. Every part has `value`, `low` and `high`."""

    def __init__(self, found: Array, legend: Legend, time: Array | None = None) -> None:
        self._found, self._legend, self.time = found, legend, time

    def __repr__(self) -> str:
        rows = "" if self.time is None else f"{len(self.time)} rows of "
        return f"Estimate({rows}{self._legend.channels.measured})"

    @property
    def outputs(self) -> Interval:
        """The outputs without the white noise of their sensors, given the readings up to this row's."""
        count = len(self._legend.channels.measured)
        return self._interval(slice(count, 2 * count))

    @property
    def readings(self) -> Interval:
        """What the sensors were expected to read in this row, given the earlier ones. This allows for their noise."""
        return self._interval(slice(len(self._legend.channels.measured)))

    @property
    def state(self) -> Interval:
        """The plant's state. That of a linear model leaves out its disturbance and the inputs that it stores."""
        return self._interval(self._legend.state)

    @property
    def parameters(self) -> dict[str, Interval]:
        """Each tracked parameter. The gain of several channels is (outputs, inputs)."""
        return {name: self._interval(places) for name, places in self._legend.parameters.items()}

    def columns(self, *, with_state: bool = False) -> dict[str, Interval]:
        """Each single quantity by its name: the outputs, perhaps the states, and the tracked parameters."""
        legend, channels = self._legend, self._legend.channels
        places = {name: len(channels.measured) + index for index, name in enumerate(channels.measured)}
        if with_state:
            places |= {f"state {index}": place for index, place in enumerate(np.r_[legend.state])}
        for name, own in legend.parameters.items():
            pairs = (f"{name}[{output},{input}]" for output in channels.measured for input in channels.inputs)
            places |= dict(zip(pairs if own.ndim else [name], own.flat, strict=True))
        return {name: self._interval(place) for name, place in places.items()}

    def sections(self) -> list[Section]:
        rows = []
        for name, one in self.columns().items():
            value, low, high = (float(np.ravel(part)[-1]) for part in (one.value, one.low, one.high))
            rows.append([name, number(value), span(low, high)])
        header = ["", "value", f"{self._legend.confidence * 100:g}% interval"]
        lead = "" if self.time is None else f"the last of {len(self.time)} rows"
        return [Section("estimate", "Estimate", [Table(rows, header)], lead)]

    def _interval(self, places: slice | Array | int) -> Interval:
        found, rows = self._found, 0 if self.time is None else slice(None)
        return Interval(found[rows, 0, places], found[rows, 1, places], found[rows, 2, places])
