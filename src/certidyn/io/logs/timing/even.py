"""Find the unbroken stretches in the records of a log that is evenly sampled as it stands."""

import math
from collections.abc import Sequence

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.notes import Note
from certidyn.data.trajectory import SAMPLE_TIME_TOLERANCE
from certidyn.io.formats.options import option
from certidyn.io.logs.record import Record, joined
from certidyn.io.logs.runs import Stretches, spans_of
from certidyn.io.logs.timing.sampling import ENOUGH_TIMES, Gaps, Sampling, is_settled


class EvenRows:
    """Holds the first records back until `fewest` times or more show the sample time `dt`."""

    rows_per_reading = 1
    is_sparse = False

    def __init__(self, label: str, dt: float | None, fewest: int) -> None:
        self.label, self.fewest, self.stated, self.dt = label, fewest, dt, dt or 1.0
        self._waiting: list[Record] = []
        self._sampling: Sampling | None = None
        self._gaps, self._times_seen = Gaps(), 0
        self._latest, self._latest_row = math.nan, -2  # of the last row that had a time
        self._open_row: int | None = None  # the last row, if it was complete

    def take(self, records: Sequence[Record | None], *, last: bool) -> Stretches | None:
        self._waiting += [record for record in records if record is not None and len(record.rows)]
        record = joined(self._waiting) if self._waiting else None
        is_first = record is not None and record.times is not None and self._sampling is None
        if is_first and record is not None and not self._settle(record, last):
            self._waiting = [record]
            return None
        self._waiting = []
        stretches = None if record is None else self._stretches(record, self._breaks(record, is_first))
        is_judged = last or self._times_seen >= ENOUGH_TIMES
        if self._sampling and (fault := self._sampling.fault if is_judged else self._sampling.change):
            raise InputError(
                f"{self.label} is unevenly sampled: {fault}. A model needs even steps. Use {option('resample')} to "
                f"interpolate onto them, or take an even part with {option('time_range')}."
            )
        return stretches

    def notes(self, unit: str) -> list[Note]:
        notes, sampling = [], self._sampling
        if sampling and sampling.longest - sampling.shortest > 0.01 * self.dt:
            steps = f"{sampling.shortest:.4g} to {sampling.longest:.4g} {unit}".rstrip()
            notes.append(Note("jitter", f"{self.label}: steps of {steps} were taken as even."))
        return notes + self._gaps.notes(self.label, "time", unit)

    def _settle(self, record: Record, last: bool) -> bool:
        times = _timed(record)[0]
        if len(times) < 2 or not (last or is_settled(times, self.fewest)):
            return False
        self._sampling = sampling = Sampling(times)
        if self.stated and not sampling.fault and abs(self.stated / sampling.dt - 1) > SAMPLE_TIME_TOLERANCE:
            raise InputError(
                f"dt is {self.stated:g}, but the times in {self.label} step by {sampling.dt:g}. Leave dt out to use "
                f"the times, leave time out to use dt, or change the rate with {option('resample')}."
            )
        self.dt = self.stated or sampling.dt
        return True

    def _breaks(self, record: Record, is_first: bool) -> Array | None:
        """The rows that do not follow the one before by a sample time, if there are any."""
        if self._sampling is None:
            return np.diff(record.rows, prepend=-2 if self._open_row is None else self._open_row) > 1
        times, timed = _timed(record)
        if not len(times):
            return None
        earlier, earlier_row = self._latest, self._latest_row
        self._latest, self._latest_row = times[-1], record.rows[timed][-1]
        self._times_seen += len(times)
        if is_first:
            found = self._sampling.first_breaks
            found = None if found is None else np.append(False, found)
        else:
            found = self._sampling.breaks(np.append(earlier, times))
        if found is None:
            return None
        self._gaps.add(np.diff(times, prepend=earlier)[found], np.append(earlier_row, record.rows[timed][:-1])[found])
        breaks = np.zeros(len(record.rows), bool)
        breaks[timed] = found
        return breaks

    def _stretches(self, record: Record, breaks: Array | None) -> Stretches:
        size = len(record.rows)
        complete = np.ones(size, bool) if record.incomplete is None else ~record.incomplete
        follows = complete if breaks is None else complete & ~breaks
        spans = spans_of(complete, follows[1:] & complete[:-1])
        continues = self._open_row is not None and bool(follows[0])
        self._open_row = record.rows[-1] if complete[-1] else None
        starts = record.rows[spans[:, 0]] * self.dt if record.times is None else record.times[spans[:, 0]]
        return Stretches(record.channels, spans, starts, continues)


def _timed(record: Record) -> tuple[Array, Array | slice]:
    """The times that are present, and their rows within the record."""
    assert record.times is not None
    timed = slice(None) if record.incomplete is None else ~np.isnan(record.times)
    return record.times[timed], timed
