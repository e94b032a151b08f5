"""Read the time of each row from one column, or from a date column and a clock column."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.io.formats.table import Column
from certidyn.io.parsing import dates
from certidyn.io.parsing.batch import Batch, Fetch
from certidyn.io.parsing.date_order import DateOrder
from certidyn.io.parsing.numerals import Spelling, as_numbers, holds_numbers, number_sql, plain_range
from certidyn.io.parsing.units import SECONDS, time_unit_in


class Timeline:
    """Reads the times of a log's successive pieces onto one axis.

    A row is at `origin` plus its offset, which keeps fine steps exact on a large clock. The times are `dated` if they
    count from 1970, `daily` if they start again at midnight, and `local` if they may follow summer time.
    With `exact_dates`, dates whose day and month could be swapped are refused.
    """

    def __init__(self, spelling: Spelling, *, exact_dates: bool = False) -> None:
        self.spelling, self.exact_dates = spelling, exact_dates
        self.origin, self.unit = 0.0, ""
        self.dated = self.daily = self.local = False
        self._notes: dict[str, None] = {}
        self._order: DateOrder | None = None
        self._origins: dict[str, int] = {}  # in nanoseconds, for each order of dates
        self._latest = np.nan

    @property
    def notes(self) -> list[str]:
        return [*self._notes, *([self._order.note] if self._order and self._order.note else [])]

    def ask(self, columns: Sequence[Column], batch: Batch) -> Callable[[], Array]:
        """Ask for the columns, and return what gives the offsets once the batch has run. NaN is missing."""
        if len(columns) > 2 or (
            len(columns) == 2 and any(self._is_numeric(one) and any(one.sample) for one in columns)
        ):
            raise InputError(
                f"time names {' and '.join(repr(column.name) for column in columns)}. It takes one column, or a date "
                "and a clock time, or with resample one column for each rate, to the left of its channels."
            )
        if self._is_numeric(columns[0]) and len(columns) == 1:
            numbers = batch.ask(columns[0], number_sql(columns[0], self.spelling), "a number")
            return lambda: self._numbers(numbers(), columns[0])
        first, *rest = sorted(columns, key=lambda column: not _holds_dates(column))
        self.unit, self.dated = "s", _holds_dates(first)
        self.daily = not self.dated and first.type != "INTERVAL"
        self.local = self.dated and not any(map(dates.is_zoned, columns))
        if self.daily and any(re.fullmatch(r"\d+:\d\d", cell) for cell in first.sample):
            self._notes[f"{first.table.label}: times in column {first.name!r} were read as hours:minutes."] = None
        if self.dated and not dates.is_typed(first):
            self._order = self._order or DateOrder(dates.possible_orders(first, self.spelling), exact=self.exact_dates)
            readings = {order: dates.date_sql(first, order, self.spelling) for order in self._order.orders}
        else:
            readings = {"": self._plain_sql(first)}
        days = {order: batch.ask(first, sql) for order, sql in readings.items()}
        clocks = {column: batch.ask(column, self._plain_sql(column), "a clock time") for column in rest}
        return lambda: self._moments(batch, first, {order: fetch() for order, fetch in days.items()}, clocks)

    def past_midnight(self, offsets: Array) -> Array:
        """The next offsets, with a day added wherever a daily clock has fallen back by more than half a day."""
        present = np.flatnonzero(~np.isnan(offsets)) if self.daily else np.empty(0, int)
        if len(present):
            own = offsets[present]
            behind = np.nan_to_num(np.ceil((self._latest - own[0]) / dates.DAY - 0.5))
            offsets[present] += dates.DAY * (behind + np.cumsum(np.diff(own, prepend=own[0]) < -dates.DAY / 2))
            self._latest = float(offsets[present[-1]])
        return offsets

    def _is_numeric(self, column: Column) -> bool:
        return not dates.is_typed(column) and holds_numbers(column, self.spelling) and not dates.is_packed(column)

    def _plain_sql(self, column: Column) -> str:
        return dates.typed_sql(column) if dates.is_typed(column) else dates.clock_sql(column, self.spelling)

    def _numbers(self, fetched: Array, column: Column) -> Array:
        values = np.ma.getdata(fetched) if plain_range(fetched, self.spelling) else as_numbers(fetched, self.spelling)
        if not self._origins and len(values):
            self._origins[""], self.unit = 0, time_unit(column)
            if not self.unit and _are_serial_dates(values):
                note = (
                    f"{column.table.label}: column {column.name!r} looks like spreadsheet dates, which "
                    "count days. Its numbers were used as they stand; format it as dates to work in seconds."
                )
                self._notes[note] = None
        return values

    def _moments(self, batch: Batch, column: Column, fetched: dict[str, Array], clocks: dict[Column, Fetch]) -> Array:
        clock, rate = None, dates.tick_rate(column)
        for other, fetch in clocks.items():
            ticks = _ticks(fetch())
            clock = np.where(ticks == dates.ABSENT, np.nan, ticks / dates.tick_rate(other))
        chosen = self._order.choose(fetched, rate, clock, column) if self._order else ""
        batch.suspect(column, fetched[chosen], "a date or a time, such as 2024-03-31 14:05:00")
        for order, ticks in fetched.items():
            if order not in self._origins and (present := _ticks(ticks) != dates.ABSENT).any():
                self._origins[order] = int(_ticks(ticks)[present.argmax()]) * (10**9 // rate)
        ticks, origin = _ticks(fetched[chosen]), self._origins.get(chosen, 0)
        self.origin = origin / 10**9
        offsets = (ticks - origin // (10**9 // rate)) / rate
        offsets[ticks == dates.ABSENT] = np.nan
        return offsets if clock is None else offsets + clock


def unit_factor(unit: str, target: str) -> float:
    """What takes times from one unit to another. Times without a known unit are taken as alike."""
    return SECONDS[unit] / SECONDS[target] if unit in SECONDS and target in SECONDS else 1.0


def time_unit(column: Column) -> str:
    """The unit in a name such as "Time (sec)" or "t_ms", in the row of units, or in the cells."""
    cells = column.sample[:1] if column.type == "VARCHAR" else []
    texts = column.name if len(column.name) > 1 else "", column.unit, *cells
    return next(filter(None, map(time_unit_in, texts)), "")


def _holds_dates(column: Column) -> bool:
    return column.type.startswith(("DATE", "TIMESTAMP")) or dates.holds_dates(column)


def _ticks(fetched: Array) -> Array:
    if fetched.dtype.kind in "mM":
        return np.maximum(fetched.view(np.int64), dates.ABSENT)  # NaT lies just below
    return np.ma.filled(fetched, dates.ABSENT)


def _are_serial_dates(values: Array) -> bool:
    """Whether the first times lie between 1995 and 2050 as day numbers, and step by a fraction of a day."""
    return len(values) > 1 and 34_700 < values[0] < values[1] < min(values[0] + 0.1, 54_800)
