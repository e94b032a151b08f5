"""Least squares on one output's errors, under whatever drift, loads and start the log itself shows."""

import numpy as np

from certidyn.data.arrays import Array
from certidyn.estimation.disturbance_fit import DisturbanceFit, Likelihood, Signals, fit_disturbance
from certidyn.selection.check.errors import Errors
from certidyn.systems.disturbance import WHITE

FREE = 1e5  # the prior deviation of a level, in noise deviations
START_SIZES = (0.0, 1.0, 10.0, 100.0, 1e4)  # those of a start away from rest
WIDEST_CHANGE = 10.0  # the prior deviation of a coefficient, which only keeps unseen directions finite
WILD = 4.0  # times the median size of a draw's errors
RESOLUTION = 1e-4  # errors below this share of the response count as noise


class Regression:
    """The `coefficients` with which some columns explain `targets`, and their `covariance`.

    A disturbance is fitted on top of the model's own noise filter. Its forms and the sizes of the start are weighed by
    their marginal likelihood. Whitening also keeps the estimate consistent under feedback. The covariance includes the
    scatter that the fitted model's own uncertainty causes.
    """

    coefficients: Array
    covariance: Array

    def __init__(self, errors: Errors, columns: Array, targets: Array) -> None:
        self.errors, self.columns, self.targets = errors, columns, targets
        self.floor = RESOLUTION**2 * np.mean(errors.responses**2 if errors.responses.size else targets**2) + 1e-200
        self.freedom = max(int(errors.used.sum()) - columns.shape[1] - len(errors.edges), 1)
        if errors.moves.size:
            self._weigh(fit_disturbance(self._signals(), most_tones=0))
        else:  # without inputs, the colour of the noise is the very thing to be checked
            self._weigh([Likelihood(self._signals(), WHITE).evaluate(np.empty(0))])
        if columns.size:
            self.covariance *= self._unevenness()
        if errors.draws.size and columns.size:
            self._allow_for(_tamed(self.cleaned(errors.draws)))

    def _unevenness(self) -> float:
        """How many times larger the noise is in the rows that weigh most, as where a hidden mode scales an input."""
        squares = self.residuals() ** 2 + self.floor
        weights = np.square(self.cleaned(self.columns)[: len(squares)])
        weights /= weights.sum(axis=0) + 1e-300
        chance = np.sqrt(2 * np.square(weights).sum(axis=0))  # the scatter of each ratio under even noise
        return float(np.max(squares @ weights / squares.mean() - 1.5 * chance, initial=1.0))

    def _allow_for(self, draws: Array) -> None:
        """Estimate again with the model's own error as a random effect, whose covariance is that of the draws.

        The scatter is that of each draw when it is left out, so it is honest however few directions the draws span.
        """
        size, count = self.columns.shape[1], draws.shape[1]
        table = np.hstack([self.cleaned(self.columns), draws / np.sqrt(count)])
        gram = table.T @ table
        ridge = self.variance * np.append(np.full(size, WIDEST_CHANGE**-2), np.ones(count)) + 1e-10 * gram.diagonal()
        inverse = np.linalg.inv(gram + np.diag(ridge))
        scores = table.T @ self.cleaned(self.targets[:, None])[:, 0]
        alone = np.linalg.inv(gram[:size, :size] + np.diag(ridge[:size]))
        # What the doubt about the disturbance adds to the likeliest filter's own variance stays.
        doubt = np.trace(np.linalg.solve(alone, self.covariance)) / size / self.variance
        scatter = inverse[:size, size:] / inverse.diagonal()[size:]
        noise = inverse[:size] @ gram @ inverse[:, :size] + inverse[:size, :size] * ridge[:size] @ inverse[:size, :size]
        self.coefficients = inverse[:size] @ scores
        self.covariance = max(doubt, 1) * self.variance * noise + scatter @ scatter.T

    def residuals(self) -> Array:
        """The whitened residual of each reading."""
        return self.cleaned((self.targets - self.columns @ self.coefficients)[:, None])[: self.errors.used.sum(), 0]

    def cleaned(self, columns: Array) -> Array:
        """Columns in the rows with a reading, whitened, and less what the level and the start explain.

        A few rows more follow, which charge for the size of the start.
        """
        errors = self.errors
        sizes = np.append(FREE, np.full(errors.starts.shape[1], self.start))
        table = self.whitener(np.vstack([errors.level, errors.starts.T, columns.T]).copy()).T
        rows, charges = [], []
        for first, last in self.whitener.edges:
            part = table[first:last][errors.used[first:last]]
            known = np.vstack([part[:, : len(sizes)] * sizes, np.eye(len(sizes))])
            rest = np.vstack([part[:, len(sizes) :], np.zeros((len(sizes), columns.shape[1]))])
            basis = np.linalg.qr(known)[0]
            rest -= basis @ (basis.T @ rest)
            rows.append(rest[: len(part)])
            charges.append(rest[len(part) :])
        return np.vstack(rows + charges)

    def _signals(self) -> Signals:
        errors = self.errors
        table = np.vstack([errors.level, self.columns.T, self.targets]).copy()
        edges = np.column_stack([errors.edges[:-1], errors.edges[1:]])
        return Signals(table, edges, errors.used.copy(), local=1)

    def _weigh(self, disturbances: list[DisturbanceFit]) -> None:
        """Average over the disturbances and the sizes of the start, and keep the likeliest of each."""
        disturbances = [fit for fit in disturbances if np.isfinite(fit.score)]
        deviances, means, covariances, variances = self._fits(disturbances)
        prices = [fit.score - fit.cost + fit.whitener.logarithm for fit in disturbances]
        deviances += np.repeat(prices, len(START_SIZES))
        best = int(np.argmin(deviances))
        weights = np.exp((deviances[best] - deviances) / 2)
        weights /= weights.sum()
        disturbance, start = divmod(best, len(START_SIZES))
        self.whitener, self.start = disturbances[disturbance].whitener, START_SIZES[start]
        self.variance, self.coefficients = float(variances[best]), weights @ means
        apart = means - self.coefficients
        self.covariance = np.tensordot(weights, covariances, 1) + (weights * apart.T) @ apart

    def _fits(self, disturbances: list[DisturbanceFit]) -> tuple[Array, Array, Array, Array]:
        """For each disturbance and size of the start: the deviance, coefficients, their covariance and the noise."""
        errors, known = self.errors, 1 + self.errors.starts.shape[1]
        table = np.vstack([errors.level, errors.starts.T, self.columns.T, self.targets]).copy()
        whitened = (np.hsplit(fit.whitener(table), errors.edges[1:-1]) for fit in disturbances)
        grams = np.array([[part @ part.T for part in parts] for parts in whitened])[:, None]
        sizes = np.ones((len(START_SIZES), 1, len(table)))
        sizes[..., 0], sizes[..., 1:known] = FREE, np.reshape(START_SIZES, (-1, 1, 1))
        grams = np.concatenate(grams * sizes[..., None] * sizes[..., None, :])
        own, cross = grams[..., :known, :known], grams[..., :known, known:]
        own = own + np.eye(known) * (1 + 1e-12 * own)
        rest = (grams[..., known:, known:] - cross.mT @ np.linalg.solve(own, cross)).sum(axis=1)
        gram, scores, total = rest[:, :-1, :-1], rest[:, :-1, -1:], rest[:, -1, -1]
        variances = np.maximum(total, 0) / self.freedom + self.floor
        identity = np.eye(gram.shape[1])
        for _ in range(2):
            inverse = np.linalg.inv(gram + identity * (variances[:, None, None] / WIDEST_CHANGE**2 + 1e-10 * gram))
            means = inverse @ scores
            variances = np.maximum(total - (means * scores).sum(axis=(1, 2)), 0) / self.freedom + self.floor
        volume = np.linalg.slogdet(own)[1].sum(axis=1) - np.linalg.slogdet(inverse)[1]
        deviances = self.freedom * np.log(variances) + volume
        return deviances, means[..., 0], variances[:, None, None] * inverse, variances


def _tamed(draws: Array) -> Array:
    """The draws, with the wildest shrunk: an unlikely rival may be far off on another log."""
    sizes = np.linalg.norm(draws, axis=0)
    most = min(np.quantile(sizes, 0.95), WILD * np.median(sizes))
    return np.asarray(draws * np.minimum(1, most / (sizes + 1e-300)))
