"""Take logs that follow each other in time as the pieces of one."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from certidyn.data.notes import Note
from certidyn.io.logs.reader import FEWEST_TIMES, LogReader
from certidyn.io.logs.record import Piece, Record, joined
from certidyn.io.logs.runs import longest_bridge
from certidyn.io.logs.timing.sampling import JITTER
from certidyn.io.logs.timing.stamps import conversion


class Chain:
    """Logs of which each begins where those before end. Their rows and times count on from those of the `first`."""

    def __init__(self, first: LogReader, start: float) -> None:
        self.first, self.others = first, list[LogReader]()
        self.start = self.latest_start = start
        self._recent: list[Piece] = []  # the last two that added rows
        self._repeated = 0
        self._seams: list[tuple[float, int, int]] = []  # for each group: the time reached, rows read, rows left out

    @property
    def end(self) -> float:
        return _end_of(self.first, self._recent[-1] if self._recent else [])

    def extend(self, reader: LogReader, piece: Piece) -> bool:
        """Take on a log whose first `piece` starts within a short gap of the end, or repeats the last rows."""
        first = self.first
        if not (first.axis and reader.axis and self._recent and any(piece)) or first.places != reader.places:
            return False
        recent = list(map(joined, zip(*self._recent, strict=True)))
        scale, shift = conversion(reader.axis, first.axis)
        start, end = start_of(reader, piece), _end_of(reader, piece)
        steps = _usual_step(recent), _usual_step(piece)
        if math.isnan(step := np.fmax(*steps)):
            return False
        reach = self.end + (longest_bridge(first.request.max_gap, step) + 1.5) * step
        is_near = self.start < start < reach and end >= start_of(first, recent)
        is_alike = first.request.resample or np.fmin(*steps) > (1 - JITTER) * step
        pairs = zip(recent, piece, strict=True)
        if scale != 1 or not (is_near and is_alike and all(_agree(*pair, shift, JITTER * step) for pair in pairs)):
            return False
        groups = zip(*(one.recorders for one in (first, *self.others)), strict=True)
        self._seams = [
            (
                record.times.max(initial=-np.inf) + JITTER * step,
                sum(recorder.rows_read for recorder in recorders),
                sum(recorder.filtered for recorder in recorders),
            )
            for record, recorders in zip(recent, groups, strict=True)
        ]
        self.others.append(reader)
        self.latest_start = start
        return True

    def added(self, piece: Piece) -> Piece:
        """What a piece of the latest log adds to the chain."""
        if self.others:
            piece = [self._moved(record, *seam) for record, seam in zip(piece, self._seams, strict=True)]
        if any(piece):
            self._recent = [*self._recent[-1:], piece]
        return piece

    def notes(self) -> list[str]:
        notes = [note for reader in (self.first, *self.others) for note in reader.notes()]
        if self.others:
            text = (
                f"{self.first.label}: the {len(self.others)} log(s) up to {self.others[-1].label} follow it in time, "
                f"and were joined to it; {self._repeated} row(s) that overlap count once."
            )
            notes.append(Note("joined", text))
        return notes

    def _moved(self, record: Record, reached: float, rows: int, left_out: int) -> Record:
        assert self.first.axis and self.others[-1].axis
        times = record.times + conversion(self.others[-1].axis, self.first.axis)[1]
        self._repeated += int(np.count_nonzero(times <= reached))
        return replace(record, rows=record.rows + rows, left_out=record.left_out + left_out, times=times)[
            times > reached
        ]


def chained(logs: Iterable[tuple[LogReader, Iterator[Piece]]]) -> Iterator[tuple[Chain, Piece]]:
    """The pieces of logs that come in the order of their starts, each with its chain.

    Where two logs cover the same time, it is unclear which of them a third goes on from, so it joins neither.
    """
    chain, covered = None, -math.inf
    for reader, pieces in logs:
        opening = next(filter(any, pieces), [])
        if not (chain and covered < chain.latest_start and chain.extend(reader, opening)):
            covered = chain.end if chain else covered
            chain = Chain(reader, start_of(reader, opening))
        for piece in itertools.chain([opening], pieces):
            yield chain, chain.added(piece)


def start_of(reader: LogReader, piece: Piece) -> float:
    """The time of the first row. A piece without times comes after all others."""
    return min((reader.axis.origin + record.times[0] for record in piece if record and reader.axis), default=math.inf)


def _end_of(reader: LogReader, piece: Piece) -> float:
    return max(
        (reader.axis.origin + record.times.max() for record in piece if record and reader.axis), default=math.inf
    )


def _usual_step(records: Sequence[Record]) -> float:
    """The median step among the first times of the longest record, or NaN."""
    times = np.unique(max(records, key=len).times[:FEWEST_TIMES])
    return float(np.median(np.diff(times))) if len(times) > 1 else math.nan


def _agree(earlier: Record, later: Record, shift: float, slack: float) -> bool:
    """Whether two records have the same rows in the time that both cover, once `shift` is added to the later's."""
    if not earlier or not later:
        return True
    own, other = earlier.times, later.times + shift
    low, high = max(own.min(), other.min()) - slack, min(own.max(), other.max()) + slack
    pairs = zip(
        earlier[(low <= own) & (own <= high)].channels, later[(low <= other) & (other <= high)].channels, strict=True
    )
    return all(np.array_equal(*pair, equal_nan=True) for pair in pairs)
