"""Collect the columns that a read needs, and fetch them in one pass over each table."""

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.io.formats.options import option
from certidyn.io.formats.table import Column, QueryTable


class Batch:
    """Call `ask` for each column, then `run`, then take the arrays, which all have `size` rows.

    Comments, totals and empty rows at the end are left out. `blank` marks the other rows whose chosen cells
    are all empty. A spoilt cell is reported only by `check`, since it does no harm in a row that is not used.
    """

    def __init__(self) -> None:
        self._wanted: dict[QueryTable, dict[str, Column]] = {}
        self._arrays: dict[tuple[QueryTable, str], Array] = {}
        self._kept: dict[QueryTable, Array | None] = {}
        self._ragged: dict[QueryTable, Array] = {}
        self._spoilt: list[tuple[Column, Array, str]] = []
        self.blank: Array = np.zeros(0, bool)
        self.size = 0
        self.notes: list[str] = []

    def ask(self, column: Column, sql: str) -> str:
        self._wanted.setdefault(column.table, {})[sql] = column
        return sql

    def run(self) -> None:
        blanks = {table: self._fetch(table, wanted) for table, wanted in self._wanted.items()}
        if len({len(blank) for blank in blanks.values()}) > 1:
            sizes = ", ".join(
                f"{next(iter(self._wanted[table].values())).name!r} of {table.label} has {len(blank)}"
                for table, blank in blanks.items()
            )
            raise InputError(
                f"Columns that stand side by side need the same number of rows, but {sizes}. "
                "Cut them to the same samples, with time down the rows."
            )
        self.blank = np.logical_and.reduce(list(blanks.values()))
        self.size = len(self.blank)

    def _fetch(self, table: QueryTable, wanted: dict[str, Column]) -> Array:
        texts = {column.sql for column in wanted.values() if column.type == "VARCHAR"}
        empty = " AND ".join(f"({name} IS NULL OR {name} < '!' AND trim({name}) = '')" for name in sorted(texts))
        if any(column.type != "VARCHAR" for column in wanted.values()):
            empty = "false"
        state = f"(CASE WHEN {table.ignored} THEN 3 WHEN {table.ragged} THEN 2 WHEN {empty} THEN 1 ELSE 0 END)"
        *arrays, states = table.fetch([*wanted, f"{state}::TINYINT"])
        keep = states != 3
        filled = keep & (states != 1)
        if not table.goes_on:
            keep[len(keep) - filled[::-1].argmax() if filled.any() else 0 :] = False
        kept = self._kept[table] = None if keep.all() else np.flatnonzero(keep)
        for sql, array in zip(wanted, arrays, strict=True):
            self._arrays[table, sql] = array if kept is None else array[kept]
        self.notes += table.notes
        if ignored := np.count_nonzero(states == 3):
            self.notes.append(f"{table.label}: skipped {ignored} line(s) that are empty, comments or totals.")
        self._ragged[table] = states[keep] == 2
        return states[keep] == 1

    def get(self, column: Column, sql: str) -> Array:
        return self._arrays[column.table, sql]

    def checked(self, column: Column, sql: str, needed: str) -> Array:
        """The array, whose masked cells `check` will report as not being what is `needed`."""
        array = self.get(column, sql)
        if np.ma.is_masked(array):
            self._spoilt.append((column, np.ma.getmaskarray(array), needed))
        return array

    def check(self, used: Array) -> None:
        """Refuse the first misshapen row or unreadable cell among the rows in use."""
        for table, ragged in self._ragged.items():
            if (found := ragged & used).any():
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
        return column.table.cell(self._row(column.table, row), column.index)

    def _row(self, table: QueryTable, row: int | np.integer) -> int:
        kept = self._kept[table]
        return int(row if kept is None else kept[row])
