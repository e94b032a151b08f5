"""What a fit needs of a log that is too large to load. `certidyn.io.logs.scan` supplies it."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from certidyn.data.trajectory import ARRAYS, FILTER_BLOCKS, Trajectory, unchecked


@dataclass(frozen=True)
class Window:
    """Successive runs of a log, of bounded size in all.

    If it `continues`, the first run goes on from the last run of the windows before, and starts with its last row.
    `rows_read` counts the log's rows behind this window. A part's `notes` come with its last window.
    """

    runs: list[Trajectory]
    continues: bool = False
    rows_read: int = 0
    notes: tuple[str, ...] = ()


class StreamPart(Protocol):
    """Whole runs that can be read apart from all others, as those of one file can. It can be sent to a worker."""

    def count(self) -> int:
        """About how many rows there are, found without looking at their values."""

    def windows(self) -> Generator[Window, None, None]: ...


class Stream(ABC):
    """A log that is read `chunk_rows` rows at a time."""

    parts: Sequence[StreamPart]
    chunk_rows: int

    @abstractmethod
    def sample(self) -> tuple[list[Trajectory], bool]:
        """The runs of the first `sample_rows` usable rows or so, and whether they are the whole log."""

    @abstractmethod
    def decimated(self, factor: int) -> "Stream":
        """The same log, with one row for each reading, where those are `factor` rows apart."""

    @abstractmethod
    def condense(self, notes: Iterable[str]) -> tuple[str, ...]:
        """The notes of all parts, as they should be shown."""

    @abstractmethod
    def progress(self, label: str, rows: int) -> AbstractContextManager[Callable[[int], None]]:
        """A display of one pass over the rows, and the function to call with each number of rows that are done."""

    @property
    def sample_rows(self) -> int:
        return 2 * self.chunk_rows


def joined(earlier: Trajectory, later: Trajectory) -> Trajectory:
    """One run from two, where the first row of `later` is the last of `earlier`."""
    names = [name for name in ARRAYS if getattr(earlier, name, None) is not None]
    arrays = {name: np.concatenate([getattr(earlier, name), getattr(later, name)[1:]]) for name in names}
    return unchecked(earlier, **arrays)


class Decimator:
    """Decimates successive windows as if their runs were whole, in blocks that are in step with the readings."""

    def __init__(self, factor: int, *, antialias: bool = False) -> None:
        self.factor, self.antialias = factor, antialias
        self._rest: Trajectory | None = None  # the rows behind the last row that was given, and those after them
        self._has_begun = False

    def take(self, window: Window) -> Window:
        if self.factor == 1:
            return window
        span, runs, continues = FILTER_BLOCKS if self.antialias else 1, list[Trajectory](), False
        for number, run in enumerate(window.runs):
            if window.continues and not number and self._rest is not None:
                run = joined(self._rest, run)
            else:
                run = run[run.first_reading % self.factor :]
                self._has_begun = False
            if (blocks := len(run) // self.factor) > span:
                runs.append(run.decimate(self.factor, antialias=self.antialias))
                continues |= self._has_begun
                self._has_begun = True
                run = run[(blocks - span) * self.factor :]
            self._rest = run
        return replace(window, runs=runs, continues=continues)


def bridged(windows: Iterable[Window], history: int) -> Iterator[Window]:
    """The windows, with a short run before each that continues, for the regression rows that reach back across."""
    recent: Trajectory | None = None
    for window in windows:
        runs = window.runs
        if runs and history > 1:
            last = runs[-1]
            if window.continues and recent is not None:
                runs = [joined(recent, runs[0][:history]), *runs]
                if len(window.runs) == 1 and len(last) < history:
                    last = runs[0]
            recent = last[-history:]
        yield replace(window, runs=runs)


def read_ahead(parts: Iterable[StreamPart]) -> Iterator[Window]:
    """The windows of some parts, read by a second thread that keeps two ahead of the one in use."""
    windows = (window for part in parts for window in part.windows())
    with ThreadPoolExecutor(1) as reader:
        coming = deque(reader.submit(next, windows, None) for _ in range(2))
        try:
            while (window := coming.popleft().result()) is not None:
                coming.append(reader.submit(next, windows, None))
                yield window
        finally:
            for future in coming:
                future.cancel()
            reader.submit(windows.close)
