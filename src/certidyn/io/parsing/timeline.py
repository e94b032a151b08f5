"""Read the time of each row from one column, or from a date column and a clock column."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.io.formats.table import Column
from certidyn.io.logs.batch import Batch
from certidyn.io.parsing import dates
from certidyn.io.parsing.numerals import Spelling, as_numbers, holds_numbers, number_sql

_UNITS = {
    "s": "s|secs?|seconds?",
    "ms": "ms|msecs?|millis|milliseconds?",
    "us": "[uµμ]s|usecs?|micros|microseconds?",
    "ns": "ns|nanoseconds?",
    "min": "mins?|minutes?",
    "h": "h|hrs?|hours?",
    "d": "d|days?",
}


@dataclass(frozen=True)
class Timeline:
    """Row k is at `origin + offsets[k]`, which keeps fine steps exact on a large clock. NaN is missing."""

    offsets: Array
    origin: float = 0.0
    unit: str = ""
    dated: bool = False
    notes: list[str] = field(default_factory=list)


class TimeRequest:
    """Asks a batch for the time columns, and builds the timeline once the batch has run."""

    def __init__(self, columns: Sequence[Column], batch: Batch, spelling: Spelling) -> None:
        if len(columns) > 2:
            raise InputError(f"time names {len(columns)} columns; it takes one, or a date and a clock time.")
        self.columns, self.batch, self.spelling = columns, batch, spelling
        self.numeric = not dates.is_typed(columns[0]) and holds_numbers(columns[0], spelling)
        if len(columns) == 2:
            if any(holds_numbers(column, spelling) and any(column.sample) for column in columns):
                raise InputError(
                    f"time names {columns[0].name!r} and {columns[1].name!r}, which must be a date and a "
                    "clock time, but one holds plain numbers. Give a numeric time column alone."
                )
            self.columns = sorted(columns, key=lambda column: not dates.holds_dates(column))
        self.dated = not self.numeric and dates.holds_dates(self.columns[0])
        self.requests = [self._ask(column, column is self.columns[0]) for column in self.columns]

    def _ask(self, column: Column, first: bool) -> tuple[dict[str, str], float]:
        rate = 1e6
        if self.numeric:
            readings = {"": number_sql(column, self.spelling)}
        elif dates.is_typed(column):
            sql, rate = dates.typed_sql(column)
            readings = {"": sql}
        elif first and self.dated:
            orders = dates.possible_orders(column, self.spelling)
            readings = {order: dates.date_sql(column, order, self.spelling) for order in orders}
        else:
            readings = {"": dates.clock_sql(column, self.spelling)}
        for sql in readings.values():
            self.batch.ask(column, sql)
        return readings, rate

    def timeline(self, *, exact_dates: bool = False) -> Timeline:
        """The times. `exact_dates` refuses dates whose day and month could be swapped."""
        column, (readings, rate) = self.columns[0], self.requests[0]
        if self.numeric:
            values = as_numbers(self.batch.checked(column, readings[""], "a number"), self.spelling)
            unit = _unit(column)
            if not unit and _are_serial_dates(values):
                note = (
                    f"{column.table.label}: column {column.name!r} looks like spreadsheet dates, which "
                    "count days. Its numbers were used as they stand; format it as dates to work in "
                    "seconds."
                )
                return Timeline(values, notes=[note])
            return Timeline(values, unit=unit)
        clock = None
        if len(self.columns) == 2:
            sql, clock_rate = self.requests[1]
            clock, shift = _seconds(self.batch.checked(self.columns[1], sql[""], "a clock time"), clock_rate)
            clock += shift
        fetched = {order: self.batch.get(column, sql) for order, sql in readings.items()}
        order, notes = dates.choose_order(fetched, column, clock, exact=exact_dates)
        needed = "a date or a time, such as 2024-03-31 14:05:00"
        offsets, origin = _seconds(self.batch.checked(column, readings[order], needed), rate)
        if clock is not None:
            offsets += clock
        elif not self.dated and column.type != "INTERVAL":
            notes += _pass_midnight(offsets, column)
        return Timeline(offsets, origin, "s", self.dated, notes)


def _seconds(fetched: Array, rate: float) -> tuple[Array, float]:
    ticks = np.ma.filled(fetched, dates.ABSENT)
    present = ticks != dates.ABSENT
    origin = int(ticks[present.argmax()]) if present.any() else 0
    return np.where(present, (ticks - origin) / rate, np.nan), origin / rate


def _pass_midnight(offsets: Array, column: Column) -> list[str]:
    """Add a day wherever a clock without a date falls back by more than half a day."""
    present = np.flatnonzero(~np.isnan(offsets))
    days = np.cumsum(np.diff(offsets[present]) < -dates.DAY / 2)
    offsets[present[1:]] += dates.DAY * days
    notes = []
    if days.any():
        notes.append(f"{column.table.label}: the clock passes midnight {days[-1]} time(s).")
    if any(re.fullmatch(r"\d+:\d\d", cell) for cell in column.sample):
        notes.append(f"{column.table.label}: times in column {column.name!r} were read as hours:minutes.")
    return notes


def _are_serial_dates(values: Array) -> bool:
    """Whether the first times lie between 1995 and 2050 as day numbers, and step by a fraction of a day."""
    return len(values) > 1 and 34_700 < values[0] < values[1] < min(values[0] + 0.1, 54_800)


def _unit(column: Column) -> str:
    """The unit in a name such as "Time (sec)" or "t_ms", in the row of units, or in the cells."""
    below = column.table.units[column.index : column.index + 1]
    for text in (column.name if len(column.name) > 1 else "", *below, *column.sample[:1]):
        for unit, spellings in _UNITS.items():
            if re.search(rf"(^|[\d_ /(\[])({spellings}) *[)\]]?$", text, re.IGNORECASE):
                return unit
    return ""
