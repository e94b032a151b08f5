"""A PID controller that can be run, with what is known of its safety."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from certidyn.control.law import Law, signal_maps
from certidyn.control.pid.feedforward import Feedforward
from certidyn.control.pid.loops import Loops
from certidyn.control.pid.printing import (
    comparison_blocks,
    longer_test,
    margins_table,
    settings_blocks,
    time_unit,
    vendor_blocks,
)
from certidyn.control.pid.trial import Trial
from certidyn.control.pid.vendor import BlockSettings
from certidyn.control.plants import part, rest
from certidyn.control.running import Running
from certidyn.data.arrays import Array
from certidyn.data.trajectory import Channels
from certidyn.estimation.results.sections import Bullets, Section, Table
from certidyn.estimation.results.text import number
from certidyn.guarantees.interval import Interval
from certidyn.systems.linear_system import LinearSystem

HEADLINES = {
    "proven": "certified. It stabilises every model that the data allows.",
    "approximate": "approximate. It stabilises all {drawn} plants drawn from the fit, which is no guarantee.",
    "nominal": "nominal. It is tuned for the system as given, with no allowance for error.",
    "none": "not certified. It stabilises only {stable} of {drawn} plants drawn from the fit.",
}
UNWINDING_TIMES = 0.1, 0.5  # the least and the most, as shares of ti


@dataclass(eq=False, repr=False)
class PID(Running):
    """u = kp (e + integral(e) / ti + td de/dt) for one loop, with the derivative filtered over `filter_time`.

    The proportional part sees the share `setpoint_weight` of the set point, and the derivative none of it. The
    measurement first passes through a lag of `measurement_filter`, if that is not 0. The integral and the filters use
    the trapezoidal rule. There is a `feedforward` for each measured disturbance.

    `tuned` has the margins, and `others` those of the textbook rules and of the present settings. `sensitivity` is
    the peak that was asked for, and `exact_load_error` what the load error could be if the model were exact. `grade`
    is as for `lqr`, and is about stability while the input is at no limit. `spans` has the values at 0% and 100% of
    the measurement and then of the input.
    """

    system: LinearSystem
    channels: Channels
    tuned: Trial
    others: tuple[Trial, ...]
    setpoint_weight: float
    feedforward: tuple[Feedforward, ...]
    setpoint: Array | None
    limits: Array | None
    sensitivity: float
    confidence: float
    exact_load_error: float
    grade: str
    reasons: tuple[str, ...]
    levels: Array | None = None
    plants: tuple[LinearSystem, ...] = ()
    spans: Array | None = None
    held: Array | None = None
    signals: Array | None = None

    def __repr__(self) -> str:
        smoothing = f", measurement_filter={self.measurement_filter:.4g}" if self.measurement_filter else ""
        return f"PID({self.grade}, kp={self.kp:.4g}, ti={self.ti:.4g}, td={self.td:.4g}{smoothing})"

    @property
    def kp(self) -> float:
        return self.tuned.settings.kp

    @property
    def ti(self) -> float:
        return self.tuned.settings.ti

    @property
    def td(self) -> float:
        return self.tuned.settings.td

    @property
    def filter_time(self) -> float:
        return self.tuned.settings.filter_time

    @property
    def measurement_filter(self) -> float:
        return self.tuned.settings.measurement_filter

    @property
    def crossover(self) -> float:
        """Where the loop's gain on the model falls through 1, in cycles per unit of time."""
        return self.tuned.crossover

    @property
    def block(self) -> BlockSettings:
        """The settings as a vendor's block takes them: a positive gain with its action, percent of span and minutes."""
        return BlockSettings.of(self.tuned.settings, self.spans, self.channels.time_unit)

    @property
    def peak(self) -> Interval:
        """The peak sensitivity on the model, and its range over the plants that the data allows."""
        return self.tuned.peak

    @property
    def present(self) -> Trial | None:
        """How the present settings do, if they were given."""
        return next((trial for trial in self.others if trial.name == "present"), None)

    @property
    def tracked(self) -> Array:
        return np.array([0])

    @property
    def unwinding(self) -> float:
        """The share of what a limit cuts off that is taken out of the integral in each step.

        It is so quick that the input leaves its limit as soon as the set point comes back within reach.
        """
        return min(self.dt / self.ti / float(np.clip(self.setpoint_weight, *UNWINDING_TIMES)), 1)

    def broken_loops(self) -> Array:
        loops = Loops.of(part(self.system, 0, [0]), self.plants)
        return loops.closed(self.tuned.settings.response(loops.frequencies, self.dt)).broken[:, ~loops.is_blurred[0]]

    def sections(self) -> list[Section]:
        tuned, channels = self.tuned, self.channels
        headline = HEADLINES[self.grade].format(drawn=tuned.drawn, stable=tuned.stable)
        unit = time_unit(channels)
        loop = f"{channels.manipulated[0]} controls {channels.measured[0]}, every {self.period}."
        sections = [
            Section("grade", f"{tuned.settings.kind} controller", [Bullets(self.reasons)], headline),
            Section(
                "settings", "Settings", settings_blocks(tuned.settings, self.setpoint_weight, channels, unit), loop
            ),
            Section("block", "For a control system's PID block", vendor_blocks(self.block, self.spans, channels, unit)),
            Section("margins", "Margins", [margins_table(tuned, unit, self.confidence)]),
            Section(
                "comparison", "Compared with other settings", comparison_blocks([tuned, *self.others], channels, unit)
            ),
        ]
        if self.feedforward:
            rows = [
                [name, *map(number, (one.gain, one.lead, one.lag, one.delay))]
                for name, one in zip(channels.disturbances, self.feedforward, strict=True)
            ]
            header = ["from", "gain", *(f"{name} ({unit})" for name in ("lead", "lag", "dead time"))]
            sections.append(Section("feedforward", "Feedforward, added to the input", [Table(rows, header)]))
        if tuned.drawn:
            sections.append(
                Section("longer test", "A longer test", lead=longer_test(tuned.load_error, self.exact_load_error))
            )
        return sections

    @cached_property
    def law(self) -> Law:
        """The state is the integral, the derivative's filter, each feedforward's delay line and filter, and last any
        filter of the measurement.
        """
        waits = [round(one.delay / self.dt) for one in self.feedforward]
        signals = signal_maps(self.channels, 2 + len(waits) + sum(waits) + bool(self.measurement_filter))
        states, (reading,), (setpoint,) = iter(signals.state), signals.measured, signals.setpoint
        measured, last_updates, last_starts = reading, [], []
        if self.measurement_filter:
            measured, following, first = self._filtered(reading, signals.state[-1], 1, 0, self.measurement_filter)
            last_updates, last_starts = [following], [first]

        def parts(measured: Array) -> tuple[Array, Array]:
            summed = self.kp * self.dt / self.ti * (setpoint - measured)
            return summed, self.kp * (self.setpoint_weight * setpoint - measured) + summed / 2

        integral, derivative = next(states), next(states)
        summed, direct = parts(measured)
        slope, following, _ = self._filtered(-self.kp * measured, derivative, 0, self.td, self.filter_time)
        wanted, updates = integral + direct + slope, [following]
        # At the first step, the filtered measurement is the reading.
        at_first = parts(reading)[1]
        if math.isinf(self.ti):  # nothing would ever take a first error out of the bias
            at_first = 0 * at_first
        starts = [self._filtered(-self.kp * reading, derivative, 0, self.td, self.filter_time)[2]]
        for one, wait, load in zip(self.feedforward, waits, signals.disturbances, strict=True):
            line = [load, *(next(states) for _ in range(wait))]
            state = next(states)
            added, following, _ = self._filtered(one.gain * line[-1], state, 1, one.lead, one.lag)
            wanted, at_first = wanted + added, at_first + one.gain * load
            updates += [*line[:-1], following]
            starts += [*[load] * wait, self._filtered(one.gain * load, state, 1, one.lead, one.lag)[2]]
        near = np.vstack([self.input_levels[0] * signals.one, signals.disturbances])
        return Law(
            self.channels,
            idle=rest(self.system, signals.setpoint if math.isinf(self.ti) else signals.measured, near, 1)[1][:1],
            start=np.array([signals.inputs[0] - at_first, *starts, *last_starts]),
            output=wanted[None, None],
            update=np.array(
                [integral + summed + self.unwinding * (signals.inputs[0] - wanted), *updates, *last_updates]
            ),
        )

    def _filtered(
        self, signal: Array, state: Array, gain: float, lead: float, lag: float
    ) -> tuple[Array, Array, Array]:
        """(gain + lead s) / (1 + lag s) of a signal: its value, the filter's next state, and its state at rest."""
        now, before, kept = filter_weights(gain, lead, lag, self.dt)
        value = now * signal + state
        return value, before * signal + kept * value, (gain - now) * signal


def filter_weights(gain: float, lead: float, lag: float, dt: float) -> tuple[float, float, float]:
    """The weights of the present value, the last value and the last output in (gain + lead s) / (1 + lag s)."""
    whole = 2 * max(lag, dt / 2) + dt
    if not (lead or lag):
        return gain, 0.0, 0.0
    return (gain * dt + 2 * lead) / whole, (gain * dt - 2 * lead) / whole, 1 - 2 * dt / whole
