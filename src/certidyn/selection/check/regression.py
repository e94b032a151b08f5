"""Least squares on one output's errors, under whatever drift, loads and start the log itself shows."""

import itertools
from dataclasses import dataclass

import numpy as np

from certidyn.data.arrays import Array
from certidyn.selection.check.errors import Errors

FREE = 1e5  # the prior deviation of a level, in noise deviations
START_SIZES = (0.0, 1.0, 10.0, 100.0, 1e4)  # those of a start away from rest
WIDEST_CHANGE = 10.0  # the prior deviation of a coefficient, which only keeps unseen directions finite
TIME_SCALES = 7
CHARGE = 1.0  # in deviance, for a filter that is not the identity
SPIKE = 5.0  # in deviations
WILD = 4.0  # times the median size of a draw's errors
MOST_LAGS = 6
BATCH_VALUES = 200_000
RESOLUTION = 1e-4  # errors below this share of the response count as noise


@dataclass(frozen=True)
class Colour:
    """A filter that whitens the errors."""

    numerator: tuple[float, ...] = (1.0,)
    denominator: tuple[float, ...] = (1.0,)


class Regression:
    """The `coefficients` with which some columns explain `targets`, and their `covariance`.

    The disturbance is an autoregression times (1 - c q) / (1 - a q), which covers white noise, slow noise and a random
    walk, on top of the model's own noise filter. Filters and sizes of the start are weighed by their marginal
    likelihood. Whitening also keeps the estimate consistent under feedback. The covariance includes the scatter that
    the fitted model's own uncertainty causes.
    """

    coefficients: Array
    covariance: Array

    def __init__(self, errors: Errors, columns: Array, targets: Array) -> None:
        self.errors, self.columns, self.targets = errors, columns, targets
        self.floor = RESOLUTION**2 * np.mean(errors.responses**2 if errors.responses.size else targets**2) + 1e-200
        self.freedom = max(len(targets) - columns.shape[1] - len(errors.edges), 1)
        self._weigh(np.ones(1))
        spikes = np.zeros(1) if errors.has_jumps else _spikes(targets - columns @ self.coefficients)
        self.targets = targets - spikes
        autoregression = _autoregression(self.residuals()) if errors.moves.size else np.ones(1)
        if spikes.any() or len(autoregression) > 1:
            self._weigh(autoregression)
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
        return self.cleaned((self.targets - self.columns @ self.coefficients)[:, None])[: len(self.targets), 0]

    def cleaned(self, columns: Array) -> Array:
        """Columns as the likeliest filter leaves them, less what the level and the start explain.

        A few rows more than the log's follow, which charge for the size of the start.
        """
        errors, colour = self.errors, self.colour
        sizes = np.append(FREE, np.full(errors.starts.shape[1], self.start))
        table = np.column_stack([errors.level, errors.starts, columns])
        rows, charges = [], []
        for part in np.split(errors.filtered(table, colour.numerator, colour.denominator), errors.edges[1:-1]):
            known = np.vstack([part[:, : len(sizes)] * sizes, np.eye(len(sizes))])
            rest = np.pad(part[:, len(sizes) :], ((0, len(sizes)), (0, 0)))
            basis = np.linalg.qr(known)[0]
            rest -= basis @ (basis.T @ rest)
            rows.append(rest[: len(part)])
            charges.append(rest[len(part) :])
        return np.vstack(rows + charges)

    def _weigh(self, autoregression: Array) -> None:
        longest = int(np.diff(self.errors.edges).max())
        roots = [0.0, *np.exp(-1 / np.geomspace(1.5, max(longest / 4, 2), TIME_SCALES)), 1.0]
        colours = [Colour(tuple(autoregression))] + [
            Colour(tuple(np.convolve(autoregression, [1, -pole])), (1.0, -zero))
            for pole, zero in itertools.permutations(roots, 2)
            if self.errors.moves.size  # without inputs, the colour of the noise is the very thing to be checked
        ]
        table = np.column_stack([self.errors.level, self.errors.starts, self.columns, self.targets])
        batch = max(BATCH_VALUES // (len(self.errors.edges) * table.shape[1] ** 2), 1)
        fits = [self._fits(table, colours[first : first + batch]) for first in range(0, len(colours), batch)]
        deviances, means, covariances, variances = (np.concatenate(parts) for parts in zip(*fits, strict=True))
        deviances[len(START_SIZES) :] += CHARGE + 2 * np.log(len(colours))
        best = int(np.argmin(deviances))
        weights = np.exp((deviances[best] - deviances) / 2)
        weights /= weights.sum()
        self.colour, self.start = colours[best // len(START_SIZES)], START_SIZES[best % len(START_SIZES)]
        self.variance, self.coefficients = float(variances[best]), weights @ means
        apart = means - self.coefficients
        self.covariance = np.tensordot(weights, covariances, 1) + (weights * apart.T) @ apart

    def _fits(self, table: Array, colours: list[Colour]) -> tuple[Array, Array, Array, Array]:
        """For each filter and size of the start: the deviance, the coefficients, their covariance and the noise."""
        from scipy.signal import lfilter

        known, parts = (
            1 + self.errors.starts.shape[1],
            [part.T.copy() for part in np.split(table, self.errors.edges[1:-1])],
        )
        whitened = (lfilter(colour.numerator, colour.denominator, part) for colour in colours for part in parts)
        grams = np.reshape([part @ part.T for part in whitened], (len(colours), 1, len(parts), -1, table.shape[1]))
        sizes = np.ones((len(START_SIZES), 1, table.shape[1]))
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


def _spikes(values: Array) -> Array:
    """What single readings stand out from their neighbours by, where that is far beyond the noise."""
    from scipy.ndimage import median_filter

    excess = values - median_filter(values, 5, mode="mirror")
    deviation = np.quantile(np.abs(np.diff(values)), 0.8) / 1.28 / np.sqrt(2)
    return np.where(np.abs(excess) > SPIKE * deviation, excess, 0)


def _autoregression(values: Array) -> Array:
    """The whitening polynomial of the order that BIC chooses, by Levinson's recursion."""
    count = len(values)
    covariances = np.array([values[lag:] @ values[: count - lag] for lag in range(min(MOST_LAGS, count // 10) + 1)])
    polynomial, gain = np.ones(1), 0.0
    best, best_gain = polynomial, 0.0
    for order in range(1, len(covariances) if covariances[0] > 0 else 0):
        reflection = -(polynomial @ covariances[order:0:-1]) / (polynomial @ covariances[:order])
        polynomial = np.append(polynomial, 0) + reflection * np.append(polynomial, 0)[::-1]
        gain -= count * np.log1p(-(reflection**2)) + np.log(count)
        if gain > best_gain:
            best, best_gain = polynomial, gain
    return best
