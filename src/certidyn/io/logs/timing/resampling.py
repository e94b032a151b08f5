"""Put channels with uneven or separate time stamps on one even clock."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.notes import Note
from certidyn.io.formats.table import check_size
from certidyn.io.logs.record import Record
from certidyn.io.logs.request import Request
from certidyn.io.logs.runs import Stretches
from certidyn.io.logs.timing.sampling import is_settled
from certidyn.io.logs.timing.track import Track

Spans = tuple[Array, Array]  # the first and the last time of each
DENSE = 0.7  # where a smaller share of rows is complete, the columns are taken to have their own clocks
SPARE_ROWS = 0.25  # per reading; so few more rows than readings are not worth halving the rate for
_SLACK = 1e-4  # of a step; times this near are the same


class ResampledRows:
    """Gives rows every `dt` wherever all tracks speak, from a reading of the slowest measurement on.

    `groups` holds the tracks of each record, and `tracks` those that become channels, in order. The first records are
    held back until `fewest` readings or more show the rates. By default `dt` is the step of the fastest channel, made
    to divide that of the slowest measurement, so that every `rows_per_reading`-th row is a real reading.
    """

    def __init__(
        self, label: str, groups: list[list[Track]], tracks: list[Track], request: Request, fewest: int
    ) -> None:
        self.label, self.groups, self.tracks, self.request, self.fewest = label, groups, tracks, request, fewest
        self.dt, self.rows_per_reading, self.is_sparse = request.dt or 1.0, 1, False
        self._all = [track for group in groups for track in group]
        self._slowest: Track | None = None
        self._rows_in_use = [0] * len(groups)
        self._now = self._horizon = -math.inf  # the latest time in the log, and the time up to which rows were given
        self._open: tuple[float, int] | None = None  # the start and the rows so far of the last stretch
        self._has_rows = False

    def take(self, records: Sequence[Record | None], *, last: bool) -> Stretches | None:
        for number, record in enumerate(records):
            if record is not None and len(record.rows):
                self._add(number, record)
        if self._slowest is None and not self._settle(last):
            return None
        slack = max(_SLACK * self.dt, 2 * np.spacing(abs(self._now)))  # seconds since 1970 are coarsely rounded
        spans = {track: track.spans(slack) for track in self._all}
        optional = {track: spans[track] for track in spans if self.request.keeps_unmeasured and not track.is_held}
        spans |= dict.fromkeys(optional, (np.array([-math.inf]), np.array([self._now])))
        starts, ends = _overlaps(list(spans.values()), slack)
        horizon = math.inf if last else min(track.known_until(self._now, slack) for track in self._all)
        new = (ends >= self._horizon - slack) & (starts <= horizon + slack)
        stretches = self._stretches(starts[new], np.minimum(ends[new], horizon), slack, optional)
        self._horizon = max(horizon, self._horizon)
        if not new.any() or ends[new][-1] < horizon - slack:
            self._open = None
        for track in self._all:
            track.forget(horizon if self._open is None else self._open[0] + (self._open[1] - 1) * self.dt + slack)
        return stretches

    def notes(self, unit: str) -> list[Note]:
        if self._slowest is None:
            empty = [repr(track.name) for track in self.tracks if np.isnan(track.values).all()]
            return [Note("rates", f"{self.label}: there is no reading of {', '.join(empty)}.")] if empty else []
        step, has_own_clocks = f"{self.dt:g} {unit}".rstrip(), self.is_sparse or len(self.groups) > 1
        text = f"{self.label}: resampled to a step of {step}; measurements were interpolated, inputs and modes held."
        notes = [Note("resampled", text)]
        if not has_own_clocks:
            return notes + self.tracks[0].gaps.notes(self.label, "time", unit)
        steps = {
            track.name: f"every {track.step:.4g} {unit}".rstrip() for track in self.tracks if track.step < math.inf
        }
        listed = ", ".join(f"{track.name!r} {steps.get(track.name, 'on change')}" for track in self.tracks[:12])
        notes.append(Note("rates", f"{self.label}: the channels have their own clocks: {listed}."))
        if not self._has_rows:
            notes.append(Note("rates", f"{self.label}: the channels have no stretch of time in common."))
        return notes + [note for track in self.tracks for note in track.gaps.notes(self.label, repr(track.name), unit)]

    def _add(self, number: int, record: Record) -> None:
        assert record.times is not None
        if np.fmin.reduce(record.times) < self._horizon - self.dt:
            raise InputError(
                f"The rows of {self.label} are not in the order of time, so it cannot be read piece by piece. Sort "
                "it by time, or load it whole with read (--no-stream)."
            )
        in_use = self._rows_in_use[number] + np.arange(len(record.rows))
        self._rows_in_use[number] += len(record.rows)
        left_out = (record.rows if record.rows[0] <= record.rows[-1] else -record.rows) - in_use
        for track, values in zip(self.groups[number], record.channels, strict=True):
            track.add(record.times, values, record.rows, left_out)
        self._now = np.fmax.reduce(record.times, initial=self._now)

    def _settle(self, last: bool) -> bool:
        readings = {track: track.times[~np.isnan(track.values)] for track in self.tracks}
        measured = [track for track in self.tracks if not track.is_held]
        if not all(len(times) > (not track.is_held) for track, times in readings.items()):
            return False
        if not last and not all(is_settled(readings[track], self.fewest) for track in measured):
            return False
        sparse = {
            track: _is_sparse([one for one in group if one in readings]) for group in self.groups for track in group
        }
        self.is_sparse = any(sparse.values())
        for track in sorted(self._all, key=lambda track: track.is_held):
            track.settle(
                self.request.max_gap,
                is_sparse=sparse[track] and track in readings,
                has_own_clock=self.is_sparse or len(self.groups) > 1,
                measured_step=min(one.step for one in measured),
            )
        self._slowest = slowest = max(measured, key=lambda track: track.mean_step)
        fastest = min(track.step for track in self.tracks)
        divisor = round(slowest.step / fastest)
        self.dt = self.request.dt or (float(f"{slowest.step / divisor:.12g}") if slowest.is_even else fastest)
        self.rows_per_reading = max(math.ceil(slowest.mean_step / self.dt - SPARE_ROWS), 1)
        return True

    def _stretches(self, starts: Array, ends: Array, slack: float, optional: Mapping[Track, Spans]) -> Stretches | None:
        """The rows within some spans. An `optional` track is missing outside its own."""
        assert self._slowest is not None
        readings = np.append(self._slowest.times, math.inf)
        origins, done = readings[np.searchsorted(readings, starts - slack)], np.zeros(len(starts))
        continues = False
        if self._open is not None and len(starts):
            continues = bool(starts[0] <= self._open[0] + (self._open[1] - 1) * self.dt + slack)
            if continues:
                origins[0], done[0] = self._open
        begun = origins <= ends + slack
        origins, done = origins[begun], done[begun].astype(np.int64)
        if not len(begun) or not begun[-1]:
            self._open = None
        if not len(origins):
            return None
        totals = np.floor((ends[begun] - origins + slack) / self.dt) + 1
        check_size(f"{self.label}, resampled to {self.dt:g},", (totals - done).sum(), len(self.tracks))
        sizes = np.maximum(totals.astype(np.int64) - done, 0)
        if begun[-1]:
            self._open = origins[-1], int(done[-1] + sizes[-1])
        edges = np.cumsum(sizes)
        times = np.repeat(origins, sizes) + self.dt * (np.arange(edges[-1]) + np.repeat(done + sizes - edges, sizes))
        self._has_rows = True
        channels = [track.at(times, slack) for track in self.tracks]
        for track, (firsts, lasts) in optional.items():
            is_outside = np.searchsorted(firsts, times + slack) <= np.searchsorted(lasts, times - slack)
            channels[self.tracks.index(track)][is_outside] = np.nan
        return Stretches(channels, np.column_stack([edges - sizes, edges]), origins, continues)


def _is_sparse(tracks: Sequence[Track]) -> bool:
    """Whether the columns of one table are filled in different rows."""
    return bool(tracks) and np.mean(~np.logical_or.reduce([np.isnan(track.values) for track in tracks])) < DENSE


def _overlaps(spans: Sequence[Spans], slack: float) -> Spans:
    """The stretches of time that lie within a span of every track."""
    starts, ends = (np.sort(np.concatenate(side)) for side in zip(*spans, strict=True))
    ended = np.searchsorted(ends, starts - slack)
    is_shared = np.arange(1, len(starts) + 1) - ended == len(spans)
    return starts[is_shared], ends[ended[is_shared]]
