"""Turn what the user names as a source into open logs."""

import csv
import glob
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from certidyn.data.errors import InputError, unknown_name
from certidyn.io.formats.excel import open_workbook
from certidyn.io.formats.frames import open_frame
from certidyn.io.formats.options import FileOptions, option
from certidyn.io.formats.table import Column, QueryTable, connect, literal
from certidyn.io.formats.text import open_text
from certidyn.io.formats.variables import load_mat, load_npz, open_variables

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MAX_LOADED_BYTES = 2_000_000_000  # for the formats that are loaded whole
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
_LOADERS = {".mat": load_mat, ".npz": load_npz}


@dataclass(frozen=True)
class Log:
    """One record of an experiment: tables that stand side by side."""

    label: str
    tables: list[QueryTable]
    variable: str = ""  # the set of trials that it belongs to

    @property
    def columns(self) -> list[Column]:
        return [Column(table, index) for table in self.tables for index in range(len(table.names))]


@contextmanager
def open_logs(source: Any, options: FileOptions, *, join: bool = False, survey: bool = False) -> Iterator[list[Log]]:
    """The logs of a source, open for as long as the context lasts."""
    given = list(source) if isinstance(source, list | tuple | Iterator) else [source]
    if not given:
        raise InputError("The list of logs is empty; give at least one file or data frame.")
    items = [found for item in given for found in (find_paths(item) if is_path(item) else [item])]
    names = [item.name for item in items if isinstance(item, Path)]
    distinct = len(set(names)) == len(names)
    with ExitStack() as stack:
        db = stack.enter_context(connect())
        logs = []
        for number, item in enumerate(items):
            if isinstance(item, Path):
                label = item.name if distinct else str(item)
                with reading(label):
                    logs += _open_file(item, label, options, db, stack, survey)
            else:
                label = "The data frame" if len(items) == 1 else f"Data frame {number}"
                logs.append(Log(label, [open_frame(item, label, db)]))
        if join:
            logs = [Log(" + ".join(log.label for log in logs), [t for log in logs for t in log.tables])]
        yield logs


@contextmanager
def reading(label: str) -> Iterator[None]:
    """Report a file that the system or a parser refuses as an InputError."""
    import duckdb

    try:
        yield
    except (UnicodeError, duckdb.Error, OSError, EOFError, zlib.error, csv.Error) as error:
        if isinstance(error, UnicodeError) or "invalid unicode" in str(error).lower():
            raise InputError(
                f"{label} is not text in the expected encoding (UTF-8 unless stated). Give its encoding, "
                f"such as {option('encoding', 'cp1252')} for Windows, or utf-16 for a spreadsheet's Unicode "
                "text."
            ) from None
        reason = str(error).strip().splitlines()[0]
        raise InputError(f"{label} cannot be read ({reason}). Check that the file is whole.") from error


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def is_divisible(path: Path) -> bool:
    """Whether a file can be read a piece at a time."""
    return path.suffix.lower() not in (*_LOADERS, *_WORKBOOKS)


def is_path(item: Any) -> bool:
    return isinstance(item, str | os.PathLike)


def find_paths(item: Any) -> list[Path]:
    """A file, or the files that match a pattern, with run2 before run10."""
    path = Path(os.path.expanduser(item))
    if os.path.isfile(path):
        return [path]
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder. Name its files, or give a pattern such as '{path / '*.csv'}'.")
    if os.path.exists(path):
        raise InputError(f"{path} is a pipe or a device; a regular file is needed. Save the log first.")
    matches = [match for match in glob.glob(str(path), recursive=True) if os.path.isfile(match)]
    if matches:
        return [Path(m) for m in sorted(matches, key=lambda m: re.sub(r"\d+", lambda d: d[0].zfill(20), m))]
    nearby = sorted(other.name for other in path.parent.glob("*")) if os.path.isdir(path.parent) else []
    if nearby:
        raise unknown_name(f"file in {path.parent.absolute()} that matches", path.name, nearby)
    raise InputError(f"There is no file that matches {str(item)[:200]!r}. Check the path.")


def _open_file(
    path: Path, label: str, options: FileOptions, db: "DuckDBPyConnection", stack: ExitStack, survey: bool
) -> list[Log]:
    suffix = path.suffix.lower()
    if not is_divisible(path) and path.stat().st_size > MAX_LOADED_BYTES:
        raise InputError(
            f"{label} has {path.stat().st_size:,} bytes; the limit for this format is {MAX_LOADED_BYTES:,}. "
            "Save it as Parquet or CSV."
        )
    if suffix in _LOADERS:
        trials = open_variables(_LOADERS[suffix](path, label), label, options.variable, db, survey=survey)
        return [Log(*trial) for trial in trials]
    if suffix in _WORKBOOKS:
        return [Log(label, [open_workbook(path, label, options, db)])]
    if is_parquet(path):
        return [Log(label, [open_parquet(path, label, db)])]
    return [Log(label, [open_text(path, label, options, db, stack)])]


def open_parquet(path: Path, label: str, db: "DuckDBPyConnection") -> QueryTable:
    scan = f"read_parquet({literal(glob.escape(str(path.absolute())))}, hive_partitioning = false)"
    names = db.sql(f"SELECT * FROM {scan}").columns
    return QueryTable(
        label=label,
        names=[name.strip() for name in names],
        connection=db,
        query=f"SELECT * FROM {scan} AS t({', '.join(f'c{index}' for index in range(len(names)))})",
        estimated_rows=db.execute(f"SELECT count(*) FROM {scan}").fetchall()[0][0],
    )
