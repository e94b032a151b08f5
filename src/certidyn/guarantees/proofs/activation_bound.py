"""The finite-sample bound for y = phi(Theta z) + w, where phi has slopes between two positive numbers.

docs/nonlinear-models.md states the theorem and proves it.
"""

import math
from dataclasses import dataclass

import numpy as np

from certidyn.data.arrays import Array
from certidyn.guarantees.ellipsoid import Ellipsoid, EllipsoidSet, Piece, spectral_norm
from certidyn.guarantees.grading import Record
from certidyn.guarantees.noise import square_sum_floors
from certidyn.guarantees.proofs.priors import grid_prior, head_prior
from certidyn.guarantees.proofs.proven import NOISE_SHARE, martingale_event
from certidyn.regression.layout import Group
from certidyn.regression.least_squares import Solution, solve_group
from certidyn.regression.spans import cache_spans
from certidyn.regression.statistics import column_squares

GRID_SHARE = 0.2  # of delta, for the bound from all the rows
MOST_STORED = 200_000  # numbers in a set; past this, targets share an ellipsoid, which widens their intervals only


@dataclass(frozen=True)
class ActivationBound:
    """`record` holds the rows [z, y], and `terms` and `residuals` the same rows as (rows, any) arrays.

    The residuals are those of `estimate`, which may be any estimate. `variances` are the stated ones, if any.
    """

    record: Record
    terms: Array
    residuals: Array
    estimate: Array
    slopes: tuple[float, float]
    variances: Array | None

    def prove(self, delta: float) -> tuple[EllipsoidSet, float] | None:
        """A set that holds the truth except with probability `delta`, and its radius; None with too few rows."""
        layout, pieces, radii = self.record.layout, [], []
        delta /= sum(len(group.targets) for group in layout.groups)
        for group, solution in zip(layout.groups, self.record.solutions, strict=True):
            if not (bounds := self._bounds(group, solution, delta)):
                return None
            radii.append(min(np.linalg.norm(reach) * spectral_norm(right[layout.varying]) for reach, right in bounds))
            count = np.clip(MOST_STORED // len(layout.terms) ** 2, 1, len(group.targets))
            for part in np.array_split(np.arange(len(group.targets)), count):
                # Rows of norm at most 1, divided by the root of their number, form a matrix of norm at most 1.
                centre, stretch = self.estimate[group.targets[part]], math.sqrt(len(part))
                ellipsoids = [
                    Ellipsoid(centre, np.diag(reach[part] * stretch), right, float(np.linalg.norm(reach[part])))
                    for reach, right in bounds
                ]
                pieces.append(Piece(group.targets[part], tuple(ellipsoids)))
        return EllipsoidSet(self.estimate, tuple(pieces)), math.hypot(*radii)

    def _bounds(self, group: Group, whole: Solution, delta: float) -> list[tuple[Array, Array]]:
        """One bound from all the rows, and one from those after the head."""
        record, identity = self.record, np.eye(len(group.terms))
        head, tail = (solve_group(part, record.layout, group) for part in (record.head, record.tail))
        origin, first_move = record.whole.origin[group.terms], record.whole.first_move[group.terms]
        prior, log_weight = grid_prior(whole, origin, first_move, whole.count, identity, refine=True)
        bounds = [self._bound(group, whole, prior, log_weight, delta * GRID_SHARE)]
        if head.is_determined and tail.is_determined:
            prior = head_prior(head, tail.count / head.count, identity, span_only=True)
            bounds.append(self._bound(group, tail, prior, 0.0, delta * (1 - GRID_SHARE)))
        return [bound for bound in bounds if bound is not None]

    def _bound(
        self, group: Group, solution: Solution, prior: Array, log_weight: float, delta: float
    ) -> tuple[Array, Array] | None:
        """From the last rows: each target's error is its reach times a vector of norm at most 1 times right'."""
        (least, greatest), count = self.slopes, solution.count
        noise_delta = delta * NOISE_SHARE if self.variances is None else 0
        explained = martingale_event(solution.inverse_root, prior, 1, delta - noise_delta, log_weight).explained
        right = np.zeros((self.terms.shape[1], solution.rank))
        right[group.terms] = solution.inverse_root
        residuals, terms = self.residuals[-count:], self.terms[-count:]
        # Centring first keeps the product accurate where the terms have a large level.
        centre = self.record.whole.origin
        shifted = right.copy()
        shifted[0] += centre[: len(right)] @ right
        spans = cache_spans(count, len(right))
        products = sum([residuals[span, group.targets].T @ (terms[span] - centre[: len(right)]) for span in spans])
        along = np.linalg.norm(products @ shifted, axis=1)
        if self.variances is None:
            bend = (greatest - least) / (2 * least)
            floor = square_sum_floors(count, 1, noise_delta, fixed_count=True)[0]
            margin = math.sqrt(max(floor - explained, 0)) - bend * math.sqrt(explained)
            if margin <= 0.1 * math.sqrt(count):
                return None
            across = np.sqrt(np.maximum(column_squares(residuals)[group.targets] - along**2, 0))
            deviations = (across + bend * along) / margin
        else:
            deviations = np.sqrt(self.variances[group.targets])
        return (deviations * math.sqrt(explained) + along + math.sqrt(count) * solution.rounding) / least, right
