"""The form that every kind of source takes once it is open: tables of named columns, side by side in a log."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.io.formats.workspace import Workspace

MAX_COLUMNS = 10_000
MAX_VALUES = 500_000_000  # rows times chosen columns: 4 GB as float64
SAMPLE_ROWS = 500  # rows from which the spelling of numbers and dates is learnt
FILLED, BLANK, RAGGED, IGNORED = range(4)  # what a row is: data, without the chosen cells, misshapen, or no data


def _row_from_zero(row: int) -> str:
    return f"row {row} (counting from 0)"


@dataclass(eq=False, kw_only=True)
class Table(ABC):
    """Columns of equal length. SQL knows them as c0, c1, ..., so no name of the user's enters it.

    `clock` is the column of times that the format itself gives these rows, and `group` the struct or topic that they
    belong to. Only the `listed` columns are offered as channels. `locate` words the place of a row for a message.
    A table that `goes_on` is a piece of a file with more rows below. One that `is_loose_tag` holds the rows of a tag in
    a piece, which may be none.
    """

    label: str
    names: Sequence[str]
    workspace: Workspace
    units: Sequence[str] = ()
    notes: list[str] = field(default_factory=list)
    end_notes: list[str] = field(default_factory=list)  # on its last line, which a read may not reach
    clock: "Column | None" = None
    clock_note: str = ""  # told only if the clock is used
    group: str = ""
    listed: Sequence[int] | None = None
    locate: Callable[[int], str] = _row_from_zero
    goes_on: bool = False
    is_loose_tag: bool = False

    def __post_init__(self) -> None:
        check_width(self.label, len(self.names))

    @property
    def columns(self) -> "list[Column]":
        return [Column(self, index) for index in range(len(self.names))]

    @abstractmethod
    def type(self, index: int) -> str:
        """The DuckDB type of a column."""

    @abstractmethod
    def first_cells(self, index: int) -> list[str]:
        """The first cells of a column, as text."""

    @abstractmethod
    def fetch(self, wanted: Mapping[str, int]) -> tuple[list[Array], Array | None]:
        """An array for each SQL expression of a column, with NULL masked, and what each row is, unless all are data."""

    @abstractmethod
    def cell(self, row: int, index: int) -> str:
        """The text of one cell, for a message."""

    @abstractmethod
    def count(self) -> int:
        """The rows of data."""


@dataclass(eq=False, kw_only=True)
class QueryTable(Table):
    """A table behind a DuckDB query.

    `ignored` and `ragged` are SQL conditions for rows that are not data, and for rows whose cells do not line up with
    the columns. A piece of a file takes its types and first cells from the file's `opening`.
    """

    query: str
    ignored: str = "false"
    ragged: str = "false"
    estimated_rows: int = 0
    opening: "QueryTable | None" = None

    @cached_property
    def _types(self) -> list[str]:
        return [str(kind) for kind in self.workspace.connection.sql(self.query).types]

    @cached_property
    def _sample(self) -> list[list[str]]:
        cells = ", ".join(f"c{index}::VARCHAR" for index in range(len(self.names)))
        rows = self._rows(f"SELECT {cells} FROM ({self.query}) WHERE NOT ({self.ignored}) LIMIT {SAMPLE_ROWS}")
        return [[(row[index] or "").strip() for row in rows] for index in range(len(self.names))]

    def type(self, index: int) -> str:
        return (self.opening or self)._types[index]

    def first_cells(self, index: int) -> list[str]:
        return (self.opening or self)._sample[index]

    def fetch(self, wanted: Mapping[str, int]) -> tuple[list[Array], Array | None]:
        check_size(self.label, self.estimated_rows, len(wanted))
        blank = "false"
        if all(self.type(index) == "VARCHAR" for index in wanted.values()):
            cells = (f"c{index}" for index in sorted(set(wanted.values())))
            blank = " AND ".join(f"({cell} IS NULL OR {cell} < '!' AND trim({cell}) = '')" for cell in cells)
        if blank == self.ignored == self.ragged == "false":
            return select_arrays(self.workspace, list(wanted), self.query), None
        state = f"WHEN {self.ignored} THEN {IGNORED} WHEN {self.ragged} THEN {RAGGED} WHEN {blank} THEN {BLANK}"
        expressions = [*wanted, f"(CASE {state} ELSE {FILLED} END)::TINYINT"]
        *arrays, states = select_arrays(self.workspace, expressions, self.query)
        return arrays, states if states.any() else None

    def cell(self, row: int, index: int) -> str:
        return (self._rows(f"SELECT c{index}::VARCHAR FROM ({self.query}) LIMIT 1 OFFSET {row}")[0][0] or "").strip()

    def count(self) -> int:
        filled = " OR ".join(f"c{index} IS NOT NULL" for index in range(min(len(self.names), 50)))
        return int(self._rows(f"SELECT count(*) FROM ({self.query}) WHERE NOT ({self.ignored}) AND ({filled})")[0][0])

    def is_empty(self, index: int) -> bool:
        """Whether no cell of a column holds anything."""
        query = f"SELECT 1 FROM ({self.query}) WHERE NOT ({self.ignored}) AND trim(c{index}::VARCHAR) <> '' LIMIT 1"
        return not any(self.first_cells(index)) and not self._rows(query)

    def _rows(self, query: str) -> list[tuple]:
        return self.workspace.connection.execute(query).fetchall()


@dataclass(frozen=True)
class Column:
    """One column of a table."""

    table: Table
    index: int

    @property
    def name(self) -> str:
        return self.table.names[self.index]

    @property
    def unit(self) -> str:
        """The unit that the format or a row of units gives, if any."""
        return self.table.units[self.index] if self.index < len(self.table.units) else ""

    @property
    def sql(self) -> str:
        return f"c{self.index}"

    @property
    def type(self) -> str:
        return self.table.type(self.index)

    @property
    def sample(self) -> list[str]:
        return self.table.first_cells(self.index)


@dataclass(frozen=True)
class Log:
    """One record of an experiment, or a piece of one: tables that stand side by side."""

    label: str
    tables: Sequence[Table]
    variable: str = ""  # the set of trials that it belongs to
    has_hidden: bool = False  # whether the columns that are not listed are offered too

    @cached_property
    def columns(self) -> list[Column]:
        return [
            Column(table, index)
            for table in self.tables
            for index in (range(len(table.names)) if table.listed is None or self.has_hidden else table.listed)
        ]


def select_arrays(workspace: Workspace, expressions: Sequence[str], query: str) -> list[Array]:
    """One array for each SQL expression, from one pass over a query. NULL is masked."""
    chosen = ", ".join(f"{expression} AS e{index}" for index, expression in enumerate(expressions))
    return list(workspace.connection.execute(f"SELECT {chosen} FROM ({query})").fetchnumpy().values())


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
