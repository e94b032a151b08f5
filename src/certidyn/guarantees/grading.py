"""Decide the grade of a least-squares fit, and issue its certificate."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.notes import Note
from certidyn.guarantees.approximate import Spread, spread_of
from certidyn.guarantees.certificate import BEST_PREDICTOR, TRUE_SYSTEM, Certificate
from certidyn.guarantees.checks.evidence import Evidence
from certidyn.guarantees.checks.excitation import WeakDirection, weakest_direction
from certidyn.guarantees.checks.rules import MISSING_DYNAMICS, Check
from certidyn.guarantees.ellipsoid import EllipsoidSet, Piece
from certidyn.guarantees.noise import Noise
from certidyn.guarantees.proofs.measurement import MeasurementError
from certidyn.guarantees.proofs.proven import Tuning, proven_set
from certidyn.guarantees.proofs.transitions import transition_bounds
from certidyn.regression.layout import Layout
from certidyn.regression.least_squares import Solution, assemble, solve, solve_free
from certidyn.regression.statistics import Statistics

USELESS_STANDARD_ERROR = 1.0  # in standardised units
UNALLOWED_NOISE = Note("measurement noise", "This bound does not allow for the bias that the declared noise causes.")
TRANSITION_SHARE = 0.2  # of delta, where rows fall into blocks


@dataclass(frozen=True, eq=False)
class Record:
    """The statistics of one block's rows, with the first rows kept apart to tune the bound on the others."""

    layout: Layout
    head: Statistics
    tail: Statistics

    @classmethod
    def empty(cls, layout: Layout) -> "Record":
        nothing = Statistics.empty(layout.width, layout.has_constant)
        return cls(layout, nothing, nothing)

    def __add__(self, later: "Record") -> "Record":
        """This record with more rows. Once the tail has a row, the head takes no more."""
        return Record(self.layout, self.head + later.head, self.tail + later.tail)

    def extended(self, head_rows: Array, tail_rows: Array) -> "Record":
        """This record with the rows of two more tables."""
        layout, tables = self.layout, [[head_rows, tail_rows]]
        return self + Record(layout, *Statistics.side_by_side(lambda: tables, 2, layout.width, layout.has_constant))

    @cached_property
    def whole(self) -> Statistics:
        return self.head + self.tail

    @cached_property
    def solutions(self) -> list[Solution]:
        return solve(self.whole, self.layout)

    @property
    def free_solution(self) -> Solution:
        """The fit with no entry held known."""
        return self.solutions[0] if self.layout.is_free else solve_free(self.whole, len(self.layout.terms))

    @cached_property
    def estimate(self) -> Array:
        return assemble(self.layout, [solution.coefficients for solution in self.solutions])

    @property
    def is_determined(self) -> bool:
        return all(solution.is_determined and solution.freedom > 0 for solution in self.solutions)

    def prove(self, tuning: Tuning, noise: Noise, delta: float) -> EllipsoidSet | None:
        """The proven set of a determined record; see `proven_set`."""
        parts = (self.layout, self.head, self.tail, self.whole, self.solutions, self.estimate)
        return proven_set(*parts, tuning=tuning, noise=noise, delta=delta)


def certify(
    record: Record,
    evidence: Evidence | None,
    checks: tuple[Check, ...],
    *,
    tuning: Tuning,
    noise: Noise,
    confidence: float,
    share: float = 1.0,
    objection: str = "",
) -> Certificate:
    """The best certificate that a block's rows support.

    A proof may spend `share` of 1 - confidence. An `objection` says why the theorem does not apply.
    """
    layout, scales = record.layout, record.whole.spread
    weak = weakest_direction(layout, record.whole, record.solutions)
    direction = weak.describe(layout) if weak else ""
    nothing = Certificate.unbounded(record.estimate, layout, scales, confidence, checks=checks, least_excited=direction)
    needed = max(len(group.terms) for group in layout.groups) + 1
    if record.whole.count < needed:
        reason = f"{record.whole.count} rows cannot determine this model: it needs {needed}. Record more."
        return nothing.without_bound(Note("too few rows", reason))
    if flaw := dependence(record, weak):
        return nothing.without_bound(
            Note("undetermined", f"The data does not determine the model. {flaw.cure(layout)}")
        )

    reasons: list[str] = []
    if not objection and all(check.passed for check in checks):
        if region := record.prove(tuning, noise, share * (1 - confidence)):
            classical = spread_of(layout, record.solutions, record.estimate, None, confidence)
            assumed, radius = tuple(assumptions(noise, checked=bool(checks))), region.radius(layout.varying)
            return replace(nothing, grade="proven", radius=radius, reasons=assumed, region=region, spread=classical)
        reasons.append(
            "The declared measurement noise is too large, or the rows too few, for a proven bound. Excite harder."
            if noise.has_measurement_noise
            else f"{record.whole.count} rows are too few to bound the noise. Record more, or state noise_cov."
        )
    spread = spread_of(layout, record.solutions, record.estimate, evidence, confidence)
    causes = {check.name for check in checks if not check.passed and check.biases}
    is_explained = noise.has_measurement_noise and causes <= set(MISSING_DYNAMICS)
    if is_explained and (widened := _widened(spread, record, noise)):
        failed = [check.message for check in checks if not check.passed]
        claim = Note(
            "large sample", "The bound is a large-sample one, widened by the bias that the declared noise allows."
        )
        allowed = replace(
            nothing, grade="approximate", reasons=(*failed, *filter(None, [objection]), *reasons, claim), spread=spread
        )
        return replace(allowed, radius=widened.radius(layout.varying), region=widened)
    return Certificate.approximate(
        spread,
        layout,
        scales,
        method="block jackknife",
        checks=checks,
        doubts=[objection, UNALLOWED_NOISE if noise.has_measurement_noise else ""],
        reasons=reasons,
        least_excited=direction,
    )


def block_confidence(layout: Layout, confidence: float) -> float:
    """The confidence that each block needs, for all of them and their transition probabilities to hold at once."""
    return 1 - (1 - confidence) * (1 - TRANSITION_SHARE) / len(layout.blocks) if layout.blocks else confidence


def combine(layout: Layout, blocks: list[Certificate], switches: Array | None = None) -> Certificate:
    """One certificate for all blocks, each certified at `block_confidence`. `switches` sums `Rows.switches`.

    The grade and radius are the worst among the blocks that have a bound; the reasons name those that have none.
    """
    if not layout.blocks:
        return blocks[0]
    bounded = [block for block in blocks if block.grade != "none"] or blocks
    worst = next((block for block in bounded if block.grade != "proven"), bounded[0])
    owners: dict[str, list[str]] = {}
    for name, block in zip(layout.blocks, blocks, strict=True):
        for reason in block.reasons:
            owners.setdefault(reason, []).append(name)
    reasons = [
        reason if all(reason in other.reasons for other in bounded) else f"Mode {', '.join(names)}: {reason}"
        for reason, names in owners.items()
    ]
    delta, transition = sum(1 - block.confidence for block in blocks), None
    if switches is not None:
        delta /= 1 - TRANSITION_SHARE
        transition = transition_bounds(switches, TRANSITION_SHARE * delta)
    return replace(
        worst,
        radius=max(block.radius for block in bounded),
        confidence=round(1 - delta, 13),
        target=BEST_PREDICTOR if any(block.target == BEST_PREDICTOR for block in bounded) else TRUE_SYSTEM,
        reasons=tuple(reasons),
        checks=tuple(check for block in blocks for check in block.checks),
        layout=layout,
        estimate=np.array([block.estimate for block in blocks]),
        region=None,
        spread=None,
        blocks=tuple(blocks),
        transition=transition,
    )


def dependence(record: Record, weak: WeakDirection | None) -> WeakDirection | None:
    """Terms that are dependent, exactly or but for rounding.

    Products of a signal on a high level are close to dependent by nature, so rounding is judged without them.
    """
    if weak is None or not record.is_determined:
        return weak
    if weak.is_rounding(record.layout) and (features := record.layout.positions("feature")):
        known = record.layout.known.copy()
        known[:, features] = 0
        record = replace(record, layout=replace(record.layout, known=known))
        weak = weakest_direction(record.layout, record.whole, record.solutions)
    return weak if weak and weak.is_rounding(record.layout) and _is_swamped(record) else None


def _is_swamped(record: Record) -> bool:
    """Whether a coefficient's standard error, in standardised units, is too large to mean anything."""
    scales, skip = record.whole.spread, int(record.layout.has_constant)
    for group, solution in zip(record.layout.groups, record.solutions, strict=True):
        noise = np.linalg.norm(solution.residual_root, axis=0) / math.sqrt(solution.freedom) + solution.rounding
        terms = (np.linalg.norm(solution.inverse_root, axis=1) * scales[group.terms])[skip:]
        if (
            np.max(noise / scales[len(record.layout.terms) + group.targets]) * terms.max(initial=0)
            > USELESS_STANDARD_ERROR
        ):
            return True
    return False


def _widened(spread: Spread, record: Record, noise: Noise) -> EllipsoidSet | None:
    error = MeasurementError.declared(record.layout, noise, record.whole.count, 1 - spread.confidence, True)
    region, beta = spread.as_ellipsoids()
    pieces = []
    for piece in region.pieces:
        if (ellipsoid := error.widen(piece.ellipsoids[0], beta)) is None:
            return None
        pieces.append(Piece(piece.targets, (ellipsoid,)))
    return EllipsoidSet(region.estimate, tuple(pieces))


def assumptions(noise: Noise, *, checked: bool) -> list[str]:
    kind = (
        "Gaussian with a fixed covariance" if noise.covariance is None else "sub-Gaussian within the stated noise_cov"
    )
    support = "No check contradicts that." if checked else "The residuals are too few or too small to check that."
    unseen = (
        "No check can confirm the declared sensor and input noise, taken as white and Gaussian. The bound allows "
        "for the bias that it can cause."
        if noise.has_measurement_noise
        else "No check can rule out noise on a logged input, or slight sensor noise. The bound is about the logged "
        "signals; declare sensor_noise or input_noise to allow for their bias."
    )
    return [
        f"Assumed: the model has the right form, and its noise is new at each step and {kind}. {support}",
        unseen,
    ]
