"""A PID controller whose settings follow the level of its input."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from certidyn.control.law import Signals, limited, signal_places
from certidyn.control.pid.controller import HEADLINES, PID
from certidyn.control.pid.printing import peak_text, settings_table, time_unit
from certidyn.control.pid.settings import Settings
from certidyn.control.running import Running
from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Channels
from certidyn.estimation.linearised import typical_state
from certidyn.estimation.results.sections import Bullets, Section, Text
from certidyn.estimation.results.text import number, span
from certidyn.guarantees.interval import Interval
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.system import System

NOT_LINEAR = "A schedule is no one linear system. Use one of its loops."


@dataclass(eq=False, repr=False)
class Schedule(Running):
    """There is one of the `loops` for each level `at` which the input may be. Between those the settings lie on
    straight lines, and beyond them they are held. They follow the last input, and a change in them never moves it.

    `system` is the nonlinear model. The rows of `steady` are the levels at which the margin was checked and the output
    at rest there. `peak` is the highest peak sensitivity at any of them, and the loop is stable at all of them on
    `stable` of the `drawn` plants. All this is about small changes near a steady state.
    """

    system: System
    channels: Channels
    at: Array
    loops: tuple[PID, ...]
    steady: Array
    peak: Interval
    stable: int
    drawn: int
    setpoint: Array | None
    limits: Array | None
    grade: str
    reasons: tuple[str, ...]
    levels: Array | None = None
    plants: tuple[LinearSystem, ...] = ()
    held: Array | None = None
    signals: Array | None = None

    def __repr__(self) -> str:
        return f"Schedule({self.grade}, at={self.at.tolist()}, peak={float(self.peak.value):.3g})"

    def settings_at(self, level: float) -> Settings:
        """The settings in force while the input is at this level."""
        return interpolated(self.at, [loop.tuned.settings for loop in self.loops], level)

    @property
    def dt(self) -> float:
        return self.loops[0].dt

    @property
    def tracked(self) -> Array:
        return np.array([0])

    @cached_property
    def law(self) -> "ScheduledLaw":  # type: ignore[override]
        table = np.array([[*astuple(loop.tuned.settings), loop.unwinding] for loop in self.loops]).T
        levels, outputs = self.steady[:, np.unique(self.steady[1], return_index=True)[1]]
        places = signal_places(self.channels, 5)
        return ScheduledLaw(places, self.at, table, self.loops[0].setpoint_weight, self.dt, outputs, levels)

    def as_system(self) -> LinearSystem:
        raise InputError(NOT_LINEAR)

    def broken_loops(self) -> Array:
        raise InputError(NOT_LINEAR)

    def sections(self) -> list[Section]:
        own, headline = self.channels, HEADLINES[self.grade].format(drawn=self.drawn, stable=self.stable)
        trials = [loop.tuned for loop in self.loops]
        table = settings_table(own.inputs[0], [number(level) for level in self.at], trials, time_unit(own))
        remark = (
            "This is the ideal form. Between the levels the settings lie on straight lines, and beyond them they are "
            f"held. The set point's weight is {number(self.loops[0].setpoint_weight, 2)}. Each of .loops prints its "
            "settings in other forms."
        )
        loop = f"{own.inputs[0]} controls {own.measured[0]}, every {self.period}."
        covered = f"Highest peak sensitivity with {own.inputs[0]} at {span(*self.steady[0, [0, -1]])}"
        return [
            Section("grade", f"Scheduled {trials[0].settings.kind} controller", [Bullets(self.reasons)], headline),
            Section("settings", "Settings", [table, Text(remark)], loop),
            Section("margins", covered, lead=peak_text(self.peak, self.drawn)),
        ]

    def _at_rest(self, plant: System, loads: Array) -> tuple[ArrayLike, Array]:
        state, idle = super()._at_rest(plant, loads)
        if isinstance(plant, LinearSystem) or self.levels is None:
            return state, idle
        typical = typical_state(plant, self.channels, self.levels)
        return typical if (steady := plant.equilibrium(idle, typical)) is None else steady, idle


@dataclass(frozen=True, eq=False)
class ScheduledLaw:
    """It steps as a `Law` does. The `table` has a column for each level `at`: the settings, and then the unwinding.

    The state is the integral, the derivative, and the last filtered measurement, reading and gain. Without an input to
    take over from, it starts from that of the `rest_inputs` which holds the measurement among the `rest_outputs`.
    """

    places: Signals
    at: Array
    table: Array
    setpoint_weight: float
    dt: float
    rest_outputs: Array
    rest_inputs: Array

    def begin(self, signals: Array, limits: Array | None, held: Array | None) -> None:
        places = self.places
        reading, setpoint = signals[places.measured], signals[places.setpoint]
        level = limited(np.interp(reading, self.rest_outputs, self.rest_inputs), limits) if held is None else held
        kp, ti = (np.interp(level, self.at, row) for row in self.table[:2])
        direct = kp * (self.setpoint_weight * setpoint - reading + self.dt / ti * (setpoint - reading) / 2)
        signals[places.inputs] = level
        signals[places.state] = np.concatenate([level - direct, [0], reading, reading, kp])

    def advance(self, signals: Array, limits: Array | None, mode: int = 0) -> Array:
        places, dt = self.places, self.dt
        (reading,), (setpoint,), (level,) = (signals[own] for own in (places.measured, places.setpoint, places.inputs))
        integral, derivative, last, last_reading, last_kp = signals[places.state]
        kp, ti, td, filter_time, smoothing, unwinding = (np.interp(level, self.at, row) for row in self.table)
        measured = reading
        if smoothing:
            measured = ((2 * smoothing - dt) * last + dt * (reading + last_reading)) / (2 * smoothing + dt)
        weighted, summed = self.setpoint_weight * setpoint - measured, kp * dt / ti * (setpoint - measured)
        integral += (last_kp - kp) * weighted
        derivative = ((2 * filter_time - dt) * derivative - 2 * kp * td * (measured - last)) / (2 * filter_time + dt)
        wanted = integral + kp * weighted + summed / 2 + derivative
        signals[places.inputs] = inputs = limited(np.array([wanted]), limits)
        integral += summed + unwinding * (inputs[0] - wanted)
        signals[places.state] = integral, derivative, measured, reading, kp
        return inputs


def interpolated(at: Array, settings: Sequence[Settings], level: float) -> Settings:
    columns = zip(*(vars(one).values() for one in settings), strict=True)
    return Settings(*(float(np.interp(level, at, column)) for column in columns))
