"""List the channels of a log, for a user who has not yet chosen among them."""

import functools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.io.formats.arrays import log_of
from certidyn.io.formats.channel import channels_of
from certidyn.io.formats.failures import reading
from certidyn.io.formats.table import Column, Log
from certidyn.io.parsing.batch import Batch
from certidyn.io.parsing.cells import is_missing
from certidyn.io.parsing.kinds import column_kind, is_even, likely_time
from certidyn.io.parsing.loop_tags import ENDINGS
from certidyn.io.parsing.numerals import Spelling
from certidyn.io.parsing.selection import fold
from certidyn.io.parsing.timeline import Timeline, time_unit
from certidyn.io.parsing.units import SECONDS

_INPUT = re.compile(r"([uq]|in)[\d\W_].*|[uq]|uest|.*(input|heater|valve|pump|pwm|command|cmd|throttle).*")
_OUTPUT = re.compile(r"y[\d\W_].*|y|yest|.*(output|temp).*|t\d+")
# The tags of a control loop, such as TIC101.PV. A controller's output is the plant's input.
_PROCESS_VALUE, _CONTROLLER_OUTPUT, _SETPOINT = (
    re.compile(rf"(.*[\W\d_])?({'|'.join(ENDINGS[role])})\d*( ?[(\[].*)?") for role in ("PV", "OP", "SP")
)
_MOST_SUGGESTED = 4  # channels of a role


@dataclass(frozen=True)
class ColumnSummary:
    """A column, as its first rows show it. `kind` is "number", "date", "clock", "text" or "empty".

    `step` is the usual time between its values, in `time_unit`, if there are times. A column `is_time` if it seems to
    hold them, and `is_timed` if its format gives it its own.
    """

    position: int
    name: str
    kind: str
    values: tuple[str, ...]
    rows: int
    unit: str = ""
    step: float | None = None
    time_unit: str = ""
    is_time: bool = False
    is_timed: bool = False

    @property
    def rate(self) -> str:
        if self.step is None:
            return ""
        if self.time_unit and (seconds := self.step * SECONDS[self.time_unit]) <= 1:
            return f"{float(f'{1 / seconds:.4g}'):g} Hz"
        return f"every {self.step:.4g} {self.time_unit}".rstrip()


@dataclass(frozen=True)
class Description:
    """The columns of one log, and the set of trials that it belongs to, if any. It prints as a table."""

    label: str
    columns: tuple[ColumnSummary, ...]
    variable: str = ""

    @classmethod
    def of(cls, log: Log) -> "Description":
        with reading(log.label):
            rows = {table: table.count() for table in log.tables}
            files: dict[str, list[Column]] = {}
            for column in log.columns:
                if column.table.clock is None:
                    files.setdefault(column.table.label, []).append(column)
            guesses = {label: tuple(_time_among(columns)) for label, columns in files.items()}
            timed = [Log(log.label, [table]).columns for table in log.tables if table.clock]
            beside_clocks = {one for columns in timed for one in _time_among(columns)}
            first_times = functools.cache(_first_times)

            def summary(position: int, column: Column) -> ColumnSummary:
                table = column.table
                clock = (table.clock,) if table.clock else guesses[table.label]
                times, unit = (
                    first_times(clock) if clock and (table.clock or rows[clock[0].table] == rows[table]) else (None, "")
                )
                return ColumnSummary(
                    position,
                    column.name,
                    column_kind(column),
                    _values(column),
                    rows[table],
                    unit=column.unit,
                    step=None if times is None else _step(times, column),
                    time_unit=unit,
                    is_time=column in clock or column in beside_clocks,
                    is_timed=table.clock is not None,
                )

            return cls(log.label, tuple(summary(*item) for item in enumerate(log.columns)), log.variable)

    @property
    def rows(self) -> int:
        return max(column.rows for column in self.columns)

    def guess_roles(self, *, taken: Collection[str] = ()) -> tuple[list[ColumnSummary], ...]:
        """Likely time, input and output columns among those not `taken`, for an example call only."""
        free = [c for c in self.columns if fold(c.name) not in taken and str(c.position) not in taken]
        free = [column for column in free if column.is_timed] or free
        times = sorted((c for c in free if c.is_time and not c.is_timed), key=lambda column: column.kind != "date")
        numbers = [column for column in free if column.kind == "number" and not column.is_time]
        numbers = [column for column in numbers if 100 * column.rows >= self.rows]
        numbers = [column for column in numbers if not _alike([column], _SETPOINT)] or numbers
        in_loop = _alike(numbers, _PROCESS_VALUE)
        outputs = in_loop or _alike(numbers, _OUTPUT) or numbers[-1:]
        rest = [column for column in numbers if column not in outputs]
        return times, _alike(rest if in_loop else [], _CONTROLLER_OUTPUT) or _alike(rest, _INPUT) or rest[-1:], outputs

    def __str__(self) -> str:
        heading = ("position", "name", "kind", "rows", "rate", "unit", "first values")
        rows = [
            (str(c.position), c.name, c.kind, str(c.rows), c.rate, c.unit, "  ".join(c.values)) for c in self.columns
        ]
        columns = [[title, *map(_printable, cells)] for title, *cells in zip(heading, *rows, strict=True) if any(cells)]
        widths = [max(map(len, column)) for column in columns]
        lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in zip(*columns, strict=True)]
        return "\n".join([f"{self.label}: {self.rows} rows, {len(self.columns)} columns", *lines])


def _time_among(columns: Sequence[Column]) -> list[Column]:
    """Under any other name, times are known by coming first and rising in equal steps."""
    numbers = [column for column in columns if column_kind(column) == "number"]
    return likely_time(columns) or [column for column in numbers[:-1][:2] if is_even(column)][:1]


def _alike(columns: Sequence[ColumnSummary], names: re.Pattern[str]) -> list[ColumnSummary]:
    found = [column for column in columns if names.fullmatch(fold(column.name).rpartition(".")[2])]
    if found and found[0].is_timed:  # other topics may be other experiments
        return [column for column in found if _topic(column) == _topic(found[0])][:_MOST_SUGGESTED]
    return found


def _topic(column: ColumnSummary) -> str:
    return column.name.rpartition(".")[0]


def _first_times(clock: Sequence[Column]) -> tuple[Array | None, str]:
    """The times of the first rows and their unit, if they can be read without further options."""
    cells = [one for column in clock for one in channels_of(column.name, np.array(column.sample, dtype=object))]
    if not cells:
        return None, ""
    head = log_of(cells, clock[0].table.label, clock[0].table.workspace)
    timeline, batch = Timeline(Spelling()), Batch()
    try:
        read = timeline.ask(head.columns, batch)
        batch.run()
        return read(), "s" if clock[0].type == "INTERVAL" else time_unit(clock[0]) or timeline.unit
    except InputError:
        return None, ""


def _step(times: Array, column: Column) -> float | None:
    present = [not is_missing(cell) for cell in column.sample]
    steps = np.abs(np.diff(times[present])) if len(present) == len(times) else np.empty(0)
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else None


def _values(column: Column) -> tuple[str, ...]:
    def short(cell: str) -> str:
        try:
            return f"{float(cell):.12g}" if len(cell) > 10 else cell
        except ValueError:
            return cell.removeprefix("1899-12-31 ")[:30]

    return tuple(short(cell) for cell in column.sample if cell)[:3]


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in text)
