"""Read dates and clock times as seconds."""

import re

from certidyn.io.formats.arrays import ArrayTable
from certidyn.io.formats.table import Column
from certidyn.io.formats.workspace import literal
from certidyn.io.parsing.cells import CLOCK, DATE, DATE_TIME, MONTHS, RESPELLINGS, ZONES, is_missing, is_moment, respelt
from certidyn.io.parsing.numerals import Spelling, trimmed

DAY = 86_400
ABSENT = -(2**63) + 1  # the tick count that stands for a missing time; NULL stands for a cell that is not a time
_EXCEL_EPOCH = "^1899-12-3[01] "  # a spreadsheet stores a clock time as a moment on its day zero
_MONTH_NAMES = ["%d %b %y", "%d %b %Y", "%b %d %y", "%b %d %Y", "%Y %b %d"]
_FORMATS = {
    "dmy": ["%d %m %y", "%d %m %Y", "%Y %m %d"],
    "mdy": ["%m %d %y", "%m %d %Y", "%Y %m %d"],
    "ymd": ["%y %m %d", "%Y %m %d"],
}
_PARTS = "['hour', 'minute', 'minute2', 'second', 'half', 'zone', 'sign', 'zone_hour', 'zone_minute']"


def is_typed(column: Column) -> bool:
    return re.match("DATE|TIME|INTERVAL", column.type) is not None


def holds_dates(column: Column) -> bool:
    """Whether most of the first cells start with a date."""
    cells = [respelt(cell) for cell in column.sample if not is_missing(cell) and not re.match(_EXCEL_EPOCH, cell)]
    dated = [cell for cell in cells if re.match(DATE, cell, re.IGNORECASE)]
    dotted_clock = any(re.fullmatch(r"\d\d?\.(00\.\d\d|[3-5]\d\.\d\d)", cell) for cell in dated)
    return 2 * len(dated) > len(cells) and not dotted_clock


def is_packed(column: Column) -> bool:
    """Whether a column of numbers holds dates such as 20240314100000."""
    return any(map(is_moment, column.sample[:1])) and holds_dates(column)


def is_zoned(column: Column) -> bool:
    """Whether the times say their offset from UTC, so that no change of clocks shows in them."""
    if is_typed(column):
        return "TZ" in column.type or "ZONE" in column.type
    zone = rf":\d\d([.,]\d+)? *([ap]m)? *({'|'.join(ZONES)}|[+-]\d\d)"
    return any(re.search(zone, cell, re.IGNORECASE) for cell in column.sample[:20])


def tick_rate(column: Column) -> int:
    """The ticks per second in which a column's SQL counts. Nanoseconds span too few years to be used throughout."""
    if is_typed(column):
        is_fine = isinstance(column.table, ArrayTable) or column.type.endswith("_NS")
    else:
        is_fine = any(re.search(r":\d\d[.,]\d{7}", cell) for cell in column.sample)
    return 10**9 if is_fine else 10**6


def typed_sql(column: Column) -> str:
    """SQL for a column of a date or time type as whole ticks."""
    if isinstance(column.table, ArrayTable):
        return column.sql
    return f"coalesce({_epoch(column)}({column.sql}), {ABSENT})"


def _epoch(column: Column) -> str:
    return "epoch_ns" if tick_rate(column) > 10**6 else "epoch_us"


def possible_orders(column: Column, spelling: Spelling) -> list[str]:
    """The orders of day, month and year to try. A two-digit year comes first only when declared."""
    if spelling.date_order is not None:
        return [spelling.date_order]
    doubtful = any(re.search(r"(^| )\d\d?[-/.]\d\d?[-/.]\d", respelt(cell)) for cell in column.sample)
    return ["dmy", "mdy"] if doubtful else ["ymd"]


def date_sql(column: Column, order: str, spelling: Spelling) -> str:
    """SQL for a text column of dates, with or without a clock time, as ticks since 1970 in UTC."""
    text = _text(column)
    day = f"regexp_replace(regexp_extract({text}, {literal('^' + DATE)}, 1), '[-/., ]+', ' ', 'g')"
    if any(re.search(r"[^\W\d]{3}.*[-/ ]\d", cell) for cell in column.sample[:20]):
        for month, others in MONTHS.items():
            day = f"regexp_replace({day}, ' (?:{others})', ' {month}')"
    day = rf"regexp_replace({day}, '([a-z]{{3}})[a-z]+', '\1')"
    clock = f"regexp_replace({text}, {literal(f'^{DATE}[t_, ]*')}, '')"
    general = (
        f"CASE WHEN {spelling.is_marker(text)} THEN {ABSENT} "
        f"WHEN regexp_full_match({text}, {literal(DATE_TIME)}) "
        f"THEN try({_epoch(column)}(try_strptime({day}, {_FORMATS[order] + _MONTH_NAMES}))) "
        f"+ CASE WHEN {clock} = '' THEN 0 ELSE {_clock(clock, tick_rate(column))} END END"
    )
    stamp = "TIMESTAMP_NS" if tick_rate(column) > 10**6 else "TIMESTAMP"
    iso = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?Z?"
    return (
        f"CASE WHEN regexp_full_match({column.sql}::VARCHAR, '{iso}') "
        f"THEN {_epoch(column)}(try_cast({column.sql}::VARCHAR AS {stamp})) ELSE {general} END"
    )


def clock_sql(column: Column, spelling: Spelling) -> str:
    """SQL for a text column of clock times as ticks since midnight."""
    text = f"regexp_replace({_text(column)}, '{_EXCEL_EPOCH}', '')"
    return f"CASE WHEN {spelling.is_marker(text)} THEN {ABSENT} ELSE {_clock(text, tick_rate(column))} END"


def _text(column: Column) -> str:
    """SQL for the cells in lower case, and in a usual spelling if the first show another."""
    text, cells = f"lower({trimmed(column)})", [cell.lower() for cell in column.sample if cell][:20]
    for pattern, usual in RESPELLINGS.items():
        if any(re.search(pattern, cell) for cell in cells):
            text = f"regexp_replace({text}, {literal(pattern)}, {literal(usual)})"
    return text


def _clock(text: str, rate: int) -> str:
    def number(name: str) -> str:
        return f"coalesce(try_cast(replace(p.{name}, ',', '.') AS DOUBLE), 0)"

    hour = "CASE p.half WHEN '' THEN p.hour::INT ELSE p.hour::INT % 12 + 12 * (p.half = 'pm')::INT END"
    minute = f"({number('minute')} + {number('minute2')})"
    zone = f"CASE p.sign WHEN '-' THEN -60 ELSE 60 END * (60 * {number('zone_hour')} + {number('zone_minute')})"
    named = " ".join(f"WHEN '{name}' THEN {3600 * hours}" for name, hours in ZONES.items() if hours)
    zone += f" - CASE WHEN p.sign <> '' THEN 0 ELSE CASE p.zone {named} ELSE 0 END END"
    ticks = (
        f"CASE WHEN p.hour <> '' AND {minute} < 60 AND {number('second')} < 61 "
        f"THEN round({rate} * (3600 * {hour} + 60 * {minute} + {number('second')} - {zone}))::BIGINT END"
    )
    # The list of one element names the match, so that the pattern runs once per row.
    return f"[{ticks} FOR p IN [regexp_extract({text}, {literal(f'^{CLOCK}$')}, {_PARTS})]][1]"
