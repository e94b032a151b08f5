"""Tests of the theorem's assumptions. They decide the grade.

Each test returns a p-value and the channel that it points at. `RULES` gives each its share of the false alarms.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from certidyn.data.arrays import Array
from certidyn.data.notes import Note
from certidyn.guarantees.checks.evidence import NEGLIGIBLE, Evidence
from certidyn.guarantees.checks.probes import SLOW_LAGS
from certidyn.guarantees.ellipsoid import spectral_norm
from certidyn.guarantees.noise import Noise
from certidyn.regression.dense import range_inverse_root
from certidyn.regression.layout import Layout
from certidyn.regression.least_squares import Solution
from certidyn.regression.statistics import column_squares

FALSE_ALARM_RATE = 0.054  # of all checks together, on data that meets every assumption
ALL_SHARES = 1.6
FEWEST_SPARE_ROWS = 20  # with fewer residual degrees of freedom, the checks mean nothing


@dataclass(frozen=True)
class Check:
    """One test. `message` says, where it failed, what was seen and what to do.

    `biases` says whether such a failure moves least squares away from the true system, or only changes its scatter.
    """

    name: str
    passed: bool
    p_value: float
    biases: bool
    message: str


class Outcome(NamedTuple):
    p_value: float
    target: int | None = None


class _Tests:
    """The tests on one block's evidence. `shrink` corrects whitened residuals for the rows that the fit used up."""

    def __init__(self, evidence: Evidence, layout: Layout, solutions: list[Solution], noise: Noise) -> None:
        self.evidence, self.layout, self.solutions, self.noise = evidence, layout, solutions, noise
        self.rank, self.whitener = evidence.frame.rank, evidence.frame.whitener
        self.size = self.whitener.shape[1]
        self.noisy = np.nonzero(self.whitener.any(axis=1))[0].tolist()
        self.freedom = evidence.count - self.rank
        self.shrink = self.freedom / evidence.count
        scale = np.sqrt(np.maximum(evidence.probe_squares, 1e-30))[:, None]  # for probes of unit length
        self.score, self.information = evidence.score / scale, evidence.information / (scale * scale.T)
        channels = layout.by_channel("measured")
        is_first_order = len(channels) == len(self.whitener) and all(len(lags) == 1 for lags in channels)
        self.carry = evidence.frame.coefficients[:, [lags[0] for lags in channels]] if is_first_order else None
        # Terms that remember the noise for much of the record inflate a score test, by about this share.
        self.memory = 0.0
        if self.carry is not None:
            decays = 1 - np.abs(np.linalg.eigvals(self.carry)) ** 2
            self.memory = sum(1 / max(decay * evidence.count, 16) for decay in decays.tolist())

    def worst(self, p_values: Array) -> Outcome:
        """The smallest of one p-value per whitened residual, corrected for their number."""
        index = p_values.argmin()
        return Outcome(
            len(p_values) * p_values.item(index), self.noisy[index] if len(self.noisy) == self.size else None
        )

    def probe(self, kind: str) -> Outcome | None:
        """The score test for adding some probes to the model (Breusch and Godfrey), jointly and channel by channel."""
        span = slice(*self.evidence.probes[kind])
        if sum(self.information.diagonal()[span].tolist()) <= NEGLIGIBLE:  # the model's own terms span these probes
            return None
        basis = range_inverse_root(self.information[span, span], NEGLIGIBLE)
        if not basis.size:
            return None
        scores = basis.T @ self.score[span]
        return self.either(column_squares(scores) * (self.shrink / (1 + 2 * self.memory)), basis.shape[1])

    def either(self, squares: Array, freedom: float) -> Outcome:
        """From one chi-square statistic per residual, the better of the test on their sum and on their largest."""
        single = self.worst(scipy.special.chdtrc(freedom, squares))
        if self.size == 1:
            return single
        return Outcome(2 * min(single.p_value, scipy.special.chdtrc(freedom * self.size, squares.sum())), single.target)

    def whiteness(self) -> Outcome | None:
        general = self.probe("residuals")
        if general is None or self.size == 1:
            return general
        common = 2 * scipy.special.ndtr(-abs(self.lag_one(np.eye(self.size))) / math.sqrt(1 + self.size * self.memory))
        return Outcome(2 * min(general.p_value, common), general.target)

    def past_inputs(self) -> Outcome | None:
        near, (score, tried) = self.probe("inputs"), self.evidence.distant
        far = Outcome(2 * tried * scipy.special.ndtr(-score)) if tried else None
        best = min(filter(None, (near, far)), key=lambda outcome: outcome.p_value, default=None)
        return best and Outcome(2 * best.p_value, best.target)

    def slow_inputs(self) -> Outcome | None:
        """The score test for adding one slowly filtered input: a weak slow mode, or a dead time under slow inputs."""
        slow = self.evidence.slow
        if slow is None or not slow.size:
            return None
        lags = np.count_nonzero(self.evidence.count > SLOW_LAGS)
        slow = slow.reshape(-1, len(SLOW_LAGS), self.size + 1)[:, :lags].reshape(-1, self.size + 1)
        largest = (np.square(slow[:, :-1]) / np.maximum(slow[:, -1:], 1e-30)).max(axis=0)
        # Neighbouring filters are correlated, so each after the first counts as less than a test.
        tests = len(slow) / lags * (1 + 0.8 * (lags - 1))
        return self.worst(tests * scipy.special.chdtrc(1, largest * (self.shrink / (1 + 6 * self.memory))))

    def lag_one(self, pattern: Array) -> float:
        """The z-score for the residual being `pattern` times the previous one."""
        own = slice(self.size)
        variance = np.vdot(pattern @ self.evidence.information[own, own], pattern)
        if variance <= NEGLIGIBLE * self.evidence.count * np.vdot(pattern, pattern):
            return 0.0
        return float(np.vdot(pattern.T, self.evidence.score[own]) * math.sqrt(self.shrink / variance))

    def sensor_noise(self) -> Outcome | None:
        """Sensor noise of covariance R gives residuals the lag-one covariance -A R. The sign makes this test sharp."""
        if self.carry is None:
            return None
        carried = self.whitener.T @ self.carry
        variances = column_squares(self.evidence.frame.back[self.rank :, len(self.layout.terms) :])
        common = scipy.special.ndtr(self.lag_one(carried * variances @ self.whitener))
        if len(self.carry) == 1:
            return Outcome(common, 0)
        own = slice(self.size)
        spread = np.vecdot(self.whitener @ self.evidence.information[own, own], self.whitener)
        spread = np.maximum(spread, NEGLIGIBLE * self.evidence.count * column_squares(self.whitener.T))
        spread *= column_squares(carried) / self.shrink
        scores = np.vecdot(self.whitener @ self.evidence.score[own], carried.T)
        single = scipy.special.ndtr(scores / np.sqrt(np.where(spread > 0, spread, np.inf)))
        target = int(single.argmin())
        return Outcome(min(common / 0.45, len(single) * single[target] / 0.3), target)

    def drift(self) -> Outcome | None:
        """Chow's test: do coefficients of their own fit the quarters of the record better?"""
        squares, freedom = np.zeros(self.size), -self.rank
        batches = self.evidence.batches[:, : self.rank]
        for gram in (self.evidence.stretches(4) @ batches.reshape(len(batches), -1)).reshape(-1, *batches.shape[1:]):
            basis = range_inverse_root(gram[:, : self.rank], NEGLIGIBLE * self.evidence.count / 4)
            squares += column_squares(basis.T @ gram[:, self.rank :])
            freedom += basis.shape[1]
        return self.either(self.shrink * squares / (1 + 7 * self.memory), freedom) if freedom > 0 else None

    def changing_variance(self) -> Outcome | None:
        """Bartlett's test across eighths of the record, with the rows that the fit used up taken off."""
        joined = self.evidence.stretches(8)
        squares, counts = joined @ self.evidence.batches.diagonal(0, 1, 2), joined @ self.evidence.counts
        counts = counts - squares[:, : self.rank].sum(axis=1) / self.evidence.count
        squares, counts = squares[counts >= 2, self.rank :] + 1e-30, counts[counts >= 2]
        if len(counts) < 2:
            return None
        total, freedom = counts.sum(), len(counts) - 1
        statistics = total * np.log(squares.sum(axis=0) / total) - counts @ np.log(squares / counts[:, None])
        return self.either(statistics.clip(0) / (1 + ((1 / counts).sum() - 1 / total) / (3 * freedom)), freedom)

    @cached_property
    def kurtosis_scores(self) -> Array:
        """Anscombe and Glynn's transform of each residual's kurtosis to a standard Gaussian."""
        n = float(self.evidence.count)
        second, fourth = self.evidence.powers
        variance = 24 * n * (n - 2) * (n - 3) / ((n + 1) ** 2 * (n + 3) * (n + 5))
        excess = (n * fourth / second**2 - 3 * (n - 1) / (n + 1)) / math.sqrt(variance)
        skew = (
            6 * (n * n - 5 * n + 2) / ((n + 7) * (n + 9)) * math.sqrt(6 * (n + 3) * (n + 5) / (n * (n - 2) * (n - 3)))
        )
        shape = 6 + 8 / skew * (2 / skew + math.sqrt(1 + 4 / skew**2))
        ratio = (1 - 2 / shape) / np.maximum(1 + excess * math.sqrt(2 / (shape - 4)), 1e-9)
        return (1 - 2 / (9 * shape) - np.cbrt(ratio)) / math.sqrt(2 / (9 * shape))

    def saturation(self) -> Outcome:
        """Under a right model, the overshoots expected at each end of a range are about exponential with mean 1."""
        target = int(self.evidence.overshoots.argmax())
        return Outcome(
            len(self.whitener) * scipy.special.gammaincc(2, max(self.evidence.overshoots[target] - 1, 0)), target
        )

    def known_entries(self) -> Outcome | None:
        """The F test of the known entries against the fit that frees them."""
        frame, terms = self.evidence.frame, len(self.layout.terms)
        if self.layout.is_free:
            return None
        held, freed = self.layout.known.copy(), np.full(len(self.whitener), self.rank)
        for group, solution in zip(self.layout.groups, self.solutions, strict=True):
            held[np.ix_(group.targets, group.terms)] = solution.coefficients
            freed[group.targets] -= solution.rank
        excess = np.square(frame.back[: self.rank, :terms] @ (held - frame.coefficients).T).sum(axis=0)
        rounding = 1e-24 * np.square(frame.back[:, terms:]).sum(axis=0) + 1e-300
        variance = np.square(frame.back[self.rank :, terms:]).sum(axis=0) + rounding
        freed = np.maximum(freed, 1)
        p_values = scipy.special.fdtrc(
            freed, self.freedom, np.maximum(excess - rounding, 0) / variance * self.freedom / freed
        )
        return Outcome(len(p_values) * p_values.min(), int(np.argmin(p_values)))

    def stated_noise(self) -> Outcome | None:
        """Whether the residuals exceed the stated covariance: in total, in one channel or in any direction."""
        stated = self.noise.fresh_covariance
        if stated is None:
            return None
        residual = self.evidence.frame.back[self.rank :, len(self.layout.terms) :] * math.sqrt(self.evidence.count)
        scale = np.sqrt(stated.diagonal() + 1e-12 * np.square(residual).mean(axis=0) + 1e-300)
        values, vectors = np.linalg.eigh(stated / scale / scale[:, None])
        whitened = residual / scale @ (vectors / np.sqrt(np.maximum(values, 1e-12)))
        single = scipy.special.chdtrc(self.freedom, np.square(residual / scale).sum(axis=0))
        margin = float(spectral_norm(whitened)) - math.sqrt(self.freedom) - math.sqrt(len(stated))
        total = scipy.special.chdtrc(self.freedom * len(stated), np.square(whitened).sum())
        smallest = min(total, len(single) * single.min(), math.exp(-(max(margin, 0) ** 2) / 2))
        return Outcome(3 * smallest, int(np.argmin(single)))


class Rule(NamedTuple):
    test: Callable[[_Tests], Outcome | None]
    share: float
    biases: bool
    finding: str
    cure: str


RULES = {
    "sensor noise": Rule(
        _Tests.sensor_noise,
        0.66,
        True,
        "The residuals{of} alternate as they do when a sensor adds noise, which makes least squares underestimate "
        "slow dynamics.",
        "Fit with no structure given, or treat the channels as outputs.",
    ),
    "whiteness": Rule(
        _Tests.whiteness,
        0.08,
        True,
        "The residuals{of} can be predicted from their own past, so the model misses dynamics or the disturbance is "
        "slow.",
        "Use more lags, or add the channel that causes the disturbance.",
    ),
    "past inputs": Rule(
        _Tests.past_inputs,
        0.03,
        True,
        "The residuals{of} follow earlier inputs, so the model misses a delay or a lag.",
        "Add lags or the delay.",
    ),
    "slow inputs": Rule(
        _Tests.slow_inputs,
        0.6,
        True,
        "The residuals{of} follow a slow average of earlier inputs, so the model misses a slow mode or a dead time, "
        "and its gain may be far off.",
        "Fit with no structure given, which searches for both.",
    ),
    "nonlinearity": Rule(
        lambda tests: tests.probe("curvature"),
        0.04,
        True,
        "The residuals{of} follow squares, cubes or products of the signals.",
        "Keep to a narrower operating range, or fit a nonlinear model.",
    ),
    "offset": Rule(
        lambda tests: tests.probe("constant"),
        0.02,
        True,
        "The residuals{of} do not average zero.",
        "Fit with an offset.",
    ),
    "drift": Rule(
        _Tests.drift,
        0.04,
        True,
        "The coefficients{of} change along the record.",
        "Fit a stretch with steady conditions, or add the channel that changes.",
    ),
    "changing variance": Rule(
        _Tests.changing_variance,
        0.03,
        False,
        "The size of the residuals{of} changes along the record.",
        "Fit quiet and noisy stretches apart.",
    ),
    "heavy tails": Rule(
        lambda tests: tests.worst(scipy.special.ndtr(-tests.kurtosis_scores)),
        0.03,
        False,
        "The residuals{of} have more large values than Gaussian noise has.",
        "Look for spikes and mark them as missing.",
    ),
    "light tails": Rule(
        lambda tests: tests.worst(scipy.special.ndtr(tests.kurtosis_scores)),
        0.02,
        True,
        "The residuals{of} have fewer large values than Gaussian noise has, as when readings are clipped, coarsely "
        "rounded or dropped for being extreme.",
        "Use the unfiltered readings.",
    ),
    "saturation": Rule(
        _Tests.saturation,
        0.01,
        True,
        "The readings{of} stop at a limit that the noise should have crossed: the sensor saturates, or extreme "
        "readings were clipped or dropped.",
        "Keep the experiment inside the sensor's range.",
    ),
    "known entries": Rule(
        _Tests.known_entries,
        0.02,
        True,
        "The data contradicts the entries given as known in the equation{of}.",
        "Correct them, or mark them NaN.",
    ),
    "stated noise": Rule(
        _Tests.stated_noise,
        0.02,
        False,
        "The residuals{of} are larger than the stated noise_cov allows.",
        "It is a variance, not a standard deviation; correct it or leave it out.",
    ),
}
MISSING_DYNAMICS = ("sensor noise", "whiteness", "past inputs", "slow inputs")


def caution(checks: tuple[Check, ...]) -> float:
    """The share of delta that a proof should spend. Less gives a wider set on the same event, so any share is valid.

    Sensor noise that is just too slight to fail its check can already bias the estimate by the width of the bound.
    """
    return 0.15 if any(check.name == "sensor noise" and check.p_value < 0.12 for check in checks) else 1.0


def run_checks(
    evidence: Evidence,
    layout: Layout,
    solutions: list[Solution],
    noise: Noise,
    rate: float = FALSE_ALARM_RATE,
    rules: Mapping[str, Rule] = RULES,
) -> tuple[Check, ...]:
    """Every check that applies. Data that meets the assumptions fails one with probability about `rate`."""
    tests = _Tests(evidence, layout, solutions, noise)
    if tests.freedom < FEWEST_SPARE_ROWS + tests.size:
        return ()
    checks = []
    for name, rule in rules.items():
        outcome = rule.test(tests) if tests.size or rule.test is _Tests.known_entries else None
        if outcome is not None:
            passed = bool(outcome.p_value >= rate * rule.share / ALL_SHARES)
            where = "" if outcome.target is None else f" of {layout.targets[outcome.target]}"
            message = "" if passed else Note(name, f"{rule.finding.format(of=where)} {rule.cure}".rstrip())
            checks.append(Check(name, passed, min(float(outcome.p_value), 1.0), rule.biases, message))
    return tuple(checks)
