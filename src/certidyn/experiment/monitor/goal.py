"""Judge a criterion on bare confidence sets, and project how many rows it will take."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from certidyn.data.arrays import Array
from certidyn.data.trajectory import Channels
from certidyn.estimation.regress import regression_result
from certidyn.estimation.results.assessment import Source
from certidyn.estimation.results.result import Result
from certidyn.estimation.structure import Regression
from certidyn.experiment.monitor.tolerance import Criterion, Tolerance
from certidyn.guarantees.approximate import Spread, spread_of
from certidyn.guarantees.certificate import TRUE_SYSTEM, Certificate
from certidyn.guarantees.ellipsoid import EllipsoidSet, spectral_norm
from certidyn.guarantees.grading import Record, block_confidence
from certidyn.guarantees.noise import Noise
from certidyn.guarantees.proofs.martingale import threshold
from certidyn.guarantees.proofs.priors import TIGHT_RATIO
from certidyn.guarantees.proofs.proven import Tuning
from certidyn.regression.layout import Layout

NOMINAL_ROWS = 1000  # centres the grid of regularisers where the length is not known in advance
MOST_ROWS = 1e15


@dataclass(frozen=True, eq=False)
class Goal:
    """What an experiment is to establish, and about which model.

    A proof may spend `share` of delta. An `objection` says why there can be none.
    """

    structure: Regression
    layout: Layout
    channels: Channels
    criterion: Criterion
    confidence: float
    noise: Noise
    share: float = 1.0
    objection: str = ""

    @property
    def delta(self) -> float:
        """The failure probability of one block."""
        return 1 - block_confidence(self.layout, self.confidence)

    @property
    def typical_beta(self) -> float:
        """About how many squared standard errors a proven bound spans."""
        log_det = len(self.layout.terms) * math.log1p(1 / TIGHT_RATIO)
        return (1 + TIGHT_RATIO) * threshold(log_det, len(self.layout.targets), self.delta / 2)

    def tuning(self, growth: float = 1.0) -> Tuning:
        """The tuning of a bound that holds at all times.

        With the noise stated and a tolerance on the radius, the information at the stop is known in advance.
        """
        ball, stated, criterion = 0.0, self.noise.fresh_covariance, self.criterion
        if (
            stated is not None
            and isinstance(criterion, Tolerance)
            and criterion.radius
            and not self.layout.has_constant
        ):
            ball = TIGHT_RATIO * self.typical_beta * float(spectral_norm(stated)) / criterion.radius**2
        return Tuning(NOMINAL_ROWS, growth, criterion.foci(self.layout, self.channels), False, ball)

    def sketch(
        self, records: Sequence[Record], regions: Sequence[EllipsoidSet | Spread | None], switches: Array | None
    ) -> Result:
        """A result that has these confidence sets and nothing else worked out."""
        certificates = [
            Certificate(
                "none" if region is None else "approximate",
                math.inf,
                1 - self.delta,
                TRUE_SYSTEM,
                (),
                (),
                record.layout,
                record.estimate,
                record.whole.spread,
                region=region,
                spread=region if isinstance(region, Spread) else None,
            )
            for record, region in zip(records, regions, strict=True)
        ]
        return regression_result(
            self.structure, self.layout, list(records), certificates, self.channels, Source((), None), switches
        )

    def classical(self, records: Sequence[Record], switches: Array | None = None) -> Result:
        """A sketch with the classical law of the error."""
        laws = [spread_of(record.layout, record.solutions, record.estimate, None, 1 - self.delta) for record in records]
        return self.sketch(records, laws, switches)

    def proven_shortfall(self, records: Sequence[Record], tuning: Tuning, switches: Array | None = None) -> float:
        regions = [record.prove(tuning, self.noise, self.share * self.delta) for record in records]
        return math.inf if None in regions else self.criterion.shortfall(self.sketch(records, regions, switches))


def with_regions(result: Result, region_of: Callable[[Spread], EllipsoidSet | Spread]) -> Result:
    """A result whose confidence sets are made from its large-sample laws."""

    def changed(certificate: Certificate) -> Certificate:
        region = None if certificate.spread is None else region_of(certificate.spread)
        return replace(certificate, region=region, blocks=tuple(map(changed, certificate.blocks)))

    return replace(result, certificate=changed(result.certificate))


def rows_for_width(result: Result, criterion: Criterion, beta: float) -> float:
    """The rows at which a set of sqrt(beta) standard errors would meet a criterion, if they go on like `result`'s."""
    return rows_needed(lambda rows: width_shortfall(result, criterion, beta, rows), result.rows)


def width_shortfall(result: Result, criterion: Criterion, beta: float, rows: float) -> float:
    size = math.sqrt(beta * result.rows / rows)
    return criterion.shortfall(with_regions(result, lambda spread: spread.classical_set(size)))


def rows_needed(shortfall: Callable[[float], float], start: float) -> float:
    """The rows at which a shortfall that falls about as 1 / sqrt(rows) reaches 1; infinite if it never does."""
    low, high, rows = 0.0, math.inf, max(start, 1.0)
    while rows < MOST_ROWS:
        ratio = shortfall(rows)
        low, high = (rows, high) if ratio > 1 else (low, rows)
        guess = rows * min(max(ratio, 0.01), 100) ** 2 if math.isfinite(ratio) else 16 * rows
        if abs(guess / rows - 1) < 0.01:
            return guess
        if high < 1.01 * low or high <= 1:
            return high
        rows = guess if 1.005 * low < guess < high / 1.005 else math.sqrt(low * high)
        if low and high < 4 * low and not low**0.8 * high**0.2 < rows < low**0.2 * high**0.8:
            rows = math.sqrt(low * high)
    return math.inf
