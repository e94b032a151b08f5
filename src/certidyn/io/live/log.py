"""Hand the lines of a growing text log to the reader that takes whole files."""

import copy
import re
from collections.abc import Iterator

from certidyn.data.errors import InputError
from certidyn.data.readings import reading_factor
from certidyn.estimation.streaming.stream import Decimator, Window
from certidyn.io.formats.failures import reading
from certidyn.io.formats.lines import LineDecoder, split_text
from certidyn.io.formats.table import SAMPLE_ROWS, Log
from certidyn.io.formats.tags import with_tags
from certidyn.io.formats.text import HEAD_LINES, TextLog, whole_rows
from certidyn.io.formats.workspace import Workspace
from certidyn.io.logs.reader import LogReader
from certidyn.io.logs.request import Request
from certidyn.io.logs.series import condensed

OPENING_ROWS = 24  # from which the layout is learnt, and the sample time if the stamps are exact


class LiveLog:
    """Gives the runs of a log in windows, as its bytes arrive. A file that follows a rotation is a further log.

    Where the lines are refused, the rows above the first bad one are given before the error is raised. With
    `at_readings`, the runs have one row for each reading, which is one in `rows_per_reading`.
    """

    def __init__(self, label: str, request: Request, workspace: Workspace, *, at_readings: bool = False) -> None:
        self.label, self.request, self.workspace = label, request, workspace
        self.reader = LogReader(label, request, fewest=OPENING_ROWS)
        self._decimator = None if at_readings else Decimator(1)
        self._earlier_notes: list[str] = []
        self._heading = ""  # that of the file before
        self._begin()

    def _begin(self) -> None:
        self.decoder = LineDecoder(self.label, self.request.options.encoding)
        self._text: TextLog | None = None
        self._waiting, self._first_rows = "", ""

    @property
    def notes(self) -> tuple[str, ...]:
        return condensed([*self._earlier_notes, *self.reader.notes()], [self.label], self.request)

    @property
    def rows_per_reading(self) -> int:
        return self._decimator.factor if self._decimator else 1

    def take(self, block: bytes) -> Iterator[Window]:
        with reading(self.label):
            self._waiting += self.decoder.decode(block)
            yield from map(self._decimated, self._windows(last=False))

    def finish(self, *, is_closed: bool) -> Iterator[Window]:
        """The rows that were held back. If the log `is_closed`, a last line without a line end will get none."""
        with reading(self.label):
            self._waiting += self.decoder.decode(b"", last=True)
            if is_closed:
                self._waiting, self.decoder.unfinished = self._waiting + self.decoder.unfinished, ""
            yield from map(self._decimated, self._windows(last=True))

    def rotate(self) -> Iterator[Window]:
        """Finish this file, and expect the start of the next."""
        yield from self.finish(is_closed=True)
        self._heading = self._text.heading if self._text else self._heading
        self._earlier_notes += self.reader.notes()
        self.reader = LogReader(self.label, self.request, self.reader.model, OPENING_ROWS)
        self._begin()

    def _decimated(self, window: Window) -> Window:
        if self._decimator is None and window.runs:
            self._decimator = Decimator(reading_factor(window.runs))
        return self._decimator.take(window) if self._decimator else window

    def _windows(self, *, last: bool) -> Iterator[Window]:
        text = self._text = self._text or self._opened(last)
        rows = self._waiting if last else whole_rows(self._waiting)
        if text is None or self.reader.is_finished or not (rows or last):
            return
        self._waiting = self._waiting[len(rows) :]
        if self._first_rows.count("\n") < 2 * SAMPLE_ROWS:
            self._first_rows += "".join(split_text(rows, 2 * SAMPLE_ROWS))
            text.learn(self._first_rows)
        try:
            yield self._attempt(text, rows, last)
        except InputError:
            yield from self._up_to_the_fault(text, rows)
            raise

    def _opened(self, last: bool) -> TextLog | None:
        """The layout, once there are enough lines to show it."""
        options = self.request.options
        lines = split_text(self._waiting, options.skip_rows + 5 * HEAD_LINES)[options.skip_rows :]
        filled = sum(re.search(r"\d", line) is not None for line in lines)
        if not filled or not (last or filled >= OPENING_ROWS or len(lines) == 5 * HEAD_LINES):
            return None
        text = TextLog(self._waiting, self.label, options, self.workspace)
        if not text.layout.header.named and self._heading:
            text = TextLog(self._heading + self._waiting, self.label, options, self.workspace)
            self._waiting = self._heading + self._waiting
        if not last and filled - sum(re.search(r"\d", line) is not None for line in text.heading.split("\n")) < 12:
            return None
        self._waiting = self._waiting[len(text.heading) :]
        return text

    def _attempt(self, text: TextLog, rows: str, last: bool) -> Window:
        """The window for some lines. If they are refused, nothing has changed."""
        reader, request = copy.deepcopy(self.reader), self.request
        log = Log(self.label, [text.piece([rows], last=last)])
        piece = reader.piece(with_tags(log, request.options.tags, request.wanted, is_whole=False))
        window = reader.window(piece, last=last or reader.is_finished)
        text.passed(rows)
        self.reader = reader
        return window

    def _up_to_the_fault(self, text: TextLog, rows: str) -> Iterator[Window]:
        """Find the first bad line by halving."""
        lines = split_text(rows, len(rows))
        while len(lines) > 1:
            half = len(lines) // 2
            try:
                yield self._attempt(text, "".join(lines[:half]), False)
                lines = lines[half:]
            except InputError:
                lines = lines[:half]
        try:
            yield self.reader.window([], last=True)
        except InputError:  # the fault lies in the sampling, so the rows that were held back cannot be used
            return
