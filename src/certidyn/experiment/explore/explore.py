"""An experiment that learns its own best input as it runs: estimate, redesign, excite."""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, Seed, as_count, as_floats, as_matrix, as_vector
from certidyn.data.errors import InputError, unknown_name
from certidyn.data.trajectory import LARGEST_VALUE, Trajectory
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.sections import Printed, Section
from certidyn.estimation.results.text import printable
from certidyn.estimation.structure import Regression
from certidyn.experiment.design.criteria import EXPONENTS
from certidyn.experiment.design.limits import Limits, as_ranges
from certidyn.experiment.explore.schedules import SCHEDULES, Setting
from certidyn.experiment.monitor.monitor import Monitor
from certidyn.experiment.monitor.tolerance import Criterion
from certidyn.systems.structure import Structure

Outcome = Literal["running", "certified", "approximate", "budget", "limits", "error", "interrupted"]


@dataclass(frozen=True, eq=False, repr=False)
class Exploration(Printed):
    """How an adaptive experiment ended, in a word and a sentence, and what it gave.

    `run` holds every sample, and `result` their fit, or None if they were too few. `stopped_at` counts the transitions
    used, if the tolerance was met. `error` is what the plant raised.
    """

    outcome: Outcome
    reason: str
    run: Trajectory
    result: Result | None
    stopped_at: int | None
    error: BaseException | None = None

    @property
    def done(self) -> bool:
        """Whether the tolerance was met."""
        return self.outcome in ("certified", "approximate")

    def __repr__(self) -> str:
        return f"Exploration({self.outcome}, {len(self.run)} samples)"

    def sections(self) -> list[Section]:
        return [Section("outcome", "", lead=self.reason), *(self.result.sections() if self.result else [])]


class Explorer:
    """`explore` for a rig that owns its loop: until `finished`, apply `ask()` and `tell` the next measurement.

    The experiment ends when a `Monitor` finds the model within `tolerance`, after `budget` samples, or when a
    measurement leaves the `output_limits`. The last input that is asked for is then the operating point, so that the
    rig is left there. Every opening stretch obeys `power`, and every sample `limits`. Any `structure` without modes
    will do; with none, the default fit is followed.

    The number of `inputs` is read from the structure, the limits or the feedback, and is otherwise 1. `initial` is the
    measurement before the first input; without it, that input is the operating point. With a `feedback` gain K, the
    input includes -K (y - setpoint). `schedule="wagenmaker-jamieson"` selects that baseline. The limits and the
    `criterion` are those of `design_input`, and the other options go to `Monitor`.
    """

    def __init__(
        self,
        structure: Structure | None = None,
        *,
        tolerance: float | Criterion = 0.05,
        power: float | None = None,
        limits: ArrayLike | None = None,
        operating_point: ArrayLike | None = None,
        output_limits: ArrayLike | None = None,
        hold: float | None = None,
        budget: int = 1_000_000,
        inputs: int | None = None,
        initial: ArrayLike | None = None,
        feedback: ArrayLike | None = None,
        setpoint: ArrayLike = 0.0,
        criterion: str = "E",
        schedule: str = "default",
        dt: float = 1.0,
        rng: Seed = None,
        **options: Any,
    ) -> None:
        for kind, name, valid in (("schedule", schedule, SCHEDULES), ("criterion", criterion, EXPONENTS)):
            if name not in valid:
                raise unknown_name(kind, str(name), valid)
        if schedule != "default" and (power is None or output_limits is not None):
            raise InputError(
                f"The schedule {schedule!r} needs a power, and cannot keep output_limits. Use the default."
            )
        self.monitor = Monitor(structure, tolerance, dt=dt, **options)
        size = _input_count(structure, limits, feedback) if inputs is None else as_count(inputs, "inputs", 1)
        self._limits = Limits.of(size, 0, dt, power=power, limits=limits, operating_point=operating_point, hold=hold)
        self._level = np.zeros(size) if self._limits.operating_point is None else self._limits.operating_point
        self._budget, self._rng = as_count(budget, "budget", 1), np.random.default_rng(rng)
        self._given: dict[str, Any] = {"outputs": output_limits, "feedback": feedback, "setpoint": setpoint}
        self._schedule, self._criterion = SCHEDULES[schedule], criterion
        self._role = "states" if structure is None or structure.needs_states else "outputs"
        self._log, self._count, self._applied = np.empty((0, 0)), 0, 0
        self._input, self._is_asked = self._level, False
        self._outcome: Outcome = "running"
        self._reason, self._is_at_rest = "", False
        if initial is not None:
            self._take(initial)

    @property
    def finished(self) -> bool:
        """Whether the experiment has ended, and the rig has been sent back to its operating point."""
        return self._is_at_rest

    @property
    def operating_point(self) -> Array:
        """The input to leave the rig on, if your own loop ends early."""
        return self._level.copy()

    @property
    def has_ended(self) -> bool:
        """Whether all that is left is to send the rig back."""
        return self._outcome != "running"

    def ask(self) -> Array:
        """The input to apply now. It stays the same until `tell` is called."""
        if self.finished:
            raise InputError(f"The experiment is over. {self._reason} Call result().")
        self._is_asked = True
        return (self._level if self.has_ended else self._input).copy()

    def tell(self, measurement: ArrayLike) -> bool:
        """Take the state or output that followed the input, and return `finished`. NaN marks a missing value.

        At the end of an epoch this redesigns the input, which takes far longer than a usual call.
        """
        if not self._is_asked:
            raise InputError("Each tell needs an ask before it. Give a first measurement as initial=...")
        if self.has_ended:
            self._is_asked, self._is_at_rest = False, True
            return True
        self._take(measurement)
        self._is_asked, self._applied = False, self._applied + 1
        if self._applied >= self._budget and not self.has_ended:
            self._end("budget", f"The budget of {self._budget} samples is spent. {self.monitor.status()}")
        return False

    def result(self) -> Exploration:
        """The data so far and its fit, with a certificate that is valid now."""
        if not self._count:
            raise InputError("Nothing has been measured yet. Call ask and tell first.")
        try:
            result = self.monitor.result()
        except InputError:
            result = None
        reason = self._reason or self.monitor.status()
        return Exploration(self._outcome, reason, self._run(), result, self.monitor.stopped_at)

    def _take(self, measurement: ArrayLike) -> None:
        """Log a measurement with the input that is to act on it."""
        measured = as_floats(measurement, "The measurement").ravel()
        if not self._count:
            self._begin(len(measured))
        low, high = self._bounds
        if len(measured) != len(low):
            raise InputError(f"Got a measurement of {len(measured)} values, after ones of {len(low)}.")
        is_outside = (measured < low) | (measured > high)
        if is_outside.any():
            measured[np.abs(measured) > LARGEST_VALUE] = np.nan
            channel = int(is_outside.argmax())
            self._end("limits", f"Measurement {channel} left its limits after {self._count} samples.")
        self._input = self._level if self.has_ended else self._next_input(measured)
        if self._count == len(self._log):
            self._log = np.vstack([self._log, np.empty_like(self._log)])
        row = self._log[self._count : self._count + 1]
        row[:, : len(low)], row[:, len(low) :] = measured, self._input
        if is_outside.any():  # the reading may be a fault, so it stays out of the fit
            row = np.full_like(row, np.nan)
        is_done = self.monitor.update(inputs=row[:, len(low) :], **{self._role: row[:, : len(low)]})
        self._count += 1
        if is_done and not self.has_ended:
            self._end("certified" if self.monitor.grade == "proven" else "approximate", self.monitor.status())

    def _begin(self, size: int) -> None:
        """Check the settings that depend on the number of measurements."""
        given, inputs = self._given, len(self._level)
        self._limits = replace(self._limits, outputs=as_ranges(given["outputs"], "output_limits", size))
        self._bounds = np.clip(self._limits.outputs, -LARGEST_VALUE, LARGEST_VALUE).T
        self._gain = None if given["feedback"] is None else as_matrix(given["feedback"], "feedback", inputs, size)
        self._setpoint = as_vector(given["setpoint"], "setpoint", size)
        self._log, self._error = np.empty((1024, size + inputs)), np.zeros(size)

    @cached_property
    def _moves(self) -> Iterator[Array]:
        """The signal about the operating point, sample by sample. It shrinks where it would overdraw the power."""
        limits, allowed = self._limits, 0.0
        for epoch in self._schedule(Setting(self.monitor, self._run, limits, self._gain, self._criterion, self._rng)):
            for move, energy in zip(epoch, np.sum(epoch**2, axis=1).tolist(), strict=True):
                allowed += limits.power
                granted = min(energy, allowed)
                allowed -= granted
                yield from [move if granted == energy else move * math.sqrt(granted / energy)] * limits.hold

    def _next_input(self, measured: Array) -> Array:
        wanted = self._level + next(self._moves)
        if self._gain is not None:
            self._error = np.where(np.isnan(measured), self._error, measured - self._setpoint)
            wanted -= self._gain @ self._error
        return np.minimum(np.maximum(wanted, self._limits.inputs[:, 0]), self._limits.inputs[:, 1])

    def _run(self) -> Trajectory:
        channels, size = self.monitor.channels, len(self._setpoint)
        assert channels is not None
        return channels.run(self._log[: self._count, :size], self._log[: self._count - 1, size:])

    def _end(self, outcome: Outcome, reason: str) -> None:
        self._outcome, self._reason = outcome, reason


def explore(step: Callable[[Array], ArrayLike], structure: Structure | None = None, **options: Any) -> Exploration:
    """Excite a plant with inputs that are redesigned as its model improves, until the model is within a tolerance.

    `step(u)` applies one input and returns the next measurement. The options are those of `Explorer`, such as `power`
    or `limits`, `tolerance` and `budget`. If the plant raises or leaves its limits, or the run is interrupted, the data
    so far is returned with a warning. However the run ends, the last call of `step` applies the operating point.
    """
    if not callable(step):
        raise InputError(f"Got {type(step).__name__}; explore needs a function that applies an input to the plant.")
    explorer = Explorer(structure, **options)
    try:
        try:
            while not explorer.has_ended:
                explorer.tell(step(explorer.ask()))
        finally:
            _send_back(step, explorer.operating_point)
        ending = explorer.result()
    except (Exception, KeyboardInterrupt) as error:
        if not explorer.monitor.samples:
            error.add_note(f"No data was recorded. step was given {len(explorer.ask())} inputs; see inputs=...")
            raise
        outcome: Outcome = "error" if isinstance(error, Exception) else "interrupted"
        reason = f"Stopped after {explorer.monitor.samples} samples by {error!r}."
        ending = replace(explorer.result(), outcome=outcome, reason=reason, error=error)
    if not ending.done and ending.outcome != "budget":
        warnings.warn(printable(f"{ending.reason} The data so far is returned."), stacklevel=2)
    return ending


def _send_back(step: Callable[[Array], ArrayLike], level: Array) -> None:
    """A failure here must not cost the data, nor hide the error that ended the run."""
    try:
        step(level)
    except (Exception, KeyboardInterrupt) as error:
        text = f"The rig may not be back at its operating point {level.tolist()}: step raised {error!r}. Check it now."
        warnings.warn(printable(text), stacklevel=3)


def _input_count(structure: Structure | None, limits: ArrayLike | None, feedback: ArrayLike | None) -> int:
    if isinstance(structure, Regression) and structure.input_count is not None:
        return structure.input_count
    for given, name in ((limits, "limits"), (feedback, "feedback")):
        if given is not None and (matrix := as_floats(given, name)).ndim == 2:
            return len(matrix)
    return 1
