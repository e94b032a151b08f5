"""Which of the gain, the lag and the dead time of each path have changed, and whether anything else has."""

import itertools
from dataclasses import dataclass

import numpy as np
import scipy

from certidyn.data.arrays import Array
from certidyn.selection.check.errors import Errors, Path
from certidyn.selection.check.regression import Regression

KINDS = ("gain", "lag", "dead time")
DEAD_TIME = KINDS.index("dead time")
TIMING = 0.5  # rows: the mean of a block of readings lies so much later than a reading that was picked from it
# The chance of a false alarm from each test, shared among all paths. The gain is what changes most often.
RATES = {(0,): 0.01, (1,): 0.002, (2,): 0.002, (0, 1, 2): 0.002}
SHAPE_RATE = 0.001
CHARGE = 7.0  # in chi-square, for each further kind of change in an explanation
RIVAL = 4.0  # an explanation within this much of the best is named too
LAG_FACTORS = np.geomspace(1 / 4, 4, 9)
REFINEMENTS = 2
MOST_DIRECTIONS = 8


@dataclass(frozen=True, eq=False)
class Explanation:
    """The change in a path's gain and lag, as shares of them, and in its dead time, as a share of the lag.

    Only the `kinds` are taken to have changed. A change of the `rivals` kinds alone would explain the log too.
    """

    kinds: tuple[int, ...]
    values: Array
    deviations: Array
    rivals: tuple[int, ...] = ()


def restricted(estimate: Array, weight: Array, subset: tuple[int, ...]) -> tuple[float, Array, Array]:
    """The chi-square of an estimate if only a subset of its entries is not zero, with their values and deviations."""
    free, (values, deviations) = list(subset), np.zeros((2, len(estimate)))
    inverse = np.linalg.inv(weight[np.ix_(free, free)])
    values[free], deviations[free] = inverse @ (weight @ estimate)[free], np.sqrt(np.abs(inverse.diagonal()))
    return float((estimate - values) @ weight @ (estimate - values)), values, deviations


class Comparison:
    """One output's errors against the changes that may have caused them. `share` divides the false alarms."""

    def __init__(self, errors: Errors, paths: list[Path], share: float) -> None:
        self.errors, self.paths, self.share = errors, paths, share
        self.points = np.zeros((len(paths), len(KINDS)))
        self.fit = self._linearised()
        self.unchanged = [self._explained(index, (0,))[1] for index in range(len(paths))]

    def explanations(self) -> dict[int, Explanation]:
        """The changes, by input. A linear test finds them, and a search then sizes them, since they may be large."""
        suspects = [index for index in range(len(self.paths)) if self._is_suspect(index)]
        if not suspects:
            return {}
        for index in suspects:
            self.points[index] = self._searched(index)
        self.fit = self._linearised()
        for _ in range(REFINEMENTS):
            for index in suspects:
                self.points[index] = self._bounded(index, self._estimate(index)[0])
            self.fit = self._linearised()
        return {index: self._simplest(index) for index in suspects}

    def misfit(self, *, by_draws: bool) -> float:
        """The share of the response that a change of another kind explains, or 0 if chance explains it as well.

        The columns are filtered inputs or, `by_draws`, the main directions in which the fit's own draws differ.
        """
        errors, fit = self.errors, self.fit
        reference = max(np.linalg.norm(fit.cleaned(errors.responses)), np.linalg.norm(fit.residuals()))
        if by_draws:
            columns = errors.draws
        else:
            poles = [np.exp(-1 / (path.lag + path.dead_time) / np.array([0.1, 0.3, 1, 3])) for path in self.paths]
            columns = np.column_stack(
                [
                    errors.filtered(moves, [0, 1], [1, -pole])
                    for moves, own in zip(errors.moves.T, poles, strict=True)
                    for pole in own
                ]
            )
        cleaned = fit.cleaned(columns)
        norms = np.linalg.norm(cleaned, axis=0)
        if not norms.any():
            return 0.0
        columns, cleaned = (table[:, norms > 0] / norms[norms > 0] for table in (columns, cleaned))
        _, sizes, directions = np.linalg.svd(cleaned, full_matrices=False)
        count = min(np.count_nonzero(sizes > 1e-4), MOST_DIRECTIONS * max(len(self.paths), 1), fit.freedom // 4)
        if not count:
            return 0.0
        columns = columns @ directions[:count].T / sizes[:count] * reference
        wider = Regression(errors, columns, errors.values)
        deviations = np.sqrt(wider.covariance.diagonal())
        beyond = np.abs(wider.coefficients) / deviations
        p_value = 2 * count * scipy.special.stdtr(self._freedom, -beyond.max())
        return float(np.linalg.norm(wider.coefficients[beyond > 3])) if p_value < SHAPE_RATE * self.share else 0.0

    def smallest_seen(self, index: int) -> float:
        """The change of a gain that this log would show nine times in ten."""
        level = RATES[0,] * self.share / len(self.paths)
        return float((1.28 - scipy.special.stdtrit(self._freedom, level / 2)) * self.unchanged[index].deviations[0])

    @property
    def _freedom(self) -> int:
        return min(self.fit.freedom, 4 * self.errors.draws.shape[1] or self.fit.freedom)

    def _is_suspect(self, index: int) -> bool:
        nothing = self._explained(index, ())[0]
        for kinds, rate in RATES.items():
            explained = max(nothing - self._explained(index, kinds)[0], 0) / len(kinds)
            if scipy.special.fdtrc(len(kinds), self._freedom, explained) < rate * self.share / len(self.paths):
                return True
        return False

    def _estimate(self, index: int) -> tuple[Array, Array]:
        own = slice(len(KINDS) * index, len(KINDS) * (index + 1))
        return self.points[index] + self.fit.coefficients[own], self.fit.covariance[own, own]

    def _explained(self, index: int, kinds: tuple[int, ...]) -> tuple[float, Explanation]:
        """The chi-square that is left by a change of these kinds and any slip of timing that shows, and the changes."""
        estimate, covariance = self._estimate(index)
        weight, timing = np.linalg.inv(covariance), np.zeros(len(KINDS))
        if DEAD_TIME not in kinds:
            _, free, doubts = restricted(estimate, weight, (*kinds, DEAD_TIME))
            limit = TIMING / self.paths[index].lag * (abs(free[DEAD_TIME]) > 3 * doubts[DEAD_TIME])
            timing[DEAD_TIME] = np.clip(free[DEAD_TIME], -limit, limit)
        left, values, deviations = restricted(estimate - timing, weight, kinds)
        return left, Explanation(kinds, values, deviations)

    def _simplest(self, index: int) -> Explanation:
        subsets = [kinds for size in (1, 2, 3) for kinds in itertools.combinations(range(3), size)]
        costs = {kinds: self._explained(index, kinds)[0] + CHARGE * len(kinds) for kinds in subsets}
        best = min(subsets, key=costs.__getitem__)
        rivals = tuple(kinds[0] for kinds in subsets[:3] if kinds != best and costs[kinds] < costs[best] + RIVAL)
        found = self._explained(index, best)[1]
        return Explanation(best, found.values, found.deviations, rivals)

    def _linearised(self) -> Regression:
        columns, targets = [np.empty((len(self.errors.values), 0))], self.errors.values
        for index, (gain, lag, delay) in enumerate(self.points):
            path, response = self.paths[index], self._moved(index, lag, delay)
            step = 0.5 / path.lag  # later, never earlier: under feedback a later input holds this row's noise
            slower = (self._moved(index, lag + 0.01, delay) - response) / 0.01
            later = (self._moved(index, lag, delay + step) - response) / step
            columns += [response, (1 + gain) * slower, (1 + gain) * later]
            targets = targets + self.errors.responses[:, index] - (1 + gain) * response
        return Regression(self.errors, np.column_stack(columns), targets)

    def _moved(self, index: int, lag: float, delay: float) -> Array:
        """An input's response after these changes. Linear filters commute, so it is the response that is filtered."""
        scale = self.paths[index].lag
        old, new = np.exp(-1 / (scale * np.array([1, 1 + lag])))
        numerator = np.array([1, -old]) * (1 - new) / (1 - old)
        response = self.errors.filtered(self.errors.responses[:, index], numerator, [1, -new])
        return np.concatenate(
            [
                np.interp(np.arange(len(part)) - delay * scale, np.arange(len(part)), part)
                for part in np.split(response, self.errors.edges[1:-1])
            ]
        )

    def _bounded(self, index: int, point: Array) -> Array:
        path, longest = self.paths[index], np.diff(self.errors.edges).max()
        low, high = [-np.inf, -0.9, -path.dead_time / path.lag], [np.inf, 10, longest / 4 / path.lag]
        return np.clip(point, low, high)

    def _searched(self, index: int) -> Array:
        """The best change on a coarse grid of lags and dead times."""
        path, fit = self.paths[index], self.fit
        rows = np.unique(np.round(np.geomspace(1, 4 * path.lag + 2 * path.dead_time + 10, 16)))
        delays = np.unique([self._bounded(index, np.array([0, 0, row / path.lag]))[2] for row in (0, *rows, *-rows)])
        others = np.delete(fit.columns, np.s_[len(KINDS) * index : len(KINDS) * (index + 1)], axis=1)
        basis = scipy.linalg.orth(fit.cleaned(others))
        target = fit.cleaned((fit.targets + self.errors.responses[:, index])[:, None])[:, 0]
        best, point = 0.0, np.zeros(3)
        for factor in LAG_FACTORS:
            columns = fit.cleaned(np.column_stack([self._moved(index, factor - 1, delay) for delay in delays]))
            columns -= basis @ (basis.T @ columns)
            scores = target @ columns
            gains = scores / (np.square(columns).sum(axis=0) + 1e-300)
            if (gains * scores).max() > best:
                at = np.argmax(gains * scores)
                best, point = gains[at] * scores[at], np.array([gains[at] - 1, factor - 1, delays[at]])
        return point
