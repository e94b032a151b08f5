"""Take the chosen rows of columns that line up out of a log's successive pieces, as arrays."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.notes import Note, as_notes
from certidyn.io.logs.channels import Channel
from certidyn.io.logs.choice import Group
from certidyn.io.logs.request import Request
from certidyn.io.logs.timing.stamps import Stamps
from certidyn.io.parsing.batch import Batch
from certidyn.io.parsing.filters import carried_forward, in_time_range


@dataclass(frozen=True)
class Record:
    """Successive rows in use. `rows` holds their positions, and `incomplete` marks those with a hole, if any has."""

    rows: Array
    times: Array | None
    channels: list[Array]
    incomplete: Array | None


def joined(records: Sequence[Record]) -> Record:
    if len(records) == 1:
        return records[0]
    holes = [np.zeros(len(one.rows), bool) if one.incomplete is None else one.incomplete for one in records]
    return Record(
        np.concatenate([record.rows for record in records]),
        None if records[0].times is None else np.concatenate([record.times for record in records]),
        [np.concatenate(parts) for parts in zip(*(record.channels for record in records), strict=True)],
        np.concatenate(holes),
    )


class Recorder:
    """Makes a record of each piece of a group, and counts what it leaves out.

    The first `measured` of its `channels` are measurements. A group without any keeps all its rows, since a value may
    be held for long; its conditions become one more channel, which is missing wherever they fail.
    """

    def __init__(self, label: str, request: Request, channels: list[Channel], measured: int, stamps: Stamps) -> None:
        self.label, self.request, self.channels, self.measured, self.stamps = label, request, channels, measured, stamps
        self.rows_read = 0
        self._counts = dict.fromkeys(("lines", "rows", "left out", "kept", "incomplete"), 0)
        self._blank_end = self._blank_end_kept = 0  # empty rows that count only if data follows
        self._table_notes: dict[str, None] = {}
        self._verdicts: dict[int, float] = {}  # the last one of each condition
        self._skipped: dict[int, float] = {}  # the last value of each held channel, if its row was left out

    def take(self, group: Group) -> Record:
        request, batch = self.request, Batch()
        columns = group.channels.values()
        cells = [channel.ask(column, batch) for channel, column in zip(self.channels, columns, strict=True)]
        tests = [condition.ask(column, batch, request.spelling) for condition, column in group.conditions]
        read_times = self.stamps.ask(group.clocks, batch)
        batch.run()
        times = read_times(not self.rows_read and not batch.goes_on)
        rows = np.arange(self.rows_read, self.rows_read + batch.size)[:: -1 if self.stamps.is_reversed else 1]
        holds = self._holds(tests, batch.size)
        asked = self._asked(rows, times) & holds if self.measured else np.ones(batch.size, bool)
        # Where there are times, they show whether an empty row stands for a missing sample.
        used = asked if times is None or batch.blank is None else asked & ~batch.blank
        take = slice(None) if used.all() else used
        fetched = [cell() for cell in cells]
        batch.check(used)
        if request.resample and self.measured:
            for place in range(self.measured, len(fetched)):
                fetched[place] = self._with_skipped(place, self.channels[place].numbers(fetched[place]), used)
        taken = [channel.take(array[take]) for channel, array in zip(self.channels, fetched, strict=True)]
        channels, holes = [values for values, _ in taken], [absent for _, absent in taken]
        if tests and not self.measured:
            channels.append(np.where(holds[take], 0.0, np.nan))
        untimed = None
        if times is not None:
            times, untimed = self.stamps.checked(group.clocks, batch, used, holes if request.resample else [None])
        needed = [hole for hole in (*holes[self.measured * request.keeps_unmeasured :], untimed) if hole is not None]
        incomplete = np.logical_or.reduce(needed) if needed else None
        self._count(batch, rows, asked, used, incomplete)
        return Record(rows[take], times, channels, incomplete)

    def _holds(self, tests: list[Callable[[], Array]], size: int) -> Array:
        """Where all conditions are met. With resampling, a column that has no value in a row keeps its last."""
        holds = np.ones(size, bool)
        for number, test in enumerate(tests):
            verdicts = test()
            if self.request.resample and size:
                verdicts = carried_forward(verdicts, self._verdicts.get(number, math.nan))
                self._verdicts[number] = verdicts[-1]
            holds &= verdicts == 1
        return holds

    def _asked(self, rows: Array, times: Array | None) -> Array:
        request, (first, last) = self.request, self.request.rows
        asked = (rows >= first) & (rows < last) if first or last < math.inf else np.ones(len(rows), bool)
        if request.time_range is not None:
            times = rows * (request.dt or 1.0) if times is None else times
            asked &= in_time_range(request.time_range, times, self.stamps.timeline, self.stamps.before)
        return asked

    def _with_skipped(self, place: int, values: Array, used: Array) -> Array:
        """A held channel, with its last change in rows that are left out moved to the next row in use."""
        before, present = self._skipped.get(place, math.nan), ~np.isnan(values)
        if not len(values) or (used.all() and math.isnan(before)):
            return values
        # Infinity stands for a row in use, after which nothing waits.
        waiting = carried_forward(np.where(used, np.inf, values), before)
        self._skipped[place] = waiting[-1] if waiting[-1] < np.inf else math.nan
        waiting = np.append(before, waiting[:-1])
        return np.where(used & ~present & (waiting < np.inf), waiting, values)

    def _count(self, batch: Batch, rows: Array, asked: Array, used: Array, incomplete: Array | None) -> None:
        """Count nothing past the last row that is asked for, since a stream is not read any further."""
        last, counts = self.request.rows[1], self._counts
        size = int(np.clip(last - self.rows_read, 0, batch.size))
        counted = slice(None) if size == batch.size else rows < last
        blank = np.zeros(size, bool) if batch.blank is None else batch.blank[counted]
        if size and not blank.all():
            self._blank_end = self._blank_end_kept = 0
        if end := 0 if not size else size if blank.all() else int(blank[::-1].argmin()):
            self._blank_end += end
            self._blank_end_kept += int(np.count_nonzero(used[counted][-end:]))
        counts["lines"] += sum(int(np.count_nonzero(above + self.rows_read < last)) for above in batch.ignored)
        counts["rows"] += size
        counts["left out"] += size - int(np.count_nonzero(asked[counted] | blank))
        counts["kept"] += int(np.count_nonzero(used))
        counts["incomplete"] += 0 if incomplete is None else int(np.count_nonzero(incomplete))
        self.rows_read += batch.size
        self._table_notes |= dict.fromkeys(batch.notes)

    def notes(self, *, with_holes: bool) -> list[str]:
        """What was left out so far. Empty cells are no holes in columns that have their own clocks."""
        label, counts, spare = self.label, self._counts, self._blank_end_kept
        has_stopped = self.rows_read >= self.request.rows[1]
        notes: list[str] = [
            n for n in as_notes(self._table_notes, "file") if not (has_stopped and n.code == "cut line")
        ]
        if counts["lines"]:
            text = f"skipped {counts['lines']} line(s) that are empty, comments, totals or a repeated header"
            notes.append(Note("skipped lines", f"{label}: {text}."))
        notes += self.stamps.notes(label)
        if counts["left out"]:
            text = f"left out {counts['left out']} of {counts['rows'] - self._blank_end} rows as asked"
            notes.append(Note("left out", f"{label}: {text}."))
        if has_stopped:
            notes.append(Note("left out", f"{label}: stopped before data row {self.request.rows[1]} as asked."))
        if with_holes and counts["incomplete"] > spare:
            holes = [(channel.name, channel.missing - spare) for channel in self.channels] + self.stamps.holes
            listed = ", ".join(f"{count} in {name!r}" for name, count in holes if count > 0)
            text = f"dropped {counts['incomplete'] - spare} of {counts['kept'] - spare} rows with missing values"
            notes.append(Note("missing values", f"{label}: {text} ({listed})."))
        return notes + [note for channel in self.channels for note in channel.notes()]
