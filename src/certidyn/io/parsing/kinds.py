"""What a column holds, judged by its name and its first cells."""

import itertools
import re
from collections.abc import Sequence

from certidyn.io.formats.table import Column
from certidyn.io.parsing import dates
from certidyn.io.parsing.cells import TRUTH, is_missing, is_moment
from certidyn.io.parsing.numerals import Spelling, holds_numbers, to_number
from certidyn.io.parsing.selection import fold

_TIME = re.compile(r"_?(t|time|timestamp|elapsed|seconds)(?![^\W_]).*")


def column_kind(column: Column) -> str:
    """One of "number", "date", "clock", "text" and "empty"."""
    cells = [cell for cell in column.sample if not is_missing(cell)]
    if not cells:
        return "empty"
    if column.type == "INTERVAL":
        return "clock"
    if holds_numbers(column, Spelling()) or all(cell.lower() in TRUTH for cell in cells):
        return "date" if dates.is_packed(column) else "number"
    if dates.holds_dates(column):
        return "date"
    return "clock" if dates.is_typed(column) or is_moment(cells[0]) else "text"


def likely_time(columns: Sequence[Column]) -> list[Column]:
    """The column that most likely holds the times, or a date and a clock column, or none."""
    kinds = {column: column_kind(column) for column in columns}
    times = [column for column in columns if kinds[column] == "date"][:1]
    if not times or all(":" not in cell or cell.endswith(" 00:00:00") for cell in times[0].sample[:3]):
        times += [column for column in columns if kinds[column] == "clock"][:1]
    fields = {column: column.name.removeprefix(f"{column.table.group}.") for column in columns}
    named = [column for column in columns if kinds[column] == "number" and _TIME.fullmatch(fold(fields[column]))]
    # A temperature may be called T or T_in too, but it does not rise in even steps.
    return times or [column for column in named if not re.match("T(?![a-zA-Z])", fields[column]) or is_even(column)][:1]


def is_even(column: Column) -> bool:
    """Whether the first values rise in equal steps."""
    values = [to_number(cell) for cell in column.sample[:50]]
    steps = [later - earlier for earlier, later in itertools.pairwise(value for value in values if value is not None)]
    return len(steps) > 1 and 0 < max(steps) < 1.01 * min(steps)
