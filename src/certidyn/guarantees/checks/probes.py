"""The values that the checks correlate with the residuals."""

import itertools
import math
from functools import lru_cache

import numpy as np
import scipy

from certidyn.data.arrays import Array
from certidyn.guarantees.checks.frame import Frame
from certidyn.regression.layout import Layout
from certidyn.regression.least_squares import Solution
from certidyn.regression.statistics import Statistics

MOST_LAGGED_TARGETS = 32  # with more targets, one lag is probed instead of three
MOST_PAIRED_CHANNELS = 6
MOST_CUBED_CHANNELS = 64
DISTANT_ROWS, DISTANT_PAIRS = 3072, 64  # a dead time is a large effect, so a part of the record shows it
SLOW_LAGS = 8.0 * 4 ** np.arange(6)  # in rows, the time constants of the filters on the inputs
FEWEST_BLOCKS, LONGEST_BLOCK = 64, 32  # those filters move once a block, which makes them cheap
BAND = 64
HARMLESS_ROUNDING = 0.01  # the most by which whitening in single precision may move a z-score


class ProbePlan:
    """The probes for a layout whose frame has so many terms and residuals. They follow those, one row for each.

    `kinds` gives the rows of each kind among the probes, `recipes` is as in `fill_probes`, and `blocks` are the
    products of the probes that the checks use. `oldest` are the terms that hold each input's longest lag.
    """

    def __init__(self, layout: Layout, rank: int, residuals: int) -> None:
        self.rank, self.residuals, self.width = rank, residuals, rank + residuals
        inputs = layout.by_channel("input")
        newest = [lags[0] for lags in layout.by_channel("measured") + inputs]
        self.oldest = np.array([lags[-1] for lags in inputs], int)
        self.lags = 3 if len(layout.targets) <= MOST_LAGGED_TARGETS else 1
        lags = range(1, self.lags + 1)
        recipes = {
            "residuals": [(row, -lag, row) for lag in lags for row in range(residuals)],
            "inputs": [(row, -lag, slot) for lag in lags for slot, row in enumerate(self.oldest, residuals)],
            "curvature": [(row, row, -1) for row in newest],
        }
        if len(newest) <= MOST_CUBED_CHANNELS:
            recipes["curvature"] += [(row, row, row) for row in newest]
        if len(newest) <= MOST_PAIRED_CHANNELS:
            recipes["curvature"] += [(first, second, -1) for first, second in itertools.combinations(newest, 2)]
        ends = [0, *itertools.accumulate([*map(len, recipes.values()), 1])]
        self.kinds = dict(zip([*recipes, "constant"], itertools.pairwise(ends), strict=True))
        self.recipes = np.array([*itertools.chain(*recipes.values())], int).reshape(-1, 3)
        width, middle, self.size = self.width, self.width + ends[2], self.width + ends[-1]
        self.blocks = np.array([[width, self.size, 0, width], [width, middle] * 2, [middle, self.size] * 2])


plan_of = lru_cache(8)(ProbePlan)


class Whitening:
    """A frame for columns in standard units, where single precision mostly suffices. `moments` is (mean, 1 / spread).

    `of_terms` gives the whitened terms and then the predictions. `ranges` is as in `take_predictions`.
    """

    def __init__(self, statistics: Statistics, solution: Solution, frame: Frame) -> None:
        terms, rank = len(solution.root), frame.rank
        mean, spread = statistics.mean.copy(), statistics.spread
        mean[0] = 0
        self.moments = np.array([mean, 1 / spread])
        level, unit = mean[terms:], spread[terms:]
        of_terms = np.concatenate([frame.forward[:terms, :rank].T, frame.coefficients / unit[:, None]])
        of_terms[:, 0] += of_terms @ mean[:terms]
        of_terms[rank:, 0] -= level / unit
        of_terms *= spread[:terms]
        whitener = frame.whitener.T * unit
        deviation = np.sqrt(solution.residual_squares.diagonal() / max(solution.count, 1)) * whitener.any(axis=0)
        self.ranges = np.array([statistics.low[terms:] - level, statistics.high[terms:] - level, deviation]) / unit
        gains = np.vecdot(of_terms, of_terms)  # by which each value's rounding error grows in square
        gain = max([0.0, *gains[:rank].tolist(), *(whitener * whitener @ (1 + gains[rank:])).tolist()])
        self.precision = np.float32 if 6e-8 * math.sqrt(gain * statistics.count) < HARMLESS_ROUNDING else np.float64
        self.bands = [(slice(rank), terms)]
        if rank > BAND:  # independent terms are whitened by a triangle, whose zeros need no work
            bands = [slice(top, min(top + BAND, rank)) for top in range(0, rank, BAND)]
            self.bands = [(rows, int(np.flatnonzero(of_terms[rows].any(axis=0))[-1]) + 1) for rows in bands]
        self.of_terms, self.whitener = of_terms.astype(self.precision), whitener.astype(self.precision)


class Prober:
    """Computes the values of a `ProbePlan`, chunk after chunk. `fourth` and `overshoots` add up as in `Evidence`.

    `slow` holds the products of the slowly filtered inputs, over a stretch of so many `rows`.
    """

    def __init__(self, plan: ProbePlan, whitening: Whitening, rows: int) -> None:
        self.plan, self.whitening = plan, whitening
        self._block = min(rows // FEWEST_BLOCKS + 1, LONGEST_BLOCK)
        self._rates = -np.expm1(-self._block / SLOW_LAGS)
        self._lagged = np.zeros((len(plan.oldest), len(SLOW_LAGS)))
        self.slow = np.zeros((self._lagged.size, plan.width + 1))
        self.fourth, self.overshoots = np.zeros(plan.residuals), np.zeros(whitening.whitener.shape[1])
        self._past = np.zeros((plan.residuals + len(plan.oldest), plan.lags), np.float32)
        self._values = self._standard = np.empty((0, 0))

    def evaluate(self, table: Array) -> Array:
        """The values for one chunk, in the first columns of an array that the next call overwrites."""
        from certidyn.guarantees.kernels import add_slow_products, fill_probes, standardise, take_predictions

        plan, whitening, (count, width), targets = self.plan, self.whitening, table.shape, len(self.overshoots)
        if min(self._values.shape[1], self._standard.shape[1]) < count:
            self._values = np.empty((plan.size, count), np.float32)
            self._standard = np.empty((width + targets, count), whitening.precision)
        values, standard, terms, rank = self._values, self._standard, width - targets, plan.rank
        standardise(np.ascontiguousarray(table.T, float), whitening.moments, standard)
        for rows, used in whitening.bands:
            np.matmul(whitening.of_terms[rows, :used], standard[:used, :count], out=values[rows, :count])
        np.matmul(whitening.of_terms[rank:], standard[:terms, :count], out=standard[width:, :count])
        take_predictions(standard[terms:width], standard[width:], count, whitening.ranges, self.overshoots)
        np.matmul(whitening.whitener, standard[terms:width, :count], out=values[rank : plan.width, :count])
        fill_probes(values, count, rank, standard, plan.recipes, self._past, self.fourth)
        if self.slow.size:
            add_slow_products(values, count, standard, plan.oldest, self._block, self._rates, self._lagged, self.slow)
        return values

    def distant_inputs(self, count: int) -> Array:
        """For the last chunk: the largest z-score of a residual against an input up to a third of its rows earlier.

        The number of scores follows it.
        """
        plan, rows = self.plan, min(count, DISTANT_ROWS)
        inputs, lags = len(plan.oldest), rows // 3
        if not (inputs and plan.residuals and lags >= 16):
            return np.zeros(2)
        errors = min(plan.residuals, max(DISTANT_PAIRS // inputs, 1))
        size = scipy.fft.next_fast_len(rows + lags, True)
        series = np.zeros((errors + inputs + -(errors + inputs) % 4, size), np.float32)  # the FFT takes four at a time
        own = series[: errors + inputs, :rows]
        own[:errors], own[errors:] = self._values[plan.rank :][:errors, :rows], self._standard[plan.oldest, :rows]
        own[errors:] -= own[errors:].sum(axis=1, keepdims=True) / rows
        own /= np.sqrt(np.vecdot(own, own))[:, None] + 1e-20
        spectra = np.fft.rfft(series, norm="ortho")  # with no factor, NumPy would work in double precision
        correlations = np.fft.irfft(spectra[:errors, None] * spectra[errors : errors + inputs].conj(), size)[
            ..., 1:lags
        ]
        return np.array([math.sqrt(rows) * size * np.abs(correlations).max(), correlations.size])

    def echoes(self, count: int) -> Array:
        """For the last chunk: the sum over the whitened terms of their autocorrelation, at each lag that is probed."""
        terms = self._values[: self.plan.rank, : min(count, DISTANT_ROWS)]
        pairs = ((terms[:, lag:], terms[:, : max(terms.shape[1] - lag, 0)]) for lag in range(self.plan.lags + 1))
        sums = np.array([np.vecdot(later, earlier).sum() for later, earlier in pairs], float)
        return sums[1:] * (self.plan.rank / max(sums[0], 1e-20))
