"""A linear-quadratic controller that can be run, with what is known of its safety."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from certidyn.control.filtering import settled_estimate
from certidyn.control.law import Law, Signals, signal_maps
from certidyn.control.loop import Margins
from certidyn.control.lqr.loop import gain_loop
from certidyn.control.plants import rest
from certidyn.control.running import Running
from certidyn.data.arrays import Array
from certidyn.data.trajectory import Channels
from certidyn.estimation.results.sections import Bullets, Section, Table, Text
from certidyn.estimation.results.text import number
from certidyn.families.jump.system import JumpSystem
from certidyn.systems.linear_system import LinearSystem

HEADLINES = {
    "proven": "certified. It stabilises every model that the data allows.",
    "approximate": "approximate. It is stable on the plants that were checked, which is no guarantee.",
    "nominal": "nominal. It is designed for the system as given, with no allowance for error.",
    "none": "not certified. The data allows models for which no stability could be shown.",
}


@dataclass(eq=False, repr=False)
class Controller(Running):
    """u = -K x, with integral action `K_integral` on the channels that have a `setpoint`, and inputs within `limits`.

    x is the measured state, or an observer's prediction of the state of `system`. A jump system has one K per mode.
    u holds only the inputs that may be moved, and measured disturbances add their `feedforward` to it.

    `cost` is the mean cost per step that the noise causes on the model, so about the loop's own equilibrium.
    `cost_bound` holds, with stability, for every model in the fit's confidence set, or else for that share of the
    plants drawn from the fit, and is infinite where that could not be shown. `grade` is "proven" or "approximate" as
    that set is, "nominal" for a system given without uncertainty, and "none" without a bound; `samples_needed` then
    estimates the further data for one. All this is about the loop while no input is at a limit.
    """

    system: LinearSystem | JumpSystem
    channels: Channels
    K: Array
    K_integral: Array
    setpoint: Array | None
    limits: Array | None
    grade: str
    cost: float
    cost_bound: float
    reasons: tuple[str, ...]
    margins: Margins | None = None
    samples_needed: float | None = None
    levels: Array | None = None
    plants: tuple[LinearSystem, ...] = ()
    held: Array | None = None
    signals: Array | None = None

    def __repr__(self) -> str:
        return f"Controller({self.grade}, cost={self.cost:.4g}, cost_bound={self.cost_bound:.4g})"

    @property
    def tracked(self) -> Array:
        return np.empty(0, int) if self.setpoint is None else np.flatnonzero(~np.isnan(self.setpoint))

    @property
    def feedforward(self) -> Array:
        """What a unit of each measured disturbance adds to each input at once, (inputs, disturbances)."""
        return self.law.output[0][:, self.law.places.disturbances]

    @cached_property
    def law(self) -> Law:
        """The state is the observer's, if there is one, and then the bias that the integrators add to each input."""
        model, moved = self.system, len(self.channels.manipulated)
        own = 0 if model.are_states else model.state_size
        signals = signal_maps(self.channels, own + moved * bool(self.K_integral.size))
        estimate, bias = np.split(signals.state, [own])
        if not isinstance(model, LinearSystem):
            return Law(self.channels, 0 * signals.inputs, estimate, -self.K @ signals.measured, estimate)
        near = np.vstack([self.input_levels[:moved, None] * signals.one, signals.disturbances])
        inputs, updates, starts = np.vstack([signals.inputs, signals.disturbances]), [], []
        if model.K is None:
            first = estimate = signals.measured
        else:
            surprise = signals.measured - model.C @ estimate - model.D @ inputs
            surprise -= model.output_offset[:, None] * signals.one
            moves = np.hstack([model.offset[:, None], np.zeros((own, estimate.shape[1] - 1))]) + model.B @ inputs
            moves[:, signals.state.shape[1] - len(signals.state) :][:, :own] += model.A
            first = settled_estimate(model, signals.measured, inputs)
            updates, starts = [moves + model.K @ surprise], [first]
        aim = self._aim(model, signals, near)
        output = aim - self.K @ estimate
        if self.K_integral.size:
            # What a limit cuts off is taken out of the bias, so that it cannot wind up.
            errors = (signals.measured - signals.setpoint)[self.tracked]
            updates.append(signals.inputs - output - self.K_integral @ errors)
            starts.append(signals.inputs - aim + self.K @ first)
            output = output + bias
        idle, nothing = rest(model, signals.measured, near, moved)[1][:moved], signals.state[:0]
        return Law(self.channels, idle, np.vstack([nothing, *starts]), output[None], np.vstack([nothing, *updates]))

    def broken_loops(self) -> Array:
        assert isinstance(self.system, LinearSystem)
        loop = gain_loop(self.system, np.hstack([self.K, self.K_integral]), self.tracked[: self.K_integral.shape[1]])
        return loop.around([self.system, *self.plants]).broken

    def sections(self) -> list[Section]:
        facts = [
            Text(f"Cost per step: {number(self.cost) if math.isfinite(self.cost) else 'unbounded'} {self._bound}.")
        ]
        if self.margins is not None:
            gains = f"{number(self.margins.gain_low, 2)} to {number(self.margins.gain_high, 2)}"
            phase = f"{self.margins.phase:.0f} degrees"
            facts.append(Text(f"Disk margins: gain factors of {gains}, or a phase change of {phase}."))
        headline = HEADLINES[self.grade]
        if self.certified and self.may_not_recover:
            headline = "certified only while no input is at a limit. " + headline.removeprefix("certified. ")
        sections = [
            Section("grade", "Controller", [Bullets(self.reasons)], headline),
            Section("loop", "", facts, f"Run it every {self.period}."),
        ]
        own = self.channels
        states = own.measured if self.system.are_states else [f"x{index}" for index in range(self.K.shape[-1])]
        labels = [f" in mode {mode}" for mode in self.system.modes] or [""]
        for label, K in zip(labels, self.K.reshape(-1, *self.K.shape[-2:]), strict=True):
            heading = f"Gain K of u = -K x{label}" + " (first columns)" * (len(states) > 8)
            sections.append(Section("gain", heading, [self._table(states, K)]))
        if self.K_integral.size and self.setpoint is not None:
            errors = [f"{own.measured[index]} - {number(self.setpoint[index])}" for index in self.tracked]
            table = self._table(errors, self.K_integral)
            sections.append(Section("integral gain", "Gain on the summed errors", [table]))
        if own.disturbances and not self.system.modes:
            table = self._table(own.disturbances, self.feedforward)
            sections.append(Section("feedforward", "Feedforward from the measured disturbances", [table]))
        return sections

    @property
    def _bound(self) -> str:
        if self.grade not in ("proven", "approximate"):
            return "on the model"
        where = "any allowed model" if self.certified else "the plants within the fit's bound"
        return f"on the model, and at most {number(self.cost_bound)} on {where}"

    def _table(self, columns: Sequence[str], gain: Array) -> Table:
        rows = [[name, *map(number, row[:8])] for name, row in zip(self.channels.manipulated, gain, strict=True)]
        return Table(rows, ["", *columns[:8]])

    def _aim(self, model: LinearSystem, signals: Signals, near: Array) -> Array:
        """What is added to -K x for the loop to rest at its set point under the present disturbances.

        Integrators find all of that but the disturbances' part, and without a set point only that part is wanted.
        """
        moved, goal = len(signals.inputs), signals.setpoint.copy()
        if self.setpoint is not None:
            goal[np.isnan(self.setpoint)] = np.nan
        state, inputs = rest(model, goal, near, moved)
        aim = inputs[:moved] + self.K @ state
        if self.setpoint is not None and not self.K_integral.size:
            return aim
        return aim @ signals.disturbances.T @ (signals.disturbances - self.input_levels[moved:, None] * signals.one)
