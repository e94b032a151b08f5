"""The statistics and the evidence of a table that is in memory, as those of iterative fits are."""

from collections.abc import Iterator

from certidyn.data.arrays import Array
from certidyn.estimation.rows import Part, parts_of, summed
from certidyn.guarantees.checks.evidence import Evidence
from certidyn.guarantees.checks.gathering import Gathering
from certidyn.regression.layout import Layout
from certidyn.regression.least_squares import solve_free
from certidyn.regression.spans import joined_tables
from certidyn.regression.statistics import Statistics


def examine(layout: Layout, *columns: Array) -> tuple[Statistics, Evidence]:
    """For the table whose `columns` stand side by side, each (rows,) or (rows, any). It is never built whole."""
    count = len(columns[0])
    parts = parts_of(layout, count)
    spans = [range(*part.span(count)) for part in parts]

    def tables(part: Part) -> Iterator[Array]:
        return joined_tables(columns, spans[part.number])

    statistics = summed(tables, layout, parts)
    gathering = Gathering(list(map(len, spans)), layout, statistics, solve_free(statistics, len(layout.terms)))
    return statistics, gathering.evidence(lambda number: tables(parts[number]))
