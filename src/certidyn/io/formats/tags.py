"""Offer the tags of a historian's table of time, tag and value as columns."""

import re
from collections.abc import Sequence
from dataclasses import replace

from certidyn.data.errors import InputError
from certidyn.io.formats.arrays import ArrayTable
from certidyn.io.formats.options import option
from certidyn.io.formats.table import Column, Log, QueryTable, Table, check_width
from certidyn.io.formats.workspace import literal, new_name
from certidyn.io.parsing.kinds import column_kind, likely_time
from certidyn.io.parsing.selection import Keys, fold, has_column, select

_TAG = re.compile(r"_?(tag|point|signal|channel|sensor|variable|item|metric|field|key|name|topic)[ _]?(name|id|path)?")
_VALUE = re.compile(r"_?(value|val|reading|measurement|wert)\b.*")


def with_tags(log: Log, tags: Keys | None, wanted: Sequence[str] | None, *, is_whole: bool = True) -> Log:
    """The log with a table for each tag, if `tags` names the tag and value columns or the `wanted` names call for it.

    A piece of a log may lack a tag, so there the wanted names that are no columns are taken to be tags.
    """
    absent = [name for name in wanted or () if not has_column(log, name)]
    if not tags and wanted is not None and not absent:
        return log
    tables = list(log.tables)
    for table in log.tables:
        columns = _tag_columns(Log(table.label, [table]), tags, is_wanted=wanted is not None and is_whole)
        if columns is None:
            continue
        if isinstance(table, QueryTable) and is_whole:
            table = _stored(table)
        names = _distinct(table, columns[0].index)
        if not is_whole:
            known = set(map(fold, names))
            parts = [part.strip() for name in absent for part in name.split(",")]
            names += [part for part in parts if fold(part) not in known and not has_column(log, part)]
        clock = likely_time(table.columns)
        for name in names:
            tables.append(_tag_table(table, *columns, name, clock[0] if len(clock) == 1 else None))
            tables[-1].is_loose_tag = not is_whole
    return Log(log.label, tables, log.variable)


def _tag_columns(log: Log, tags: Keys | None, *, is_wanted: bool) -> tuple[Column, Column] | None:
    if tags:
        chosen = select(log, tags)
        if len(chosen) != 2:
            raise InputError(f"{option('tags')} names {len(chosen)} column(s); it needs the tag and the value column.")
        return chosen[0], chosen[1]
    if not 3 <= len(log.columns) <= 12 or log.tables[0].clock is not None:
        return None
    times = likely_time(log.columns)
    others = [column for column in log.columns if column not in times]
    words = [column for column in others if column_kind(column) == "text"]
    numbers = [column for column in others if column_kind(column) == "number"]
    named_tags = [column for column in words if _TAG.fullmatch(fold(column.name))]
    named_values = [column for column in others if _VALUE.fullmatch(fold(column.name))]
    keys, values = named_tags[:1] or words, named_values[:1] or numbers
    # A log of one channel and a mode has this shape too, so the header must say more, unless a name is being sought.
    is_likely = bool(times and (named_tags or named_values or is_wanted))
    return (keys[0], values[0]) if is_likely and len(keys) == len(values) == 1 and keys != values else None


def _stored(table: QueryTable) -> QueryTable:
    """The table in memory, so that the file is not parsed again for each tag."""
    name = new_name()
    table.workspace.connection.execute(f"CREATE TABLE {name} AS {table.query}")
    return replace(table, query=f"FROM {name}")


def _distinct(table: Table, index: int) -> list[str]:
    if isinstance(table, QueryTable):
        query = f"SELECT DISTINCT trim(c{index}::VARCHAR) FROM ({table.query}) WHERE NOT ({table.ignored}) LIMIT 20000"
        found = {name for (name,) in table.workspace.connection.execute(query).fetchall()}
    else:
        assert isinstance(table, ArrayTable)
        found = {str(name).strip() for name in set(table.array(index))}
    check_width(f"The tags of {table.label}", len(found))
    return sorted(name for name in found if name)


def _tag_table(table: Table, key: Column, value: Column, tag: str, clock: Column | None) -> Table:
    """The rows of one tag, whose value column bears its name."""
    rows: Table
    if isinstance(table, QueryTable):
        query = f"FROM ({table.query}) WHERE trim({key.sql}::VARCHAR) = {literal(tag)}"
        rows = replace(table, query=query, opening=None, estimated_rows=0)
    else:
        assert isinstance(table, ArrayTable)
        cells = table.array(key.index)
        chosen = (cells if cells.dtype == object else cells.astype(str)) == tag
        channels = [
            replace(channel, rows=int(chosen.sum()), load=lambda count, at=at: table.array(at)[chosen][:count])  # type: ignore[misc]
            for at, channel in enumerate(table.channels)
        ]
        rows = replace(table, channels=channels)
    rows.names = [tag if column.index == value.index else column.name for column in table.columns]
    rows.listed, rows.group, rows.clock = [value.index], tag, clock and Column(rows, clock.index)
    rows.locate = lambda row: f"reading {row} of {tag!r} (counting from 0)"
    return rows
