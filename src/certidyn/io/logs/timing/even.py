"""Find the unbroken stretches in the records of a log that is evenly sampled as it stands."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.notes import Note
from certidyn.data.trajectory import SAMPLE_TIME_TOLERANCE
from certidyn.io.formats.options import option
from certidyn.io.formats.table import check_size
from certidyn.io.logs.record import Piece, Record, joined
from certidyn.io.logs.request import Request
from certidyn.io.logs.runs import Stretch, longest_bridge
from certidyn.io.logs.timing.sampling import ENOUGH_TIMES, Gaps, Sampling, is_settled


class EvenRows:
    """Holds the first records back until `fewest` times or more show the sample time `dt`.

    The last row of a piece waits too, since the next may repeat its time.
    """

    def __init__(self, label: str, request: Request, fewest: int, *, is_timed: bool) -> None:
        self.is_timed = is_timed
        self.label, self.request, self.fewest, self.dt = label, request, fewest, request.dt or 1.0
        self._waiting: list[Record] = []
        self._previous: list[Record] = []  # the last row that was given, if any
        self._sampling: Sampling | None = None
        self._gaps, self._times_seen = Gaps(), 0

    def take(self, piece: Piece, *, last: bool) -> Iterator[Stretch]:
        self._waiting += filter(None, piece)
        if not self._waiting:
            return
        record = joined(self._previous + self._waiting)
        self._waiting = []
        if not self.is_timed:
            lost = np.diff(record.left_out) if self.request.is_filtered else np.empty(0)
            yield from self._stretches(record, np.flatnonzero(lost), lost[lost > 0])
            return
        if (record.times[1:] == record.times[:-1]).any():
            record = _without_repeats(record)
        given = record if last else record[:-1]
        if len(given) < 2 or not (self._sampling or last or is_settled(given.times, self.fewest)):
            self._waiting = [record[len(self._previous) :]]
            return
        self._waiting = [] if last else [record[-1:]]
        uneven = self._uneven_steps(given.times, last)
        steps = given.times[uneven + 1] - given.times[uneven]
        self._gaps.add(steps, given.rows[uneven])
        yield from self._stretches(given, uneven, np.round(steps / self.dt) - 1)

    def notes(self, unit: str) -> list[Note]:
        notes, sampling = [], self._sampling
        if sampling and sampling.longest - sampling.shortest > 0.01 * self.dt:
            steps = f"{sampling.shortest:.4g} to {sampling.longest:.4g} {unit}".rstrip()
            notes.append(Note("jitter", f"{self.label}: steps of {steps} were taken as even."))
        return notes + self._gaps.notes(self.label, "time", unit)

    def _uneven_steps(self, times: Array, last: bool) -> Array:
        """The rows that the next does not follow by a sample time. A log with too many is refused."""
        if sampling := self._sampling:
            breaks = sampling.breaks(times)
        else:
            sampling = self._sampling = Sampling(times)
            breaks, stated = sampling.first_breaks, self.request.dt
            if stated and not sampling.fault and abs(stated / sampling.dt - 1) > SAMPLE_TIME_TOLERANCE:
                raise InputError(
                    f"dt is {stated:g}, but the times in {self.label} step by {sampling.dt:g}. Leave dt out to use "
                    f"the times, leave time out to use dt, or change the rate with {option('resample')}."
                )
            self.dt = stated or sampling.dt
        self._times_seen += len(times) - 1
        if fault := sampling.fault if last or self._times_seen >= ENOUGH_TIMES else sampling.change:
            raise InputError(
                f"{self.label} is unevenly sampled: {fault}. A model needs even steps. Use {option('resample')} to "
                f"put it onto them, or take an even part with {option('time_range')}."
            )
        return np.empty(0, np.intp) if breaks is None else np.flatnonzero(breaks)

    def _stretches(self, record: Record, uneven: Array, lost: Array) -> Iterator[Stretch]:
        """After each `uneven` row, a few `lost` rows come back as NaN. A longer gap or a filter ends the stretch."""
        is_short = (lost > 0) & (lost <= longest_bridge(self.request.max_gap, self.dt))
        is_bridged = is_short & (record.left_out[uneven] == record.left_out[uneven + 1])
        check_size(self.label, len(record) + lost[is_bridged].sum(), len(record.channels))
        added = np.repeat(uneven[is_bridged] + 1, lost[is_bridged].astype(np.intp))
        columns = record.times, *record.channels
        times, *channels = (np.insert(one, added, np.nan) if len(added) else one for one in columns)
        cuts = uneven[~is_bridged] + 1
        whole = Stretch(times, channels, False)
        edges = [len(self._previous), *(cuts + np.searchsorted(added, cuts)).tolist(), len(whole)]
        for number, (first, end) in enumerate(itertools.pairwise(edges)):
            if end > first:
                yield replace(whole[first:end], continues=bool(self._previous) and not number)
        self._previous = [record[-1:]]


def _without_repeats(record: Record) -> Record:
    """One row for each time, with the last value that each channel has at that time."""
    lasts = np.flatnonzero(np.diff(record.times, append=np.inf))
    firsts, rows = np.append(0, lasts[:-1] + 1), np.arange(len(record.rows))
    sources = (np.maximum.reduceat(np.where(np.isnan(channel), 0, rows), firsts) for channel in record.channels)
    channels = [channel[np.maximum(source, firsts)] for channel, source in zip(record.channels, sources, strict=True)]
    return replace(record[lasts], channels=channels)
