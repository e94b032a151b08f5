"""The finite-sample confidence set. docs/guarantees.md states the theorem and proves it.

Delta is spent once: over the groups of targets, and within a group by the shares below.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from certidyn.data.arrays import Array, Frozen
from certidyn.guarantees.ellipsoid import Ellipsoid, EllipsoidSet, Piece, spectral_norm
from certidyn.guarantees.noise import Noise, padded_root, square_sum_floors
from certidyn.guarantees.proofs.martingale import threshold
from certidyn.guarantees.proofs.measurement import MeasurementError
from certidyn.guarantees.proofs.priors import grid_prior, head_prior
from certidyn.regression.layout import Group, Layout
from certidyn.regression.least_squares import Solution, solve_group
from certidyn.regression.statistics import Statistics

FIRST_FOCUS_SHARE = 0.75  # of the delta for the rows after the head; other foci share the rest
NOISE_SHARE = 0.1  # of delta, where the noise covariance is not stated
MEASUREMENT_SHARE = 0.05  # of delta, where measurement noise is declared


@dataclass(frozen=True, eq=False)
class Tuning(Frozen):
    """Choices that are made without seeing the noise that they cover. They set the width, never the validity.

    `horizon` is the number of rows expected in all, and `growth` the number after the head over the number in it.
    Each focus is a (terms, any) matrix: one ellipsoid is made narrow in the norm of (error @ the first), and one more
    along the span of each other. `fixed_count` says that the number of rows did not depend on the data. `ball`, if
    above 0, is a multiple of the identity that suits as the regulariser, known before the first row.
    """

    horizon: float
    growth: float
    foci: tuple[Array, ...]
    fixed_count: bool
    ball: float = 0.0


class Shares(NamedTuple):
    """How the martingales share delta: on the rows after the head, and on all rows with the grid and with the ball."""

    head: float
    grid: float
    ball: float

    @classmethod
    def of(cls, tuning: Tuning, terms: int) -> "Shares":
        if not tuning.ball:
            return cls(0.8, 0.2, 0)
        return cls(0, 0.05, 0.95) if terms <= 2 else cls(0.6, 0.1, 0.3)  # two terms have little shape to learn


class Event(NamedTuple):
    """One martingale's claim on the error E of a solution: |E' v| in the norm of `right` is at most |Sigma^1/2 v|.

    `explained` bounds the noise that the fit absorbed: S V^-1 S' <= explained * Sigma.
    """

    right: Array
    beta: float
    explained: float


def martingale_event(inverse_root: Array, prior: Array, targets: int, delta: float, log_weight: float = 0) -> Event:
    """With L = prior' prior, the event E P^-1 E' <= beta Sigma, where P = V^-1 (V + L) V^-1."""
    _, values, directions = np.linalg.svd(prior @ inverse_root)
    ratios = [max(value, 1e-100) * max(value, 1e-100) for value in values.tolist()]
    beta = threshold(sum(math.log1p(1 / ratio) for ratio in ratios) - 2 * log_weight, targets, delta)
    lengths = np.array([math.sqrt(beta * (1 + ratio)) for ratio in ratios])
    return Event(inverse_root @ (directions.T * lengths), beta, beta * (1 + ratios[0]))


def proven_set(
    layout: Layout,
    head: Statistics,
    tail: Statistics,
    whole: Statistics,
    solutions: list[Solution],
    estimate: Array,
    *,
    tuning: Tuning,
    noise: Noise,
    delta: float,
) -> EllipsoidSet | None:
    """A set around `estimate` that holds the true coefficients, except with probability `delta`.

    `solutions` are the determined fits of `whole`, which is `head` followed by `tail`. The result is None where
    the rows are too few to bound the noise, or the declared measurement noise is too large.
    """
    error = None
    if noise.has_measurement_noise:
        error = MeasurementError.declared(layout, noise, whole.count, delta * MEASUREMENT_SHARE, tuning.fixed_count)
        delta *= 1 - MEASUREMENT_SHARE
    pieces = []
    for group, solution in zip(layout.groups, solutions, strict=True):
        prover = _Prover(layout, group, tuning, noise, error, delta / len(solutions))
        ellipsoids = prover.after_head(solve_group(head, layout, group), solve_group(tail, layout, group))
        ellipsoids += prover.on_all_rows(whole, solution, ellipsoids)
        if not ellipsoids:
            return None
        pieces.append(Piece(group.targets, tuple(ellipsoids)))
    return EllipsoidSet(estimate, tuple(pieces))


class _Prover:
    """The ellipsoids of one group of targets."""

    def __init__(
        self,
        layout: Layout,
        group: Group,
        tuning: Tuning,
        noise: Noise,
        error: MeasurementError | None,
        delta: float,
    ) -> None:
        self.layout, self.group, self.tuning, self.error = layout, group, tuning, error
        stated = noise.fresh_covariance
        self.stated = None if stated is None else stated[np.ix_(group.targets, group.targets)]
        self.noise_delta = delta * NOISE_SHARE if stated is None else 0
        self.delta, self.shares = delta - self.noise_delta, Shares.of(tuning, len(group.terms))
        foci = [focus[group.terms] for focus in tuning.foci]
        self.foci = [focus.compress(focus.any(axis=0), 1) for focus in foci]
        self.foci = [focus if focus.size else np.eye(len(focus)) for focus in self.foci]

    def after_head(self, head: Solution, tail: Solution) -> list[Ellipsoid]:
        if not (self.shares.head and head.is_determined and tail.is_determined):
            return []
        others = len(self.foci) - 1
        shares = [FIRST_FOCUS_SHARE, *[(1 - FIRST_FOCUS_SHARE) / others] * others] if others else [1]
        priors = [
            head_prior(head, self.tuning.growth, focus, span_only=index > 0) for index, focus in enumerate(self.foci)
        ]
        events = [
            martingale_event(tail.inverse_root, prior, len(self.group.targets), self.delta * self.shares.head * share)
            for prior, share in zip(priors, shares, strict=True)
        ]
        return self._ellipsoids(tail, events, self.noise_delta * self.shares.head)

    def on_all_rows(self, whole: Statistics, solution: Solution, rivals: list[Ellipsoid]) -> list[Ellipsoid]:
        terms, focus, targets = self.group.terms, self.foci[0], len(self.group.targets)

        def event(refine: bool, lower: int = 0) -> Event:
            origin, first_move = whole.origin[terms], whole.first_move[terms]
            prior, log_weight = grid_prior(
                solution, origin, first_move, self.tuning.horizon, focus, refine=refine, lower=lower
            )
            return martingale_event(solution.inverse_root, prior, targets, self.delta * self.shares.grid, log_weight)

        events = []
        if self.shares.ball:
            prior = math.sqrt(self.tuning.ball) * np.eye(len(terms))
            events.append(martingale_event(solution.inverse_root, prior, targets, self.delta * self.shares.ball))
        others = [rival.right[terms] for rival in rivals[:1]] + [other.right for other in events]
        narrowest = min((float(spectral_norm(focus.T @ right)) for right in others), default=math.inf)
        best = event(refine=not others)
        if others and spectral_norm(focus.T @ best.right) < 1.2 * narrowest:
            best = event(refine=True)
        if self.stated is None and best.explained > 0.2 * solution.count:  # a smaller L leaves more of the noise seen
            best = best._replace(explained=min(best.explained, event(False, 1).explained))
        return self._ellipsoids(solution, [*events, best], self.noise_delta * (1 - self.shares.head))

    def _ellipsoids(self, solution: Solution, events: list[Event], noise_delta: float) -> list[Ellipsoid]:
        """Replace the unknown Sigma in each event by a bound on it."""
        if self.stated is not None:
            covariance, norm_ratio, freedom = self.stated, 1.0, math.inf
        else:
            # W'W = RSS + S V^-1 S', so (floor - explained) Sigma <= RSS.
            explained = min(event.explained for event in events)
            along_one, along_all = square_sum_floors(
                solution.count, len(self.group.targets), noise_delta, fixed_count=self.tuning.fixed_count
            )
            freedom = along_all - explained
            if freedom <= 0.02 * solution.count:
                return []
            covariance = solution.residual_squares / freedom
            norm_ratio = math.sqrt(freedom / (max(along_one, along_all) - explained))
        # Rounding errors need not average out over the rows, as noise does.
        left, norm = padded_root(covariance, solution.count * solution.rounding**2)
        centre = self.layout.known[self.group.targets]
        centre[:, self.group.terms] = solution.coefficients
        ellipsoids = []
        for event in events:
            right = np.zeros((centre.shape[1], len(event.right)))
            right[self.group.terms] = event.right
            ellipsoid: Ellipsoid | None = Ellipsoid(centre, left, right, norm_ratio * norm)
            if self.error is not None and ellipsoid is not None:
                ellipsoid = self.error.widen(ellipsoid, event.beta, freedom)
            if ellipsoid is not None:
                ellipsoids.append(ellipsoid)
        return ellipsoids
