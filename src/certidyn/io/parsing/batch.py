"""Collect the columns that a read needs, and fetch them in one pass over each table."""

from collections.abc import Callable

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.io.formats.options import option
from certidyn.io.formats.table import BLANK, FILLED, IGNORED, RAGGED, Column, Table

Fetch = Callable[[], Array]


class Batch:
    """Call `ask` for each column, then `run`, and then what `ask` returned. All arrays have `size` rows.

    Comments, totals and empty rows at the end of a log are left out. `blank` marks the other rows whose chosen cells
    are all empty, if there are any. A spoilt cell is reported only by `check`, since it does no harm in a row that is
    not used.
    """

    def __init__(self) -> None:
        self._wanted: dict[Table, dict[str, int]] = {}
        self._arrays: dict[tuple[Table, str], Array] = {}
        self._kept: dict[Table, Array] = {}  # the table's own rows, where some were left out
        self._states: dict[Table, Array] = {}
        self._spoilt: list[tuple[Column, Array, str]] = []
        self._is_reversed = False
        self.blank: Array | None = None
        self.ignored: list[Array] = []  # for each line that is not data, how many rows stand above it
        self.size = 0

    @property
    def tables(self) -> list[Table]:
        return list(self._wanted)

    def ask(self, column: Column, sql: str, needed: str = "") -> Fetch:
        """What gives the array for some SQL. With `needed`, `check` reports its masked cells as not being that."""
        self._wanted.setdefault(column.table, {})[sql] = column.index
        return lambda: self.suspect(column, self._arrays[column.table, sql], needed)

    def run(self) -> None:
        sizes = {table: self._fetch(table, wanted) for table, wanted in self._wanted.items()}
        if len(set(sizes.values())) > 1:
            firsts = {table: table.names[next(iter(wanted.values()))] for table, wanted in self._wanted.items()}
            listed = ", ".join(f"{firsts[table]!r} of {table.label} has {size}" for table, size in sizes.items())
            raise InputError(
                f"Columns that stand side by side need the same number of rows, but {listed}. If each has its own "
                f"times, put them on one clock with {option('resample')}; otherwise cut them to the same samples, "
                "with time down the rows."
            )
        self.size = max(sizes.values())
        if len(self._states) == len(sizes):
            self.blank = np.logical_and.reduce([states == BLANK for states in self._states.values()])

    def _fetch(self, table: Table, wanted: dict[str, int]) -> int:
        arrays, states = table.fetch(wanted)
        if states is not None:
            keep = states != IGNORED
            self.ignored.append(np.cumsum(keep)[~keep])
            if not table.goes_on:
                filled = np.flatnonzero((states == FILLED) | (states == RAGGED))
                keep[filled[-1] + 1 if len(filled) else 0 :] = False
            self._states[table] = states[keep]
            if not keep.all():
                self._kept[table] = np.flatnonzero(keep)
                arrays = [array[keep] for array in arrays]
        self._arrays |= {(table, sql): array for sql, array in zip(wanted, arrays, strict=True)}
        return len(arrays[0])

    def reverse(self) -> None:
        """Take the rows from the last to the first."""
        self._arrays = {key: array[::-1] for key, array in self._arrays.items()}
        self._states = {table: states[::-1] for table, states in self._states.items()}
        self._spoilt = [(column, spoilt[::-1], needed) for column, spoilt, needed in self._spoilt]
        self.blank = None if self.blank is None else self.blank[::-1]
        self._is_reversed = True

    def suspect(self, column: Column, array: Array, needed: str) -> Array:
        """An array of a column, whose masked cells `check` will report as not being what is `needed`, if anything."""
        if needed and np.ma.is_masked(array):
            self._spoilt.append((column, np.ma.getmaskarray(array), needed))
        return array

    def check(self, used: Array) -> None:
        """Refuse the first misshapen row or unreadable cell among the rows in use."""
        for table, states in self._states.items():
            if (found := (states == RAGGED) & used).any():
                raise InputError(
                    f"In {table.label}, {table.locate(self._row(table, found.argmax()))} does not have the "
                    f"{len(table.names)} cells of the other rows, or leaves a quote open. Mend it, or leave "
                    f"it out with {option('rows')}."
                )
        for column, spoilt, needed in self._spoilt:
            if (found := spoilt & used).any():
                row = int(found.argmax())
                cause = "date_order" if "date" in needed else "decimal"
                raise InputError(
                    f"In {column.table.label}, {self.place(column, row)} holds {self.cell(column, row)!r} in "
                    f"column {column.name!r}, where {needed} is needed ({found.sum()} such cell(s)). If it "
                    f"marks a missing value, declare it with {option('missing')}; if it is spelt another "
                    f"way, give {option(cause)}; otherwise mend it."
                )

    def place(self, column: Column, row: int) -> str:
        return column.table.locate(self._row(column.table, row))

    def cell(self, column: Column, row: int) -> str:
        return column.table.cell(self._row(column.table, row), column.index)[:60]

    def _row(self, table: Table, row: int | np.integer) -> int:
        row = self.size - 1 - row if self._is_reversed else row
        return int(self._kept[table][row] if table in self._kept else row)
