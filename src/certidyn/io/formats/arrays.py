"""A table over arrays, which are loaded only once they are chosen."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.io.formats.table import SAMPLE_ROWS, Table, check_size, select_arrays
from certidyn.io.formats.workspace import new_name

_TYPES = {"f": "DOUBLE", "M": "TIMESTAMP_NS", "m": "INTERVAL", "O": "VARCHAR"}


@dataclass(eq=False, kw_only=True)
class ArrayTable(Table):
    """`load` gives the column at an index, which has so many `rows`. The dates of the `zoned` columns are in UTC.

    `load_first` gives only the first rows, where that is much quicker. A column that is asked for as it stands does not
    pass through DuckDB.
    """

    load: Callable[[int], Array]
    rows: int
    load_first: Callable[[int], Array] | None = None
    zoned: frozenset[int] = frozenset()
    _loaded: dict[int, Array] = field(default_factory=dict, init=False)
    _firsts: dict[int, Array] = field(default_factory=dict, init=False)

    def array(self, index: int) -> Array:
        """A column as float64, nanoseconds or text."""
        if index not in self._loaded:
            array = self._whole(index)
            if array.dtype.kind == "c":
                raise InputError(
                    f"{self.names[index]!r} in {self.label} holds complex values. Save plain real arrays, such as its "
                    "real and imaginary parts."
                )
            self._loaded[index] = _uniform(array)
        return self._loaded[index]

    def type(self, index: int) -> str:
        return "TIMESTAMPTZ_NS" if index in self.zoned else _TYPES[self._first(index).dtype.kind]

    def first_cells(self, index: int) -> list[str]:
        return [_text(cell) for cell in self._first(index)]

    def _whole(self, index: int) -> Array:
        check_size(self.label, self.rows, len(self._loaded) + 1)
        return self.load(index)

    def _first(self, index: int) -> Array:
        if index not in self._firsts:
            self._firsts[index] = _uniform((self.load_first or self._whole)(index)[:SAMPLE_ROWS])
        return self._firsts[index]

    def fetch(self, wanted: Mapping[str, int]) -> tuple[list[Array], Array | None]:
        found = {sql: self.array(index) for sql, index in wanted.items() if sql == f"c{index}"}
        if parsed := [sql for sql in wanted if sql not in found]:
            columns = {f"c{wanted[sql]}": np.ascontiguousarray(self.array(wanted[sql])) for sql in parsed}
            view = new_name()
            self.workspace.connection.register(view, columns)
            cells = (f"{key}::VARCHAR AS {key}" if array.dtype == object else key for key, array in columns.items())
            arrays = select_arrays(self.workspace, parsed, f"SELECT {', '.join(cells)} FROM {view}")
            found |= zip(parsed, arrays, strict=True)
        return [found[sql] for sql in wanted], None

    def cell(self, row: int, index: int) -> str:
        return _text(self.array(index)[row])

    def count(self) -> int:
        return self.rows


def _uniform(array: Array) -> Array:
    if array.dtype.kind in "biuf":
        return np.ascontiguousarray(np.ma.filled(array.astype(np.float64, copy=False), np.nan))
    if array.dtype.kind in "mM":
        return array.astype(f"{array.dtype.kind}8[ns]", copy=False)
    cells = (cell.decode(errors="replace") if isinstance(cell, bytes) else cell for cell in array.tolist())
    return np.array(["" if cell is None else str(cell) for cell in cells], dtype=object)


def _text(cell: object) -> str:
    if isinstance(cell, np.datetime64):
        return str(cell).replace("T", " ").removesuffix(".000000000").replace("Na ", "NaT")
    if isinstance(cell, np.timedelta64):
        return f"{cell / np.timedelta64(1, 's')}"
    return str(cell).strip()
