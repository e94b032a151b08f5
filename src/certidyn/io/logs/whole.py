"""Read logs whole, and take those that follow each other in time as one."""

from dataclasses import dataclass, replace

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.notes import Note
from certidyn.data.trajectory import Trajectory, unchecked
from certidyn.io.formats.table import Log
from certidyn.io.logs.channels import Labels
from certidyn.io.logs.reader import LogReader, Model, agreed, condensed, nothing_left, unused_note
from certidyn.io.logs.record import Record, joined
from certidyn.io.logs.request import Request
from certidyn.io.logs.runs import longest_bridge
from certidyn.io.logs.timing.sampling import JITTER
from certidyn.io.logs.timing.stamps import conversion


def read_logs(logs: list[Log], request: Request) -> list[Trajectory]:
    """The runs of open logs, each with the notes on all."""
    modes: Labels = {}
    readers = [LogReader(log.label, request, labels=modes) for log in logs]
    chains = [Chain([reader], [reader.records(log)]) for reader, log in zip(readers, logs, strict=True)]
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
        for other in others if model else ():
            model = model and agreed(model, other.as_model(model.dt))
    labels = [log.label for log in logs]
    if model is None:
        raise nothing_left(labels, sum(reader.rows_read for reader in readers), notes, request)
    told = condensed(notes, labels, request)
    return [unchecked(run, notes=told, time_unit=model.unit) for run in runs]


@dataclass
class Chain:
    """Logs that follow each other. `pieces` has the records of each, on the time axis of the first."""

    readers: list[LogReader]
    pieces: list[list[Record | None]]
    repeated: int = 0

    @property
    def start(self) -> float:
        axis = self.readers[0].axis
        return axis.origin + _times(self.pieces[0])[0] if axis else np.inf

    def records(self) -> list[Record | None]:
        return [joined(list(filter(None, group))) if any(group) else None for group in zip(*self.pieces, strict=True)]

    def extend(self, later: "Chain") -> bool:
        """Add a log, if it starts within a short gap of the end, or repeats the last rows, at the same rate."""
        first, [reader], [records] = self.readers[0], later.readers, later.pieces
        if not first.axis or not reader.axis or first.places != reader.places:
            return False
        scale, shift = conversion(reader.axis, first.axis)
        before, after = _times(self.pieces[-1]), _times(records) + shift
        steps = [float(np.median(np.diff(times))) for times in (before, after) if len(times) > 1]
        if scale != 1 or not steps or after[0] <= before[0]:
            return False
        step = max(steps)
        is_near = after[0] - before[-1] < (longest_bridge(first.request.max_gap, step) + 1.5) * step
        if not is_near or (not first.request.resample and min(steps) < (1 - JITTER) * step):
            return False
        piece: list[Record | None] = []
        for number, (earlier, record) in enumerate(zip(self.pieces[-1], records, strict=True)):
            assert earlier is not None and record is not None and record.times is not None
            rows = record.rows + sum(one.recorders[number].rows_read for one in self.readers)
            left_out = record.left_out + sum(one.recorders[number].filtered for one in self.readers)
            record = replace(record, rows=rows, left_out=left_out, times=record.times + shift)
            if (repeated := _overlap(earlier, record, JITTER * step)) is None:
                return False
            piece.append(record[repeated:])
        self.repeated += sum(len(one.rows) for one in filter(None, records))
        self.repeated -= sum(len(one.rows) for one in filter(None, piece))
        self.readers.append(reader)
        self.pieces += [piece] if len(_times(piece)) else []
        return True


def _linked(logs: list[Chain]) -> list[Chain]:
    """The chains that single logs make up, in the order in which their first logs were given."""
    chains: list[Chain] = []
    for log in sorted(logs, key=lambda log: log.start):
        if not (chains and chains[-1].extend(log)):
            chains.append(log)
    kept = set(map(id, chains))
    return [log for log in logs if id(log) in kept]


def _times(records: list[Record | None]) -> Array:
    """Every time in some records, once and in order."""
    return np.unique(np.concatenate([one.times for one in records if one is not None and one.times is not None]))


def _overlap(earlier: Record, later: Record, slack: float) -> int | None:
    """How many of the first rows of a record repeat the end of an earlier one, or None if they contradict it."""
    assert earlier.times is not None and later.times is not None
    count = int(np.count_nonzero(later.times <= earlier.times.max(initial=-np.inf) + slack))
    first = len(earlier.times) - int(np.count_nonzero(earlier.times >= later.times[:count].min(initial=np.inf) - slack))
    pairs = zip(earlier[first : first + count].channels, later[:count].channels, strict=True)
    return count if all(np.array_equal(*pair, equal_nan=True) for pair in pairs) else None
