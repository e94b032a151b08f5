"""Open Parquet and JSON lines, whose columns have types. The fields of a struct become columns `name.field`."""

import base64
import glob
import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from certidyn.data.errors import InputError
from certidyn.io.formats.compressed import check_loadable
from certidyn.io.formats.table import Log, QueryTable, check_width
from certidyn.io.formats.workspace import Workspace, literal, new_name
from certidyn.io.parsing.selection import has_column

JSON_SAMPLE = 2048  # rows
_TICKS_PER_SECOND = {"SECOND": 1, "MILLI": 10**3, "MICRO": 10**6, "NANO": 10**9}


def open_parquet(path: Path, label: str, workspace: Workspace) -> QueryTable:
    scan = f"read_parquet({_pattern(path)}, hive_partitioning = false)"
    table = _typed_table(scan, label, workspace, _durations(path, workspace))
    if any(name.endswith("_1") for name in table.names):  # DuckDB makes T_1 of a T that follows a t
        schema = workspace.connection.execute(f"SELECT name FROM parquet_schema({_pattern(path)})").fetchall()
        renamed = {f"{name}_1": name for (name,) in schema if (f"{name}_1",) not in schema}
        table.names = [renamed.get(name, name) for name in table.names]
    return table


def parquet_pieces(path: Path, label: str, workspace: Workspace, rows: int) -> Iterator[QueryTable]:
    """The tables of about so many `rows` that make up a Parquet file."""
    whole = open_parquet(path, label, workspace)
    groups = f"SELECT DISTINCT row_group_id, row_group_num_rows FROM parquet_metadata({_pattern(path)}) ORDER BY 1"
    edges = [0]
    for end in itertools.accumulate(size for _, size in workspace.connection.execute(groups).fetchall()):
        # Pieces end with a row group where they can, so that none is decoded twice.
        first, size = edges[-1], end - edges[-1]
        if size >= 0.9 * rows:
            count = max(size // rows - 1, 1)
            edges += [first + size * (index + 1) // count for index in range(count)]
    if edges[-1] < whole.estimated_rows or len(edges) == 1:
        edges.append(whole.estimated_rows)
    for first, last in itertools.pairwise(edges):
        query = f"{whole.query} WHERE file_row_number >= {first} AND file_row_number < {last}"
        if "file_row_number" in map(str.lower, whole.names):  # the file's own column hides DuckDB's
            query = f"{whole.query} LIMIT {last - first} OFFSET {first}"
        yield replace(
            whole,
            query=query,
            opening=whole,
            estimated_rows=0,
            goes_on=last < edges[-1],
            locate=lambda row, first=first: whole.locate(first + row),  # type: ignore[misc]
        )


def open_json(path: Path, label: str, workspace: Workspace, wanted: Sequence[str] | None) -> QueryTable:
    """One object a row. The first rows show the keys, unless they lack a `wanted` one or later rows do not fit them."""
    import duckdb

    check_loadable(label, path.stat().st_size)

    def parsed(sample: int) -> QueryTable:
        source = f"{_pattern(path)}, hive_partitioning = false, compression = 'uncompressed'"
        # DuckDB would otherwise guess the order of day and month, and drop nanoseconds. No date fits these formats.
        found = workspace.connection.sql(
            f"FROM read_json({source}, sample_size = {sample}, map_inference_threshold = -1, "
            "field_appearance_threshold = 0, dateformat = '?%Y', timestampformat = '?%Y')"
        )
        if found.columns == ["json"]:
            raise InputError(
                f"{label} is JSON, but not a table. Write one object for each row, with a key per channel."
            )
        types = zip(found.columns, map(_widened, found.types), strict=True)
        columns, stored = ", ".join(f"{literal(name)}: {literal(kind)}" for name, kind in types), new_name()
        scan = f"read_json({source}, format = 'auto', records = true, columns = {{{columns}}})"
        workspace.connection.execute(f"CREATE TABLE {stored} AS FROM {scan}")
        return _typed_table(stored, label, workspace, {})

    if wanted:
        with suppress(duckdb.InvalidInputException):
            table = parsed(JSON_SAMPLE)
            if all(has_column(Log(label, [table]), name) for name in wanted):
                return table
    return parsed(-1)


def _widened(kind: Any) -> str:
    """A type with doubles for its integers. DuckDB would round a later 1.5 in a column of whole numbers."""
    if kind.id == "struct":
        fields = (f'"{name.replace(chr(34), 2 * chr(34))}" {_widened(inner)}' for name, inner in kind.children)
        return f"STRUCT({', '.join(fields)})"
    if kind.id == "list":
        return f"{_widened(kind.children[0][1])}[]"
    return "DOUBLE" if kind.id.endswith("int") else "JSON" if kind.id == "null" else str(kind)


def _typed_table(source: str, label: str, workspace: Workspace, durations: dict[str, int]) -> QueryTable:
    relation = workspace.connection.sql(f"FROM {source}")
    keys = [f"k{index}" for index in range(len(relation.columns))]
    aliased = f"{source} AS t({', '.join(keys)})"

    def leaves(name: str, sql: str, kind: Any) -> Iterator[tuple[str, str]]:
        if kind.id == "struct":
            for field, inner in kind.children:
                yield from leaves(f"{name}.{field}", f"struct_extract({sql}, {literal(field)})", inner)
        elif kind.id in ("list", "array"):
            length = workspace.connection.execute(f"SELECT max(len({sql})) FROM {aliased}").fetchall()[0][0] or 0
            check_width(f"{name} in {label}", length)
            for index in range(length):
                yield from leaves(f"{name}[{index}]", f"{sql}[{index + 1}]", kind.children[0][1])
        elif str(kind) == "JSON":  # values of mixed types
            yield name, f"({sql} ->> '$')"
        else:
            yield name, f"{sql} / {durations[name]}" if name in durations else sql

    columns = [leaf for column in zip(relation.columns, keys, relation.types, strict=True) for leaf in leaves(*column)]
    return QueryTable(
        label=label,
        names=[name.strip() for name, _ in columns],
        units=["s" if name in durations else "" for name, _ in columns],
        workspace=workspace,
        query=f"SELECT {', '.join(f'{sql} AS c{index}' for index, (_, sql) in enumerate(columns))} FROM {aliased}",
        estimated_rows=workspace.connection.execute(f"SELECT count(*) FROM {source}").fetchall()[0][0],
    )


def _durations(path: Path, workspace: Workspace) -> dict[str, int]:
    """The ticks per second of each column of durations. Parquet holds them as integers; Arrow's schema says more."""
    query = f"SELECT value FROM parquet_kv_metadata({_pattern(path)}) WHERE key = 'ARROW:schema'"
    found = workspace.connection.execute(query).fetchall()
    if not found:
        return {}
    import nanoarrow

    try:
        fields = nanoarrow.ArrayStream.from_readable(base64.b64decode(found[0][0])).schema.fields
    except RuntimeError:  # a type that it does not know must not make the whole file unreadable
        return {}
    return {field.name: _TICKS_PER_SECOND[field.unit.name] for field in fields if field.type.name == "DURATION"}


def _pattern(path: Path) -> str:
    return literal(glob.escape(str(path.absolute())))
