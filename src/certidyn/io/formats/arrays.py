"""Tables of channels, which are loaded only once they are chosen."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.io.formats.channel import Channel
from certidyn.io.formats.failures import reading
from certidyn.io.formats.table import SAMPLE_ROWS, Column, Log, Table, check_size, select_arrays
from certidyn.io.formats.workspace import Workspace, new_name
from certidyn.io.parsing.units import seconds_in

_TYPES = {"f": "DOUBLE", "M": "TIMESTAMP_NS", "m": "INTERVAL", "O": "VARCHAR"}


@dataclass(eq=False, kw_only=True)
class ArrayTable(Table):
    """Channels of equal length. One that is asked for as it stands does not pass through DuckDB."""

    channels: Sequence[Channel]
    shifts: dict[int, float] = field(default_factory=dict, init=False)  # to be added to columns of times
    _loaded: dict[tuple[int, int], Array] = field(default_factory=dict, init=False)

    def array(self, index: int, most: int | None = None) -> Array:
        """A column, or at `most` so many of its first rows, as float64, nanoseconds or text."""
        count = min(self.count(), most or self.count())
        if (index, count) not in self._loaded:
            with reading(self.label, is_library=True):
                values = _uniform(self.channels[index].load(count))
            self._loaded[index, count] = values + self.shifts[index] if index in self.shifts else values
        return self._loaded[index, count]

    def type(self, index: int) -> str:
        kind = self.array(index, SAMPLE_ROWS).dtype.kind
        return "TIMESTAMPTZ_NS" if kind == "M" and self.channels[index].is_zoned else _TYPES.get(kind, "VARCHAR")

    def first_cells(self, index: int) -> list[str]:
        return [_text(cell) for cell in self.array(index, SAMPLE_ROWS)]

    def fetch(self, wanted: Mapping[str, int]) -> tuple[list[Array], Array | None]:
        check_size(self.label, self.count(), len(wanted))
        for index in wanted.values():
            if self.array(index).dtype.kind == "c":
                raise InputError(
                    f"{self.names[index]!r} in {self.label} holds complex values. Save plain real arrays, such as its "
                    "real and imaginary parts."
                )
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
        return self.channels[0].rows


def log_of(channels: Sequence[Channel], label: str, workspace: Workspace, *, within: str = "") -> Log:
    """Neighbours that share their group, length and times make a table. Names count from the group `within`."""
    clocks = {channel.times for channel in channels}
    columns: dict[Channel | None, Column] = {}
    tables: dict[Table, Channel | None] = {}
    listed = set(channels)

    def place(channel: Channel) -> tuple[str, int, Channel | None]:
        return channel.group, channel.rows, channel if channel in clocks else channel.times

    for (group, _, times), neighbours in itertools.groupby(channels, place):
        offered = list(neighbours)
        members = [*offered, times] if times and times not in listed else offered
        table = ArrayTable(
            label=label,
            workspace=workspace,
            channels=members,
            names=[member.full_name.removeprefix(within and f"{within}.") for member in members],
            units=[member.unit for member in members],
            notes=[f"{label}: {member.note}" for member in members if member.note and member is not times],
            clock_note=f"{label}: {times.note}" if times and times.note else "",
            group=group.removeprefix(within).removeprefix("."),
            listed=range(len(offered)),
        )
        columns |= zip(members, table.columns, strict=True)
        tables[table] = times
    for own, times in tables.items():
        own.clock = columns.get(times)
        workspace.callback(setattr, own, "clock", None)  # a table that refers to itself would keep its arrays for long
    return Log(label, list(tables))


def count_from_earliest(tables: Sequence[Table]) -> None:
    """Make the times of files that state when they started count from the earliest of them."""
    clocks = {
        table.clock: table.clock.table.channels[table.clock.index]
        for table in tables
        if table.clock and isinstance(table.clock.table, ArrayTable)
    }
    earliest = min((times.epoch for times in clocks.values() if times.epoch is not None), default=0.0)
    for column, times in clocks.items():
        if times.epoch is not None and (delay := round(times.epoch - earliest, 6)):
            assert isinstance(column.table, ArrayTable)
            column.table.shifts[column.index] = delay / (seconds_in(times.unit) or 1)
            column.table.notes.append(f"{column.table.label}: it starts {delay:g} s after the earliest of the files.")


def _uniform(array: Array) -> Array:
    if array.dtype.kind in "biuf":
        return np.ascontiguousarray(np.ma.filled(array.astype(np.float64, copy=False), np.nan))
    if array.dtype.kind in "mM":
        return array.astype(f"{array.dtype.kind}8[ns]", copy=False)
    if array.dtype.kind == "c":
        return array
    cells = (cell.decode(errors="replace") if isinstance(cell, bytes) else cell for cell in array.tolist())
    return np.array(["" if cell is None else str(cell) for cell in cells], dtype=object)


def _text(cell: object) -> str:
    if isinstance(cell, np.datetime64):
        return str(cell).replace("T", " ").removesuffix(".000000000").replace("Na ", "NaT")
    if isinstance(cell, np.timedelta64):
        return f"{cell / np.timedelta64(1, 's')}"
    return str(cell).strip()
