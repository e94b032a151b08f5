"""The statistics and the evidence of a table that is in memory, as those of iterative fits are."""

import operator
from collections.abc import Iterator
from functools import partial, reduce

import numpy as np

from certidyn.data.arrays import Array
from certidyn.estimation.rows import chunk_rows, parts_of
from certidyn.guarantees.evidence import Evidence
from certidyn.guarantees.gathering import Gathering
from certidyn.regression.layout import Layout
from certidyn.regression.least_squares import solve_free
from certidyn.regression.statistics import Statistics
from certidyn.regression.threads import in_threads


def examine(layout: Layout, *columns: Array) -> tuple[Statistics, Evidence]:
    """For the table whose `columns` stand side by side, each (rows,) or (rows, any). It is never built whole."""
    count, size = len(columns[0]), chunk_rows(layout)
    parts = parts_of(layout, count)
    spans = [range(*part.span(count)) for part in parts]

    def tables(span: range) -> Iterator[Array]:
        for first in span[::size]:
            rows = slice(first, min(first + size, span.stop))
            table = np.empty((layout.width, rows.stop - first))
            yield np.concatenate([np.atleast_2d(column[rows].T) for column in columns], out=table).T

    def summed(span: range) -> Statistics:
        return Statistics.of_chunks(partial(tables, span), layout.width, layout.has_constant)

    statistics = reduce(operator.add, in_threads(summed, spans))
    gathering = Gathering(list(map(len, spans)), layout, statistics, solve_free(statistics, len(layout.terms)))
    sums = in_threads(lambda part: gathering.take(part.number, tables(spans[part.number])), parts)
    return statistics, gathering.evidence(sums)
