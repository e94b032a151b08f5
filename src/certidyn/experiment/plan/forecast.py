"""The errors of a regression after any number of rows, and the bounds that prove them.

They follow from the second moments of one row. A run that is too short or too unstable for that is simulated.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from certidyn.data.arrays import Array, as_covariance
from certidyn.estimation.results.result import Result
from certidyn.experiment.monitor.goal import Goal, rows_for_width, width_shortfall, with_regions
from certidyn.experiment.monitor.sequential import APPROXIMATE_SHARE, monitor_head
from certidyn.experiment.monitor.tolerance import Tolerance
from certidyn.experiment.study.study import Study
from certidyn.guarantees.checks.rules import FEWEST_SPARE_ROWS
from certidyn.guarantees.ellipsoid import spectral_norm
from certidyn.guarantees.grading import Record
from certidyn.regression.statistics import Statistics
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.system import System
from certidyn.theory.gramians import gramian_sum
from certidyn.theory.lower_bounds import divergence

SETTLED = 100  # time constants, and rows per term, after which large-sample formulas hold
VALUE_BUDGET = 6e6  # numbers simulated for one answer
FEWEST_RUNS, MOST_RUNS = 20, 2000  # for a quantile of the error
ROUNDING = 1e-14  # of the largest eigenvalue, which the smallest may be off by
VIRTUAL_RUNS, SIMULATED_RUNS = 9, 100  # for the median of a bound, which scatters far more in a short run


@dataclass(frozen=True, eq=False)
class Forecast:
    """The shortfall of a `tolerance` after any number of rows, if they go on like those behind `reference`.

    `goal` and `statistics`, one per block, are for proven bounds; without them a stop is an approximate one. A `study`
    can simulate the experiment.
    """

    reference: Result
    tolerance: Tolerance
    confidence: float
    goal: Goal | None = None
    statistics: tuple[Statistics, ...] = ()
    study: Study | None = None
    _quantiles: dict[int, tuple[Array, Array]] = field(default_factory=dict, init=False)

    def necessary(self, rows: float) -> float:
        """Below 1, no method can meet the tolerance: two models that it tells apart are too close in divergence."""
        beta = divergence(self.confidence) / 2
        # Without a steady state, the information of a long run overstates that of a short one or understates it.
        steady = width_shortfall(self.reference, self.tolerance, beta * self._efficiency, rows) if self.settles else 0
        return max(steady, math.sqrt(beta * self._variance_from_rest(rows)))

    def expected(self, rows: float) -> float:
        """The quantile of the actual error. In a long run, it is that under the wider of the large-sample laws."""
        if self._is_short(rows):
            counts, quantiles = self._simulated_quantiles(max(math.ceil(math.log2(min(rows, self._longest))), 1))
            return float(np.exp(np.interp(math.log(rows), np.log(counts), np.log(quantiles)))) * self._beyond(rows)
        truth, scale = self.reference.certificate.estimate, math.sqrt(self.reference.rows / rows)
        return max(self._quantile(self.reference, truth + scale * errors) for errors in self._errors)

    def certified(self, rows: float) -> float:
        """The median of the bound that a monitor would have."""
        goal = self.goal
        if goal is None:
            strict, scale = 1 - APPROXIMATE_SHARE * (1 - self.confidence), math.sqrt(self.reference.rows / rows)
            scaled = with_regions(self.reference, lambda spread: replace(spread.scaled(scale), confidence=strict))
            return self.tolerance.shortfall(scaled)
        head = max(1.1 * monitor_head(goal, rows), FEWEST_SPARE_ROWS + sum(goal.layout.known.shape[-2:]))
        rng, tuning = np.random.default_rng(0), goal.tuning(max(rows / head - 1, 1))
        if tuning.ball and self.settles:  # as for the tolerance that these rows can meet
            tuning = replace(tuning, ball=tuning.ball * rows / self._projected)
        is_short, shortfalls = self._is_short(rows / 2), []
        runs = max(SIMULATED_RUNS // len(goal.layout.terms), VIRTUAL_RUNS) if is_short else VIRTUAL_RUNS
        for run in rng.spawn(runs if len(goal.layout.terms) < 12 and not self.tolerance.time_constants else runs // 3):
            records = self._simulated_records(head, rows, run) if is_short else self._virtual_records(head, rows, run)
            is_determined = all(record.is_determined for record in records)
            shortfalls.append(goal.proven_shortfall(records, tuning) if is_determined else math.inf)
        return float(np.median(shortfalls)) * (self._beyond(rows) if is_short else 1)

    @property
    def settles(self) -> bool:
        return self.study is None or math.isfinite(memory(self.study.loop or self.study.system))

    def _is_short(self, rows: float) -> bool:
        if self.study is None:
            return False
        scale = max(memory(self.study.loop or self.study.system), len(self.study.model[1].terms) / 2)
        return not self.settles or rows < min(SETTLED * scale, self._longest / 4)

    @property
    def _growth(self) -> float:
        """The logarithm of the factor by which the simulated plant grows in each row."""
        loop = self.study.loop if self.study else None
        return math.log(loop.spectral_radius) if loop and loop.spectral_radius > 1 + 1e-9 else 0.0

    @property
    def _longest(self) -> int:
        """The most rows to simulate. An unstable plant soon outgrows its noise by more than floating point can hold."""
        affordable = VALUE_BUDGET / (FEWEST_RUNS * self.reference.certificate.layout.width)
        return int(min(affordable, 28 / self._growth if self._growth else math.inf))

    def _beyond(self, rows: float) -> float:
        """The factor by which errors still fall after the longest simulation."""
        return 1.0 if self._growth else min(math.sqrt(self._longest / rows), 1)

    def _quantile(self, truth: Result, estimates: Array) -> float:
        known = np.isfinite(estimates).reshape(len(estimates), -1).all(axis=1)
        misses = np.full(len(estimates), np.inf)
        if known.any():
            misses[known] = self.tolerance.misses(truth, estimates[known])
        return float(np.quantile(misses, self.confidence, method="higher"))

    def _simulated_quantiles(self, power: int) -> tuple[Array, Array]:
        """Some counts of rows up to this power of 2, and the quantile after each."""
        if power not in self._quantiles:
            study, reference = self.study, self.reference
            assert study is not None
            truth = replace(reference.certificate, estimate=study.truth)
            known = replace(reference, certificate=truth, system=reference.system_with(study.truth))
            counts = np.unique(np.geomspace(2 ** (power - 1), min(2**power, self._longest), 4).round().astype(int))
            most = MOST_RUNS // (4 if self.tolerance.is_about_behaviour else 1)
            runs = min(VALUE_BUDGET / (counts[-1] * truth.layout.width), most)
            estimates = study.estimates(counts.tolist(), int(runs), rng=0, workers=1).swapaxes(0, 1)
            self._quantiles[power] = counts, np.array([self._quantile(known, one) + 1e-300 for one in estimates])
        return self._quantiles[power]

    def _simulated_records(self, head: float, rows: float, rng: np.random.Generator) -> list[Record]:
        assert self.study is not None
        layout = self.study.model[1]
        table = self.study.rows(self.study.run(min(math.ceil(rows), self._longest) + layout.history, rng))
        split = int(head * self._beyond(rows) ** 2)
        parts = table.take(slice(split)), table.take(slice(split, None))
        return [
            Record.empty(block).extended(*(part.of_block(index) for part in parts))
            for index, block in enumerate(layout.per_block)
        ]

    def _virtual_records(self, head: float, rows: float, rng: np.random.Generator) -> list[Record]:
        assert self.goal is not None
        return [
            Record(layout, *(_virtual(block, count / self.reference.rows, rng) for count in (head, rows - head)))
            for layout, block in zip(self.goal.layout.per_block, self.statistics, strict=True)
        ]

    def _variance_from_rest(self, rows: float) -> float:
        """Theorem 1's, over the square of the radius, with a white input counted as noise. All of A is unknown."""
        study, radius = self.study, self.tolerance.radius
        if not (study and radius and study.inputs is None and study.feedback is None and not np.any(study.level)):
            return 0.0
        system, (structure, layout) = study.system, study.model
        if not (isinstance(system, LinearSystem) and structure.linear_in == "states"):
            return 0.0
        is_unknown = np.isnan(layout.known[:, layout.positions("measured")]).all()
        if not is_unknown or (system.offset.any() and not self.settles) or (self._growth and rows > self._longest):
            return 0.0
        drive = system.gramian(1, input_cov=as_covariance(study.input_cov, "input_cov", max(system.input_size, 1)))
        values = np.linalg.eigvalsh(gramian_sum(system.A, math.ceil(rows), noise_cov=drive))
        least = max(values[0], 0) + ROUNDING * values[-1] + 1e-200
        return float(spectral_norm(system.noise_cov) / radius**2 / least)

    @cached_property
    def _efficiency(self) -> float:
        """The least share of least squares' variance that the best method must have.

        Targets with different terms may reveal each other's noise, and a change in one group is enough to confuse.
        """
        layout, covariance = self.reference.certificate.layout, self.reference.system.disturbance_cov
        if len(layout.groups) == 1:
            return 1.0
        sizes = np.sqrt(covariance.diagonal())
        kept = np.ix_(sizes > 0, sizes > 0)
        values = np.linalg.eigvalsh(covariance[kept] / np.outer(sizes, sizes)[kept])
        return float(max(values.min(initial=1), 0) / values.max(initial=1) / len(layout.groups))

    @cached_property
    def _projected(self) -> float:
        assert self.goal is not None
        return min(rows_for_width(self.reference, self.tolerance, self.goal.typical_beta), 1e15)

    @cached_property
    def _errors(self) -> list[Array]:
        certificate, rng = self.reference.certificate, np.random.default_rng(0)
        most = 600 if self.tolerance.is_about_behaviour else 8000
        count = int(np.clip(300_000 // certificate.estimate.size, 40, most))
        laws = [block.spread.draws(count, rng) for block in certificate.per_block if block.spread]
        return [np.stack(errors, axis=1) if certificate.blocks else errors[0] for errors in zip(*laws, strict=False)]


def memory(system: System) -> float:
    """The slowest time constant in samples; infinite if the system does not settle. Other families are simulated."""
    if not isinstance(system, LinearSystem):
        return 20.0
    return 1 / (1 - system.spectral_radius) if system.spectral_radius < 1 - 1e-7 else math.inf


def _virtual(statistics: Statistics, share: float, rng: np.random.Generator) -> Statistics:
    """The statistics of `share` times as many independent Gaussian rows, by Bartlett's decomposition."""
    size, count = len(statistics.root), max(int(share * statistics.count), 0)
    factor = np.triu(rng.standard_normal((size, size)), 1)
    factor += np.diag(np.sqrt(rng.chisquare(np.maximum(count - np.arange(size), 1))))
    factor[count:] = 0
    return replace(statistics, count=count, root=factor @ statistics.root / math.sqrt(statistics.count))
