"""Decide from a column of dates whether the day or the month comes first."""

from collections.abc import Mapping

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.io.formats.options import option
from certidyn.io.formats.table import Column
from certidyn.io.parsing.cells import is_missing
from certidyn.io.parsing.dates import ABSENT, DAY


class DateOrder:
    """Keeps the orders that all rows so far allow. With `exact`, the calendar date matters, so no doubt may remain.

    A log that is sampled within the day gives the same runs either way, or runs through midnight only one way.
    """

    def __init__(self, orders: list[str], *, exact: bool) -> None:
        self.orders, self.exact = orders, exact
        self.chosen, self.note = orders[0], ""
        self._latest: dict[str, float] = {}
        self._longest = dict.fromkeys(orders, 0.0)
        self._have_parted = False  # whether the orders have given different steps

    def choose(self, readings: Mapping[str, Array], rate: int, clock: Array | None, column: Column) -> str:
        """The order for the next rows, from their ticks under each order and the seconds that a clock column adds."""
        if len(self.orders) == 1:
            return self.chosen
        faults = {order: int(np.ma.count_masked(ticks)) for order, ticks in readings.items()}
        self.orders = [order for order in self.orders if faults[order] == min(faults.values())]
        earlier, had_parted = self.chosen, self._have_parted
        if len(self.orders) == 1:
            self.chosen, self.note = self.orders[0], ""
        else:
            self._compare(readings, rate, clock, column)
        if had_parted and self.chosen != earlier:
            raise InputError(f"In {column.table.label}, {_doubt(column)}.")
        return self.chosen

    def _compare(self, readings: Mapping[str, Array], rate: int, clock: Array | None, column: Column) -> None:
        good = np.logical_and.reduce([np.ma.filled(ticks, ABSENT) != ABSENT for ticks in readings.values()])
        if not good.any():
            return
        extra = 0 if clock is None else np.nan_to_num(clock[good])
        times = {order: np.ma.getdata(ticks)[good] / rate + extra for order, ticks in readings.items()}
        steps = {order: np.diff(one, prepend=self._latest.get(order, one[0])) for order, one in times.items()}
        for order in self.orders:
            self._latest[order] = times[order][-1]
            self._longest[order] = max(self._longest[order], np.abs(steps[order]).max())
        self._have_parted |= bool(np.abs(steps["dmy"] - steps["mdy"]).max() > 1)
        if self.note or not np.array_equal(times["dmy"], times["mdy"]):
            self.chosen = min(self.orders, key=lambda order: round(self._longest[order]))
            if self.exact or self._longest[self.chosen] >= DAY:
                raise InputError(f"In {column.table.label}, {_doubt(column)}.")
            self.note = f"{column.table.label}: {_doubt(column)}; they were read as {self.chosen}."


def _doubt(column: Column) -> str:
    example = next((cell for cell in column.sample if not is_missing(cell)), "")
    return (
        f"dates such as {example!r} in column {column.name!r} may have the day or the month first. "
        f"Give {option('date_order', 'dmy')}, 'mdy' or 'ymd'"
    )
