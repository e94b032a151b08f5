"""Follow a live experiment, and say when it can stop."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, as_confidence, as_floats, as_positive
from certidyn.data.errors import InputError
from certidyn.data.notes import Note
from certidyn.data.trajectory import Channels, Trajectory, is_bounded
from certidyn.estimation.options import stated_noise
from certidyn.estimation.regress import require_rows
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.sections import Printed, Section
from certidyn.estimation.rows import complete
from certidyn.estimation.structure import Regression
from certidyn.experiment.monitor.checkpoint import Checkpoint
from certidyn.experiment.monitor.chernoff import ChernoffRule, as_rule
from certidyn.experiment.monitor.goal import Goal
from certidyn.experiment.monitor.recent import Recent
from certidyn.experiment.monitor.sequential import Sequential
from certidyn.experiment.monitor.tolerance import Criterion, as_criterion
from certidyn.families.arx.structure import ARX
from certidyn.families.jump.structure import Jump
from certidyn.families.linear.structure import Linear
from certidyn.regression.layout import Rows
from certidyn.regression.spans import chunk_rows

FIRST_LOOK = 24  # samples
FEWEST_EXAMINED = 200
LONGEST_STEP, SHORTEST_STEP = 0.2, 0.005  # between decisions, as shares of the samples so far
DEFAULT_LAGS = 12


@dataclass(eq=False, init=False, repr=False)
class Monitor(Printed):
    """Takes a log as it is recorded, in bounded memory, and stops once the model is within `tolerance`.

    `tolerance` is a bound on the spectral-norm error, or a `Tolerance`. The bound holds at all times at once, so it
    is valid whenever the experiment stops, under feedback and with inputs that adapt. The checks of `fit` run on the
    way, and one that fails stays failed: from then on a stop can only be "approximate", and needs a usable verdict.

    Without a `structure`, a log with modes gets `Jump()`, states get `Linear()`, and outputs or a demand on behaviour
    get ARX. Lags that are not given are 12, with a delay of 1. `rule="jedra-proutiere"` selects that baseline rule,
    with its `alpha` and `mu`. `names`, `input_names`, `dt` and `time_unit` describe the channels. The other options
    are those of `fit`.
    """

    structure: Regression | None
    tolerance: Criterion
    confidence: float
    noise_cov: Array | None
    sensor_noise: Array | None
    input_noise: Array | None
    rule: ChernoffRule | None
    checkpoint: Checkpoint | None

    def __init__(
        self,
        structure: Regression | None = None,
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
        checkpoint: Checkpoint | None = None,
    ) -> None:
        if structure is not None and not isinstance(structure, Regression):
            raise InputError(
                f"Got {structure!r}; a monitor needs a structure that is a regression, such as Linear() or ARX()."
            )
        self.structure, self.tolerance, self.confidence = structure, as_criterion(tolerance), as_confidence(confidence)
        self.noise_cov, self.sensor_noise, self.input_noise = (
            None if value is None else as_floats(value, "The stated noise")
            for value in (noise_cov, sensor_noise, input_noise)
        )
        self.rule = as_rule(rule, alpha, mu)
        self._labels = names, input_names, as_positive(dt, "dt"), time_unit
        self._recent: Recent | None = None
        self._goal: Goal | None = None
        self._state: Sequential | None = None
        self._recorded, self._examined, self._due, self.run_start = 0, 0, FIRST_LOOK, 0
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
        return self._state.grade if self._state else None

    @property
    def stopped_at(self) -> int | None:
        """The transitions that were used up to the stop."""
        return self._state.rows if self._state and self._state.grade else None

    @property
    def samples(self) -> int:
        """The rows of the log that have been taken in."""
        return self._recent.count if self._recent else 0

    @property
    def channels(self) -> Channels | None:
        return self._recent.channels if self._recent else None

    @property
    def failed(self) -> tuple[str, ...]:
        """The names of the checks that have failed."""
        return self._state.failed if self._state else ()

    @property
    def shortfall(self) -> float:
        """How many times too wide the bound was at the last decision."""
        return self._state.shortfall if self._state else math.inf

    @property
    def samples_left(self) -> int | None:
        """An estimate of the further samples needed, if the experiment goes on as it has; None if there is none."""
        if self._state is None or math.isinf(self._state.projected):
            return None
        return (
            0 if self.done else max(round(self._state.projected) - self._state.rows - self.samples + self._recorded, 1)
        )

    @property
    def progress(self) -> float:
        """The estimated share of the experiment that is over, from 0 to 1."""
        left = self.samples_left
        return 0.0 if left is None else self.samples / (self.samples + left)

    def status(self) -> str:
        """One line on where the experiment stands."""
        failed = f" Failed checks: {', '.join(self.failed)}." if self.failed else ""
        if self.done:
            return f"Stop ({self.grade}) after {self.stopped_at} transitions: {self.tolerance.describe()}.{failed}"
        left = "" if self.samples_left is None else f", about {self.samples_left} to go"
        obstacle = f" {self._state.obstacle}" if self._state and self._state.obstacle else ""
        return f"{self.samples} samples{left}.{self._losses()}{failed}{obstacle}"

    def _losses(self) -> str:
        """A sentence on missing values, if they cost much of the record."""
        if self._recent is None or self._state is None or self._state.rows > 0.8 * self._recorded - FIRST_LOOK:
            return ""
        channels, (measured, inputs, _) = self._recent.channels, self._recent.between(0, self._recent.count)
        holes = np.append(np.isnan(measured).any(axis=0), np.isnan(inputs).any(axis=0))
        names = ", ".join(name for name, hole in zip(channels.measured + channels.inputs, holes, strict=True) if hole)
        return f" Only {self._state.rows} rows are usable, for gaps or missing values in {names}." if names else ""

    def update(
        self,
        states: ArrayLike | None = None,
        inputs: ArrayLike | None = None,
        *,
        outputs: ArrayLike | None = None,
        modes: ArrayLike | None = None,
    ) -> bool:
        """Take the next rows of the log, as for `Trajectory`, and return `done`. Rows after the stop are ignored.

        Any chunking gives the same answer. NaN marks a missing value, and a row of NaN separates runs. If `inputs`
        are one row short, the last one counts as missing.
        """
        self._take(*self._checked(states, inputs, outputs, modes))
        return self.done

    def _take(self, measured: Array, driven: Array, labels: Array | None) -> None:
        recent, taken = self._recent, 0
        while recent is not None and taken < len(measured) and not self.done:
            span = slice(taken, taken + min(self._due - recent.count, recent.room))
            recent.append(measured[span], driven[span], None if labels is None else labels[span])
            taken = span.stop
            if recent.count == self._due:
                self._decide(recent)
            if not recent.room and not self.done:
                self._caught_up(recent, examine=True)
                recent.forget()

    def start_run(self) -> None:
        """Begin a new run, so that no row of the fit spans the break. `run_start` is then the samples before it."""
        if (recent := self._recent) is not None:
            measured, inputs, modes = recent.between(recent.count - 1, recent.count)
            self._take(measured * np.nan, inputs * np.nan, modes)
            self.run_start = recent.count

    def result(self) -> Result:
        """The fit of all rows so far, with a certificate that is valid now. It is scored on the latest rows."""
        if self._recent is None:
            raise InputError("The monitor has no rows yet. Call update first.")
        run = self._recent.run()
        scratch = copy.copy(self)  # looking must not change when the monitor stops
        state = self._state if self._state and self.done else scratch._caught_up(self._recent, examine=True, final=True)
        goal = scratch._goal
        assert goal is not None
        require_rows([run], state.rows, len(goal.layout.terms), goal.layout.history)
        notes = (Note("latest rows", f"The scores and the operating range are of the latest {len(run)} samples."),)
        return replace(state.result(goal, run), notes=notes if len(run) < self.samples else ())

    @property  # type: ignore[no-redef]
    def checkpoint(self) -> Checkpoint | None:
        """All that is needed to carry on. `save` writes it, and `load` gives a monitor that carries on."""
        if (recent := self._recent) is None:
            return None
        measured, inputs, modes = recent.between(recent.first, recent.count)
        is_text = modes is not None and modes.dtype.kind not in "biuf"
        words = tuple("" if mode is None else str(mode) for mode in modes) if is_text and modes is not None else None
        places = recent.count, self._recorded, self._examined, self._due, self.run_start
        return Checkpoint(
            recent.channels,
            self._goal.structure if self._goal else None,
            self._state,
            *places,
            measured.copy(),
            inputs.copy(),
            words,
            None if is_text else modes,
        )

    def _resume(self, checkpoint: Checkpoint) -> None:
        modes = checkpoint.labels
        self._recent = Recent(checkpoint.channels, modes is not None, checkpoint.count - len(checkpoint.measured))
        self._recent.append(checkpoint.measured, checkpoint.inputs, modes)
        self._state, self._recorded, self._examined, self._due = (
            checkpoint.sequential,
            checkpoint.recorded,
            checkpoint.examined,
            checkpoint.due,
        )
        self.run_start = checkpoint.run_start
        if checkpoint.structure is not None:
            self._goal = self._goal_for(self._recent.run(), checkpoint.structure)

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
            names, input_names, dt, time_unit = self._labels
            named = replace(run[:1], names=names, input_names=input_names, dt=dt, time_unit=time_unit)  # type: ignore[arg-type]
            stated_noise(named.channels, self.noise_cov, self.sensor_noise, self.input_noise)
            if modes is None:
                self._goal_for(named)  # refuse bad settings now, not at the first decision
            self._recent = recent = Recent(named.channels, modes is not None)
        if (got := _contents(run.channels, modes)) != (had := _contents(recent.channels, recent.modes)):
            raise InputError(f"Got {got}, after rows with {had}. Pass 2-D arrays: one row is x[None].")
        labels = run.modes
        if labels is not None and len(labels) < len(run):
            labels = np.append(labels, np.nan if labels.dtype.kind in "biuf" else None)  # type: ignore[arg-type]
        return run.measured, run.drive, labels

    def _goal_for(self, run: Trajectory, bound: Regression | None = None) -> Goal:
        structure, channels = self.structure, run.channels
        if structure is None and run.modes is not None:
            structure = Jump()
        elif structure is None:
            structure = Linear() if channels.are_states and not self.tolerance.is_about_behaviour else ARX()
        assumed_delay = structure.has_open_delay and not channels.are_states
        structure = structure.with_lags(DEFAULT_LAGS)
        given_structure, structure = structure, bound or structure.bind([run])
        layout, share = structure.layout(channels), 1.0
        if layout.blocks and given_structure.bind([run]) is not given_structure:
            # Each number of modes found so far makes a fresh start, and these shares sum to 1.
            count = len(layout.blocks)
            share = 0.1 if count == 1 else 1.8 / (count * (count + 1))
        noise = stated_noise(channels, self.noise_cov, self.sensor_noise, self.input_noise)
        goal = Goal(structure, layout, channels, self.tolerance, self.confidence, noise, share, assumed_delay)
        goal.tuning()
        if self.rule is not None:
            self.rule.check(goal)
        return goal

    def _rows(self, goal: Goal, recent: Recent, first: int) -> list[Rows]:
        """The complete rows whose targets are the samples from `first` on."""
        layout, size = goal.layout, chunk_rows(goal.layout.width)
        spans = [
            (start - layout.history, min(start + size, recent.count)) for start in range(first, recent.count, size)
        ]
        return [complete(goal.structure.rows(layout, *recent.between(*span))) for span in spans]

    def _caught_up(self, recent: Recent, *, examine: bool, final: bool = False) -> Sequential:
        """The state with every sample recorded and, if asked, examined."""
        if self._goal is None:
            self._goal = self._goal_for(recent.run())
        elif recent.modes is not None and not recent.first:
            # While every sample is still held, a mode that appears for the first time starts the count again.
            goal = self._goal_for(recent.run())
            if goal.layout.blocks != self._goal.layout.blocks:
                self._goal, self._state, self._recorded, self._examined = goal, None, 0, 0
        state = self._state or Sequential.start(self._goal)
        for rows in self._rows(self._goal, recent, self._recorded):
            state = state.extended(self._goal, rows)
        self._recorded = recent.count
        if examine:
            state = state.examined(self._goal, self._rows(self._goal, recent, self._examined), final=final)
            self._examined = recent.count
        self._state = state
        return state

    def _decide(self, recent: Recent) -> None:
        count = recent.count
        fewest = max(FEWEST_EXAMINED, 10 * len(recent.channels.measured) ** 2)  # before that, false alarms are common
        state = self._caught_up(recent, examine=count >= max(2 * self._examined, fewest))
        assert self._goal is not None
        self._state = state = state.measured(self._goal, self.rule)
        if state.shortfall <= 1:
            state = self._caught_up(recent, examine=True, final=True)
            state = state.judged(self._goal, recent.run())
        # Go part of the way to the projected stop, so that decisions are few when it is far and dense when it is near.
        step = min(
            max(0.4 * (min(state.shortfall, 9) ** 2 - 1), SHORTEST_STEP * (1 + 5 * bool(state.failed))), LONGEST_STEP
        )
        self._state, self._due = state, count + max(int(step * count), 8 if step == LONGEST_STEP else 1)


def _contents(channels: Channels, modes: object) -> str:
    role = "states" if channels.are_states else "outputs"
    return f"{len(channels.measured)} {role}, {len(channels.inputs)} inputs and {'no ' * (modes is None)}modes"


def _is_plain(values: object, like: Array) -> bool:
    if type(values) is not np.ndarray or values.dtype != np.float64 or values.shape[1:] != like.shape[1:]:
        return False
    return is_bounded(values)
