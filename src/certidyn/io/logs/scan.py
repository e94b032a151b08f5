"""Open logs that are too large to load, for `fit` to stream."""

import inspect
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from certidyn.data.arrays import as_count
from certidyn.data.errors import InputError, unknown_name
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.streaming.stream import Stream, Window, joined
from certidyn.io.formats.pieces import count_rows, pieces
from certidyn.io.formats.sources import Log, find_paths, is_divisible, is_path, reading
from certidyn.io.logs.piece_records import piece_records, row_span
from certidyn.io.logs.record import LogRecord
from certidyn.io.logs.request import Request
from certidyn.io.logs.windows import Cutter
from certidyn.io.parsing.selection import select
from certidyn.io.read import condensed, read

CHUNK_VALUES = 3_000_000  # rows times chosen columns
CHUNK_ROWS = (10_000, 500_000)  # the fewest and the most by default
FEWEST_CHUNK_ROWS = 100


def scan(source: Any, *, chunk_rows: int | None = None, progress: bool | None = None, **options: Any) -> "Scan":
    """Open text or Parquet logs of any size. `fit` reads them piece by piece, as `read` would read them whole.

    `source` is a path, a glob pattern or a list of them, and `options` are those of `read`. `chunk_rows` is about how
    many rows are read at a time; twice as many serve for choosing lags and for scores. `progress` says whether a bar
    is drawn on standard error; by default it is where that is a terminal.
    """
    defaults = {name: given.default for name, given in list(inspect.signature(read).parameters.items())[1:]}
    for name in options:
        if name not in defaults:
            raise unknown_name("option", name, [*defaults, "chunk_rows", "progress"])
    given = list(source) if isinstance(source, list | tuple | Iterator) else [source]
    if not given or not all(map(is_path, given)):
        raise InputError("scan needs a path, a pattern or a list of them. For a data frame, use read.")
    paths = [path for item in given for path in find_paths(item)]
    if whole := [path.name for path in paths if not is_divisible(path)]:
        raise InputError(f"{whole[0]} can only be loaded whole. Use read, or save it as Parquet or CSV.")
    request = Request.of(paths, defaults | options)
    if request.join and len(paths) > 1:
        raise InputError("Logs that stand side by side cannot be streamed. Use read, or save them as one file.")
    distinct = len({path.name for path in paths}) == len(paths)
    labels = [path.name if distinct else str(path) for path in paths]
    with reading(labels[0]), closing(pieces(paths[0], labels[0], request.options, CHUNK_ROWS[0])) as tables:
        log, choice = Log(labels[0], [next(tables)]), request.choice
        roles = choice.measured, choice.inputs, choice.disturbances, choice.setpoints
        width = max(sum(len(select(log, keys)) for keys in roles), 1)
    if chunk_rows is None:
        chunk_rows = min(max(CHUNK_VALUES // width, CHUNK_ROWS[0]), CHUNK_ROWS[1])
    chunk_rows = as_count(chunk_rows, "chunk_rows", FEWEST_CHUNK_ROWS)
    files = [File(path.absolute(), label, request, chunk_rows) for path, label in zip(paths, labels, strict=True)]
    return Scan(files, width, progress)


def divisible_bytes(source: Iterable[Any]) -> int:
    """The size of the files that some paths and patterns name, or 0 if one of them can only be loaded whole."""
    paths = [path for item in source for path in find_paths(item)]
    return sum(path.stat().st_size for path in paths) if all(map(is_divisible, paths)) else 0


@dataclass(frozen=True)
class File:
    """One file of a scan. `model` and `model_dt` are those of `Cutter`."""

    path: Path
    label: str
    request: Request
    chunk_rows: int
    model: LogRecord | None = None
    model_dt: float | None = None

    def count(self) -> int:
        first, last = row_span(self.request.choice)
        with reading(self.label):
            rows = min(count_rows(self.path, self.label, self.request.options), last) - first
        return int(max(rows, 0)) // self.request.decimate

    def windows(self, cutter: Cutter | None = None) -> Generator[Window, None, None]:
        request = self.request
        cutter = cutter or Cutter(request, self.model, self.model_dt)
        with reading(self.label), closing(pieces(self.path, self.label, request.options, self.chunk_rows)) as tables:
            for window in cutter.windows(piece_records(tables, request.choice, request.spelling), self.chunk_rows):
                yield replace(window, rows_read=window.rows_read // request.decimate)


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
        with reading("A log"):
            return self.width * sum(count_rows(file.path, file.label, file.request.options) for file in self.parts)

    def sample(self) -> tuple[list[Trajectory], bool]:
        runs: list[Trajectory] = []
        notes: list[str] = []
        rows = rows_read = 0
        model = model_dt = None
        for file in self.parts:
            cutter = Cutter(file.request, model, model_dt)
            with closing(file.windows(cutter)) as windows:
                for window in windows:
                    model, model_dt = cutter.model, model_dt or cutter.dt
                    if rows >= 0.9 * self.sample_rows and window.runs:
                        self.parts = [replace(part, model=model, model_dt=model_dt) for part in self.parts]
                        return runs, False
                    first = [joined(runs.pop(), window.runs[0])] if window.continues else window.runs[:1]
                    runs += first + window.runs[1:]
                    rows, rows_read = rows + sum(map(len, window.runs)), rows_read + window.rows_read
                    notes += window.notes
        told = self.condense(notes)
        if not runs:
            total = rows_read * self.parts[0].request.decimate
            raise InputError(
                f"Too few usable rows: {total} read, and all dropped; at least {2 * self.parts[0].request.decimate} "
                f"complete rows in succession are needed. {' '.join(told[:5])} Check the chosen columns and rows."
            )
        return [replace(run, notes=told) for run in runs], True

    def condense(self, notes: Iterable[str]) -> tuple[str, ...]:
        return condensed(list(notes), [file.label for file in self.parts], self.parts[0].request.decimate)

    @contextmanager
    def progress(self, label: str, rows: int) -> Iterator[Callable[[int], None]]:
        if not (sys.stderr.isatty() if self._progress is None else self._progress):
            yield lambda rows: None
            return
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), redirect_stdout=False) as bar:
            task = bar.add_task(f"{label} {rows:,} rows", total=rows)
            yield lambda done: bar.advance(task, done)
            bar.update(task, completed=rows)
