"""A predictive controller that can be run, with what is known of its safety."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from certidyn.control.law import Law, limited, signal_maps
from certidyn.control.mpc.planner import Planner
from certidyn.control.mpc.problem import Problem
from certidyn.control.mpc.tuning import closed_loop, plants_of
from certidyn.control.plants import rest
from certidyn.control.running import Running, as_setpoint
from certidyn.data.arrays import Array, as_floats
from certidyn.data.errors import InputError
from certidyn.data.notes import Note
from certidyn.data.trajectory import LARGEST_VALUE, Channels
from certidyn.estimation.results.sections import Bullets, Section, Table, Text
from certidyn.estimation.results.text import number
from certidyn.systems.kalman import KalmanFilter
from certidyn.systems.linear_system import LinearSystem

Course = ArrayLike | Mapping[str, ArrayLike]
HEADLINES = {
    "approximate": "approximate. It is stable on the plants within the fit's bound, which is no guarantee.",
    "nominal": "nominal. It is designed for the system as given, with no allowance for error.",
    "none": "not certified. Read the reasons before you run it.",
}


@dataclass(eq=False, repr=False)
class MPC(Running):
    """Plans the inputs within their `limits` and `rate`, to hold the `setpoint` and keep the outputs within `bounds`.

    Limits and bounds are a row of lower ends and a row of upper ones. `course` holds the set points of the coming
    steps. `speed`, `calm` and `spans` are the tuning. While no constraint is active, the peak sensitivity is `peak`
    on the model, and at most `peak_bound` on the share `confidence` of the drawn plants.

    `status` holds a note for each thing that went wrong in the last step. `covariance` is that of the filter.
    """

    system: LinearSystem
    channels: Channels
    setpoint: Array | None
    course: Array | None
    limits: Array
    rate: Array
    bounds: Array
    spans: Array
    speed: float
    calm: float
    peak: float
    peak_bound: float
    confidence: float
    grade: str
    reasons: tuple[str, ...]
    levels: Array | None = None
    plants: tuple[LinearSystem, ...] = ()
    held: Array | None = None
    signals: Array | None = None
    covariance: Array | None = None

    def __post_init__(self) -> None:
        covariance = self.covariance
        super().__post_init__()
        self.covariance = covariance

    def __repr__(self) -> str:
        return f"MPC({self.grade}, horizon={self.horizon}, peak={self.peak:.3g})"

    @cached_property
    def tracked(self) -> Array:
        return tracked_by(self.setpoint, self.channels)

    @cached_property
    def problem(self) -> Problem:
        ramp = float(max(self.spans / self.rate))
        return Problem(self.system, self.spans, self.tracked, self.speed, ramp, self.calm)

    @cached_property
    def planner(self) -> Planner:
        return Planner(self.problem, self.limits, self.rate, self.bounds)

    @property
    def horizon(self) -> int:
        """How many steps it looks ahead."""
        return self.problem.horizon

    @cached_property
    def law(self) -> Law:
        """The controller while no constraint is active and no reading is missing. Its state is the estimate."""
        problem, moved, size = self.problem, len(self.spans), len(self.problem.push)
        signals, (onwards, seen) = signal_maps(self.channels, size), problem.coasting
        outputs, inputs = problem.output_units[:, None], problem.input_units[:, None]
        measured, applied = signals.measured / outputs, np.vstack([signals.inputs, signals.disturbances]) / inputs
        last = np.vstack([signals.state[: size - len(signals.disturbances)], signals.disturbances])
        gain = np.pad(problem.model.taps.padded(problem.steady_filter[1]), ((0, len(inputs)), (0, 0)))
        estimate, held = onwards @ last + gain @ (measured - seen @ last), last[-len(inputs) :][:moved]
        on_setpoint, on_estimate = (one[:moved] for one in problem.gains)
        move = on_setpoint @ (signals.setpoint / outputs)[self.tracked] - on_estimate @ estimate
        near = np.vstack([self.input_levels[:moved, None] * signals.one, signals.disturbances]) / inputs
        return Law(
            self.channels,
            idle=(inputs * rest(problem.plant, measured, near, moved)[1])[:moved],
            start=problem.at_rest(measured, applied),
            output=(inputs[:moved] * (held + move))[None],
            update=estimate + problem.push @ (applied[:moved] - held),
        )

    def broken_loops(self) -> Array:
        return closed_loop(self.problem, plants_of(self.system, self.plants, len(self.spans), None)).broken

    def reset(self, inputs: ArrayLike | None = None) -> None:
        super().reset(inputs)
        self.covariance = None
        self.status: tuple[Note, ...] = ()

    def step(
        self,
        measurement: ArrayLike,
        mode: Any = None,
        *,
        setpoint: Course | None = None,
        disturbances: ArrayLike | None = None,
    ) -> Array:
        """The inputs to apply now, from the present measurement, which is NaN where a reading is missing.

        A `setpoint` replaces the one in force, and may be a course with a row for each step from this one on.
        `disturbances` are the present readings of the measured ones. Without them, the last readings hold, or at first
        their means in the data. A fault is put into `status`, and gives a warning when it begins.
        """
        own, _ = self.channels, self._mode_index(mode)
        measured = _readings(measurement, "measurement", own.measured)
        loads = None if disturbances is None else _readings(disturbances, "disturbances", own.disturbances)
        self._follow(self.course if setpoint is None else as_course(setpoint, own))
        if self.signals is None and np.isnan(measured).any():
            inputs = limited(self.input_levels[: len(self.spans)] if self.held is None else self.held, self.limits)
            status = _missing(measured, own.measured, "The inputs are held until every output is read.")
            self.held = inputs.copy()
        else:
            inputs, status = self._advance(measured, loads)
        before, self.status = self.status, tuple(status)
        for note in self.status:
            if note not in before:
                warnings.warn(str(note), stacklevel=2)
        return inputs

    def _follow(self, course: Array | None) -> None:
        if course is None:
            return
        if not np.array_equal(tracked_by(course[0], self.channels), self.tracked):
            raise InputError(
                "A new set point must be for the channels that had one in mpc. Design again to change those."
            )
        self.setpoint, self.course = course[0], course[1:] if len(course) > 1 else None

    def _advance(self, measured: Array, loads: Array | None) -> tuple[Array, list[Note]]:
        problem, places, is_first = self.problem, self.law.places, self.signals is None
        signals = self.first_signals(measured) if self.signals is None else self.signals.copy()
        status = _missing(measured, self.channels.measured, "The model's prediction stands in for it.")
        if loads is not None:
            status += _missing(loads, self.channels.disturbances, "The last one holds.")
            signals[places.disturbances] = np.where(np.isnan(loads), signals[places.disturbances], loads)
        if is_first:
            self.law.begin(signals, self.limits, None if self.held is None else limited(self.held, self.limits))
        estimate, held = self._filtered(signals, measured), signals[places.inputs]
        goal = signals[places.setpoint] if self.setpoint is None else self.setpoint
        course = goal[None] if self.course is None else self.course[: problem.horizon]
        move, is_solved = self.planner.move(estimate, (course / problem.output_units)[:, self.tracked])
        if not is_solved:
            is_held = self.system.is_stable or not np.isfinite(move).all()
            cure = "The inputs are held." if is_held else "The best move is cut to the limits, and bounds are ignored."
            move = np.zeros(len(move)) if is_held else move
            status.append(Note("solver", f"No plan was found. {cure}"))
        inputs = limited(held + (move * self.spans).clip(-self.rate, self.rate), self.limits)
        signals[places.inputs], signals[places.state] = inputs, estimate + problem.push @ ((inputs - held) / self.spans)
        self.signals = signals
        return inputs, status

    def _filtered(self, signals: Array, measured: Array) -> Array:
        """The estimate after these readings. The covariance moves on, and grows while one is missing."""
        problem, places, taps = self.problem, self.law.places, self.problem.model.taps
        estimate = signals[places.state]
        estimate[taps.size + problem.moved :] = signals[places.disturbances]
        covariance = problem.steady_filter[0] if self.covariance is None else self.covariance
        kalman = KalmanFilter(problem.model.core, estimate[taps.own], covariance)
        kalman.step(measured / problem.output_units, estimate[taps.read])
        estimate[: taps.size], self.covariance = taps.joined(kalman.state, estimate[taps.fed]), kalman.covariance
        return estimate

    def sections(self) -> list[Section]:
        own = self.channels
        margin = f"The peak sensitivity is {number(self.peak, 3)} on the model"
        if math.isfinite(self.peak_bound):
            margin += f", and at most {number(self.peak_bound, 3)} on {100 * self.confidence:g}% of the drawn plants"
        goals = np.full(len(own.measured), np.nan) if self.setpoint is None else self.setpoint
        outputs = [[name, *map(_cell, row)] for name, *row in zip(own.measured, goals, *self.bounds, strict=True)]
        inputs = [[name, *map(_cell, row)] for name, *row in zip(own.manipulated, self.rate, *self.limits, strict=True)]
        remarks = ["It holds the first measurement until it is given a set point."] if self.setpoint is None else []
        if own.disturbances:
            remarks.append(f"It acts ahead on {', '.join(own.disturbances)}.")
        tables = [
            Table(outputs, ["output", "set point", "low", "high"]),
            Table(inputs, ["input", "rate", "low", "high"]),
        ]
        return [
            Section("grade", "Predictive controller", [Bullets(self.reasons)], HEADLINES[self.grade]),
            Section(
                "loop",
                "",
                [Text(" ".join([f"{margin}. It looks {self.horizon} steps ahead.", *remarks]))],
                f"Run it every {self.period}.",
            ),
            Section("constraints", "Set points and constraints", tables),
        ]


def as_course(setpoint: Course, channels: Channels) -> Array:
    """A row of set points for each step, with NaN for the channels that are free."""
    count = len(channels.measured)
    if isinstance(setpoint, Mapping):
        as_setpoint(dict.fromkeys(setpoint, 0.0), channels)
        columns = [as_floats(setpoint.get(name, np.nan), "setpoint").ravel() for name in channels.measured]
        if len({len(column) for column in columns} - {1}) > 1:
            raise InputError(f"The courses in setpoint have {[*map(len, columns)]} steps. Give them one length.")
        setpoint = np.transpose(np.broadcast_arrays(*columns))
    course = np.array(as_floats(setpoint, "setpoint"))
    if course.ndim < 2 or course.shape[1:] != (count,):
        course = course.reshape(-1, 1) if count == 1 and course.ndim < 2 else course.reshape(1, -1)
    is_free = np.isnan(as_setpoint(course[:1], channels))
    if not np.where(is_free, np.isnan(course), np.abs(course) < LARGEST_VALUE).all():
        raise InputError(
            "A course of set points needs finite numbers, and NaN in every row for a channel that is free."
        )
    return course


def tracked_by(setpoint: Array | None, channels: Channels) -> Array:
    return np.arange(len(channels.measured)) if setpoint is None else np.flatnonzero(~np.isnan(setpoint))


def _readings(values: ArrayLike, name: str, channels: tuple[str, ...]) -> Array:
    readings = as_floats(values, name).ravel()
    if len(readings) != len(channels):
        raise InputError(f"Got {readings.tolist()} as {name}; step needs a value, or NaN, for each of {channels}.")
    return np.where(np.abs(readings) < LARGEST_VALUE, readings, np.nan)


def _missing(readings: Array, names: tuple[str, ...], cure: str) -> list[Note]:
    absent = [name for name, value in zip(names, readings.tolist(), strict=True) if math.isnan(value)]
    return [Note("missing", f"There is no reading of {name!r}. {cure}") for name in absent]


def _cell(value: float) -> str:
    return number(value) if math.isfinite(value) else "-"
