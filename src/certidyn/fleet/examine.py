"""From the log of one loop to its row of a survey."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from certidyn.control.pid.controller import PID
from certidyn.control.pid.pid import pid
from certidyn.control.pid.settings import Settings
from certidyn.data.arrays import Array, column_range
from certidyn.data.errors import InputError
from certidyn.data.notes import Note, with_code
from certidyn.data.trajectory import Trajectory, as_runs, unchecked
from certidyn.estimation.control_law import pid_terms
from certidyn.estimation.faults.diagnosis import routine_causes
from certidyn.estimation.results.causes import symptom_note
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.text import number
from certidyn.estimation.rounding import is_stepped, quantum
from certidyn.estimation.screening.informative import informative_stretches, is_single_loop, setpoints_of
from certidyn.estimation.screening.screen import FROZEN, Screening, screen
from certidyn.fleet.loop import VALVE_FAULTS, Loop, SetpointTest, Sketch
from certidyn.fleet.operation import Operation
from certidyn.fleet.performance import Cycle, autocovariance, cycle_of, memory, variance_ratio
from certidyn.guarantees.interval import Interval
from certidyn.io.saved.codec import decode, encode
from certidyn.selection.fit import fit

NOTABLE = 0.1  # of the time in manual or at a limit
SLUGGISH, AGGRESSIVE = 3.5, 2.5  # the load error over the least, and a peak sensitivity
LINGERING, FEWEST_LINGERING_ROWS = 2.0, 5  # the errors' memory over ti, which is 1 to 1.5 in a tuned loop
TEST_SIZE, TEST_HOLD = 8, 10  # standard deviations of the routine error, and its memories
LEAST_TERM = 0.5  # rows of derivative time that the log can tell from none
PARTS, DETAIL_ROWS, DETAIL_CYCLES = 300, 600, 6
MAY_STICK = Note("stiction", "Stiction looks the same under feedback, where its many jumps cannot be timed.")


def examine(name: str, data: Trajectory | Iterable[Trajectory]) -> Loop:
    """The runs hold a loop's measurement and its controller's output, and may hold its set point and its mode."""
    logged = as_runs(data)
    runs = [unchecked(run, modes=None) for run in logged]
    if not any(np.isfinite(setpoints_of(run)).any() for run in runs):
        runs = [unchecked(run, setpoints=None, setpoint_names=()) for run in runs]
    if not is_single_loop(runs):
        raise InputError(f"Got {runs[0]}; a loop needs one output (PV) and one input (OP).")
    if not any(np.isfinite(run.measured + run.drive).any() for run in runs):
        raise InputError(f"No row has both {runs[0].names[0]} and {runs[0].input_names[0]}. Check those tags.")
    screening = screen(runs)
    operation = Operation(screening.runs, [run.modes for run in logged], informative_stretches(screening.runs))
    own = _Examination(runs, operation)
    result, tuned, cycle = own.result, own.tuned, own.cycle
    return Loop(
        name,
        (*own.findings(), *_frozen(screening), *own.advice()),
        result and _as_saved(result),
        tuple(one.times(runs) for one in operation.stretches),
        (*runs[0].notes, *screening.notes),
        runs[0].time_unit,
        verdict=result.verdict.level if result and own.holds_test else None,
        gain=own.gain,
        manual=operation.share(operation.manual),
        at_limit=operation.share(operation.at_limit),
        period=cycle and cycle.period * own.dt,
        variance_ratio=own.variance_ratio,
        settings=own.settings,
        tuned=None if tuned is None else tuned.tuned.settings,
        improvement=own.improvement,
        test=own.test,
        sketch=own.sketch(),
    )


def _as_saved(result: Result) -> Result:
    """The fit without the log's rows and without what it has worked out, which would pile up over many loops."""
    return cast(Result, decode(encode(replace(result, source=result.assessment)), Result))


def _frozen(screening: Screening) -> Iterator[Note]:
    rows = sum(len(one.rows) for one in screening.blemishes if one.cause == FROZEN)
    is_dead = not np.less(*column_range(np.vstack([run.measured for run in screening.runs]))).any()
    if (share := 1 if is_dead else rows / sum(map(len, screening.runs))) > NOTABLE:
        yield Note(FROZEN, f"The measurement is stuck at one value for {share:.0%} of the time.")


@dataclass(frozen=True, eq=False)
class _Examination:
    runs: list[Trajectory]
    operation: Operation

    @property
    def dt(self) -> float:
        return self.runs[0].dt

    @cached_property
    def sample(self) -> list[Trajectory]:
        return self.operation.as_runs(self.operation.sample)

    @cached_property
    def result(self) -> Result | None:
        """A log without an informative stretch is fitted on a sample, since more routine rows would show no more."""
        with suppress(InputError):  # there are no rows, or too few
            return fit(self.runs if self.operation.stretches else self.sample)
        return None

    @cached_property
    def holds_test(self) -> bool:
        """Whether something moved the loop. Where no fixed set point explains the input, a good fit shows that."""
        is_good = self.result is not None and self.result.verdict.level == "good"
        return bool(self.operation.stretches) or (is_good and self.runs[0].setpoints is None and self.settings is None)

    @cached_property
    def model(self) -> Result | None:
        result = self.result
        return result if self.holds_test and result and result.verdict.usable_for_control else None

    @property
    def gain(self) -> Interval | None:
        if self.model is None:
            return None
        reach = self.model.slope if self.model.slope.value.any() else self.model.gain
        return Interval(*(end[0, 0] for end in (reach.value, reach.low, reach.high)))

    @cached_property
    def settings(self) -> Settings | None:
        own = self.operation
        inputs = np.where(own.at_limit, np.nan, own.inputs)
        if (terms := pid_terms([(inputs[first:end], own.errors[first:end]) for first, end in own.sample])) is None:
            return None
        kp, ki, kd = terms
        ti = kp / ki if ki / kp > 1 / len(inputs) else math.inf
        return Settings.of([kp, ti * self.dt, kd / kp * self.dt if kd / kp > LEAST_TERM else 0], self.dt)

    @cached_property
    def tuned(self) -> PID | None:
        if self.model is None:
            return None
        present = None if self.settings is None else (self.settings.kp, self.settings.ti, self.settings.td)
        with suppress(InputError):  # no settings hold all the plants that the log allows
            return pid(self.model, present=present, derivative=bool(present and present[2]))
        return None

    @cached_property
    def load_ratio(self) -> float | None:
        """The error after a load step, with the present settings over the least that the model allows."""
        present = self.tuned and self.tuned.present
        if self.tuned is None or not present or math.isinf(present.settings.ti + present.load_error):
            return None
        return present.load_error / self.tuned.exact_load_error

    @cached_property
    def shows_dead_time(self) -> bool:
        """A set point that only ramps or wanders does not, and without a dead time any settings look sluggish."""
        setpoints = self.operation.setpoints[self.operation.automatic]
        return not (np.abs(np.diff(setpoints)) > 0).any() or is_stepped(setpoints)

    @property
    def improvement(self) -> float | None:
        if self.tuned is None or self.load_ratio is None:
            return None
        return max(1 - self.tuned.tuned.load_error / (self.load_ratio * self.tuned.exact_load_error), 0.0)

    @cached_property
    def cycle(self) -> Cycle | None:
        return cycle_of(self.operation.errors)

    @cached_property
    def covariances(self) -> Array | None:
        """Those of the routine error."""
        own = self.operation
        return autocovariance(np.where(own.routine if own.has_routine else own.automatic, own.errors, np.nan))

    @property
    def variance_ratio(self) -> float | None:
        if self.covariances is None:
            return None
        dead_time = self.model.dead_time.value.item() if self.model else 0
        return variance_ratio(self.covariances, int(dead_time / self.dt) + self.operation.spacing - 1)

    @cached_property
    def test(self) -> SetpointTest | None:
        """Steps that stand clear of the routine error, and last until the loop has settled."""
        if self.model is not None or self.covariances is None:
            return None
        ti = self.settings.ti if self.settings and math.isfinite(self.settings.ti) else 0
        size = TEST_SIZE * max(self.covariances[0] ** 0.5, quantum(self.runs[0].measured[:, 0]) / 2)
        hold = TEST_HOLD * max(memory(self.covariances) * self.dt, ti)
        return SetpointTest(float(f"{size:.2g}"), float(f"{hold:.2g}"))

    def findings(self) -> Iterator[Note]:
        """A faulty valve or a cycle prolongs the errors too, so beside one only a good model blames the settings."""
        faults = self._valve_faults()
        yield from faults
        if cycle := self.cycle:
            text = f"a cycle with a period of {self._timed(cycle.period * self.dt)} makes {cycle.share:.0%}"
            yield Note("oscillation", f"Oscillation: {text} of the error's variance.")
        is_clear = not (faults or cycle)
        if self.model and self.tuned and self.tuned.present and (is_clear or self.model.verdict.level == "good"):
            yield from self._tuning(float(self.tuned.present.peak.low))
        if is_clear and not (self.load_ratio and self.shows_dead_time):
            yield from self._lingering()
        if self.runs[0].setpoints is not None and self.covariances is not None and not self.operation.follows_setpoint:
            text = "The controller has no integral action, or that tag is not the set point in use."
            yield Note("offset", f"Offset: the measurement never crosses the set point. {text}")
        for code, rows in (("at limit", self.operation.at_limit), ("manual", self.operation.manual)):
            if (share := self.operation.share(rows)) > NOTABLE:
                state = "is in manual" if code == "manual" else "has its output at a limit"
                yield Note(code, f"The loop {state} for {share:.0%} of the time.")

    def advice(self) -> Iterator[Note]:
        """What the log cannot tell, and the test that would."""
        if self.model is not None:
            return
        cause = "The log holds no move of the set point or by hand, so it cannot show the plant."
        if self.holds_test:
            cause = "The moves in the log give no model that is usable for control."
        cure = "Step the output by hand, or the set point in automatic."
        if self.test:
            size, hold = number(self.test.size), self._timed(self.test.hold)
            cure = f"Step the set point by {size}: up, back, down and back, and hold each step for {hold}."
        yield Note("no model", f"{cause} {cure}")

    def sketch(self) -> Sketch:
        own = self.operation
        table = np.column_stack([np.arange(len(own.inputs)) * self.dt, own.readings, own.setpoints, own.inputs])
        edges = np.unique(np.linspace(0, len(table), PARTS, endpoint=False, dtype=int))
        whole = np.stack([np.fmin.reduceat(table, edges), np.fmax.reduceat(table, edges)], axis=1).reshape(-1, 4)
        shaded = [own.firsts[one.run] + np.array([one.first, one.end]) for one in own.stretches]
        rows = int(DETAIL_CYCLES * self.cycle.period) if self.cycle else DETAIL_ROWS
        first = max(sum(own.sample[len(own.sample) // 2]) - rows, 0) // 2 if own.sample else 0
        detail = table[first : first + rows : -(-rows // DETAIL_ROWS)].copy()
        return Sketch(whole, detail, np.reshape(shaded, (-1, 2)) * self.dt)

    def _valve_faults(self) -> tuple[Note, ...]:
        """Those that the fit names. A few moves may be too few to show stiction, which the routine rows then do."""
        faults = with_code(self.result.verdict.findings, *VALVE_FAULTS) if self.result else ()
        if self.result and self.result.assessment.fed_back and with_code(faults, "backlash"):
            return (*faults, MAY_STICK)
        is_tried = self.result is not None and with_code(self.result.certificate.reasons, "fixed set point")
        if faults or is_tried or not self.sample:
            return faults
        return tuple(map(symptom_note, routine_causes(self.sample)))

    def _tuning(self, least_peak: float) -> Iterator[Note]:
        if AGGRESSIVE < least_peak < math.inf:
            text = f"the settings in use have a peak sensitivity of at least {number(least_peak, 2)}"
            yield Note("aggressive", f"Aggressive: {text}, so the loop rings and has little margin. Retune it.")
        elif self.load_ratio and self.load_ratio > SLUGGISH and self.shows_dead_time:
            text = f"after a load step, the settings in use leave {number(self.load_ratio, 2)} times the error"
            yield Note("sluggish", f"Sluggish: {text} of the best for the model.")

    def _lingering(self) -> Iterator[Note]:
        if self.covariances is None or self.settings is None:
            return
        rows, is_slow = memory(self.covariances), self.covariances[1] > self.covariances[0] / 4
        if is_slow and rows >= FEWEST_LINGERING_ROWS and rows * self.dt > LINGERING * self.settings.ti:
            times = number(rows * self.dt / self.settings.ti, 2)
            text = f"errors linger for {self._timed(rows * self.dt)}, which is {times} times the integral time"
            yield Note("sluggish", f"Sluggish: {text}. The gain is too low, unless the dead time is about as long.")

    def _timed(self, time: float) -> str:
        return f"{number(time, 3)} {self.runs[0].time_unit}".rstrip()
