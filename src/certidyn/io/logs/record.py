"""Take the chosen rows of columns that line up out of a log's successive pieces, as arrays."""

import math
from collections.abc import Callable, Iterable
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
    """Successive rows in use. `rows` holds their positions, and `left_out` how many a filter took out above each.

    In a log without a clock, the `times` count the rows in steps of `dt`.
    """

    rows: Array
    left_out: Array
    times: Array
    channels: list[Array]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice | Array) -> "Record":
        return Record(self.rows[rows], self.left_out[rows], self.times[rows], [one[rows] for one in self.channels])


NO_ROWS = Record(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0), [])
Piece = list[Record]  # the same part of a log, for each group of columns


def joined(records: Iterable[Record]) -> Record:
    filled = list(filter(None, records))
    if len(filled) < 2:
        return filled[0] if filled else NO_ROWS
    rows, left_out, times, *channels = map(
        np.concatenate, zip(*((one.rows, one.left_out, one.times, *one.channels) for one in filled), strict=True)
    )
    return Record(rows, left_out, times, channels)


class Recorder:
    """Makes a record of each piece of a group, and counts what it leaves out.

    The first `measured` of its `channels` are measurements. A group without any keeps all its rows, since a value may
    be held for long; its conditions become one more channel, which is 1 where they hold and 0 elsewhere.
    """

    def __init__(self, label: str, request: Request, channels: list[Channel], measured: int, stamps: Stamps) -> None:
        self.label, self.request, self.channels, self.measured, self.stamps = label, request, channels, measured, stamps
        self.rows_read = self.filtered = 0
        self._rows = self._left_out = self._skipped_lines = 0  # as the notes count them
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
        clocks = [one.table for clock in group.clocks for one in clock if one == one.table.clock]
        self._table_notes |= dict.fromkeys(table.clock_note for table in clocks if table.clock_note)
        times = read_times(not self.rows_read and not batch.tables[0].goes_on)
        rows = np.arange(self.rows_read, self.rows_read + batch.size)[:: -1 if self.stamps.is_reversed else 1]
        times = rows * (request.dt or 1.0) if times is None else times
        holds = self._holds(tests, batch.size)
        asked = self._asked(rows, times) & holds if self.measured else np.ones(batch.size, bool)
        filled = np.ones(batch.size, bool) if batch.blank is None else ~batch.blank
        used = asked & filled if group.clocks else asked  # times show whether an empty row stands for a sample
        take = slice(None) if used.all() else used
        fetched = [cell() for cell in cells]
        batch.check(used)
        if request.resample and self.measured:
            for place in range(self.measured, len(fetched)):
                fetched[place] = self._with_skipped(place, self.channels[place].numbers(fetched[place]), used)
        channels = [channel.take(array[take]) for channel, array in zip(self.channels, fetched, strict=True)]
        if tests and not self.measured:
            channels.append(holds[take].astype(float))
        untimed = None
        if group.clocks:
            series = channels if request.resample else []
            times, untimed = self.stamps.checked(group.clocks, batch, used, series, self.measured)
        else:
            times = times[take]
        left_out = np.broadcast_to(self.filtered, batch.size)
        if not asked.all():
            left_out = left_out + np.cumsum(~asked & filled if group.clocks else ~asked)
            self.filtered = int(left_out[-1])
        self._count(batch, rows, ~asked & filled, filled)
        record = Record(rows[take], left_out[take], times, channels)
        return record if untimed is None else record[~untimed]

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

    def _asked(self, rows: Array, times: Array) -> Array:
        request, (first, last) = self.request, self.request.rows
        asked = (rows >= first) & (rows < last) if first or last < math.inf else np.ones(len(rows), bool)
        if request.time_range is not None:
            asked &= in_time_range(request.time_range, times, self.stamps.timeline, self.stamps.before)
        if request.exclude:
            asked &= ~in_time_range(request.exclude, times, self.stamps.timeline, self.stamps.before)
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

    def _count(self, batch: Batch, rows: Array, left_out: Array, filled: Array) -> None:
        """Count nothing past the last row that is asked for, since a stream is not read any further."""
        last = self.request.rows[1]
        counted = slice(None) if self.rows_read + batch.size <= last else rows < last
        self._skipped_lines += sum(int(np.count_nonzero(above + self.rows_read < last)) for above in batch.ignored)
        self._rows += int(np.count_nonzero(filled[counted]))
        self._left_out += int(np.count_nonzero(left_out[counted]))
        self.rows_read += batch.size
        for table in batch.tables:
            self._table_notes |= dict.fromkeys(table.notes + (table.end_notes if self.rows_read < last else []))

    def notes(self) -> list[str]:
        """What was left out so far."""
        label = self.label
        notes: list[str] = list(as_notes(self._table_notes, "file"))
        if self._skipped_lines:
            text = f"skipped {self._skipped_lines} line(s) that are empty, comments, totals or a repeated header"
            notes.append(Note("skipped lines", f"{label}: {text}."))
        notes += self.stamps.notes(label)
        if self._left_out:
            notes.append(Note("left out", f"{label}: left out {self._left_out} of {self._rows} rows as asked."))
        if self.rows_read >= self.request.rows[1]:
            notes.append(Note("left out", f"{label}: stopped before data row {self.request.rows[1]} as asked."))
        return notes + [note for channel in self.channels for note in channel.notes()]
