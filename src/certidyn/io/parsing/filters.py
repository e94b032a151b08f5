"""Choose rows by position, by time or by a comparison. Conditions are parsed, never evaluated as code."""

import datetime
import numbers
import operator
import re
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from certidyn.data.arrays import Array, as_count
from certidyn.data.errors import InputError
from certidyn.io.formats.sources import Log
from certidyn.io.logs.batch import Batch
from certidyn.io.parsing.numerals import Spelling, as_numbers, holds_numbers, label_sql, number_sql, to_number
from certidyn.io.parsing.selection import fold, select_one
from certidyn.io.parsing.timeline import Timeline

Moment: TypeAlias = float | str | datetime.date | np.datetime64 | None

_COMPARISONS = {
    "==": operator.eq,
    "=": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
}
_CONDITION = re.compile(r"""\s*("[^"]+"|'[^']+'|.+?)\s*(==|!=|<=|>=|=|<|>)\s*(\S.*?)\s*""")


class Condition:
    """A comparison of a column with a number or a label, such as "valve > 0" or "phase == heating"."""

    def __init__(self, text: str, log: Log, batch: Batch, spelling: Spelling) -> None:
        match = _CONDITION.fullmatch(text) if isinstance(text, str) else None
        if match is None:
            raise InputError(f"where is {text!r}; it must be COLUMN OP VALUE, with OP one of == != < <= > >=.")
        name, self.sign, self.value = (part.strip("\"'") for part in match.groups())
        self.column, self.batch, self.spelling = select_one(log, name, "where"), batch, spelling
        self.numeric = holds_numbers(self.column, spelling) and any(self.column.sample)
        self.number = to_number({"true": "1", "false": "0"}.get(self.value.lower(), self.value))
        ordered = self.sign not in ("==", "=", "!=")
        if (self.numeric or ordered) and self.number is None:
            raise InputError(
                f"The condition {text!r} needs a number where it has {self.value!r}. Give one comparison per "
                "condition, and repeat the option to combine them."
            )
        truth = {cell.lower() for cell in self.column.sample} <= {"true", "false", ""}
        self.numeric = self.number is not None and (self.numeric or ordered or truth)
        self.sql = batch.ask(self.column, (number_sql if self.numeric else label_sql)(self.column, spelling))

    def holds(self) -> Array:
        """Where the condition is true. It is false where the value is missing."""
        compare: Any = _COMPARISONS[self.sign]
        if self.numeric:
            fetched = self.batch.checked(self.column, self.sql, "a number")
            values = as_numbers(fetched, self.spelling)
            # A spoilt cell stays in, so that it is reported.
            return compare(values, self.number) & ~np.isnan(values) | np.ma.getmaskarray(fetched)
        labels = self.batch.get(self.column, self.sql)
        verdicts = {label: bool(label) and compare(fold(label), fold(self.value)) for label in set(labels)}
        return np.fromiter(map(verdicts.__getitem__, labels), bool, len(labels))


def in_rows(rows: Sequence[int | None] | slice | None, size: int) -> Array:
    """The rows from the first up to, but not including, the last, counted from 0."""
    chosen = np.full(size, rows is None)
    if rows is not None:
        chosen[slice(*row_ends(rows))] = True
    return chosen


def row_ends(rows: Sequence[int | None] | slice) -> list[int | None]:
    """The two ends of `rows`, checked."""
    ends = (rows.start, rows.stop) if isinstance(rows, slice) and rows.step is None else rows
    return [None if end is None else as_count(end, "Each end of rows") for end in _pair(ends, "rows")]


def in_time_range(time_range: Sequence[Moment], timeline: Timeline) -> Array:
    """The rows from the first time to the last, both included, and those whose time is missing."""
    first, last = (None if end is None else time_offset(end, timeline) for end in _pair(time_range, "time_range"))
    times = timeline.offsets
    slack = 4 * np.spacing(np.fmax.reduce(np.abs(times), initial=0) + abs(timeline.origin))
    early = np.zeros(len(times), bool) if first is None else times < first - slack
    late = np.zeros(len(times), bool) if last is None else times > last + slack
    known = np.flatnonzero(~early & ~late & ~np.isnan(times))
    chosen = ~early & ~late
    chosen[: known[0] if len(known) and first is not None else 0] = False
    chosen[known[-1] + 1 if len(known) and last is not None else len(times) :] = False
    return chosen


def _pair(value: Any, name: str) -> Sequence[Any]:
    if not isinstance(value, tuple | list | np.ndarray) or len(value) != 2:
        raise InputError(f"{name} is {value!r}; it must be a pair (first, last), with None for an open end.")
    return list(value)


def time_offset(end: Any, timeline: Timeline) -> float:
    number = float(end) if isinstance(end, numbers.Real) else to_number(end) if isinstance(end, str) else None
    if number is not None and not np.isnan(number):
        return number - timeline.origin
    try:
        if timeline.dated:
            moment = datetime.datetime.fromisoformat(str(end).strip())
            return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp() - timeline.origin
        clock = datetime.time.fromisoformat(str(end).strip())
        return 3600 * clock.hour + 60 * clock.minute + clock.second + clock.microsecond / 1e6 - timeline.origin
    except ValueError:
        needed = "a date such as 2024-03-31 14:05" if timeline.dated else "a value on the log's own time axis"
        raise InputError(f"time_range holds {end!r}; each end must be {needed}.") from None
