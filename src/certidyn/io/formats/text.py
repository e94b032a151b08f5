"""Open delimited or space-aligned text: whole, or piece by piece as it is read or as it grows."""

import csv
import glob
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from certidyn.data.notes import Note
from certidyn.io.formats.channel import STATED_TIME
from certidyn.io.formats.compressed import is_compressed
from certidyn.io.formats.lines import COMPARED_LINES, MAX_LINE, file_texts, is_utf8, not_text, split_text, was_cut
from certidyn.io.formats.options import FileOptions
from certidyn.io.formats.rates import Rate
from certidyn.io.formats.table import SAMPLE_ROWS, Column, QueryTable, check_width
from certidyn.io.formats.workspace import Workspace, literal
from certidyn.io.parsing.layout import SPACE, WORD, TextLayout, find_layout

HEAD_LINES = 200  # the header must lie within the first half of these
SMALL_FILE = 16_000_000  # bytes
EDGE = 1 << 16  # bytes that are read at a time from either end of a file
LONGEST_CELL = 1000  # lines; a quote that stays open for longer is a stray one


class TextLog:
    """Makes tables of the rows of a text, in the layout that its opening shows.

    DuckDB cannot start in the middle of a file, so each piece is copied to one temporary file, and its table lasts
    until the next is made. `above` counts the lines above the next piece.
    """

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
        self._piece, self._first = workspace.new_file(), workspace.new_file()
        self._opening: QueryTable | None = None
        self._ending, self._rows_passed = "", 0

    def learn(self, first_rows: str) -> None:
        """Take the spellings in all later pieces from these rows, as for a whole file."""
        self._first.write_text("".join(split_text(first_rows, 2 * SAMPLE_ROWS)), encoding="utf-8", newline="")
        self._opening = self.table(self._first)

    def piece(self, texts: Iterable[str], *, last: bool) -> QueryTable:
        """The table of the next lines. Call `passed` once they are taken."""
        ending = self._ending
        with self._piece.open("w", encoding="utf-8", newline="") as file:
            for text in texts:
                ending = ending[-EDGE:] + text[-2 * EDGE :]
                file.write(text)
        cut = self.cut_line(ending) if last else ""
        os.truncate(self._piece, self._piece.stat().st_size - len(cut.encode()))
        note = Note("cut line", f"{self.label}: dropped the last line, which was cut short: {cut.strip()[-60:]!r}.")
        table = self.table(self._piece)
        table.goes_on, table.end_notes = not last, [note] if cut else []
        return table

    def passed(self, rows: str) -> None:
        self.above += rows.count("\n")
        if self.layout.header.rate:
            fewest = int(len(self.layout.header.names) > 1)  # letters in a row: in one column, an empty line is one
            self._rows_passed += len(re.findall(rf"(?m)^(?!# ).{{{fewest},}}\n", rows))
        self._ending = (self._ending + rows[-2 * EDGE :])[-2 * EDGE :]

    def table(self, path: Path, skip: int = 0) -> QueryTable:
        """The rows of a UTF-8 file, past `skip` lines."""
        layout, header = self.layout, self.layout.header
        query, ragged = _query(path, layout, skip)
        is_split = layout.separator == SPACE and len(header.names) > 1
        by_line = is_split or layout.template or len(header.names) == 1
        blank = "is_remark OR " if layout.template else "words = [] OR " if is_split else ""
        table = QueryTable(
            label=self.label,
            names=header.names,
            units=header.units,
            workspace=self.workspace,
            query=query,
            opening=self._opening,
            notes=header.notes(self.label),
            ignored=blank + header.ignored(),
            ragged=ragged,
            locate=partial(
                _locate, path, skip, self.above, None if by_line else layout.separator, is_whole=not self._opening
            ),
            estimated_rows=path.stat().st_size // (2 * self.line_length),
        )
        return self._timed(table, header.rate) if header.rate else table

    def _timed(self, table: QueryTable, rate: Rate) -> QueryTable:
        """The table with a hidden column of the times that its header states. Rigol numbers the samples itself."""
        table.clock_note = f"{self.label}: {rate.note}"
        if rate.step is None:
            table.notes.append(table.clock_note)
        else:
            width, is_numbered = len(table.names), table.units[:1] == ("Sequence",)
            sample = (
                f"{self._rows_passed} + count(*) FILTER (NOT ({table.ignored})) OVER (ROWS UNBOUNDED PRECEDING) - 1"
            )
            times = f"{rate.start:.17e} + {rate.step:.17e} * ({'try_cast(c0 AS DOUBLE)' if is_numbered else sample})"
            cells = ", ".join(f"c{index}" for index in range(width))
            table.query = f"SELECT {cells}, {times} AS c{width}, * FROM ({table.query})"
            table.names, table.units = [*table.names, STATED_TIME], [*[*table.units, *[""] * width][:width], "s"]
            table.listed, table.clock = range(width), Column(table, width)
        return table

    def cut_line(self, ending: str) -> str:
        """The last line of the data's `ending`, if it was cut short."""
        *above, line = ending[-EDGE:].split("\n")
        return line if was_cut(line, above[len(ending) > EDGE :], self.layout.separator) else ""


def open_text(path: Path, label: str, options: FileOptions, workspace: Workspace) -> QueryTable:
    """The table in a text file. DuckDB reads a plain one where it lies, and any other from a plain copy."""
    with _opened(path, label, options, workspace) as (text, _, texts):
        return text.table(path, text.above) if _is_plain(path, options, text) else text.piece(texts, last=True)


def text_pieces(path: Path, label: str, options: FileOptions, workspace: Workspace, rows: int) -> Iterator[QueryTable]:
    """The tables of about so many `rows` that make up a text file."""
    text, first_rows, texts = workspace.enter_context(_opened(path, label, options, workspace))
    text.learn(first_rows)
    size, waiting = min(rows * text.line_length, 40 * MAX_LINE), ""
    for part in texts:
        waiting += part
        while 0 < (end := waiting.find("\n", size) + 1) < len(waiting):
            taken = whole_rows(waiting[:end]) or whole_rows(waiting)
            if not 0 < len(taken) < len(waiting):
                break
            yield text.piece([taken], last=False)
            text.passed(taken)
            waiting = waiting[len(taken) :]
    yield text.piece([waiting], last=True)


def count_lines(path: Path, label: str, options: FileOptions, workspace: Workspace) -> int:
    """The lines below the header."""
    with _opened(path, label, options, workspace) as (_, _, texts):
        return sum(text.count("\n") for text in texts)


def whole_rows(text: str) -> str:
    """Whole lines, without the last ones if a quote in them is still open."""
    end = len(text) + 1
    for line in reversed(text.split("\n")[-LONGEST_CELL:]) if text.count('"') % 2 else ():
        end -= len(line) + 1
        if line.count('"') % 2:
            return text[:end]
    return text


@contextmanager
def _opened(
    path: Path, label: str, options: FileOptions, workspace: Workspace
) -> Iterator[tuple[TextLog, str, Iterator[str]]]:
    """The layout of a file, its first rows, and all the text below its header."""
    with closing(file_texts(path, label, options.encoding)) as texts:
        opening = ""
        for part in texts:
            opening += part
            if opening.count("\n") >= options.skip_rows + HEAD_LINES + 2 * SAMPLE_ROWS:
                break
        text = TextLog(opening, label, options, workspace)
        first_rows = opening[len(text.heading) :]
        yield text, first_rows, itertools.chain([first_rows], texts)


def _is_plain(path: Path, options: FileOptions, text: TextLog) -> bool:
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
    if layout.template:  # a garbled line that still shows a name is a missing sample, and any other is a remark
        names, label = [f"c{index}" for index in range(width)], "|".join(map(re.escape, layout.header.names))
        cells = f"unnest(regexp_extract(coalesce(line, ''), {literal(layout.template)}, {names}))"
        is_named = f"regexp_matches(coalesce(line, ''), {literal(f'(^|[^[:alnum:]])({label}) *[:=]')})"
        return f"SELECT {cells}, NOT {is_named} AS is_remark FROM {lines}", "false"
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
