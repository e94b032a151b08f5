"""Forecasts for a long experiment, from the second moments of one of its rows."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.estimation.results.result import Result
from certidyn.experiment.monitor.goal import Goal, rows_for_width, width_shortfall, with_regions
from certidyn.experiment.monitor.sequential import APPROXIMATE_SHARE, monitor_head
from certidyn.experiment.monitor.tolerance import Tolerance
from certidyn.guarantees.approximate import Spread
from certidyn.guarantees.certificate import Certificate
from certidyn.guarantees.checks.rules import FEWEST_SPARE_ROWS
from certidyn.guarantees.ellipsoid import Piece, spectral_norm
from certidyn.guarantees.grading import Record
from certidyn.guarantees.noise import covariance_root
from certidyn.regression.statistics import Statistics, qr_root
from certidyn.theory.lower_bounds import divergence

VIRTUAL_RUNS = 9


@dataclass(frozen=True, eq=False)
class Forecast:
    """The shortfall of a `tolerance` after any number of rows, if they go on like those behind `reference`.

    `goal` and `statistics`, one per block, are for proven bounds; without them a stop is an approximate one.
    """

    reference: Result
    tolerance: Tolerance
    confidence: float
    goal: Goal | None
    statistics: tuple[Statistics, ...]

    def necessary(self, rows: float) -> float:
        """Below 1, no method can meet the tolerance: two models that it tells apart are too close in divergence."""
        beta, reference = divergence(self.confidence) / 2, self.reference
        if self.goal is not None:
            return width_shortfall(self._decoupled, self.tolerance, beta, rows)
        # Any one quantity is as hard to find as its own standard error says, and a norm is no easier than an entry.
        scale, level = math.sqrt(reference.rows / rows), math.erf(math.sqrt(beta / 2))
        one_at_a_time = with_regions(reference, lambda spread: replace(spread.scaled(scale), confidence=level))
        errors = np.max([draws.std(axis=0) for draws in self._errors], axis=0) * scale * math.sqrt(beta)
        layout, tolerance = reference.certificate.layout, self.tolerance
        largest = errors[..., layout.varying].max() / (tolerance.radius or math.inf)
        return max(
            tolerance.behaviour_shortfall(one_at_a_time),
            largest,
            np.max(errors / tolerance.entry_limits(reference.certificate)),
        )

    def expected(self, rows: float) -> float:
        """The quantile of the actual error, under the wider of the large-sample laws."""
        truth, scale = self.reference.certificate.estimate, math.sqrt(self.reference.rows / rows)
        misses = [self.tolerance.misses(self.reference, truth + scale * errors) for errors in self._errors]
        return max(float(np.quantile(values, self.confidence, method="higher")) for values in misses)

    def certified(self, rows: float) -> float:
        """The median of the bound that a monitor would have."""
        goal = self.goal
        if goal is None:
            strict, scale = 1 - APPROXIMATE_SHARE * (1 - self.confidence), math.sqrt(self.reference.rows / rows)
            scaled = with_regions(self.reference, lambda spread: replace(spread.scaled(scale), confidence=strict))
            return self.tolerance.shortfall(scaled)
        head = max(1.1 * monitor_head(goal, rows), FEWEST_SPARE_ROWS + sum(goal.layout.known.shape[-2:]))
        rng, tuning = np.random.default_rng(0), goal.tuning(max(rows / head - 1, 1))
        if tuning.ball:  # as for the tolerance that these rows can meet
            tuning = replace(tuning, ball=tuning.ball * rows / self._projected)
        shortfalls = []
        for _ in range(VIRTUAL_RUNS if len(goal.layout.terms) < 12 and not self.tolerance.time_constants else 3):
            records = [
                Record(layout, *(_virtual(block, count / self.reference.rows, rng) for count in (head, rows - head)))
                for layout, block in zip(goal.layout.per_block, self.statistics, strict=True)
            ]
            is_determined = all(record.is_determined for record in records)
            shortfalls.append(goal.proven_shortfall(records, tuning) if is_determined else math.inf)
        return float(np.median(shortfalls))

    @cached_property
    def _projected(self) -> float:
        assert self.goal is not None
        return min(rows_for_width(self.reference, self.tolerance, self.goal.typical_beta), 1e15)

    @cached_property
    def _errors(self) -> list[Array]:
        certificate, rng = self.reference.certificate, np.random.default_rng(0)
        most = 600 if self.tolerance.is_about_behaviour else 8000
        count = int(np.clip(300_000 // certificate.estimate.size, 40, most))
        laws = [_spread(block).draws(count, rng) for block in certificate.per_block]
        return [np.stack(errors, axis=1) if certificate.blocks else errors[0] for errors in zip(*laws, strict=False)]

    @cached_property
    def _decoupled(self) -> Result:
        """The reference, less the noise that the other targets' residuals reveal, as the best method would have it.

        A change in one group of targets alone is enough to confuse, so each group counts only in part.
        """
        covariance = self.reference.system.disturbance_cov

        def decouple(spread: Spread) -> Spread:
            if len(spread.classical[0].targets) == len(spread.estimate):
                return spread
            pieces, precision = [], np.linalg.pinv(covariance, hermitian=True)
            for piece in spread.classical:
                own = np.linalg.pinv(precision[np.ix_(piece.targets, piece.targets)], hermitian=True)
                left = covariance_root(own / len(spread.classical))
                law = replace(piece.ellipsoids[0], left=left, left_norm=float(spectral_norm(left)))
                pieces.append(Piece(piece.targets, (law,)))
            return replace(spread, classical=tuple(pieces))

        def changed(certificate: Certificate) -> Certificate:
            spread = certificate.spread and decouple(certificate.spread)
            return replace(certificate, spread=spread, blocks=tuple(map(changed, certificate.blocks)))

        return replace(self.reference, certificate=changed(self.reference.certificate))


def statistics_behind(certificate: Certificate) -> Statistics:
    """Statistics that give a block's classical law again.

    A term that the largest group of targets does not fit counts as independent of the others.
    """
    spread, layout, scales = _spread(certificate), certificate.layout, certificate.scales
    terms, targets = len(layout.terms), len(layout.targets)
    right = max((piece.ellipsoids[0].right for piece in spread.classical), key=lambda factor: factor.shape[1])
    fitted, count = right.any(axis=1), spread.freedom + right.shape[1]
    root = np.diag(scales[:terms] * math.sqrt(count))
    root[np.ix_(fitted, fitted)] = np.linalg.inv(right[fitted])
    noise = np.zeros((targets, targets))
    for piece in spread.classical:
        noise[np.ix_(piece.targets, piece.targets)] = math.sqrt(count) * piece.ellipsoids[0].left.T
    root = qr_root(np.block([[root, root @ certificate.estimate.T], [np.zeros((targets, terms)), noise]]))
    mean = root[0] / root[0, 0] * (np.arange(len(root)) > 0) * layout.has_constant
    return Statistics(count, root, mean - scales, mean + scales, mean, scales, layout.has_constant)


def _spread(certificate: Certificate) -> Spread:
    if certificate.spread is None:
        raise InputError(f"No amount of such data meets a tolerance. {' '.join(certificate.reasons)}")
    return certificate.spread


def _virtual(statistics: Statistics, share: float, rng: np.random.Generator) -> Statistics:
    """The statistics of `share` times as many independent Gaussian rows, by Bartlett's decomposition."""
    size, count = len(statistics.root), max(int(share * statistics.count), 0)
    factor = np.triu(rng.standard_normal((size, size)), 1)
    factor += np.diag(np.sqrt(rng.chisquare(np.maximum(count - np.arange(size), 1))))
    factor[count:] = 0
    return replace(statistics, count=count, root=factor @ statistics.root / math.sqrt(statistics.count))
