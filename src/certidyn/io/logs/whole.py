"""Read logs whole, and take those that follow each other in time as one."""

import math
from dataclasses import replace

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.notes import Note
from certidyn.data.trajectory import Trajectory, unchecked
from certidyn.io.formats.table import Log
from certidyn.io.logs.channels import Labels
from certidyn.io.logs.reader import FEWEST_TIMES, LogReader, Model, agreed, condensed, nothing_left, unused_note
from certidyn.io.logs.record import Record, joined
from certidyn.io.logs.request import Request
from certidyn.io.logs.runs import longest_bridge
from certidyn.io.logs.timing.sampling import JITTER
from certidyn.io.logs.timing.stamps import conversion


def read_logs(logs: list[Log], request: Request) -> list[Trajectory]:
    """The runs of open logs, each with the notes on all."""
    modes: Labels = {}
    readers = [LogReader(log.label, request, labels=modes) for log in logs]
    chains = [Chain(reader, reader.records(log)) for reader, log in zip(readers, logs, strict=True)]
    runs: list[Trajectory] = []
    notes: list[str] = []
    model: Model | None = None
    for chain in _linked(chains) if len(chains) > 1 else chains:
        first, *others = chain.readers
        first.model = model
        found = first.window(chain.records(), last=True).runs
        notes += [note for reader in chain.readers for note in reader.notes()]
        if not found and len(logs) > 1:
            notes += map(unused_note, chain.readers)
        if others:
            text = (
                f"{first.label}: the {len(others)} log(s) up to {others[-1].label} follow it in time, and were joined"
            )
            notes.append(Note("joined", f"{text} to it; {chain.repeated} row(s) that overlap count once."))
        runs += found
        model = first.model
        for other in others:
            model = model and agreed(model, other.as_model(model.dt))
    labels = [log.label for log in logs]
    if model is None or not runs:
        raise nothing_left(labels, sum(reader.rows_read for reader in readers), notes, request)
    told = condensed(notes, labels, request)
    return [unchecked(run, notes=told, time_unit=model.unit) for run in runs]


class Chain:
    """Logs that follow each other, of which `repeated` rows were held by two. Times are on the axis of the first."""

    def __init__(self, reader: LogReader, records: list[Record | None]) -> None:
        self.readers, self.repeated = [reader], 0
        self._pieces = [records]  # what each log adds
        self._latest = list(filter(None, records))  # all of the log that reaches furthest

    def records(self) -> list[Record | None]:
        return [joined(list(filter(None, group))) if any(group) else None for group in zip(*self._pieces, strict=True)]

    def span(self) -> tuple[float, float]:
        """The first and last time of the latest log. One without times comes after all others."""
        if not (axis := self.readers[0].axis):
            return math.inf, math.inf
        first, last = _ends(self._latest)
        return axis.origin + first, axis.origin + last

    def extend(self, later: "Chain") -> bool:
        """Add a log, if it starts within a short gap of the end, or repeats the last rows, at the same rate."""
        first, reader = self.readers[0], later.readers[0]
        if not first.axis or not reader.axis or first.places != reader.places:
            return False
        scale, shift = conversion(reader.axis, first.axis)
        (start, end), (later_start, later_end) = self.span(), later.span()
        steps = _usual_step(self._latest), _usual_step(later._latest)
        if math.isnan(step := np.fmax(*steps)):
            return False
        is_near = start < later_start < end + (longest_bridge(first.request.max_gap, step) + 1.5) * step
        is_alike = first.request.resample or np.fmin(*steps) > (1 - JITTER) * step
        if scale != 1 or not is_near or not is_alike:
            return False
        records = [self._moved(number, record, shift) for number, record in enumerate(later._latest)]
        overlaps = [_overlap(*pair, JITTER * step) for pair in zip(self._latest, records, strict=True)]
        if None in overlaps:
            return False
        self._pieces.append([record[count:] for record, count in zip(records, overlaps, strict=True)])
        self._latest = records if later_end > end else self._latest
        self.repeated += sum(filter(None, overlaps))
        self.readers.append(reader)
        return True

    def _moved(self, group: int, record: Record, shift: float) -> Record:
        """A record with its rows and times counted on from those of the chain."""
        recorders = [reader.recorders[group] for reader in self.readers]
        return replace(
            record,
            rows=record.rows + sum(recorder.rows_read for recorder in recorders),
            left_out=record.left_out + sum(recorder.filtered for recorder in recorders),
            times=_times(record) + shift,
        )


def _linked(logs: list[Chain]) -> list[Chain]:
    """The chains that single logs make up, in the order in which their first logs were given.

    Where two logs cover the same time, it is unclear which of them a third goes on from, so it joins neither.
    """
    chains: list[Chain] = []
    for log in sorted(logs, key=Chain.span):
        is_clear = len(chains) < 2 or chains[-2].span()[1] < chains[-1].span()[0]
        if not (chains and is_clear and chains[-1].extend(log)):
            chains.append(log)
    firsts = set(chains)
    return [log for log in logs if log in firsts]


def _times(record: Record) -> Array:
    assert record.times is not None
    return record.times


def _ends(records: list[Record]) -> tuple[float, float]:
    times = [_times(record) for record in records if len(record.rows)]
    return min((own.min() for own in times), default=math.inf), max((own.max() for own in times), default=math.inf)


def _usual_step(records: list[Record]) -> float:
    """The median step among the first times of the longest record, or NaN."""
    times = np.unique(max(map(_times, records), key=len)[:FEWEST_TIMES])
    return float(np.median(np.diff(times))) if len(times) > 1 else math.nan


def _overlap(earlier: Record, later: Record, slack: float) -> int | None:
    """How many of the first rows of a record repeat the end of an earlier one, or None if they contradict it."""
    count = int(np.count_nonzero(_times(later) <= _times(earlier).max(initial=-np.inf) + slack))
    first = int(np.count_nonzero(_times(earlier) < _times(later).min(initial=np.inf) - slack))
    pairs = zip(earlier[first : first + count].channels, later[:count].channels, strict=True)
    return count if all(np.array_equal(*pair, equal_nan=True) for pair in pairs) else None
