"""Several PID loops on one plant, run as one controller."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from certidyn.control import spectrum
from certidyn.control.law import Law, signal_maps
from certidyn.control.loop import ClosedLoop, Feedback, Plants
from certidyn.control.pid.controller import HEADLINES, PID
from certidyn.control.pid.printing import peak_text, settings_table, time_unit
from certidyn.control.plants import rest
from certidyn.control.running import Running
from certidyn.data.arrays import Array
from certidyn.data.trajectory import Channels
from certidyn.estimation.results.sections import Bullets, Section, Table, Text
from certidyn.estimation.results.text import number
from certidyn.guarantees.interval import Interval
from certidyn.systems.linear_system import LinearSystem


@dataclass(eq=False, repr=False)
class Multiloop(Running):
    """The `loops` are PID controllers, each with its settings and with its margins while the others are in manual.

    `peak` is the largest sensitivity with all of them closed, and they are stable on `stable` of the `drawn` plants.
    `step` takes the measurements and gives the inputs in the order of `channels`, whatever the order of the loops.
    `relative_gain` is (outputs, inputs) in that order too, and `suggested` has the names of the pairs that it favours.
    """

    system: LinearSystem
    channels: Channels
    loops: tuple[PID, ...]
    peak: Interval
    stable: int
    drawn: int
    relative_gain: Array
    suggested: tuple[tuple[str, str], ...]
    setpoint: Array | None
    limits: Array | None
    grade: str
    reasons: tuple[str, ...]
    levels: Array | None = None
    plants: tuple[LinearSystem, ...] = ()
    held: Array | None = None
    signals: Array | None = None

    def __repr__(self) -> str:
        return f"Multiloop({self.grade}, pairs={list(self.pairs)}, peak={float(self.peak.value):.3g})"

    @property
    def pairs(self) -> tuple[tuple[str, str], ...]:
        """The names of each loop's output and input."""
        return tuple((loop.channels.measured[0], loop.channels.inputs[0]) for loop in self.loops)

    @property
    def tracked(self) -> Array:
        return np.arange(len(self.loops))

    @property
    def _places(self) -> list[tuple[int, int]]:
        return [(self.channels.measured.index(one), self.channels.inputs.index(other)) for one, other in self.pairs]

    @cached_property
    def law(self) -> Law:
        """The state is that of each loop in turn."""
        sizes, count = [len(loop.law.update) for loop in self.loops], len(self.loops)
        signals = signal_maps(self.channels, sum(sizes))
        starts, updates, outputs = [], [], np.zeros(signals.inputs.shape)
        states = np.split(signals.state, np.cumsum(sizes)[:-1])
        for loop, (output, input), state in zip(self.loops, self._places, states, strict=True):
            measured, setpoint = signals.measured[output], signals.setpoint[output]
            own = np.vstack([signals.one, measured, setpoint, signals.disturbances, signals.inputs[input], state])
            starts.append(loop.law.start @ own)
            updates.append(loop.law.update @ own)
            outputs[input] = loop.law.output[0, 0] @ own
        near = np.vstack([self.input_levels[:count, None] * signals.one, signals.disturbances])
        idle = rest(self.system, signals.measured, near, count)[1][:count]
        return Law(self.channels, idle, np.vstack(starts), outputs[None], np.vstack(updates))

    def broken_loops(self) -> Array:
        count, frequencies = len(self.loops), spectrum.frequency_grid(self.system, self.plants)
        plants = Plants(self.system, [self.system, *self.plants], frequencies, count)
        response = np.zeros((len(frequencies), count, count), complex)
        for loop, (output, input) in zip(self.loops, self._places, strict=True):
            response[:, input, output] = loop.tuned.settings.response(frequencies, self.dt)
        return ClosedLoop(plants, Feedback(response, 1.0)).broken[:, ~plants.is_blurred[0]]

    def sections(self) -> list[Section]:
        own, headline = self.channels, HEADLINES[self.grade].format(drawn=self.drawn, stable=self.stable)
        names = [f"{input} -> {output}" for output, input in self.pairs]
        weights = ", ".join(number(loop.setpoint_weight, 2) for loop in self.loops)
        remark = (
            f"The set points' weights are {weights}. A peak in the table is that of one loop with the others in "
            "manual. Each of .loops prints its settings in other forms."
        )
        table = settings_table("loop", names, [loop.tuned for loop in self.loops], time_unit(own))
        gains = [
            [name, *(number(one, 3) for one in row)]
            for name, row in zip(own.measured, self.relative_gain.round(3), strict=True)
        ]
        return [
            Section("grade", f"{len(self.loops)} loops tuned together", [Bullets(self.reasons)], headline),
            Section("settings", "Settings", [table, Text(remark)], f"ideal form, every {self.period}."),
            Section("margins", "Peak sensitivity with all loops closed", lead=peak_text(self.peak, self.drawn)),
            Section("pairing", "Relative gains", [Table(gains, ["", *own.manipulated])]),
        ]
