"""List the columns of a log, for a user who has not yet chosen among them."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from certidyn.io.formats.options import FileOptions
from certidyn.io.formats.sources import open_logs, reading
from certidyn.io.formats.table import Column, QueryTable
from certidyn.io.parsing import dates
from certidyn.io.parsing.cells import TRUTH, is_missing, is_moment
from certidyn.io.parsing.numerals import Spelling, holds_numbers
from certidyn.io.parsing.selection import fold

_TIME = re.compile(r"(t|time|timestamp|elapsed|seconds)(?![^\W_]).*")
_INPUT = re.compile(r"([uq]|in)[\d\W_].*|[uq]|uest|.*(input|heater|valve|pump|pwm|command|cmd|throttle).*")
_OUTPUT = re.compile(r"y[\d\W_].*|y|yest|.*(output|temp).*|t\d+")


@dataclass(frozen=True)
class ColumnSummary:
    """`kind` is "number", "date", "clock", "text" or "empty", judged by the first rows."""

    position: int
    name: str
    kind: str
    values: tuple[str, ...]
    rows: int


@dataclass(frozen=True)
class Description:
    """The columns of one log, and the set of trials that it belongs to, if any. It prints as a table."""

    label: str
    columns: tuple[ColumnSummary, ...]
    variable: str = ""

    @property
    def rows(self) -> int:
        return max(column.rows for column in self.columns)

    def guess_roles(self, *, taken: Collection[str] = ()) -> tuple[list[ColumnSummary], ...]:
        """Likely time, input and output columns among those not `taken`, for an example call only."""
        free = [c for c in self.columns if fold(c.name) not in taken and str(c.position) not in taken]
        numbers = [column for column in free if column.kind == "number"]
        times = [column for column in free if column.kind == "date"][:1]
        if not times or all(":" not in value or value.endswith(" 00:00:00") for value in times[0].values):
            times += [column for column in free if column.kind == "clock"][:1]
        times = times or [c for c in numbers if _TIME.fullmatch(fold(c.name)) and c.name != "T"][:1]
        numbers = [column for column in numbers if column not in times]
        outputs = [column for column in numbers if _OUTPUT.fullmatch(fold(column.name))] or numbers[-1:]
        rest = [column for column in numbers if column not in outputs]
        return times, [column for column in rest if _INPUT.fullmatch(fold(column.name))] or rest[-1:], outputs

    def __str__(self) -> str:
        cells = [("position", "name", "kind", "rows", "first values")] + [
            (str(c.position), _printable(c.name), c.kind, str(c.rows), _printable("  ".join(c.values)))
            for c in self.columns
        ]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
        return "\n".join([f"{self.label}: {self.rows} rows, {len(self.columns)} columns", *lines])


def describe(
    source: Any,
    *,
    join: bool = False,
    separator: str | None = None,
    encoding: str = "utf-8",
    skip_rows: int = 0,
    sheet: str | int | None = None,
    variable: str | None = None,
) -> list[Description]:
    """The columns of each file, frame or trial in a source. The arguments are those of `read`."""
    options = FileOptions(separator, encoding, skip_rows, sheet, variable)
    descriptions = []
    with open_logs(source, options, join=join, survey=True) as logs:
        for log in logs:
            with reading(log.label):
                rows = {table: _count(table) for table in log.tables}
                columns = tuple(
                    ColumnSummary(position, column.name, _kind(column), _values(column), rows[column.table])
                    for position, column in enumerate(log.columns)
                )
            descriptions.append(Description(log.label, columns, log.variable))
    return descriptions


def _count(table: QueryTable) -> int:
    filled = " OR ".join(f"c{index} IS NOT NULL" for index in range(min(len(table.names), 50)))
    query = f"SELECT count(*) FROM ({table.query}) WHERE NOT ({table.ignored}) AND ({filled})"
    return int(table.connection.execute(query).fetchall()[0][0])


def _kind(column: Column) -> str:
    cells = [cell for cell in column.sample if not is_missing(cell)]
    if not cells:
        return "empty"
    if holds_numbers(column, Spelling()) or all(cell.lower() in TRUTH for cell in cells):
        return "number"
    if dates.holds_dates(column):
        return "date"
    return "clock" if dates.is_typed(column) or is_moment(cells[0]) else "text"


def _values(column: Column) -> tuple[str, ...]:
    def short(cell: str) -> str:
        try:
            return f"{float(cell):.12g}" if len(cell) > 10 else cell
        except ValueError:
            return cell.removeprefix("1899-12-31 ")[:30]

    return tuple(short(cell) for cell in column.sample if cell)[:3]


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in text)
