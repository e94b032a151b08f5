"""Least squares on one output under the disturbance that its residuals show, whatever the plant."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from certidyn.data.arrays import Array
from certidyn.regression.solvers.levenberg import minimise
from certidyn.regression.solvers.predictor import Linearisation, Predictor
from certidyn.systems.disturbance import MOST_TONES, WHITE, DisturbanceForm, Whitener, new_tone

STEP = 1e-6  # of a forward difference, as a share of a value's reach
ITERATIONS, TOLERANCE = 20, 0.1


@dataclass(frozen=True, eq=False)
class Signals:
    """A `table` of (signals, rows), whose last signal is regressed on the others. All must be finite.

    `edges` holds the first row and one past the last of each stretch, and only the `used` rows have a reading. The
    first `local` signals, such as a level, have coefficients of their own in each stretch. If `at_rest`, the
    disturbance begins each stretch at zero.
    """

    table: Array
    edges: Array
    used: Array
    local: int = 0
    at_rest: bool = False


@dataclass(frozen=True, eq=False)
class DisturbanceFit:
    """A `form` with the values `theta`, and the `coefficients` of the shared signals under it.

    `errors` are the innovations, of this `variance`, and `root` is the R factor of the whitened shared signals.
    `cost` is the deviance, and `score` adds Schwarz's price for the form.
    """

    form: DisturbanceForm
    theta: Array
    whitener: Whitener
    coefficients: Array
    root: Array
    errors: Array
    variance: float
    cost: float
    score: float


def fit_disturbance(signals: Signals, *, most_sums: int = 1, most_tones: int = MOST_TONES) -> list[DisturbanceFit]:
    """The fit of each form that was tried, best first. The search goes from white noise to ever better neighbours."""
    fits = {WHITE: Likelihood(signals, WHITE).evaluate(np.empty(0))}
    best, count = None, int(signals.used.sum())
    while best is not (best := min(fits.values(), key=lambda fit: fit.score)) and math.isfinite(best.score):
        moves = list(best.form.neighbours(best.theta.tolist(), most_sums))
        if best.form.tones < most_tones and (frequency := new_tone(best.form, best.errors, count)):
            moves.append((best.form._replace(tones=best.form.tones + 1), [np.append(best.theta, frequency)]))
        for form, guesses in moves:
            if form not in fits and form.unknowns < count / 4:
                fits[form] = Likelihood(signals, form).best_from(guesses, best.score - form.unknowns * math.log(count))
    return sorted(fits.values(), key=lambda fit: fit.score)


@dataclass(frozen=True, eq=False)
class Likelihood(Predictor[DisturbanceFit]):
    """The exact Gaussian likelihood of one form, with all that enters linearly solved for."""

    signals: Signals
    form: DisturbanceForm

    def best_from(self, guesses: Sequence[Array], hope: float = math.inf) -> DisturbanceFit:
        """The minimum that the best of some guesses leads to. It is given up where the cost stays above `hope`."""
        low, high = map(np.array, self.form.bounds)
        start = min((self.evaluate(guess.clip(low, high)) for guess in guesses), key=lambda fit: fit.cost)
        if not self.form.size:
            return start
        return minimise(self, start, iterations=ITERATIONS, tolerance=TOLERANCE, bounds=(low, high), hope=hope).point

    def evaluate(self, theta: Array, near: DisturbanceFit | None = None) -> DisturbanceFit:
        from certidyn.regression.elimination_kernels import eliminate

        signals, form, count = self.signals, self.form, int(self.signals.used.sum())
        whitener = Whitener.of(form, theta.tolist(), signals.edges, signals.used, at_rest=signals.at_rest)
        table = signals.table
        if not math.isfinite(whitener.logarithm):
            return DisturbanceFit(form, theta, whitener, theta, theta, 0 * table[-1], math.inf, math.inf, math.inf)
        if form.tones:
            table = np.vstack([form.waves(theta.tolist(), np.arange(table.shape[1])), table])
        white = whitener(table)
        root, coefficients = eliminate(white, signals.local + 2 * form.tones, signals.edges)
        errors = white[-1].copy()
        variance = float(errors @ errors) / count + 1e-300
        cost = count * math.log(variance) + whitener.logarithm
        score = cost + (form.size + 2 * form.tones * len(signals.edges) + form.tones) * math.log(count)
        return DisturbanceFit(form, theta, whitener, coefficients, root[:, :-1], errors, variance, cost, score)

    def linearise(self, point: DisturbanceFit, batches: int = 1) -> Linearisation:
        def scaled(fit: DisturbanceFit) -> Array:
            """Least squares on these maximises the likelihood."""
            excess = (fit.whitener.logarithm - point.whitener.logarithm) / (2 * self.signals.used.sum())
            return np.asarray(fit.errors * math.exp(excess) / math.sqrt(point.variance))

        errors, reach = scaled(point), np.array(self.form.reach(len(point.errors)))
        others = (self.evaluate(point.theta + step) for step in np.diag(STEP * reach))
        changes = np.array([errors - scaled(other) if math.isfinite(other.cost) else 0 * errors for other in others])
        sums = Linearisation.of(np.vstack([changes / (STEP * reach[:, None]), errors]).T, batches).batches
        sums[:, :-1, :-1] += np.diag(reach**-2) / batches  # an idle value stays where it is
        return Linearisation(sums)
