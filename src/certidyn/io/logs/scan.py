"""Open logs that are too large to load, for `fit` to stream."""

import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from certidyn.data.arrays import as_count
from certidyn.data.errors import InputError, unknown_name
from certidyn.data.trajectory import Trajectory, unchecked
from certidyn.data.waiting import progress_bar
from certidyn.estimation.streaming.stream import Decimator, Stream, Window, joined
from certidyn.io.formats.failures import reading
from certidyn.io.formats.sources import count_rows, is_divisible, labels_of, log_pieces, open_logs, source_items
from certidyn.io.logs.choice import choose
from certidyn.io.logs.like import Like
from certidyn.io.logs.reader import LogReader, Model, condensed, nothing_left, unused_note
from certidyn.io.logs.request import Request
from certidyn.io.logs.whole import read_logs
from certidyn.io.read import DEFAULTS, request_for

CHUNK_VALUES = 3_000_000  # rows times chosen columns
CHUNK_ROWS = (10_000, 500_000)  # the fewest and the most by default
FEWEST_CHUNK_ROWS = 100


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
    labels = labels_of(paths)
    pieces = log_pieces(paths[0], labels[0], request.options, request.wanted, CHUNK_ROWS[0])
    with reading(labels[0]), closing(pieces):
        log = next(pieces)
        request = like.fitted_to(log) if like else request
        width = len(choose(log, request)[0].all)
    if chunk_rows is None:
        chunk_rows = min(max(CHUNK_VALUES // width, CHUNK_ROWS[0]), CHUNK_ROWS[1])
    chunk_rows = as_count(chunk_rows, "chunk_rows", FEWEST_CHUNK_ROWS)
    files = [File(path.absolute(), label, request, chunk_rows) for path, label in zip(paths, labels, strict=True)]
    return Scan(files, width, progress)


def divisible_bytes(source: Iterable[Any], encoding: str) -> int:
    """The size of the files that some paths and patterns name, or 0 if one of them can only be loaded whole."""
    paths = source_items(list(source))
    return sum(path.stat().st_size for path in paths) if all(is_divisible(path, encoding) for path in paths) else 0


@dataclass(frozen=True)
class File:
    """One file of a scan, and the `model` of the first. One row is made of `rows_per_reading`."""

    path: Path
    label: str
    request: Request
    chunk_rows: int
    model: Model | None = None
    rows_per_reading: int = 1

    @property
    def factor(self) -> int:
        return self.request.decimate * self.rows_per_reading

    def count(self) -> int:
        first, last = self.request.rows
        rows = min(count_rows(self.path, self.label, self.request.options), last) - first
        return int(max(rows, 0)) // self.factor

    def windows(self, reader: LogReader | None = None) -> Generator[Window, None, None]:
        request = self.request
        reader = reader or LogReader(self.label, request, self.model)
        pieces = log_pieces(self.path, self.label, request.options, request.wanted, self.chunk_rows)
        decimator, has_runs = Decimator(self.rows_per_reading), False
        with reading(self.label), closing(pieces):
            for log in pieces:
                window = decimator.take(reader.take(log, last=not log.tables[0].goes_on))
                has_runs = has_runs or bool(window.runs)
                yield replace(window, rows_read=window.rows_read // self.factor)
                if reader.is_finished:
                    break
        yield Window([], notes=(*reader.notes(), *(() if has_runs else [unused_note(reader)])))


class Scan(Stream):
    """Logs that `fit` reads piece by piece. `width` counts the chosen channels."""

    def __init__(self, files: list[File], width: int, progress: bool | None) -> None:
        self.parts: list[File] = files
        self.width, self.chunk_rows = width, files[0].chunk_rows
        self._progress = progress

    def __repr__(self) -> str:
        return f"Scan({len(self.parts)} file(s) from {self.parts[0].label!r}, {self.width} channels)"

    def values(self) -> int:
        """About how many numbers the chosen channels hold, before any filter or decimation."""
        return self.width * sum(count_rows(file.path, file.label, file.request.options) for file in self.parts)

    def sample(self) -> tuple[list[Trajectory], bool]:
        runs: list[Trajectory] = []
        notes: list[str] = []
        rows = rows_read = 0
        model = None
        for file in self.parts:
            reader = LogReader(file.label, file.request, model)
            with closing(file.windows(reader)) as windows:
                for window in windows:
                    model = reader.model
                    if rows >= 0.9 * self.sample_rows and window.runs:
                        self.parts = [replace(part, model=model) for part in self.parts]
                        return runs, False
                    first = [joined(runs.pop(), window.runs[0])] if window.continues else window.runs[:1]
                    runs += first + window.runs[1:]
                    rows += sum(map(len, window.runs))
                    notes += window.notes
            rows_read += reader.rows_read
        if model is None:
            raise nothing_left([file.label for file in self.parts], rows_read, notes, self.parts[0].request)
        request, is_thinned = self.parts[0].request, self.parts[0].rows_per_reading > 1
        if len(self.parts) > 1 and not is_thinned and self.values() <= self.width * self.sample_rows:
            # Files that follow each other are joined only when they are read whole.
            with open_logs([file.path for file in self.parts], request.options, request.wanted) as logs:
                return read_logs(logs, request), True
        told = self.condense(notes)
        return [unchecked(run, notes=told, time_unit=model.unit) for run in runs], True

    def decimated(self, factor: int) -> "Scan":
        files = [replace(file, rows_per_reading=factor) for file in self.parts]
        return Scan(files, self.width, self._progress)

    def condense(self, notes: Iterable[str]) -> tuple[str, ...]:
        return condensed(notes, [file.label for file in self.parts], self.parts[0].request)

    @contextmanager
    def progress(self, label: str, rows: int) -> Iterator[Callable[[int], None]]:
        is_shown = sys.stderr.isatty() if self._progress is None else self._progress
        with progress_bar(f"{label} {rows:,} rows", rows, is_shown=is_shown, is_kept=True) as move:
            yield lambda done: move(advance=done)
