"""Follow a live experiment, and say when it can stop."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, as_confidence, as_floats, as_positive
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Channels, Trajectory, as_runs, is_bounded
from certidyn.estimation.options import stated_noise
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.sections import Printed, Section
from certidyn.experiment.monitor.change import PlantChange
from certidyn.experiment.monitor.checkpoint import Checkpoint
from certidyn.experiment.monitor.chernoff import ChernoffRule, as_rule
from certidyn.experiment.monitor.demand import Demand, Standing
from certidyn.experiment.monitor.recent import Recent
from certidyn.experiment.monitor.refitting import MOST_HELD, Refitting
from certidyn.experiment.monitor.sequential import FEWEST_APPROXIMATE_ROWS
from certidyn.experiment.monitor.streaming import KEPT, Streaming, is_streamed
from certidyn.experiment.monitor.tolerance import Criterion, as_criterion
from certidyn.systems.structure import Structure

FIRST_LOOK = 24  # samples
SEARCH_STEP = 0.1  # of the samples; decisions that are closer together do not look for a change of the plant
UNLABELLED = (None, None, 1.0, "")  # the names, the input names, the sample time and its unit


@dataclass(eq=False, init=False, repr=False)
class Monitor(Demand, Printed):
    """Takes a log as it is recorded, in bounded memory, and stops once the model is within `tolerance`.

    `tolerance` is a bound on the spectral-norm error, or a `Tolerance`. A regression whose terms are all stated,
    such as `Linear()`, has a bound that holds at all times at once. So its stop is "proven" under feedback and with
    inputs that adapt, unless a check of `fit` has failed on the way. Any other stop is "approximate".

    Any other `structure`, or the default fit without one, is fitted again as the log grows. A log with modes gets
    `Jump()`, and a demand on the coefficients of outputs gets ARX, whose lags are 12 unless given, with a delay of 1.
    `rule="jedra-proutiere"` selects that baseline rule, with its `alpha` and `mu`. `names`, `input_names`, `dt` and
    `time_unit` describe the log, or else `channels` does, as in `run.channels`. The other options are those of `fit`.

    If the plant changes, the monitor starts again from there, and `change` says where and how. `history` has a row for
    each decision: the samples, the shortfall and the number of failed checks.
    """

    checkpoint: Checkpoint | None

    def __init__(
        self,
        structure: Structure | None = None,
        tolerance: float | Criterion = 0.05,
        *,
        confidence: float = 0.95,
        noise_cov: ArrayLike | None = None,
        sensor_noise: ArrayLike | None = None,
        input_noise: ArrayLike | None = None,
        rule: str | ChernoffRule | None = None,
        alpha: float | None = None,
        mu: float | None = None,
        names: Sequence[str] | None = None,
        input_names: Sequence[str] | None = None,
        dt: float = 1.0,
        time_unit: str = "",
        channels: Channels | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        if structure is not None and not isinstance(structure, Structure):
            raise InputError(f"Got {structure!r} as the structure; give one such as Linear(), or leave it out.")
        if channels is not None and not isinstance(channels, Channels):
            raise InputError(f"Got {type(channels).__name__} as the channels; give those of a run, as run.channels.")
        self.structure, self.tolerance, self.confidence = structure, as_criterion(tolerance), as_confidence(confidence)
        self.noise_cov, self.sensor_noise, self.input_noise = (
            None if value is None else as_floats(value, "The stated noise")
            for value in (noise_cov, sensor_noise, input_noise)
        )
        self.rule = as_rule(rule, alpha, mu)
        self._labels, self._channels = (names, input_names, as_positive(dt, "dt"), time_unit), channels
        self.change: PlantChange | None = None
        self.history = np.empty((0, 3))
        self._recent: Recent | None = None
        self._follower: Streaming | Refitting = Streaming(self)
        self._standing, self._due, self.run_start = Standing(), FIRST_LOOK, 0
        if checkpoint is not None:
            self._resume(checkpoint)

    def __repr__(self) -> str:
        return f"Monitor({self.status()})"

    def sections(self) -> list[Section]:
        return [Section("status", "Monitor", lead=self.status())]

    @property
    def done(self) -> bool:
        return self.grade is not None

    @property
    def grade(self) -> str | None:
        """The grade of the stop, "proven" or "approximate"; None until there is one."""
        return self._standing.grade

    @property
    def stopped_at(self) -> int | None:
        """The transitions that were used up to the stop."""
        return self._standing.rows if self.done else None

    @property
    def samples(self) -> int:
        """The rows of the log that have been taken in."""
        return self._recent.count if self._recent else 0

    @property
    def channels(self) -> Channels | None:
        return self._recent.channels if self._recent else None

    @property
    def last_row(self) -> Array | None:
        """The measurements and then the inputs of the latest sample."""
        return self._recent.last if self._recent else None

    @property
    def failed(self) -> tuple[str, ...]:
        """The names of the checks that have failed."""
        return self._standing.failed

    @property
    def shortfall(self) -> float:
        """How many times too wide the bound was at the last decision."""
        return self._standing.shortfall

    @property
    def samples_left(self) -> int | None:
        """An estimate of the further samples needed, if the experiment goes on as it has; None if there is none."""
        standing = self._standing
        if math.isinf(standing.projected):
            return None
        return 0 if self.done else max(round(standing.projected) - standing.rows - self.samples + standing.samples, 1)

    @property
    def progress(self) -> float:
        """The estimated share of the experiment that is over, from 0 to 1."""
        left = self.samples_left
        return 0.0 if left is None else self.samples / (self.samples + left)

    def status(self) -> str:
        """One line on where the experiment stands."""
        failed = f" Failed checks: {', '.join(self.failed)}." if self.failed else ""
        failed += f" {self.change.note}" if self.change else ""
        if self.done:
            goal = self._standing.goal or self.tolerance.describe()
            return f"Stop ({self.grade}) after {self.stopped_at} transitions: {goal}.{failed}"
        left = "" if self.samples_left is None else f", about {self.samples_left} to go"
        obstacle = f" {self._standing.obstacle}" if self._standing.obstacle else ""
        return f"{self.samples} samples{left}.{self._losses()}{failed}{obstacle}"

    def _losses(self) -> str:
        """A sentence on missing values, if they cost much of the record."""
        if (
            self._recent is None
            or self._standing.rows > 0.8 * (self._standing.samples - self._recent.since) - FIRST_LOOK
        ):
            return ""
        channels, (measured, inputs, _) = self._recent.channels, self._recent.rows()
        holes = np.append(np.isnan(measured).any(axis=0), np.isnan(inputs).any(axis=0))
        names = ", ".join(name for name, hole in zip(channels.measured + channels.inputs, holes, strict=True) if hole)
        return f" Only {self._standing.rows} rows are usable, for gaps or missing values in {names}." if names else ""

    def update(
        self,
        states: ArrayLike | Trajectory | Sequence[Trajectory] | None = None,
        inputs: ArrayLike | None = None,
        *,
        outputs: ArrayLike | None = None,
        modes: ArrayLike | None = None,
    ) -> bool:
        """Take the next rows of the log, as for `Trajectory`, and return `done`. Rows after the stop are ignored.

        Any chunking gives the same answer. NaN marks a missing value, and a row of NaN separates runs. If `inputs`
        are one row short, the last one counts as missing. The rows may also be a `Trajectory`, or the runs that `read`
        gives, whose names and sample time count unless the monitor has its own.
        """
        first = states[0] if isinstance(states, list | tuple) and states else states
        if not isinstance(first, Trajectory):
            self._take(*self._checked(cast(ArrayLike, states), inputs, outputs, modes))
        elif inputs is None and outputs is None and modes is None:
            self._take_runs(as_runs(cast(Sequence[Trajectory], states)))
        else:
            raise InputError("Got a Trajectory and arrays beside it. Give the rows in one of the two ways.")
        return self.done

    def _take_runs(self, runs: Sequence[Trajectory]) -> None:
        if self._channels is None and self._labels == UNLABELLED:
            self._channels = runs[0].channels
        for number, run in enumerate(runs):
            if number:
                self.start_run()
            self._take(*self._checked(run.states, run.drive, run.outputs, run.modes))

    def _take(self, measured: Array, driven: Array, labels: Array | None) -> None:
        taken = 0
        while (recent := self._recent) is not None and taken < len(measured) and not self.done:
            if not recent.room:
                self._follower.make_room(recent)
                self._standing = self._follower.standing
            span = slice(taken, taken + min(self._due - recent.count, recent.room))
            recent.append(measured[span], driven[span], None if labels is None else labels[span])
            taken = span.stop
            if recent.count == self._due:
                self._decide(recent)

    def _decide(self, recent: Recent) -> None:
        step = self._follower.decide(recent)
        if self._follower.standing.grade or step >= SEARCH_STEP * (recent.count - recent.since):
            step = self._restart_if_changed(recent) or step
        self._standing, self._due = self._follower.standing, recent.count + step
        self.history = np.vstack([self.history, [recent.count, self.shortfall, len(self.failed)]])

    def _restart_if_changed(self, recent: Recent) -> int | None:
        """The samples until the first decision on the new plant, if there is one."""
        if (change := self._follower.change(recent)) is None:
            return None
        recent.begin_at(change.since)
        self.change, self._follower = change, self._follower.restarted(change)
        return max(change.since + FEWEST_APPROXIMATE_ROWS - recent.count, 1)

    def start_run(self) -> None:
        """Begin a new run, so that no row of the fit spans the break. `run_start` is then the samples before it."""
        if (recent := self._recent) is not None:
            measured, inputs, modes = recent.rows(slice(-1, None))
            self._take(measured * np.nan, inputs * np.nan, modes)
            self.run_start = self.samples

    def result(self) -> Result:
        """The fit of the rows so far, with a certificate that is valid now. A regression is scored on the latest."""
        if self._recent is None:
            raise InputError("The monitor has no rows yet. Call update first.")
        scratch, recent = copy.copy(self), copy.deepcopy(self._recent)  # looking must not change the decisions
        if not self.done:
            scratch._restart_if_changed(recent)
        result = scratch._follower.result(recent)
        return replace(result, notes=(scratch.change.note, *result.notes)) if scratch.change else result

    def criterion(self, result: Result) -> Criterion:
        """What the tolerance demands of a fit by this monitor. A number may have come to mean the response."""
        return self._follower.criterion(result) if isinstance(self._follower, Refitting) else self.tolerance

    @property  # type: ignore[no-redef]
    def checkpoint(self) -> Checkpoint | None:
        """All that is needed to carry on. `save` writes it, and `load` gives a monitor that carries on."""
        if self._recent is None:
            return None
        checkpoint = Checkpoint.of(self._recent, self._follower, self._due, self.run_start)
        return replace(checkpoint, change=self.change, history=self.history)

    def _resume(self, checkpoint: Checkpoint) -> None:
        self._recent, self._follower = checkpoint.restored(self)
        self._standing, self._due, self.run_start = self._follower.standing, checkpoint.due, checkpoint.run_start
        self.change = checkpoint.change
        self.history = self.history if checkpoint.history is None else checkpoint.history

    def _begin(self, run: Trajectory) -> Recent:
        """Choose how to follow a log with this first row, and refuse bad settings now rather than at a decision."""
        has_modes, given = run.modes is not None, self._channels
        if given is None:
            names, input_names, dt, time_unit = self._labels
            run = replace(run, names=names, input_names=input_names, dt=dt, time_unit=time_unit)  # type: ignore[arg-type]
        elif (got := _contents(run.channels, run.modes)) != (named := _contents(given, run.modes)):
            raise InputError(f"Got {got}, and channels names {named}. Pass 2-D arrays: one row is x[None].")
        channels = given or run.channels
        stated_noise(channels, self.noise_cov, self.sensor_noise, self.input_noise)
        if is_streamed(self, channels, has_modes):
            if not has_modes:
                Streaming(self).goal_for(channels.run(run.measured, run.drive))
            return Recent(channels, has_modes, 2 * KEPT)
        if self.rule is not None:
            raise InputError("The baseline rule is for a regression, such as Linear(). Use the default rule.")
        self._follower, self._due = Refitting(self, Standing()), FEWEST_APPROXIMATE_ROWS
        return Recent(channels, has_modes, MOST_HELD)

    def _checked(
        self, states: ArrayLike | None, inputs: ArrayLike | None, outputs: ArrayLike | None, modes: ArrayLike | None
    ) -> tuple[Array, Array, Array | None]:
        """The arrays of a chunk. Plain float rows skip the full validation, which would cost more than the rest."""
        recent, measured = self._recent, outputs if states is None else states
        if (
            recent is not None
            and modes is None is recent.modes
            and (states if recent.channels.are_states else outputs) is measured
            and (states is None or outputs is None)
            and _is_plain(measured, recent.measured)
        ):
            assert isinstance(measured, np.ndarray)
            driven = measured[:, :0] if inputs is None else inputs
            if _is_plain(driven, recent.inputs) and isinstance(driven, np.ndarray) and len(driven) == len(measured):
                return measured, driven, None
        if measured is not None and np.shape(measured)[:1] == (0,):
            return np.empty(0), np.empty(0), None
        run = Trajectory(states, inputs, outputs=outputs, modes=modes)
        if recent is None:
            self._recent = recent = self._begin(run[:1])
        if (got := _contents(run.channels, modes)) != (had := _contents(recent.channels, recent.modes)):
            raise InputError(f"Got {got}, after rows with {had}. Pass 2-D arrays: one row is x[None].")
        labels = run.modes
        if labels is not None and len(labels) < len(run):
            labels = np.append(labels, np.nan if labels.dtype.kind in "biuf" else None)  # type: ignore[arg-type]
        return run.measured, run.drive, labels


def _contents(channels: Channels, modes: object) -> str:
    role = "states" if channels.are_states else "outputs"
    return f"{len(channels.measured)} {role}, {len(channels.inputs)} inputs and {'no ' * (modes is None)}modes"


def _is_plain(values: object, like: Array) -> bool:
    if type(values) is not np.ndarray or values.dtype != np.float64 or values.shape[1:] != like.shape[1:]:
        return False
    return is_bounded(values)
