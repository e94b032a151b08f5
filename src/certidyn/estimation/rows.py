"""The regression rows of some runs, in chunks of bounded size."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.trajectory import Trajectory
from certidyn.families.structure import Regression
from certidyn.regression.layout import Layout, Rows
from certidyn.regression.statistics import Statistics

Outcome = TypeVar("Outcome")
MOST_THREADED_COLUMNS = 64


class Part(NamedTuple):
    """One of `total` consecutive stretches of some runs."""

    number: int
    total: int


WHOLE = Part(0, 1)


def chunk_rows(layout: Layout) -> int:
    """Few enough rows to stay in cache, and enough that merging their statistics costs little.

    A power of two would make the columns compete for the same cache sets.
    """
    width = len(layout.terms) + len(layout.targets)
    return max(16_368 if width <= 16 else 8176, 32 * width)


def complete(rows: Rows) -> Rows:
    """The rows that touch no missing value."""
    if rows.blocks is None and np.isfinite(rows.table.sum()):
        return rows
    kept = np.asarray(np.isfinite(rows.table).all(axis=1))
    if rows.blocks is not None:
        kept &= rows.blocks >= 0
    return rows.take(kept)


def chunks(structure: Regression, layout: Layout, runs: Sequence[Trajectory], part: Part = WHOLE) -> Iterator[Rows]:
    """The complete rows in order. No row spans two runs or a missing value; short runs share a chunk."""
    size, waiting, count = chunk_rows(layout), [], 0
    is_plain = not (layout.blocks or layout.positions("feature"))  # then only a missing value can spoil a row
    starts = [(run, first) for run in runs for first in range(0, len(run) - layout.history, size)]
    for run, first in starts[len(starts) * part.number // part.total : len(starts) * (part.number + 1) // part.total]:
        span = slice(first, first + size + layout.history)
        modes = None if run.modes is None else run.modes[span]
        rows = structure.rows(layout, run.measured[span], run.drive[span], modes)
        waiting.append(rows if is_plain and span.stop < len(run) and not run.missing_rows else complete(rows))
        count += len(waiting[-1].table)
        if 2 * count >= size:
            yield Rows.joined(waiting)
            waiting, count = [], 0
    if count:
        yield Rows.joined(waiting)


def tables(
    structure: Regression, layout: Layout, runs: Sequence[Trajectory], block: int = 0, part: Part = WHOLE
) -> Iterator[Array]:
    """The chunks of one block's rows."""
    return (table for rows in chunks(structure, layout, runs, part) if len(table := rows.of_block(block)))


def in_parts(work: Callable[[Part], Outcome], layout: Layout, runs: Sequence[Trajectory]) -> list[Outcome]:
    """Work on the halves of a long, narrow record in two threads. On a wide one, BLAS has threads of its own."""
    width = len(layout.terms) + len(layout.targets)
    if width > MOST_THREADED_COLUMNS or sum(map(len, runs)) < 8 * chunk_rows(layout):
        return [work(WHOLE)]
    from concurrent.futures import ThreadPoolExecutor

    with _blas().limit(limits=1, user_api="blas"), ThreadPoolExecutor(2) as pool:
        return list(pool.map(work, [Part(0, 2), Part(1, 2)]))


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def statistics_of(structure: Regression, layout: Layout, runs: Sequence[Trajectory], block: int = 0) -> Statistics:
    """The statistics of one block's rows."""
    width = len(layout.terms) + len(layout.targets)
    return Statistics.of_chunks(tables(structure, layout, runs, block), width, layout.has_constant)
