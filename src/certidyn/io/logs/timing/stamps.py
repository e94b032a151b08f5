"""Make the time stamps of a group's rows increase, or refuse them."""

import math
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


class Stamps:
    """The times of a group through all pieces. They may run backwards, pass midnight or follow summer time.

    `changes` are the changes of clocks that the groups of the log have found. `before` is the last time above the
    current piece.
    """

    def __init__(self, request: Request, clocks: int, changes: dict[float, int]) -> None:
        self.timelines = [
            Timeline(request.spelling, exact_dates=request.time_range is not None) for _ in range(max(clocks, 1))
        ]
        self.timeline, self.resamples = self.timelines[0], request.resample
        self.is_reversed, self.before = False, math.nan
        self.holes: list[tuple[str, int]] = []
        self._changes = [ClockChanges(changes) for _ in self.timelines]
        self._offsets: list[Array] = []
        self._latest: dict[int, float] = {}  # for each series of times that must increase
        self._first = self._last = math.nan
        self._repeats = 0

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
            return self._offsets[0]

        return times

    def checked(
        self, clocks: Sequence[Clock], batch: Batch, used: Array, absences: Sequence[Array | None]
    ) -> tuple[Array, Array | None]:
        """The times of the rows in use, and where they are missing, if anywhere.

        They must increase along each channel, apart from the rows in which it is absent.
        """
        take = slice(None) if used.all() else used
        times, *others = (self._without_changes(number, one[take]) for number, one in enumerate(self._offsets))
        self._offsets = [self._offsets[0][-1000:].copy()]
        latest = max(self._latest.values(), default=-math.inf)
        untimed = None
        if len(times) and times[0] > latest and (times[1:] > times[:-1]).all():
            self._note_latest(times, absences)
        elif len(times):
            if self.resamples and clocks[0][0] == clocks[0][0].table.clock:
                times = self._without_repeats(times, latest)
            untimed = np.isnan(times)
            self.holes = [(clocks[0][0].name, sum(count for _, count in self.holes) + int(untimed.sum()))]
            for series, absent in enumerate(absences or [None]):
                present = np.flatnonzero(~untimed if absent is None else ~untimed & ~absent)
                self._check_order(series, times[present], np.flatnonzero(used)[present], clocks[0], batch)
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
        if self._repeats:
            notes.append(f"{label}: dropped {self._repeats} reading(s) that repeat a time stamp.")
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

    def _note_latest(self, times: Array, absences: Sequence[Array | None]) -> None:
        for series, absent in enumerate(absences or [None]):
            if len(own := times if absent is None else times[~absent]):
                self._latest[series] = own[-1]

    def _without_repeats(self, times: Array, latest: float) -> Array:
        """A recorder may stamp two messages alike, which its user cannot mend. The later one loses its time."""
        repeated = np.diff(times, prepend=latest) == 0
        self._repeats += int(repeated.sum())
        return np.where(repeated, np.nan, times)

    def _check_order(self, series: int, times: Array, rows: Array, clock: Clock, batch: Batch) -> None:
        steps = np.diff(times, prepend=self._latest.get(series, -math.inf))
        if len(times):
            self._latest[series] = times[-1]
        if not (wrong := steps <= 0).any():
            return
        at = int(wrong.argmax())
        now, before = (" ".join(batch.cell(column, rows[row]) for column in clock) for row in (at, max(at - 1, 0)))
        if steps[at] == 0:
            fault = f"is repeated: {now}"
            cure = (
                "If the stamps are coarser than the sampling, add the clock column to time, or leave time out "
                f"and give {option('dt')}. Otherwise remove the repeated rows."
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
