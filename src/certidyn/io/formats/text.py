"""Open delimited or space-aligned text: whole, or piece by piece as it is read or as it grows."""

import csv
import glob
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from certidyn.data.notes import Note
from certidyn.io.formats.compressed import is_compressed
from certidyn.io.formats.lines import COMPARED_LINES, MAX_LINE, file_texts, is_utf8, not_text, split_text, was_cut
from certidyn.io.formats.options import FileOptions
from certidyn.io.formats.table import SAMPLE_ROWS, QueryTable, check_width
from certidyn.io.formats.workspace import Workspace, literal
from certidyn.io.parsing.layout import SPACE, WORD, TextLayout, find_layout

HEAD_LINES = 200  # the header must lie within the first half of these
SMALL_FILE = 16_000_000  # bytes
EDGE = 1 << 16  # bytes that are read at a time from either end of a file
LONGEST_CELL = 1000  # lines; a quote that stays open for longer is a stray one


class TextFormat:
    """The layout that the opening of a text shows. `above` counts the lines above the data."""

    def __init__(self, opening: str, label: str, options: FileOptions, workspace: Workspace) -> None:
        self.label, self.workspace = label, workspace
        lines = split_text(opening, options.skip_rows + HEAD_LINES)
        head = lines[options.skip_rows :]
        if any(len(line) >= MAX_LINE or "\0" in line for line in head):
            raise not_text(label)
        if len(head) > COMPARED_LINES // 8 and not head[-1].endswith("\n"):
            head.pop()  # it may be cut
        self.layout = find_layout(head, label, separator=options.separator)
        check_width(label, len(self.layout.header.names))
        self.above = options.skip_rows + self.layout.first_line
        self.heading = "".join(lines[: self.above])
        self.line_length = max(sum(map(len, head)) // len(head), 1)

    def table(self, path: Path, *, skip: int, above: int, is_whole: bool = True) -> QueryTable:
        """The rows of a UTF-8 file, past `skip` lines. In the log, they stand below `above` lines."""
        layout, header = self.layout, self.layout.header
        query, ragged = _query(path, layout, skip)
        by_line = layout.separator == SPACE or len(header.names) == 1
        blank = "words = [] OR " if layout.separator == SPACE and len(header.names) > 1 else ""
        return QueryTable(
            label=self.label,
            names=header.names,
            units=header.units,
            workspace=self.workspace,
            query=query,
            notes=header.notes(self.label),
            ignored=blank + header.ignored(),
            ragged=ragged,
            locate=partial(_locate, path, skip, above, None if by_line else layout.separator, is_whole=is_whole),
            estimated_rows=path.stat().st_size // (2 * self.line_length),
        )

    def cut_line(self, ending: str) -> str:
        """The last line of the data's `ending`, if it was cut short."""
        *above, line = ending[-EDGE:].split("\n")
        return line if was_cut(line, above[len(ending) > EDGE :], self.layout.separator) else ""

    def cut_note(self, line: str) -> list[str]:
        text = f"{self.label}: dropped the last line, which was cut short: {line.strip()[-60:]!r}."
        return [Note("cut line", text)] if line else []


def open_text(path: Path, label: str, options: FileOptions, workspace: Workspace) -> QueryTable:
    """The table in a text file. DuckDB reads a plain one where it lies, and any other from a plain copy."""
    with closing(file_texts(path, label, options.encoding, EDGE)) as texts:
        opening = take_lines(texts, options.skip_rows + HEAD_LINES)
        text = TextFormat(opening, label, options, workspace)
        if _is_plain(path, options, text):
            return text.table(path, skip=text.above, above=text.above)
        copy, ending = workspace.new_file(), ""
        with copy.open("w", encoding="utf-8", newline="") as file:
            for part in itertools.chain([opening[len(text.heading) :]], texts):
                ending = ending[-EDGE:] + part
                file.write(part)
    cut = text.cut_line(ending)
    os.truncate(copy, copy.stat().st_size - len(cut.encode()))
    table = text.table(copy, skip=0, above=text.above)
    table.end_notes += text.cut_note(cut)
    return table


class TextPieces:
    """Makes a table of each piece of a text's data. Spellings are learnt from the first rows, as for a whole file.

    Each piece is copied to one temporary file, since DuckDB cannot start in the middle of a file. So a table lasts
    until the next is made.
    """

    def __init__(self, text: TextFormat, first_rows: str) -> None:
        self.text, self.above = text, text.above
        self._piece, self._first = text.workspace.new_file(), text.workspace.new_file()
        self._ending = ""
        self.learn(first_rows)

    def learn(self, first_rows: str) -> None:
        self._first.write_text("".join(split_text(first_rows, 2 * SAMPLE_ROWS)), encoding="utf-8", newline="")
        self._opening = self.text.table(self._first, skip=0, above=self.text.above)

    def table(self, rows: str, *, last: bool) -> QueryTable:
        """The table of the next lines. Call `passed` once they are taken."""
        cut = self.text.cut_line(self._ending + rows) if last else ""
        self._piece.write_text(rows.removesuffix(cut), encoding="utf-8", newline="")
        table = self.text.table(self._piece, skip=0, above=self.above, is_whole=False)
        return replace(table, opening=self._opening, goes_on=not last, end_notes=self.text.cut_note(cut))

    def passed(self, rows: str) -> None:
        self.above += rows.count("\n")
        self._ending = (self._ending + rows[-2 * EDGE :])[-2 * EDGE :]


def text_pieces(path: Path, label: str, options: FileOptions, workspace: Workspace, rows: int) -> Iterator[QueryTable]:
    """The tables of about so many `rows` that make up a text file."""
    texts = workspace.enter_context(closing(file_texts(path, label, options.encoding)))
    opening = take_lines(texts, options.skip_rows + HEAD_LINES + 2 * SAMPLE_ROWS)
    text = TextFormat(opening, label, options, workspace)
    waiting = opening[len(text.heading) :]
    pieces = TextPieces(text, waiting)
    size = min(rows * text.line_length, 40 * MAX_LINE)
    parts, length = [waiting], len(waiting)
    for part in itertools.chain(texts, [None]):
        parts.append(part or "")
        length += len(parts[-1])
        if part is not None and length < size:
            continue
        waiting, first = "".join(parts), 0
        while 0 < (end := row_end(waiting, first, first + size)) < len(waiting):
            yield pieces.table(waiting[first:end], last=False)
            pieces.passed(waiting[first:end])
            first = end
        parts, length = [waiting[first:]], len(waiting) - first
    yield pieces.table(parts[0], last=True)


def count_lines(path: Path, label: str, options: FileOptions) -> int:
    """The lines below the header."""
    with closing(file_texts(path, label, options.encoding)) as texts, Workspace() as workspace:
        opening = take_lines(texts, options.skip_rows + HEAD_LINES)
        above = TextFormat(opening, label, options, workspace).above
        return opening.count("\n") - above + sum(text.count("\n") for text in texts)


def take_lines(texts: Iterator[str], count: int) -> str:
    """The next texts, up to the one that completes so many lines."""
    taken = []
    while count > 0 and (text := next(texts, None)) is not None:
        taken.append(text)
        count -= text.count("\n")
    return "".join(taken)


def row_end(text: str, first: int, least: int) -> int:
    """The first line end from `least` on at which no quote since `first` is open, or 0 if there is none yet."""
    end = text.find("\n", least) + 1
    quotes = text.count('"', first, end)
    for _ in range(LONGEST_CELL):
        if not end or quotes % 2 == 0:
            break
        start, end = end, text.find("\n", end) + 1
        quotes += text.count('"', start, end)
    return end


def whole_rows(text: str) -> str:
    """Whole lines, without the last ones if a quote in them is still open."""
    start = text.rfind("\n", 0, text.rfind('"')) + 1
    while text.count('"', 0, start) % 2 and text.count("\n", start) < LONGEST_CELL:
        start = text.rfind("\n", 0, text.rfind('"', 0, start)) + 1
    return text[:start] if text.count('"') % 2 and text.count("\n", start) < LONGEST_CELL else text


def _is_plain(path: Path, options: FileOptions, text: TextFormat) -> bool:
    """Whether DuckDB would find the same lines in the file itself. Its `skip` ignores a line break within quotes."""
    if is_compressed(path) or not is_utf8(options.encoding):
        return False
    with path.open("rb") as file:
        start = file.read(EDGE)
        file.seek(max(path.stat().st_size - EDGE, 0))
        ending = re.sub(r"\r*\n|\r", "\n", file.read().decode(errors="replace"))
    line_ends = set(re.findall(rb"\r*\n|\r", start.rstrip(b"\r")))
    has_open_quote = any(line.count('"') % 2 for line in text.heading.split("\n"))
    ending = ending.removeprefix("\ufeff").removeprefix(text.heading)
    return len(line_ends) < 2 and b"\r\r\n" not in line_ends and not has_open_quote and not text.cut_line(ending)


def _query(path: Path, layout: TextLayout, skip: int) -> tuple[str, str]:
    """The query for the cells as text, and the condition for a row with the wrong number of them."""
    width = len(layout.header.names)
    # DuckDB's parallel scan refuses line breaks inside cells.
    parallel = not layout.multiline and path.stat().st_size > SMALL_FILE

    def scan(separator: str, quote: str, columns: Sequence[str]) -> str:
        types = ", ".join(f"{name}: 'VARCHAR'" for name in columns)
        return (
            f"read_csv({literal(glob.escape(str(path.absolute())))}, auto_detect = false, header = false, "
            f"skip = {skip}, delim = {literal(separator)}, quote = {literal(quote)}, escape = "
            f"{literal(quote)}, columns = {{{types}}}, compression = 'none', hive_partitioning = false, "
            f"strict_mode = false, null_padding = true, parallel = {parallel})"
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


def _locate(path: Path, skip: int, above: int, separator: str | None, row: int, *, is_whole: bool) -> str:
    """The line of the log that holds a row. The scan of delimited text does not count empty lines."""
    line = row + 1
    if separator is not None:
        with path.open(encoding="utf-8-sig") as file:
            reader = csv.reader(itertools.islice(file, skip, None), delimiter=separator)
            cells = next(itertools.islice(filter(None, reader), row, None), [])
            line = reader.line_num - "".join(cells).removesuffix("\n").count("\n")
    return f"line {above + line}" + (f" (data row {row}, counting from 0)" if is_whole else "")
