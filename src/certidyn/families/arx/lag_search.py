"""Rank the ARX models that are nested in a largest one, from that one's statistics alone."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from certidyn.data.trajectory import Channels, Trajectory
from certidyn.families.arx.structure import ARX
from certidyn.regression.dense import pivots
from certidyn.regression.layout import Layout
from certidyn.regression.statistics import Statistics, qr_root

MOST_OUTPUT_LAGS = 12
MOST_INPUT_LAGS = 32
MOST_SEARCHED_TERMS = 128
ROWS_PER_TERM = 6


class Orders(NamedTuple):
    output_lags: int
    input_lags: tuple[int, ...]
    delay: tuple[int, ...]


def largest_candidate(structure: ARX, runs: Sequence[Trajectory], first_lag: int) -> tuple[ARX, bool]:
    """The model that holds every candidate, and whether a shortage of rows made it smaller than usual.

    It depends on the settings and on the lengths of the runs, never on their values.
    """
    channels = runs[0].channels
    size, inputs = len(channels.measured), len(channels.inputs)
    lengths = np.array([len(part) for run in runs for part in run.segments()] or [0])
    reach = 1
    while reach < MOST_INPUT_LAGS and 2 * np.maximum(lengths - reach - 1, 0).sum() > np.maximum(lengths - 1, 0).sum():
        reach += 1

    def window(budget: int, reach: int, rows: int) -> tuple[int, int]:
        fewest = 2 if rows > 3 * (2 * size + 2 * inputs + 1) else 1
        lags = min(max(budget // (size + 2 * inputs), fewest), MOST_OUTPUT_LAGS, reach)
        return lags, min(max((budget - size * lags) // max(inputs, 1), lags), reach) if inputs else 0

    rows = int(np.maximum(lengths - 1, 0).sum())
    lags, last = window(min(rows // ROWS_PER_TERM, MOST_SEARCHED_TERMS), reach, rows)
    is_capped = (lags, last) != window(MOST_SEARCHED_TERMS, MOST_INPUT_LAGS, 10**9)
    given_lags, given_delay = (
        structure.per_input("input_lags", channels),
        structure.per_input("delay", channels),
    )
    if given_delay is not None:
        spans = given_lags or (lags,) * inputs
    else:
        spans = tuple(max(last + 1 - first_lag, length) for length in given_lags or (1,) * inputs)
    output_lags = lags if structure.output_lags is None else structure.output_lags
    return ARX(output_lags, spans, given_delay or (first_lag,) * inputs, offset=structure.offset), is_capped


class LagSearch:
    """Minimises rows * log det(residual squares) + penalty * coefficients over what `structure` leaves open."""

    def __init__(
        self, structure: ARX, largest: ARX, layout: Layout, statistics: Statistics, channels: Channels
    ) -> None:
        self.structure, self.layout, self.statistics = structure, layout, statistics
        lengths, delays = (largest.per_input(name, channels) or () for name in ("input_lags", "delay"))
        self.largest = Orders(largest.output_lags or 0, lengths, delays)
        self.given_lags = structure.per_input("input_lags", channels)
        self.lags = np.array([term.lag for term in layout.terms])
        self.owners = np.array([term.channel if term.kind == "input" else -1 for term in layout.terms])
        size = len(layout.terms)
        # Residuals at the level of rounding all count as exact.
        floor = 1e-11 * statistics.spread[size:] + 1e-14 * statistics.magnitude[size:]
        floors = np.diag(np.append(np.zeros(size), floor * math.sqrt(statistics.count)))[size:]
        self.root = np.vstack([statistics.root, floors])
        self.misfits: dict[Orders, tuple[float, int]] = {}

    def best(self, penalty: float) -> ARX:
        """Coordinate descent from the largest model, with a joint step in the two lag counts."""

        def choose(*groups: Iterable[Orders]) -> Orders:
            allowed = [[one for one in group if self._is_allowed(one)] for group in groups]
            for group in allowed:
                self._measure([orders for orders in group if orders not in self.misfits])
            return min(itertools.chain(*allowed), key=criterion, default=current)

        def criterion(orders: Orders) -> float:
            misfit, coefficients = self.misfits[orders]
            return misfit + penalty * coefficients

        current, previous = self.largest._replace(input_lags=self.given_lags or self.largest.input_lags), None
        inputs, counts = len(current.delay), range(self.largest.output_lags + 1)
        while current != previous:
            previous = current
            for channel in range(inputs):
                current = choose([current, *self._moves(current, channel)])
            lengths = [current.input_lags, *((length,) * inputs for length in range(1, MOST_OUTPUT_LAGS + 2))]
            current = choose([current], *([Orders(count, own, current.delay) for count in counts] for own in lengths))
        return ARX(*current, offset=self.structure.offset)

    def _moves(self, orders: Orders, channel: int) -> Iterable[Orders]:
        """Move the first lag of one input, or its last, or both."""
        count, lengths, delays = orders
        first, length, earliest = delays[channel], lengths[channel], self.largest.delay[channel]
        end = earliest + self.largest.input_lags[channel]
        for lag in range(earliest, end):
            for delay, own in ((lag, first + length - lag), (first, lag + 1 - first), (lag, length)):
                if 0 <= own <= end - delay:
                    yield Orders(count, _with(lengths, channel, own), _with(delays, channel, delay))

    def _is_allowed(self, orders: Orders) -> bool:
        largest = self.largest
        fewest = min(int(not orders.delay), largest.output_lags)
        ends = zip(orders.delay, orders.input_lags, largest.delay, largest.input_lags, strict=True)
        return (
            orders.output_lags >= (fewest if self.structure.output_lags is None else largest.output_lags)
            and (self.structure.delay is None or orders.delay == largest.delay)
            and (orders.input_lags == self.given_lags if self.given_lags else min(orders.input_lags, default=1) > 0)
            and all(delay + length <= first + most for delay, length, first, most in ends)
        )

    def _measure(self, candidates: list[Orders]) -> None:
        """Find the misfits of some models. The terms that they all have are taken out once."""
        if not candidates:
            return
        firsts = np.array([(*one.delay, 0) for one in candidates])
        lasts = firsts + np.array([(*one.input_lags, one.output_lags + 1) for one in candidates])
        holds = (firsts[:, self.owners] <= self.lags) & (self.lags < lasts[:, self.owners])
        shared, others = np.flatnonzero(holds.all(axis=0)), np.flatnonzero(holds.any(axis=0) & ~holds.all(axis=0))
        targets = np.arange(len(self.lags), self.root.shape[1])
        rest = qr_root(self.root[:, np.concatenate([shared, others, targets])])[len(shared) :, len(shared) :]
        taken = np.hstack([holds[:, others], np.ones((len(holds), len(targets)), bool)])
        residuals = [pivots(rest[:, columns])[-len(targets) :] for columns in taken]
        misfits, sizes = 2 * self.statistics.count * np.log(residuals).sum(axis=1), holds.sum(axis=1) * len(targets)
        self.misfits.update(zip(candidates, zip(misfits.tolist(), sizes.tolist(), strict=True), strict=True))


def _with(values: tuple[int, ...], index: int, value: int) -> tuple[int, ...]:
    return (*values[:index], value, *values[index + 1 :])
