"""Put channels with uneven or separate time stamps on one even clock."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.gaps import LONGEST_BRIDGE
from certidyn.data.notes import Note
from certidyn.io.formats.table import check_size
from certidyn.io.logs.record import Piece, Record
from certidyn.io.logs.request import Request
from certidyn.io.logs.runs import Stretch, spans_of
from certidyn.io.logs.timing.sampling import JITTER, is_settled
from certidyn.io.logs.timing.track import HeldTrack, Track, split

Spans = tuple[Array, Array]  # the first and the last time of each
FINEST_DIVISION = 10  # of the fastest channel's step, for changes that come between its entries
_ON_TIME = 0.05  # of a step; a change this near to a row is not worth a finer one
_REACH = 2  # rows to either side whose entries bear on a row
_SLACK = 1e-4  # of a step; times this near are the same


class ResampledRows:
    """Gives rows every `dt` for as long as the log goes on and no filter takes a part out.

    `groups` holds the tracks of each record, and `tracks` those that become channels, in order. Any other tells where
    the conditions hold. The first records are held back until `fewest` entries or more show the rates.
    """

    def __init__(
        self, label: str, groups: list[list[Track]], tracks: list[Track], request: Request, fewest: int
    ) -> None:
        self.label, self.groups, self.tracks, self.request, self.fewest = label, groups, tracks, request, fewest
        self.dt = request.dt or 1.0
        self._held = [track for track in tracks if isinstance(track, HeldTrack)]
        self._measured = [track for track in tracks if track not in self._held]
        self._conditions = [track for group in groups for track in group if track not in tracks]
        self._anchor: Track | None = None  # whose first entry in a stretch lies on a row
        self._filtered: list[Track] = []  # the fastest track of each group that loses rows to a filter
        self._now = self._given = -math.inf  # the latest time in the log, and that of the last row that was given
        self._origin, self._next_row = 0.0, 0

    def take(self, piece: Piece, *, last: bool) -> Iterator[Stretch]:
        for tracks, record in zip(self.groups, piece, strict=False):
            if record:
                self._add(tracks, record)
        if self._anchor is None and not self._settle(last):
            return
        horizon = math.inf if last else self._known_until() - _REACH * self.dt
        for start, end in zip(*self._spans(), strict=True):
            if end > self._given and (stretch := self._stretch(start, end, horizon)):
                yield stretch
        for track in self.tracks + self._conditions:
            track.count_gaps()
            track.forget(self._given - _REACH * self.dt)

    def notes(self, unit: str) -> list[Note]:
        if self._anchor is None:
            empty = [repr(track.name) for track in self.tracks if not len(track.times)]
            return [Note("rates", f"{self.label}: there is no reading of {', '.join(empty)}.")] if empty else []

        def rate(track: Track) -> str:
            return "on change" if track.longest == math.inf else f"every {track.step:.4g} {unit}".rstrip()

        step = f"{self.dt:g} {unit}".rstrip()
        text = f"resampled to a step of {step}; readings went to the nearest row, and inputs were averaged over each"
        notes = [Note("resampled", f"{self.label}: {text}.")]
        if self._conditions:
            notes.append(Note("left out", f"{self.label}: left out the times at which a condition fails, as asked."))
        if len(set(map(rate, self.tracks))) > 1:
            listed = ", ".join(f"{track.name!r} {rate(track)}" for track in self.tracks[:12])
            notes.append(Note("rates", f"{self.label}: the channels have their own clocks: {listed}."))
        return notes + [note for track in self.tracks for note in track.gaps.notes(self.label, repr(track.name), unit)]

    @property
    def _slack(self) -> float:
        return max(_SLACK * self.dt, 2 * float(np.spacing(abs(self._now))))  # seconds since 1970 are coarsely rounded

    def _add(self, tracks: list[Track], record: Record) -> None:
        if record.times.min() < self._given:
            raise InputError(
                f"The rows of {self.label} are not in the order of time, so it cannot be read piece by piece. Sort "
                "it by time, or load it whole with read (--no-stream)."
            )
        for track, values in zip(tracks, record.channels, strict=True):
            track.add(record.times, values, record.rows, record.left_out)
        self._now = max(self._now, record.times.max())

    def _settle(self, last: bool) -> bool:
        if any(len(track.times) < (1 if track in self._held else 2) for track in self.tracks):
            return False
        if not last and not all(is_settled(track.times, self.fewest) for track in self._measured):
            return False
        for track in self.tracks:
            track.settle(self.request.max_gap)
        for held in self._held:
            held.compare(_fastest(self._measured))
        slowest = max(self._measured, key=lambda track: track.step)
        self.dt = self.request.dt or self._default_step(slowest)
        self._anchor = next((track for track in self.tracks if abs(track.step / self.dt - 1) < JITTER), slowest)
        if self.request.is_filtered:
            self._filtered = [_fastest(group) for group in self.groups if group[0] in self._measured]
        return True

    def _default_step(self, slowest: Track) -> float:
        """The step of the fastest channel, divided until the readings and the rare changes of inputs fall on rows."""
        step = _fastest(self.tracks).step
        if slowest.is_even and slowest.step < FINEST_DIVISION * step:
            step = slowest.step / round(slowest.step / step)
        changes = [track.times[1:] for track in self._held if track.is_on_change and track.step > 2 * step]
        places = (np.concatenate([[], *changes]) - _fastest(self.tracks).times[0]) / step
        for parts in range(1, FINEST_DIVISION + 1):
            if np.abs(places * parts - np.round(places * parts)).max(initial=0) < _ON_TIME:
                break
        return float(f"{step / parts:.12g}")

    def _known_until(self) -> float:
        """The time up to which no later entry can show a gap, or show that there is none."""
        waited_for = [track for track in self._held if self._now - track.times[-1] <= track.longest < math.inf]
        return min((track.times[-1] for track in waited_for + self._filtered), default=self._now)

    def _spans(self) -> Spans:
        """The stretches of time in which the log is never silent for long, and which the filters keep."""
        fastest = _fastest([track for track in self.tracks if track.longest < math.inf])
        bridge = 0 if self.request.max_gap else (LONGEST_BRIDGE + 1.5) * max(fastest.step, self.dt)
        times = np.sort(np.concatenate([track.times for track in self.tracks]), kind="stable")
        spans = [split(times, np.diff(times) > max(fastest.longest, bridge) + self._slack)]
        spans += [track.unfiltered() for track in self._filtered]
        for track in self._conditions:  # a row counts if they hold for all of its step
            firsts, ends = spans_of(track.values == 1).T
            starts = track.times[firsts] + self.dt / 2 - self._slack
            lasts = np.append(track.times, math.inf)[ends] - 1.5 * self.dt + self._slack
            spans.append((starts[lasts >= starts], lasts[lasts >= starts]))
        return _overlaps(spans, self._slack)

    def _stretch(self, start: float, end: float, horizon: float) -> Stretch | None:
        """The rows of a span that were not given before, up to the horizon."""
        assert self._anchor is not None
        dt, origin, first = self.dt, self._origin, self._next_row
        continues = start < self._given + dt / 2
        if not continues:
            entries = Track.between(self._anchor, start - dt / 2, end + self._slack)[0]
            if not len(entries) and end > horizon:
                return None
            origin = entries[0] if len(entries) else start
            first = math.floor((start - origin) / dt + 0.5)
        size = math.floor((min(end + dt / 2, horizon) - origin) / dt) + 1 - first
        if size < 1:
            return None
        check_size(f"{self.label}, resampled to {dt:g},", size, len(self.tracks))
        times = origin + dt * np.arange(first, first + size)
        self._origin, self._next_row, self._given = origin, first + size, times[-1]
        earliest = max(start - dt / 2, times[0] - _REACH * dt)
        channels = []
        for track in self.tracks:
            entries, values = track.between(earliest, times[-1] + dt if track in self._held else end + dt / 2)
            halves = 2 * (entries - origin) / dt
            places = np.where(np.abs(halves - np.round(halves)) < 2 * self._slack / dt, np.round(halves), halves) / 2
            channels.append(track.on_rows(places - (first - 1), values, size + 2)[1:-1])
        return Stretch(times, channels, continues)


def _fastest(tracks: Sequence[Track]) -> Track:
    return min(tracks, key=lambda track: track.step)


def _overlaps(spans: Sequence[Spans], slack: float) -> Spans:
    """The stretches of time that lie within a span of every kind."""
    starts, ends = (np.sort(np.concatenate(side)) for side in zip(*spans, strict=True))
    ended = np.searchsorted(ends, starts - slack)
    is_shared = np.arange(1, len(starts) + 1) - ended == len(spans)
    return starts[is_shared], ends[ended[is_shared]]
