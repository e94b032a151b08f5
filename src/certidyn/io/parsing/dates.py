"""Read dates and clock times as seconds."""

import re

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.io.formats.options import option
from certidyn.io.formats.table import Column, literal
from certidyn.io.parsing.cells import CLOCK, DATE, DATE_TIME, is_missing
from certidyn.io.parsing.numerals import Spelling, trimmed

DAY = 86_400
ABSENT = -(2**62)  # the tick count that stands for a missing time; NULL stands for a cell that is not a time
_EXCEL_EPOCH = "^1899-12-3[01] "  # a spreadsheet stores a clock time as a moment on its day zero
_MONTH_NAMES = ["%d %b %y", "%d %b %Y", "%b %d %y", "%b %d %Y", "%Y %b %d"]
_FORMATS = {
    "dmy": ["%d %m %y", "%d %m %Y", "%Y %m %d"],
    "mdy": ["%m %d %y", "%m %d %Y", "%Y %m %d"],
    "ymd": ["%y %m %d", "%Y %m %d"],
}
_PARTS = "['hour', 'minute', 'minute2', 'second', 'half', 'sign', 'zone_hour', 'zone_minute']"


def is_typed(column: Column) -> bool:
    return re.match("DATE|TIME|INTERVAL", column.type) is not None


def holds_dates(column: Column) -> bool:
    """Whether most of the first cells start with a date."""
    cells = [cell for cell in column.sample if not is_missing(cell) and not re.match(_EXCEL_EPOCH, cell)]
    dated = [cell for cell in cells if re.match(DATE, cell, re.IGNORECASE)]
    dotted_clock = any(re.fullmatch(r"\d\d?\.(00\.\d\d|[3-5]\d\.\d\d)", cell) for cell in dated)
    return 2 * len(dated) > len(cells) and not dotted_clock


def typed_sql(column: Column) -> tuple[str, float]:
    """SQL for a column of a date or time type as whole ticks, and the ticks per second."""
    if column.type == "TIMESTAMP_NS":
        return f"coalesce(epoch_ns({column.sql}), {ABSENT})", 1e9
    return f"coalesce(epoch_us({column.sql}), {ABSENT})", 1e6


def possible_orders(column: Column, spelling: Spelling) -> list[str]:
    """The orders of day, month and year to try. A two-digit year comes first only when declared."""
    if spelling.date_order is not None:
        return [spelling.date_order]
    doubtful = any(re.search(r"(^| )\d\d?[-/.]\d\d?[-/.]\d", cell) for cell in column.sample)
    return ["dmy", "mdy"] if doubtful else ["ymd"]


def date_sql(column: Column, order: str, spelling: Spelling) -> str:
    """SQL for a text column of dates, with or without a clock time, as microseconds since 1970 in UTC."""
    text = f"lower({trimmed(column)})"
    day = f"regexp_replace(regexp_extract({text}, {literal('^' + DATE)}, 1), '[-/., ]+', ' ', 'g')"
    day = rf"regexp_replace({day}, '([a-z]{{3}})[a-z]+', '\1')"
    clock = f"regexp_replace({text}, {literal(f'^{DATE}[t_, ]*')}, '')"
    general = (
        f"CASE WHEN {spelling.is_marker(text)} THEN {ABSENT} "
        f"WHEN regexp_full_match({text}, {literal(DATE_TIME)}) "
        f"THEN epoch_us(try_strptime({day}, {_FORMATS[order] + _MONTH_NAMES})) "
        f"+ CASE WHEN {clock} = '' THEN 0 ELSE {_clock(clock)} END END"
    )
    iso = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?Z?"
    return (
        f"CASE WHEN regexp_full_match({column.sql}::VARCHAR, '{iso}') "
        f"THEN epoch_us(try_cast({column.sql}::VARCHAR AS TIMESTAMP)) ELSE {general} END"
    )


def clock_sql(column: Column, spelling: Spelling) -> str:
    """SQL for a text column of clock times as microseconds since midnight."""
    text = f"regexp_replace(lower({trimmed(column)}), '{_EXCEL_EPOCH}', '')"
    return f"CASE WHEN {spelling.is_marker(text)} THEN {ABSENT} ELSE {_clock(text)} END"


def _clock(text: str) -> str:
    def number(name: str) -> str:
        return f"coalesce(try_cast(replace(p.{name}, ',', '.') AS DOUBLE), 0)"

    hour = "CASE p.half WHEN '' THEN p.hour::INT ELSE p.hour::INT % 12 + 12 * (p.half = 'pm')::INT END"
    minute = f"({number('minute')} + {number('minute2')})"
    zone = f"CASE p.sign WHEN '-' THEN -60 ELSE 60 END * (60 * {number('zone_hour')} + {number('zone_minute')})"
    ticks = (
        f"CASE WHEN p.hour <> '' AND {minute} < 60 AND {number('second')} < 61 "
        f"THEN round(1e6 * (3600 * {hour} + 60 * {minute} + {number('second')} - {zone}))::BIGINT END"
    )
    # The list of one element names the match, so that the pattern runs once per row.
    return f"[{ticks} FOR p IN [regexp_extract({text}, {literal(f'^{CLOCK}$')}, {_PARTS})]][1]"


def choose_order(
    readings: dict[str, Array], column: Column, clock: Array | None, *, exact: bool
) -> tuple[str, list[str]]:
    """The order that the whole column supports, and a note if only the calendar date stays in doubt.

    `readings` holds the ticks under each order, and `clock` the seconds to add. With `exact`, the calendar
    date matters, so no doubt is allowed.
    """
    faults = {order: int(np.ma.count_masked(ticks)) for order, ticks in readings.items()}
    orders = [order for order in readings if faults[order] == min(faults.values())]
    if len(orders) == 1:
        return orders[0], []
    good = np.logical_and.reduce([np.ma.filled(readings[order], ABSENT) != ABSENT for order in orders])
    extra = 0 if clock is None else np.nan_to_num(clock[good])
    first, second = (np.ma.getdata(readings[order])[good] / 1e6 + extra for order in orders)
    if np.array_equal(first, second) or len(first) < 2:
        return orders[0], []
    steps = [np.diff(first), np.diff(second)]
    longest = [np.abs(step).max() for step in steps]
    best = int(longest[1] < longest[0])
    example = next((cell for cell in column.sample if not is_missing(cell)), "")
    doubt = (
        f"dates such as {example!r} in column {column.name!r} may have the day or the month first. "
        f"Give {option('date_order', 'dmy')}, 'mdy' or 'ymd'"
    )
    # A log sampled within the day gives the same runs either way, or runs through midnight only one way.
    if np.median(np.abs(steps[best])) < DAY and longest[best] < DAY and not exact:
        return orders[best], [f"{column.table.label}: {doubt}; they were read as {orders[best]}."]
    raise InputError(f"In {column.table.label}, {doubt}.")
