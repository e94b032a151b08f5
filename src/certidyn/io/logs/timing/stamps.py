"""Make the time stamps of a group's rows increase, or refuse them."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.notes import Note
from certidyn.io.formats.options import option
from certidyn.io.logs.choice import Clock
from certidyn.io.logs.request import Request
from certidyn.io.parsing.batch import Batch
from certidyn.io.parsing.clock_changes import ClockChanges
from certidyn.io.parsing.dates import DAY
from certidyn.io.parsing.timeline import Timeline, unit_factor

FEW_REPEATS = 2  # so many say nothing of the stamps, however short the log


class Stamps:
    """The times of a group through all pieces. They may run backwards, pass midnight or follow summer time.

    `changes` are the changes of clocks that the groups of the log have found. `start` is the first time as written, and
    `before` the last one above the current piece.
    """

    def __init__(self, request: Request, clocks: int, changes: dict[float, int]) -> None:
        self.timelines = [Timeline(request.spelling, exact_dates=request.is_cut_by_time) for _ in range(max(clocks, 1))]
        self.timeline = self.timelines[0]
        self.is_reversed, self.start, self.before = False, math.nan, math.nan
        self._changes = [ClockChanges(changes) for _ in self.timelines]
        self._offsets: list[Array] = []
        self._latest: dict[int, float] = {}  # for each series of times that must increase
        self._first = self._last = math.nan
        self._untimed = 0
        self._entries: Counter[int] = Counter()
        self._repeats: Counter[int] = Counter()

    def ask(self, clocks: Sequence[Clock], batch: Batch) -> Callable[[bool], Array | None]:
        """Ask for the columns, and return what gives the times as written. It is told whether the log is whole."""
        reads = [timeline.ask(clock, batch) for timeline, clock in zip(self.timelines, clocks, strict=False)]

        def times(is_whole: bool) -> Array | None:
            if not reads:
                return None
            if self._offsets:
                self.before = np.append(self.before, self._offsets[0][~np.isnan(self._offsets[0])][-1:])[-1]
            offsets = [read() for read in reads]
            if is_whole and _runs_backwards(offsets[0]):
                self.is_reversed, offsets = True, [one[::-1] for one in offsets]
                batch.reverse()
            self._offsets = list(map(Timeline.past_midnight, self.timelines, offsets))
            if math.isnan(self.start):
                self.start = np.fmin.reduce(offsets[0][:1000], initial=math.nan) + self.timeline.origin
            return self._offsets[0]

        return times

    def checked(
        self, clocks: Sequence[Clock], batch: Batch, used: Array, channels: Sequence[Array], measured: int
    ) -> tuple[Array, Array | None]:
        """The times of the rows in use, and where they are missing, if anywhere.

        They must not fall along any of the `channels`, apart from the rows in which it is absent, or along the rows if
        none is given. The first `measured` may repeat only a minority of their times.
        """
        take = slice(None) if used.all() else used
        times, *others = (self._without_changes(number, one[take]) for number, one in enumerate(self._offsets))
        self._offsets = [self._offsets[0][-1000:].copy()]
        latest = max(self._latest.values(), default=-math.inf)
        untimed = None
        if not channels and len(times) and times[0] > latest and (times[1:] > times[:-1]).all():
            self._latest[0] = times[-1]
            self._entries[0] += len(times)
        elif len(times):
            untimed = np.isnan(times)
            self._untimed += int(untimed.sum())
            is_recorded = bool(channels) and clocks[0][0] == clocks[0][0].table.clock  # its user cannot mend it
            for series, values in enumerate(channels or [times]):
                present = ~untimed & ~np.isnan(values)
                rows, may_repeat = np.flatnonzero(used)[present], is_recorded or series >= measured
                self._check_order(series, times[present], rows, clocks[0], batch, may_repeat=may_repeat)
            untimed = untimed if untimed.any() else None
        if self.timeline.daily:
            self._first = np.fmin.reduce(times, initial=self._first)
            self._last = np.fmax.reduce(times, initial=self._last)
        for number, other in enumerate(others, 1):
            self._check_same(times, other, number, clocks, batch, np.flatnonzero(used))
        return times, untimed

    def notes(self, label: str) -> list[Note]:
        notes = list(self.timeline.notes)
        if self.is_reversed:
            notes.append(f"{label}: the newest row comes first, so the rows were taken from the last to the first.")
        if (days := (self._last + self.timeline.origin) // DAY - (self._first + self.timeline.origin) // DAY) > 0:
            notes.append(f"{label}: the clock passes midnight {days:.0f} time(s).")
        for moment, seconds in sorted(self._changes[0].found.items()) if self.timeline.local else ():
            day, way = np.datetime64(int(moment), "s").astype("M8[D]"), "back" if seconds > 0 else "forward"
            notes.append(f"{label}: the clocks went {way} an hour on {day}; later times count on without that jump.")
        if repeats := max(self._repeats.values(), default=0):
            notes.append(f"{label}: {repeats} row(s) repeat the time of the row before; the later values count.")
        if self._untimed:
            notes.append(f"{label}: dropped {self._untimed} row(s) that have no time.")
        return [Note("times", note) for note in notes]

    def _without_changes(self, number: int, times: Array) -> Array:
        timeline = self.timelines[number]
        if timeline.local:
            timed = ~np.isnan(times)
            corrections = self._changes[number].corrections(times[timed] + timeline.origin)
            if corrections is not None:
                times = times.copy()
                times[timed] += corrections
        return times

    def _check_order(
        self, series: int, times: Array, rows: Array, clock: Clock, batch: Batch, *, may_repeat: bool
    ) -> None:
        steps = np.diff(times, prepend=self._latest.get(series, -math.inf))
        if len(times):
            self._latest[series] = times[-1]
        self._entries[series] += int(np.count_nonzero(steps))
        self._repeats[series] += int(np.count_nonzero(steps == 0))
        is_rule = not may_repeat and self._repeats[series] > max(self._entries[series] / 2, FEW_REPEATS)
        if not (wrong := steps <= 0 if is_rule else steps < 0).any():
            return
        at = int(wrong.argmax())
        now, before = (" ".join(batch.cell(column, rows[row]) for column in clock) for row in (at, max(at - 1, 0)))
        if steps[at] == 0:
            fault = f"is repeated: {now}"
            cure = (
                "If the stamps are coarser than the sampling, add the clock column to time, or leave time out "
                f"and give {option('dt')}. If rows of several sensors alternate, choose one with {option('where')}."
            )
        else:
            fault = f"is out of order: {now} follows {before if at else 'a later one'}"
            cure = f"Sort the rows, or choose one run with {option('where')} or {option('rows')}."
            if clock[0].table.goes_on and _runs_backwards(times):
                cure = "A log whose newest row comes first must be loaded whole, with read (--no-stream)."
        raise InputError(
            f"In {clock[0].table.label}, the time at {batch.place(clock[0], rows[at])} {fault}. "
            f"Times must increase, and {np.count_nonzero(wrong)} step(s) do not. {cure}"
        )

    def _check_same(
        self, times: Array, other: Array, number: int, clocks: Sequence[Clock], batch: Batch, rows: Array
    ) -> None:
        scale, shift = conversion(self.timelines[number], self.timeline)
        steps = np.diff(times[~np.isnan(times)])
        if len(steps) and (wrong := np.abs(other * scale + shift - times) > 0.25 * np.median(steps)).any():
            row, column, first = rows[wrong.argmax()], clocks[number][0], clocks[0][0]
            raise InputError(
                f"Columns that stand side by side must share their times, but {batch.place(column, row)} of "
                f"{column.table.label} has {batch.cell(column, row)} where {first.name!r} of {first.table.label} has "
                f"{batch.cell(first, row)}. Put them on one clock with {option('resample')}."
            )


def conversion(source: Timeline, target: Timeline) -> tuple[float, float]:
    """The factor and the shift that take offsets from one axis to another."""
    scale = unit_factor(source.unit, target.unit)
    return scale, source.origin * scale - target.origin


def _runs_backwards(times: Array) -> bool:
    """Whether nearly all steps are back in time. The first rows settle most cases."""
    if (np.diff(times[:20]) > 0).sum() > 10:
        return False
    steps = np.diff(times[~np.isnan(times)])
    return bool(np.count_nonzero(steps < 0) > 4 * np.count_nonzero(steps > 0))
