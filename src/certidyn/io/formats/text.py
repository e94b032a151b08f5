"""Open delimited or space-aligned text, plain or gzipped."""

import csv
import glob
import gzip
import itertools
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from certidyn.data.errors import InputError
from certidyn.io.formats.options import FileOptions, option
from certidyn.io.formats.table import QueryTable, check_width, literal
from certidyn.io.parsing.layout import SPACE, WORD, TextLayout, find_layout

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

HEAD_LINES = 200  # the header must lie within the first half of these
SMALL_FILE = 16_000_000  # bytes
MAX_LINE = 1_000_000  # characters


def open_text(path: Path, label: str, options: FileOptions, db: "DuckDBPyConnection", stack: ExitStack) -> QueryTable:
    """The table in a text file."""
    if options.encoding.lower() not in ("utf-8", "utf8"):
        path = _as_utf8(path, options.encoding, stack)
    with open_lines(path) as file:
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
    # DuckDB's `skip` counts a quoted line break as none, so lines with an open quote are cut off beforehand.
    with open_lines(path) as file:
        open_quote = any(line.count('"') % 2 for line in itertools.islice(file, skip))
    scanned, above = (_as_utf8(path, "utf-8", stack, skip), 0) if open_quote else (path, skip)
    query, ragged = text_query(scanned, layout, above)
    by_line = layout.separator == SPACE or len(header.names) == 1
    blank = "words = [] OR " if layout.separator == SPACE and len(header.names) > 1 else ""
    return QueryTable(
        label=label,
        names=header.names,
        units=header.units,
        connection=db,
        query=query,
        notes=header.notes(label),
        ignored=blank + header.ignored(),
        ragged=ragged,
        locate=partial(locate_row, path, skip, None if by_line else layout.separator),
        estimated_rows=path.stat().st_size // (2 * max(map(len, lines))),
    )


def text_query(path: Path, layout: TextLayout, skip: int) -> tuple[str, str]:
    """The query for the cells as text, and the condition for a row with the wrong number of them."""
    width = len(layout.header.names)
    # DuckDB's parallel scan refuses line breaks inside cells.
    parallel = not layout.multiline and path.stat().st_size > SMALL_FILE

    def scan(separator: str, quote: str, columns: list[str]) -> str:
        types = ", ".join(f"{name}: 'VARCHAR'" for name in columns)
        return (
            f"read_csv({literal(glob.escape(str(path.absolute())))}, auto_detect = false, header = false, "
            f"skip = {skip}, delim = {literal(separator)}, quote = {literal(quote)}, escape = "
            f"{literal(quote)}, columns = {{{types}}}, compression = "
            f"'{'gzip' if _is_gzip(path) else 'none'}', hive_partitioning = false, strict_mode = false, "
            f"null_padding = true, parallel = {parallel})"
        )

    lines = scan("\x1f", "", ["line"])
    if layout.separator == SPACE:
        cells = ", ".join(f"trim(words[{index + 1}], '\"') AS c{index}" for index in range(width))
        words = f"SELECT regexp_extract_all(coalesce(line, ''), {literal(WORD)}) AS words FROM {lines}"
        return f"SELECT {cells}, words FROM ({words})", f"len(words) NOT IN (0, {width})"
    if width == 1:  # here an empty line is a missing value, which a scan of several columns would skip
        return f"SELECT trim(line, {literal(layout.separator + chr(34))}) AS c0 FROM {lines}", "false"
    columns = [*(f"c{index}" for index in range(width)), "surplus"]
    # A number past the last column means that a stray separator has shifted the cells; a remark does not.
    ragged = "surplus IS NOT NULL AND try_cast(replace(surplus, ',', '.') AS DOUBLE) IS NOT NULL"
    # A quote that is never closed swallows the rows below it.
    for index in sorted(set(range(width)) - layout.header.numeric):
        below = f"string_split(split_part(c{index}, chr(10), 2), {literal(layout.separator)})"
        ragged += f" OR CASE WHEN contains(c{index}, chr(10)) THEN len({below}) >= {width} END"
    return f"SELECT * FROM {scan(layout.separator, chr(34), columns)}", ragged


def locate_row(path: Path, skip: int, separator: str | None, row: int) -> str:
    """The line of the file that holds a row. The scan of delimited text does not count empty lines."""
    line = row + 1
    if separator is not None:
        with open_lines(path) as file:
            reader = csv.reader(itertools.islice(file, skip, None), delimiter=separator)
            cells = next(itertools.islice(filter(None, reader), row, None), [])
            line = reader.line_num - "".join(cells).removesuffix("\n").count("\n")
    return f"line {skip + line} (data row {row}, counting from 0)"


def _is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def open_lines(path: Path, encoding: str = "utf-8-sig") -> TextIO:
    return gzip.open(path, "rt", encoding=encoding) if _is_gzip(path) else path.open(encoding=encoding)


def _as_utf8(path: Path, encoding: str, stack: ExitStack, skip: int = 0) -> Path:
    """A temporary copy in UTF-8 without the first `skip` lines. DuckDB itself knows few encodings."""
    copy = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "log.txt"
    with open_lines(path, encoding) as source, copy.open("w", encoding="utf-8") as target:
        target.writelines(itertools.islice(source, skip, None))
    return copy
