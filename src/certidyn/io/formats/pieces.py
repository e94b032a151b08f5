"""Open a Parquet or text file as a series of small tables, each spelt as the whole file is."""

import glob
import itertools
import tempfile
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from certidyn.io.formats.options import FileOptions
from certidyn.io.formats.sources import is_parquet, open_parquet
from certidyn.io.formats.table import SAMPLE_ROWS, QueryTable, connect, literal
from certidyn.io.formats.text import HEAD_LINES, MAX_LINE, locate_row, open_lines, open_text, text_query
from certidyn.io.parsing.layout import SPACE, find_layout

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MOST_CHARACTERS = 40_000_000  # of text in one piece
LONGEST_CELL = 1000  # lines; a quote that stays open for longer is a stray one


def count_rows(path: Path, label: str, options: FileOptions) -> int:
    """The rows of a Parquet file, or the lines below the header of a text file."""
    with ExitStack() as stack:
        if is_parquet(path):
            return open_parquet(path, label, stack.enter_context(connect())).estimated_rows
        file = stack.enter_context(open_lines(path, _encoding(options)))
        opening = _lines(file, options.skip_rows + HEAD_LINES)[options.skip_rows :]
        below = len(opening) - find_layout(opening, label, separator=options.separator).first_line
        return below + sum(text.count("\n") for text in iter(partial(file.read, MAX_LINE), ""))


def pieces(path: Path, label: str, options: FileOptions, rows: int) -> Generator[QueryTable, None, None]:
    """The tables of about so many `rows` that make up a file. Each lasts until the next is asked for."""
    with ExitStack() as stack:
        db = stack.enter_context(connect())
        db.execute("SET enable_external_file_cache = false")
        if is_parquet(path):
            yield from _parquet_pieces(path, label, db, rows)
        else:
            yield from _text_pieces(path, label, options, db, stack, rows)


def _parquet_pieces(path: Path, label: str, db: "DuckDBPyConnection", rows: int) -> Iterator[QueryTable]:
    db.execute("SET parquet_metadata_cache = true")
    whole, name = open_parquet(path, label, db), literal(glob.escape(str(path.absolute())))
    groups = db.execute(f"SELECT DISTINCT row_group_id, row_group_num_rows FROM parquet_metadata({name}) ORDER BY 1")
    edges = [0]
    for end in itertools.accumulate(size for _, size in groups.fetchall()):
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
        yield _like(
            whole, query=query, goes_on=last < edges[-1], locate=lambda row, first=first: whole.locate(first + row)
        )


def _text_pieces(
    path: Path, label: str, options: FileOptions, db: "DuckDBPyConnection", stack: ExitStack, rows: int
) -> Iterator[QueryTable]:
    """Each piece is copied to a temporary file, since DuckDB cannot start in the middle of one."""
    copy = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "piece.txt"
    file = stack.enter_context(open_lines(path, _encoding(options)))
    opening = _lines(file, options.skip_rows + HEAD_LINES + 2 * SAMPLE_ROWS)
    copy.write_text(_completed("".join(opening), file), encoding="utf-8")
    whole = open_text(copy, label, replace(options, encoding="utf-8"), db, stack)
    whole = _like(whole)  # learn from the first cells before the copy is overwritten
    layout = find_layout(opening[options.skip_rows :][:HEAD_LINES], label, separator=options.separator)
    above = options.skip_rows + layout.first_line
    separator = None if layout.separator == SPACE or len(whole.names) == 1 else layout.separator
    size = min(max(rows * sum(map(len, opening[above:])) // max(len(opening) - above, 1), 1), MOST_CHARACTERS)
    file.seek(0)
    _lines(file, above)
    for number in itertools.count():
        text = _completed(file.read(size) + file.readline(MAX_LINE), file)
        if number and not text:
            return
        copy.write_text(text, encoding="utf-8")
        query, ragged = text_query(copy, layout, 0)
        lines, goes_on, text = text.count("\n"), len(text) >= size, ""
        yield _like(whole, query=query, ragged=ragged, goes_on=goes_on, locate=partial(_place, copy, separator, above))
        above += lines


def _place(copy: Path, separator: str | None, above: int, row: int) -> str:
    return f"line {above + int(locate_row(copy, 0, separator, row).split()[1])}"


def _like(whole: QueryTable, **changes: object) -> QueryTable:
    """A table that keeps the types and the first cells of `whole`, from which spellings are learnt."""
    table = replace(whole, estimated_rows=0, **changes)  # type: ignore[arg-type]
    table.types, table.sample = whole.types, whole.sample
    return table


def _encoding(options: FileOptions) -> str:
    return "utf-8-sig" if options.encoding.lower() in ("utf-8", "utf8") else options.encoding


def _lines(file: TextIO, count: int) -> list[str]:
    return list(itertools.islice(iter(partial(file.readline, MAX_LINE), ""), count))


def _completed(text: str, file: TextIO) -> str:
    """Whole lines, with those that follow until no quote is open."""
    more: list[str] = []
    quotes = text.count('"')
    while quotes % 2 and len(more) < LONGEST_CELL and (line := file.readline(MAX_LINE)):
        more.append(line)
        quotes += line.count('"')
    return text + "".join(more)
