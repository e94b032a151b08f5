"""Open a sheet of a workbook."""

from pathlib import Path
from typing import Any

from certidyn.data.errors import InputError, unknown_name
from certidyn.io.formats.compressed import check_archive
from certidyn.io.formats.failures import reading
from certidyn.io.formats.options import FileOptions, option
from certidyn.io.formats.table import QueryTable
from certidyn.io.formats.text import HEAD_LINES
from certidyn.io.formats.workspace import Workspace, new_name
from certidyn.io.parsing.header import find_header


def open_workbook(path: Path, label: str, options: FileOptions, workspace: Workspace) -> QueryTable:
    """The chosen sheet, or else the first that holds a table of numbers."""
    import fastexcel

    check_archive(path, label)
    with reading(label, is_library=True):
        book = fastexcel.read_excel(path)
        sheets = book.sheet_names
        for name in sheets if options.sheet is None else [_sheet_name(options.sheet, sheets)]:
            if table := _open_sheet(book, name, label, options.skip_rows, workspace):
                if options.sheet is None and len(sheets) > 1:
                    listed = ", ".join(map(repr, sheets))
                    table.notes.append(
                        f"{label}: read sheet {name!r} of {listed}. Choose another with {option('sheet')}."
                    )
                return table
    where = label if options.sheet is None else f"Sheet {options.sheet!r} of {label}"
    raise InputError(f"{where} has 0 rows of numbers, and at least 2 are needed. Its sheets are {sheets}.")


def _sheet_name(sheet: str | int, sheets: list[str]) -> str:
    wanted = str(sheet).strip()
    for name in sheets:
        if isinstance(sheet, str) and name.strip().casefold() == wanted.casefold():
            return name
    if wanted.isdecimal() and int(wanted) < len(sheets):
        return sheets[int(wanted)]
    raise unknown_name("sheet", wanted, sheets)


def _open_sheet(book: Any, name: str, label: str, skip: int, workspace: Workspace) -> QueryTable | None:
    # fastexcel rounds numbers to nine decimals when it writes them as text, so they are loaded as floats too.
    texts, floats = (book.load_sheet(name, header_row=None, skip_rows=0, dtypes=kind) for kind in ("string", "float"))
    if not texts.height or not texts.width:
        return None
    db, stored = workspace.connection, new_name()
    for suffix, sheet in (("t", texts), ("f", floats)):
        db.from_arrow(sheet).to_table(f"{stored}_{suffix}")
    cells = ", ".join(
        f"CASE WHEN try_cast(t.t{i} AS DOUBLE) <> f.f{i} THEN f.f{i}::VARCHAR ELSE t.t{i} END AS c{i}"
        for i in range(texts.width)
    )
    t_names, f_names = (", ".join(f"{letter}{i}" for i in range(texts.width)) for letter in "tf")
    query = f"SELECT {cells} FROM {stored}_t AS t({t_names}) POSITIONAL JOIN {stored}_f AS f({f_names})"
    head = db.execute(f"{query} LIMIT {HEAD_LINES} OFFSET {skip}").fetchall()
    rows = [[(cell or "").strip() for cell in row] for row in head]
    for row in rows:
        while row and not row[-1]:
            row.pop()
    if not any(rows):
        return None
    header = find_header(rows, label)
    if not header.numeric:
        return None
    first = skip + header.start
    return QueryTable(
        label=label,
        names=header.names,
        units=header.units,
        workspace=workspace,
        query=f"{query} OFFSET {first}",
        notes=header.notes(label),
        ignored=header.ignored(),
        locate=lambda row: f"row {first + row + 1} of sheet {name!r}",
    )
