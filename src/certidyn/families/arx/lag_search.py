"""Rank the ARX models that are nested in a largest one, from that one's statistics alone."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from certidyn.data.trajectory import Channels, Trajectory
from certidyn.families.arx.structure import ARX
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
        self.floor = np.diag(floor * math.sqrt(statistics.count))
        self.misfits: dict[Orders, tuple[float, int]] = {}

    def best(self, penalty: float, fewest_output_lags: int = 0) -> ARX:
        """Coordinate descent from the largest model, with a joint step in the two lag counts."""

        def choose(candidates: Iterable[Orders]) -> Orders:
            allowed = [orders for orders in candidates if self._is_allowed(orders, fewest_output_lags)]
            return min(allowed, key=lambda orders: self._criterion(orders, penalty), default=current)

        current, previous = self.largest._replace(input_lags=self.given_lags or self.largest.input_lags), None
        inputs, counts = len(current.delay), range(self.largest.output_lags + 1)
        while current != previous:
            previous = current
            for channel in range(inputs):
                current = choose([current, *self._moves(current, channel)])
            lengths = [current.input_lags, *((length,) * inputs for length in range(1, MOST_OUTPUT_LAGS + 2))]
            current = choose([current, *(Orders(*pair, current.delay) for pair in itertools.product(counts, lengths))])
        return ARX(*current, offset=self.structure.offset)

    def _moves(self, orders: Orders, channel: int) -> Iterable[Orders]:
        """Move the first lag of one input, or its last, or both."""
        first, length = orders.delay[channel], orders.input_lags[channel]
        for lag in range(self.largest.delay[channel], self.largest.delay[channel] + self.largest.input_lags[channel]):
            for delay, count in ((lag, first + length - lag), (first, lag + 1 - first), (lag, length)):
                lengths, delays = list(orders.input_lags), list(orders.delay)
                lengths[channel], delays[channel] = count, delay
                yield Orders(orders.output_lags, tuple(lengths), tuple(delays))

    def _is_allowed(self, orders: Orders, fewest_output_lags: int) -> bool:
        largest = self.largest
        fewest = min(max(fewest_output_lags, not orders.delay), largest.output_lags)
        ends = zip(orders.delay, orders.input_lags, largest.delay, largest.input_lags, strict=True)
        return (
            orders.output_lags >= (fewest if self.structure.output_lags is None else largest.output_lags)
            and (self.structure.delay is None or orders.delay == largest.delay)
            and (orders.input_lags == self.given_lags if self.given_lags else min(orders.input_lags, default=1) > 0)
            and all(delay + length <= first + most for delay, length, first, most in ends)
        )

    def _criterion(self, orders: Orders, penalty: float) -> float:
        if orders not in self.misfits:
            first = np.append(orders.delay, 0)[self.owners]
            last = np.append(np.add(orders.delay, orders.input_lags), orders.output_lags + 1)[self.owners]
            terms = np.flatnonzero((first <= self.lags) & (self.lags < last))
            root, size = self.statistics.root, len(self.layout.terms)
            columns = np.block(
                [[root[:, terms], root[:, size:]], [np.zeros((len(self.floor), len(terms))), self.floor]]
            )
            residual = np.abs(qr_root(columns).diagonal()[len(terms) :])
            self.misfits[orders] = (
                2 * self.statistics.count * float(np.log(residual).sum()),
                len(terms) * len(residual),
            )
        misfit, coefficients = self.misfits[orders]
        return misfit + penalty * coefficients
