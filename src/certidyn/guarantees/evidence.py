"""One pass over the residuals that gathers all that the checks and the approximate bound need."""

import bisect
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from certidyn.data.arrays import Array, Frozen
from certidyn.data.savable import savable
from certidyn.guarantees.frame import Frame
from certidyn.guarantees.probes import Prober
from certidyn.regression.layout import Layout
from certidyn.regression.least_squares import solve_free
from certidyn.regression.products import FEWEST_TALL_SAMPLES, gram_of
from certidyn.regression.statistics import Statistics

MOST_BATCHES = 32
NEGLIGIBLE = 1e-4  # sums are taken in single precision, so a smaller share of a sum of squares counts as zero


@savable
@dataclass(frozen=True, eq=False)
class Evidence(Frozen):
    """Sums over rows, in a `frame`.

    `batches` holds the Gram matrix of the whitened table for each stretch of `counts` rows. A probe is a value, known
    before a row's noise, that a right model leaves uncorrelated with the residual. With the probes cleared of the
    model's terms, `score` is their product with the residuals and `information` their Gram matrix; `probe_squares` is
    its diagonal before clearing. `probes` gives the slice of each kind. `powers` sums the residuals' second and
    fourth powers, each row in the frame of its own time. `overshoots` is how many readings of each target should have
    left its range. `distant` holds the largest z-score of a residual against a much earlier input, and the number of
    those tried.
    """

    frame: Frame
    batches: Array
    counts: Array
    probes: dict[str, tuple[int, int]]
    score: Array
    information: Array
    probe_squares: Array
    powers: Array
    overshoots: Array
    distant: Array

    @property
    def count(self) -> int:
        return int(self.counts.sum())

    def reframed(self, frame: Frame) -> "Evidence":
        """The same evidence in the frame of some rows that include these."""
        change = self.frame.back @ frame.forward
        return replace(self, frame=frame, batches=change.T @ self.batches @ change)

    def __add__(self, later: "Evidence") -> "Evidence":
        """The evidence of these rows followed by `later`'s, in `later`'s frame, which must cover both."""
        batches = [*self.reframed(later.frame).batches, *later.batches]
        counts = [*self.counts, *later.counts]
        while len(counts) > batch_count(int(sum(counts))):
            first = int(np.argmin(np.add(counts[:-1], counts[1:])))
            batches[first : first + 2] = [batches[first] + batches[first + 1]]
            counts[first : first + 2] = [counts[first] + counts[first + 1]]
        # Residuals that were exactly zero so far have no coordinates, and add nothing to the sums.
        same = self.score.shape == later.score.shape
        sums = [
            getattr(later, name) + (getattr(self, name) if same else 0)
            for name in ("score", "information", "probe_squares", "powers")
        ]
        overshoots = np.maximum(self.overshoots, later.overshoots)
        distant = np.array([max(self.distant[0], later.distant[0]), self.distant[1] + later.distant[1]])
        return Evidence(later.frame, np.array(batches), np.array(counts), later.probes, *sums, overshoots, distant)  # type: ignore[call-arg]


def batch_count(rows: int) -> int:
    """Enough batches to estimate a variance, each long enough to outlast correlation."""
    return min(rows, max(12, min(MOST_BATCHES, int(math.sqrt(rows) / 2))))


def gather(tables: Iterable[Array], count: int, layout: Layout, statistics: Statistics) -> Evidence:
    """The evidence in `count` rows that arrive as `tables`. `statistics` covers these rows, and maybe earlier ones."""
    solution = solve_free(statistics, len(layout.terms))
    frame = Frame.of(statistics, solution)
    prober = Prober(layout, statistics, solution, frame)
    width, rank = frame.forward.shape[1], frame.rank
    number = -(-batch_count(statistics.count) * count // statistics.count)
    edges = [count * index // number for index in range(number + 1)]
    batches, gram, seen = np.zeros((number, width, width)), np.zeros((prober.size, prober.size)), 0
    distant, echoes = np.zeros(2), np.zeros(0)
    for table in tables:
        values = prober.evaluate(table)
        if not seen:
            distant, echoes = prober.distant_inputs(len(table)), prober.echoes(len(table))
        is_long = count >= number * FEWEST_TALL_SAMPLES
        if not is_long:  # many short products of every probe would cost more than one long one
            gram += gram_of(values, 0, len(table))
        for batch in range(bisect.bisect_right(edges, seen) - 1, bisect.bisect_left(edges, seen + len(table))):
            span = max(edges[batch] - seen, 0), min(edges[batch + 1] - seen, len(table))
            product = gram_of(values if is_long else values[:width], *span)
            batches[batch] += product[:width, :width]
            if is_long:
                gram += product
        seen += len(table)
    explained = gram[rank:, :rank] @ range_inverse_root(gram[:rank, :rank], NEGLIGIBLE * count)
    cleared = gram[rank:, rank:] - explained @ explained.T
    residuals = width - rank
    score, information = cleared[residuals:, :residuals], cleared[residuals:, residuals:]
    # Fitting slow terms makes the residuals alternate (Durbin and Watson). Take that mean out of the scores,
    # as far as the terms have not absorbed the probes.
    for lag, echo in enumerate(echoes):
        own = slice(lag * residuals, (lag + 1) * residuals)
        score += echo * information[:, own] / count
    probe_squares, powers = gram.diagonal()[width:], np.array([gram.diagonal()[rank:width], prober.fourth])
    return Evidence(
        frame,
        batches,
        np.diff(edges),
        prober.kinds,
        score,
        information,
        probe_squares,
        powers,
        prober.overshoots,
        distant,
    )


def range_inverse_root(gram: Array, floor: float) -> Array:
    """F with F F' the inverse of a Gram matrix on the directions in which it exceeds `floor`."""
    values, vectors = np.linalg.eigh(gram)
    return vectors[:, values > floor] / np.sqrt(values[values > floor])
