"""Choose rows by position, by time or by a comparison. Conditions are parsed, never evaluated as code."""

import datetime
import math
import numbers
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from certidyn.data.arrays import Array, as_count
from certidyn.data.errors import InputError
from certidyn.io.formats.table import Column
from certidyn.io.parsing.batch import Batch
from certidyn.io.parsing.numerals import Spelling, as_numbers, holds_numbers, label_sql, number_sql, to_number
from certidyn.io.parsing.selection import fold
from certidyn.io.parsing.timeline import Timeline

Moment: TypeAlias = float | str | datetime.date | np.datetime64 | None

_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "=": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
}
_SEQUENCES = tuple, list, np.ndarray
_CONDITION = re.compile(r"""\s*("[^"]+"|'[^']+'|.+?)\s*(==|!=|<=|>=|=|<|>)\s*(\S.*?)\s*""")


class Condition:
    """A comparison of a column with a number or a label, such as "valve > 0" or "phase == heating"."""

    def __init__(self, text: str) -> None:
        match = _CONDITION.fullmatch(text) if isinstance(text, str) else None
        if match is None:
            raise InputError(f"where is {text!r}; it must be COLUMN OP VALUE, with OP one of == != < <= > >=.")
        self.text = text
        self.name, self.sign, self.value = (part.strip("\"'") for part in match.groups())
        self.number = to_number({"true": "1", "false": "0"}.get(self.value.lower(), self.value))

    def ask(self, column: Column, batch: Batch, spelling: Spelling) -> Callable[[], Array]:
        """Ask for the column, and return what gives 1 where the condition holds, 0 where not, and NaN for no value."""
        is_numeric = holds_numbers(column, spelling) and any(column.sample)
        is_ordered = self.sign not in ("==", "=", "!=")
        if (is_numeric or is_ordered) and self.number is None:
            raise InputError(
                f"The condition {self.text!r} needs a number where it has {self.value!r}. Give one comparison per "
                "condition, and repeat the option to combine them."
            )
        is_truth = {cell.lower() for cell in column.sample} <= {"true", "false", ""}
        if self.number is not None and (is_numeric or is_ordered or is_truth):
            cells = batch.ask(column, number_sql(column, spelling), "a number")
            return lambda: self._of_numbers(cells(), spelling)
        labels = batch.ask(column, label_sql(column, spelling))
        return lambda: self._of_labels(labels())

    def _of_numbers(self, fetched: Array, spelling: Spelling) -> Array:
        values = as_numbers(fetched, spelling)
        verdicts = np.where(np.isnan(values), np.nan, _COMPARISONS[self.sign](values, self.number))
        verdicts[np.ma.getmaskarray(fetched)] = 1  # a spoilt cell stays in, so that it is reported
        return verdicts

    def _of_labels(self, labels: Array) -> Array:
        compare = _COMPARISONS[self.sign]
        verdicts = {label: compare(fold(label), fold(self.value)) if label else np.nan for label in set(labels)}
        return np.fromiter(map(verdicts.__getitem__, labels), float, len(labels))


def row_span(rows: Sequence[int | None] | slice | None) -> tuple[int, float]:
    """The first data row that is asked for, and one past the last."""
    if rows is None:
        return 0, math.inf
    first, last = _pair((rows.start, rows.stop) if isinstance(rows, slice) and rows.step is None else rows, "rows")
    name = "Each end of rows"
    return 0 if first is None else as_count(first, name), math.inf if last is None else as_count(last, name)


def time_ranges(given: Any, name: str) -> list[Sequence[Moment]]:
    """One pair of times or several, as a list of pairs."""
    is_several = isinstance(given, _SEQUENCES) and len(given) and all(isinstance(one, _SEQUENCES) for one in given)
    return [_pair(one, name) for one in (given if is_several else [given])]


def in_time_range(ranges: Sequence[Sequence[Moment]], times: Array, timeline: Timeline, before: float) -> Array:
    """The rows within any of the ranges, with both ends. A row without a time goes with the one `before` it."""
    times = carried_forward(times, before)
    slack = 4 * np.spacing(np.abs(times) + abs(timeline.origin))
    chosen = np.zeros(len(times), bool)
    for first, last in ranges:
        start = -math.inf if first is None else _offset(first, timeline)
        end = math.inf if last is None else _offset(last, timeline)
        if end < start:
            raise InputError(f"The time range from {first} to {last} ends before it begins. Swap its ends.")
        chosen |= (first is None or times >= start - slack) & ~(times > end + slack)
    return chosen


def carried_forward(values: Array, before: float) -> Array:
    """The values, with each NaN replaced by the last one that was present."""
    absent = np.isnan(values)
    if not absent.any():
        return values
    return np.append(before, values)[np.maximum.accumulate(np.where(absent, 0, np.arange(1, len(values) + 1)))]


def _pair(value: Any, name: str) -> Sequence[Any]:
    if not isinstance(value, _SEQUENCES) or len(value) != 2:
        raise InputError(f"{name} is {value!r}; it must be a pair (first, last), with None for an open end.")
    return list(value)


def _offset(end: Any, timeline: Timeline) -> float:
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
        raise InputError(f"A time range holds {end!r}; each end must be {needed}.") from None
