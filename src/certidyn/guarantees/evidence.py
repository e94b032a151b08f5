"""One pass over the residuals that gathers all that the checks and the approximate bound need."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr

from certidyn.data.arrays import Array, Frozen
from certidyn.data.savable import savable
from certidyn.regression.layout import Layout
from certidyn.regression.least_squares import Solution, solve_free
from certidyn.regression.statistics import Statistics

MOST_BATCHES = 32
NEGLIGIBLE = 1e-4  # sums are taken in single precision, so a smaller share of a sum of squares counts as zero


@savable
@dataclass(frozen=True, eq=False)
class Frame(Frozen):
    """Coordinates in which the terms (the first `rank`) and the residuals are uncorrelated, with unit variance.

    whitened = table @ forward, and table = whitened @ back. `whitener` takes residuals to their coordinates. It
    leaves out directions in which the fit is exact. `coefficients` is the fit with no entry held known.
    """

    forward: Array
    back: Array
    whitener: Array
    coefficients: Array
    rank: int

    @classmethod
    def of(cls, statistics: Statistics, solution: Solution) -> "Frame":
        whitener = _whitener(solution)
        terms, rank = solution.inverse_root.shape
        forward = np.zeros((len(statistics.root), rank + whitener.shape[1]))
        forward[:terms, :rank] = solution.inverse_root * math.sqrt(statistics.count)
        forward[:terms, rank:] = -solution.coefficients.T @ whitener
        forward[terms:, rank:] = whitener
        back = (statistics.root @ forward).T @ statistics.root / statistics.count
        return cls(forward, back, whitener, solution.coefficients, rank)


@savable
@dataclass(frozen=True, eq=False)
class Evidence(Frozen):
    """Sums over rows, in a `frame`.

    `batches` holds the Gram matrix of the whitened table for each stretch of `counts` rows. A probe is a value, known
    before a row's noise, that a right model leaves uncorrelated with the residual. With the probes cleared of the
    model's terms, `score` is their product with the residuals and `information` their Gram matrix; `probe_squares` is
    its diagonal before clearing. `probes` gives the slice of each kind. `powers` sums the residuals' second and
    fourth powers, each row in the frame of its own time. `overshoots` is how many readings of each target should have
    left its range.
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
        return Evidence(later.frame, np.array(batches), np.array(counts), later.probes, *sums, overshoots)  # type: ignore[call-arg]


def batch_count(rows: int) -> int:
    """Enough batches to estimate a variance, each long enough to outlast correlation."""
    return min(rows, max(12, min(MOST_BATCHES, int(math.sqrt(rows) / 2))))


def gather(tables: Iterable[Array], count: int, layout: Layout, statistics: Statistics) -> Evidence:
    """The evidence in `count` rows that arrive as `tables`. `statistics` covers these rows, and maybe earlier ones."""
    solution = solve_free(statistics, len(layout.terms))
    frame = Frame.of(statistics, solution)
    prober = _Prober(layout, statistics, solution, frame)
    width, rank = frame.forward.shape[1], frame.rank
    edges = np.linspace(0, count, -(-batch_count(statistics.count) * count // statistics.count) + 1).astype(int)
    batches = np.zeros((len(edges) - 1, width, width))
    gram = np.zeros((prober.size, prober.size))
    fourth, overshoots, seen = np.zeros(width - rank), np.zeros(len(layout.targets)), 0
    for table in tables:
        values, beyond = prober.evaluate(table)
        overshoots += beyond
        squares = np.square(values[rank:width])
        fourth += np.einsum("ij,ij->i", squares, squares)
        cuts = np.clip(edges - seen, 0, len(table))
        for batch in np.flatnonzero(np.diff(cuts)):
            piece = values[:, cuts[batch] : cuts[batch + 1]]
            product = piece @ piece.T
            batches[batch] += product[:width, :width]
            gram += product
        seen += len(table)
    explained = gram[rank:, :rank] @ range_inverse_root(gram[:rank, :rank], NEGLIGIBLE * count)
    cleared = gram[rank:, rank:] - explained @ explained.T
    residuals = width - rank
    score, information = cleared[residuals:, :residuals], cleared[residuals:, residuals:]
    probe_squares, powers = gram.diagonal()[width:], np.array([gram.diagonal()[rank:width], fourth])
    return Evidence(frame, batches, np.diff(edges), prober.kinds, score, information, probe_squares, powers, overshoots)


def range_inverse_root(gram: Array, floor: float) -> Array:
    """F with F F' the inverse of a Gram matrix on the directions in which it exceeds `floor`."""
    values, vectors = np.linalg.eigh(gram)
    return vectors[:, values > floor] / np.sqrt(values[values > floor])


def _whitener(solution: Solution) -> Array:
    """The whitening that mixes the channels least, so that a check can still name them."""
    root = solution.residual_root / math.sqrt(max(solution.count, 1))
    scale = np.linalg.norm(root, axis=0)
    noisy = (scale > 30 * solution.rounding) & (solution.freedom > 0)
    _, values, directions = np.linalg.svd(root[:, noisy] / scale[noisy], full_matrices=False)
    kept = values > np.max(30 * solution.rounding[noisy] / scale[noisy], initial=1e-7)
    inverse = directions[kept].T / values[kept]
    whitener = np.zeros((len(scale), kept.sum()))
    whitener[noisy] = (inverse @ directions if kept.all() else inverse) / scale[noisy, None]
    return whitener


class _Prober:
    """Computes, chunk after chunk, the whitened table and the probes, with one row per quantity."""

    def __init__(self, layout: Layout, statistics: Statistics, solution: Solution, frame: Frame) -> None:
        terms, targets = len(layout.terms), len(layout.targets)
        self.rank, self.width = frame.rank, frame.forward.shape[1]
        inputs = layout.by_channel("input")
        newest = [lags[0] for lags in layout.by_channel("measured") + inputs]
        oldest = [lags[-1] for lags in inputs]
        self.lags = 3 if targets <= 32 else 1
        self.pairs = list(itertools.combinations(range(len(newest)), 2)) if len(newest) <= 6 else []
        self.powers = 2 if len(newest) <= 64 else 1
        self.standard = newest + oldest
        self.newest = len(newest)
        self.mean = statistics.mean[self.standard, None]
        self.spread = statistics.spread[self.standard, None]
        sizes = {
            "residuals": self.lags * (self.width - self.rank),
            "inputs": self.lags * len(oldest),
            "curvature": self.powers * len(newest) + len(self.pairs),
            "constant": 1,
        }
        ends = list(itertools.accumulate(sizes.values()))
        self.kinds = {kind: (end - size, end) for (kind, size), end in zip(sizes.items(), ends, strict=True)}
        self.size = self.width + ends[-1]
        self.past = np.zeros((self.width - self.rank + len(oldest), self.lags), np.float32)
        deviation = np.linalg.norm(solution.residual_root, axis=0) / math.sqrt(max(solution.count, 1))
        self.deviation = np.where(frame.whitener.any(axis=1), deviation, 0)
        self.low, self.high = statistics.low[terms:], statistics.high[terms:]
        predict = np.hstack([solution.coefficients, np.zeros((targets, targets))])
        self.transform = np.vstack([frame.forward.T, predict])

    def evaluate(self, table: Array) -> tuple[Array, Array]:
        """The values for one chunk, and the expected number of readings beyond each target's range."""
        count, columns = len(table), table.T
        transformed = self.transform @ columns
        values = np.empty((self.size, count), np.float32)
        values[: self.width] = transformed[: self.width]
        standard = ((columns[self.standard] - self.mean) / self.spread).astype(np.float32)
        series = np.hstack([self.past, np.vstack([values[self.rank : self.width], standard[self.newest :]])])
        self.past = series[:, count:]
        position, residuals = self.width, self.width - self.rank
        for signals in (series[:residuals], series[residuals:]):
            for lag in range(1, self.lags + 1):
                values[position : position + len(signals)] = signals[:, self.lags - lag : self.lags - lag + count]
                position += len(signals)
        newest = power = standard[: self.newest]
        for _ in range(self.powers):
            power = np.multiply(power, newest, out=values[position : position + self.newest])
            position += self.newest
        for index, (first, second) in enumerate(self.pairs):
            np.multiply(newest[first], newest[second], out=values[position + index])
        values[-1] = 1
        return values, self._overshoots(transformed[self.width :])

    def _overshoots(self, predictions: Array) -> Array:
        reach = 3 * self.deviation
        near = (predictions > (self.high - reach)[:, None]) | (predictions < (self.low + reach)[:, None])
        near[self.deviation == 0] = False
        flat = np.flatnonzero(near)
        target, value = flat // predictions.shape[1], predictions.ravel()[flat]
        deviation = self.deviation[target]
        chance = ndtr((value - self.high[target]) / deviation) + ndtr((self.low[target] - value) / deviation)
        return np.bincount(target, chance, minlength=len(predictions))
