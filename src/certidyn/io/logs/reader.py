"""The one path from a log to its runs and notes, whether its rows come whole, in pieces or live."""

import itertools
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from certidyn.data.errors import InputError
from certidyn.data.notes import Note
from certidyn.data.trajectory import SAMPLE_TIME_TOLERANCE, Trajectory, unchecked
from certidyn.estimation.streaming.stream import Window
from certidyn.io.formats.options import option
from certidyn.io.formats.sources import reading
from certidyn.io.formats.table import Log
from certidyn.io.logs.channels import Channel, Mode, unwrappings
from certidyn.io.logs.choice import Group, Names, choose
from certidyn.io.logs.record import Record, Recorder
from certidyn.io.logs.request import Request
from certidyn.io.logs.runs import Block, Blocks
from certidyn.io.logs.timing.even import EvenRows
from certidyn.io.logs.timing.resampling import ResampledRows
from certidyn.io.logs.timing.stamps import Stamps, conversion
from certidyn.io.logs.timing.track import Track
from certidyn.io.parsing.selection import fold, is_position
from certidyn.io.parsing.timeline import Timeline

FEWEST_TIMES = 1000  # from which a streamed log's sample time is found


@dataclass(frozen=True)
class Model:
    """The first log that gave runs. Later logs must be like it, and take its names. `dt` is before decimation."""

    label: str
    names: Names
    dt: float
    unit: str


class LogReader:
    """Give `take` the successive pieces of one log; a whole log is one piece.

    All that depends on earlier rows is carried on from piece to piece, and all counts add up, so the runs and notes do
    not depend on where the pieces are cut. Only the rate is judged on the first rows, at least `fewest` of them.
    """

    def __init__(self, label: str, request: Request, model: Model | None = None, fewest: int = FEWEST_TIMES) -> None:
        self.label, self.request, self.model, self.fewest = label, request, model, fewest
        self.thinning = request.thinning or 1
        self._recorders: list[Recorder] = []
        self._blocks = Blocks(label)
        self._axis: Timeline | None = None  # that of the first group with a time
        self._conversions: dict[int, tuple[float, float]] = {}
        self._mode: Mode | None = None
        self._like: Trajectory | None = None

    @property
    def rows_read(self) -> int:
        return sum(recorder.rows_read for recorder in self._recorders)

    @property
    def is_finished(self) -> bool:
        """Whether all rows that are asked for have been read."""
        return bool(self._recorders) and self.rows_read >= self.request.rows[1]

    def take(self, log: Log | None, *, last: bool) -> Window:
        """The runs that a piece adds. None stands for an empty piece, and `last` says that no more will come."""
        before, records = self.rows_read, []
        if log is not None:
            with reading(self.label):
                names, groups = choose(log, self.request)
                if not self._recorders:
                    self._start(names, groups)
                records = [self._record(number, group) for number, group in enumerate(groups)]
        if not self._recorders:
            return Window([])
        stretches = self._rows.take(records, last=last or self.is_finished)
        blocks = []
        if stretches is not None:
            if self.request.thinning is None:
                self.thinning = math.ceil(self._rows.rows_per_reading / self.request.decimate)
            blocks = list(self._blocks.take(stretches, self.request.decimate * self.thinning, self.request.span))
        runs = [self._run(block, is_whole=last and not before) for block in blocks]
        return Window(runs, bool(blocks) and blocks[0].continues, self.rows_read - before)

    def notes(self) -> list[str]:
        """What was dropped or changed so far."""
        if not self._recorders:
            return []
        notes = [note for recorder in self._recorders for note in recorder.notes(with_holes=not self._rows.is_sparse)]
        return notes + self._rows.notes(self._axis.unit if self._axis else "") + self._blocks.notes()

    def _start(self, names: Names, groups: list[Group]) -> None:
        request, measured = self.request, len(names.measured)
        self._names = names
        self._time_names = list(dict.fromkeys(one.name for group in groups for clock in group.clocks for one in clock))
        if not any(map(is_position, request.time or ())):
            self._time_names = list(map(str, request.time or ()))
        columns = {place: column for group in groups for place, column in group.channels.items()}
        channels = {place: Channel(columns[place], request.spelling) for place in range(len(names.all))}
        angles = unwrappings(request.unwrap, [columns[place] for place in channels])
        for place, channel in channels.items():
            channel.unwrapping = angles.get(columns[place])
        if request.mode is not None:
            channels[len(channels)] = self._mode = Mode(columns[len(channels)], request.spelling)
        changes: dict[float, int] = {}
        for group in groups:
            label = self.label if len(groups) == 1 else group.clocks[0][0].table.label
            own, stamps = [channels[place] for place in group.channels], Stamps(request, len(group.clocks), changes)
            self._recorders.append(Recorder(label, request, own, sum(at < measured for at in group.channels), stamps))
        self._rows: EvenRows | ResampledRows = EvenRows(self.label, request.dt, self.fewest)
        if request.resample:
            tracks = [Track(channel.name, is_held=place >= measured) for place, channel in channels.items()]
            grouped = [[tracks[place] for place in group.channels] for group in groups]
            for own_tracks, group, recorder in zip(grouped, groups, self._recorders, strict=True):
                if group.conditions and not recorder.measured:
                    own_tracks.append(Track("where", is_held=True))
            request = replace(request, dt=self.model.dt) if self.model else request
            self._rows = ResampledRows(self.label, grouped, tracks, request, self.fewest)

    def _record(self, number: int, group: Group) -> Record | None:
        """The next rows of a group, with their times on the axis of the first."""
        recorder = self._recorders[number]
        if group.clocks and (table := group.clocks[0][0].table).is_loose_tag:
            if not self.request.resample:
                raise InputError(f"The tags of {self.label} need {option('resample')} to be read piece by piece.")
            if not table.count():
                return None
        record = recorder.take(group)
        if record.times is None or not len(record.times):
            return record
        self._axis = self._axis or recorder.stamps.timeline
        scale, shift = self._conversions.setdefault(number, conversion(recorder.stamps.timeline, self._axis))
        return record if (scale, shift) == (1, 0) else replace(record, times=record.times * scale + shift)

    def _run(self, block: Block, *, is_whole: bool) -> Trajectory:
        like = self._like = self._like or self._first_run()
        edges = np.cumsum([0, len(like.names), len(like.input_names), len(like.setpoint_names)])
        order: Literal["C", "F"] = "C" if is_whole else "F"  # a stream's passes take columns, which are quicker to fill
        spans = itertools.pairwise(edges)
        measured, inputs, setpoints = (
            block.values(slice(*span), order) if span[1] > span[0] else None for span in spans
        )
        run = unchecked(
            like,
            **{"states" if self.request.are_states else "outputs": measured},
            **({} if self.request.keeps_unmeasured else {"missing_rows": 0}),
            inputs=inputs,
            setpoints=setpoints,
            modes=self._mode and self._mode.modes(block.values(slice(-1, None), order)[:, 0]),
            start=float((self._axis.origin if self._axis else 0) + block.start + block.first * like.dt),
            first_reading=-block.first % like.rows_per_reading,
        )
        return run.decimate(self.request.decimate * self.thinning, antialias=self.request.span > 1)

    def _first_run(self) -> Trajectory:
        """A run that has all that the runs of this log share."""
        own = Model(self.label, self._names, self._rows.dt, self._axis.unit if self._axis else "")
        if self.request.model_rate and (self._axis or self.request.dt):
            self.request.model_rate.check(self.label, own.dt, own.unit, self.request.decimate)
        self.model = model = own if self.model is None else _agreed(self.model, own)
        names = model.names
        row = {"states" if self.request.are_states else "outputs": np.zeros((1, len(names.measured)))}
        return Trajectory(
            **row,  # type: ignore[arg-type]
            inputs=np.zeros((1, len(names.inputs))),
            setpoints=np.zeros((1, len(names.setpoints))),
            dt=own.dt,
            names=names.measured,
            input_names=names.inputs,
            disturbance_names=names.disturbances,
            setpoint_names=names.setpoints,
            time_unit=model.unit,
            rows_per_reading=self._rows.rows_per_reading,
            read_options=self.request.remembered(
                model.dt, self._time_names, names.setpoints, self._mode.name if self._mode else None
            ),
        )


def condensed(notes: Iterable[str], labels: Sequence[str], request: Request) -> tuple[str, ...]:
    """The notes of all logs, with those that many share, apart from their figures, given once."""
    known = set(labels)
    kinds: dict[str, list[str]] = {}
    for note in dict.fromkeys(notes):
        label, _, text = note.partition(": ")
        kinds.setdefault(re.sub(r"\b\d[\d.]*", "", text) if label in known else note, []).append(note)
    told: list[str] = []
    for first, *others in kinds.values():
        summary = Note(getattr(first, "code", "file"), f"{first} Likewise in {len(others)} more logs.")
        told += [first, *others] if len(others) < 3 else [summary]
    if request.span > 1:
        text = f"Filtered and decimated by {request.decimate}; the filter used up {request.span - 1} rows of each run."
        told.append(Note("averaged", text))
    elif request.decimate > 1:
        text = f"Averaged blocks of {request.decimate} rows; rows past the last whole block of a run were dropped."
        told.append(Note("averaged", text))
    return tuple(told)


def unused_note(reader: LogReader) -> Note:
    return Note("unused log", f"{reader.label}: none of its {reader.rows_read} rows can be used.")


def nothing_left(labels: Sequence[str], rows: int, notes: Sequence[str], request: Request) -> InputError:
    advice = "Check the chosen columns and rows, or log for longer."
    if not request.resample and any(getattr(note, "code", "") == "missing values" for note in notes):
        advice += f" If the channels are logged at different times, put them on one clock with {option('resample')}."
    return InputError(
        f"{labels[0] if len(labels) == 1 else f'Each of the {len(labels)} logs'} has too few usable rows: {rows} read, "
        f"{rows} dropped, and at least {(request.span + 1) * request.decimate} complete rows in succession are needed. "
        + " ".join([*notes[:5], advice])
    )


def _agreed(first: Model, other: Model) -> Model:
    """The first log's model, once another is known to be like it."""
    if [*map(fold, first.names.all)] != [*map(fold, other.names.all)]:
        raise InputError(
            f"Runs must hold the same channels, but {first.label} gives {list(first.names.all)} and {other.label} "
            f"gives {list(other.names.all)}. Choose the columns by their full names, or make the headers agree."
        )
    if first.unit and other.unit and first.unit != other.unit:
        raise InputError(
            f"Runs must share one time unit, but {first.label} uses {first.unit} and {other.label} uses "
            f"{other.unit}. Convert one of them."
        )
    if abs(other.dt / first.dt - 1) > SAMPLE_TIME_TOLERANCE:
        raise InputError(
            f"Runs must share one sample time, but {first.label} has {first.dt:g} and {other.label} has "
            f"{other.dt:g}. Bring them to one rate with {option('resample')}."
        )
    return replace(first, unit=first.unit or other.unit)
