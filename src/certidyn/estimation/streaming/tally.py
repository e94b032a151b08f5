"""The statistics and the evidence of a stream, from one pass over its rows, or from two."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.rows import tables
from certidyn.estimation.streaming.stream import StreamPart, bridged, read_ahead
from certidyn.estimation.structure import Regression
from certidyn.estimation.tally import Tally
from certidyn.guarantees.checks.evidence import Evidence, Frame
from certidyn.guarantees.checks.gathering import gather
from certidyn.guarantees.grading import Record
from certidyn.regression.layout import Layout
from certidyn.regression.statistics import Statistics
from certidyn.regression.threads import shared_blas

HARMLESS_SHIFT = 0.5  # standard deviations, at worst
CHANGED = "A log changed while it was being fitted. Fit a copy of a file that is still being written."
FEWEST_GATHERED_ROWS = 5000  # each gathering biases the checks slightly, so a rare block's rows wait for more


@dataclass(frozen=True)
class Findings:
    """What some successive parts hold: their tally, and for each block its evidence, if that was gathered."""

    tally: Tally
    evidence: list[Evidence | None]
    notes: tuple[str, ...]

    def __add__(self, later: "Findings") -> "Findings":
        """These rows followed by `later`'s, which have no head. The evidence is in the frame of them all."""
        tally = self.tally + later.tally
        return Findings(
            tally, list(map(_merged, self.evidence, later.evidence, tally.records)), self.notes + later.notes
        )


@dataclass(frozen=True)
class Task:
    """Successive parts, of which the first `head` usable rows go to the head.

    The checks judge a window's rows by the fit of the task's rows so far and, for each block, the `known` rows. So
    every task has nearly the same yardstick, and none depends on another. Without `known`, no evidence is gathered.
    """

    structure: Regression
    layout: Layout
    parts: Sequence[StreamPart]
    head: int
    known: Sequence[Statistics] = ()

    def findings(self, advance: Callable[[int], None] = lambda rows: None) -> Findings:
        """`advance` is told of the rows as they are done."""
        structure, layout = self.structure, self.layout
        examiners = [_Examiner(block, known) for block, known in zip(layout.per_block, self.known, strict=False)]
        tally, notes = Tally.of(structure, layout, [], 0), list[str]()
        with shared_blas(2):  # with the reader
            for window in bridged(read_ahead(self.parts), layout.history):
                tally += Tally.of(structure, layout, window.runs, self.head - sum(tally.counts))
                for block, examiner in enumerate(examiners):
                    examiner.take(structure, layout, window.runs, block, tally.records[block].whole)
                notes += window.notes
                advance(window.rows_read)
            evidence = [examiner.finish(tally.records[block].whole) for block, examiner in enumerate(examiners)]
        return Findings(tally, evidence or [None] * len(tally.records), tuple(notes))


@dataclass(frozen=True)
class SecondLook:
    """The evidence in the `count` rows of one block of a task, judged by the fit of the `whole` log."""

    task: Task
    block: int
    count: int
    whole: Statistics

    def gather(self, advance: Callable[[int], None] = lambda rows: None) -> Evidence | None:
        structure, layout = self.task.structure, self.task.layout

        def rows() -> Iterator[Array]:
            seen = 0
            for window in bridged(read_ahead(self.task.parts), layout.history):
                for table in tables(structure, layout, window.runs, self.block):
                    if (seen := seen + len(table)) > self.count:
                        raise InputError(CHANGED)
                    yield table
                advance(window.rows_read)
            if seen < self.count:
                raise InputError(CHANGED)

        return gather(rows(), self.count, layout.per_block[self.block], self.whole) if self.count else None


def most_gatherings(layout: Layout, rows: int) -> int:
    """In how many stretches the evidence of some rows may be gathered.

    Clearing a stretch of the model's terms shifts each residual's lag-one score by up to their number, whatever its
    length. These shifts add up, and must stay well within the scatter of the sum.
    """
    shift = len(layout.terms) * math.sqrt(len(layout.targets))
    return max(int(HARMLESS_SHIFT * math.sqrt(rows / len(layout.per_block)) / shift), 1)


class _Examiner:
    """Gathers one block's evidence, window by window."""

    def __init__(self, layout: Layout, known: Statistics) -> None:
        self.layout, self.known = layout, known
        self.evidence: Evidence | None = None
        self.waiting: list[Array] = []
        self.taken = 0
        self.ends, self.overshoots = np.zeros((2, 1)), np.zeros(1)

    def take(
        self, structure: Regression, layout: Layout, runs: Sequence[Trajectory], block: int, so_far: Statistics
    ) -> None:
        if so_far.count == self.taken:
            return
        self.taken, fresh = so_far.count, tables(structure, layout, runs, block)
        if self._due(so_far) < FEWEST_GATHERED_ROWS:
            self.waiting += fresh
        else:
            self._gather((table for source in (self.waiting, fresh) for table in source), so_far)

    def finish(self, so_far: Statistics) -> Evidence | None:
        if self.waiting:
            self._gather(self.waiting, so_far)
        return self.evidence

    def _due(self, so_far: Statistics) -> int:
        return so_far.count - (self.evidence.count if self.evidence else 0)

    def _gather(self, rows: Iterable[Array], so_far: Statistics) -> None:
        statistics = self.known + so_far
        later = gather(rows, self._due(so_far), self.layout, statistics)
        # Overshoots of the same range add up, so rare saturation shows although no single window proves it.
        ends = np.array([statistics.low, statistics.high])[:, len(self.layout.terms) :]
        self.overshoots = later.overshoots + np.where((ends == self.ends).all(axis=0), self.overshoots, 0)
        self.ends, later = ends, replace(later, overshoots=self.overshoots)
        self.evidence, self.waiting = later if self.evidence is None else self.evidence + later, []


def in_frame(evidence: Evidence, record: Record) -> Evidence:
    """Evidence of some of a record's rows, in the frame of them all."""
    return evidence.reframed(Frame.of(record.whole, record.free_solution))


def _merged(earlier: Evidence | None, later: Evidence | None, record: Record) -> Evidence | None:
    if earlier is None or later is None:
        return earlier or later
    if later.powers.size < earlier.powers.size:  # where a channel's residuals are zero, the sums gain nothing
        sums = ("score", "information", "probe_squares", "powers")
        later = replace(later, probes=earlier.probes, **{name: 0 * getattr(earlier, name) for name in sums})
    return earlier + in_frame(later, record)
