"""The form that every kind of source takes once it is open: named columns behind a DuckDB query."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MAX_COLUMNS = 10_000
MAX_VALUES = 500_000_000  # rows times chosen columns: 4 GB as float64
SAMPLE_ROWS = 500  # rows from which the spelling of numbers and dates is learnt


def _row_from_zero(row: int) -> str:
    return f"row {row} (counting from 0)"


@dataclass(eq=False, kw_only=True)
class QueryTable:
    """Columns of equal length. `query` yields them as c0, c1, ..., so no name of the user's enters SQL.

    `ignored` and `ragged` are SQL conditions for rows that are not data, and for rows whose cells do not line
    up with the columns. `locate` words the place of a row for a message. A table that `goes_on` is a piece of a file
    with more rows below.
    """

    label: str
    names: Sequence[str]
    connection: "DuckDBPyConnection"
    query: str
    units: Sequence[str] = ()
    notes: list[str] = field(default_factory=list)
    ignored: str = "false"
    ragged: str = "false"
    locate: Callable[[int], str] = _row_from_zero
    estimated_rows: int = 0
    goes_on: bool = False

    def __post_init__(self) -> None:
        check_width(self.label, len(self.names))

    @cached_property
    def types(self) -> list[str]:
        """The DuckDB type of each column."""
        return [str(kind) for kind in self.connection.sql(self.query).types[: len(self.names)]]

    @cached_property
    def sample(self) -> list[list[str]]:
        """The first cells of each column, as text."""
        cells = ", ".join(f"c{index}::VARCHAR" for index in range(len(self.names)))
        rows = self.connection.execute(
            f"SELECT {cells} FROM ({self.query}) WHERE NOT ({self.ignored}) LIMIT {SAMPLE_ROWS}"
        ).fetchall()
        return [[(row[index] or "").strip() for row in rows] for index in range(len(self.names))]

    def fetch(self, expressions: Sequence[str]) -> list[Array]:
        """One array per SQL expression, from one pass over the source. NULL is masked."""
        check_size(self.label, self.estimated_rows, len(expressions))
        chosen = ", ".join(f"{expression} AS e{index}" for index, expression in enumerate(expressions))
        return list(self.connection.execute(f"SELECT {chosen} FROM ({self.query})").fetchnumpy().values())

    def cell(self, row: int, index: int) -> str:
        """The text of one cell, for a message."""
        found = self.connection.execute(f"SELECT c{index}::VARCHAR FROM ({self.query}) LIMIT 1 OFFSET {row}")
        return (found.fetchall()[0][0] or "").strip()[:60]


@dataclass(frozen=True)
class Column:
    """One column of a table."""

    table: QueryTable
    index: int

    @property
    def name(self) -> str:
        return self.table.names[self.index]

    @property
    def sql(self) -> str:
        return f"c{self.index}"

    @property
    def type(self) -> str:
        return self.table.types[self.index]

    @property
    def sample(self) -> list[str]:
        return self.table.sample[self.index]


def connect() -> "DuckDBPyConnection":
    """A private in-memory database that loads no extension and draws no progress bar."""
    import duckdb

    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
    connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
    # The first would run the slow branches, for oddly spelt cells, on every row. The second turns IN into a join,
    # after which rows that were read in parallel come out of order.
    connection.execute("SET disabled_optimizers = 'common_subexpressions,in_clause'")
    return connection


def table_of_arrays(label: str, names: Sequence[str], arrays: Sequence[Array], db: "DuckDBPyConnection") -> QueryTable:
    """A table over 1-D arrays of equal length."""
    check_width(label, len(names))
    columns: Mapping[str, Array] = {f"c{index}": _scannable(array) for index, array in enumerate(arrays)}
    view = f"arrays_{uuid.uuid4().hex}"
    db.register(view, columns)
    cells = (f"{key}::VARCHAR AS {key}" if array.dtype == object else key for key, array in columns.items())
    return QueryTable(label=label, names=names, connection=db, query=f"SELECT {', '.join(cells)} FROM {view}")


def literal(text: str) -> str:
    """Text as an SQL string constant."""
    return "'" + text.replace("\0", "").replace("'", "''") + "'"


def check_width(label: str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(
            f"{label} has {columns:,} columns; the limit is {MAX_COLUMNS:,}. Time must run down the rows: "
            "transpose a table whose rows are channels."
        )


def check_size(label: str, rows: float, columns: int) -> None:
    if rows * columns > MAX_VALUES:
        raise InputError(
            f"{label} would take about {rows * columns:.3g} values ({rows:.3g} rows); the limit is "
            f"{MAX_VALUES:,}. Use fewer columns or fewer rows, or stream the fit with scan (--stream)."
        )


def _scannable(array: Array) -> Array:
    if array.dtype.kind in "biuf":
        return np.ascontiguousarray(array, dtype=np.float64)
    if array.dtype.kind in "mM":
        return np.ascontiguousarray(array, dtype=f"{array.dtype.kind}8[ns]")
    cells = array.astype(str) if array.dtype.kind == "S" else array
    return np.array(["" if cell is None else str(cell) for cell in cells], dtype=object)
