"""Find the columns that a request names in a log, and the clock that each of them goes by."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from certidyn.data.errors import InputError
from certidyn.io.formats.options import option
from certidyn.io.formats.table import Column, Log, Table
from certidyn.io.logs.request import Request
from certidyn.io.parsing import dates
from certidyn.io.parsing.filters import Condition
from certidyn.io.parsing.kinds import column_kind
from certidyn.io.parsing.selection import Key, has_column, is_position, named, select, select_one

Clock = tuple[Column, ...]  # one column of times, a date and a clock column, or none


@dataclass
class Group:
    """Columns whose rows line up. `channels` has each under its place among all chosen, and `clocks` must agree."""

    channels: dict[int, Column] = field(default_factory=dict)
    clocks: list[Clock] = field(default_factory=list)
    conditions: list[tuple[Condition, Column]] = field(default_factory=list)


@dataclass(frozen=True)
class Names:
    """The chosen channels. They are numbered in this order, and the mode follows them."""

    measured: tuple[str, ...]
    inputs: tuple[str, ...]  # with the disturbances at the end
    disturbances: tuple[str, ...]
    setpoints: tuple[str, ...]

    @property
    def all(self) -> tuple[str, ...]:
        return self.measured + self.inputs + self.setpoints


def choose(log: Log, request: Request) -> tuple[Names, list[Group]]:
    """The names, and the columns in one group or, with resampling, in a group for each clock."""
    roles = [select(log, keys) for keys in (request.measured, request.inputs, request.disturbances, request.setpoints)]
    measured, inputs, disturbances, setpoints = (tuple(column.name for column in role) for role in roles)
    columns = [column for role in roles for column in role]
    if len(set(columns)) < len(columns):
        twice = next(column for column in columns if columns.count(column) > 1)
        raise InputError(f"Column {twice.name!r} is chosen twice. Give each column one role.")
    if request.mode is not None:
        columns.append(select_one(log, request.mode, "mode"))
    tables = list(dict.fromkeys(column.table for column in columns))
    conditions = [(one, column) for one in request.where for column in _condition_columns(log, tables, one.name)]
    clocks = _clocks(log, columns + [column for _, column in conditions], request)
    groups: dict[Clock, Group] = {}

    def group_of(column: Column) -> Group:
        clock = clocks[column]
        group = groups.setdefault(clock if request.resample else (), Group())
        if clock and clock not in group.clocks:
            group.clocks.append(clock)
        return group

    for place, column in enumerate(columns):
        group_of(column).channels[place] = column
    for condition, column in conditions:
        group_of(column).conditions.append((condition, column))
    if len(groups) > 1 and request.rows != (0, float("inf")):
        raise InputError(f"Channels on different clocks share no row numbers. Use {option('time_range')}, not rows.")
    return Names(measured, inputs + disturbances, disturbances, setpoints), list(groups.values())


def _condition_columns(log: Log, tables: list[Table], name: str) -> list[Column]:
    """The column of this name in each table in use, such as the quality beside each tag, or else the one in the log."""
    found = [] if is_position(name) else [named(table.columns, name) for table in tables]
    return [columns[0] for columns in found if len(columns) == 1] or [select_one(log, name, "where")]


def _clocks(log: Log, columns: list[Column], request: Request) -> dict[Column, Clock]:
    """The clock of each column. One that has none goes by the first that there is."""
    if request.time is None:
        clocks: dict[Column, Clock] = {one: (one.table.clock,) if one.table.clock else () for one in columns}
    else:
        found = {table: _time_columns(log, table, request.time) for table in {column.table for column in columns}}
        clocks = {column: _nearest(column, found[column.table]) for column in columns}
        in_use = {time for clock in clocks.values() for time in clock}
        if unused := [time for times in found.values() for time in times if time not in in_use]:
            raise InputError(
                f"time names {unused[0].name!r}, which times none of the chosen columns. It takes one column, a date "
                "and a clock time, or one column for each rate, to the left of its channels."
            )
    first = next(filter(None, clocks.values()), ())
    if not first and request.resample:
        raise InputError(f"resample needs the column of times; name it with {option('time')}.")
    if not first and request.is_cut_by_time and request.dt is None:
        raise InputError(f"A time range needs {option('time')} or {option('dt')}. Or use {option('rows')}.")
    return {column: clock or first for column, clock in clocks.items()}


def _time_columns(log: Log, table: Table, keys: list[Key]) -> list[Column]:
    """The columns that the keys name, as near to a table as they can be found."""
    names = [key for key in keys if isinstance(key, str) and not is_position(key.split(",")[0])]
    for scope in _scopes(log, table) if len(names) == len(keys) else ():
        if all(has_column(scope, name) for name in names):
            return select(scope, keys)
    return select(log, keys)


def _scopes(log: Log, table: Table) -> Iterator[Log]:
    yield Log(table.label, [table], has_hidden=True)
    in_file = [other for other in log.tables if other.label == table.label]
    yield Log(table.label, [other for other in in_file if other.group == table.group])
    yield Log(table.label, in_file)
    for label in dict.fromkeys(other.label for other in log.tables):
        yield Log(label, [other for other in log.tables if other.label == label])


def _nearest(column: Column, times: list[Column]) -> Clock:
    """Of several time columns, the last one before a column in its table, or else one of its file and length."""
    if len(times) < 2 or _is_date_and_clock(times):
        return tuple(times)
    table = column.table
    before = [time for time in times if time.table is table and time.index < column.index]
    if before:
        return (max(before, key=lambda time: time.index),)
    return (max(times, key=lambda time: (time.table.label == table.label, time.table.count() == table.count())),)


def _is_date_and_clock(times: list[Column]) -> bool:
    is_dated = [column_kind(time) == "date" and dates.holds_dates(time) for time in times]
    return len(times) == 2 and any(is_dated) and not all(is_dated)
