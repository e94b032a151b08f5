"""The regression rows of some runs, in chunks of bounded size."""

from collections.abc import Iterator, Sequence

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.trajectory import Trajectory
from certidyn.families.structure import Regression
from certidyn.regression.layout import Layout, Rows
from certidyn.regression.statistics import Statistics


def chunk_rows(layout: Layout) -> int:
    """Few enough rows to stay in cache, and enough that merging their statistics costs little."""
    return max(8192, 32 * (len(layout.terms) + len(layout.targets)))


def complete(rows: Rows) -> Rows:
    """The rows that touch no missing value."""
    if rows.blocks is None and np.isfinite(rows.table.sum()):
        return rows
    kept = np.asarray(np.isfinite(rows.table).all(axis=1))
    if rows.blocks is not None:
        kept &= rows.blocks >= 0
    return rows.take(kept)


def chunks(structure: Regression, layout: Layout, runs: Sequence[Trajectory]) -> Iterator[Rows]:
    """The complete rows in order. No row spans two runs or a missing value; short runs share a chunk."""
    size, waiting, count = chunk_rows(layout), [], 0
    for run in runs:
        for first in range(0, len(run) - layout.history, size):
            span = slice(first, first + size + layout.history)
            modes = None if run.modes is None else run.modes[span]
            waiting.append(complete(structure.rows(layout, run.measured[span], run.drive[span], modes)))
            count += len(waiting[-1].table)
            if 2 * count >= size:
                yield Rows.joined(waiting)
                waiting, count = [], 0
    if count:
        yield Rows.joined(waiting)


def tables(structure: Regression, layout: Layout, runs: Sequence[Trajectory], block: int = 0) -> Iterator[Array]:
    """The chunks of one block's rows."""
    return (table for rows in chunks(structure, layout, runs) if len(table := rows.of_block(block)))


def statistics_of(structure: Regression, layout: Layout, runs: Sequence[Trajectory], block: int = 0) -> Statistics:
    """The statistics of one block's rows."""
    width = len(layout.terms) + len(layout.targets)
    return Statistics.of_chunks(tables(structure, layout, runs, block), width, layout.has_constant)
