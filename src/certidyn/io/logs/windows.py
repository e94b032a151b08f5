"""Cut the successive records of one log into the runs that the whole log would give."""

import re
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Trajectory, is_bounded, unchecked
from certidyn.estimation.streaming.stream import Window
from certidyn.io.formats.options import option
from certidyn.io.logs.piece_records import joined, taken
from certidyn.io.logs.record import LogRecord
from certidyn.io.logs.request import Request
from certidyn.io.logs.runs import Stretch, cut_runs
from certidyn.io.logs.sampling import DRIFT
from certidyn.io.read import as_run, check_alike

FEWEST_TIMED_ROWS = 1000  # from which gaps are told from the usual step
_COUNTED = re.compile(r"(dropped|left out|skipped|split into|found|the clock passes midnight) \d")


class Cutter:
    """Holds back the rows of a run's last block, and cuts them again with the rows that follow.

    Where another log came first, the runs take the names and the time unit of its record `model`, and agree with its
    sample time `model_dt`. `dt` is this log's own sample time, once there is a run.
    """

    def __init__(self, request: Request, model: LogRecord | None = None, model_dt: float | None = None) -> None:
        self.request, self.model, self.model_dt = request, model, model_dt
        self.step = model_dt if request.resample and model_dt else request.choice.dt
        self.dt: float | None = None
        self._held: LogRecord | None = None
        self._anchor = np.nan  # the time at which the last block that was given out starts
        self._like: Trajectory | None = None
        self._counts: Counter[str] = Counter()
        self._notes: dict[str, str] = {}

    def windows(self, records: Iterable[LogRecord], chunk_rows: int) -> Generator[Window, None, None]:
        label = ""
        for record in _pooled(records, min(FEWEST_TIMED_ROWS, chunk_rows // 4)):
            label = record.label
            self._note(label, record.notes)
            window = self._unbroken(record) or self._cut(record)
            missing = len(record.rows) - int(np.count_nonzero(record.complete))
            runs = len(window.runs) - window.continues
            self._counts.update(read=record.rows_read, kept=len(record.rows), missing=missing, runs=runs)
            yield replace(window, rows_read=record.rows_read)
        yield Window([], notes=(*self._notes.values(), *(f"{label}: {total}." for total in self._totals())))

    def _unbroken(self, record: LogRecord) -> Window | None:
        """A quick way for rows that plainly go on from the last run."""
        held, like = self._held, self._like
        if held is None or like is None or self.request.resample or self.request.decimate > 1:
            return None
        if record.modes is not None or record.setpoint_names or not len(record.rows) or not record.complete.all():
            return None
        if self._times(held)[0] != self._anchor or record.rows[-1] - held.rows[-1] != len(record.rows):
            return None
        if record.timeline is not None:
            steps = np.diff(record.timeline.offsets, prepend=self._anchor)
            if not 0.99 * like.dt < steps.min() <= steps.max() < 1.01 * like.dt:
                return None
        values = np.empty((len(record.rows) + 1, len(record.channels)), order="F")
        for column, before, channel in zip(values.T, held.channels, record.channels, strict=True):
            column[0], column[1:] = before[0], channel
            if not record.is_bounded and not is_bounded(column):
                return None
        size, start = len(record.names), self._anchor + (record.timeline.origin if record.timeline else 0)
        arrays = {self.request.role: values[:, :size], "inputs": values[:, size:] if like.input_names else None}
        run = unchecked(like, **arrays, missing_rows=0, start=start)
        self._held = taken(record, slice(-1, None))
        self._anchor = self._times(self._held)[0]
        return Window([run], continues=True)

    def _cut(self, record: LogRecord) -> Window:
        request, origin = self.request, record.timeline.origin if record.timeline else 0.0
        record = record if self._held is None else joined(self._held, record)
        record = replace(record, timeline=record.timeline and replace(record.timeline, origin=0.0))
        settings = {"resample": request.resample, "max_gap": request.max_gap, "decimate": request.decimate}
        stretches, dt, notes = cut_runs(record, dt=self.step, **settings)  # type: ignore[arg-type]
        self._note(record.label, notes)
        continues = bool(stretches and stretches[0].start == self._anchor)
        runs = []
        if stretches:
            self._settle(record, dt)
            assert self.model is not None and self.dt is not None
            unit = self.model.timeline.unit if self.model.timeline else ""
            placed = [replace(stretch, start=stretch.start + origin) for stretch in stretches]
            runs = [
                as_run(self.model, one, request.role, self.dt, unit, ()).decimate(request.decimate) for one in placed
            ]
            self._like = runs[-1][:1]
        self._held = self._rest(record, stretches[-1] if stretches else None, dt) if len(record.rows) else None
        return Window(runs, continues)

    def _settle(self, record: LogRecord, dt: float) -> None:
        if self.dt is None:
            self.dt, self.model = dt, self.model or taken(record, slice(0))
            check_alike(self.model, self.model_dt or dt, record, dt)
            self.step = dt if self.request.resample else self.step
        elif abs(dt / self.dt - 1) > DRIFT:
            raise InputError(
                f"{record.label} is unevenly sampled: the step changes from {self.dt:g} to {dt:g} by data row "
                f"{record.rows[-1]}. Use {option('resample')}, or take an even part with {option('time_range')}."
            )

    def _rest(self, record: LogRecord, last: Stretch | None, dt: float) -> LogRecord:
        """The rows that the next may extend: from the last block of the last run, unless that is long over."""
        times, factor = self._times(record), self.request.decimate
        first = max(len(times) - (2 * factor - 1), 0)
        if self.request.resample:
            first = _last_row(times, np.fmax.reduce(times) - 2 * factor * dt)
        if last is None:
            return taken(record, slice(first, None))
        block = (len(last.channels[0]) // factor - 1) * factor
        if not self.request.resample:
            start = _last_row(times, last.start) + block
            self._anchor = times[start]
            return taken(record, slice(max(first, start), None))
        self._anchor = last.start + block * dt
        start = _last_row(times, self._anchor + 1e-4 * dt)
        rest = taken(record, slice(max(first, start), None))
        if start >= first:  # the block's first point stands in for the reading before it, so the grid carries on
            self._times(rest)[0] = self._anchor
            for channel, resampled in zip(rest.channels, last.channels, strict=True):
                channel[0] = resampled[block]
        return rest

    def _times(self, record: LogRecord) -> Array:
        return record.rows * (self.step or 1.0) if record.timeline is None else record.timeline.offsets

    def _note(self, label: str, notes: Iterable[str]) -> None:
        """Keep the first note of each kind, but none that counts within one piece."""
        for note in notes:
            if not _COUNTED.match(note.removeprefix(f"{label}: ")):
                note = re.sub(r" in \d+ row\(s\),", " in some rows,", note)
                self._notes.setdefault(re.sub(r"(?<= )\d[\d.e+-]*", "", note), note)

    def _totals(self) -> Iterator[str]:
        read, kept, missing, runs = (self._counts[name] for name in ("read", "kept", "missing", "runs"))
        if kept < read:
            yield f"left out {read - kept} of {read} rows that are empty or not asked for"
        if missing:
            yield f"dropped {missing} of {kept} rows with missing values"
        if runs != 1:
            yield (
                f"split into {runs} runs; no fit spans a break between them"
                if runs
                else f"none of its {read} rows can be used"
            )


def _last_row(times: Array, time: float) -> int:
    """The last row that is not after a time, or else the first row."""
    rows = np.flatnonzero(times <= time)
    return int(rows[-1]) if len(rows) else 0


def _pooled(records: Iterable[LogRecord], fewest: int) -> Iterator[LogRecord]:
    """The records, with any that has too few times to judge joined to its neighbour."""
    waiting: LogRecord | None = None
    for record in records:
        if record.timeline is None:
            yield record
        elif waiting is not None and min(len(waiting.rows), len(record.rows)) < fewest:
            rows_read, notes = waiting.rows_read + record.rows_read, list(dict.fromkeys(waiting.notes + record.notes))
            waiting = replace(joined(waiting, record), rows_read=rows_read, notes=notes)
        else:
            if waiting is not None:
                yield waiting
            waiting = record
    if waiting is not None:
        yield waiting
