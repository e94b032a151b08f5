"""Open delimited or space-aligned text, plain or gzipped."""

import csv
import glob
import gzip
import itertools
import shutil
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from certidyn.data.errors import InputError
from certidyn.io.layout import SPACE, WORD, Layout, find_layout
from certidyn.io.options import FileOptions, option
from certidyn.io.table import Table, check_width, literal

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

HEAD_LINES = 200  # the header must lie within the first half of these
MAX_LINE = 1_000_000  # characters


def open_text(
    path: Path, label: str, options: FileOptions, db: "DuckDBPyConnection", stack: ExitStack
) -> Table:
    """The table in a text file."""
    if options.encoding.lower() not in ("utf-8", "utf8"):
        path = _as_utf8(path, options.encoding, stack)
    with _open(path) as file:
        bounded = iter(partial(file.readline, MAX_LINE), "")
        lines = list(itertools.islice(bounded, options.skip_rows, options.skip_rows + HEAD_LINES))
    if any(len(line) >= MAX_LINE or "\0" in line for line in lines):
        raise InputError(
            f"{label} holds NUL bytes or a line of over {MAX_LINE:,} characters, so it is not a text table. "
            f"Check the file's extension, or give its {option('encoding')}, such as utf-16."
        )
    layout = find_layout(lines, label, separator=options.separator)
    header, skip = layout.header, options.skip_rows + layout.first_line
    check_width(label, len(header.names))
    query, ragged = _query(path, layout, skip)
    by_line = layout.separator == SPACE or len(header.names) == 1
    blank = "words = [] OR " if layout.separator == SPACE and len(header.names) > 1 else ""
    return Table(
        label=label,
        names=header.names,
        units=header.units,
        connection=db,
        query=query,
        notes=header.notes(label),
        ignored=blank + header.ignored(),
        ragged=ragged,
        locate=partial(_locate, path, skip, None if by_line else layout.separator),
        estimated_rows=path.stat().st_size // (2 * max(map(len, lines))),
    )


def _query(path: Path, layout: Layout, skip: int) -> tuple[str, str]:
    """The query for the cells as text, and the condition for a row with the wrong number of them."""
    width = len(layout.header.names)

    def scan(separator: str, quote: str, columns: list[str]) -> str:
        types = ", ".join(f"{name}: 'VARCHAR'" for name in columns)
        return (
            f"read_csv({literal(glob.escape(str(path.absolute())))}, auto_detect = false, header = false, "
            f"skip = {skip}, delim = {literal(separator)}, quote = {literal(quote)}, escape = {literal(quote)}, "
            f"columns = {{{types}}}, "
            f"compression = '{'gzip' if _is_gzip(path) else 'none'}', hive_partitioning = false, "
            f"strict_mode = false, null_padding = true, parallel = {not layout.multiline})"
        )

    lines = scan("\x1f", "", ["line"])
    if layout.separator == SPACE:
        cells = ", ".join(f"trim(words[{index + 1}], '\"') AS c{index}" for index in range(width))
        words = f"SELECT regexp_extract_all(coalesce(line, ''), {literal(WORD)}) AS words FROM {lines}"
        return f"SELECT {cells}, words FROM ({words})", f"len(words) NOT IN (0, {width})"
    if width == 1:  # here an empty line is a missing value, which a scan of several columns would skip
        return f"SELECT trim(line, {literal(layout.separator + chr(34))}) AS c0 FROM {lines}", "false"
    columns = [*(f"c{index}" for index in range(width)), "surplus"]
    # A number past the last column means that a stray separator has shifted the cells. A remark there is harmless.
    ragged = "surplus IS NOT NULL AND try_cast(replace(surplus, ',', '.') AS DOUBLE) IS NOT NULL"
    return f"SELECT * FROM {scan(layout.separator, chr(34), columns)}", ragged


def _locate(path: Path, skip: int, separator: str | None, row: int) -> str:
    """The line of the file that holds a row. The scan of delimited text does not count empty lines."""
    line = row + 1
    if separator is not None:
        with _open(path) as file:
            reader = csv.reader(itertools.islice(file, skip, None), delimiter=separator)
            next(itertools.islice(filter(None, reader), row, None), None)
            line = reader.line_num
    return f"line {skip + line} (data row {row}, counting from 0)"


def _is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _open(path: Path, encoding: str = "utf-8-sig") -> TextIO:
    return gzip.open(path, "rt", encoding=encoding) if _is_gzip(path) else path.open(encoding=encoding)


def _as_utf8(path: Path, encoding: str, stack: ExitStack) -> Path:
    """A temporary copy in UTF-8, since DuckDB itself knows few encodings."""
    copy = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "log.txt"
    with _open(path, encoding) as source, copy.open("w", encoding="utf-8") as target:
        shutil.copyfileobj(source, target)
    return copy
