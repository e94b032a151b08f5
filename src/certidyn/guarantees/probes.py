"""The values that the checks correlate with the residuals."""

import itertools
import math

import numpy as np

from certidyn.data.arrays import Array
from certidyn.guarantees.frame import Frame
from certidyn.regression.layout import Layout
from certidyn.regression.least_squares import Solution
from certidyn.regression.statistics import Statistics

MOST_LAGGED_TARGETS = 32  # with more targets, one lag is probed instead of three
MOST_PAIRED_CHANNELS = 6
MOST_CUBED_CHANNELS = 64
DISTANT_ROWS, DISTANT_PAIRS = 3072, 64  # a dead time is a large effect, so a part of the record shows it


class Prober:
    """Computes, chunk after chunk, the whitened table and then the probes, with one row per quantity.

    `kinds` gives the rows of each kind among the probes. `fourth` and `overshoots` add up as in `Evidence`.
    """

    def __init__(self, layout: Layout, statistics: Statistics, solution: Solution, frame: Frame) -> None:
        terms, targets = len(layout.terms), len(layout.targets)
        self.rank, self.width = frame.rank, frame.forward.shape[1]
        inputs = layout.by_channel("input")
        newest = [lags[0] for lags in layout.by_channel("measured") + inputs]
        chosen = list(dict.fromkeys(newest + [lags[-1] for lags in inputs]))
        lags, residuals = 3 if targets <= MOST_LAGGED_TARGETS else 1, self.width - self.rank
        pairs = list(itertools.combinations(range(len(newest)), 2)) if len(newest) <= MOST_PAIRED_CHANNELS else []
        cubes = len(newest) if len(newest) <= MOST_CUBED_CHANNELS else 0
        sizes = {
            "residuals": lags * residuals,
            "inputs": lags * len(inputs),
            "curvature": len(newest) + cubes + len(pairs),
            "constant": 1,
        }
        ends = list(itertools.accumulate(sizes.values()))
        self.kinds = {kind: (end - size, end) for (kind, size), end in zip(sizes.items(), ends, strict=True)}
        self.size = scratch = self.width + ends[-1]
        self.delayed = [*range(self.rank, self.width), *(scratch + chosen.index(lags[-1]) for lags in inputs)]
        slots, squares = list(enumerate(self.delayed)), self.width + ends[1]
        recipes = [
            (row, slot, lag)
            for kind in (slots[:residuals], slots[residuals:])
            for lag in range(1, lags + 1)
            for slot, row in kind
        ]
        recipes += [(scratch + index, scratch + index, 0) for index in range(len(newest))]
        recipes += [(scratch + index, squares + index, 0) for index in range(cubes)]
        recipes += [(scratch + first, scratch + second, 0) for first, second in pairs]
        self.recipes, self.chosen = np.array(recipes, int).reshape(-1, 3), np.array(chosen, int)
        self.moments = np.array([statistics.mean[chosen], 1 / statistics.spread[chosen]])
        self.past, self.values = np.zeros((len(slots), lags), np.float32), np.empty((0, 0), np.float32)
        deviation = np.linalg.norm(solution.residual_root, axis=0) / math.sqrt(max(solution.count, 1))
        self.ranges = np.array(
            [statistics.low[terms:], statistics.high[terms:], deviation * frame.whitener.any(axis=1)]
        )
        self.of_terms, self.whitener = (
            np.vstack([frame.forward[:terms, : self.rank].T, frame.coefficients]),
            frame.whitener.T,
        )
        self.fourth, self.overshoots = np.zeros(residuals), np.zeros(targets)

    def evaluate(self, table: Array) -> Array:
        """The values for one chunk, in the first columns of an array that the next call overwrites."""
        from certidyn.guarantees.kernels import add_tails, fill_probes

        count, terms, columns = len(table), self.of_terms.shape[1], np.ascontiguousarray(table.T)
        if self.values.shape[1] < count:  # the spare columns keep rows from competing for the same cache sets
            self.values = np.empty((self.size + len(self.chosen), count + 48), np.float32)
        whitened = np.empty((self.rank + len(self.overshoots), count))
        np.matmul(self.of_terms, columns[:terms], out=whitened)
        predictions = whitened[self.rank :].copy()
        np.matmul(self.whitener, columns[terms:] - predictions, out=whitened[self.rank : self.width])
        add_tails(whitened[self.rank : self.width], predictions, self.ranges, self.fourth, self.overshoots)
        fill_probes(whitened[: self.width], columns, self.chosen, self.moments, self.recipes, self.past, self.values)
        lags = self.past.shape[1]
        self.past = np.hstack([self.past, self.values[self.delayed, max(count - lags, 0) : count]])[:, -lags:].copy(
            order="C"
        )
        return self.values[: self.size]

    def distant_inputs(self, count: int) -> Array:
        """For the last chunk: the largest z-score of a residual against an input up to a third of its rows earlier.

        The number of scores follows it.
        """
        rows, residuals = min(count, DISTANT_ROWS), self.width - self.rank
        inputs = self.values[self.delayed[residuals:], :rows].astype(float)
        lags = rows // 3
        if not (inputs.size and residuals and lags >= 16):
            return np.zeros(2)
        errors = self.values[self.rank : self.width, :rows][: max(DISTANT_PAIRS // len(inputs), 1)].astype(float)
        inputs -= inputs.mean(axis=1, keepdims=True)
        size = 1 << (rows + lags - 1).bit_length()
        spectra = [
            np.fft.rfft(series / (np.linalg.norm(series, axis=1, keepdims=True) + 1e-20), size)
            for series in (errors, inputs)
        ]
        correlations = np.fft.irfft(spectra[0][:, None] * spectra[1].conj(), size)[..., 1:lags]
        return np.array([math.sqrt(rows) * np.abs(correlations).max(), correlations.size])

    def echoes(self, count: int) -> Array:
        """For the last chunk: the sum over the whitened terms of their autocorrelation, at each lag that is probed."""
        rows = min(count, DISTANT_ROWS)
        terms = self.values[: self.rank, :rows]
        products = [
            np.einsum("ij,ij", terms[:, lag:], terms[:, : max(rows - lag, 0)]) for lag in range(self.past.shape[1] + 1)
        ]
        return self.rank * np.array(products[1:]) / max(products[0], 1e-20)
