"""The pass over the residuals that gathers `Evidence`."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from certidyn.data.arrays import Array
from certidyn.guarantees.checks.evidence import NEGLIGIBLE, Evidence, batch_count
from certidyn.guarantees.checks.frame import Frame
from certidyn.guarantees.checks.probes import Prober, Whitening, plan_of
from certidyn.regression.dense import range_inverse_root
from certidyn.regression.layout import Layout
from certidyn.regression.least_squares import Solution, solve_free
from certidyn.regression.products import add_products
from certidyn.regression.statistics import Statistics
from certidyn.regression.threads import in_threads


class _Sums(NamedTuple):
    """What one stretch adds. `gram` holds the `Plan.blocks`; the others are as in `Prober`."""

    gram: Array
    fourth: Array
    overshoots: Array
    distant: Array
    echoes: Array
    slow: Array


class Gathering:
    """Evidence from successive stretches of so many rows, which threads take side by side.

    `statistics` covers these rows, and maybe earlier ones. `solution` is its fit with no entry held known.
    """

    def __init__(self, counts: Sequence[int], layout: Layout, statistics: Statistics, solution: Solution) -> None:
        self.frame = Frame.of(statistics, solution)
        self.plan = plan_of(layout, self.frame.rank, self.frame.whitener.shape[1])
        self._whitening = Whitening(statistics, solution, self.frame)
        rate = batch_count(statistics.count) / statistics.count
        numbers = [max(math.ceil(rate * count - 0.5), min(count, 1)) for count in counts]
        self._edges = [np.arange(own + 1) * count // max(own, 1) for own, count in zip(numbers, counts, strict=True)]
        self._firsts = [0, *itertools.accumulate(numbers)]
        self._batches = np.zeros((self._firsts[-1], self.plan.width, self.plan.width))

    def evidence(self, tables: Callable[[int], Iterable[Array]]) -> Evidence:
        """The evidence in all stretches. `tables` gives the rows of a stretch from its number."""
        filled = [stretch for stretch, edges in enumerate(self._edges) if edges[-1]]
        return self._joined(in_threads(lambda stretch: self._take(stretch, tables(stretch)), filled))

    def _take(self, stretch: int, tables: Iterable[Array]) -> _Sums:
        """Go through the rows of one stretch, which must have some."""
        plan, edges = self.plan, self._edges[stretch]
        prober = Prober(plan, self._whitening, int(edges[-1]))
        gram, whitened = np.zeros((1, plan.size, plan.size)), np.array([[0, plan.width] * 2])
        batches, seen, distant, echoes = self._batches[self._firsts[stretch] :], 0, np.zeros(2), np.zeros(0)
        for table in tables:
            values, count = prober.evaluate(table), len(table)
            if not seen:
                distant, echoes = prober.distant_inputs(count), prober.echoes(count)
            first, last = edges.searchsorted([seen + 1, seen + count])
            spans = edges[first - 1 : last + 1] - seen
            spans[0], spans[-1] = 0, count
            add_products(values, whitened, spans, batches[first - 1 : first + len(spans) - 2])
            add_products(values, plan.blocks, np.array([0, count]), gram)
            seen += count
        return _Sums(gram[0], prober.fourth, prober.overshoots, distant, echoes * seen, prober.slow)

    def _joined(self, stretches: Sequence[_Sums]) -> Evidence:
        rank, width, counts = self.plan.rank, self.plan.width, np.concatenate([e[1:] - e[:-1] for e in self._edges])
        gram, fourth, overshoots, distant, echoes, slow = (
            sum(parts[1:], parts[0]) for parts in zip(*stretches, strict=True)
        )
        distant[0] = max(sums.distant[0] for sums in stretches)
        gram[:width, :width], count = self._batches.sum(axis=0), int(counts.sum())
        inverse_root = range_inverse_root(gram[:rank, :rank], NEGLIGIBLE * count)
        explained = gram[rank:, :rank] @ inverse_root
        residuals, probes = explained[: width - rank], explained[width - rank :]
        score = gram[width:, rank:width] - probes @ residuals.T
        information = np.zeros((len(score),) * 2)
        for top, bottom, _, _ in self.plan.blocks[1:].tolist():
            own = slice(top - width, bottom - width)
            information[own, own] = gram[top:bottom, top:bottom] - probes[own] @ probes[own].T
        # Fitting slow terms makes the residuals alternate (Durbin and Watson). Take that mean out of the scores,
        # as far as the terms have not absorbed the probes.
        delayed = information[:, : len(echoes) * len(residuals)].reshape(len(score), len(echoes), len(residuals))
        score += echoes / count**2 @ delayed
        squares = gram.diagonal()
        sums = score, information, squares[width:].copy(), np.array([squares[rank:width], fourth]), overshoots, distant
        lagged = slow[:, :rank] @ inverse_root
        slow[:, rank:width] -= lagged @ residuals.T
        slow[:, width] = (1 + NEGLIGIBLE) * slow[:, width] - np.vecdot(lagged, lagged)
        return Evidence(self.frame, self._batches, counts, dict(self.plan.kinds), *sums, slow[:, rank:])


def gather(tables: Iterable[Array], count: int, layout: Layout, statistics: Statistics) -> Evidence:
    """The evidence in `count` rows that arrive as `tables`. `statistics` covers these rows, and maybe earlier ones."""
    gathering = Gathering([count], layout, statistics, solve_free(statistics, len(layout.terms)))
    return gathering.evidence(lambda _: tables)
