"""The one path from a log to its runs and notes, whether its rows come whole, in pieces or live."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.trajectory import SAMPLE_TIME_TOLERANCE, Trajectory, unchecked
from certidyn.estimation.streaming.stream import Decimator, Window
from certidyn.io.formats.failures import reading
from certidyn.io.formats.options import option
from certidyn.io.formats.table import Log
from certidyn.io.logs.channels import Channel, Labels, Mode, unwrappings
from certidyn.io.logs.choice import Group, Names, choose
from certidyn.io.logs.record import NO_ROWS, Piece, Record, Recorder
from certidyn.io.logs.request import Request
from certidyn.io.logs.runs import Runs, Stretch, longest_bridge
from certidyn.io.logs.timing.even import EvenRows
from certidyn.io.logs.timing.resampling import ResampledRows
from certidyn.io.logs.timing.stamps import Stamps, conversion
from certidyn.io.logs.timing.track import HeldTrack, Track
from certidyn.io.parsing.filters import carried_forward
from certidyn.io.parsing.selection import bare, fold, is_position
from certidyn.io.parsing.timeline import Timeline

FEWEST_TIMES = 1000  # from which a streamed log's sample time is found


@dataclass(frozen=True)
class Model:
    """The first log that gave runs. Later logs must be like it, and take its names. `dt` is before decimation.

    `full_names` has each name with its unit, if any log so far gave one.
    """

    label: str
    names: Names
    full_names: tuple[str, ...]
    dt: float
    unit: str


class LogReader:
    """Give `window` each successive `piece` of one log; a whole log is one piece.

    All that depends on earlier rows is carried on from piece to piece, and all counts add up, so the runs and notes do
    not depend on where the pieces are cut. Only the rate is judged on the first rows, at least `fewest` of them.
    """

    def __init__(
        self,
        label: str,
        request: Request,
        model: Model | None = None,
        fewest: int = FEWEST_TIMES,
        labels: Labels | None = None,
    ) -> None:
        self.label, self.request, self.model, self.fewest = label, request, model, fewest
        self.recorders: list[Recorder] = []
        self.axis: Timeline | None = None  # that of the first group with a time
        self._labels = {} if labels is None else labels
        self._conversions: dict[int, tuple[float, float]] = {}
        self._mode: Mode | None = None
        self._rows: EvenRows | ResampledRows | None = None
        self._runs: Runs | None = None
        self._decimator = Decimator(request.decimate, antialias=request.antialias)
        self._like: Trajectory | None = None

    @property
    def rows_read(self) -> int:
        return sum(recorder.rows_read for recorder in self.recorders)

    @property
    def is_finished(self) -> bool:
        """Whether all rows that are asked for have been read."""
        return bool(self.recorders) and self.rows_read >= self.request.rows[1]

    def piece(self, log: Log) -> Piece:
        """The rows in use of the next part of the log."""
        with reading(self.label):
            names, groups = choose(log, self.request)
            if not self.recorders:
                self._start(names, groups)
            return [self._record(number, group) for number, group in enumerate(groups)]

    def window(self, piece: Piece, *, last: bool) -> Window:
        """The runs that a piece adds. `last` says that no more will come."""
        if not self.recorders:
            return Window([])
        is_whole, request = last and self._rows is None, self.request
        rows = self._rows = self._rows or self._clock()
        parts: list[Stretch] = []
        for stretch in rows.take(list(map(self._unwrapped, self.places, piece)), last=last):
            if self._runs is None:
                bridge = longest_bridge(request.max_gap, rows.dt)
                self._runs = Runs(self.label, self._channel_names, len(self.names.measured), bridge, request)
            parts += self._runs.take(stretch)
        runs = [self._run(part, rows.dt, is_whole=is_whole) for part in parts]
        return self._decimator.take(Window(runs, bool(parts) and parts[0].continues))

    def notes(self) -> list[str]:
        """What was dropped or changed so far."""
        notes = [note for recorder in self.recorders for note in recorder.notes()]
        if self._rows is not None:
            notes += [note for unwrapping in self._unwrappings.values() for note in unwrapping.notes(self.label)]
            notes += self._rows.notes(self.axis.unit if self.axis else "")
        return notes + list(self._runs.notes(with_readings=not self.request.resample) if self._runs else ())

    def as_model(self, dt: float) -> Model:
        return Model(self.label, self.names, self.names.all, dt, self.axis.unit if self.axis else "")

    def _start(self, names: Names, groups: list[Group]) -> None:
        request, measured = self.request, len(names.measured)
        self.names, self.places = names, [list(group.channels) for group in groups]
        self._is_timed = bool(groups[0].clocks)
        self._has_conditions = [bool(group.conditions) for group in groups]
        self._time_names = list(dict.fromkeys(one.name for group in groups for clock in group.clocks for one in clock))
        if not any(map(is_position, request.time or ())):
            self._time_names = list(map(str, request.time or ()))
        columns = {place: column for group in groups for place, column in group.channels.items()}
        channels = {place: Channel(columns[place], request.spelling) for place in range(len(names.all))}
        angles = unwrappings(request.unwrap, [columns[place] for place in channels])
        self._unwrappings = {place: angles[columns[place]] for place in channels if columns[place] in angles}
        if request.mode is not None:
            channels[len(channels)] = self._mode = Mode(columns[len(channels)], request.spelling, self._labels)
        self._channel_names = [channel.name for channel in channels.values()]
        changes: dict[float, int] = {}
        for group in groups:
            label = self.label if len(groups) == 1 else group.clocks[0][0].table.label
            own, stamps = [channels[place] for place in group.channels], Stamps(request, len(group.clocks), changes)
            self.recorders.append(Recorder(label, request, own, sum(at < measured for at in group.channels), stamps))

    def _clock(self) -> EvenRows | ResampledRows:
        if not self.request.resample:
            return EvenRows(self.label, self.request, self.fewest, is_timed=self._is_timed)
        tracks = [Track(name) for name in self.names.measured]
        tracks += [HeldTrack(name) for name in self.names.inputs + self.names.setpoints]
        if self._mode:
            tracks.append(HeldTrack(self._mode.name, is_averaged=False))
        groups = [[tracks[place] for place in places] for places in self.places]
        for group, has_conditions, recorder in zip(groups, self._has_conditions, self.recorders, strict=True):
            if has_conditions and not recorder.measured:
                group.append(Track("where"))
        request = replace(self.request, dt=self.model.dt) if self.model else self.request
        return ResampledRows(self.label, groups, tracks, request, self.fewest)

    def _record(self, number: int, group: Group) -> Record:
        """The next rows of a group, with their times on the axis of the first."""
        recorder = self.recorders[number]
        if group.clocks and (table := group.clocks[0][0].table).is_loose_tag:
            if not self.request.resample:
                raise InputError(f"The tags of {self.label} need {option('resample')} to be read piece by piece.")
            if not table.count():
                return NO_ROWS
        record = recorder.take(group)
        if not record or not group.clocks:
            return record
        self.axis = self.axis or recorder.stamps.timeline
        scale, shift = self._conversions.setdefault(number, conversion(recorder.stamps.timeline, self.axis))
        return record if (scale, shift) == (1, 0) else replace(record, times=record.times * scale + shift)

    def _unwrapped(self, places: list[int], record: Record) -> Record:
        if not record:
            return record
        channels = list(record.channels)
        for number, place in enumerate(places):
            if place in self._unwrappings:
                channels[number] = self._unwrappings[place](channels[number])
        return replace(record, channels=channels)

    def _run(self, part: Stretch, dt: float, *, is_whole: bool) -> Trajectory:
        """Set-points and modes are held through a short gap, and inputs too if `max_gap` says so."""
        like = self._like = self._like or self._first_run(dt)
        edges = np.cumsum([0, len(like.names), len(like.input_names), len(like.setpoint_names)]).tolist()
        channels = list(part.channels)
        if self._mode and self.request.max_gap is None and (is_unknown := np.isnan(channels[-1])).any():
            channels[: edges[1]] = [np.where(is_unknown, np.nan, one) for one in channels[: edges[1]]]  # no fit uses it
        first_held = edges[2] if self.request.max_gap is None else edges[1]
        channels[first_held:] = [carried_forward(channel, np.nan) for channel in channels[first_held:]]
        measured, inputs, setpoints = (_columns(channels[slice(*span)], is_whole) for span in itertools.pairwise(edges))
        return unchecked(
            like,
            **{"states" if self.request.are_states else "outputs": measured},
            **({} if self._runs is None or self._runs.missing.any() else {"missing_rows": 0}),
            inputs=inputs,
            setpoints=setpoints,
            modes=self._mode and self._mode.modes(channels[-1]),
            start=float((self.axis.origin if self.axis else 0) + part.times[0]),
        )

    def _first_run(self, dt: float) -> Trajectory:
        """A run that has all that the runs of this log share."""
        own = self.as_model(dt)
        if self.request.model_rate and (self.axis or self.request.dt):
            self.request.model_rate.check(self.label, own.dt, own.unit, self.request.decimate)
        self.model = model = own if self.model is None else agreed(self.model, own)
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
            read_options=self.request.remembered(
                model.dt, self._time_names, names.setpoints, self._mode.name if self._mode else None
            ),
        )


def _columns(channels: list[Array], is_whole: bool) -> Array | None:
    """A column for each channel. One alone is not copied, and a stream's passes take columns, which fill quicker."""
    if len(channels) < 2:
        return np.ascontiguousarray(channels[0])[:, None] if channels else None
    return np.column_stack(channels) if is_whole else np.array(channels).T


def agreed(first: Model, other: Model) -> Model:
    """The first log's model, once another is known to be like it."""
    pairs = list(itertools.zip_longest(first.full_names, other.full_names, fillvalue=""))
    if not all(_is_same_channel(*pair) for pair in pairs):
        raise InputError(
            f"Runs must hold the same channels, but {first.label} gives {list(first.full_names)} and {other.label} "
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
    return replace(first, full_names=tuple(max(pair, key=len) for pair in pairs), unit=first.unit or other.unit)


def _is_same_channel(name: str, other: str) -> bool:
    """Whether two names are alike but for a unit that one of them leaves out, or for the brackets around it."""
    units = {fold(one).removeprefix(bare(one)).strip(" ()[]") for one in (name, other)}
    return bare(name) == bare(other) and len(units - {""}) < 2
