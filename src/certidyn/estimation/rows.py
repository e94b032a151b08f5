"""The regression rows of some runs, in chunks of bounded size."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.structure import Regression
from certidyn.regression.layout import Layout, Rows
from certidyn.regression.spans import chunk_rows
from certidyn.regression.statistics import Statistics
from certidyn.regression.threads import in_threads


class Part(NamedTuple):
    """One of `total` consecutive stretches of some runs."""

    number: int
    total: int

    def span(self, rows: int) -> tuple[int, int]:
        """Its first row among so many, and one past its last."""
        return rows * self.number // self.total, rows * (self.number + 1) // self.total


WHOLE = Part(0, 1)


def row_count(layout: Layout, runs: Sequence[Trajectory]) -> int:
    """How many rows there are, complete or not."""
    return sum(max(len(run) - layout.history, 0) for run in runs)


def parts_of(layout: Layout, rows: int) -> list[Part]:
    """Stretches that are each worth a thread. They depend on the data alone, so every machine gives the same result."""
    shares = rows / max(40_000_000 / (layout.width + 10) ** 2, 20 * layout.width)
    total = 1 if shares < 2 else 2 if shares < 16 else 4 if shares < 128 else 8  # each has a fixed cost
    return [Part(number, total) for number in range(total)]


def complete(rows: Rows) -> Rows:
    """The rows that touch no missing value."""
    if np.isfinite(rows.table.sum()) and (rows.blocks is None or rows.blocks.min(initial=0) >= 0):
        return rows
    kept = np.asarray(np.isfinite(rows.table).all(axis=1))
    if rows.blocks is not None:
        kept &= rows.blocks >= 0
    return rows.take(kept)


def chunks(structure: Regression, layout: Layout, runs: Sequence[Trajectory], part: Part = WHOLE) -> Iterator[Rows]:
    """The complete rows in order. No row spans two runs or a missing value; short runs share a chunk."""
    size, waiting, count = chunk_rows(layout.width), [], 0
    is_plain = not (layout.blocks or layout.positions("feature"))  # then only a missing value can spoil a row
    start, stop = part.span(row_count(layout, runs))
    for run in runs:
        own = max(len(run) - layout.history, 0)
        for first in range(max(start, 0), min(stop, own), size):
            span = slice(first, min(first + size, stop, own) + layout.history)
            modes = None if run.modes is None else run.modes[span]
            rows = structure.rows(layout, run.measured[span], run.drive_over(span), modes)
            waiting.append(
                rows
                if is_plain and not run.missing_rows and (layout.is_strictly_past or span.stop < len(run))
                else complete(rows)
            )
            count += len(waiting[-1].table)
            if 2 * count >= size:
                yield Rows.joined(waiting)
                waiting, count = [], 0
        start, stop = start - own, stop - own
    if count:
        yield Rows.joined(waiting)


def tables(
    structure: Regression, layout: Layout, runs: Sequence[Trajectory], block: int = 0, part: Part = WHOLE
) -> Iterator[Array]:
    """The chunks of one block's rows."""
    return (table for rows in chunks(structure, layout, runs, part) if len(table := rows.of_block(block)))


def statistics_of(structure: Regression, layout: Layout, runs: Sequence[Trajectory], block: int = 0) -> Statistics:
    """The statistics of one block's rows."""
    return summed(partial(tables, structure, layout, runs, block), layout, parts_of(layout, row_count(layout, runs)))


def summed(chunked: Callable[[Part], Iterable[Array]], layout: Layout, parts: Sequence[Part]) -> Statistics:
    """The statistics of the tables of some parts."""

    def of_part(part: Part) -> Statistics:
        return Statistics.of_chunks(partial(chunked, part), layout.width, layout.has_constant)

    return reduce(operator.add, in_threads(of_part, parts))
