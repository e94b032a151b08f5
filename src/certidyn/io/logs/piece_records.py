"""The chosen rows of a file's successive pieces, with positions, times and modes that carry on across them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.trajectory import LARGEST_VALUE
from certidyn.io.formats.options import option
from certidyn.io.formats.sources import Log
from certidyn.io.formats.table import QueryTable
from certidyn.io.logs.batch import Batch
from certidyn.io.logs.record import USUAL_MARKERS, ColumnChoice, LogRecord, take_record
from certidyn.io.parsing.dates import DAY
from certidyn.io.parsing.filters import Moment, row_ends, time_offset
from certidyn.io.parsing.numerals import Spelling
from certidyn.io.parsing.selection import as_keys, fold, select
from certidyn.io.parsing.timeline import Timeline, TimeRequest

_PLAIN_TYPES = ("DOUBLE", "FLOAT", "BIGINT", "INTEGER", "SMALLINT", "TINYINT", "UINTEGER", "USMALLINT", "UTINYINT")


def row_span(choice: ColumnChoice) -> tuple[int, float]:
    """The first data row that is asked for, and one past the last."""
    first, last = row_ends((None, None) if choice.rows is None else choice.rows)
    return first or 0, math.inf if last is None else last


def piece_records(tables: Iterable[QueryTable], choice: ColumnChoice, spelling: Spelling) -> Iterator[LogRecord]:
    """One record for each piece. All timelines have the origin of the first."""
    (first, last), before = row_span(choice), 0
    clock, previous = _Clock(), None
    spellings: dict[str, str] = {}
    for table in tables:
        if before >= last and previous is not None:
            return
        log, own = Log(table.label, [table]), choice
        if choice.rows is not None:
            own = replace(own, rows=(max(first - before, 0), None if math.isinf(last) else int(last) - before))
        if choice.time_range is not None and before:
            own = replace(own, time_range=_later_range(log, choice, spelling, before))
        record = (previous and _plain_record(log, own, spelling, previous)) or take_record(log, own, spelling)
        previous = taken(record, slice(0))
        record = replace(record, rows=record.rows + before if before else record.rows)
        before += record.rows_read
        if record.timeline is not None:
            record = replace(record, timeline=clock.carried_on(record, _is_daily(log, choice, spelling)))
        if record.modes is not None and record.modes.dtype.kind == "U":
            labels, index = np.unique(record.modes, return_inverse=True)
            labels = np.array([spellings.setdefault(fold(label), label) for label in labels], dtype=str)
            record = replace(record, modes=labels[index])
        yield record


def taken(record: LogRecord, rows: slice) -> LogRecord:
    """A copy of some rows of a record."""
    return _rebuilt(record, [array[rows].copy() for array in _arrays(record)])


def joined(earlier: LogRecord, later: LogRecord) -> LogRecord:
    later = replace(later, is_bounded=earlier.is_bounded and later.is_bounded)
    return _rebuilt(later, list(map(np.concatenate, zip(_arrays(earlier), _arrays(later), strict=True))))


def _arrays(record: LogRecord) -> list[Array]:
    optional = record.modes, None if record.timeline is None else record.timeline.offsets
    return [record.rows, record.complete, *record.channels, *(array for array in optional if array is not None)]


def _rebuilt(record: LogRecord, arrays: list[Array]) -> LogRecord:
    timeline = record.timeline and replace(record.timeline, offsets=arrays.pop())
    modes = None if record.modes is None else arrays.pop()
    return replace(record, rows=arrays[0], complete=arrays[1], channels=arrays[2:], modes=modes, timeline=timeline)


def _plain_record(log: Log, choice: ColumnChoice, spelling: Spelling, like: LogRecord) -> LogRecord | None:
    """What `take_record` gives for typed numbers with nothing to filter, drop or report; otherwise None."""
    if (
        choice.where
        or spelling.missing
        or any(rule is not None for rule in (choice.mode, choice.rows, choice.time_range))
    ):
        return None
    roles = choice.measured, choice.inputs, choice.disturbances, choice.setpoints
    columns = [column for keys in roles for column in select(log, keys)]
    clocks = select(log, choice.time)
    if len(clocks) > 1 or any(column.type not in _PLAIN_TYPES for column in columns + clocks):
        return None
    arrays = log.tables[0].fetch([f"{column.sql}::DOUBLE" for column in columns + clocks])
    if not len(arrays[0]) or any(map(np.ma.is_masked, arrays)):
        return None
    ends = [end for array in arrays for end in (array.min(), array.max())]
    if not all(abs(end) <= LARGEST_VALUE and end not in USUAL_MARKERS for end in ends):
        return None
    timeline = like.timeline and Timeline(arrays.pop(), unit=like.timeline.unit)
    if timeline and not (timeline.offsets[1:] > timeline.offsets[:-1]).all():
        return None
    size = len(arrays[0])
    rows, complete = np.arange(size), np.ones(size, bool)
    return replace(
        like,
        channels=arrays,
        timeline=timeline,
        rows=rows,
        complete=complete,
        rows_read=size,
        notes=[],
        is_bounded=True,
    )


def _is_daily(log: Log, choice: ColumnChoice, spelling: Spelling) -> bool:
    """Whether the times are those of a clock that starts again at midnight."""
    request = TimeRequest(select(log, choice.time), Batch(), spelling)
    return not (request.numeric or request.dated or request.columns[0].type == "INTERVAL")


def _later_range(log: Log, choice: ColumnChoice, spelling: Spelling, before: int) -> Sequence[Moment]:
    """The time range as it applies to a piece that has `before` rows above it."""
    assert choice.time_range is not None
    if not as_keys(choice.time):
        axis = Timeline(np.empty(0), origin=before * (choice.dt or 1))
        return [None if end is None else time_offset(end, axis) for end in choice.time_range]
    if not _is_daily(log, choice, spelling):
        return choice.time_range
    raise InputError(
        "time_range holds clock times without a date, which a streamed log may pass many times. Add the date "
        f"column to {option('time')}, or choose the part of {log.label} with {option('rows')}."
    )


class _Clock:
    """Puts each piece's times on the axis of the first, and refuses a step back between pieces."""

    def __init__(self) -> None:
        self.origin: float | None = None
        self.latest = -math.inf

    def carried_on(self, record: LogRecord, is_daily: bool) -> Timeline:
        assert record.timeline is not None
        timeline, timed = record.timeline, ~np.isnan(record.timeline.offsets)
        if not timed.any():
            return replace(timeline, origin=self.origin or 0.0)
        if self.origin is None:
            self.origin = timeline.origin
        first, last = int(timed.argmax()), len(timed) - 1 - int(timed[::-1].argmax())
        shift = timeline.origin - self.origin
        if is_daily and math.isfinite(self.latest):
            shift += DAY * math.ceil((self.latest - timeline.offsets[first] - shift) / DAY - 0.5)
        times = timeline.offsets + shift if shift else timeline.offsets
        if times[first] <= self.latest:
            fault = "is repeated" if times[first] == self.latest else "is out of order"
            order = f" If the month comes before the day, give {option('date_order', 'mdy')}." * timeline.dated
            raise InputError(
                f"In {record.label}, the time at data row {record.rows[first]} (counting from 0) {fault}. Times must "
                f"increase. Sort the rows, or choose one run with {option('where')} or {option('rows')}.{order}"
            )
        self.latest = times[last]
        return replace(timeline, offsets=times, origin=self.origin)
