"""Open logs that are too large to load, for `fit` to stream."""

import itertools
import math
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from certidyn.data.arrays import as_count
from certidyn.data.errors import InputError, unknown_name
from certidyn.data.trajectory import Trajectory
from certidyn.data.waiting import progress_bar
from certidyn.estimation.streaming.stream import Decimator, Stream, Window, joined
from certidyn.io.formats.failures import reading
from certidyn.io.formats.sources import count_rows, is_divisible, labels_of, log_pieces, source_items
from certidyn.io.logs.chains import chained
from certidyn.io.logs.choice import choose
from certidyn.io.logs.like import Like
from certidyn.io.logs.reader import FEWEST_TIMES, LogReader, Model
from certidyn.io.logs.record import Piece
from certidyn.io.logs.request import Request
from certidyn.io.logs.series import Series, condensed
from certidyn.io.read import DEFAULTS, request_for

CHUNK_VALUES = 3_000_000  # rows times chosen columns
CHUNK_ROWS = (10_000, 500_000)  # the fewest and the most by default
FEWEST_CHUNK_ROWS = 100
PART_BYTES = 500_000_000  # that one worker reads in a row; fewer would break more runs, and more leave workers idle


def scan(source: Any, *, chunk_rows: int | None = None, progress: bool | None = None, **options: Any) -> "Scan":
    """Open text or Parquet logs of any size. `fit` reads them piece by piece, as `read` would read them whole.

    `source` is a path, a glob pattern or a list of them, and `options` are those of `read`. `chunk_rows` is about how
    many rows are read at a time; twice as many serve for choosing lags and for scores. `progress` says whether a bar
    is drawn on standard error; by default it is where that is a terminal.
    """
    for name in options:
        if name not in DEFAULTS:
            raise unknown_name("option", name, [*DEFAULTS, "chunk_rows", "progress"])
    paths = source_items(source)
    if not all(isinstance(path, Path) for path in paths):
        raise InputError("scan needs a path, a pattern or a list of them. For a data frame, use read.")
    given = DEFAULTS | options
    like = None if given["like"] is None else Like(given)
    request = like.request if like else request_for(paths, given)
    if whole := [path.name for path in paths if not is_divisible(path, request.options.encoding)]:
        raise InputError(f"{whole[0]} can only be loaded whole. Use read, or save it as Parquet or CSV.")
    if request.options.join and len(paths) > 1:
        raise InputError("Logs that stand side by side cannot be streamed. Use read, or save them as one file.")
    files = [File(path.absolute(), label) for path, label in zip(paths, labels_of(paths), strict=True)]
    pieces = log_pieces(paths[0], files[0].label, request.options, request.wanted, CHUNK_ROWS[0])
    with reading(files[0].label), closing(pieces):
        log = next(pieces)
        request = like.fitted_to(log) if like else request
        width = len(choose(log, request)[0].all)
    if chunk_rows is None:
        chunk_rows = min(max(CHUNK_VALUES // width, CHUNK_ROWS[0]), CHUNK_ROWS[1])
    return Scan(Part(files, request, as_count(chunk_rows, "chunk_rows", FEWEST_CHUNK_ROWS)), width, progress)


def divisible_bytes(source: Iterable[Any], encoding: str) -> int:
    """The size of the files that some paths and patterns name, or 0 if one of them can only be loaded whole."""
    paths = source_items(list(source))
    return sum(path.stat().st_size for path in paths) if all(is_divisible(path, encoding) for path in paths) else 0


class File(NamedTuple):
    path: Path
    label: str


@dataclass(frozen=True)
class Part:
    """Files that are read in a row, and the `model` of a scan's first. One row is made of `rows_per_reading`."""

    files: list[File]
    request: Request
    chunk_rows: int
    model: Model | None = None
    rows_per_reading: int = 1

    @property
    def factor(self) -> int:
        return self.request.decimate * self.rows_per_reading

    def count(self) -> int:
        first, last = self.request.rows
        counts = (min(count_rows(*file, self.request.options), last) - first for file in self.files)
        return int(sum(max(count, 0) for count in counts)) // self.factor

    def windows(self, series: Series | None = None) -> Generator[Window, None, None]:
        series = series or Series(self.request, self.model)
        decimator, rows_read, earlier_notes = Decimator(self.rows_per_reading), series.rows_read, len(series.notes)
        with ExitStack() as stack:
            readers = ((series.reader(file.label), file) for file in self.files)
            logs = ((reader, stack.enter_context(closing(self._pieces(reader, file)))) for reader, file in readers)
            for chain, links in itertools.groupby(chained(logs), itemgetter(0)):
                for window in series.windows(chain, map(itemgetter(1), links), []):
                    yield replace(decimator.take(window), rows_read=(series.rows_read - rows_read) // self.factor)
                    rows_read = series.rows_read
        yield Window([], notes=tuple(series.notes[earlier_notes:]))

    def divided(self) -> "list[Part]":
        """Parts that can be read apart. Files that may follow each other stay together, in the order of time."""
        is_timed = len(self.files) > 1 and self._start(self.files[0]) < math.inf
        starts = {file: self._start(file) for file in self.files if is_timed}
        if len(set(starts.values())) < 2:
            return [replace(self, files=[file]) for file in self.files]
        files = sorted(self.files, key=starts.__getitem__)
        before = itertools.accumulate((file.path.stat().st_size for file in files), initial=0)
        shares = itertools.groupby(zip(files, before, strict=False), lambda pair: pair[1] // PART_BYTES)
        return [replace(self, files=[file for file, _ in share]) for _, share in shares]

    def _start(self, file: File) -> float:
        reader = LogReader(file.label, self.request)
        with closing(replace(self, chunk_rows=min(self.chunk_rows, FEWEST_TIMES))._pieces(reader, file)) as pieces:
            next(pieces)
        return float(np.fmin.reduce([recorder.stamps.start for recorder in reader.recorders], initial=math.inf))

    def _pieces(self, reader: LogReader, file: File) -> Generator[Piece, None, None]:
        logs = log_pieces(*file, self.request.options, self.request.wanted, self.chunk_rows)
        with reading(file.label), closing(logs):
            for log in logs:
                yield reader.piece(log)
                if reader.is_finished:
                    return


class Scan(Stream):
    """Logs that `fit` reads piece by piece. `width` counts the chosen channels."""

    def __init__(self, whole: Part, width: int, progress: bool | None) -> None:
        self.whole, self.width, self.chunk_rows, self._progress = whole, width, whole.chunk_rows, progress

    def __repr__(self) -> str:
        return f"Scan({len(self.whole.files)} file(s) from {self.whole.files[0].label!r}, {self.width} channels)"

    @cached_property
    def parts(self) -> list[Part]:  # type: ignore[override]
        return self.whole.divided()

    def values(self) -> int:
        """About how many numbers the chosen channels hold, before any filter or decimation."""
        return self.width * sum(count_rows(*file, self.whole.request.options) for file in self.whole.files)

    def sample(self) -> tuple[list[Trajectory], bool]:
        runs: list[Trajectory] = []
        rows, series = 0, Series(self.whole.request)
        for part in self.parts:
            with closing(part.windows(series)) as windows:
                for window in windows:
                    if rows >= 0.9 * self.sample_rows and window.runs:
                        self.parts = [replace(part, model=series.model) for part in self.parts]
                        return runs, False
                    first = [joined(runs.pop(), window.runs[0])] if window.continues else window.runs[:1]
                    runs += first + window.runs[1:]
                    rows += sum(map(len, window.runs))
        return series.finished(runs), True

    def decimated(self, factor: int) -> "Scan":
        return Scan(replace(self.whole, rows_per_reading=factor), self.width, self._progress)

    def condense(self, notes: Iterable[str]) -> tuple[str, ...]:
        return condensed(notes, [file.label for file in self.whole.files], self.whole.request)

    @contextmanager
    def progress(self, label: str, rows: int) -> Iterator[Callable[[int], None]]:
        is_shown = sys.stderr.isatty() if self._progress is None else self._progress
        with progress_bar(f"{label} {rows:,} rows", rows, is_shown=is_shown, is_kept=True) as move:
            yield lambda done: move(advance=done)
