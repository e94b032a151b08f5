"""A rival with one more mode on a path, which is too slow for the search to find and may still add to the gain.

It multiplies the path by 1 + share / (lag s + 1). With the lag given, the share enters the errors linearly, so its
posterior and the rival's Bayes factor have closed forms. A record that would show the mode leaves the rival no weight.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy

from certidyn.data.arrays import Array
from certidyn.families.transfer_function.form import OutputForm
from certidyn.families.transfer_function.naming import Units
from certidyn.families.transfer_function.record import OutputRecord
from certidyn.families.transfer_function.search.walk import FormFit
from certidyn.families.transfer_function.uncertainty import FormDraws
from certidyn.systems.actuator_kernels import lag as through_lag

SLOWER = 20  # than the path's own lag: as a sensor's mounting or a vessel's wall may be
NEAR = 5  # times slower, up to which a further mode is nothing unusual
SEEN_LAGS = 1.5  # in a record in which the search would find the mode itself
ODDS = 0.07  # for such a mode, before the data
USUAL_SHARE, SHARE_SPREAD = 0.3, 0.15  # the mean and the deviation of what it adds to the gain
STEP = 1e-3  # of a standard error, for a derivative


@dataclass(frozen=True, eq=False)
class SlowMode:
    """The mode on the path at `index` of a `form`, with the posterior `odds` for it, and its `share` and `deviation`.

    `change` is how the form's own values make way for a share of 1.
    """

    form: OutputForm
    index: int
    lag: float
    odds: float
    share: float
    deviation: float
    change: Array

    @classmethod
    def of(cls, fit: FormFit, index: int, information: float, score: float, change: Array) -> "SlowMode":
        """From what the record tells of the share. The odds stop at 1, since the search finds a mode that shows."""
        precision = information + SHARE_SPREAD**-2
        share = (score + USUAL_SHARE / SHARE_SPREAD**2) / precision
        evidence = share**2 * precision - (USUAL_SHARE / SHARE_SPREAD) ** 2 - math.log(precision * SHARE_SPREAD**2)
        odds = math.exp(min(math.log(ODDS) + evidence / 2, 0))
        return cls(fit.form, index, hidden_lag(fit, index), odds, share, precision**-0.5, change)

    def draws(self, plain: FormDraws, units: Units, count: int, weight: float) -> FormDraws:
        """`count` draws of the form without the mode, each with the mode added at one quantile of its share."""
        change, paths = self.change * units.factors(self.form), plain.paths.copy()
        paths[self.index, :2] += 1

        def at(step: Array, normal: float) -> Array:
            share = self.share + normal * self.deviation
            return self._added(plain.moved(step + share * change), share)

        normals = scipy.special.ndtri((np.arange(count) + 0.5) / count)
        steps = np.resize(plain.draws, (count, len(change))) - plain.centre
        centre = at(0 * change, 0)
        near = [*(at(STEP * row, 0) for row in plain.root), at(0 * change, STEP)]
        draws = np.array(list(map(at, steps, normals)))
        return FormDraws(paths, plain.noise, weight, centre, (np.array(near) - centre) / STEP, draws, False)

    def _added(self, values: Array, share: float) -> Array:
        first, span, own = self.form.spans[-1].stop, self.form.spans[self.index], self.form.weight_spans[self.index]
        denominator = np.convolve(np.append(1, values[span][:-1]), [1, self.lag])[1:]
        numerator = np.convolve(values[first:][own], [1 + share, self.lag])
        between = values[span.stop - 1 : first + own.start]
        return np.concatenate([values[: span.start], denominator, between, numerator, values[first + own.stop :]])


def hidden_lag(fit: FormFit, index: int) -> float:
    """The lag of a path's mode in rows. It is 0 if the path is stated or does not settle, or if the search reaches it.

    The path's own lag is that of a first-order plant whose response falls to a half at the same frequency.
    """
    path, point, stated = fit.form.paths[index], fit.point, fit.descent.choices.paths[index]
    if stated.poles is not None or stated.zeros is not None or not np.array_equal(point.theta, point.shape):
        return 0.0
    if path.idle or path.unstable or fit.form.integrators or not path.poles or fit.record.band:
        return 0.0
    turns, weights = np.geomspace(1e-6, np.pi, 150), point.weights[fit.form.weight_spans[index]]
    polynomials = weights, np.append(1, point.shape[fit.form.spans[index]][:-1])
    numerator, denominator = (np.abs(np.polyval(one[::-1], 1j * turns)) for one in polynomials)
    lag = SLOWER * math.sqrt(3) / turns[numerator < denominator * abs(weights[0]) / 2].min(initial=np.pi)
    return float(lag) if SEEN_LAGS * lag > fit.record.longest else 0.0


def remoteness(fit: FormFit, shown: FormFit) -> float:
    """The prior odds against a rival's further modes, which fall with how much slower they are than the shown lags.

    Under a periodic input, the search finds one at the slowest lag that it allows, and with almost any gain.
    """
    odds = 1.0
    for index, (path, plain) in enumerate(zip(fit.form.paths, shown.form.paths, strict=True)):
        if path.poles > plain.poles > 0 and path.zeros > plain.zeros and path.integrators == plain.integrators:
            own, usual = (abs(one.point.shape[one.form.spans[index].start]) for one in (fit, shown))
            odds *= max(own / (NEAR * usual + 1), 1) ** 2
    return odds


def with_mode(record: OutputRecord, index: int, lag: float) -> OutputRecord:
    """The record with one input raised by itself through a lag."""
    inputs, before = record.inputs.copy(), record.before.copy()
    for (first, last), level in zip(record.edges, before[:, index], strict=True):
        inputs[index, first:last] += level + through_lag(inputs[index, None, first:last] - level, lag)[0]
    before[:, index] *= 2
    return replace(record, inputs=inputs, before=before)
