"""One evenly sampled run of a dynamical system."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, as_count, as_flag, as_positive, as_signal, assign, has_missing
from certidyn.data.errors import InputError
from certidyn.data.read_options import ReadOptions

LARGEST_VALUE = 1e120  # sums of squares of anything larger come too close to overflow
ARRAYS = ("states", "outputs", "inputs", "modes", "setpoints")
FILTER_BLOCKS = 21  # that the filter against aliasing spans
SAMPLE_TIME_TOLERANCE = 0.01  # clocks of separate runs may differ by this fraction


@dataclass(frozen=True)
class Channels:
    """What a run holds, without the numbers. `measured` names the states, or the outputs if not `are_states`.

    `inputs` names all that drives a model. The last of them may be `disturbances`, which no design or controller moves.
    """

    measured: tuple[str, ...]
    inputs: tuple[str, ...]
    are_states: bool
    dt: float = 1.0
    time_unit: str = ""
    disturbances: tuple[str, ...] = ()
    read_options: ReadOptions | None = field(default=None, compare=False, repr=False)

    @property
    def manipulated(self) -> tuple[str, ...]:
        """The inputs that are ours to move. They come before the disturbances."""
        return self.inputs[: len(self.inputs) - len(self.disturbances)]

    def run(self, measured: Array, inputs: Array, modes: Array | None = None) -> "Trajectory":
        """The run of these channels that has the given numbers."""
        return Trajectory(
            measured if self.are_states else None,
            inputs if self.inputs else None,
            outputs=None if self.are_states else measured,
            modes=modes,
            dt=self.dt,
            names=self.measured,
            input_names=self.inputs,
            disturbance_names=self.disturbances,
            time_unit=self.time_unit,
            read_options=self.read_options,
        )


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Trajectory:
    """A run: row t holds the state or output at time t, with the input and mode that act on it.

    Time is axis 0, and a 1-D array is one channel. Give `states` when they are the whole state of the
    system, and `outputs` otherwise. `inputs` and `modes` may be one row shorter. NaN marks a missing value,
    also between the readings of a slow sensor. The arrays are copied and read-only.

    `disturbances` are measured and act on the plant, but are not ours to move. They become the last columns of
    `inputs`, and their `disturbance_names` the last of `input_names`. Given alone, `disturbance_names` marks those.

    In a closed loop, `setpoints` may hold the controller's references; they are not inputs of the plant.

    `names`, `input_names` and `setpoint_names` label the channels, `dt` is the sample time in `time_unit`, `start`
    is the time of the first row, and `notes` say what a reader dropped or changed, and `read_options` how
    it read the log.
    """

    states: Array | None
    outputs: Array | None
    inputs: Array | None
    modes: Array | None
    dt: float
    names: tuple[str, ...]
    input_names: tuple[str, ...]
    time_unit: str
    start: float
    notes: tuple[str, ...]
    setpoints: Array | None
    setpoint_names: tuple[str, ...]
    disturbance_names: tuple[str, ...]
    read_options: ReadOptions | None

    def __init__(
        self,
        states: ArrayLike | None = None,
        inputs: ArrayLike | None = None,
        *,
        outputs: ArrayLike | None = None,
        modes: ArrayLike | None = None,
        dt: float = 1.0,
        names: Sequence[str] | None = None,
        input_names: Sequence[str] | None = None,
        time_unit: str = "",
        start: float = 0.0,
        notes: Iterable[str] = (),
        setpoints: ArrayLike | None = None,
        setpoint_names: Sequence[str] | None = None,
        disturbances: ArrayLike | None = None,
        disturbance_names: Sequence[str] | None = None,
        read_options: ReadOptions | None = None,
    ) -> None:
        if (states is None) == (outputs is None):
            raise InputError("Give either states (the whole state is measured) or outputs (it is not), and not both.")
        role, given = ("states", states) if states is not None else ("outputs", outputs)
        measured, is_whole = _signal(given, role)
        if not measured.size:
            raise InputError(f"{role} has shape {measured.shape}; it needs at least one row and one channel.")
        driven, is_driven = (None, True) if inputs is None else _signal(inputs, "inputs")
        loads, has_loads = (None, True) if disturbances is None else _signal(disturbances, "disturbances")
        references = None if setpoints is None else _signal(setpoints, "setpoints")[0]
        labels = None if modes is None else np.array(modes)
        if labels is not None and labels.shape[1:] == (1,):
            labels = labels[:, 0]
        if labels is not None and labels.ndim != 1:
            raise InputError(f"modes has shape {labels.shape}; it must hold one label per row.")
        others = {"inputs": driven, "disturbances": loads, "modes": labels, "setpoints": references}
        for name, array in others.items():
            if array is not None and len(array) not in (len(measured), len(measured) - 1):
                raise InputError(
                    f"{name} has {len(array)} rows and {role} has {len(measured)}. {name} needs as many rows, "
                    "or one fewer. Time is axis 0: transpose an array whose rows are channels."
                )
        input_names = _names(input_names, 0 if driven is None else driven.shape[1], "u", "input_names")
        if loads is None:
            disturbance_names = _last_inputs(disturbance_names or (), input_names)
        else:
            disturbance_names = _names(disturbance_names or None, loads.shape[1], "d", "disturbance_names")
            input_names += disturbance_names
            driven = loads if driven is None else np.hstack([driven[: len(loads)], loads[: len(driven)]])
        loops = 0 if references is None else references.shape[1]
        assign(
            self,
            states=measured if states is not None else None,
            outputs=measured if states is None else None,
            inputs=driven if input_names else None,
            modes=labels,
            dt=as_positive(dt, "dt"),
            names=_names(names, measured.shape[1], "x" if states is not None else "y", "names"),
            input_names=input_names,
            disturbance_names=disturbance_names,
            time_unit=time_unit,
            start=float(start),
            notes=tuple(notes),
            setpoints=references if loops else None,
            setpoint_names=_names(setpoint_names if loops and setpoint_names else None, loops, "r", "setpoint_names"),
            read_options=read_options,
        )
        if is_whole and is_driven and has_loads:
            assign(self, missing_rows=0)

    def __len__(self) -> int:
        return len(self.measured)

    def __repr__(self) -> str:
        role = "states" if self.states is not None else "outputs"
        drive = f"inputs={self.channels.manipulated}"
        if self.disturbance_names:
            drive += f", disturbances={self.disturbance_names}"
        return f"Trajectory({len(self)} rows, {role}={self.names}, {drive}, dt={self.dt:g})"

    def __getitem__(self, rows: slice) -> "Trajectory":
        """The run over a range of rows, such as `run[:500]`."""
        if not isinstance(rows, slice) or rows.step not in (None, 1):
            raise TypeError("Take a range of rows, such as run[:500]; to thin a run, use run.decimate(factor).")
        first, last, _ = rows.indices(len(self))
        start, owned = self.start + first * self.dt, getattr(self.measured.base, "size", self.measured.size)
        changes: dict[str, Any] = self._changed(lambda array: array[first:last]) | {"start": start}
        if 16 * self.measured[first:last].size < owned:  # a view would keep far more alive than it shows
            return replace(self, **changes)
        return unchecked(self, **changes)

    @property
    def measured(self) -> Array:
        """The states or the outputs, whichever the run has."""
        measured = self.states if self.states is not None else self.outputs
        assert measured is not None
        return measured

    @property
    def disturbances(self) -> Array | None:
        """The columns of `inputs` that are measured disturbances."""
        if self.inputs is None or not self.disturbance_names:
            return None
        return self.inputs[:, -len(self.disturbance_names) :]

    @cached_property
    def drive(self) -> Array:
        """The inputs with one row per measurement: a last row that was not given is NaN. It may have no columns."""
        return self.drive_over(slice(0, len(self)))

    def drive_over(self, rows: slice) -> Array:
        """Some rows of `drive`, without making all of it. The slice must end within the run."""
        if self.inputs is None:
            return np.empty((rows.stop - rows.start, 0))
        if rows.stop <= len(self.inputs):
            return self.inputs[rows]
        return np.concatenate([self.inputs[rows], np.full((1, self.inputs.shape[1]), np.nan)])

    @property
    def time(self) -> Array:
        """The time of each row."""
        return self.start + self.dt * np.arange(len(self))

    @property
    def channels(self) -> Channels:
        kinds = self.names, self.input_names, self.states is not None
        return Channels(*kinds, self.dt, self.time_unit, self.disturbance_names, self.read_options)

    @cached_property
    def missing_rows(self) -> int:
        """How many rows have a missing measurement, or a missing input that acts on a later row."""
        if not np.isnan(self.measured.max() + self.drive[:-1].max(initial=0)):
            return 0
        missing = has_missing(self.measured)
        missing[:-1] |= has_missing(self.drive[:-1])
        return int(missing.sum())

    @cached_property
    def rows_per_reading(self) -> int:
        """The usual number of rows from one reading of the slowest measurement to the next."""
        return int(reading_steps([self]).max())

    @property
    def first_reading(self) -> int:
        """The first row that is in step with the readings of the slowest measurement."""
        if self.rows_per_reading == 1:
            return 0
        slowest = self.measured[:, reading_steps([self]).argmax()]
        return int(np.isnan(slowest).argmin()) % self.rows_per_reading

    def segments(self) -> list["Trajectory"]:
        """The stretches without missing values. The input on the last row of a stretch may be missing."""
        if not self.missing_rows:
            return [self]
        present = ~has_missing(self.measured)
        linked = present[:-1] & present[1:] & ~has_missing(self.drive[:-1])
        edges = np.flatnonzero(np.diff(linked, prepend=False, append=False))
        return [self[first : last + 1] for first, last in edges.reshape(-1, 2)]

    def row_of(self, segment: "Trajectory") -> int:
        """The row at which a stretch of this run begins."""
        return round((segment.start - self.start) / self.dt)

    def decimate(self, factor: int, *, antialias: bool = False) -> "Trajectory":
        """The run at a `factor` times longer sample time: the mean of each whole block of rows.

        Averaging keeps steps clean and takes out fast noise, but lets a part of a fast vibration fold into the slow
        band. With `antialias`, a low-pass filter takes its place, which passes up to 70% of the new Nyquist frequency
        and stops all that would fold below 90% of it. It has no delay, and uses up 10 blocks at either end.

        A block takes the mode of its first row, and the mean of the values that are there. Without any, it has NaN.
        """
        factor = as_count(factor, "The decimation factor", 1)
        span = FILTER_BLOCKS if as_flag(antialias, "antialias") and factor > 1 else 1
        if factor * span > len(self):
            raise InputError(f"A run of {len(self)} rows cannot be decimated by {factor}; use a smaller factor.")

        def thin(array: Array) -> Array:
            blocks = array[: len(array) // factor * factor].reshape(-1, factor, *array.shape[1:])
            count = len(blocks) - span + 1
            if array.ndim == 1:
                return blocks[span // 2 : span // 2 + count, 0]
            means = blocks.mean(axis=1)
            if np.isnan(means).any():
                counts = np.count_nonzero(~np.isnan(blocks), axis=1)
                means = np.nansum(blocks, axis=1) / np.where(counts, counts, np.nan)
                blocks = blocks if span == 1 else np.where(np.isnan(blocks), means[:, None], blocks)
            if span == 1:
                return np.asarray(means)
            return np.asarray(sum(taps @ blocks[first : first + count] for first, taps in enumerate(_low_pass(factor))))

        if factor == 1:
            return self
        start = self.start + span // 2 * factor * self.dt
        return replace(self, **self._changed(thin), dt=self.dt * factor, start=start)

    def _changed(self, change: Callable[[Array], Array]) -> dict[str, Any]:
        """The arrays that this run has, each after a change."""
        return {name: change(array) for name in ARRAYS if (array := getattr(self, name)) is not None}


def reading_steps(runs: Sequence[Trajectory]) -> Array:
    """The median number of rows from one reading to the next, for each measurement."""
    steps = np.ones(len(runs[0].names), int)
    for channel in range(len(steps)) if any(run.missing_rows for run in runs) else ():
        own = np.concatenate([np.diff(np.flatnonzero(~np.isnan(run.measured[:, channel]))) for run in runs])
        steps[channel] = np.quantile(own, 0.5, method="lower") if len(own) else 1
    return steps


def _low_pass(factor: int) -> Array:
    """A sinc under a Kaiser window, with a row of taps for each block. It stops by over 60 dB."""
    count = FILTER_BLOCKS * factor
    taps = np.sinc(0.9 * (np.arange(count) - (count - 1) / 2) / factor) * np.kaiser(count, 6.2)
    return np.asarray(taps / taps.sum()).reshape(FILTER_BLOCKS, factor)


def is_bounded(values: Array) -> bool:
    """Whether every value is present and small enough for a run."""
    return bool(values.min(initial=0) >= -LARGEST_VALUE and values.max(initial=0) <= LARGEST_VALUE)


def unchecked(like: Trajectory, **changes: object) -> Trajectory:
    """A run with some other fields, which are neither copied nor checked: arrays must be valid and never change."""
    run = object.__new__(Trajectory)
    assign(run, **{one.name: getattr(like, one.name) for one in fields(like)} | changes)
    return run


def as_runs(data: Trajectory | Iterable[Trajectory]) -> list[Trajectory]:
    """One run or several, checked to hold the same channels at the same sample time."""
    runs = [data] if isinstance(data, Trajectory) or not isinstance(data, Iterable) else list(data)
    if not runs or not all(isinstance(run, Trajectory) for run in runs):
        raise InputError(
            f"Got {type(data).__name__ if runs else 'no runs'} where a Trajectory or a list of them is needed. "
            "Wrap arrays in Trajectory(states=..., inputs=...), or load a file or a data frame with read(...)."
        )
    first = runs[0]
    for number, run in enumerate(runs):
        if replace(run.channels, dt=first.dt) != first.channels:
            raise InputError(f"Runs must hold the same channels, but run 0 is {first} and run {number} is {run}.")
        if run.setpoint_names != first.setpoint_names:
            raise InputError(
                f"Runs must hold the same set-points, but run 0 has {first.setpoint_names} and run {number} has "
                f"{run.setpoint_names}. Give them for every run, or for none."
            )
        if abs(run.dt / first.dt - 1) > SAMPLE_TIME_TOLERANCE:
            raise InputError(
                f"Runs must share one sample time, but run 0 has {first.dt:g} and run {number} has {run.dt:g}. "
                "Resample them to the same rate."
            )
    return runs


def _signal(value: Any, name: str) -> tuple[Array, bool]:
    """A checked copy, and whether it is free of missing values."""
    signal = as_signal(value, name)
    if is_bounded(signal):
        return signal, True
    extremes = np.fmin.reduce(signal, axis=None, initial=0), np.fmax.reduce(signal, axis=None, initial=0)
    if max(-extremes[0], extremes[1]) > LARGEST_VALUE:
        row, column = np.argwhere(np.abs(signal) > LARGEST_VALUE)[0]
        raise InputError(
            f"{name} holds {signal[row, column]:g} at row {row}, channel {column}; values must stay below "
            f"{LARGEST_VALUE:g} in size. Mark a bad reading with NaN, or cut the run before it diverges."
        )
    return signal, False


def _last_inputs(names: Sequence[str], input_names: tuple[str, ...]) -> tuple[str, ...]:
    marked = (names,) if isinstance(names, str) else tuple(names)
    if marked and input_names[-len(marked) :] != marked:
        raise InputError(
            f"disturbance_names is {marked}, but no disturbances were given and the inputs are {input_names}. "
            "Give their values as disturbances, or name the last inputs."
        )
    return marked


def _names(names: Sequence[str] | None, count: int, letter: str, argument: str) -> tuple[str, ...]:
    if names is None:
        return (letter,) if count == 1 else tuple(f"{letter}{index}" for index in range(count))
    given = (names,) if isinstance(names, str) else tuple(map(str, names))
    if len(given) != count:
        raise InputError(f"{argument} has {len(given)} entries for {count} channels; give one name per channel.")
    return given
